"""The latent-class likelihood of the mappers' outputs (Dawid and Skene, 1979), as index arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from bayesope.options.priors import Priors
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

SOURCE, TARGET, LABELLED = 0, 1, 2
_BLOCK = 2_000_000  # numbers in one (cell, intent) block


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


@dataclass(frozen=True)
class Entries:
    """The flat vector of probabilities. Index `size` stands for a factor of one."""

    shape: tuple[int, int, int]  # (mapper, intent, label)
    concentration: np.ndarray  # (entry,) of the prior; 0 where a mapper lacks the label
    simplex: np.ndarray  # (entry,)

    @classmethod
    def of(cls, cells: CellStatistics, priors: Priors) -> "Entries":
        confusion = priors.confusion(cells)
        mappers, intents, labels = confusion.shape
        shares = np.repeat([priors.source_share, priors.target_share], intents)
        lengths = [intents] * 2 + [labels] * (mappers * intents)
        simplex = np.repeat(np.arange(len(lengths)), lengths)
        return cls((mappers, intents, labels), np.append(shares, confusion), simplex)

    @property
    def size(self) -> int:
        return len(self.simplex)

    def normalise(self, mass: np.ndarray) -> np.ndarray:
        return mass / np.bincount(self.simplex, mass)[self.simplex]

    def split(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Source shares, target shares and confusion matrices, from the last axis."""
        intents = self.shape[1]
        source, target, confusion = np.split(flat, [intents, 2 * intents], axis=-1)
        return source, target, confusion.reshape(*flat.shape[:-1], *self.shape)

    def of_outputs(self, outputs: np.ndarray, intent: np.ndarray) -> np.ndarray:
        """(pair, mapper): the entries behind `outputs` (pair, mapper), given `intent` (pair,)."""
        mappers, intents, labels = self.shape
        first = 2 * intents + (np.arange(mappers) * intents + intent[:, None]) * labels
        return np.where(outputs == NOT_RUN, self.size, first + outputs)


@dataclass(frozen=True)
class Explanations:
    """Explanations, sorted by group."""

    size: int  # entries; as an index, a factor of one
    rows: np.ndarray  # (group,)
    table: np.ndarray  # (group,) SOURCE, TARGET or LABELLED
    cell: np.ndarray  # (group,)
    group: np.ndarray  # (explanation,)
    intent: np.ndarray  # (explanation,)
    factors: np.ndarray  # (explanation, 1 + mapper) entries
    offset: np.ndarray  # (explanation,) log of a further, fixed factor

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """(explanation, entry): one where the entry is a factor."""
        used = self.factors < self.size
        starts = np.append(0, used.sum(1).cumsum())
        return sparse.csr_array(
            (np.ones(starts[-1]), self.factors[used], starts), shape=(len(used), self.size)
        )

    def weigh(self, probability: np.ndarray) -> tuple[np.ndarray, float]:
        """Each explanation's probability within its group, and the log-likelihood of all rows."""
        weight = np.exp(self.incidence @ safe_log(probability) + self.offset) + 1e-300
        total = np.bincount(self.group, weight, len(self.rows))
        return weight / total[self.group], float(self.rows @ np.log(total))

    def counts(self, responsibility: np.ndarray) -> np.ndarray:
        """(entry,) expected rows behind each entry."""
        return (responsibility * self.rows[self.group]) @ self.incidence

    def only(self, kept: np.ndarray) -> "Explanations":
        """The explanations of a mask, without the groups that it empties."""
        groups, group = np.unique(self.group[kept], return_inverse=True)
        return Explanations(
            self.size,
            self.rows[groups],
            self.table[groups],
            self.cell[groups],
            group,
            self.intent[kept],
            self.factors[kept],
            self.offset[kept],
        )


def explain(cells: CellStatistics, entries: Entries, allowed: np.ndarray) -> Explanations:
    """The explanations that `allowed` (cell, intent) admits, for every group that is evidence."""
    counts = np.stack([cells.source_count, cells.target_count, cells.labelled_count])
    evidence = (counts > 0) & informative(cells)
    evidence[LABELLED] &= cells.audited != NOT_AUDITED
    table, cell = np.nonzero(evidence)
    group, intent = np.nonzero(allowed[cell])
    share = table[group] * len(cells.intents) + intent
    share[table[group] == LABELLED] = entries.size  # that table's mix of intents means nothing
    factors = np.column_stack([share, entries.of_outputs(cells.outputs[cell[group]], intent)])
    return Explanations(
        entries.size, counts[table, cell], table, cell, group, intent, factors, np.zeros(len(group))
    )


def plausible_intents(
    cells: CellStatistics, share: np.ndarray, confusion: np.ndarray, least: float
) -> np.ndarray:
    """(cell, intent): `possible_intents`, less those whose probability is under `least`."""
    plausible = possible_intents(cells)
    open_cells = np.flatnonzero(cells.audited == NOT_AUDITED)
    likelihood = Likelihood(np.maximum(confusion, 1e-300))
    for block in np.array_split(open_cells, 1 + plausible.size // _BLOCK):
        probability = special.softmax(likelihood.log(cells.outputs[block], safe_log(share)), axis=1)
        plausible[block] = probability >= least * probability.max(1, keepdims=True)
    return plausible


def safe_log(probability: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probability, 1e-300))
