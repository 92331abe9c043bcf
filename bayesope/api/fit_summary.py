"""Gather what the layers found into one record, from which conclusions are drawn."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesope.checks.audits import audit_next
from bayesope.checks.evidence import Evidence
from bayesope.checks.registry import find_all
from bayesope.frequentist.panel import Panel
from bayesope.frequentist.reported import PolicyEstimates
from bayesope.frequentist.spectral import SpectralFit
from bayesope.options.priors import Priors
from bayesope.records import Interval, joined
from bayesope.results import summary
from bayesope.statistics import NOT_AUDITED, WEIGHT, RewardSums
from bayesope.summaries.drift import compare_rewards, describe_drift
from bayesope.summaries.uncertainty import Sensitivity, describe_weights, sensitivity, shared_error
from bayesope.value.draws import Valuation
from bayesope.value.posterior import Posterior
from bayesope.value.ratios import own_values
from bayesope.value.resampling import Score
from bayesope.value.residuals import LevelValues, level_values, overall_means, residuals
from bayesope.value.weights import block_weights


def summarise_fit(
    posterior: Posterior,
    criteria: summary.Criteria,
    provenance: summary.Provenance,
    panel: Panel,
    spectral: SpectralFit | None,
    stand_in: str | None,
) -> summary.FitSummary:
    reduction, level, table = posterior.reduction, posterior.options.level, posterior.table
    earned = posterior.valuations[0].target if table else None
    cells, rewards, evidence = reduction.cells, reduction.rewards, Evidence.of(posterior)
    rows = cells.source_count + cells.target_count + cells.labelled_count
    policies, logged, limits, spread, strata = {}, None, None, None, reduction.strata
    per = strata.per if strata else None

    def sensitivities(valuations: Sequence[Valuation]) -> dict[str, Sensitivity]:
        names = rewards.policies if rewards and stand_in is None else ()
        baseline = table.aim.baseline if table else 0
        return {
            name: sensitivity(cells, valuations, at, baseline) for at, name in enumerate(names, 1)
        }

    if rewards and table:
        of_reward, running = sensitivities(posterior.valuations), replace(table.aim, baseline=0)
        counted = block_weights(table.strata, running) if table.strata.loggers else 1.0
        whole = own_values(table.strata, counted, 0 * table.strata.cell, 0)
        for index, name in enumerate(rewards.policies, 1):
            estimates = panel.policies[name]
            policies[name] = joined(
                summary.Support,
                _of_ratio(estimates, whole.value[0, index]) if per else estimates,
                weights=describe_weights(table, index),
                sensitivity=of_reward.get(name),
                by_segment=evidence.segments.get(name, {}),
            )
        logged, spread = summary.Logged(mean_reward=whole.value[0, 0]), _row_spread(whole, rewards)
        limits = _range(rewards)
    metrics = {}
    for column, valuation in posterior.guardrails.items():
        sums = valuation.sums
        own_spread = _row_spread(_as_one(sums), sums)
        metrics[column] = summary.Metric(
            _range(sums), own_spread, sensitivities([valuation]), _constants(valuation)
        )
    psi = zip(cells.intents, spectral.psi, strict=True) if spectral else ()
    return summary.FitSummary(
        level=float(level),
        model=posterior.shifts.shown.model,
        criteria=criteria,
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
        audit_next=audit_next(
            cells, posterior.shifts.mapper_fit, posterior.options.priors or Priors()
        ),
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
        provenance=provenance,
        row_spread=spread,
        per=per,
        metrics=metrics,
        running_logger=table.aim.running if table else None,
        propensities=evidence.propensities if rewards else None,
        covariates=list(strata.scores.names) if strata and strata.scores else [],
        history=evidence.history,
    )


def _as_one(sums: RewardSums) -> LevelValues:
    return level_values(sums, 1.0, overall_means(sums), np.zeros(len(sums.rows), int))


def _row_spread(whole: LevelValues, sums: RewardSums) -> float:
    return math.sqrt(whole.noise[0, 0] * sums.rows.sum())


def _constants(valuation: Valuation) -> list[float | None]:
    sums = valuation.sums
    mean, size = overall_means(sums), max(map(abs, sums.reward_range))
    squares, weights = residuals(sums, 1.0, mean).squares(), Score.of(sums, {WEIGHT: 1.0}).squares()
    steady = (squares.sum(0) < 1e-10 * size**2 * weights.sum(0)) & valuation.weights.covered
    found = [float(f"{x:.9g}") if each else None for x, each in zip(mean[0], steady, strict=True)]
    return found if steady.any() else []


def _range(sums: RewardSums) -> summary.RewardRange:
    return summary.RewardRange(*sums.reward_range, sums.range_source)


def _of_ratio(of_reward: PolicyEstimates, ratio: float) -> PolicyEstimates:
    """The bounds are for a mean, so of a ratio only the self-normalised estimate stands."""
    none: Any = dict.fromkeys(["estimate", "lower", "upper"], math.nan) | {"assumes": ()}
    bounds = {
        n: replace(x, **none) if isinstance(x, Interval) else None
        for n, x in vars(of_reward.bounds).items()
    }
    return replace(
        of_reward,
        is_lambda=replace(of_reward.is_lambda, **none),
        estimates=dict.fromkeys(of_reward.estimates) | {"snips": ratio},
        bounds=joined(type(of_reward.bounds), **bounds),
    )
