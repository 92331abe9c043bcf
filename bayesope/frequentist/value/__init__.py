"""Estimate a policy's value: corrections of weights, their tuning, estimators and bounds."""
