"""The default model against its twin in models/, which states every latent variable."""

from functools import cache, partial

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import special, stats

from bayesope.sampling.settings import SamplerSettings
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
# 99 draws, so that there are 100 ranks.
ONE_CHAIN = SamplerSettings(num_chains=1, num_warmup=80, num_samples=99, thinning=2, retries=0)
IN_NUMPY = {
    dist.MultinomialProbs: lambda rng, law, _: rng.multinomial(law.total_count, law.probs),
    dist.Normal: lambda rng, law, shape: rng.normal(law.loc, law.scale, shape),
    dist.LogNormal: lambda rng, law, shape: rng.lognormal(law.loc, law.scale, shape),
    dist.StudentT: lambda rng, law, _: law.loc + law.scale * rng.standard_t(law.df),
    dist.Gamma: lambda rng, law, shape: rng.gamma(law.concentration, 1 / law.rate, shape),
    dist.Poisson: lambda rng, law, _: rng.poisson(law.rate),
}


@cache
def simulate(seed):
    """Every site of the twin, from its prior. In NumPy, as JAX's samplers compile slowly."""
    rng = np.random.default_rng(seed)

    def draw(site):
        if site["type"] != "sample":
            return None
        law, shape = site["fn"], site["fn"].shape()
        law = law.base_dist if isinstance(law, dist.ExpandedDistribution) else law
        if isinstance(law, dist.Dirichlet):
            return np.apply_along_axis(rng.dirichlet, -1, np.broadcast_to(law.concentration, shape))
        return IN_NUMPY[type(law)](rng, law, shape)

    with jax.enable_x64(True):
        trace = handlers.trace(handlers.substitute(ranks.TWIN, substitute_fn=draw)).get_trace()
    return {name: np.asarray(site["value"]) for name, site in trace.items()}


@jax.jit
def fast_form(problem, sites):
    """Its log density and its hidden scale."""
    density, trace = problem.run(sites)
    return density, trace["hidden_scale"]["value"]


def both_forms(sites):
    """The fast form's likelihood and hidden scale, and the twin's trace, at its confusions."""
    cells = ranks.cells_of(sites)
    mode = Estimate(sites["apparent"], sites["apparent"], sites["confusion"], None, None)
    reading = Reading(mode, Agreement(DISAGREEMENT, 0, 1), hidden_error(cells, mode, PRIORS))
    patterns = pool_cells(cells, mode.confusion, reading.hidden, reading.hidden.believed).patterns
    problem = Problem(patterns, prior_for(reading, PRIORS, None), *np.ones((2, INTENTS)))
    rows = cells.source_count.sum(), cells.target_count.sum()
    twin = partial(drifting_traffic, PRIORS, INTENTS, MAPPERS, rows, DISAGREEMENT)
    with jax.enable_x64(True):
        density, scale = fast_form(problem, {name: sites[name] for name in SAMPLED})
        drawn = {name: x for name, x in sites.items() if name not in ("hidden_scale",)}
        trace = handlers.trace(handlers.substitute(twin, drawn)).get_trace()
        prior = sum(float(trace[name]["fn"].log_prob(sites[name]).sum()) for name in SAMPLED)
    return float(density) - prior, float(scale), trace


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
    sites = simulate(seed)
    sites = sites | {"firmness": np.array(1e12), "source_rows": (sites["source_rows"] + 1) * 10**9}
    likelihood, scale, trace = both_forms(sites)
    weights = np.asarray(trace["split"]["fn"].concentration)
    exact = integrated(trace, (weights / weights.sum(1, keepdims=True))[None]).sum()
    assert likelihood == pytest.approx(exact, abs=27 * 2e-4)  # Stirling's series, in each cell
    assert scale == pytest.approx(trace["hidden_scale"]["value"])


def test_two_moments_stand_in_for_uncertain_splits():
    rng, gaps = np.random.default_rng(0), []
    for seed in range(8):
        likelihood, _, trace = both_forms(simulate(seed))
        weights = np.asarray(trace["split"]["fn"].concentration)
        splits = np.stack([rng.dirichlet(each, 4_000) for each in weights], 1)
        gaps.append((likelihood - integrated(trace, splits).sum()) / len(weights))
    assert np.abs(gaps).mean() < 0.15  # of about 3.5 for a cell


def test_labels_are_dirichlet_multinomial_and_update_the_split_as_counts():
    rows = np.array([[4.0, 0, 1], [0, 0, 0], [2, 7, 0]])
    shape = np.arange(1, 10.0).reshape(3, 3) / 4
    labels = _labels(rows, np.tile(np.arange(3), (3, 1)))

    @jax.jit
    def observed(shape):
        rate = shape.sum(1, keepdims=True)
        after = _observe("labels", labels, Split(shape / rate, rate), 1.0)
        return labels_log_probability(labels, shape), after.mean

    with jax.enable_x64(True):
        ours, mean = jax.device_get(observed(shape))
    ways = special.gammaln(rows.sum(1) + 1).sum() - special.gammaln(rows + 1).sum()
    exact = stats.dirichlet_multinomial(shape[::2], rows[::2].sum(1)).logpmf(rows[::2]).sum()
    assert ours + ways == pytest.approx(exact, abs=1e-3)
    np.testing.assert_allclose(mean, (shape + rows) / (shape + rows).sum(1, keepdims=True))


@pytest.mark.slow
def test_the_twins_truths_rank_evenly_among_the_shipped_draws():
    runs, found = 30, []
    for sites in map(simulate, range(runs)):
        drawn = ranks.shipped_draws(sites, ONE_CHAIN)
        found.append([(x < sites[name].flat[0]).sum() for name, x in drawn.items()])
    scores = special.ndtri((np.array(found) + 0.5) / 100)
    np.testing.assert_allclose(scores.mean(0), 0, atol=3.5 / np.sqrt(runs))
    np.testing.assert_allclose(scores.std(0), 1, atol=3.5 / np.sqrt(2 * runs))
