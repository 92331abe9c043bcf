"""Cells pooled into patterns of votes, which are what the dependent model sees.

A few cells are each their own pattern. Among many, a pattern is a leading intent with no dissent,
with dissent for one label, or with mixed dissent. Each has a few slots, one for every intent that
its rows may really have.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bayesope.arrays import TINY, bucket, distinct_rows, pad, summing
from bayesope.shift.agreement import HiddenError, always_run, log_likelihood, silent_cells
from bayesope.shift.draws import right_labels
from bayesope.statistics import CellStatistics

_SLOTS, _RAKING_ROUNDS = 16, 20  # with more intents than slots and no labels, half the slots do
_FAMILIAR_ROWS = 20
_SILENT, _UNANIMOUS, _MIXED = range(3)  # other kinds of dissent are 3 + the label
_PATTERNS_PER_INTENT, _PATTERNS_AT_LEAST = 4, 64  # the rarest dissents beyond that count as mixed


class Labels(NamedTuple):
    """The rows of one table whose intent is known."""

    rows: np.ndarray  # (pattern, slot)
    slot: np.ndarray  # where `rows`, laid flat, is not 0; padded
    seen: np.ndarray  # and its values there
    by_intent: np.ndarray  # (intent,)


class Patterns(NamedTuple):
    """Arrays (pattern,) or (pattern, slot), padded with empty patterns to share compilations."""

    intent: np.ndarray  # the first slot is the leader's
    believed: np.ndarray  # the independent model's P(intent | pattern)
    dependent: np.ndarray  # odds added for each unit of dependence
    shared: np.ndarray  # odds added for each unit of shared error
    against: np.ndarray  # the share of the mappers' answers that do not name the slot's intent
    dissent: np.ndarray  # (pattern,) share of the mappers against the leader, less the log's mean
    source_rows: np.ndarray  # (pattern,) audited or not
    target_rows: np.ndarray
    log_orders: np.ndarray  # the log of that number's factorial
    real: np.ndarray  # (pattern,) false for padding
    silent: np.ndarray  # (pattern,) every mapper abstained
    unanimous: np.ndarray  # (pattern,)
    familiar: np.ndarray  # and common in the log, so that a surge is no new intent's own
    counted: np.ndarray  # (table, intent) log factors on the splits that give it the votes' shares
    moved: float  # the distance between the square roots of the two tables' shares of the votes
    labels: dict[str, Labels]  # of the tables `source`, `labelled` and `target`, if they have any


@dataclass(frozen=True)
class Pooling:
    patterns: Patterns
    pattern: np.ndarray  # (cell,)
    mean: sparse.csr_array  # (pattern, cell) averages over a pattern's cells, by their logged rows


def pool_cells(
    cells: CellStatistics, confusion: np.ndarray, hidden: HiddenError, typical: np.ndarray
) -> Pooling:
    """`typical` (cell, intent) ranks each pattern's intents for its slots."""
    leader, wrong, dissent, key = _votes(cells, confusion)
    first, pattern = distinct_rows(key)
    size, intents = _padded(len(first)), len(cells.intents)
    total = summing(pattern, size).astype(float)
    weight = cells.source_count + 1e-3 * (cells.target_count + cells.labelled_count) + 1e-12
    mean = total.multiply(weight / (total @ weight)[pattern]).tocsr()

    known = np.equal.outer(cells.audited, np.arange(intents))
    counts = {
        "source": cells.source_count,
        "labelled": cells.labelled_count,
        "target": cells.target_count,
    }
    labels = {table: total @ (known * count[:, None]) for table, count in counts.items()}
    order = mean @ typical + (sum(labels.values()) > 0)
    order[np.arange(len(first)), leader[first]] = np.inf
    width = _SLOTS // 2 if intents > _SLOTS and not known.any() else _SLOTS
    intent = np.argsort(-order, axis=1, kind="stable")[:, :width]

    def slots(values: np.ndarray) -> np.ndarray:
        """With each pattern's total kept."""
        kept = np.take_along_axis(values, intent, 1)
        return kept * (values.sum(1, keepdims=True) / (kept.sum(1, keepdims=True) + TINY))

    believed = slots(mean @ hidden.believed) + 1e-9
    rows, against = total @ cells.source_count, mean @ (wrong.mean(1) * (dissent != _SILENT))
    tables = cells.source_count, cells.target_count + 1e-9 * cells.source_count
    parts = [each / each.sum() for each in tables]
    voted, split = np.array(parts) @ hidden.votes, mean @ typical
    factors = [_raked(split, total @ part, x) for part, x in zip(parts, voted, strict=True)]
    unanimous = pad(dissent[first] == _UNANIMOUS, size)
    patterns = Patterns(
        intent=intent.astype(np.int32),
        believed=believed / believed.sum(1, keepdims=True),
        dependent=slots(mean @ hidden.dependent),
        shared=slots(mean @ hidden.shared),
        against=1 - np.take_along_axis(mean @ hidden.votes, intent, 1),
        dissent=against - rows @ against / rows.sum(),
        source_rows=rows,
        target_rows=total @ cells.target_count,
        log_orders=special.gammaln(1 + total @ cells.target_count),
        real=np.arange(size) < len(first),
        silent=pad(dissent[first] == _SILENT, size),
        unanimous=unanimous,
        familiar=unanimous & (rows * believed[:, 0] >= _FAMILIAR_ROWS),
        counted=np.log(factors) * cells.target_count.any(),
        moved=float(np.linalg.norm(np.diff(np.sqrt(voted), axis=0))),
        labels={table: _labels(each, intent) for table, each in labels.items() if each.any()},
    )
    return Pooling(patterns, pattern, mean)


