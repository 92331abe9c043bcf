"""Run the layers on one reduction, and gather what they find into a result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.cells.statistics import NOT_AUDITED, WEIGHT, WEIGHTED_REWARD
from bayesope.checks.audits import audit_next
from bayesope.checks.evidence import Evidence
from bayesope.checks.registry import find_all
from bayesope.checks.reward_drift import compare_rewards
from bayesope.checks.sensitivity import sensitivity, shared_error
from bayesope.checks.support import describe_weights, lacking_intents
from bayesope.checks.traffic import describe_drift
from bayesope.fit import Posterior, Shifts, convergence_of, sample_shifts, value_policies
from bayesope.frequentist.panel import Panel, frequentist_panel
from bayesope.frequentist.spectral import SpectralFit, estimate_spectral, forecast
from bayesope.problems import Finding
from bayesope.records import joined
from bayesope.review import storage, summary
from bayesope.review.mix import conclude
from bayesope.review.named_draws import NamedDraws
from bayesope.review.result import Result
from bayesope.shift.model_options import ModelOptions
from bayesope.tables.names import listing
from bayesope.value.valuation import ValueDraws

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


def analyse(
    reduction: Reduction, question: Question, shifts: Shifts | None = None
) -> tuple[Result, Shifts]:
    """The `shifts` that it returns may be given back for other rewards in the same cells."""
    cells, options, mixes = reduction.cells, question.model, question.mixes
    stand_in = None if reduction.has_target else next(iter(mixes), None)
    options.report("Computing the spectral and frequentist estimates")
    start = spectral = estimate_spectral(cells) if reduction.has_target or mixes else None
    if start and stand_in is not None:
        spectral = forecast(cells, start, mixes[stand_in])
    panel = frequentist_panel(
        reduction, spectral, level=options.level, seed=options.seed, lambda_=question.lambda_
    )
    shifts = shifts or sample_shifts(cells, start, options)
    # The result must not keep the user's tables alive, nor an engine's connection.
    posterior = value_policies(replace(reduction, rows=None), shifts, options)
    options.report("Checking the fit")
    mix, earned = None if stand_in is None else mixes[stand_in], posterior.target_rewards
    draws = _named(posterior, posterior.draws, mix, earned.drifted if earned else None)
    grounds = _grounds(posterior, question, panel, spectral, stand_in)
    grounds.warnings.extend([*_unsupported_mixes(grounds, draws, mixes)])
    other = posterior.independent
    independent = (_named(posterior, other, mix), convergence_of(other)) if other else None
    review = storage.as_json(conclude(grounds, draws, mixes, independent))
    tree = partial(_tree, posterior, spectral, draws, question.criteria.baseline)
    return Result(review, draws, tree, independent), shifts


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
    )
    return draws if mix is None else draws.on_mix(mix)


def _grounds(
    posterior: Posterior,
    question: Question,
    panel: Panel,
    spectral: SpectralFit | None,
    stand_in: str | None,
) -> summary.Grounds:
    reduction, level, earned = posterior.reduction, question.model.level, posterior.target_rewards
    cells, rewards, evidence = reduction.cells, reduction.rewards, Evidence.of(posterior)
    rows = cells.source_count + cells.target_count + cells.labelled_count
    policies, logged, limits = {}, None, None
    if rewards:
        baseline = (None, *rewards.policies).index(question.criteria.baseline)
        for index, name in enumerate(rewards.policies, 1):
            policies[name] = joined(
                summary.Support,
                panel.policies[name],
                weights=describe_weights(rewards, index),
                sensitivity=sensitivity(posterior, index, baseline) if stand_in is None else None,
            )
        totals = rewards.totals[:, 0].sum(axis=0)
        logged = summary.Logged(mean_reward=totals[WEIGHTED_REWARD] / totals[WEIGHT])
        limits = summary.RewardRange(*rewards.reward_range, rewards.range_source)
    psi = zip(cells.intents, spectral.psi, strict=True) if spectral else ()
    return summary.Grounds(
        level=float(level),
        model=posterior.shifts.shown.model,
        criteria=question.criteria,
        has_shift=spectral is not None,
        forecast=stand_in,
        shift={intent: summary.SpectralPsi(spectral_psi=each) for intent, each in psi},
        policies=policies,
        logging_policy=logged,
        sampler=posterior.convergence,
        warnings=[*reduction.findings, *find_all(evidence), *panel.findings],
        checks=evidence.mappers.checks,
        shared_error=shared_error(posterior.shifts, level),
        drift=describe_drift(cells, posterior.draws, level),
        audit_next=audit_next(cells, posterior.shifts.shown) if cells.mappers else [],
        reward_drift=compare_rewards(earned, cells.intents) if earned else None,
        spectral=panel.shift,
        mappers=list(cells.mappers),
        rows=summary.Rows(
            cells.source_count.sum(),
            cells.target_count.sum(),
            rows[cells.audited != NOT_AUDITED].sum(),
        ),
        reward_range=limits,
        columns=reduction.roles,
        inputs=reduction.inputs,
        facts=reduction.facts,
        provenance=question.provenance,
    )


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
