"""The estimators and their tuning on a reduced log: from cell sums, and passes over its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesope.frequentist import weights
from bayesope.frequentist.arguments import Array, Rule
from bayesope.frequentist.bounds import WeightSums
from bayesope.frequentist.estimators import ESTIMATORS, Estimator, Means, RowTerm, WeightedRow
from bayesope.frequentist.reported import Strengths
from bayesope.problems import InputError
from bayesope.statistics import (
    CONTROL,
    GRADES,
    WEIGHT,
    WEIGHTED_REWARD,
    LoggedRows,
    RewardSums,
    Row,
)

Estimates = dict[str, float | None]
_PULLS = np.geomspace(1e-7, 0.99, 24)  # where the empirical rule looks at the weights


@dataclass(frozen=True)
class Candidate:
    """One policy's sums under a factor per cell."""

    rewards: RewardSums
    policy: int  # on the policy axis, where 0 is the logging policy
    rule: Rule
    delta: float  # the risk in both tails together
    factor: np.ndarray  # (cell,)
    shifted: bool = False  # whether the factor is the shift's, rather than ones
    solved: float | None = None  # lambda, from `with_empirical_lambda`

    @property
    def name(self) -> str:
        return self.rewards.policies[self.policy - 1]

    @cached_property
    def mass(self) -> float:
        """The log's rows, each counted at its sample weight."""
        return float(self.rewards.totals[:, 0, WEIGHT].sum())

    @property
    def span(self) -> float:
        low, high = self.rewards.reward_range
        return high - low or 1.0

    def mean(self, by_cell: np.ndarray) -> float:
        return float(self.factor @ by_cell) / self.mass

    def scaled_value(self, totals: np.ndarray) -> np.ndarray:
        """Totals of w r with r scaled to [0, 1], from totals whose last axis is the term."""
        low = self.rewards.reward_range[0]
        return (totals[..., WEIGHTED_REWARD] - low * totals[..., WEIGHT]) / self.span

    def products(self, first: int, second: int) -> np.ndarray:
        """(cell, 2, 2) sums of products of two policies' w and w r, with r scaled to [0, 1]."""
        pair = np.flatnonzero((self.rewards.pairs == (first, second)).all(1))[0]
        low = self.rewards.reward_range[0]
        scale = np.array([[1, 0], [-low / self.span, 1 / self.span]])
        return scale @ self.rewards.products[:, pair, :2, :2] @ scale.T

    @cached_property
    def means(self) -> Means:
        totals, predicted = self.rewards.totals[:, self.policy], self.rewards.predicted_value
        weight, value = self.mean(totals[:, WEIGHT]), self.mean(totals[:, WEIGHTED_REWARD])
        direct = correction = np.nan  # without a reward model
        if predicted is not None:
            direct = self.mean(predicted[:, self.policy])
            correction = value + self.mean(totals[:, CONTROL]) - direct
        traffic, low = self.mean(self.rewards.totals[:, 0, WEIGHT]), self.rewards.reward_range[0]
        return Means(traffic, weight, value, direct, correction, float(low))

    @cached_property
    def sums(self) -> WeightSums:
        """The bounds' input. A sample weight, scaled to mean 1, counts as part of the weight."""
        rows, totals = float(self.rewards.rows.sum()), self.rewards.totals
        squares = np.tensordot(self.factor**2, self.products(self.policy, self.policy), 1)
        moments = squares * (rows / self.mass**2)
        if self.rewards.own_rewards or self.rewards.graded is not None:  # as if in the range
            moments = moments.clip(0, moments[0, 0])
        largest = (self.factor * self.rewards.largest_weight[:, self.policy]).max()
        return WeightSums(
            rows=rows / max(self._design_effect(squares), self._grading_effect(squares)),
            reward=float(self.scaled_value(totals[:, 0]).sum()) / self.mass,
            weight=self.mean(totals[:, self.policy, WEIGHT]),
            weight_squared=moments[0, 0],
            value=max(self.mean(self.scaled_value(totals[:, self.policy])), 0),
            value_weight=moments[0, 1],
            value_squared=moments[1, 1],
            largest=max(1.0, largest * rows / self.mass),
            weighting_loss=float(self.products(0, 0)[:, 0, 0].sum() * rows) / self.mass**2,
        )

    def _grading_effect(self, squares: np.ndarray) -> float:
        """The effective rows for each that is graded."""
        if self.rewards.graded is None:
            return 1.0
        total = self.factor @ self.rewards.totals[:, self.policy, WEIGHT]
        grades = self.rewards.graded[:, self.policy, GRADES].sum()
        return float(total**2 / (squares[0, 0] + 1e-300) / max(grades, 1))

    def _design_effect(self, squares: np.ndarray) -> float:
        """How many times more w and w r vary between units than independent rows would."""
        units = self.rewards.units
        if units is None:
            return 1.0
        buckets = units.bucket.max() + 1
        if buckets < 2:
            return float(self.rewards.rows.sum())
        own = units.totals[:, self.policy]
        mass = np.bincount(units.bucket, units.totals[:, 0, WEIGHT])
        crossed = np.tensordot(self.factor, self.products(0, self.policy), 1)
        mass_squared, effects = self.products(0, 0)[:, 0, 0].sum(), [1.0]
        for term, by_entry in enumerate((own[:, WEIGHT], self.scaled_value(own))):
            totals = np.bincount(units.bucket, self.factor[units.cell] * by_entry)
            mean = totals.sum() / self.mass
            between = np.sum((totals - mean * mass) ** 2) * buckets / (buckets - 1)
            within = squares[term, term] - 2 * mean * crossed[0, term] + mean**2 * mass_squared
            if within > 1e-9 * squares[term, term]:
                effects.append(between / within)
        return min(max(effects), float(self.rewards.rows.sum()))

    @cached_property
    def strengths(self) -> Strengths:
        rows, divergence, risk = self.sums.effective_rows, self.sums.divergence(), self.delta / 2
        optimal = min(1.0, weights.lambda_star(rows, divergence, risk))
        lambda_ = (self.solved or optimal) if isinstance(self.rule, str) else self.rule
        if self.rule == "tight":
            lambda_ = weights.tight_lambda(rows, divergence, delta=risk)
        # Tuning tau as `shrinkage_tau` does would take more passes.
        return Strengths(lambda_=lambda_, threshold=1 / optimal, tau=4 * (1 / optimal) ** 2)

    def on_row(self, term: RowTerm, row: Row) -> Array:
        weight = row.weight * row.cell_factor if self.shifted else row.weight
        residual = None if row.predicted_reward is None else row.reward - row.predicted_reward
        gain = row.reward - self.means.least_reward
        return term(WeightedRow(weight, gain, residual, row.indicator, row.signed), self.strengths)

    def estimate(self, estimator: Estimator, *term_means: float) -> float | None:
        if estimator.normalised and self.means.weight == 0:
            return None
        return float(estimator.formula(self.means, *term_means))


