"""Run NUTS on the model for dependent mappers, in coordinates where it is nearly round."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo, log_density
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
from bayesope.posterior.sampling.convergence import MIN_ESS, diagnose
from bayesope.posterior.sampling.settings import SamplerSettings

_SCALARS = ("dependence", "shared", "roughness")
_LEAST_CURVATURE = 0.5  # the priors' is about 1
_SQUEEZE = 0.5  # of the tail towards a target share of 0
_DEPTH = 7  # of a tree
_CHUNK = 50  # iterations or draws in one compiled call


class Problem(NamedTuple):
    patterns: Patterns
    rates: Rates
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
        arguments = (self.patterns, self.rates, bool(self.labelled))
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
    return Problem(patterns, rates, np.maximum(target - bias / 2, 0), np.sqrt(variance), labelled)


_gradient = jax.jit(jax.value_and_grad(Problem.potential, argnums=1))


class _Plan(NamedTuple):
    draws: int
    thinning: int
    adapt: bool  # the step size
    accept: float


class _Chain(NamedTuple):
    centre: Array  # a position is centre + root @ point
    root: Array
    point: Array
    step_size: Array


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


@jax.jit
def _advance(
    problem: Problem, chain: _Chain, adapt: bool, accept: float, key: Array
) -> tuple[_Chain, Array, dict[str, Array]]:
    """The chain after a chunk of iterations, with their positions and statistics."""
    begin, step = hmc(lambda point: problem.potential(chain.centre + chain.root @ point))
    energy, slope = _gradient(problem, chain.centre + chain.root @ chain.point)
    state = begin(
        ParamInfo(chain.point, energy, slope @ chain.root),
        _CHUNK,
        step_size=chain.step_size,
        adapt_mass_matrix=False,
        target_accept_prob=accept,
        max_tree_depth=_DEPTH,
        rng_key=jax.random.wrap_key_data(key, impl="threefry2x32"),
    )

    def iterate(state: Array, _: None) -> tuple[Array, tuple[Array, dict[str, Array]]]:
        state = step(state)
        statistics = {
            "lp": -state.potential_energy,
            "energy": state.energy,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
            "diverging": state.diverging,
        }
        return state, (state.z, statistics)

    state = state._replace(i=jnp.where(adapt, 0, _CHUNK))
    state, (points, statistics) = jax.lax.scan(iterate, state, length=_CHUNK)
    chain = chain._replace(point=state.z, step_size=state.adapt_state.step_size)
    return chain, chain.centre + points @ chain.root.T, statistics


def _walk(
    problem: Problem, plan: _Plan, chain: _Chain, rng: np.random.Generator
) -> tuple[_Chain, np.ndarray, dict[str, np.ndarray]]:
    """One chain's last state, positions and statistics."""
    iterations, chunks = plan.draws * plan.thinning, []
    with jax.enable_x64(True):
        for _ in range(0, iterations, _CHUNK):
            key = rng.integers(2**32, size=2, dtype=np.uint32)
            chain, *chunk = jax.device_get(_advance(problem, chain, plan.adapt, plan.accept, key))
            chunks.append(chunk)
    positions, statistics = jax.tree.map(lambda *parts: np.concatenate(parts)[:iterations], *chunks)
    thinned = {name: row[:: plan.thinning] for name, row in statistics.items()}
    thinned["diverging"] = statistics["diverging"].reshape(-1, plan.thinning).any(1)
    return chain, positions[:: plan.thinning], thinned


def run_dependent(
    problem: Problem,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Positions (chain, draw, coordinate) and the sampler's statistics."""
    progress("Compiling the model for dependent mappers")
    streams = rng.spawn(settings.num_chains)
    with jax.enable_x64(True):
        problem = jax.device_put(problem)
        mode, root = _laplace(problem)
        chains = [
            _Chain(mode, root, each.standard_normal(len(mode)), np.array(0.1)) for each in streams
        ]
        # Before the threads, which would each compile it.
        _advance.lower(problem, chains[0], True, 0.8, np.zeros(2, np.uint32)).compile()

    def run(plan: _Plan) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        with ThreadPoolExecutor(min(len(chains), os.cpu_count() or 1)) as pool:
            results = list(pool.map(partial(_walk, problem, plan), chains, streams))
        chains[:] = [result[0] for result in results]
        return jax.tree.map(lambda *parts: np.stack(parts), *(result[1:] for result in results))

    progress("Sampling dependence and shared error")
    # The posterior is less round than the independent model's, so steps are more careful.
    plan = _Plan(
        settings.num_samples, settings.thinning, False, (1 + settings.target_accept_prob) / 2
    )
    warmup = max(settings.num_warmup // _CHUNK, 1) * _CHUNK
    positions, statistics = run(_Plan(warmup, 1, True, settings.target_accept_prob))
    for attempt in range(settings.retries + 1):
        chains[:] = _refitted(chains, positions[:, positions.shape[1] // 5 :])
        run(plan._replace(draws=_CHUNK, thinning=1, adapt=True))
        step_size = np.array(np.median([chain.step_size for chain in chains]))
        chains[:] = [chain._replace(step_size=step_size) for chain in chains]
        positions, statistics = run(plan)
        watched = [positions[..., : len(_SCALARS)], positions[..., -len(problem.guess) :]]
        convergence = diagnose(watched, statistics)
        if convergence.ok or attempt == settings.retries:
            break
        progress(
            f"Sampling longer: R-hat {convergence.r_hat:.3f}, {convergence.divergences} divergences"
        )
        if convergence.divergences:
            plan = plan._replace(accept=1 - (1 - plan.accept) / 3)
        elif attempt or convergence.ess_bulk > MIN_ESS / 2:
            plan = plan._replace(thinning=2 * plan.thinning)
    return positions, statistics


def _refitted(chains: list[_Chain], positions: np.ndarray) -> list[_Chain]:
    """The chains in coordinates from their own draws, shrunk towards the last coordinates."""
    old = chains[0]
    flat = positions.reshape(-1, len(old.centre))
    trust = len(flat) / (len(flat) + 3 * len(old.centre))
    covariance = trust * np.cov(flat.T) + (1 - trust) * old.root @ old.root.T
    centre, root = flat.mean(0), np.linalg.cholesky(covariance)
    return [
        _Chain(centre, root, np.linalg.solve(root, last - centre), np.array(0.1))
        for last in positions[:, -1]
    ]


@jax.jit
def _splits(problem: Problem, positions: Array) -> Split:
    def one(position: Array) -> Split:
        arguments = (problem.patterns, problem.rates, problem.sites(position))
        return split_rows(*arguments, bool(problem.labelled))._replace(exposure=None)

    return jax.vmap(one)(positions)


def splits(problem: Problem, positions: np.ndarray) -> Iterator[Split]:
    """How the patterns split, a block of draws at a time."""
    flat = positions.reshape(-1, positions.shape[-1])
    for start in range(0, len(flat), _CHUNK):
        block = np.take(flat, np.arange(start, start + _CHUNK), axis=0, mode="wrap")
        with jax.enable_x64(True):
            split = jax.device_get(_splits(problem, block))
        yield Split(*(part[: len(flat) - start] for part in split[:3]))


def rate_draws(problem: Problem, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dependence and shared error (chain, draw), as odds."""
    scores = (positions[..., _SCALARS.index(name)] for name in ("dependence", "shared"))
    return problem.rates.at(np, *scores)
