"""Figures that a review reports of a posterior. Checks read them."""
