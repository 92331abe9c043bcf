"""What every check is given."""

from dataclasses import dataclass

from bayesope.cells.statistics import CellStatistics, RewardSums
from bayesope.checks.history import History, describe_history
from bayesope.checks.mappers import MapperReport, run_checks
from bayesope.checks.propensities import PropensityTest, check_propensities
from bayesope.checks.segments import Segments, describe_segments
from bayesope.fit import Posterior
from bayesope.problems import Finding
from bayesope.shift.draws import ShiftDraws


@dataclass(frozen=True)
class Evidence:
    posterior: Posterior
    cells: CellStatistics
    rewards: RewardSums | None  # the log's, with any loggers weighed
    shift: ShiftDraws  # of the model shown
    mappers: MapperReport  # the predictive tests, which the review reports whether or not they fail
    propensities: PropensityTest
    history: History | None
    segments: dict[str, Segments]  # by candidate
    of_history: list[Finding]
    of_segments: list[Finding]

    @classmethod
    def of(cls, posterior: Posterior) -> "Evidence":
        cells, shifts, seed = posterior.reduction.cells, posterior.shifts, posterior.options.seed
        values = posterior.draws.intent_value.mean((0, 1))
        mappers = run_checks(
            cells, shifts.independent, seed=seed, intent_value=values, shown=shifts.shown
        )
        reduction, valuer = posterior.reduction, posterior.valuer
        history, of_history = describe_history(posterior)
        segments, of_segments = describe_segments(posterior)
        return cls(
            posterior,
            cells,
            valuer.cell_sums() if valuer else reduction.rewards,
            shifts.shown,
            mappers,
            check_propensities(reduction.actions),
            history,
            segments,
            of_history,
            of_segments,
        )
