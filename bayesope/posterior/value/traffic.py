"""Which cells an intent's rows fall in, today and in the log.

Under a pure shift both tables say the same of that, and their rows are pooled. The more the traffic
has drifted, the less one table's rows count for the other.
"""

from dataclasses import dataclass

import numpy as np

from bayesope.data.cells import NOT_RUN, CellStatistics
from bayesope.posterior.arrays import TINY, distinct_rows
from bayesope.posterior.sampling.draws import IntentGivenCell, ShiftDraws, mean_in_target, mean_psi
from bayesope.posterior.value.attribution import Attribution


@dataclass(frozen=True)
class Traffic:
    """Each array is (entry, draw)."""

    probability: np.ndarray  # P(intent | cell) in the log
    in_log: np.ndarray  # P(cell | intent)
    in_target: np.ndarray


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
        rows = rng.standard_gamma(count[:, None], (len(count), len(draws)), np.float32)
        return np.asarray(rows[attribution.cell])

    psi = chosen(shift.target_share) / (chosen(shift.source_share) + TINY)
    probability = entries(shift.intent_given_cell)
    if shift.drift:
        today, scale = entries(shift.drift.intent_given_cell), chosen(shift.drift.hidden_scale)
    else:
        today = attribution.normalised(probability * psi.astype(np.float32)[attribution.intent])
        scale = np.zeros(len(draws))
    source, target = (
        resampled(count.astype(np.float32)) for count in (cells.source_count, cells.target_count)
    )
    rows = source * probability, target * today
    return Traffic(probability, *_pooled(cells, shift, attribution, rows, psi, scale))


def mean_traffic(cells: CellStatistics, shift: ShiftDraws, attribution: Attribution) -> np.ndarray:
    """(entry,) P(cell | intent) in the target."""
    cell = attribution.cell
    today = attribution.normalised(mean_in_target(shift)[cell, attribution.intent])
    source, target = cells.source_count[cell], cells.target_count[cell]
    rows = (source * attribution.probability)[:, None], (target * today)[:, None]
    scale = np.array([np.median(shift.drift.hidden_scale) if shift.drift else 0.0])
    return _pooled(cells, shift, attribution, rows, mean_psi(shift)[:, None], scale)[1][:, 0]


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


def cell_growth(cells: CellStatistics, shift: ShiftDraws) -> np.ndarray:
    """(cell,) how many times commoner its outputs are today than a pure shift would make them."""
    if not shift.drift:
        return np.ones(len(cells.outputs))
    ran = (cells.outputs[cells.source_count + cells.target_count > 0] != NOT_RUN).all(0)
    group = distinct_rows(cells.outputs[:, ran])[1]
    shifted = cells.source_count * (shift.mean_intent_given_cell @ mean_psi(shift))
    expected, seen = (np.bincount(group, x / x.sum())[group] for x in (shifted, cells.target_count))
    blur = np.median(shift.drift.hidden_scale) ** 2 * cells.target_count.sum()
    rest = ~shift.drift.apart
    usual = (cells.target_count @ rest / cells.target_count.sum()) / (
        shifted @ rest / shifted.sum() + TINY
    )
    trust = np.where(rest, blur / (1 + blur), 1)
    return np.asarray(usual + trust * (seen / np.where(expected > 0, expected, 1) - usual))
