"""From cell statistics to the posterior: first of the shares, then of the policies' values."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.cells.statistics import NOT_AUDITED, CellStatistics, RewardSums
from bayesope.sampling.convergence import Convergence, diagnose
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.agreement import Agreement, always_run, read_cells
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.model_options import ModelOptions
from bayesope.shift.priors import Priors
from bayesope.shift.start import Start, refine
from bayesope.value.target_rewards import TargetRewards, corrected_by, value_target_rewards
from bayesope.value.valuation import Valuation, ValueDraws, policy_values

# Intents times policies. Past it the two models are valued in turn, to save memory.
_MOST_VALUED_AT_ONCE = 3_000


@dataclass(frozen=True)
class Shifts:
    """What the mappers' outputs say. No reward has been seen, so any metric can be valued on it."""

    shown: ShiftDraws  # of the model asked for
    independent: ShiftDraws  # for comparison and for the checks; may be the one shown
    sampled: ShiftDraws  # the model whose likelihood ArviZ gets
    agreement: Agreement | None  # None when no row's intent rests on the mappers
    shared_odds: float | None = None  # the prior's median, if the default model was fitted


@dataclass(frozen=True)
class Posterior:
    reduction: Reduction
    options: ModelOptions
    shifts: Shifts
    # Of the model shown and then, if it is another, the independent one. Empty without rewards.
    valuations: Sequence[Valuation] = ()
    target_rewards: TargetRewards | None = None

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


def sample_shifts(
    cells: CellStatistics,
    spectral: Start | None,
    options: ModelOptions,
    comparison: SamplerSettings | None = None,
) -> Shifts:
    """Beside the default, the independent model gets the `comparison` settings, or no retries."""
    from bayesope.shift.independent import sample_shift

    settings, priors = options.settings or SamplerSettings(), options.priors or Priors()
    model, seed, report = options.loaded_model, options.seed, options.report
    rng = np.random.default_rng([seed, 1])
    reading = read_cells(cells, spectral, priors, rng) if _in_doubt(cells) else None
    default = reading if model == "auto" and len(always_run(cells)) else None
    once = (comparison or replace(settings, retries=0)) if default else settings
    paper = sample_shift(cells, spectral, priors=priors, settings=once, seed=seed, progress=report)
    shifts = Shifts(paper, paper, paper, reading.agreement if reading else None)
    if callable(model):
        from bayesope.shift.custom import sample_custom

        own = sample_custom(model, cells, refine(cells, spectral, priors), settings, seed, report)
        return replace(shifts, shown=own, sampled=own)
    if default:
        from bayesope.shift.dependent import sample_dependent

        rate = options.shared_error
        shown = sample_dependent(cells, default, priors, rate, settings, rng, report)
        return replace(shifts, shown=shown, shared_odds=default.shared_odds(priors, rate))
    return shifts


def _in_doubt(cells: CellStatistics) -> bool:
    """Whether any row's intent rests on the mappers."""
    unaudited = (cells.source_count + cells.target_count) @ (cells.audited == NOT_AUDITED)
    return bool(unaudited > 0 and len(cells.mappers) and len(cells.intents) > 1)


def value_policies(reduction: Reduction, shifts: Shifts, options: ModelOptions) -> Posterior:
    cells, sums, priors = reduction.cells, reduction.rewards, options.priors or Priors()
    options.report("Valuing the policies")
    if sums is None:
        return Posterior(reduction, options, shifts)
    valuations, earned = _valuations(cells, sums, shifts, priors, options.seed), None
    if reduction.target_rewards is not None:
        rng = np.random.default_rng([options.seed, 3])
        earned = value_target_rewards(
            cells, reduction.target_rewards, valuations[0].draws, sums.reward_range, rng
        )
        if options.model == "auto":
            valuations[0] = corrected_by(earned, valuations[0], priors, rng)
    return Posterior(reduction, options, shifts, valuations, earned)


def _valuations(
    cells: CellStatistics, sums: RewardSums, shifts: Shifts, priors: Priors, seed: int
) -> list[Valuation]:
    models = [shifts.shown, *([shifts.independent] * (shifts.independent is not shifts.shown))]
    # One stream for each, so that the independent model's answer is the same whichever is shown.
    streams = [np.random.default_rng([seed, 2]) for _ in models]
    large = len(cells.intents) * len(sums.policies) > _MOST_VALUED_AT_ONCE
    with ThreadPoolExecutor(1 if large else len(models)) as pool:
        return list(pool.map(partial(policy_values, cells, sums, priors=priors), models, streams))
