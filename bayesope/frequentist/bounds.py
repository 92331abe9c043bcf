"""Bounds on a policy's value. Each misses with probability `delta`, both tails together.

The formulas read only `WeightSums`, so arrays and cell statistics share them.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import optimize, special

from bayesope.frequentist.arguments import Array, checked, columns, documented
from bayesope.frequentist.estimators import is_lambda
from bayesope.frequentist.reported import ValueInterval
from bayesope.frequentist.weights import Divergence, as_divergence, optimal_lambda
from bayesope.problems import InputError

_SUPPORT_RISK = 1e-3  # of wrongly concluding that the log lacks some of the policy's actions
_BETS = np.arange(12)
_HALF_WIDTH = "The half-width, as a share of the reward range."
_INTERVAL = "The estimate and its limits in the reward's units, and what they assume."


@documented()
@dataclass(frozen=True)
class Interval(ValueInterval):
    """Limits on a policy's value, which are cut to the reward range.

    estimate: The point estimate, which is not cut.
    lower: The lower limit.
    upper: The upper limit.
    vacuous: Whether the limits are the reward range itself.
    approximate: Whether something that the guarantee takes as known was estimated.
    assumes: What the guarantee rests on, in sentences.
    lambda_: That of `is_lambda_interval`; None for the others.
    """

    lambda_: float | None = None


@dataclass(frozen=True)
class WeightSums:
    """Means over `rows` independent rows, with the reward r scaled to [0, 1]."""

    rows: float
    reward: float  # r
    weight: float  # w
    weight_squared: float  # w^2
    value: float  # w r
    value_weight: float  # w^2 r
    value_squared: float  # w^2 r^2
    largest: float  # the largest w, and at least 1
    weighting_loss: float = 1.0  # Kish's loss of precision from sample weights, which are part of w

    @property
    def effective_rows(self) -> float:
        return self.rows / self.weighting_loss

    def check_max_weight(self, given: float) -> float:
        if not given >= self.largest * (1 - 1e-12):
            raise InputError(f"max_weight is {given}, but it must be at least {self.largest:g}.")
        return given

    def divergence(self, given: Divergence | float | None = None) -> Divergence:
        if given is not None:
            return as_divergence(given)
        return Divergence(max(1.0, float(self.weight_squared / self.weighting_loss)), exact=False)


@dataclass(frozen=True)
class Limits:
    """An interval for the scaled reward, before it is cut to [0, 1]."""

    estimate: float
    lower: float
    upper: float
    approximations: tuple[str, ...] = ()

    def widened(self, below: float, above: float, why: str) -> "Limits":
        reasons = (*self.approximations, why)
        return Limits(self.estimate, self.lower - below, self.upper + above, reasons)

    def in_units(self, reward_range: tuple[float, float]) -> ValueInterval:
        low, high = reward_range
        lower, upper = np.clip([self.lower, self.upper], 0, 1)
        return ValueInterval(
            estimate=float(low + (high - low) * self.estimate),
            lower=float(low + (high - low) * lower),
            upper=float(low + (high - low) * upper),
            vacuous=bool(lower == 0 and upper == 1),
            approximate=bool(self.approximations),
            assumes=("The propensities are the true ones.", *self.approximations),
        )

    def public(self, reward_range: tuple[float, float]) -> Interval:
        return Interval(**vars(self.in_units(reward_range)))


@documented(_HALF_WIDTH)
def polynomial_bound(rows: float, divergence: Divergence | float, *, delta: float = 0.1) -> float:
    """Plain IPS's half-width for rewards in [0, 1]: (c I_alpha / (delta n^(alpha - 1)))^(1/alpha).

    c = 4^(2 - alpha), so alpha = 2 is Chebyshev's inequality.
    """
    divergence, rows = as_divergence(divergence), checked("rows", rows)
    alpha = divergence.alpha
    moment = 4 ** (2 - alpha) * divergence.value / rows ** (alpha - 1)
    return float((moment / checked("delta", delta)) ** (1 / alpha))


@documented(_HALF_WIDTH)
def subgaussian_bound(
    rows: float, divergence: Divergence | float, *, delta: float = 0.1, lambda_: float | None = None
) -> float:
    """IS-lambda's half-width for rewards in [0, 1], with t = log(2 / delta).

    With b = lambda^(alpha - 1) I, it is sqrt(2 b t / (lambda n)) + 2 t / (3 lambda n) + b at any
    lambda. Without one it is the poster's, (2 + sqrt(3)) b at lambda*.
    """
    divergence, rows = as_divergence(divergence), checked("rows", rows)
    alpha, tail = divergence.alpha, np.log(2 / checked("delta", delta))
    if lambda_ is None:
        best = optimal_lambda(rows, divergence, delta=delta / 2)
        return float((2 + np.sqrt(3)) * best ** (alpha - 1) * divergence.value)
    if checked("lambda_", lambda_) == 0:
        return np.inf
    bias = lambda_ ** (alpha - 1) * divergence.value
    return float(
        np.sqrt(2 * bias * tail / (lambda_ * rows)) + 2 * tail / (3 * lambda_ * rows) + bias
    )


def _lower_mean(rows: float, mean: float, square: float, risk: float) -> float:
    """A lower limit for the mean of a variable in [0, 1], from its first two sample moments.

    If the mean were m, staking a share b of one's wealth on x = y / m - 1 in every row would be a
    fair game, so by Markov's inequality the wealth reaches 1 / risk with probability at most risk.
    Fan, Grama and Liu's log(1 + b x) >= b x + (b + log(1 - b)) x^2 bounds it by the two moments.
    The stakes double from the one that suits the largest variance, so smaller variances gain.
    """
    tail, variance = np.log(1 / risk), max(square - mean**2, 0)
    prior = 1 / ((_BETS + 1) * (_BETS + 2))

    def evidence(guess: float) -> float:
        odds = np.minimum(np.sqrt(2 * tail * guess / (rows * (1 - guess))) * 2.0**_BETS, 20)
        stake, gain = -np.expm1(-odds), mean / guess - 1
        wealth = rows * (stake * gain + (stake - odds) * (variance / guess**2 + gain**2))
        return np.logaddexp.reduce(wealth + np.log(prior / prior.sum())) - tail

    if mean < 1e-100:  # whose square would underflow
        return 0.0
    # The evidence grows as the guess falls, so search downwards from the mean.
    guesses = min(mean, 1 - 1e-15) * (1 - np.append(0, np.geomspace(1e-3, 0.999, 24)))
    for kept, guess in pairwise(guesses):
        if evidence(guess) > 0:
            return optimize.brentq(evidence, guess, kept, xtol=1e-16)
    return 0.0


def _mean_limits(
    rows: float, mean: float, square: float, largest: float, risk: float
) -> tuple[float, float]:
    """Limits for the mean of a variable in [0, largest], each wrong with probability `risk`."""
    mean, square = mean / largest, square / largest**2
    lower = _lower_mean(rows, mean, square, risk)
    upper = 1 - _lower_mean(rows, 1 - mean, 1 - 2 * mean + square, risk)
    return largest * lower, largest * upper


def _allow_for_unexplored(limits: Limits, sums: WeightSums) -> Limits:
    """Raise the upper limit where the mean weight shows that the log lacks some actions."""
    moments = sums.weight, sums.weight_squared
    _, upper = _mean_limits(sums.rows, *moments, sums.largest, _SUPPORT_RISK)
    if upper >= 1 - 1e-9:
        return limits
    missing = 1 - sums.weight
    why = f"The log lacks {missing:.1%} of the policy's actions; they may earn any reward."
    return limits.widened(0, missing, why)


def _around(estimate: float, half_width: float, divergence: Divergence, sums: WeightSums) -> Limits:
    estimated = ("The divergence is estimated from the log, which heavy weights make too small.",)
    notes = () if divergence.exact else estimated
    limits = Limits(estimate, estimate - half_width, estimate + half_width, notes)
    return _allow_for_unexplored(limits, sums)


def polynomial_limits(sums: WeightSums, delta: float, divergence: Divergence) -> Limits:
    half_width = polynomial_bound(sums.effective_rows, divergence, delta=delta)
    return _around(sums.value, half_width, divergence, sums)


def is_lambda_limits(
    sums: WeightSums, delta: float, divergence: Divergence, estimate: float, lambda_: float
) -> Limits:
    half_width = subgaussian_bound(sums.effective_rows, divergence, delta=delta, lambda_=lambda_)
    return _around(estimate, half_width, divergence, sums)


def bernstein_limits(sums: WeightSums, delta: float, *, largest_known: bool) -> Limits:
    limits = _mean_limits(sums.rows, sums.value, sums.value_squared, sums.largest, delta / 2)
    notes = () if largest_known else ("No weight can be larger than the largest in the log.",)
    return _allow_for_unexplored(Limits(sums.value, *limits, notes), sums)


def _with_phantom(sums: WeightSums, weight: float, reward: float) -> tuple[float, float, float]:
    """Add one unseen row, then regress w r on w and read the line at E[w] = 1.

    Returns that value, the residual variance, and the chi-square cost of making the mean weight 1.
    """
    rows, share = sums.rows, 1 / (sums.rows + 1)
    if np.isinf(weight):  # the row pins the slope to its reward
        gap = sums.value - reward * sums.weight
        square = (
            sums.value_squared - 2 * reward * sums.value_weight + reward**2 * sums.weight_squared
        )
        return reward + gap, rows * share * (square - gap**2), 1 + 1 / rows
    seen = [sums.weight, sums.value, sums.weight_squared, sums.value_weight, sums.value_squared]
    unseen = weight * np.array([1, reward, weight, weight * reward, weight * reward**2])
    mean, value, square, cross, value_squared = share * (rows * np.array(seen) + unseen)
    variance, covariance = square - mean**2, cross - mean * value
    if variance <= 1e-14 * square:  # all weights are equal: only a mean of 1 can be explained
        return value, value_squared - value**2, 0.0 if abs(mean - 1) < 1e-9 else np.inf
    slope = covariance / variance
    residual = value_squared - value**2 - slope * covariance
    return value + slope * (1 - mean), residual, (1 - mean) ** 2 / (variance * share)


def cressie_read_limits(sums: WeightSums, delta: float, max_weight: float) -> Limits:
    """Karampatziakis, Langford and Mineiro (2020), with the power -2 and an F(1, n) quantile."""
    estimate, _, least_cost = _with_phantom(sums, max_weight if sums.weight < 1 else 0, sums.reward)
    allowed = least_cost + special.stdtrit(sums.rows, 1 - delta / 2) ** 2
    ends = []
    for reward, sign in ((0, -1), (1, 1)):
        fits = [_with_phantom(sums, weight, reward) for weight in (0, max_weight)]
        reach = [
            sign * value + np.sqrt(max(residual, 0) * (allowed - cost) / (sums.rows + 1))
            for value, residual, cost in fits
            if cost <= allowed
        ]
        ends.append(sign * max(reach))
    return Limits(estimate, ends[0], ends[1], ("The log is large: the level is asymptotic.",))


def _summed(
    weight: Array, reward: Array, shift: Array, reward_range: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray, WeightSums]:
    """The combined weight, the scaled reward and their sums."""
    weight, reward, shift = columns(weight=weight, reward=reward, shift=shift)
    low, high = reward_range
    if not (np.isfinite(high - low) and low < high and low <= reward.min() <= reward.max() <= high):
        raise InputError(
            f"reward_range is ({low}, {high}) and reward runs from {reward.min():g} to "
            f"{reward.max():g}; give a finite range that holds every possible reward."
        )
    weight, reward, rows = shift * weight, (reward - low) / (high - low), len(weight)
    value = weight * reward
    sums = WeightSums(
        rows=rows,
        reward=reward.mean(),
        weight=weight.mean(),
        weight_squared=weight @ weight / rows,
        value=value.mean(),
        value_weight=value @ weight / rows,
        value_squared=value @ value / rows,
        largest=max(1.0, weight.max()),
    )
    return weight, reward, sums


@documented(_INTERVAL)
def polynomial_interval(
    weight: Array,
    reward: Array,
    *,
    delta: float = 0.1,
    divergence: Divergence | float | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    shift: Array = None,
) -> Interval:
    """Plain IPS within `polynomial_bound`."""
    sums = _summed(weight, reward, shift, reward_range)[2]
    return polynomial_limits(sums, delta, sums.divergence(divergence)).public(reward_range)


@documented("The estimate and its limits, what they assume, and the `lambda_` that was used.")
def is_lambda_interval(
    weight: Array,
    reward: Array,
    *,
    delta: float = 0.1,
    divergence: Divergence | float | None = None,
    lambda_: float | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    shift: Array = None,
) -> Interval:
    """IS-lambda of the scaled reward within `subgaussian_bound`; lambda* unless one is given."""
    weight, reward, sums = _summed(weight, reward, shift, reward_range)
    divergence = sums.divergence(divergence)
    if lambda_ is None:
        lambda_ = optimal_lambda(sums.rows, divergence, delta=checked("delta", delta) / 2)
    estimate = is_lambda(weight, reward, lambda_=lambda_)
    limits = is_lambda_limits(sums, delta, divergence, estimate, lambda_)
    return replace(limits.public(reward_range), lambda_=lambda_)


@documented(_INTERVAL)
def bernstein_interval(
    weight: Array,
    reward: Array,
    *,
    delta: float = 0.1,
    max_weight: float | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    shift: Array = None,
) -> Interval:
    """Plain IPS within an empirical Bernstein bound, which narrows as rewards get rarer.

    Given `max_weight`, it holds at any sample size.
    """
    sums = _summed(weight, reward, shift, reward_range)[2]
    if max_weight is not None:
        sums = replace(sums, largest=sums.check_max_weight(checked("max_weight", max_weight)))
    limits = bernstein_limits(sums, checked("delta", delta), largest_known=max_weight is not None)
    return limits.public(reward_range)


@documented(_INTERVAL)
def cressie_read_interval(
    weight: Array,
    reward: Array,
    *,
    delta: float = 0.1,
    max_weight: float = np.inf,
    reward_range: tuple[float, float] = (0.0, 1.0),
    shift: Array = None,
) -> Interval:
    """Empirical likelihood (Karampatziakis, Langford and Mineiro, 2020), which uses E[w] = 1."""
    sums = _summed(weight, reward, shift, reward_range)[2]
    largest = sums.check_max_weight(max_weight)
    return cressie_read_limits(sums, checked("delta", delta), largest).public(reward_range)
