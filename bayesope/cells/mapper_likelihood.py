"""The mappers' likelihood, P(outputs | intent), and the cells and intents that it applies to."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN, CellStatistics


class Likelihood:
    """Of mappers that are independent given the intent. All `outputs` are (cell, mapper)."""

    def __init__(self, confusion: Any) -> None:
        """`confusion` (mapper, intent, label) is an array of NumPy or, for `factors`, of JAX."""
        arrays, by_label = confusion.__array_namespace__(), confusion.transpose(0, 2, 1)
        # NOT_RUN is -1, so it picks the line of ones. The copy lays each line out in one piece.
        self._table = arrays.concat([by_label, arrays.ones_like(by_label[:, :1])], axis=1).copy()

    @cached_property
    def _log_table(self) -> Any:
        return self._table.__array_namespace__().log(self._table)

    def factors(self, outputs: np.ndarray, log: bool = False) -> Iterator[Any]:
        """For each mapper, (cell, intent): P(its output | intent), or 1 where it was not run."""
        table = self._log_table if log else self._table
        return (table[mapper, given] for mapper, given in enumerate(outputs.T))

    def log(self, outputs: np.ndarray, prior: np.ndarray | float = 0.0) -> np.ndarray:
        """(cell, intent): log P(outputs | intent), added to a log `prior` (intent,)."""
        total = np.full((len(outputs), self._table.shape[-1]), prior)
        for factor in self.factors(outputs, log=True):
            total += factor
        return total


def possible_intents(cells: CellStatistics) -> np.ndarray:
    """(cell, intent): the audited intent where there is one, else every intent."""
    audited = cells.audited[:, None]
    return (audited == NOT_AUDITED) | (audited == np.arange(len(cells.intents)))


def informative(cells: CellStatistics) -> np.ndarray:
    """(cell,) whether a mapper or an auditor saw it. The others say nothing about the mix."""
    return (cells.outputs != NOT_RUN).any(1) | (cells.audited != NOT_AUDITED)
