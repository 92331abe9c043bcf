"""Audits that `bayesope audit` picks, beside as many random ones."""
