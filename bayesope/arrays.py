"""Array helpers for every stage: sums by index, padding and correlated normal draws."""

import math
from typing import Any

import numpy as np
from scipy import sparse

Array = Any  # NumPy outside a compiled function, JAX inside
TINY = 1e-30


def summing(index: np.ndarray, size: int, where: np.ndarray | None = None) -> sparse.csr_array:
    """The matrix (size, item) that adds up the items, or those in a mask, by their index."""
    item = np.arange(len(index)) if where is None else np.flatnonzero(where)
    ones = np.ones(len(item), np.float32)  # a product keeps the precision of its other factor
    return sparse.csr_array((ones, (index[item], item)), shape=(size, len(index)))


def take(values: Array, index: Array) -> Array:
    """Without JAX's checks of the bounds, which are a third of a gradient's cost."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_up(values: Array, index: Array, size: int) -> Array:
    slots = values.__array_namespace__().zeros(size).at[index]
    return slots.add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row of small integers first stands, and each row's number among them."""
    place = np.zeros(len(table), np.int64)
    first = np.zeros(min(len(table), 1), np.int64)
    for column in table.T + 1:
        key = place * (column.max(initial=0) + 1) + column
        _, first, place = np.unique(key, return_index=True, return_inverse=True)
    return first, place


def bucket(size: int, least: int, steps: int = 1) -> int:
    """The next size up in a ladder that doubles every `steps` rungs."""
    rung = math.ceil(steps * math.log2(max(size, least) / least))
    return 4 * math.ceil(least * 2 ** (rung / steps) / 4)


def pad(values: np.ndarray, size: int, fill: float = 0) -> np.ndarray:
    """Lengthen the first axis."""
    widths = [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, widths, constant_values=fill)


def normals(covariance: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draws (policy, *shape) with mean 0 and that covariance between policies."""
    normal = rng.standard_normal((len(covariance), *shape))
    return np.tensordot(matrix_root(covariance), normal, 1)


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root, which gives equal policies equal noise."""
    values, vectors = np.linalg.eigh(covariance)
    values = np.where(values > 1e-12 * values[..., -1:], values, 0).clip(0)
    return np.asarray((vectors * np.sqrt(values)[..., None, :]) @ np.swapaxes(vectors, -1, -2))


def correlation(covariance: np.ndarray) -> np.ndarray:
    length = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    return np.where(np.eye(len(length)), 1.0, (covariance / length / length[:, None]).clip(-1, 1))
