"""The spectral estimator, weight corrections, estimators, bounds, baselines and learning."""
