"""The default posterior: the independent fit, widened and moved by errors that it cannot see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesope.data.cells import CellStatistics
from bayesope.posterior.dependent.agreement import Agreement
from bayesope.posterior.dependent.allocation import CellSplit, draw_shares, draw_split
from bayesope.posterior.dependent.chains import pose, rate_draws, run_dependent, splits
from bayesope.posterior.dependent.hidden import hidden_error
from bayesope.posterior.dependent.model import Rates
from bayesope.posterior.dependent.patterns import pool_cells
from bayesope.posterior.sampling.draws import ShiftDraws
from bayesope.posterior.sampling.settings import SamplerSettings

FLOOR = 0.005  # the least prior median of shared error, which holds when no dependence shows
# Prior median odds of dependence: this times the mappers' bias over their disagreement, in limits.
_DEPENDENCE_PER_BIAS, _DEPENDENCE_LIMITS = 3.5, (0.2, 0.6)
# Shared error grows faster than the disagreement rate, up to a rate that calls for an audit.
_GAIN, _GAIN_POWER, _MOST_DISAGREEMENT = 17.0, 1.75, 0.3
_DEPENDENCE_SPREAD, _SHARED_SPREAD, _GIVEN_SPREAD = 0.6, 0.55, 0.5  # log standard deviations
_SUSPECT_PSI, _LEAST_MISPLACED, _AUDITS_THAT_SHOW_AN_INTENT = 8.0, 0.03, 5


@dataclass(frozen=True)
class DependentFit:
    shift: ShiftDraws
    rates: Rates
    dependence: np.ndarray  # (chain, draw) shares of logged rows
    shared: np.ndarray

    def summary(self, level: float) -> dict[str, Any]:
        def interval(odds: np.ndarray) -> dict[str, float]:
            limits = np.quantile(odds / (1 + odds), [0.5, (1 - level) / 2, (1 + level) / 2])
            return dict(zip(("estimate", "lower", "upper"), limits.tolist(), strict=True))

        return {
            "rate": interval(self.shared),
            "dependence": interval(self.dependence),
            "prior_median": float(1 - 1 / (1 + self.rates.at(np, 0, 0)[1])),
        }


def prior_rates(agreement: Agreement, shared_error: float | None) -> Rates:
    """`shared_error` is the user's own prior median, if any."""
    bias = agreement.bias / agreement.disagreement
    typical = float(np.clip(_DEPENDENCE_PER_BIAS * bias, *_DEPENDENCE_LIMITS))
    odds = max(agreement.dependence * typical, 1e-3)
    if shared_error is not None:
        given = shared_error / (1 - shared_error)
        return Rates(odds, _DEPENDENCE_SPREAD, float(given), 0.0, _GIVEN_SPREAD)
    gain = _GAIN * min(agreement.disagreement, _MOST_DISAGREEMENT) ** _GAIN_POWER
    return Rates(odds, _DEPENDENCE_SPREAD, FLOOR, gain, _SHARED_SPREAD)


def sample_dependent(
    cells: CellStatistics,
    independent: ShiftDraws,
    agreement: Agreement,
    shared_error: float | None,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> DependentFit:
    rates = prior_rates(agreement, shared_error)
    hidden = hidden_error(cells, independent)
    pooling = pool_cells(cells, independent.mean_confusion, hidden, agreement.dependence)
    patterns = pooling.patterns
    problem = pose(
        patterns,
        rates,
        independent.target_share.mean((0, 1)),
        independent.source_share.mean((0, 1)),
    )
    run = run_dependent(problem, settings, rng, progress)
    positions = run.parameters

    parts = []
    for split in splits(problem, positions):
        probability = draw_split(patterns, split, rng)
        drawn = draw_shares(cells, patterns, probability, split.psi, rng)
        parts.append((probability.astype(np.float32), *drawn))
    probability, source, target = (np.concatenate(part) for part in zip(*parts, strict=True))
    dependence, shared = rate_draws(problem, positions)
    typical = hidden.believed + np.median(dependence) * hidden.dependent
    typical += (np.median(shared) + 1e-6) * hidden.shared
    misplaced = 1 - np.average(1 / typical.sum(1), weights=cells.source_count)
    given_cell = CellSplit.of(cells, pooling, typical, probability)
    shape = (*positions.shape[:2], -1)
    shift = replace(
        independent,
        model="dependent",
        source_share=source.reshape(shape),
        target_share=(target if cells.target_count.any() else source).reshape(shape),
        intent_given_cell=given_cell,
        mean_intent_given_cell=given_cell.mean(),
        confusion=None,
        unsupported=_maybe_absent(cells, independent, misplaced),
        sample_stats=run.statistics,
    )
    return DependentFit(shift, rates, dependence, shared)


def _maybe_absent(
    cells: CellStatistics, independent: ShiftDraws, misplaced: float
) -> tuple[int, ...]:
    """Intents that grew a lot from a share of the log that misplaced rows alone could supply."""
    source, intents = independent.source_share.mean((0, 1)), np.arange(len(cells.intents))
    audited = np.equal.outer(intents, cells.audited) @ cells.source_count
    strays = max(misplaced, _LEAST_MISPLACED) / (len(intents) - 1)
    grew = independent.target_share.mean((0, 1)) > _SUSPECT_PSI * source
    return tuple(
        intents[grew & (source < strays) & (audited < _AUDITS_THAT_SHOW_AN_INTENT)].tolist()
    )
