"""Two helpers for writing a NumPyro model over cells. docs/own-models.md is the guide."""

from bayesope.shift.custom import observe_cells, output_log_probability

__all__ = ["observe_cells", "output_log_probability"]
