"""The posterior of the shift and of every metric's value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.options.model import ModelOptions
from bayesope.options.reading import REWARD
from bayesope.sampling.convergence import Convergence, diagnose
from bayesope.shift.agreement import Agreement, MapperFit
from bayesope.shift.draws import ShiftDraws
from bayesope.value.draws import Valuation, ValueDraws
from bayesope.value.weights import WeightedLog


@dataclass(frozen=True)
class Shifts:
    """What the mappers' outputs say. No reward has been seen, so any metric can be valued on it."""

    shown: ShiftDraws  # of the model asked for
    independent: ShiftDraws  # for comparison and for the checks; may be the one shown
    agreement: Agreement | None  # None when no row's intent rests on the mappers
    shared_odds: float | None = None  # the prior's median, if the dependent model was fitted
    mapper_fit: MapperFit | None = None  # for the choice of audits; None where `agreement` is


@dataclass(frozen=True)
class Posterior:
    reduction: Reduction
    options: ModelOptions
    shifts: Shifts
    # Of the model shown and then, if it is another, the independent one. Empty without rewards.
    valuations: Sequence[Valuation] = ()
    guardrails: Mapping[str, Valuation] = field(default_factory=dict)  # by column
    table: WeightedLog | None = None  # the log under the model shown

    @property
    def metrics(self) -> dict[str, Valuation]:
        """Under the model shown: the REWARD's, and each guardrail's."""
        return {REWARD: self.valuations[0], **self.guardrails} if self.valuations else {}

    @cached_property
    def draws(self) -> ValueDraws:
        return self._valued(self.shifts.shown, 0)

    @cached_property
    def independent(self) -> ValueDraws | None:
        other = self.shifts.independent
        return None if other is self.shifts.shown else self._valued(other, 1)

    @cached_property
    def convergence(self) -> Convergence:
        return convergence_of(self.draws)

    def _valued(self, shift: ShiftDraws, place: int) -> ValueDraws:
        if self.valuations:
            return self.valuations[place].draws
        chains, length, intents = shift.target_share.shape
        return ValueDraws(shift, np.zeros((chains, length, 0, intents)))


def convergence_of(draws: ValueDraws) -> Convergence:
    shift = draws.shift
    watched = [shift.source_share, shift.target_share, draws.value, *shift.parameters.values()]
    return diagnose(watched, shift.sample_stats)
