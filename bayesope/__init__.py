"""Bayesian off-policy evaluation under intent shift."""
