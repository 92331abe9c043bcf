"""NumPyro's NUTS, compiled once for each density and shape, run in threads until it converges.

`MCMC.run` compiles on every call. Here the data, the coordinates and the run's length are all
arguments of one jitted function, and the chains call it from threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import (
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from bayesope.sampling.arrays import Array
from bayesope.sampling.convergence import MIN_ESS, diagnose
from bayesope.sampling.settings import MAX_TREE_DEPTH, SamplerSettings

CHUNK = 250  # most iterations in one call
STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "step_size", "diverging")


class Density(Protocol):
    """A posterior in coordinates where it is near a standard normal. It must be a JAX pytree."""

    def potential(self, position: Array) -> Array:
        """Minus the log density."""

    def parameters(self, position: Array) -> Array:
        """What is kept of a draw, as a vector of the same length."""


class Chain(NamedTuple):
    position: Array  # (coordinate,)
    step_size: Array


class Plan(NamedTuple):
    iterations: int  # at most CHUNK
    adapt: bool  # the step size
    target_accept_prob: float
    max_tree_depth: int
    reach: float  # trees stop doubling at this length, in posterior standard deviations


@jax.jit
def advance(
    density: Density, chain: Chain, plan: Plan, seed: Array, noise: Array
) -> tuple[Chain, Array, Array]:
    """The chain after the plan's iterations, with each one's parameters and `STATISTICS`.

    `noise` (CHUNK, coordinate) holds the momenta; `seed` (CHUNK, 2) drives the trees.
    """
    begin, leapfrog = velocity_verlet(density.potential, euclidean_kinetic_energy)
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
        begin(chain.position, noise[0]),
        start_tuning(jnp.log(chain.step_size)),
        jnp.zeros_like(noise),
        jnp.zeros((CHUNK, len(STATISTICS))),
    )
    state, tuning, draws, statistics = jax.lax.fori_loop(0, plan.iterations, iterate, first)
    step_size = jnp.where(plan.adapt, jnp.exp(tuning[1]), chain.step_size)
    return Chain(state.z, step_size), draws, statistics


_LONG_REACH = 9.0  # for a posterior that is not near normal: U-turns end these trees


class Run(NamedTuple):
    parameters: np.ndarray  # (chain, draw, coordinate), without the padding
    rows: np.ndarray  # (chain, draw, statistic)

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        """Under ArviZ's names."""
        named = dict(zip(STATISTICS, np.moveaxis(self.rows, -1, 0), strict=True))
        named["n_steps"] = named["n_steps"].astype(int)
        named["diverging"] = named["diverging"].astype(bool)
        return named

    def halved_and_followed_by(self, more: "Run") -> "Run":
        return Run(*(np.hstack([old[:, 1::2], new]) for old, new in zip(self, more, strict=True)))


class Chains:
    """The chains' states. Each has its own random numbers, so threads leave no trace."""

    def __init__(
        self,
        density: Density,
        moving: np.ndarray,
        spread: float,
        streams: list[np.random.Generator],
    ) -> None:
        """`moving` masks the coordinates that are not padding. They start `spread` from 0."""
        self.moving, self.streams = moving, streams
        self.restart(
            density, [spread * each.standard_normal(moving.shape) * moving for each in streams]
        )

    def restart(self, density: Density, positions: list[np.ndarray]) -> None:
        with jax.enable_x64(True):
            self.density = jax.device_put(density)
        self.states = [Chain(position, np.array(0.2)) for position in positions]

    def compile(self, plan: Plan) -> None:
        """Call this before the threads, which would each compile."""
        self._advance(plan._replace(iterations=0), 0)

    def warm_up(self, plan: Plan, iterations: int) -> Run:
        """Tune the step size twice: on the way in, and again where the mass lies."""
        self.sample(plan._replace(adapt=True), 1, iterations // 3)
        run = self.sample(plan._replace(adapt=True), iterations - iterations // 3, 1)
        shared = np.median([state.step_size for state in self.states])
        self.states = [state._replace(step_size=np.array(shared)) for state in self.states]
        return run

    def sample(self, plan: Plan, draws: int, thinning: int) -> Run:
        chains = len(self.states)
        run = Run(
            np.empty((chains, draws, self.moving.sum())), np.empty((chains, draws, len(STATISTICS)))
        )
        diverged = np.zeros((chains, draws * thinning), bool)
        with ThreadPoolExecutor(min(chains, os.cpu_count() or 1)) as pool:
            for done in range(0, draws * thinning, CHUNK):
                iteration = np.arange(done, min(done + CHUNK, draws * thinning))
                kept = np.flatnonzero((iteration + 1) % thinning == 0)
                places = iteration[kept] // thinning
                step = partial(self._advance, plan._replace(iterations=len(iteration)))
                for chain, (drawn, rows) in enumerate(pool.map(step, range(chains))):
                    run.parameters[chain, places] = drawn[np.ix_(kept, self.moving)]
                    run.rows[chain, places] = rows[kept]
                    diverged[chain, iteration] = rows[: len(iteration), -1]
        run.rows[..., -1] = diverged.reshape(chains, draws, thinning).any(-1)
        return run

    def _advance(self, plan: Plan, chain: int) -> tuple[np.ndarray, np.ndarray]:
        stream = self.streams[chain]
        seeds = stream.integers(2**32, size=(CHUNK, 2), dtype=np.uint32)
        noise = stream.standard_normal((CHUNK, len(self.moving))) * self.moving
        with jax.enable_x64(True):
            result = advance(self.density, self.states[chain], plan, seeds, noise)
            self.states[chain], drawn, rows = jax.device_get(result)
        return drawn, rows


def sample_until_converged(
    chains: Chains,
    plan: Plan,
    settings: SamplerSettings,
    watched: Callable[[np.ndarray], list[np.ndarray]],
    progress: Callable[[str], None],
) -> Run:
    """Draws from warm chains. `watched` picks what must converge from the parameters."""
    draws, thinning = settings.num_samples, settings.thinning
    run = chains.sample(plan, draws, thinning)
    most_thinning = thinning * 2**settings.retries
    for _ in range(settings.retries):
        found = diagnose(watched(run.parameters), run.statistics)
        if found.ok or (thinning == most_thinning and not found.divergences):
            break
        progress(f"Sampling longer: R-hat {found.r_hat:.3f}, {found.divergences} divergences")
        ess = min(found.ess_bulk, found.ess_tail)
        if ess < MIN_ESS:
            plan = plan._replace(reach=_LONG_REACH)
        if ess < MIN_ESS or not found.divergences:
            thinning = min(thinning * (4 if ess < MIN_ESS / 8 else 2), most_thinning)
        if found.divergences:
            plan = plan._replace(target_accept_prob=1 - (1 - plan.target_accept_prob) / 4)
            chains.warm_up(plan, settings.num_warmup)
        if found.divergences or ess < MIN_ESS / 2:
            run = chains.sample(plan, draws, thinning)
        else:
            run = run.halved_and_followed_by(chains.sample(plan, draws - draws // 2, thinning))
    return run
