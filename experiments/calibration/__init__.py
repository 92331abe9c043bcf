"""Do the intervals hold on real mappers?"""
