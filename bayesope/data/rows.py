"""A further pass over the log, for estimators that need each row's weight."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class Row:
    """One candidate's view of a row. Each field is a column of the engine, or a NumPy array.

    A term may use + - * / **, `.clip(low, high)` with None for no limit, and `indicator`.
    """

    weight: Any  # policy / propensity
    reward: Any
    cell_factor: Any  # the number that the caller gave for the row's cell
    sample_weight: Any  # 1 without that column
    predicted_reward: Any  # None without a reward model
    predicted_value: Any
    indicator: Callable[[Any], Any]  # a comparison as 0.0 or 1.0


Term = Callable[[Row], Any]


class LoggedRows(Protocol):
    def sums(self, terms: Sequence[tuple[str, Term]], cell_factor: np.ndarray) -> np.ndarray:
        """For each (candidate, term), the sum of count x sample weight x term, in one pass."""
