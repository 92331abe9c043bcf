"""A table of decisions under one model of the shift: all that its metrics share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from bayesope.cells.statistics import CellStatistics
from bayesope.cells.strata import Strata
from bayesope.shift.attribution import Attribution, attribute, cell_factor
from bayesope.shift.draws import ShiftDraws, from_target
from bayesope.shift.priors import Priors
from bayesope.value.draws import Aim
from bayesope.value.weights import Weights, calibrate


@dataclass(frozen=True)
class Table:
    strata: Strata
    cells: CellStatistics
    shift: ShiftDraws
    aim: Aim
    priors: Priors
    seed: list[int]  # of its units' resampling
    errors: Mapping[str, Mapping[str, float]]  # of any fitted propensities, by metric and candidate

    @cached_property
    def weights(self) -> Weights:
        factor = cell_factor(self.cells, self.shift, self.aim.mix)
        return calibrate(self.strata, self.shift.mean_intent_given_cell.argmax(1), factor, self.aim)

    @cached_property
    def attribution(self) -> Attribution:
        return attribute(self.cells, self.shift)

    def of_target(self, strata: Strata) -> "Table":
        """The target's own decisions as a log, on the same draws of the shift."""
        names, rows = (None, *strata.rewards.policies), self.cells.target_count
        baseline = (None, *self.strata.rewards.policies)[self.aim.baseline]
        aim = Aim(names.index(baseline) if baseline in names else 0, running=self.aim.running)
        cells = replace(self.cells, source_count=rows, target_count=0 * rows)
        shift = from_target(self.shift)
        return Table(strata, cells, shift, aim, self.priors, [*self.seed, 2], self.errors)
