"""Every frequentist estimate and bound that a review shows beside the posterior."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesope.cells.statistics import LoggedRows, RewardSums
from bayesope.frequentist import bounds, guarantees
from bayesope.frequentist.arguments import within
from bayesope.frequentist.bounds import Limits
from bayesope.frequentist.panel import row_pass
from bayesope.frequentist.panel.cell_sums import Candidate
from bayesope.frequentist.panel.row_pass import Request
from bayesope.frequentist.panel.shift import Shift, describe_bound, describe_fit
from bayesope.frequentist.spectral import SpectralFit
from bayesope.problems import Caveat

if TYPE_CHECKING:
    from bayesope.cells.reduction import Reduction

_BASELINES = (
    "spectral_ips",
    "spectral_ips_paper",
    "vote_stratified",
    "cell_stratified",
    "black_box",
)
_MODELLED = ("dm", "dr", "sndr", "switch_dr", "dr_os", "dr_lambda")


@dataclass(frozen=True)
class Panel:
    """Plain JSON values; docs/estimators.md lists the keys."""

    shift: dict[str, Any]
    policies: dict[str, dict[str, Any]]
    caveats: tuple[Caveat, ...]


def frequentist_panel(
    reduction: "Reduction",
    spectral: SpectralFit | None,
    *,
    level: float = 0.9,
    seed: int = 0,
    lambda_: float | str | None = None,
) -> Panel:
    """`lambda_` is a number, or the rule "optimal" (the default), "tight" or "empirical"."""
    level, rule = within("level", level, 0, 1, "()"), row_pass.check_rule(lambda_)
    cells, shift, described, caveats = reduction.cells, None, {}, []
    if spectral is not None and (cells.target_count.any() or (spectral.psi != 1).any()):
        shift = Shift.of(cells, spectral, level, seed)
        described = shift.describe()
        caveats += _fallback_caveats(spectral)
    elif spectral is not None:
        described = describe_fit(spectral)
    policies = {}
    if reduction.rewards is not None and reduction.rewards.policies:
        policies = _policies(reduction.rewards, reduction.rows, shift, rule, 1 - level)
        caveats += _range_caveats(policies, reduction.rewards.reward_range)
    return Panel(described, policies, tuple(caveats))


def _policies(
    rewards: RewardSums,
    rows: LoggedRows | None,
    shift: Shift | None,
    rule: float | str,
    delta: float,
) -> dict[str, dict[str, Any]]:
    names, ones = rewards.policies, np.ones(len(rewards.rows))
    factor = ones if shift is None else shift.factor(rewards)
    requests = [
        row_pass.request(name, shifted, Candidate(rewards, policy, by_cell), rule, delta / 2)
        for shifted, by_cell in [(False, ones), (True, factor)][: 1 if shift is None else 2]
        for policy, name in enumerate(names, 1)
    ]
    if rule == "empirical":
        chosen = row_pass.choose_from_rows(rows, requests, factor, delta / 2)
        requests = [replace(r, lambda_=found) for r, found in zip(requests, chosen, strict=True)]
    corrected = row_pass.corrected_estimates(rows, requests, factor)
    estimates = [
        r.candidate.linear_estimates() | own for r, own in zip(requests, corrected, strict=True)
    ]
    final = requests[-len(names) :]  # under the shift, where there is one
    margins = shift.margins([r.candidate for r in final]) if shift else np.zeros(len(names))
    baselines = shift.baselines() if shift else {}
    panel = {}
    for index, name in enumerate(names):
        own, asked = estimates[index :: len(names)], requests[index :: len(names)]
        intervals = _intervals(asked[-1], own[-1]["is_lambda"], shift, margins[index], delta)
        panel[name] = {
            "is_lambda": intervals.pop("is_lambda") | _lambda_facts(asked[-1], rule),
            "estimates": _named_estimates(own, asked[0].candidate, baselines),
            "bounds": intervals | _theorems(asked[0], asked[-1], shift),
            "tuning": {"shifted" if r.shifted else "unshifted": _strengths(r) for r in asked},
        }
    return panel


def _named_estimates(
    estimates: list[dict[str, float | None]],
    candidate: Candidate,
    baselines: dict[str, tuple[str, np.ndarray]],
) -> dict[str, float | None]:
    plain, shifted = (*estimates, dict.fromkeys(estimates[0]))[:2]
    named = plain | dict.fromkeys(_BASELINES)
    for name, (formula, factor) in baselines.items():
        named[name] = replace(candidate, factor=factor).linear_estimates()[formula]
    return named | {f"{name}_shifted": value for name, value in shifted.items()}


def _strengths(asked: Request) -> dict[str, float]:
    return {"lambda": asked.lambda_, "threshold": asked.threshold, "tau": asked.tau}


def _lambda_facts(asked: Request, rule: float | str) -> dict[str, Any]:
    return {
        "lambda": asked.lambda_,
        "rule": rule if isinstance(rule, str) else "given",
        "divergence": {"value": asked.divergence.value, "exact": False},
        "effective_rows": asked.rows,
    }


def _intervals(
    asked: Request, is_lambda: float | None, shift: Shift | None, margin: float, delta: float
) -> dict[str, dict[str, Any]]:
    sums, divergence, rewards = asked.sums, asked.divergence, asked.candidate.rewards
    polynomial = bounds.polynomial_bound(asked.rows, divergence, delta=delta)
    found = {
        "polynomial": bounds.around(sums.value, polynomial, divergence, sums),
        "bernstein": bounds.bernstein_limits(sums, delta, largest_known=False),
        "cressie_read": bounds.cressie_read_limits(sums, delta, np.inf),
    }
    if is_lambda is not None:
        width = bounds.subgaussian_bound(asked.rows, divergence, delta=delta, lambda_=asked.lambda_)
        scaled = (is_lambda - rewards.reward_range[0]) / asked.candidate.span
        found["is_lambda"] = bounds.around(scaled, width, divergence, sums)
    described: dict[str, dict[str, Any]] = {
        "is_lambda": dict.fromkeys(("estimate", "lower", "upper", "vacuous", "approximate"))
        | {"assumes": []}
    }
    for name, limits in found.items():
        limits = _qualified(shift.widen(limits, margin) if shift else limits, asked)
        interval = asdict(limits.in_units(rewards.reward_range))
        del interval["lambda_"]
        described[name] = interval | {"assumes": list(interval["assumes"])}
    return described


def _qualified(limits: Limits, asked: Request) -> Limits:
    rewards = asked.candidate.rewards
    if rewards.range_source == "observed":
        limits = limits.widened(0, 0, "No reward can lie outside the range seen in the log.")
    if rewards.units is not None or asked.candidate.sample_weight_effect() > 1 + 1e-9:
        limits = limits.widened(0, 0, f"The log is worth {asked.rows:,.0f} independent rows.")
    return limits


def _theorems(plain: Request, shifted: Request, shift: Shift | None) -> dict[str, Any]:
    """Theorems 4.1 and 4.2 for `spectral_ips`, with the bootstrap's error in psi."""
    if shift is None or shift.fit.route != "three_mappers":
        return {"spectral_bias": None, "spectral_mse": None}
    span, sums, error = plain.candidate.span, shifted.sums, shift.psi_error()
    mse = guarantees.mse_bound(
        shift.fit,
        error,
        ips_variance=span**2 * max(sums.value_squared - sums.value**2, 0) / sums.rows,
        divergence=plain.divergence.value,
        max_reward=span,
    )
    return {
        "spectral_bias": describe_bound(guarantees.bias_bound(shift.fit, error, max_reward=span)),
        "spectral_mse": describe_bound(mse),
    }


def _fallback_caveats(fit: SpectralFit) -> list[Caveat]:
    if fit.route != "likelihood":
        return []
    message = (
        f"The spectral method has no answer: {fit.reason}. The spectral psi and the shifted "
        "estimates come from maximum likelihood instead. The posterior does not rest on them."
    )
    return [Caveat("spectral_unidentified", message, details={"reason": fit.reason})]


def _range_caveats(
    policies: dict[str, dict[str, Any]], reward_range: tuple[float, float]
) -> list[Caveat]:
    (low, high), caveats = reward_range, []
    slack = 1e-9 * max(high - low, abs(low), abs(high))
    for policy, entry in policies.items():
        outside = {
            name: value
            for name, value in entry["estimates"].items()
            if name.removesuffix("_shifted") in _MODELLED
            and value is not None
            and not low - slack <= value <= high + slack
        }
        if outside:
            listed = ", ".join(f"{name} = {value:.4g}" for name, value in outside.items())
            message = (
                f"For policy {policy!r}, {listed}: outside the reward range [{low:g}, {high:g}], "
                "and shown as computed. Check the reward model and the largest weights."
            )
            caveats.append(Caveat("estimate_out_of_range", message, policy, {"estimates": outside}))
    return caveats
