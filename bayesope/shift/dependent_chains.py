"""Run NUTS on the default model, in coordinates where it is nearly round."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.util import log_density
from scipy import optimize

from bayesope.sampling.arrays import Array
from bayesope.sampling.convergence import Run, sample_until_converged
from bayesope.sampling.nuts import Chains
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.dependent_model import PRIOR_ROWS, Prior, default_model
from bayesope.shift.patterns import Patterns

_LEAST_CURVATURE = 0.5  # the priors' is about 1
_SQUEEZE = 0.5  # of the tail towards a target share of 0
_REACH = 5.0  # of a tree, in posterior standard deviations
_CHUNK = 100  # draws in one compiled call

Sites = dict[str, Any]


class Problem(NamedTuple):
    """A position holds scores for the log-normal sites, the hardness, the leaks and the target."""

    patterns: Patterns
    prior: Prior
    guess: Array  # (intent,) of the target shares
    error: Array  # (intent,) and of their standard errors

    @property
    def size(self) -> int:
        return len(self.prior.log_normal) + 1 + 2 * len(self.guess)

    def sites(self, position: Array) -> Sites:
        """Each value is an increasing function of one coordinate."""
        prior = self.prior
        scores, (leak, target) = position, jnp.split(position[len(prior.log_normal) + 1 :], 2)
        sites = {
            name: median * jnp.exp(spread * scores[at])
            for at, (name, (median, spread)) in enumerate(sorted(prior.log_normal.items()), 1)
        }
        # Linear in the share where rows pin it down, and a squeezed logarithm near 0.
        distance = self.guess / self.error + target
        squeeze = jnp.exp(-_SQUEEZE * jax.nn.softplus(-distance) ** 2)
        return sites | {
            "hardness": prior.hardness * scores[0],
            "leak": prior.leak_spread * leak,
            "target_mass": self.error * jax.nn.softplus(distance) * squeeze,
        }

    def run(self, sites: Sites) -> tuple[Array, Sites]:
        """The log density, and the model's trace."""
        return log_density(default_model, (self.patterns, self.prior, len(self.guess)), {}, sites)

    def potential(self, position: Array) -> Array:
        sites, slopes = jax.jvp(self.sites, (position,), (jnp.ones_like(position),))
        return -self.run(sites)[0] - jnp.log(jnp.hstack(list(slopes.values()))).sum()


class Peak(NamedTuple):
    problem: Problem
    position: np.ndarray
    root: np.ndarray  # of the inverse curvature
    log_evidence: float


def pose(patterns: Patterns, prior: Prior, typical: np.ndarray) -> Problem:
    """Coordinates from a rough fit of the target, at `typical` splits (pattern, intent)."""
    logged = patterns.real * (patterns.source_rows + PRIOR_ROWS)
    joint = logged[:, None] / logged.sum() * typical
    source, used = joint.sum(0), patterns.real & ~patterns.apart
    given, seen, rows = joint[used] / source, patterns.target_rows[used], patterns.target_rows.sum()
    target = source
    for _ in range(30):  # EM
        dealt = target * ((seen / (given @ target)) @ given)
        target = (dealt + PRIOR_ROWS) / (rows * given.sum(0) + PRIOR_ROWS * len(source))
    expected, psi = given @ target, target / source
    misfit = np.median((seen / (rows + 1) - expected) ** 2 / expected) if rows else 1.0
    # Half of the rows that are not the leader's may be in doubt.
    strays = expected - joint[used].sum(1) * psi[patterns.intent[used, 0]]
    variance = expected * (1 / (rows + 1) + 2 * misfit) + expected**2 / logged[used] + strays**2 / 4
    precision = (1 / variance) @ given**2 + len(source)
    return Problem(patterns, prior, target, precision**-0.5)


def find_peak(problem: Problem) -> Peak:
    intents, start = len(problem.guess), np.zeros(problem.size)
    options = {"maxiter": 200, "ftol": 0.0, "gtol": 0.1}
    bounds = [(-8, 8)] * (len(start) - intents) + [(None, None)] * intents
    with jax.enable_x64(True):
        placed = jax.device_put(problem)
        mode = optimize.minimize(
            _evaluate, start, (placed,), jac=True, bounds=bounds, options=options
        ).x
        depth, slope = _evaluate(mode, placed)
        curvature = np.array(
            [_evaluate(mode + step, placed)[1] - slope for step in 1e-3 * np.eye(len(mode))]
        )
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2e-3)
    values = np.maximum(values, _LEAST_CURVATURE)
    return Peak(problem, mode, vectors / np.sqrt(values), float(-depth - np.log(values).sum() / 2))


def run_dependent(
    peak: Peak,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> Run:
    """Its parameters are the problem's positions."""
    posterior = _Posterior(peak.problem, peak.position, peak.root)
    moving = np.ones(len(posterior.centre), bool)
    chains = Chains(posterior, moving, 1.0, _REACH, settings, rng)
    progress("Sampling dependence, shared error and drift")
    positions = chains.warm_up(settings.target_accept_prob, settings.num_warmup).parameters
    posterior = posterior.refitted(positions)
    points = np.linalg.solve(posterior.root, (positions[:, -1] - posterior.centre).T)
    chains.restart(posterior, list(points.T))
    # The posterior is less round than the independent model's, so steps are more careful.
    settings = replace(settings, target_accept_prob=(1 + float(settings.target_accept_prob)) / 2)
    chains.warm_up(settings.target_accept_prob, settings.num_warmup // 2)
    return sample_until_converged(chains, settings, lambda drawn: [drawn], progress)


def traces(problem: Problem, positions: np.ndarray) -> Iterator[Sites]:
    """The model's sites, with the deterministic ones, a block of draws at a time."""
    flat = positions.reshape(-1, positions.shape[-1])
    for start in range(0, len(flat), _CHUNK):
        block = np.take(flat, np.arange(start, start + _CHUNK), axis=0, mode="wrap")
        with jax.enable_x64(True):
            drawn = jax.device_get(_traced(problem, block))
        yield jax.tree.map(itemgetter(slice(len(flat) - start)), drawn)


class _Posterior(NamedTuple):
    """The problem's position is centre + root @ point."""

    problem: Problem
    centre: Array
    root: Array

    def potential(self, point: Array) -> Array:
        return self.problem.potential(self.parameters(point))

    def parameters(self, point: Array) -> Array:
        return self.centre + self.root @ point

    def refitted(self, positions: np.ndarray) -> "_Posterior":
        """With coordinates from draws (chain, draw, coordinate), shrunk towards these ones."""
        flat = positions.reshape(-1, len(self.centre))
        trust = len(flat) / (len(flat) + 3 * len(self.centre))
        covariance = trust * np.cov(flat.T) + (1 - trust) * self.root @ self.root.T
        return _Posterior(self.problem, flat.mean(0), np.linalg.cholesky(covariance))


_gradient = jax.jit(jax.value_and_grad(Problem.potential, argnums=1))


def _evaluate(position: np.ndarray, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    value, slope = jax.device_get(_gradient(problem, position))
    return (value, slope) if np.isfinite(slope).all() else (np.array(np.inf), 0 * position)


@jax.jit
def _traced(problem: Problem, positions: Array) -> Sites:
    def one(position: Array) -> Sites:
        trace = problem.run(problem.sites(position))[1]
        return {name: site["value"] for name, site in trace.items() if not site.get("is_observed")}

    return jax.vmap(one)(positions)
