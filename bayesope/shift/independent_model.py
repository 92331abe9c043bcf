"""The independent model with the intent summed out, as a NumPyro model over cells.

models/intent_shift.py states the same model row by row. Here every Dirichlet vector is a set of
gamma masses divided by their total, all in one flat site, and every array is padded to a coarse
size, so that similar tables share one compiled function.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import log_density
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from bayesope.arrays import Array, add_up, bucket, pad, take
from bayesope.shift.lumping import FreeModel
from bayesope.statistics import NOT_RUN, CellStatistics

_RANKS = (24, 192)  # stretched directions; more only where many are vague
_DENSE_UP_TO = 1200  # entries, for a full eigendecomposition
_RIDGE = 0.1  # added precision of a log mass: flat at the mode does not mean flat far off


class AllIntents(NamedTuple):
    """The doubtful groups, each open to every intent.

    Groups share work: a *stem* is what all mappers but the last said, an *ending* is a table and
    what the last said, and one matrix product sums over the intents for every stem and ending.
    """

    entry: Array  # (line, intent): one line for each table's shares and for each mapper's output
    stems: Array  # (mapper - 1, stem) lines
    endings: Array  # (2, ending) lines
    place: Array  # (group,) in the flattened (stem, ending) product
    rows: Array  # (group,)

    def log_likelihood(self, probability: Array) -> Array:
        lines = take(probability, self.entry)
        stem, ending = (_product(list(take(lines, part))) for part in (self.stems, self.endings))
        total = take((stem @ ending.T).ravel(), self.place)
        return jnp.sum(self.rows * jnp.log(total + 1e-300))


class PlausibleIntents(NamedTuple):
    """The doubtful groups, each open to a few intents: see `Explanations`."""

    factors: Array  # (1 + mapper, explanation)
    weight: Array  # (explanation,)
    group: Array  # (explanation,)
    rows: Array  # (group,)

    def log_likelihood(self, probability: Array) -> Array:
        weight = self.weight * _product([take(probability, entry) for entry in self.factors])
        total = add_up(weight, self.group, len(self.rows))
        return jnp.sum(self.rows * jnp.log(total + 1e-300))


class ModelInput(NamedTuple):
    concentration: Array  # (entry,) the prior's, plus the rows whose intent is known; 0 if padding
    simplex: Array  # (entry,) padding has the last one
    doubtful_rows: Array  # (simplex,) expected at the mode
    cells: AllIntents | PlausibleIntents


class LogGamma(dist.Distribution):
    """Logs of independent Gamma(concentration, 1) masses; `log_prob` omits the constant."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("concentration",)

    def __init__(self, concentration: Array) -> None:
        self.concentration = concentration
        super().__init__(event_shape=jnp.shape(concentration))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.loggamma(key, self.concentration, sample_shape + self.event_shape)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return jnp.sum(self.concentration * value - jnp.exp(value), axis=-1)


def collapsed_model(data: ModelInput) -> None:
    """Dirichlet shares and confusion rows; each cell is a mixture over the intents."""
    mass = jnp.exp(numpyro.sample("log_mass", LogGamma(data.concentration)))
    total = add_up(mass, data.simplex, len(data.doubtful_rows)) + 1e-300
    # A total is independent of the probabilities, so its law is ours to choose. This one would
    # leave the masses independent if every row's intent were known.
    numpyro.factor("totals", jnp.sum(data.doubtful_rows * jnp.log(total)))
    probability = jnp.append(mass / take(total, data.simplex), jnp.array([0.0, 1.0]))
    numpyro.factor("cells", data.cells.log_likelihood(probability))


class Coordinates(NamedTuple):
    """In which the posterior is close to a standard normal.

    The square root of a gamma mass has the same curvature whatever its count, and its log handles
    the spike at zero that a small concentration makes. So a mass is `unit * softplus(root)^2`: a
    square on the right, where a log scale has a wall that makes NUTS diverge, and a log on the
    left. The roots are centred, scaled, and stretched along the directions that stay vague.
    """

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


class IndependentDensity(NamedTuple):
    """The `Density` that NUTS samples. Its parameters are the log masses."""

    data: ModelInput
    coordinates: Coordinates

    def potential(self, position: Array) -> Array:
        log_mass, log_jacobian = self.coordinates.log_mass(position)
        density = log_density(collapsed_model, (self.data,), {}, {"log_mass": log_mass})[0]
        return -density - log_jacobian

    def parameters(self, position: Array) -> Array:
        return self.coordinates.log_mass(position)[0]


def model_input(cells: CellStatistics, model: FreeModel) -> ModelInput:
    """The free model as padded arrays. Past the entries come a constant 0 and a constant 1."""
    free = model.free
    size = bucket(free.size, least=64, steps=2)
    simplexes = bucket(free.simplex[-1] + 2, least=32)
    return ModelInput(
        pad(free.concentration, size),
        pad(free.simplex, size, simplexes - 1).astype(np.int32),
        pad(np.bincount(free.simplex, model.mass - free.concentration), simplexes),
        _all_intents(cells, model, size) if model.exact else _plausible_intents(model, size),
    )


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


def _all_intents(cells: CellStatistics, model: FreeModel, zero: int) -> AllIntents:
    source, target, confusion = model.entries.split(np.where(model.part > 0, model.owner, zero))
    mappers, intents, labels = confusion.shape
    lines = np.vstack([source, target, confusion.transpose(0, 2, 1).reshape(-1, intents)])
    entry = np.full((bucket(len(lines) + 1, least=32), max(intents + intents % 2, 4)), zero)
    entry[: len(lines), :intents] = lines
    not_run = len(lines)
    entry[not_run] = zero + 1

    doubtful = model.doubtful
    given = cells.outputs[doubtful.cell]
    line = np.where(given == NOT_RUN, not_run, 2 + np.arange(mappers) * labels + given)
    line = pad(line.T, max(mappers, 3), not_run).T
    stems, stem = np.unique(line[:, :-1], axis=0, return_inverse=True)
    endings, ending = np.unique(np.c_[doubtful.table, line[:, -1]], axis=0, return_inverse=True)
    stems = pad(stems, bucket(len(stems), least=32 if intents <= 4 else 128), not_run)
    endings = pad(endings, bucket(len(endings), least=12), not_run)
    groups = bucket(len(doubtful.rows), least=min(12 * len(stems), 1536))
    return AllIntents(
        entry.astype(np.int32),
        stems.T.astype(np.int32),
        endings.T.astype(np.int32),
        pad(stem.ravel() * len(endings) + ending.ravel(), groups).astype(np.int32),
        pad(doubtful.rows.astype(float), groups),
    )


def _plausible_intents(model: FreeModel, zero: int) -> PlausibleIntents:
    doubtful = model.doubtful
    size = bucket(len(doubtful.group), least=1024, steps=2)
    groups = bucket(len(doubtful.rows) + 1, least=512, steps=2)
    factors = np.where(doubtful.factors == doubtful.size, zero + 1, doubtful.factors)
    return PlausibleIntents(
        np.array([pad(column, size, zero + 1) for column in factors.T], np.int32),
        pad(np.exp(doubtful.offset), size),
        pad(doubtful.group, size, groups - 1).astype(np.int32),
        pad(doubtful.rows.astype(float), groups),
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


def _product(factors: list[Array]) -> Array:
    return math.prod(factors[1:], start=factors[0])
