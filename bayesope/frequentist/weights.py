"""Corrections of importance weights, and the ways to choose their strength.

Most are from Metelli, Russo and Restelli (2021). The corrections use arithmetic alone, so one
formula serves NumPy, `jax.grad` and the data-frame engines.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesope.frequentist import arguments
from bayesope.frequentist.arguments import Array, checked, columns, documented, is_traced, numbers
from bayesope.problems import InputError

_CORRECTED = "The corrected weights, in the shape of `weight`."


def truncate(weight: Array, threshold: float) -> Array:
    return weight.clip(None, threshold)


def shrink(weight: Array, tau: Array) -> Array:
    return weight * tau / (weight * weight + tau)


def harmonic(weight: Array, lambda_: float, signed: bool = False) -> Array:
    """A slate's weights are `signed`, and shrink by their size."""
    if not is_traced(lambda_) and lambda_ == 1:
        return weight * 0.0 + 1.0  # the limit, also where the weight is 0
    size = weight.clip(0, None) - weight.clip(None, 0) if signed else weight
    return weight / (size * lambda_ + (1 - lambda_))


def per_weight(total: Array, mean_weight: Array) -> Array:
    if not is_traced(mean_weight) and not np.all(mean_weight):
        raise InputError("weight is 0 on every row, so it cannot be self-normalised.")
    return total / mean_weight


def _weights(weight: Array) -> Array:
    return numbers("weight", weight, non_negative=True)


@documented("(row,) the importance weights.")
def plain_weights(policy: Array, propensity: Array) -> Array:
    """w = policy / propensity, from probabilities or densities.

    policy: (row,) the candidate policy's probability of the logged action.
    """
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


@documented(_CORRECTED)
def self_normalised_weights(weight: Array) -> Array:
    """w / mean(w), over the last axis."""
    weight = _weights(weight)
    return per_weight(weight, weight.mean(-1, keepdims=True))


@documented(_CORRECTED)
def truncated_weights(weight: Array, threshold: float) -> Array:
    """min(w, threshold) (Ionides, 2008)."""
    return truncate(_weights(weight), checked("threshold", threshold))


@documented(_CORRECTED)
def shrunk_weights(weight: Array, tau: float) -> Array:
    """Optimistic shrinkage, tau w / (w^2 + tau) (Su and others, 2020)."""
    return shrink(_weights(weight), checked("tau", tau))


@documented(_CORRECTED)
def power_mean_weights(weight: Array, lambda_: float, s: float = -1.0) -> Array:
    """((1 - lambda) w^s + lambda)^(1/s) (Metelli, Russo and Restelli, 2021)."""
    weight, lambda_ = _weights(weight), checked("lambda_", lambda_)
    s = arguments.within("s", s, -np.inf, np.inf)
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


@documented()
@dataclass(frozen=True)
class Divergence:
    """How far a policy is from the logging policy.

    value: I_alpha = E[w^alpha] under the logging policy, at least 1.
    exact: False for a sample mean.
    """

    value: float
    alpha: float = 2.0
    exact: bool = True

    def __post_init__(self) -> None:
        checked("alpha", self.alpha)
        arguments.within("divergence", self.value, 1 - 1e-9, np.inf, "[)")


def as_divergence(divergence: Divergence | float) -> Divergence:
    """A bare number stands for an exact I_2."""
    return divergence if isinstance(divergence, Divergence) else Divergence(divergence)


@documented("I_alpha, marked as exact.")
def exact_divergence(
    policy: Array, logging: Array, *, alpha: float = 2.0, shift: Array = None
) -> Divergence:
    """I_alpha = E[w^alpha] on these contexts.

    logging: (row, action) the logging policy's probabilities.
    """
    policy = arguments.distributions("policy", policy)
    logging, alpha = arguments.distributions("logging", logging), checked("alpha", alpha)
    if policy.shape != logging.shape:
        raise InputError(f"policy has shape {policy.shape} and logging {logging.shape}.")
    if (policy[logging == 0] > 0).any():
        raise InputError("policy takes an action that logging never does: no divergence is finite.")
    ratio = np.divide(policy, logging, out=np.zeros_like(policy), where=logging > 0)
    by_row, shift = columns(policy=(logging * ratio**alpha).sum(1), shift=shift)
    return Divergence(max(1.0, float(np.mean(shift**alpha * by_row))), alpha)


@documented("I_alpha, marked as an estimate.")
def estimated_divergence(weight: Array, *, alpha: float = 2.0) -> Divergence:
    """The sample mean of w^alpha, and at least 1. Heavy weights make it too small."""
    (weight,) = columns(weight=weight)
    moment = float(np.mean(weight ** checked("alpha", alpha)))
    return Divergence(max(1.0, moment), alpha, exact=False)


