"""The independent model with the intent summed out, as a NumPyro model over cells.

models/intent_shift.py states the same model row by row. Here every Dirichlet vector is a set of
gamma masses divided by their total, all in one flat site, and every array is padded to a coarse
size, so that similar tables share one compiled function.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesope.cells.statistics import NOT_RUN, CellStatistics
from bayesope.sampling.arrays import Array, bucket, pad
from bayesope.sampling.indexing import add_up, take
from bayesope.shift.lumping import FreeModel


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


def _product(factors: list[Array]) -> Array:
    return math.prod(factors[1:], start=factors[0])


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
