"""What every check is given."""

from dataclasses import dataclass

from bayesope.cells.statistics import CellStatistics, RewardSums
from bayesope.checks.mappers import MapperReport, run_checks
from bayesope.fit import Posterior
from bayesope.shift.draws import ShiftDraws


@dataclass(frozen=True)
class Evidence:
    posterior: Posterior
    cells: CellStatistics
    rewards: RewardSums | None  # the log's
    shift: ShiftDraws  # of the model shown
    mappers: MapperReport  # the predictive tests, which the review reports whether or not they fail

    @classmethod
    def of(cls, posterior: Posterior) -> "Evidence":
        cells, shifts, seed = posterior.reduction.cells, posterior.shifts, posterior.options.seed
        values = posterior.draws.intent_value.mean((0, 1))
        mappers = run_checks(
            cells, shifts.independent, seed=seed, intent_value=values, shown=shifts.shown
        )
        return cls(posterior, cells, posterior.reduction.rewards, shifts.shown, mappers)