def _row_means(rows: LoggedRows | None, asked: list[tuple[Candidate, RowTerm]]) -> Iterator[float]:
    """The mean of each term, all in one pass. Shifted candidates share their factor."""
    if rows is None or not asked:
        return iter(())
    factor = max((candidate for candidate, _ in asked), key=lambda c: c.shifted).factor
    totals = rows.sums([(c.name, partial(c.on_row, term)) for c, term in asked], factor)
    return (total / c.mass for total, (c, _) in zip(totals, asked, strict=True))


def all_estimates(rows: LoggedRows | None, candidates: list[Candidate]) -> list[Estimates]:
    """For each candidate, every entry of `ESTIMATORS`; None if it lacks the rows or a model."""
    found: list[Estimates] = [dict.fromkeys(ESTIMATORS) for _ in candidates]
    possible = [
        (estimates, name, candidate, estimator)
        for estimates, candidate in zip(found, candidates, strict=True)
        for name, estimator in ESTIMATORS.items()
        if not (estimator.terms and rows is None)
        and not (estimator.modelled and np.isnan(candidate.means.direct))
    ]
    means = _row_means(rows, [(c, t) for _, _, c, estimator in possible for t in estimator.terms])
    for estimates, name, candidate, estimator in possible:
        estimates[name] = candidate.estimate(estimator, *(next(means) for _ in estimator.terms))
    return found


def with_empirical_lambda(rows: LoggedRows | None, candidates: list[Candidate]) -> list[Candidate]:
    """The rule "empirical", which costs a pass of its own."""
    if rows is None:
        raise InputError("lambda 'empirical' needs the log's rows; use 'optimal' or a number.")

    def pull(strength: float) -> RowTerm:
        return lambda row, _: weights.squared_pull(row.weight, strength)

    def solve(candidate: Candidate) -> float:
        curve = np.log(np.maximum([next(means) for _ in _PULLS], 1e-300))
        size, risk = candidate.sums.effective_rows, candidate.delta / 2
        try:
            return weights.solve_lambda(
                lambda h: np.exp(np.interp(np.log(h), np.log(_PULLS), curve)), size, risk
            )
        except InputError as error:
            raise InputError(f"Policy {candidate.name!r}: {error}") from error

    means = _row_means(rows, [(c, pull(h)) for c in candidates for h in _PULLS.tolist()])
    return [replace(candidate, solved=solve(candidate)) for candidate in candidates]
