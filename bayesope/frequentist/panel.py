"""Every frequentist estimate and bound that a review shows beside the posterior."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.frequentist import baselines, bounds, guarantees, reported
from bayesope.frequentist.arguments import Rule, check_rule, within
from bayesope.frequentist.bounds import Limits
from bayesope.frequentist.candidate import (
    Candidate,
    Estimates,
    all_estimates,
    with_empirical_lambda,
)
from bayesope.frequentist.estimators import ESTIMATORS
from bayesope.frequentist.guarantees import bootstrap_psi
from bayesope.frequentist.reported import PolicyEstimates, SpectralReport, Tuning, ValueInterval
from bayesope.frequentist.spectral import SpectralFit, estimate_spectral, intent_given_cell
from bayesope.options.declaration import no_effect
from bayesope.problems import Finding
from bayesope.records import Interval
from bayesope.statistics import NOT_AUDITED, WEIGHT, CellStatistics, LoggedRows, RewardSums

# The other ways to allow for the shift, each with the estimator that its cell factors go into.
BASELINES = dict.fromkeys(("spectral_ips", "spectral_ips_paper"), "ips")
BASELINES |= dict.fromkeys(("vote_stratified", "cell_stratified", "black_box"), "snips")

_SUPPORTED_ROWS = 5  # with fewer of the log's rows, an intent may earn any reward
_PSI_TOLERANCE = 0.1  # the error for which Theorem 3.7's sample size is reported
_INTERVAL_NOTE = (
    "The spectral interval is a bootstrap of sampling noise only, and holds psi less often than "
    "its level says. Decide on the posterior."
)
_NO_INTERVAL = ValueInterval(np.nan, np.nan, np.nan, vacuous=None, approximate=None, assumes=())


@dataclass(frozen=True)
class Shift:
    cells: CellStatistics
    fit: SpectralFit
    level: float
    draws: np.ndarray  # (replicate, intent) psi

    @cached_property
    def paper(self) -> SpectralFit:
        return estimate_spectral(self.cells, "paper")

    def factor(self, rewards: RewardSums) -> np.ndarray:
        """E[psi | cell], scaled to mean 1 over the log as it is when the model holds."""
        mass = rewards.totals[:, 0, WEIGHT]
        mean = self.fit.psi_given_cell @ mass / mass.sum()
        return self.fit.psi_given_cell / (mean or 1.0)

    @cached_property
    def baselines(self) -> dict[str, np.ndarray]:
        """The cell factors of those of `BASELINES` that apply."""
        cells, found = self.cells, {"spectral_ips": self.fit.psi_given_cell}
        if cells.mappers:
            found["spectral_ips"] = baselines.plug_in_factor(cells, self.fit)
            found["spectral_ips_paper"] = baselines.plug_in_factor(cells, self.paper)
        if cells.mappers and cells.target_count.any():
            found["vote_stratified"] = baselines.vote_factor(cells)
            found["cell_stratified"] = baselines.cell_factor(cells)
        is_audited = (cells.audited != NOT_AUDITED).any()
        if cells.mappers and is_audited and baselines.allows_black_box(cells):
            found["black_box"] = baselines.black_box_factor(cells)
        return {name: factor for name, factor in found.items() if np.isfinite(factor).all()}

    def margins(self, candidates: list[Candidate]) -> np.ndarray:
        """(candidate,) how far the error in psi moves the scaled value, at the level."""
        values = np.array(
            [c.scaled_value(c.rewards.totals[:, c.policy]) / c.mass for c in candidates]
        )
        parts = intent_given_cell(self.cells, self.fit.confusion, self.fit.source_share)
        by_intent = sum(values[:, part] @ probability for part, probability in parts)
        moves = (self.draws - self.fit.psi) @ np.transpose(by_intent)
        return np.abs(self._ends(moves)).max(0)

    def widen(self, limits: Limits, margin: float) -> Limits:
        why = "Rewards within an intent are unchanged. A bootstrap allows for psi being estimated"
        if self.fit.route == "likelihood":
            why += " but takes each row's intent as known"
        if self.fit.route != "labels":
            why += "; the bias from the mappers' errors is left out"
        limits = limits.widened(margin, margin, why + ".")
        rare = self.fit.source_share * self.cells.source_count.sum() < _SUPPORTED_ROWS
        if (share := self.fit.target_share[rare].sum()) > 0:
            why = (
                f"Intents that the log hardly has, {share:.1%} of the target, may earn any reward."
            )
            limits = limits.widened(share, share, why)
        return limits

    def theorems(self, plain: Candidate, shifted: Candidate) -> list[reported.Theorem | None]:
        """Theorems 4.1 and 4.2 for `spectral_ips`, with the bootstrap's error in psi."""
        fit, span, sums = self.fit, plain.span, shifted.sums
        if fit.route != "three_mappers":
            return [None, None]
        error = float(np.quantile(np.abs(self.draws - fit.psi).max(1), self.level))
        variance = span**2 * max(sums.value_squared - sums.value**2, 0) / sums.rows
        divergence = plain.sums.divergence().value
        mse = guarantees.mse_bound(
            fit, error, ips_variance=variance, divergence=divergence, max_reward=span
        )
        return [_theorem(guarantees.bias_bound(fit, error, max_reward=span)), _theorem(mse)]

    def _ends(self, draws: np.ndarray) -> np.ndarray:
        return np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)

    def report(self) -> reported.SpectralReport:
        fit, paper, intents = self.fit, self.paper, self.cells.intents
        numbers = np.vstack([fit.psi, self._ends(self.draws)])
        if fit.route == "likelihood":  # those draws leave out the doubt about each row's intent
            numbers[1:] = np.nan
        psi = None if paper.reason else dict(zip(intents, paper.psi.tolist(), strict=True))
        return replace(
            report_fit(fit),
            intents=dict(zip(intents, map(Interval, *numbers.tolist()), strict=True)),
            interval_note=_INTERVAL_NOTE,
            bootstrap_replicates=len(self.draws),
            paper=reported.PaperEstimate(psi=psi, reason=paper.reason),
            guarantees=self._guarantees(),
        )

    def _guarantees(self) -> reported.Guarantees | None:
        rows, delta = (self.cells.source_count.sum(), self.cells.target_count.sum()), 1 - self.level
        if self.fit.route != "three_mappers" or not rows[1]:
            return None
        needed = _theorem(guarantees.rows_needed(self.fit, _PSI_TOLERANCE, delta=delta))
        return reported.Guarantees(
            psi_error=_theorem(guarantees.psi_error_bound(self.fit, *rows, delta=delta)),
            rows_needed=reported.RowsNeeded(**vars(needed), psi_error=_PSI_TOLERANCE),
        )


def report_fit(fit: SpectralFit) -> reported.SpectralReport:
    shared = "method", "route", "reason", "mappers_used", "condition_number", "eigenvalue_gap"
    return reported.SpectralReport(**{name: getattr(fit, name) for name in shared})


def _theorem(bound: guarantees.Bound) -> reported.Theorem:
    value = float(bound.value) if np.isfinite(bound.value) else None
    return reported.Theorem(value=value, vacuous=bool(bound.vacuous))


@dataclass(frozen=True)
class Panel:
    shift: SpectralReport
    policies: dict[str, PolicyEstimates]
    findings: tuple[Finding, ...]


def frequentist_panel(
    reduction: Reduction,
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
