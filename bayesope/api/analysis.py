"""Run the layers on one reduction, and gather what they find into a result."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesope.api.fit_summary import summarise_fit
from bayesope.api.question import Question, aim_of
from bayesope.api.result import Result
from bayesope.cells.reduction import Reduction
from bayesope.checks.confounding import exposures
from bayesope.checks.support import lacking_intents
from bayesope.decision.conclusions import conclude
from bayesope.frequentist.panel import frequentist_panel
from bayesope.frequentist.spectral import SpectralFit, estimate_spectral, forecast
from bayesope.inference import sample_shifts, value_policies
from bayesope.names import listing
from bayesope.problems import Finding
from bayesope.results import storage, summary
from bayesope.results.backtest import Backtest
from bayesope.results.draws import NamedDraws
from bayesope.value.draws import ValueDraws
from bayesope.value.posterior import Posterior, convergence_of

if TYPE_CHECKING:
    import xarray as xr


DOUBLE_PRECISION_INTENTS = 12  # with more, draws are kept in single precision, to stay small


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
    fit = replace(
        summarise_fit(posterior, question.criteria, question.provenance, panel, spectral, stand_in),
        backtest=backtest,
    )
    fit.warnings.extend([*_unsupported_mixes(fit, draws, mixes)])
    fit.warnings.extend(exposures(reduction, shifts.shown, mix, guarded))
    other = posterior.independent
    independent = (_named(posterior, other, mix), convergence_of(other)) if other else None
    review = storage.as_json(conclude(fit, draws, mixes, independent))
    tree = partial(_tree, posterior, spectral, draws, question.criteria.baseline)
    return Result(review, draws, tree, independent)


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
    fit: summary.FitSummary, draws: NamedDraws, mixes: Mapping[str, np.ndarray]
) -> Iterator[Finding]:
    """The checks warn of intents that the log lacks and the target has, but saw no stated mix."""
    for name, mix in mixes.items():
        log_rows = draws.log_rows(fit.rows.log)
        intents, share = lacking_intents(fit.warnings, draws.intents, log_rows, mix)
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
    from bayesope.results.inference_data import build_tree

    return build_tree(posterior, spectral, draws, baseline)
