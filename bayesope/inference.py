"""From cell statistics to the posterior: first of the shares, then of the policies' values."""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.names import column_key
from bayesope.options.model import BUILT_IN_MODELS, ModelOptions, SamplerSettings
from bayesope.options.priors import Priors
from bayesope.options.reading import REWARD
from bayesope.shift.agreement import always_run, fit_mappers
from bayesope.shift.custom import load_model, sample_custom
from bayesope.shift.dependent_sampling import sample_dependent
from bayesope.shift.em import Start, refine
from bayesope.shift.independent_sampling import sample_independent
from bayesope.shift.lumping import is_exact
from bayesope.statistics import NOT_AUDITED, CellStatistics
from bayesope.value.draws import Aim, Valuation
from bayesope.value.posterior import Posterior, Shifts
from bayesope.value.valuation import value_metric
from bayesope.value.weights import WeightedLog

# Intents times policies. Past it the two models are valued in turn, to save memory.
_MOST_VALUED_AT_ONCE = 3_000
_COMPARED_DRAWS = 125  # of each chain


def sample_shifts(
    cells: CellStatistics,
    spectral: Start | None,
    options: ModelOptions,
    comparison: SamplerSettings | None = None,
    alone: bool = False,
) -> Shifts:
    """Beside the dependent model, the independent one gets `comparison` settings, or a short run.

    `alone` samples only the model that is shown.
    """
    settings, priors = options.settings or SamplerSettings(), options.priors or Priors()
    model, seed, report = loaded(options.model), options.seed, options.report
    rng = np.random.default_rng([seed, 1])
    mapper_fit = fit_mappers(cells, spectral, priors, rng) if _in_doubt(cells) else None
    dependent = mapper_fit if model == "auto" and len(always_run(cells)) else None
    own, shared_odds = None, None
    if callable(model):
        own = sample_custom(model, cells, refine(cells, spectral, priors), settings, seed, report)
    elif dependent:
        own = sample_dependent(
            cells, dependent, priors, options.shared_error, settings, rng, report
        )
        shared_odds = dependent.shared_odds(priors, options.shared_error)
    brief = replace(settings, thinning=max(settings.thinning // 2, 1), retries=0)
    if not is_exact(cells):  # a large model that is only compared with
        brief = replace(brief, num_samples=min(settings.num_samples, _COMPARED_DRAWS))
    once = (comparison or brief) if dependent else settings
    paper = own if alone else None
    paper = paper or sample_independent(
        cells, spectral, priors=priors, settings=once, seed=seed, progress=report
    )
    return Shifts(
        own or paper, paper, mapper_fit.agreement if mapper_fit else None, shared_odds, mapper_fit
    )


def loaded(model: Any) -> Any:
    """A built-in model's name, or a function."""
    return model if callable(model) or model in BUILT_IN_MODELS else load_model(model)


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
    allowances = reduction.facts.design.allowances if reduction.facts.design else {}
    tables = [
        WeightedLog(strata, reduction.cells, x, aim, priors, [seed, 3], errors, allowances)
        for x in models
    ]

    def value(table: WeightedLog, metric: str) -> Valuation:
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
