"""Checks on the arguments of the public functions. Every message names the argument."""

import sys
from typing import Any

import numpy as np

from bayesope.problems import InputError

Array = Any  # of NumPy or JAX; in the unchecked formulas, also a column of a data-frame engine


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


def positive(name: str, value: Any) -> Any:
    return within(name, value, 0, np.inf, "()")


def check_delta(delta: float) -> float:
    return within("delta", delta, 0, 1, "()")


def check_alpha(alpha: float) -> float:
    return within("alpha", alpha, 1, 2, "(]")


def check_lambda(lambda_: float) -> float:
    return within("lambda_", lambda_, 0, 1)


def distributions(name: str, values: Any) -> np.ndarray:
    """(row, action) probabilities."""
    table = numbers(name, values, non_negative=True)
    if table.ndim != 2 or table.size == 0 or np.abs(table.sum(1) - 1).max() > 1e-4:
        raise InputError(f"{name} must be a (row, action) array whose rows each sum to 1.")
    return table
