"""Every frequentist estimate and bound that a review shows beside the posterior."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesope.cells.statistics import LoggedRows, RewardSums
from bayesope.frequentist import bounds, reported
from bayesope.frequentist.arguments import Rule, check_rule, within
from bayesope.frequentist.candidate import (
    Candidate,
    Estimates,
    all_estimates,
    with_empirical_lambda,
)
from bayesope.frequentist.estimators import ESTIMATORS
from bayesope.frequentist.guarantees import bootstrap_psi
from bayesope.frequentist.reported import PolicyEstimates, SpectralReport, Tuning, ValueInterval
from bayesope.frequentist.shift_report import BASELINES, Shift, report_fit
from bayesope.frequentist.spectral import SpectralFit
from bayesope.options import no_effect
from bayesope.problems import Finding

if TYPE_CHECKING:
    from bayesope.cells.reduction import Reduction

_NO_INTERVAL = ValueInterval(np.nan, np.nan, np.nan, vacuous=None, approximate=None, assumes=())


@dataclass(frozen=True)
class Panel:
    shift: SpectralReport
    policies: dict[str, PolicyEstimates]
    findings: tuple[Finding, ...]


def frequentist_panel(
    reduction: "Reduction",
    spectral: SpectralFit | None,
    *,
    level: float = 0.9,
    seed: int = 0,
    lambda_: float | str | None = None,
) -> Panel:
    """`lambda_` is a number, or the rule "optimal" (the default), "tight" or "empirical"."""
    level, rule = within("level", level, 0, 1, "()"), check_rule(lambda_)
    cells, shift, report, findings = reduction.cells, None, SpectralReport(), []
    if spectral is not None and (cells.target_count.any() or (spectral.psi != 1).any()):
        shift = Shift(cells, spectral, level, bootstrap_psi(cells, spectral, seed))
        report, findings = shift.report(), _fallback_findings(spectral)
    elif spectral is not None:
        report = report_fit(spectral)
    policies = {}
    if reduction.rewards is not None and reduction.rewards.policies:
        policies = _policies(reduction.rewards, reduction.rows, shift, rule, 1 - level)
        findings += _range_findings(policies, reduction.rewards.reward_range)
        if lambda_ is not None and reduction.rows is None:
            findings.append(
                no_effect(["lambda_"], "IS-lambda needs the rows, not their statistics")
            )
    return Panel(report, policies, tuple(findings))


def _policies(
    rewards: RewardSums, rows: LoggedRows | None, shift: Shift | None, rule: Rule, delta: float
) -> dict[str, PolicyEstimates]:
    count, ones = len(rewards.policies), np.ones(len(rewards.rows))
    candidates = [Candidate(rewards, policy + 1, rule, delta, ones) for policy in range(count)]
    if shift:
        factor = shift.factor(rewards)
        candidates += [replace(plain, factor=factor, shifted=True) for plain in candidates]
    if rule == "empirical":
        candidates = with_empirical_lambda(rows, candidates)
    estimates = all_estimates(rows, candidates)
    margins = shift.margins(candidates[count:]) if shift else np.zeros(count)
    return {
        name: _policy(candidates[index::count], estimates[index::count], shift, margins[index])
        for index, name in enumerate(rewards.policies)
    }


def _policy(
    views: list[Candidate], estimates: list[Estimates], shift: Shift | None, margin: float
) -> PolicyEstimates:
    """`views` and `estimates` are without the shift and then, if there is one, with it."""
    plain, final = views[0], views[-1]
    sums, delta, lambda_ = final.sums, final.delta, final.strengths.lambda_
    divergence, is_lambda = sums.divergence(), _NO_INTERVAL

    def interval(limits: bounds.Limits) -> ValueInterval:
        return _qualified(shift.widen(limits, margin) if shift else limits, final)

    if (estimate := estimates[-1]["is_lambda"]) is not None:
        scaled = (estimate - final.means.least_reward) / final.span
        is_lambda = interval(bounds.is_lambda_limits(sums, delta, divergence, scaled, lambda_))
    bias, mse = shift.theorems(plain, final) if shift else (None, None)
    return PolicyEstimates(
        is_lambda=reported.LambdaInterval(
            **vars(is_lambda),
            lambda_=lambda_,
            rule=final.rule if isinstance(final.rule, str) else "given",
            divergence=reported.SecondMoment(value=divergence.value, exact=False),
            effective_rows=sums.effective_rows,
        ),
        estimates=_named(estimates, plain, shift),
        bounds=reported.Bounds(
            polynomial=interval(bounds.polynomial_limits(sums, delta, divergence)),
            bernstein=interval(bounds.bernstein_limits(sums, delta, largest_known=False)),
            cressie_read=interval(bounds.cressie_read_limits(sums, delta, np.inf)),
            spectral_bias=bias,
            spectral_mse=mse,
        ),
        tuning=Tuning(unshifted=plain.strengths, shifted=final.strengths if shift else None),
    )


def _named(estimates: list[Estimates], plain: Candidate, shift: Shift | None) -> Estimates:
    named = estimates[0] | dict.fromkeys(BASELINES)
    for name, factor in shift.baselines.items() if shift else ():
        named[name] = replace(plain, factor=factor).estimate(ESTIMATORS[BASELINES[name]])
    return named | {f"{name}_shifted": estimates[1][name] if shift else None for name in ESTIMATORS}


def _qualified(limits: bounds.Limits, candidate: Candidate) -> ValueInterval:
    rewards, rows = candidate.rewards, candidate.sums.effective_rows
    if rewards.range_source == "observed":
        limits = limits.widened(0, 0, "No reward can lie outside the range seen in the log.")
    if rewards.units is not None or candidate.sums.weighting_loss > 1 + 1e-9:
        limits = limits.widened(0, 0, f"The log is worth {rows:,.0f} independent rows.")
    return limits.in_units(rewards.reward_range)


def _fallback_findings(fit: SpectralFit) -> list[Finding]:
    if fit.route != "likelihood" or len(fit.mappers) == 1:  # then it is the only route
        return []
    message = (
        f"The spectral method has no answer: {fit.reason}. The spectral psi and the shifted "
        "estimates come from maximum likelihood instead. The posterior does not rest on them."
    )
    return [Finding("spectral_unidentified", message, details={"reason": fit.reason})]


def _range_findings(
    policies: dict[str, PolicyEstimates], reward_range: tuple[float, float]
) -> list[Finding]:
    (low, high), findings = reward_range, []
    slack = 1e-9 * max(high - low, abs(low), abs(high))
    modelled = {name for name, estimator in ESTIMATORS.items() if estimator.modelled}
    for policy, entry in policies.items():
        outside = {
            name: value
            for name, value in entry.estimates.items()
            if name.removesuffix("_shifted") in modelled
            and value is not None
            and not low - slack <= value <= high + slack
        }
        if outside:
            listed = ", ".join(f"{name} = {value:.4g}" for name, value in outside.items())
            message = (
                f"For policy {policy!r}, {listed}: outside the reward range [{low:g}, {high:g}], "
                "and shown as computed. Check the reward model and the largest weights."
            )
            findings.append(
                Finding("estimate_out_of_range", message, policy, {"estimates": outside})
            )
    return findings
