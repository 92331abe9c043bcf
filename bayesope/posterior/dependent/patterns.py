"""Cells pooled into patterns of votes: what the model for dependent mappers is fitted to.

A pattern is a leading intent with no dissent, with dissent for one label, or with mixed dissent.
Each has a few slots, one for every intent that its rows may really have.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesope.data.cells import NOT_AUDITED, CellStatistics
from bayesope.posterior.arrays import TINY, bucket, distinct_rows, pad, summing
from bayesope.posterior.dependent.agreement import always_run
from bayesope.posterior.dependent.hidden import HiddenError, log_likelihood
from bayesope.posterior.sampling.draws import right_labels

_SLOTS = 16
_TYPICAL_DEPENDENCE, _TYPICAL_SHARED = 0.4, 0.03  # odds that rank a pattern's intents and pairs
_UNANIMOUS, _MIXED = 0, 1  # other kinds of dissent are 2 + the label
_PATTERNS_PER_INTENT, _PATTERNS_AT_LEAST = 4, 64  # the rarest dissents beyond that count as mixed

# Squared coefficients of variation of one slot's odds, by whether a mapper named its intent.
_UNNAMED_NOISE, _NAMED_NOISE = 0.9, 0.5
_PAIR_NOISE = 0.4  # more, for a pair without an effect of its own
_PAIRS_PER_INTENT = 4
_AGREED_NOISE, _DISPUTED_NOISE = 0.5, 0.6  # of the believed odds, under full dependence


class Patterns(NamedTuple):
    """Arrays (pattern,) or (pattern, slot), padded with empty patterns to share compilations."""

    intent: np.ndarray
    believed: np.ndarray  # the independent model's P(intent | pattern)
    believed_variance: np.ndarray
    dependent: np.ndarray  # odds added for each unit of dependence
    shared: np.ndarray  # odds added for each unit of shared error
    hidden_noise: np.ndarray
    pair: np.ndarray  # number of the slot's (leader, intent) pair, or the one past the last
    disputed: np.ndarray  # (pattern,)
    source_rows: np.ndarray  # (pattern,) audited or not
    target_rows: np.ndarray
    source_audits: np.ndarray  # (pattern,)
    target_audits: np.ndarray
    labels: np.ndarray  # rows known to have the slot's intent, in all three tables
    labelled_slot: np.ndarray  # where `labels`, laid flat, is not 0; padded
    slot_labels: np.ndarray  # and its values there
    table_rows: np.ndarray  # (intent,) in the labelled table


@dataclass(frozen=True)
class Pooling:
    patterns: Patterns
    pattern: np.ndarray  # (cell,)
    mean: sparse.csr_array  # (pattern, cell) averages over a pattern's cells, by their logged rows


def pool_cells(
    cells: CellStatistics, confusion: np.ndarray, hidden: HiddenError, dependence: float
) -> Pooling:
    mappers = always_run(cells)
    leader, dissent = _votes(cells, mappers, confusion)
    first, pattern = distinct_rows(np.column_stack([leader, dissent]))
    size = _padded(len(first))
    total = summing(pattern, size).astype(float)
    audited = cells.audited != NOT_AUDITED
    labelled = (cells.source_count + cells.target_count + cells.labelled_count) * audited
    labels = np.zeros((size, len(cells.intents)))
    np.add.at(labels, (pattern[audited], cells.audited[audited]), labelled[audited])

    weight = cells.source_count + 1e-3 * (cells.target_count + cells.labelled_count) + 1e-12
    mean = total.multiply(weight / (total @ weight)[pattern]).tocsr()
    believed = mean @ hidden.believed
    believed[len(first) :, 0] = 1
    dependent = mean @ hidden.dependent
    shared = mean @ hidden.shared
    named = mean @ _named(cells, confusion)

    order = believed + _TYPICAL_DEPENDENCE * dependent + _TYPICAL_SHARED * shared + (labels > 0)
    order[np.arange(len(first)), leader[first]] = np.inf
    intent = np.argsort(-order, axis=1, kind="stable")[:, :_SLOTS]

    def slots(values: np.ndarray, keep_total: bool = False) -> np.ndarray:
        kept = np.take_along_axis(values, intent, 1)
        scale = values.sum(1, keepdims=True) / (kept.sum(1, keepdims=True) + TINY)
        return kept * scale if keep_total else kept

    rows = total @ cells.source_count
    believed_noise = np.where(dependent.any(1), _DISPUTED_NOISE, _AGREED_NOISE)
    believed = slots(believed)
    chance = believed / (1 + (rows + total @ cells.target_count))[:, None]
    dependent = slots(dependent, keep_total=True)
    typical = _TYPICAL_DEPENDENCE * dependent + _TYPICAL_SHARED * slots(shared)
    pair = _number_pairs(intent, rows[:, None] * typical, len(cells.intents))
    noise = _UNNAMED_NOISE + (_NAMED_NOISE - _UNNAMED_NOISE) * slots(named)
    labels = slots(labels)
    labelled_slot = np.flatnonzero(labels)
    room = bucket(len(labelled_slot), least=min(4 * size, labels.size))
    patterns = Patterns(
        intent=intent.astype(np.int32),
        believed=believed + 1e-9,
        believed_variance=chance + dependence * believed_noise[:, None] * believed**2 + 1e-12,
        dependent=dependent,
        shared=slots(shared, keep_total=True),
        hidden_noise=noise + _PAIR_NOISE * (pair == pair.max()),
        pair=pair.astype(np.int32),
        disputed=dependent.sum(1) > 0,
        source_rows=rows,
        target_rows=total @ cells.target_count,
        source_audits=total @ (cells.source_count * audited),
        target_audits=total @ (cells.target_count * audited),
        labels=labels,
        labelled_slot=pad(labelled_slot, room).astype(np.int32),
        slot_labels=pad(labels.flat[labelled_slot], room),
        table_rows=np.bincount(
            cells.audited[audited], cells.labelled_count[audited], len(cells.intents)
        ).astype(float),
    )
    return Pooling(patterns, pattern, mean)


def _votes(
    cells: CellStatistics, mappers: np.ndarray, confusion: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's leading intent and kind of dissent, by the mappers that saw every row."""
    outputs = cells.outputs[:, mappers]
    leader = log_likelihood(outputs, confusion[mappers]).argmax(1)
    wrong = outputs != right_labels(confusion)[mappers].T[leader]
    support = (outputs[:, :, None] == outputs[:, None, :]).sum(2) * wrong
    runner_up = np.take_along_axis(outputs, support.argmax(1, keepdims=True), 1)[:, 0]
    dissent = np.where(2 * support.max(1) > wrong.sum(1), 2 + runner_up, _MIXED)
    dissent[~wrong.any(1)] = _UNANIMOUS

    first, pattern = distinct_rows(np.column_stack([leader, dissent]))
    rows = np.bincount(pattern, cells.source_count + cells.target_count)
    rows[dissent[first] <= _MIXED] = np.inf
    intents = len(cells.intents)
    most = max(_PATTERNS_AT_LEAST, _PATTERNS_PER_INTENT * intents) - intents
    rare = np.argsort(-rows, kind="stable")[most:]
    return leader, np.where(np.isin(pattern, rare), _MIXED, dissent)


def _named(cells: CellStatistics, confusion: np.ndarray) -> np.ndarray:
    """(cell, intent): whether some mapper gave the intent's label."""
    named = np.zeros((len(cells.outputs), len(cells.intents)), bool)
    for expected, given in zip(right_labels(confusion), cells.outputs.T, strict=True):
        named |= given[:, None] == expected
    return named


def num_pairs(intents: int) -> int:
    return min(_PAIRS_PER_INTENT, intents - 1) * intents


def _number_pairs(intent: np.ndarray, hidden_rows: np.ndarray, intents: int) -> np.ndarray:
    """The pairs with most hidden error get an effect each, shared by their leader's patterns."""
    key = intent[:, :1] * intents + intent
    rows = np.bincount(key.ravel(), hidden_rows.ravel(), intents**2)
    rows[:: intents + 1] = -1
    number = np.full(intents**2, num_pairs(intents))
    number[np.argsort(-rows, kind="stable")[: num_pairs(intents)]] = np.arange(num_pairs(intents))
    return number[key]


def _padded(size: int) -> int:
    return 16 if size <= 16 else -(-size // 64) * 64
