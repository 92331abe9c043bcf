"""The default model against its twin in models/, which states every latent variable."""

from functools import partial

import jax
import numpy as np
import numpyro
import pytest
from scipy import special, stats

from bayesope.shift.agreement import Agreement, Reading, hidden_error
from bayesope.shift.dependent import Problem, prior_for
from bayesope.shift.dependent_model import Split, _observe, labels_log_probability
from bayesope.shift.patterns import _labels, pool_cells
from bayesope.shift.start import Estimate
from experiments.calibration import ranks
from experiments.calibration.ranks import DISAGREEMENT, INTENTS, MAPPERS, PRIORS
from models.drifting_traffic import drifting_traffic

SAMPLED = (
    *("dependence", "shared_factor", "firmness", "leak", "evenness", "target_mass"),
    *("hardness", "drift", "hidden_drift"),
)


def both_forms(sites):
    """The fast form's density and trace, and the twin's trace, at the twin's confusions."""
    cells = ranks.cells_of(sites)
    mode = Estimate(sites["apparent"], sites["apparent"], sites["confusion"], None, None)
    reading = Reading(mode, Agreement(DISAGREEMENT, 0, 1), hidden_error(cells, mode, PRIORS))
    patterns = pool_cells(cells, mode.confusion, reading.hidden, reading.hidden.believed).patterns
    problem = Problem(patterns, prior_for(reading, PRIORS, None), *np.ones((2, INTENTS)))
    rows = cells.source_count.sum(), cells.target_count.sum()
    twin = partial(drifting_traffic, PRIORS, INTENTS, MAPPERS, rows, DISAGREEMENT)
    with jax.enable_x64(True):
        density, fast = problem.run({name: sites[name] for name in SAMPLED})
        drawn = {name: x for name, x in sites.items() if name not in ("hidden_scale",)}
        trace = numpyro.handlers.trace(numpyro.handlers.substitute(twin, drawn)).get_trace()
        prior = sum(float(trace[name]["fn"].log_prob(sites[name]).sum()) for name in SAMPLED)
    return float(density) - prior, fast, trace


def integrated(trace, splits):
    """The twin's log probability of each cell's target rows, with `mass` integrated out in closed
    form and `split` over the given draws (draw, cell, intent)."""
    value = {name: np.asarray(site["value"]) for name, site in trace.items()}
    weights, shape = (np.asarray(trace[name]["fn"].concentration) for name in ("split", "mass"))
    part = (value["source_rows"] + 0.5) / (value["source_rows"] + 0.5).sum()
    psi = value["target_mass"] / (part @ (weights / weights.sum(1, keepdims=True)))
    rate = np.asarray(trace["target_rows"]["fn"].rate) / value["mass"] / (value["split"] @ psi)
    each = stats.nbinom(shape, shape / (shape + rate * (splits @ psi))).logpmf(value["target_rows"])
    return special.logsumexp(each, axis=0) - np.log(len(splits))


@pytest.mark.parametrize("seed", range(3))
def test_the_densities_are_equal_where_the_splits_are_certain(seed):
    sites = ranks.simulate(seed)
    sites |= {"firmness": np.array(1e12), "source_rows": (sites["source_rows"] + 1) * 10**9}
    likelihood, fast, trace = both_forms(sites)
    weights = np.asarray(trace["split"]["fn"].concentration)
    exact = integrated(trace, (weights / weights.sum(1, keepdims=True))[None]).sum()
    assert likelihood == pytest.approx(exact, abs=27 * 2e-4)  # Stirling's series, in each cell
    assert float(fast["hidden_scale"]["value"]) == pytest.approx(trace["hidden_scale"]["value"])


def test_two_moments_stand_in_for_uncertain_splits():
    rng, gaps = np.random.default_rng(0), []
    for seed in range(8):
        likelihood, _, trace = both_forms(ranks.simulate(seed))
        weights = np.asarray(trace["split"]["fn"].concentration)
        splits = np.stack([rng.dirichlet(each, 4_000) for each in weights], 1)
        gaps.append((likelihood - integrated(trace, splits).sum()) / len(weights))
    assert np.abs(gaps).mean() < 0.15  # of about 3.5 for a cell


def test_labels_are_dirichlet_multinomial_and_update_the_split_as_counts():
    rows, shape = (
        np.array([[4.0, 0, 1], [0, 0, 0], [2, 7, 0]]),
        np.arange(1, 10.0).reshape(3, 3) / 4,
    )
    labels = _labels(rows, np.tile(np.arange(3), (3, 1)))
    with jax.enable_x64(True):
        ours = float(labels_log_probability(labels, jax.numpy.asarray(shape)))
        after = _observe(
            "labels",
            labels,
            Split(*map(jax.numpy.asarray, (shape, shape.sum(1, keepdims=True)))),
            1.0,
        )
        mean = np.asarray(after.shape / after.rate)
    ways = special.gammaln(rows.sum(1) + 1).sum() - special.gammaln(rows + 1).sum()
    exact = stats.dirichlet_multinomial(shape[::2], rows[::2].sum(1)).logpmf(rows[::2]).sum()
    assert ours + ways == pytest.approx(exact, abs=1e-3)
    np.testing.assert_allclose(mean, (shape + rows) / (shape + rows).sum(1, keepdims=True))


def test_the_twins_truths_rank_evenly_among_the_shipped_draws():
    runs = 30
    found = np.array([list(ranks.ranks(seed).values()) for seed in range(runs)])
    scores = special.ndtri((found + 0.5) / 100)
    np.testing.assert_allclose(scores.mean(0), 0, atol=3.5 / np.sqrt(runs))
    np.testing.assert_allclose(scores.std(0), 1, atol=3.5 / np.sqrt(2 * runs))
