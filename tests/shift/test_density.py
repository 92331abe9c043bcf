"""The collapsed model is the row-by-row model, and the coordinates leave it unchanged."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import logsumexp
from numpyro.infer.util import compute_log_probs, log_density
from scipy import stats

from bayesope.arrays import bucket, pad
from bayesope.options.priors import Priors
from bayesope.sampling.nuts import start_at
from bayesope.shift.em import refine
from bayesope.shift.independent_model import (
    IndependentDensity,
    collapsed_model,
    laplace_coordinates,
    model_input,
)
from bayesope.shift.latent_class import Entries
from bayesope.shift.lumping import free_model
from models.intent_shift import intent_shift
from tests.shift.worlds import plain_cells


def prepared(cells):
    model = free_model(cells, Entries.of(cells, Priors()), refine(cells), exact=True)
    return model, model_input(cells, model)


def row_by_row_density(cells, source, target, confusion):
    """The density of the probabilities and the outputs, with each row's intent summed out."""
    tables = {"source": cells.source_count, "target": cells.target_count}
    outputs = tuple(np.repeat(cells.outputs, n.astype(int), axis=0) for n in tables.values())
    rows, half = tuple(map(len, outputs)), np.full(3, 0.5)
    arguments = (half, half, Priors().confusion(cells), rows, outputs)
    values = {"source_share": source, "target_share": target, "confusion": confusion}
    by_intent = []
    for intent in range(3):
        intents = {f"{table}_intent": jnp.full(rows[0], intent) for table in tables}
        sites, _ = compute_log_probs(intent_shift, arguments, {}, values | intents, False)
        rowwise = [site for site in sites if site not in values]
        by_intent.append([sum(sites[s] for s in rowwise if s.startswith(t)) for t in tables])
    return logsumexp(jnp.array(by_intent), axis=0).sum() + sum(sites[s].sum() for s in values)


@pytest.mark.parametrize("sparse", [False, True])
def test_collapsed_density_is_the_row_by_row_density(sparse):
    cells = plain_cells(rows=40)
    model, data = prepared(cells)
    data = model_input(cells, replace(model, exact=not sparse))
    size, simplex = model.free.size, model.free.simplex
    collapsed = jax.jit(lambda x: log_density(collapsed_model, (data,), {}, {"log_mass": x})[0])
    by_rows = jax.jit(lambda *probabilities: row_by_row_density(cells, *probabilities))
    gaps = []
    for mass in np.random.default_rng(0).gamma(2, size=(5, size)):
        totals = np.bincount(simplex, mass)
        probability = mass / totals[simplex]
        # The totals have a law of their own, and the Jacobian is the probabilities' product.
        shapes = np.bincount(simplex, model.mass)
        extra = stats.loggamma(shapes).logpdf(np.log(totals)).sum() + np.log(probability).sum()
        with jax.enable_x64(True):
            ours = float(collapsed(pad(np.log(mass), len(data.concentration))))
            gaps.append(ours - extra - float(by_rows(*model.entries.split(probability))))
    assert np.ptp(gaps) < 1e-8


def test_the_jacobian_of_the_coordinates_is_right():
    model, data = prepared(plain_cells(rows=100))
    size = model.free.size
    coordinates = laplace_coordinates(model, len(data.concentration))
    both = jax.jit(lambda z: (coordinates.log_mass(z)[1], jax.jacfwd(coordinates.log_mass)(z)[0]))
    gaps = []
    for position in 2 * np.random.default_rng(0).standard_normal((4, len(data.concentration))):
        with jax.enable_x64(True):
            claimed, jacobian = jax.device_get(both(position))
        gaps.append(claimed - np.linalg.slogdet(jacobian[:size, :size])[1])
    assert np.ptp(gaps) < 1e-8


def test_a_chain_starts_in_place_with_the_potential_and_its_slope():
    model, data = prepared(plain_cells(rows=100))
    density = IndependentDensity(data, laplace_coordinates(model, len(data.concentration)))
    position, direction = np.random.default_rng(0).standard_normal((2, len(data.concentration)))
    with jax.enable_x64(True):
        potential = jax.jit(density.potential)
        before, at, after = (float(potential(position + x * direction)) for x in (-1e-5, 0, 1e-5))
    chain = start_at(density, position)
    np.testing.assert_array_equal(chain.position, position)
    assert chain.potential == pytest.approx(at, rel=1e-12)
    assert chain.slope @ direction == pytest.approx((after - before) / 2e-5, rel=1e-6)
    assert not start_at(density, position - 1e6).slope.any()  # where the density underflows


def test_similar_tables_have_the_same_shapes(awkward):
    tables = [plain_cells(rows=5), plain_cells(rows=10**8), awkward[0]]
    shapes = [jax.tree.map(np.shape, prepared(cells)[1]) for cells in tables]
    assert shapes[0] == shapes[1] == shapes[2]


def test_a_bucket_holds_its_size_with_bounded_waste():
    for size in range(64, 5000, 7):
        assert size <= bucket(size, least=64, steps=2) <= 1.5 * size
