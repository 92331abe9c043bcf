"""Corrections of importance weights (Metelli, Russo and Restelli, 2021).

They use arithmetic alone, so one formula serves NumPy, `jax.grad` and the data-frame engines.
"""

import numpy as np

from bayesope.frequentist.arguments import (
    Array,
    check_lambda,
    is_traced,
    numbers,
    positive,
    within,
)
from bayesope.problems import InputError


def truncate(weight: Array, threshold: float) -> Array:
    return weight.clip(None, threshold)


def shrink(weight: Array, tau: Array) -> Array:
    return weight * tau / (weight * weight + tau)


def harmonic(weight: Array, lambda_: float) -> Array:
    if not is_traced(lambda_) and lambda_ == 1:
        return weight * 0.0 + 1.0  # the limit, also where the weight is 0
    return weight / (weight * lambda_ + (1 - lambda_))


def _checked(weight: Array) -> Array:
    return numbers("weight", weight, non_negative=True)


def plain_weights(policy: Array, propensity: Array) -> Array:
    """w = policy / propensity, from the two policies' probabilities or densities."""
    policy = numbers("policy", policy, non_negative=True)
    propensity = numbers("propensity", propensity, non_negative=True)
    if policy.shape != propensity.shape:
        raise InputError(
            f"policy has shape {policy.shape} and propensity {propensity.shape}; "
            "they must be the same rows."
        )
    if not is_traced(propensity) and not propensity.all():
        raise InputError("propensity holds a 0, but a logged action must have been possible.")
    return policy / propensity


def self_normalised_weights(weight: Array) -> Array:
    """w / mean(w), over the last axis."""
    weight = _checked(weight)
    mean = weight.mean(-1, keepdims=True)
    if not is_traced(mean) and not mean.all():
        raise InputError("weight is 0 on every row, so it cannot be self-normalised.")
    return weight / mean


def truncated_weights(weight: Array, threshold: float) -> Array:
    """min(w, threshold) (Ionides, 2008)."""
    return truncate(_checked(weight), positive("threshold", threshold))


def shrunk_weights(weight: Array, tau: float) -> Array:
    """Optimistic shrinkage, tau w / (w^2 + tau) (Su and others, 2020)."""
    return shrink(_checked(weight), positive("tau", tau))


def power_mean_weights(weight: Array, lambda_: float, s: float = -1.0) -> Array:
    """((1 - lambda) w^s + lambda)^(1/s): the mean of order s of the weight and 1.

    s = -1 is IS-lambda, s = 0 is w^(1 - lambda), and s may be infinite. For s < 0 no result
    exceeds lambda^(1/s).
    """
    weight, lambda_ = _checked(weight), check_lambda(lambda_)
    s = within("s", s, -np.inf, np.inf)
    if s == -1 or (not is_traced(lambda_) and lambda_ in (0, 1)):
        return harmonic(weight, lambda_)
    if s == 0:
        return weight ** (1 - lambda_)
    smaller, larger = weight.clip(None, 1.0), weight.clip(1.0, None)
    if np.isinf(s):
        return smaller if s < 0 else larger
    # The dominant one of w and 1 is taken out, so that no power overflows.
    if s > 0:
        return larger * ((1 - lambda_) * smaller**s + lambda_ * larger**-s) ** (1 / s)
    return smaller * ((1 - lambda_) * larger**s + lambda_ * (smaller + 1e-30) ** -s) ** (1 / s)
