"""What every check is given."""

from dataclasses import dataclass

from bayesope.cells.statistics import CellStatistics
from bayesope.checks.history import History, describe_history
from bayesope.checks.mappers import MapperReport, run_checks
from bayesope.checks.propensities import PropensityTest, check_tables
from bayesope.checks.segments import Segments, describe_segments
from bayesope.fit import Posterior
from bayesope.problems import Finding
from bayesope.shift.draws import ShiftDraws
from bayesope.value.table import Table


@dataclass(frozen=True)
class Evidence:
    posterior: Posterior
    cells: CellStatistics
    table: Table | None  # the log as it was valued; None without rewards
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
        propensities = check_tables(posterior.reduction)
        history, of_history = describe_history(posterior)
        segments, of_segments = describe_segments(posterior, propensities)
        return cls(
            posterior,
            cells,
            posterior.table,
            shifts.shown,
            mappers,
            propensities,
            history,
            segments,
            of_history,
            of_segments,
        )