def lambda_star(rows: float, divergence: Divergence, delta: float) -> float:
    alpha, tail = divergence.alpha, np.log(1 / delta)
    return float((2 * tail / (3 * (alpha - 1) ** 2 * divergence.value * rows)) ** (1 / alpha))


@documented("lambda*, at most 1. IS-TR's threshold is 1 / lambda*.")
def optimal_lambda(rows: float, divergence: Divergence | float, *, delta: float = 0.05) -> float:
    """lambda* = (2 t / (3 (alpha - 1)^2 I_alpha n))^(1/alpha), with t = log(1 / delta)."""
    lambda_ = lambda_star(checked("rows", rows), as_divergence(divergence), checked("delta", delta))
    if lambda_ > 1:
        raise InputError(
            f"rows is {rows}, too few for lambda*, which would be {lambda_:.3g} and must be at "
            "most 1. Use more rows or a larger delta, or give lambda_."
        )
    return lambda_


def _minimise(loss: Callable[[float], float], grid: np.ndarray) -> float:
    """The best point of a log-spaced grid, refined between its neighbours."""
    losses = [loss(point) for point in grid]
    best = int(np.argmin(losses))
    bracket = np.log(grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)]])
    found = optimize.minimize_scalar(
        lambda log: loss(np.exp(log)), bounds=bracket, method="bounded", options={"xatol": 1e-3}
    )
    return float(np.exp(found.x) if found.fun < losses[best] else grid[best])


@documented("lambda**, at most 1.")
def tight_lambda(rows: float, divergence: Divergence | float, *, delta: float = 0.05) -> float:
    """lambda**, which minimises a sharper bound that has no bias when the policies are equal.

    With e = (1 - l) I_2 + l, the bound is 2 t / (3 n l) + l sqrt((I_2 - 1) e) + sqrt(2 t e / n).
    """
    divergence = as_divergence(divergence)
    if divergence.alpha != 2:
        raise InputError(f"divergence has alpha {divergence.alpha}; lambda** needs alpha 2.")
    rate, second = np.log(1 / checked("delta", delta)) / checked("rows", rows), divergence.value

    def bound(lambda_: float) -> float:
        moment = (1 - lambda_) * second + lambda_
        bias = lambda_ * np.sqrt(max(second - 1, 0) * moment)
        return 2 * rate / (3 * lambda_) + bias + np.sqrt(2 * rate * moment)

    return _minimise(bound, np.geomspace(1e-12, 1, 121))


def squared_pull(weight: Array, strength: float) -> Array:
    """(h w_h)^2, whose mean rises with h from 0 to the share of weights above 0."""
    pull = harmonic(weight, strength) * strength
    return pull * pull


def solve_lambda(mean_pull: Callable[[float], float], rows: float, delta: float) -> float:
    goal = 2 * np.log(1 / delta) / (3 * np.sqrt(rows))
    ends = np.log([1e-30, 1 - 1e-9])
    if not mean_pull(np.exp(ends[0])) < goal < mean_pull(np.exp(ends[1])):
        raise InputError(
            "weight is above 0 on too few rows to choose lambda from the data at this delta. "
            "Use lambda*, or give lambda_."
        )
    root = optimize.brentq(lambda log: mean_pull(np.exp(log)) - goal, *ends, xtol=1e-8)
    return float(np.exp(root) / rows**0.25)


@documented("A lambda for `is_lambda` or `dr_lambda`.")
def empirical_lambda(weight: Array, *, delta: float = 0.05) -> float:
    """Lambda without I_2: h / n^(1/4), where h^2 mean(w_h^2) = 2 t / (3 sqrt(n))."""
    (weight,) = columns(weight=weight)
    delta = checked("delta", delta)
    return solve_lambda(lambda strength: squared_pull(weight, strength).mean(), len(weight), delta)


def shrinkage_loss(weight: np.ndarray, reward: np.ndarray, tau: Array, rows: int = 1) -> Array:
    """What `shrinkage_tau` minimises, over the last axis."""
    shrunk = shrink(weight, tau)
    bias = (reward**2).max(-1) * ((weight - shrunk) ** 2).mean(-1)
    return (shrunk * reward).var(-1) / rows + bias


@documented("A tau for `is_os` or `dr_os`.")
def shrinkage_tau(weight: Array, reward: Array, *, per_row: bool = False) -> float:
    """IS-OS's tau, which minimises var(w_tau r) / n + max(r^2) mean((w - w_tau)^2).

    per_row: Drop the 1 / n, as the poster's table does. The bias then stays as the log grows.
    """
    weight, reward = columns(weight=weight, reward=reward)
    rows = 1 if per_row else len(weight)
    grid = np.geomspace(1e-2, 1e4 * rows * max(weight.max(), 1) ** 2, 10)
    return _minimise(lambda tau: shrinkage_loss(weight, reward, tau, rows), grid)
