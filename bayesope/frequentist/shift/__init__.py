"""Estimate how the traffic moved: the spectral estimator, its guarantees and its rivals."""
