"""NumPyro's NUTS, compiled once for each kind of density and padded shape.

`MCMC.run` compiles on every call. Here the data, the coordinates and the run's length are all
arguments of one jitted function, and the chains call it from threads.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import (
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from bayesope.posterior.arrays import Array
from bayesope.posterior.sampling.settings import MAX_TREE_DEPTH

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