def _raked(split: np.ndarray, part: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(intent,) factors on a `split` (pattern, intent) that give the `wanted` shares."""
    factor = np.ones(len(wanted))
    for _ in range(_RAKING_ROUNDS):
        dealt = factor * ((part / (split @ factor + TINY)) @ split)
        factor *= (wanted + 1e-4) / (dealt + 1e-4)
    return factor


def _labels(by_pattern: np.ndarray, intent: np.ndarray) -> Labels:
    rows = np.take_along_axis(by_pattern, intent, 1)
    slot = np.flatnonzero(rows)
    room = bucket(len(slot), least=min(4 * len(rows), rows.size))
    return Labels(
        rows, pad(slot, room).astype(np.int32), pad(rows.flat[slot], room), by_pattern.sum(0)
    )


def _votes(cells: CellStatistics, confusion: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each cell's leader, the mappers against it, its kind of dissent and its pattern's key.

    Only the mappers that saw every row take part.
    """
    mappers, silent = always_run(cells), silent_cells(cells)
    outputs = cells.outputs[:, mappers]
    leader = log_likelihood(outputs, confusion[mappers]).argmax(1) * ~silent
    wrong = outputs != right_labels(confusion)[mappers].T[leader]
    support = (outputs[:, :, None] == outputs[:, None, :]).sum(2) * wrong
    runner_up = np.take_along_axis(outputs, support.argmax(1, keepdims=True), 1)[:, 0]
    dissent = np.where(2 * support.max(1) > wrong.sum(1), _MIXED + 1 + runner_up, _MIXED)
    dissent[~wrong.any(1)] = _UNANIMOUS
    dissent[silent] = _SILENT
    own = np.column_stack([outputs, silent])
    if len(distinct_rows(own)[0]) <= _PATTERNS_AT_LEAST:
        return leader, wrong, dissent, own

    first, pattern = distinct_rows(np.column_stack([leader, dissent]))
    rows = np.bincount(pattern, cells.source_count + cells.target_count)
    rows[dissent[first] <= _MIXED] = np.inf
    intents = len(cells.intents)
    most = max(_PATTERNS_AT_LEAST, _PATTERNS_PER_INTENT * intents) - intents
    rare = np.argsort(-rows, kind="stable")[most:]
    dissent[np.isin(pattern, rare)] = _MIXED
    return leader, wrong, dissent, np.column_stack([leader, dissent])


def _padded(size: int) -> int:
    return 16 if size <= 16 else -(-size // 64) * 64
