"""From cell statistics to the posterior: first of the shares, then of the policies' values."""

import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.columns.read_options import REWARD
from bayesope.sampling.convergence import Convergence, diagnose
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.agreement import Agreement, Reading, always_run, read_cells
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.lumping import is_exact
from bayesope.shift.model_options import ModelOptions
from bayesope.shift.priors import Priors
from bayesope.shift.start import Start, refine
from bayesope.tables.names import column_key
from bayesope.value.draws import Aim, Valuation, ValueDraws
from bayesope.value.table import Table
from bayesope.value.valuation import value_metric

# Intents times policies. Past it the two models are valued in turn, to save memory.
_MOST_VALUED_AT_ONCE = 3_000
_COMPARED_DRAWS = 125  # of each chain


@dataclass(frozen=True)
class Shifts:
    """What the mappers' outputs say. No reward has been seen, so any metric can be valued on it."""

    shown: ShiftDraws  # of the model asked for
    independent: ShiftDraws  # for comparison and for the checks; may be the one shown
    agreement: Agreement | None  # None when no row's intent rests on the mappers
    shared_odds: float | None = None  # the prior's median, if the default model was fitted
    reading: Reading | None = None  # for the choice of audits; None where `agreement` is


@dataclass(frozen=True)
class Posterior:
    reduction: Reduction
    options: ModelOptions
    shifts: Shifts
    # Of the model shown and then, if it is another, the independent one. Empty without rewards.
    valuations: Sequence[Valuation] = ()
    guardrails: Mapping[str, Valuation] = field(default_factory=dict)  # by column
    table: Table | None = None  # the log under the model shown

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


def sample_shifts(
    cells: CellStatistics,
    spectral: Start | None,
    options: ModelOptions,
    comparison: SamplerSettings | None = None,
    alone: bool = False,
) -> Shifts:
    """Beside the default, the independent model gets the `comparison` settings, or a short run.

    `alone` samples only the model that is shown.
    """
    from bayesope.shift.independent import sample_shift

    settings, priors = options.settings or SamplerSettings(), options.priors or Priors()
    model, seed, report = options.loaded_model, options.seed, options.report
    rng = np.random.default_rng([seed, 1])
    reading = read_cells(cells, spectral, priors, rng) if _in_doubt(cells) else None
    default = reading if model == "auto" and len(always_run(cells)) else None
    own, shared_odds = None, None
    if callable(model):
        from bayesope.shift.custom import sample_custom

        own = sample_custom(model, cells, refine(cells, spectral, priors), settings, seed, report)
    elif default:
        from bayesope.shift.dependent import sample_dependent

        own = sample_dependent(cells, default, priors, options.shared_error, settings, rng, report)
        shared_odds = default.shared_odds(priors, options.shared_error)
    brief = replace(settings, thinning=max(settings.thinning // 2, 1), retries=0)
    if not is_exact(cells):  # a large model that is only compared with
        brief = replace(brief, num_samples=min(settings.num_samples, _COMPARED_DRAWS))
    once = (comparison or brief) if default else settings
    paper = own if alone else None
    paper = paper or sample_shift(
        cells, spectral, priors=priors, settings=once, seed=seed, progress=report
    )
    return Shifts(own or paper, paper, reading.agreement if reading else None, shared_odds, reading)


def _in_doubt(cells: CellStatistics) -> bool:
    """Whether any row's intent rests on the mappers."""
    unaudited = (cells.source_count + cells.target_count) @ (cells.audited == NOT_AUDITED)
    return bool(unaudited > 0 and len(cells.mappers) and len(cells.intents) > 1)


def value_policies(
    reduction: Reduction,
    shifts: Shifts,
    options: ModelOptions,
    aim: Aim = Aim(),  # noqa: B008
    guarded: Sequence[str] = (),
) -> Posterior:
    """The reward under both models, and the `guarded` columns on the same draws of the shift."""
    options.report("Valuing the policies")
    if (strata := reduction.strata) is None:
        return Posterior(reduction, options, shifts)
    models = [shifts.shown, *([shifts.independent] * (shifts.independent is not shifts.shown))]
    priors, seed, errors = options.priors or Priors(), options.seed, reduction.propensity_errors
    tables = [Table(strata, reduction.cells, x, aim, priors, [seed, 3], errors) for x in models]

    def value(table: Table, metric: str) -> Valuation:
        """Each metric has its own stream, so that its values do not depend on the others."""
        rng = np.random.default_rng([seed, 2, zlib.crc32(metric.encode())])
        today = reduction.target_strata if table is tables[0] else None
        return value_metric(table, metric, today, options.model == "auto", rng)

    large = len(reduction.cells.intents) * len(strata.rewards.policies) > _MOST_VALUED_AT_ONCE
    with ThreadPoolExecutor(1 if large else 2) as pool:
        rewards = pool.map(lambda table: value(table, REWARD), tables)
        others = pool.map(lambda column: value(tables[0], column_key(column)), guarded)
        guardrails = dict(zip(guarded, others, strict=True))
        return Posterior(reduction, options, shifts, list(rewards), guardrails, tables[0])
