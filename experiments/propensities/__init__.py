"""Estimated propensities against the true ones, on bandits made from UCI data."""
