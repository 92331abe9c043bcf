"""NumPyro's NUTS, with the chains in threads.

`MCMC.run`, which `OrdinaryChains` use, compiles on every call. For `Chains` the data, the
coordinates and the run's length are all arguments of one function, compiled once for each shape.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import MCMC, NUTS
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)
from numpyro.infer.util import potential_energy

from bayesope.arrays import Array
from bayesope.options.model import MAX_TREE_DEPTH, SamplerSettings
from bayesope.sampling.convergence import MIN_ESS, Convergence, Run

CHUNK = 250  # most iterations in one call
STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "step_size", "diverging")
_LONG_REACH = 9.0  # for a posterior that is not near normal: U-turns end these trees
_VANISHING = 1e300  # the potential where there is no density, from which any move is accepted

_LEAST_WARMUP = 400  # for `OrdinaryChains`, which have the scales to learn
_JITTER = 0.2  # of their first positions
_FIELDS = {  # NumPyro's names of the statistics, and ArviZ's
    "diverging": "diverging",
    "energy": "energy",
    "accept_prob": "acceptance_rate",
    "num_steps": "n_steps",
    "adapt_state.step_size": "step_size",
}


class Density(Protocol):
    """A posterior in coordinates where it is near a standard normal. It must be a JAX pytree."""

    def potential(self, position: Array) -> Array:
        """Minus the log density."""

    def parameters(self, position: Array) -> Array:
        """What is kept of a draw, as a vector of the same length."""


class Chain(NamedTuple):
    position: Array  # (coordinate,)
    potential: Array
    slope: Array  # (coordinate,) of the potential
    step_size: Array


class Schedule(NamedTuple):
    iterations: int  # at most CHUNK
    adapt: bool  # the step size
    target_accept_prob: float
    max_tree_depth: int
    reach: float  # trees stop doubling at this length, in posterior standard deviations


class Chains:
    """A compiled `Sampler`. Each chain has its own random numbers, so threads leave no trace."""

    def __init__(
        self,
        density: Density,
        moving: np.ndarray,
        spread: float,
        reach: float,
        settings: SamplerSettings,
        rng: np.random.Generator,
    ) -> None:
        """`moving` masks the coordinates that are not padding. They start `spread` from 0."""
        self.moving, self.settings, self.streams = moving, settings, rng.spawn(settings.num_chains)
        accept, depth = float(settings.target_accept_prob), int(settings.max_tree_depth)
        self.plan = Schedule(0, False, accept, depth, reach)
        normals = [stream.standard_normal(moving.shape) for stream in self.streams]
        self.restart(density, [spread * normal * moving for normal in normals])

    def restart(self, density: Density, positions: list[np.ndarray]) -> None:
        with jax.enable_x64(True):
            self.density = jax.device_put(density)
        self.states = [start_at(self.density, position) for position in positions]

    def warm_up(self, accept: float, iterations: int) -> Run:
        """Tune the step size twice: on the way in, and again where the mass lies."""
        self.plan = self.plan._replace(target_accept_prob=float(accept))
        self._sample(1, iterations // 3, adapt=True)
        run = self._sample(iterations - iterations // 3, 1, adapt=True)
        shared = np.median([state.step_size for state in self.states])
        self.states = [state._replace(step_size=np.array(shared)) for state in self.states]
        return run

    def run(self, accept: float, thinning: int, poor: tuple[Run, Convergence] | None) -> Run:
        """The chains must be warm. Of a run that nearly converged, every other draw is kept."""
        draws = self.settings.num_samples
        if poor is None:
            return self._sample(draws, thinning)
        earlier, found = poor
        if found.ess < MIN_ESS:
            self.plan = self.plan._replace(reach=_LONG_REACH)
        if found.divergences:
            self.warm_up(accept, self.settings.num_warmup)
        if found.divergences or found.ess < MIN_ESS / 2:
            return self._sample(draws, thinning)
        more = self._sample(draws - draws // 2, thinning)
        return Run(
            _halved_and(earlier.parameters, more.parameters),
            {name: _halved_and(earlier.statistics[name], x) for name, x in more.statistics.items()},
        )

    def lengthening(self, found: Convergence) -> int:
        if found.divergences and found.ess >= MIN_ESS:
            return 1
        return 4 if found.ess < MIN_ESS / 8 else 2

    def _sample(self, draws: int, thinning: int, adapt: bool = False) -> Run:
        chains = len(self.states)
        parameters = np.empty((chains, draws, self.moving.sum()))
        table = np.empty((chains, draws, len(STATISTICS)))
        diverged = np.zeros((chains, draws * thinning), bool)
        with threads(chains) as pool:
            for done in range(0, draws * thinning, CHUNK):
                iteration = np.arange(done, min(done + CHUNK, draws * thinning))
                kept = np.flatnonzero((iteration + 1) % thinning == 0)
                places = iteration[kept] // thinning
                plan = self.plan._replace(iterations=len(iteration), adapt=adapt)
                advanced = pool.map(partial(self._advance, plan), range(chains))
                for chain, (drawn, rows) in enumerate(advanced):
                    parameters[chain, places] = drawn[np.ix_(kept, self.moving)]
                    table[chain, places] = rows[kept]
                    diverged[chain, iteration] = rows[: len(iteration), -1]
        named: dict[str, Array] = dict(zip(STATISTICS, np.moveaxis(table, -1, 0), strict=True))
        named["n_steps"] = named["n_steps"].astype(int)
        named["diverging"] = diverged.reshape(chains, draws, thinning).any(-1)
        return Run(parameters, named)

    def _advance(self, plan: Schedule, chain: int) -> tuple[np.ndarray, np.ndarray]:
        stream = self.streams[chain]
        seeds = stream.integers(2**32, size=(CHUNK, 2), dtype=np.uint32)
        noise = stream.standard_normal((CHUNK, len(self.moving))) * self.moving
        with jax.enable_x64(True):
            result = advance(self.density, self.states[chain], plan, seeds, noise)
            self.states[chain], drawn, rows = jax.device_get(result)
        return drawn, rows


def start_at(density: Density, position: np.ndarray) -> Chain:
    """A chain there, with the potential and its slope.

    An iteration with a step of length 0 evaluates them, which spares compiling the model again.
    """
    nowhere = Chain(position, np.array(_VANISHING), np.zeros(len(position)), np.array(0.0))
    seeds, noise = np.zeros((CHUNK, 2), np.uint32), np.zeros((CHUNK, len(position)))
    with jax.enable_x64(True):
        chain = advance(density, nowhere, Schedule(1, False, 0.8, 1, 1.0), seeds, noise)[0]
        return jax.device_get(chain)._replace(step_size=np.array(0.2))


@jax.jit
def advance(
    density: Density, chain: Chain, plan: Schedule, seed: Array, noise: Array
) -> tuple[Chain, Array, Array]:
    """The chain after the plan's iterations, with each one's parameters and `STATISTICS`.

    `noise` (CHUNK, coordinate) holds the momenta; `seed` (CHUNK, 2) drives the trees.
    """
    _, leapfrog = velocity_verlet(density.potential, euclidean_kinetic_energy)
    start_tuning, tune = dual_averaging(gamma=0.15)
    unit_mass = jnp.ones_like(chain.position)

    def iterate(index: Array, carry: tuple) -> tuple:
        state, tuning, draws, statistics = carry
        step_size = jnp.where(plan.adapt & (index > 0), jnp.exp(tuning[0]), chain.step_size)
        depth = jnp.clip(jnp.ceil(jnp.log2(plan.reach / step_size)), 1, plan.max_tree_depth)
        tree = build_tree(
            leapfrog,
            euclidean_kinetic_energy,
            state._replace(r=noise[index]),
            unit_mass,
            step_size,
            jax.random.wrap_key_data(seed[index], impl="threefry2x32"),
            max_tree_depth=(depth.astype(int), MAX_TREE_DEPTH),
        )
        state = state._replace(
            z=tree.z_proposal, potential_energy=tree.z_proposal_pe, z_grad=tree.z_proposal_grad
        )
        accepted = tree.sum_accept_probs / tree.num_proposals
        row = (-tree.z_proposal_pe, tree.z_proposal_energy, accepted, tree.num_proposals)
        return (
            state,
            tune(plan.target_accept_prob - accepted, tuning),
            draws.at[index].set(density.parameters(state.z)),
            statistics.at[index].set(jnp.array([*row, step_size, tree.diverging])),
        )

    first = (
        IntegratorState(chain.position, noise[0], chain.potential, chain.slope),
        start_tuning(jnp.log(chain.step_size)),
        jnp.zeros_like(noise),
        jnp.zeros((CHUNK, len(STATISTICS))),
    )
    state, tuning, draws, statistics = jax.lax.fori_loop(0, plan.iterations, iterate, first)
    step_size = jnp.where(plan.adapt, jnp.exp(tuning[1]), chain.step_size)
    return Chain(state.z, state.potential_energy, state.z_grad, step_size), draws, statistics


@dataclass(frozen=True)
class OrdinaryChains:
    """A `Sampler` for any NumPyro model. It learns the scales, and starts afresh on every run."""

    model: Callable[[], Any]
    start: dict[str, Array]  # unconstrained, as the draws are
    settings: SamplerSettings
    rng: np.random.Generator

    def run(self, accept: float, thinning: int, poor: tuple[Run, Convergence] | None) -> Run:
        def chain(seed: Array, position: dict[str, Array]) -> Run:
            potential = partial(potential_energy, self.model, (), {})
            depth, draws = self.settings.max_tree_depth, self.settings.num_samples
            mcmc = MCMC(
                NUTS(potential_fn=potential, target_accept_prob=accept, max_tree_depth=depth),
                num_warmup=max(self.settings.num_warmup, _LEAST_WARMUP),
                num_samples=draws * thinning,
                progress_bar=False,
            )
            mcmc.run(jax.random.key(seed), init_params=position, extra_fields=tuple(_FIELDS))
            drawn = {site: x[thinning - 1 :: thinning] for site, x in mcmc.get_samples().items()}
            fields = mcmc.get_extra_fields()
            windows = {new: fields[old].reshape(-1, thinning) for old, new in _FIELDS.items()}
            kept = {name: window[:, -1] for name, window in windows.items()}
            return Run(drawn, kept | {"diverging": windows["diverging"].any(1)})

        def sampled(first: tuple[Array, dict[str, Array]]) -> Run:
            with jax.enable_x64(True):
                return jax.device_get(compiled(*first))

        firsts = [self._first() for _ in range(self.settings.num_chains)]
        with jax.enable_x64(True):
            compiled = jax.jit(chain).lower(*firsts[0]).compile()
        with threads(len(firsts)) as pool:
            return jax.tree.map(lambda *chains: np.stack(chains), *pool.map(sampled, firsts))

    def lengthening(self, found: Convergence) -> int:
        return 1 if found.divergences else 2

    def _first(self) -> tuple[Array, dict[str, Array]]:
        """A chain's seed and position."""
        seed, normal = self.rng.integers(2**31), self.rng.standard_normal
        return seed, {site: x + _JITTER * normal(x.shape) for site, x in self.start.items()}


def _halved_and(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.hstack([old[:, 1::2], new])


def threads(most: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(most, os.cpu_count() or 1))
