"""The estimators whose weights are corrected row by row, all in one further pass over the log."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesope.cells.statistics import LoggedRows, Row, Term
from bayesope.frequentist import tuning
from bayesope.frequentist.arguments import Array, check_lambda
from bayesope.frequentist.bounds import WeightSums
from bayesope.frequentist.corrections import harmonic, shrink, truncate
from bayesope.frequentist.panel.cell_sums import Candidate
from bayesope.problems import InputError

LAMBDA_RULES = ("optimal", "tight", "empirical")
CORRECTED = ("is_tr", "is_os", "is_lambda", "switch_dr", "dr_os", "dr_lambda")
_STRENGTHS = np.geomspace(1e-7, 0.99, 24)  # where the empirical rule looks at the weights

Correction = Callable[[Array, Row], Array]


@dataclass(frozen=True)
class Request:
    """One candidate, with or without the shift, and the strength of its corrections."""

    name: str
    shifted: bool
    candidate: Candidate
    sums: WeightSums
    rows: float  # the effective size, after sample weights and repeat units
    divergence: tuning.Divergence
    lambda_: float
    threshold: float  # of IS-TR and switch: 1 / lambda*

    @property
    def tau(self) -> float:
        """Shrinkage whose largest weight is the threshold. Tuning it would take more passes."""
        return 4 * self.threshold**2

    def weight(self, row: Row) -> Array:
        return row.weight * row.cell_factor if self.shifted else row.weight


def check_rule(lambda_: float | str | None) -> float | str:
    if lambda_ is None:
        return "optimal"
    if not isinstance(lambda_, str):
        return check_lambda(lambda_)
    if lambda_ not in LAMBDA_RULES:
        raise InputError(
            f"lambda is {lambda_!r}; give a number in [0, 1] or one of {', '.join(LAMBDA_RULES)}."
        )
    return lambda_


def request(
    name: str, shifted: bool, candidate: Candidate, rule: float | str, risk: float
) -> Request:
    """`risk` is that of one tail. Under the empirical rule, `choose_from_rows` sets lambda."""
    sums, loss = candidate.weight_sums(), candidate.sample_weight_effect()
    rows = sums.rows / loss
    divergence = tuning.Divergence(max(1.0, float(sums.weight_squared / loss)), exact=False)
    optimal = min(1.0, tuning.lambda_star(rows, divergence, risk))
    if rule == "tight":
        rule = tuning.tight_lambda(rows, divergence, delta=risk)
    lambda_ = optimal if isinstance(rule, str) else rule
    return Request(name, shifted, candidate, sums, rows, divergence, lambda_, 1 / optimal)


def choose_from_rows(
    rows: LoggedRows | None, requests: list[Request], factor: np.ndarray, risk: float
) -> list[float]:
    """The empirical rule's lambda for each request, at the cost of a pass of its own."""
    if rows is None:
        raise InputError("lambda 'empirical' needs the log's rows; use 'optimal' or a number.")

    def pull(asked: Request, strength: float) -> Term:
        return lambda row: tuning.squared_pull(asked.weight(row), strength)

    terms = [(r.name, pull(r, strength)) for r in requests for strength in _STRENGTHS.tolist()]
    totals = np.reshape(rows.sums(terms, factor), (len(requests), -1))
    return [_solve(asked, total, risk) for asked, total in zip(requests, totals, strict=True)]


def _solve(asked: Request, totals: np.ndarray, risk: float) -> float:
    curve = np.log(np.maximum(totals / asked.candidate.mass, 1e-300))
    try:
        return tuning.solve_lambda(
            lambda h: np.exp(np.interp(np.log(h), np.log(_STRENGTHS), curve)), asked.rows, risk
        )
    except InputError as error:
        raise InputError(f"Policy {asked.name!r}: {error}") from error


def _terms(asked: Request) -> dict[str, Term]:
    low = float(asked.candidate.rewards.reward_range[0])
    threshold, tau, lambda_ = asked.threshold, asked.tau, asked.lambda_

    def on_reward(correct: Correction) -> Term:
        return lambda row: correct(asked.weight(row), row) * (row.reward - low)

    def on_residual(correct: Correction) -> Term:
        return lambda row: correct(asked.weight(row), row) * (row.reward - row.predicted_reward)

    terms = {
        "is_tr": on_reward(lambda weight, _: truncate(weight, threshold)),
        "is_os": on_reward(lambda weight, _: shrink(weight, tau)),
        "is_lambda": on_reward(lambda weight, _: harmonic(weight, lambda_)),
    }
    if not asked.candidate.has_model:
        return terms
    return terms | {
        "switch_dr": on_residual(lambda weight, row: weight * row.indicator(weight <= threshold)),
        "dr_os": on_residual(lambda weight, _: shrink(weight, tau)),
        "dr_lambda": on_residual(lambda weight, _: harmonic(weight, lambda_)),
    }


def corrected_estimates(
    rows: LoggedRows | None, requests: list[Request], factor: np.ndarray
) -> list[dict[str, float | None]]:
    """Each request's estimates; None for those that lack the rows or a reward model.

    Rewards are measured from the bottom of their range, as the bounds require.
    """
    found: list[dict[str, float | None]] = [dict.fromkeys(CORRECTED) for _ in requests]
    if rows is None or not requests:
        return found
    terms = [_terms(asked) for asked in requests]
    flat = [(r.name, term) for r, own in zip(requests, terms, strict=True) for term in own.values()]
    totals = iter(np.asarray(rows.sums(flat, factor)).tolist())
    for asked, own, estimates in zip(requests, terms, found, strict=True):
        candidate = asked.candidate
        direct, low = candidate.linear_estimates()["dm"] or 0.0, candidate.rewards.reward_range[0]
        for name in own:
            base = low if name.startswith("is_") else direct
            estimates[name] = float(base + next(totals) / candidate.mass)
    return found
