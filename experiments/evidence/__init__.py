"""Do A/B tests, eval sets, judges and exploration buckets give true intervals?"""
