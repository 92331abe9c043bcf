"""Run the layers on one reduction, and gather what they find into a result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.checks.confounding import exposures
from bayesope.checks.support import lacking_intents
from bayesope.fit import Posterior, convergence_of, sample_shifts, value_policies
from bayesope.frequentist.panel import frequentist_panel
from bayesope.frequentist.spectral import SpectralFit, estimate_spectral, forecast
from bayesope.problems import Finding
from bayesope.review import storage, summary
from bayesope.review.backtest_records import Backtest
from bayesope.review.grounds import gather
from bayesope.review.mix import conclude
from bayesope.review.named_draws import NamedDraws
from bayesope.review.result import Result
from bayesope.shift.model_options import ModelOptions
from bayesope.tables.names import label_key, listing
from bayesope.value.draws import Aim, ValueDraws

if TYPE_CHECKING:
    import xarray as xr

DOUBLE_PRECISION_INTENTS = 12  # with more, draws are kept in single precision, to stay small


@dataclass(frozen=True)
class Question:
    """What the user asks of the tables."""

    model: ModelOptions
    criteria: summary.Criteria
    mixes: Mapping[str, np.ndarray]  # stated mixes, by name
    lambda_: float | str | None
    provenance: summary.Provenance
    logger: str | None = None  # the one that --baseline names


def analyse(reduction: Reduction, question: Question, backtest: Backtest | None = None) -> Result:
    cells, options, mixes = reduction.cells, question.model, question.mixes
    stand_in = None if reduction.has_target else next(iter(mixes), None)
    options.report("Computing the spectral and frequentist estimates")
    start = spectral = estimate_spectral(cells) if reduction.has_target or mixes else None
    if start and stand_in is not None:
        spectral = forecast(cells, start, mixes[stand_in])
    panel = frequentist_panel(
        reduction, spectral, level=options.level, seed=options.seed, lambda_=question.lambda_
    )
    shifts = sample_shifts(cells, start, options)
    mix = None if stand_in is None else mixes[stand_in]
    guarded = list(dict.fromkeys(limit.column for limit in question.criteria.guardrails))
    # The result must not keep the user's tables alive, nor an engine's connection.
    aim, kept = aim_of(reduction, question, mix), replace(reduction, rows=None, assembly=None)
    posterior = value_policies(kept, shifts, options, aim, guarded)
    options.report("Checking the fit")
    earned = posterior.valuations[0].target if posterior.valuations else None
    draws = _named(posterior, posterior.draws, mix, earned.drifted if earned else None)
    grounds = replace(
        gather(posterior, question.criteria, question.provenance, panel, spectral, stand_in),
        backtest=backtest,
    )
    grounds.warnings.extend([*_unsupported_mixes(grounds, draws, mixes)])
    grounds.warnings.extend(exposures(reduction, shifts.shown, mix, guarded))
    other = posterior.independent
    independent = (_named(posterior, other, mix), convergence_of(other)) if other else None
    review = storage.as_json(conclude(grounds, draws, mixes, independent))
    tree = partial(_tree, posterior, spectral, draws, question.criteria.baseline)
    return Result(review, draws, tree, independent)


def aim_of(reduction: Reduction, question: Question, mix: np.ndarray | None = None) -> Aim:
    criteria, strata, maturity = question.criteria, reduction.strata, reduction.facts.maturity
    if strata is None:
        return Aim(mix=mix)
    baseline = (None, *strata.rewards.policies).index(criteria.baseline)
    today = reduction.target_strata
    latest = (
        (today and today.latest_logger) or (maturity and maturity.logger) or strata.latest_logger
    )
    spelt = {label_key(name): name for name in strata.loggers}
    running = question.logger or (latest and spelt.get(label_key(latest), latest))
    return Aim(
        baseline,
        criteria.direction,
        running,
        strata.steps_ahead(maturity),
        mix,
        not question.logger,
    )


def _named(
    posterior: Posterior,
    drawn: ValueDraws,
    mix: np.ndarray | None,
    drifted: ValueDraws | None = None,
) -> NamedDraws:
    intents, rewards = posterior.reduction.cells.intents, posterior.reduction.rewards
    few = len(intents) <= DOUBLE_PRECISION_INTENTS
    kept = partial(np.asarray, dtype=np.float64 if few else np.float32)
    draws = NamedDraws(
        intents=intents,
        policies=rewards.policies if rewards else (),
        source_share=kept(drawn.shift.source_share),
        target_share=kept(drawn.shift.target_share),
        intent_value=kept(drawn.intent_value),
        unexplored=np.asarray(posterior.valuations[0].unexplored if rewards else [[]], float),
        drifted_value=kept(drifted.intent_value) if drifted else None,
        log_value=None if drawn.log_intent_value is None else kept(drawn.log_intent_value),
        intent_per=None if drawn.intent_per is None else kept(drawn.intent_per),
        guardrails={name: kept(x.draws.intent_value) for name, x in posterior.guardrails.items()},
    )
    return draws if mix is None else draws.on_mix(mix)


def _unsupported_mixes(
    grounds: summary.Grounds, draws: NamedDraws, mixes: Mapping[str, np.ndarray]
) -> Iterator[Finding]:
    """The checks warn of intents that the log lacks and the target has, but saw no stated mix."""
    for name, mix in mixes.items():
        log_rows = draws.log_rows(grounds.rows.log)
        intents, share = lacking_intents(grounds.warnings, draws.intents, log_rows, mix)
        if intents:
            message = (
                f"The log has next to no rows of {listing(intents)}, which make up {share:.1%} of "
                f"the mix {name!r}. The intervals allow any reward there. Log some of that traffic."
            )
            details = {"intents": intents, "share": share, "mix": name}
            yield Finding("intent_unsupported", message, details=details)


def _tree(
    posterior: Posterior, spectral: SpectralFit | None, draws: NamedDraws, baseline: str | None
) -> "xr.DataTree":
    from bayesope.review.inference_data import build_tree

    return build_tree(posterior, spectral, draws, baseline)
