"""Indexing without JAX's checks of the bounds, which are a third of a gradient's cost."""

import jax.numpy as jnp

from bayesope.sampling.arrays import Array


def take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_up(values: Array, index: Array, size: int) -> Array:
    slots = jnp.zeros(size).at[index]
    return slots.add(values, mode="promise_in_bounds", wrap_negative_indices=False)
