"""Run NUTS on the model for dependent mappers, in coordinates where it is nearly round."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.util import log_density
from scipy import optimize

from bayesope.posterior.arrays import Array
from bayesope.posterior.dependent.model import (
    LEAST_NOISE,
    Rates,
    Split,
    dependent_model,
    split_rows,
)
from bayesope.posterior.dependent.patterns import Patterns, num_pairs
from bayesope.posterior.sampling.chains import Chains, Run, sample_until_converged
from bayesope.posterior.sampling.nuts import Plan
from bayesope.posterior.sampling.settings import SamplerSettings

_SCALARS = ("dependence", "shared", "roughness")
_LEAST_CURVATURE = 0.5  # the priors' is about 1
_SQUEEZE = 0.5  # of the tail towards a target share of 0
# The target's prior is never sparser than Jeffreys': one intent's leaks would explain all the rest.
_EVENNESS_LIMITS = (0.5, 2.0)
_BLUR = 0.6  # the independent model's shares are more even than the true ones
_REACH = 5.0  # of a tree, in posterior standard deviations
_CHUNK = 50  # draws in one compiled call


class Problem(NamedTuple):
    patterns: Patterns
    rates: Rates
    evenness: float
    guess: Array  # (intent,) of the target shares
    error: Array  # (intent,) and of their standard errors
    labelled: tuple[None, ...]  # empty without labels; part of the compiled function's type

    def sites(self, position: Array) -> dict[str, Array]:
        intents = len(self.guess)
        leak, pair = jnp.split(position[len(_SCALARS) : -intents], [intents])
        scalars = dict(zip(_SCALARS, position, strict=False))
        mass = jnp.exp(self._log_mass(position[-intents:]))
        return {**scalars, "leak": leak, "pair": pair, "target_mass": mass}

    def _log_mass(self, position: Array) -> Array:
        """Linear in the share where rows pin it down, and a squeezed logarithm near 0."""
        distance = self.guess / self.error + position
        squeeze = _SQUEEZE * jax.nn.softplus(-distance) ** 2
        return jnp.log(self.error * jax.nn.softplus(distance)) - squeeze

    def potential(self, position: Array) -> Array:
        target = position[-len(self.guess) :]
        log_mass, slope = jax.jvp(self._log_mass, (target,), (jnp.ones_like(target),))
        arguments = (self.patterns, self.rates, self.evenness, bool(self.labelled))
        density = log_density(dependent_model, arguments, {}, self.sites(position))[0]
        return -density - (log_mass + jnp.log(slope)).sum()


def pose(patterns: Patterns, rates: Rates, target: np.ndarray, source: np.ndarray) -> Problem:
    """`target` and `source` are the independent model's shares."""
    dependence, shared = rates.at(np, 1, 1)
    hidden = dependence * patterns.dependent + shared * patterns.shared
    hidden = hidden / (1 + hidden.sum(1, keepdims=True))
    psi = (target / source)[patterns.intent]
    source_rows, target_rows = patterns.source_rows.sum(), patterns.target_rows.sum() + 1
    excess = psi - (patterns.believed * psi).sum(1, keepdims=True)
    moved = patterns.source_rows[:, None] / source_rows * hidden * excess
    bias, variance = (
        np.bincount(patterns.intent[:, 0], values.sum(1), len(target))
        for values in (moved, moved**2)
    )
    # Rows that others leak into an intent can explain no more than its own apparent share.
    variance = np.minimum(variance + (bias / 2) ** 2, (target / 2) ** 2)
    variance += (target + 1 / target_rows) / target_rows
    variance += target**2 * (1 / (source * source_rows + 1) + LEAST_NOISE**2)
    labelled = (None,) if patterns.labels.any() else ()
    guess = np.maximum(target - bias / 2, 0)
    return Problem(patterns, rates, _evenness(target), guess, np.sqrt(variance), labelled)


def _evenness(share: np.ndarray) -> float:
    """Near the Dirichlet concentration that makes these shares likeliest (Thom, 1958)."""
    unevenness = -np.log(len(share) * share + 1e-12).mean() + 1e-12
    likeliest = (1 + np.sqrt(1 + 4 * unevenness / 3)) / (4 * unevenness)
    return float(np.clip(_BLUR * likeliest, *_EVENNESS_LIMITS))


_gradient = jax.jit(jax.value_and_grad(Problem.potential, argnums=1))


def _laplace(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The mode, and a root of the inverse curvature around it."""

    def evaluate(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope = jax.device_get(_gradient(problem, position))
        return (value, slope) if np.isfinite(slope).all() else (np.array(np.inf), 0 * position)

    start = np.zeros(len(_SCALARS) + 2 * len(problem.guess) + num_pairs(len(problem.guess)))
    options = {"maxiter": 200, "ftol": 0.0, "gtol": 0.1}
    bounds = [(-8, 8)] * (len(start) - len(problem.guess)) + [(None, None)] * len(problem.guess)
    mode = optimize.minimize(evaluate, start, jac=True, bounds=bounds, options=options).x
    slope = evaluate(mode)[1]
    curvature = np.array([evaluate(mode + step)[1] - slope for step in 1e-3 * np.eye(len(mode))])
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2e-3)
    return mode, vectors / np.sqrt(np.maximum(values, _LEAST_CURVATURE))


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


def run_dependent(
    problem: Problem,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> Run:
    """Its parameters are the problem's positions."""
    progress("Compiling the model for dependent mappers")
    with jax.enable_x64(True):
        posterior = _Posterior(problem, *_laplace(jax.device_put(problem)))
    moving = np.ones(len(posterior.centre), bool)
    chains = Chains(posterior, moving, 1.0, rng.spawn(settings.num_chains))
    plan = Plan(0, False, float(settings.target_accept_prob), int(settings.max_tree_depth), _REACH)
    chains.compile(plan)

    progress("Sampling dependence and shared error")
    positions = chains.warm_up(plan, settings.num_warmup).parameters
    posterior = posterior.refitted(positions)
    points = np.linalg.solve(posterior.root, (positions[:, -1] - posterior.centre).T)
    chains.restart(posterior, list(points.T))
    # The posterior is less round than the independent model's, so steps are more careful.
    plan = plan._replace(target_accept_prob=(1 + plan.target_accept_prob) / 2)
    chains.warm_up(plan, settings.num_warmup // 2)

    def watched(positions: np.ndarray) -> list[np.ndarray]:
        return [positions[..., : len(_SCALARS)], positions[..., -len(problem.guess) :]]

    return sample_until_converged(chains, plan, settings, watched, progress)


@jax.jit
def _splits(problem: Problem, positions: Array) -> Split:
    def one(position: Array) -> Split:
        arguments = (problem.patterns, problem.rates, problem.sites(position))
        return split_rows(*arguments, bool(problem.labelled))[0]

    return jax.vmap(one)(positions)


def splits(problem: Problem, positions: np.ndarray) -> Iterator[Split]:
    """How the patterns split, a block of draws at a time."""
    flat = positions.reshape(-1, positions.shape[-1])
    for start in range(0, len(flat), _CHUNK):
        block = np.take(flat, np.arange(start, start + _CHUNK), axis=0, mode="wrap")
        with jax.enable_x64(True):
            split = jax.device_get(_splits(problem, block))
        yield Split(*(part[: len(flat) - start] for part in split))


def rate_draws(problem: Problem, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dependence and shared error (chain, draw), as odds."""
    scores = (positions[..., _SCALARS.index(name)] for name in ("dependence", "shared"))
    return problem.rates.at(np, *scores)
