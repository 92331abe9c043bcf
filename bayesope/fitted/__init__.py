"""Columns that are fitted before the scan: propensities from features, and mappers from text."""
