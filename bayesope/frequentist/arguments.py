"""The public functions' arguments: their descriptions, and checks whose messages name them."""

import sys
from functools import partial
from typing import Any

import numpy as np

from bayesope.options import declaration
from bayesope.options.verbs import LAMBDA_RULES
from bayesope.problems import InputError

Array = Any  # of NumPy or JAX; in the unchecked formulas, also a column of a data-frame engine
Rule = float | str  # lambda, or one of `LAMBDA_RULES`

_RANGES = {"delta": (0, 1, "()"), "alpha": (1, 2, "(]"), "lambda_": (0, 1, "[]")}

_SHARED = """
weight: (row,) w = policy / propensity, as from `plain_weights`.
reward: (row,) r, what the logged action earned.
action: (row,) the logged action, numbered from 0.
propensity: (row,) the logging policy's probability of the logged action.
policy: (row, action) the candidate policy's probabilities.
predicted_reward: (row,) a reward model at the logged action. Its residual is e = r - this.
predicted_value: (row,) d, the reward model's mean under the policy.
shift: (row,) a factor for the change in traffic, such as E[psi | cell]; by default 1. It
    multiplies w, before any correction, and d.
threshold: The largest weight that is kept as it is, such as 1 / `optimal_lambda`.
tau: The shrinkage, above 0, as from `shrinkage_tau`. No weight exceeds sqrt(tau) / 2.
lambda_: How far weights are pulled towards 1, from 0 to 1, as from `optimal_lambda`.
s: The order of the power mean of w and 1. -1 is IS-lambda's, 0 gives w^(1 - lambda), and it may
    be infinite. For s < 0 no weight exceeds lambda^(1/s).
rows: n, the number of independent rows.
alpha: The order of I_alpha = E[w^alpha], above 1 and at most 2.
divergence: A `Divergence`, or a number for an exact I_2. An interval estimates I_2 by default.
delta: The risk of a miss: in both tails together for a bound, and in one for a rule for lambda.
reward_range: The least and the greatest reward that are possible.
max_weight: The largest weight that is possible.
max_reward: Every reward lies in [0, max_reward].
cells: The rows of the log and of the target in each cell, as from `tabulate`.
fit: The result of `estimate_spectral`. The paper's theorems need one from three mappers.
psi_error: The largest error in any psi, as from `psi_error_bound` or `bootstrap_psi`.
contexts: (row, feature) what was known before each action.
num_actions: How many actions there are; by default, one more than the largest in `action`.
encoding: That of a text file.
seed: Fixes the random numbers.
"""
documented = partial(declaration.documented, shared=_SHARED)


def is_traced(values: Any) -> bool:
    """Whether JAX is differentiating or compiling through it, so that it has no value to check."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(values, jax.core.Tracer)


def numbers(name: str, values: Any, *, non_negative: bool = False) -> Array:
    """Finite numbers as a float64 array. Traced values pass as they are."""
    if is_traced(values):
        return values
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only ({error}).") from error
    bad = ~np.isfinite(array) | (non_negative & (array < 0))
    if bad.any():
        raise InputError(
            f"{name} must be finite{' and at least 0' if non_negative else ''}, but "
            f"{bad.sum()} of its values are not; the first is {array[bad][0]} at index "
            f"{np.flatnonzero(bad)[0]}."
        )
    return array


def columns(**arrays: Any) -> list[Array]:
    """One number per row in each. `weight` and `shift` cannot be negative; no `shift` means 1."""
    checked = {
        name: numbers(name, values, non_negative=name in ("weight", "shift"))
        for name, values in arrays.items()
        if not (name == "shift" and values is None)
    }
    first = next(iter(checked))
    for name, array in checked.items():
        if array.ndim != 1 or len(array) == 0:
            raise InputError(f"{name} has shape {array.shape}; give one number for each row.")
        if len(array) != len(checked[first]):
            raise InputError(
                f"{name} has {len(array)} rows and {first} has {len(checked[first])}; "
                "they must be the same rows."
            )
    return [checked.get(name, 1.0) for name in arrays]


def within(name: str, value: Any, low: float, high: float, ends: str = "[]") -> Any:
    """A number in the interval, whose `ends` are open or closed as in "(]"."""
    if is_traced(value):
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    if not (above and below):
        raise InputError(
            f"{name} is {value!r}; it must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}."
        )
    return number


def checked(name: str, value: Any) -> Any:
    """A number in the range that `_RANGES` gives its name or, by default, above 0."""
    return within(name, value, *_RANGES.get(name, (0, np.inf, "()")))


def check_rule(lambda_: Rule | None) -> Rule:
    if lambda_ is None:
        return "optimal"
    if not isinstance(lambda_, str):
        return checked("lambda_", lambda_)
    if lambda_ not in LAMBDA_RULES:
        raise InputError(
            f"lambda is {lambda_!r}; give a number in [0, 1] or one of {', '.join(LAMBDA_RULES)}."
        )
    return lambda_


def distributions(name: str, values: Any) -> np.ndarray:
    """(row, action) probabilities."""
    table = numbers(name, values, non_negative=True)
    if table.ndim != 2 or table.size == 0 or np.abs(table.sum(1) - 1).max() > 1e-4:
        raise InputError(f"{name} must be a (row, action) array whose rows each sum to 1.")
    return table


def action_numbers(action: np.ndarray, num_actions: int | None) -> tuple[np.ndarray, int]:
    count = int(action.max()) + 1 if num_actions is None else num_actions
    if (action % 1 != 0).any() or action.min() < 0 or action.max() >= count:
        raise InputError(f"action must hold whole numbers from 0 to {count - 1}.")
    return action.astype(int), count
