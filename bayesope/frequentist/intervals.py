"""Intervals for a policy's value from one number per row. `bounds` has their formulas."""

from dataclasses import replace

import numpy as np

from bayesope.frequentist.arguments import Array, check_delta, columns, positive
from bayesope.frequentist.bounds import (
    Interval,
    WeightSums,
    around,
    bernstein_limits,
    cressie_read_limits,
    polynomial_bound,
    subgaussian_bound,
)
from bayesope.frequentist.corrections import harmonic
from bayesope.frequentist.tuning import Divergence, as_divergence, optimal_lambda
from bayesope.problems import InputError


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


def _divergence(given: Divergence | float | None, sums: WeightSums) -> Divergence:
    if given is None:
        return Divergence(max(1.0, sums.weight_squared), exact=False)
    return as_divergence(given)


def _check_max_weight(max_weight: float, sums: WeightSums) -> None:
    if not max_weight >= sums.largest * (1 - 1e-12):
        raise InputError(f"max_weight is {max_weight}, but it must be at least {sums.largest:g}.")


def polynomial_interval(
    weight: Array,
    reward: Array,
    *,
    delta: float = 0.1,
    divergence: Divergence | float | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    shift: Array = None,
) -> Interval:
    """Plain IPS within `polynomial_bound`. Without a divergence, I_2 is estimated."""
    sums = _summed(weight, reward, shift, reward_range)[2]
    divergence = _divergence(divergence, sums)
    half_width = polynomial_bound(sums.rows, divergence, delta=delta)
    return around(sums.value, half_width, divergence, sums).in_units(reward_range)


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
    divergence = _divergence(divergence, sums)
    if lambda_ is None:
        lambda_ = optimal_lambda(sums.rows, divergence, delta=check_delta(delta) / 2)
    half_width = subgaussian_bound(sums.rows, divergence, delta=delta, lambda_=lambda_)
    estimate = harmonic(weight, lambda_) @ reward / sums.rows
    return around(estimate, half_width, divergence, sums).in_units(reward_range, lambda_)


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

    It holds at any sample size given `max_weight`, the largest weight that is possible.
    """
    sums = _summed(weight, reward, shift, reward_range)[2]
    if max_weight is not None:
        _check_max_weight(positive("max_weight", max_weight), sums)
        sums = replace(sums, largest=max_weight)
    limits = bernstein_limits(sums, check_delta(delta), largest_known=max_weight is not None)
    return limits.in_units(reward_range)


def cressie_read_interval(
    weight: Array,
    reward: Array,
    *,
    delta: float = 0.1,
    max_weight: float = np.inf,
    reward_range: tuple[float, float] = (0.0, 1.0),
    shift: Array = None,
) -> Interval:
    """The empirical-likelihood estimate and interval, which use the fact that E[w] = 1."""
    sums = _summed(weight, reward, shift, reward_range)[2]
    _check_max_weight(max_weight, sums)
    return cressie_read_limits(sums, check_delta(delta), max_weight).in_units(reward_range)
