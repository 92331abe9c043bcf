"""Which intents each cell's rows may belong to, and which cells an intent's rows fall in.

Under a pure shift both tables say the same of that, and their rows are pooled. The more the traffic
has drifted, the less one table's rows count for the other.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesope.arrays import TINY, distinct_rows, summing
from bayesope.shift.agreement import always_run
from bayesope.shift.draws import IntentGivenCell, ShiftDraws, mean_in_target, mean_psi, right_labels
from bayesope.statistics import NOT_RUN, CellStatistics

# An entry is dropped when it is a small part of both its cell and its intent.
# What is dropped biases the value, so that part shrinks as the rows grow: to about half a row.
_LEAST_OF_CELL, _LEAST_OF_INTENT, _LEAST_ROWS = 0.05, (1e-5, 3e-4), 0.5
_DRAWS_FOR_VARIANCE = 50


@dataclass(frozen=True)
class Attribution:
    """The plausible (cell, intent) pairs, called entries."""

    cell: np.ndarray  # (entry,)
    intent: np.ndarray  # (entry,)
    probability: np.ndarray  # (entry,) posterior mean of P(intent | cell) in the log
    variance: np.ndarray  # (entry,) and its posterior variance
    doubt: np.ndarray  # (entry,) from 0 to 1: how far these rows are only conjectured
    wrong: np.ndarray  # (entry, mapper) 1 or 0; the mapper's error rate where it was not run
    silent: np.ndarray  # (entry,) every mapper abstained, and the model takes that as a kind of row
    by_cell: sparse.csr_array  # (cell, entry) adds entries up
    by_intent: sparse.csr_array  # (intent, entry)

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """Values of the entries as (intent, cell)."""
        shape = (self.by_intent.shape[0], self.by_cell.shape[0])
        return sparse.csr_array((values, (self.intent, self.cell)), shape=shape)

    def normalised(self, values: np.ndarray) -> np.ndarray:
        """Values (entry, ...) scaled to sum to 1 in each cell."""
        return values / (self.by_cell @ values + TINY)[self.cell]


@dataclass(frozen=True)
class Traffic:
    """Each array is (entry, draw)."""

    probability: np.ndarray  # P(intent | cell) in the log
    in_log: np.ndarray  # P(cell | intent)
    in_target: np.ndarray


def attribute(cells: CellStatistics, shift: ShiftDraws) -> Attribution:
    in_log, in_target = shift.mean_intent_given_cell, mean_in_target(shift)
    rows = cells.source_count[:, None] * in_log + cells.target_count[:, None] * in_target
    of_intent = np.clip(_LEAST_ROWS, *np.outer(_LEAST_OF_INTENT, rows.sum(0)))
    least = np.minimum(_LEAST_OF_CELL * rows.sum(1, keepdims=True), of_intent)
    cell, intent = np.nonzero(
        ((rows >= least) & (rows > 0)) | (rows == rows.max(1, keepdims=True)) & (in_log > 0)
    )
    probability = in_log[cell, intent]
    draws = np.arange(np.prod(shift.source_share.shape[:2]))
    outputs = cells.outputs[cell]
    expected = right_labels(shift.mean_confusion)
    accuracy = np.take_along_axis(shift.mean_confusion, expected[..., None], -1)[..., 0]
    probability = probability / np.bincount(cell, probability)[cell]
    spaced = draws[:: len(draws) // _DRAWS_FOR_VARIANCE + 1]
    variance = shift.intent_given_cell(spaced, cell, intent).var(0)
    return Attribution(
        cell=cell,
        intent=intent,
        probability=probability,
        variance=variance,
        doubt=np.minimum(np.sqrt(variance) / probability, 1),
        wrong=np.where(outputs == NOT_RUN, 1 - accuracy.T[intent], outputs != expected.T[intent]),
        silent=shift.drift.silent[cell] if shift.drift else np.zeros(len(cell), bool),
        by_cell=summing(cell, len(in_log)),
        by_intent=summing(intent, len(cells.intents)),
    )


def draw_traffic(
    cells: CellStatistics,
    shift: ShiftDraws,
    attribution: Attribution,
    draws: np.ndarray,
    rng: np.random.Generator,
) -> Traffic:
    def entries(intent_given_cell: IntentGivenCell) -> np.ndarray:
        drawn = intent_given_cell(draws, attribution.cell, attribution.intent)
        return attribution.normalised(np.ascontiguousarray(drawn.T, np.float32))

    def chosen(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *values.shape[2:])[draws].T

    def resampled(count: np.ndarray) -> np.ndarray:
        shape = count[:, None].astype(np.float32)
        return rng.standard_gamma(shape, (len(count), len(draws)), np.float32)[attribution.cell]

    psi = chosen(shift.target_share) / (chosen(shift.source_share) + TINY)
    probability = entries(shift.intent_given_cell)
    if shift.drift:
        today, scale = entries(shift.drift.intent_given_cell), chosen(shift.drift.unlikeness)
    else:
        today = attribution.normalised(probability * psi.astype(np.float32)[attribution.intent])
        scale = np.zeros(len(draws))
    rows = resampled(cells.source_count) * probability, resampled(cells.target_count) * today
    return Traffic(probability, *_pooled(cells, shift, attribution, rows, psi, scale))


def mean_traffic(cells: CellStatistics, shift: ShiftDraws, attribution: Attribution) -> np.ndarray:
    """(entry,) P(cell | intent) in the target."""
    cell = attribution.cell
    today = attribution.normalised(mean_in_target(shift)[cell, attribution.intent])
    source, target = cells.source_count[cell], cells.target_count[cell]
    rows = (source * attribution.probability)[:, None], (target * today)[:, None]
    scale = np.array([np.median(shift.drift.unlikeness) if shift.drift else 0.0])
    return _pooled(cells, shift, attribution, rows, mean_psi(shift)[:, None], scale)[1][:, 0]


def cell_growth(cells: CellStatistics, shift: ShiftDraws) -> np.ndarray:
    """(cell,) how many times commoner its outputs are today than a pure shift would make them."""
    if not shift.drift:
        return np.ones(len(cells.outputs))
    group = distinct_rows(cells.outputs[:, always_run(cells)])[1]
    shifted = cells.source_count * (shift.mean_intent_given_cell @ mean_psi(shift))
    expected, seen = (np.bincount(group, x / x.sum())[group] for x in (shifted, cells.target_count))
    blur = np.median(shift.drift.unlikeness) ** 2 * cells.target_count.sum()
    rest = ~shift.drift.apart
    today, before = (x @ rest / x.sum() for x in (cells.target_count, shifted))
    usual = today / (before + TINY)
    trust = np.where(rest, blur / (1 + blur), 1)
    return np.asarray(usual + trust * (seen / np.where(expected > 0, expected, 1) - usual))


def cell_factor(cells: CellStatistics, shift: ShiftDraws, mix: np.ndarray | None) -> np.ndarray:
    """(cell,) how many times commoner its rows are in the target, or in a stated mix."""
    psi = mean_psi(shift) if mix is None else mix / shift.source_share.mean((0, 1))
    return np.asarray(shift.mean_intent_given_cell @ psi * cell_growth(cells, shift).clip(0))


def moved_inside_cells(shift: ShiftDraws, rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """(cell, column): how far the change in its mix of intents moves the mean of each column.

    The intents' means come from the cells' `rows` and `totals`, by least squares.
    """
    before = shift.mean_intent_given_cell
    centred = totals - np.outer(rows, totals.sum(0) / rows.sum())
    gram = before.T * rows @ before + np.eye(before.shape[1])
    return np.asarray((mean_in_target(shift) - before) @ np.linalg.solve(gram, before.T @ centred))


def _pooled(
    cells: CellStatistics,
    shift: ShiftDraws,
    attribution: Attribution,
    rows: tuple[np.ndarray, np.ndarray],
    psi: np.ndarray,
    scale: np.ndarray,
) -> list[np.ndarray]:
    """P(cell | intent) in each table, from the entries' `rows` in each."""
    (source, target), intent = rows, attribution.intent
    source_rows, target_rows = cells.source_count.sum(), cells.target_count.sum()
    # What a row is worth to the other table.
    log_worth = (psi / (psi + scale**2 * source_rows + TINY)).astype(np.float32)[intent]
    target_worth = (1 / (1 + scale**2 * target_rows)).astype(np.float32)
    apart = shift.drift.apart[attribution.cell] if shift.drift else np.zeros(len(intent), bool)

    def joined(own: np.ndarray, lent: np.ndarray) -> np.ndarray:
        """Traffic of its own keeps the part of each intent that its own table gives it."""
        pooled = own + lent
        if apart.any():
            before, after = (attribution.by_intent[:, ~apart] @ x[~apart] for x in (own, pooled))
            pooled[apart] = own[apart] * ((after + TINY) / (before + TINY))[intent[apart]]
        return np.asarray(pooled / (attribution.by_intent @ pooled + TINY)[intent])

    return [joined(source, target * target_worth), joined(target, source * log_worth)]
