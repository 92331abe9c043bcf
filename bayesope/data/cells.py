"""What a user's own model is given. docs/own-models.md is the guide."""

from bayesope.cells.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN, CellStatistics

__all__ = ["ABSTAINED", "NOT_AUDITED", "NOT_RUN", "CellStatistics"]
