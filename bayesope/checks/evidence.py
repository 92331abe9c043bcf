"""What every check is given."""

from dataclasses import dataclass

from bayesope.checks.mappers import MapperReport, run_checks
from bayesope.checks.propensities import PropensityTest, check_tables
from bayesope.shift.draws import ShiftDraws
from bayesope.statistics import CellStatistics
from bayesope.summaries.periods import History, describe_history
from bayesope.summaries.segments import Segments, describe_segments
from bayesope.value.posterior import Posterior
from bayesope.value.weights import WeightedLog


@dataclass(frozen=True)
class Evidence:
    posterior: Posterior
    cells: CellStatistics
    table: WeightedLog | None  # the log as it was valued; None without rewards
    shift: ShiftDraws  # of the model shown
    mappers: MapperReport  # the predictive tests, which the review reports whether or not they fail
    propensities: PropensityTest
    history: History | None
    segments: dict[str, Segments]  # by candidate

    @classmethod
    def of(cls, posterior: Posterior) -> "Evidence":
        cells, shifts, seed = posterior.reduction.cells, posterior.shifts, posterior.options.seed
        values = posterior.draws.intent_value.mean((0, 1))
        mappers = run_checks(
            cells, shifts.independent, seed=seed, intent_value=values, shown=shifts.shown
        )
        propensities = check_tables(posterior.reduction)
        unsound = propensities.worst.within if propensities.worst else None
        figures = describe_history(posterior), describe_segments(posterior, unsound)
        return cls(posterior, cells, posterior.table, shifts.shown, mappers, propensities, *figures)
