"""The default posterior: the independent fit, widened and moved by errors that it cannot see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesope.data.cells import CellStatistics
from bayesope.posterior.agreement import Agreement
from bayesope.posterior.allocation import CellSplit, draw_shares, draw_split
from bayesope.posterior.dependent import Rates
from bayesope.posterior.dependent_chains import pose, run_dependent, splits
from bayesope.posterior.draws import ShiftDraws
from bayesope.posterior.hidden import hidden_error, power_law
from bayesope.posterior.patterns import pool_cells
from bayesope.posterior.settings import SamplerSettings

FLOOR = 0.005  # prior median of shared error when no dependence shows
# Prior medians as multiples of the rate at which two mappers disagree, under full dependence.
_DEPENDENCE, _SHARED = 0.35, 0.15
_DEPENDENCE_SPREAD, _SHARED_SPREAD, _GIVEN_SPREAD = 0.6, 0.9, 0.5  # log standard deviations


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
            "prior_median": self.rates.shared / (1 + self.rates.shared),
        }


def prior_rates(agreement: Agreement, shared_error: float | None) -> Rates:
    scale = agreement.disagreement * agreement.dependence
    dependence = max(_DEPENDENCE * scale, 1e-4)
    if shared_error is not None:
        return Rates(
            dependence, _DEPENDENCE_SPREAD, shared_error / (1 - shared_error), _GIVEN_SPREAD
        )
    shared = FLOOR + _SHARED * scale
    return Rates(dependence, _DEPENDENCE_SPREAD, shared, _SHARED_SPREAD)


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
    hidden = hidden_error(cells, independent, rates.dependence)
    pooling = pool_cells(cells, independent.mean_confusion, hidden, agreement.dependence)
    patterns = pooling.patterns
    shares = (independent.target_share.mean((0, 1)), independent.source_share.mean((0, 1)))
    problem = pose(patterns, rates, *shares)
    sites, statistics = run_dependent(problem, settings, rng, progress)

    parts = []
    for split, concentration in splits(problem, sites):
        probability = draw_split(patterns, split, rng)
        drawn = draw_shares(cells, patterns, probability, split.psi, concentration, rng)
        parts.append((probability.astype(np.float32), *drawn))
    probability, source, target = (np.concatenate(part) for part in zip(*parts, strict=True))
    typical = hidden.believed + power_law(hidden.less_dependent, hidden.more_dependent)[0]
    given_cell = CellSplit.of(
        cells, pooling, typical + (rates.shared + 1e-6) * hidden.shared, probability
    )
    shape = (*sites["dependence"].shape, -1)
    shift = replace(
        independent,
        model="dependent",
        source_share=source.reshape(shape),
        target_share=(target if cells.target_count.any() else source).reshape(shape),
        intent_given_cell=given_cell,
        mean_intent_given_cell=given_cell.mean(),
        confusion=None,
        sample_stats=statistics,
    )
    return DependentFit(
        shift,
        rates,
        rates.dependence * np.exp(rates.dependence_spread * sites["dependence"]),
        rates.shared * np.exp(rates.shared_spread * sites["shared"]),
    )
