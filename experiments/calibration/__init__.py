"""Do the intervals hold on real mappers? Run `python -m experiments.calibration`."""
