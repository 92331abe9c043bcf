"""A review as text, a page, plots and frames."""
