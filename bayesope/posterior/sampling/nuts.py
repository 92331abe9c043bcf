"""NumPyro's NUTS on the collapsed model, compiled once for each padded shape.

`MCMC.run` compiles on every call. Here the data, the coordinates and the run's length are all
arguments of one jitted function, and the chains call it from threads.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import (
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)
from numpyro.infer.util import log_density

from bayesope.posterior.arrays import Array
from bayesope.posterior.independent.coordinates import Coordinates
from bayesope.posterior.independent.model import ModelInput, collapsed_model
from bayesope.posterior.sampling.settings import MAX_TREE_DEPTH

CHUNK = 250  # most iterations in one call
STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "step_size", "diverging")


class Chain(NamedTuple):
    position: Array  # (entry,)
    step_size: Array


class Plan(NamedTuple):
    iterations: int  # at most CHUNK
    adapt: bool  # the step size
    target_accept_prob: float
    max_tree_depth: int
    reach: float  # trees stop doubling at this length, in posterior standard deviations


def potential(data: ModelInput, coordinates: Coordinates, position: Array) -> Array:
    log_mass, log_jacobian = coordinates.log_mass(position)
    return -log_density(collapsed_model, (data,), {}, {"log_mass": log_mass})[0] - log_jacobian


@jax.jit
def advance(
    data: ModelInput, coordinates: Coordinates, chain: Chain, plan: Plan, seed: Array, noise: Array
) -> tuple[Chain, Array, Array]:
    """The chain after the plan's iterations, with each one's log masses and `STATISTICS`.

    `noise` (CHUNK, entry) holds the momenta; `seed` (CHUNK, 2) drives the trees.
    """
    begin, leapfrog = velocity_verlet(
        lambda position: potential(data, coordinates, position), euclidean_kinetic_energy
    )
    start_tuning, tune = dual_averaging(gamma=0.15)
    unit_mass = jnp.ones_like(chain.position)

    def iterate(index: Array, carry: tuple) -> tuple:
        state, tuning, log_masses, statistics = carry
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
            log_masses.at[index].set(coordinates.log_mass(state.z)[0]),
            statistics.at[index].set(jnp.array([*row, step_size, tree.diverging])),
        )

    first = (
        begin(chain.position, noise[0]),
        start_tuning(jnp.log(chain.step_size)),
        jnp.zeros_like(noise),
        jnp.zeros((CHUNK, len(STATISTICS))),
    )
    state, tuning, log_masses, statistics = jax.lax.fori_loop(0, plan.iterations, iterate, first)
    step_size = jnp.where(plan.adapt, jnp.exp(tuning[1]), chain.step_size)
    return Chain(state.z, step_size), log_masses, statistics
