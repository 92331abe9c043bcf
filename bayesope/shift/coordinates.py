"""Coordinates in which the posterior is close to a standard normal.

The square root of a gamma mass has the same curvature whatever its count, and its log handles the
spike at zero that a small concentration makes. So a mass is `unit * softplus(root)^2`: a square
on the right, where a log scale has a wall that makes NUTS diverge, and a log on the left.
The roots are then centred, scaled, and stretched along the directions that the data leave vague.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from bayesope.sampling.arrays import Array, pad
from bayesope.shift.lumping import FreeModel

_RANKS = (24, 192)  # stretched directions; more only where many are vague
_DENSE_UP_TO = 1200  # entries, for a full eigendecomposition
_RIDGE = 0.1  # added precision of a log mass: flat at the mode does not mean flat far off


class Coordinates(NamedTuple):
    log_unit: Array  # (entry,)
    centre: Array  # (entry,) of the root
    scale: Array  # (entry,) 0 for padding, which never moves
    directions: Array  # (direction, entry) orthonormal
    stretch: Array  # (direction,) factor, less one

    def root(self, position: Array) -> Array:
        along = self.directions @ position * self.stretch
        return self.centre + self.scale * (position + along @ self.directions)

    def log_mass(self, position: Array) -> tuple[Array, Array]:
        """The log masses, and the log Jacobian up to a constant."""
        root = self.root(position)
        softplus = jax.nn.softplus(root)
        log_softplus = jnp.log(softplus)
        return self.log_unit + 2 * log_softplus, jnp.sum(root - softplus - log_softplus)


def laplace_coordinates(model: FreeModel, size: int) -> Coordinates:
    """Coordinates from the observed information at the mode, padded to `size` entries."""
    missing, own = _missing_information(model)
    shape = np.maximum(model.mass - own, np.minimum(model.free.concentration, model.mass))
    knee = np.sqrt(model.free.concentration).clip(0.15, 0.7)
    softplus = np.sqrt(shape) / knee
    sigmoid = -np.expm1(-softplus)
    spread = 1 / np.sqrt(shape)  # of a log mass, given the others

    def precision(vectors: np.ndarray) -> np.ndarray:
        vectors = spread[:, None] * vectors.reshape(len(spread), -1)
        return spread[:, None] * ((model.mass + _RIDGE)[:, None] * vectors - missing @ vectors)

    eigenvalues, directions = _extreme_directions(precision, len(spread))
    # A long ridge bends, the sooner the smaller its masses, and a stretch would push off it.
    floor = directions**2 @ np.minimum(spread, 0.4)
    rank = next(rank for rank in _RANKS if rank >= len(eigenvalues))
    return Coordinates(
        pad(np.log(model.mass / softplus**2), size),
        pad(softplus + np.log(sigmoid), size),
        pad(spread * softplus / (2 * sigmoid), size),
        pad(pad(directions.T, size).T, rank),
        pad(np.maximum(np.abs(eigenvalues), floor) ** -0.5 - 1, rank),
    )


def _missing_information(model: FreeModel) -> tuple[LinearOperator, np.ndarray]:
    """What the log masses lose by the intents being unknown (Louis, 1982), and its diagonal."""
    doubtful, simplex = model.doubtful, model.free.simplex
    probability = model.free.normalise(model.mass)
    responsibility, _ = doubtful.weigh(probability)
    each = doubtful.incidence
    place = (doubtful.group, np.arange(len(responsibility)))
    mean = sparse.csr_array((responsibility, place)) @ each
    second = each.T @ sparse.diags_array(responsibility * doubtful.rows[doubtful.group]) @ each
    covariance = second - mean.T @ sparse.diags_array(doubtful.rows.astype(float)) @ mean
    member = sparse.csr_array((np.ones(len(simplex)), (simplex, np.arange(len(simplex)))))

    def times(vectors: np.ndarray) -> np.ndarray:
        column = probability[:, None]
        product = covariance @ (vectors - (member @ (column * vectors))[simplex])
        return product - column * (member @ product)[simplex]

    with_total = member @ covariance
    own = (
        covariance.diagonal()
        - 2 * probability * with_total.multiply(member).sum(0)
        + probability**2 * (with_total @ member.T).diagonal()[simplex]
    )
    return LinearOperator(covariance.shape, times, matmat=times, dtype=float), own


def _extreme_directions(
    precision: Callable[[np.ndarray], np.ndarray], size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues that matter most, and their eigenvectors (direction, entry)."""
    few, many = _RANKS
    if size > _DENSE_UP_TO:
        operator = LinearOperator((size, size), precision, dtype=float)
        values, vectors = eigsh(operator, few, which="SA", v0=np.ones(size), tol=0.05)
        return values, vectors.T
    values, vectors = np.linalg.eigh(precision(np.eye(size)))
    rank = many if np.sum(values < 0.1) > few else few
    chosen = np.argsort(-np.abs(np.log(np.abs(values) + 1e-300)))[:rank]
    return values[chosen], vectors.T[chosen]
