"""Two helpers for writing a NumPyro model over cells. docs/own-models.md is the guide."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.sampling.arrays import Array
from bayesope.shift.explanations import possible_intents

__all__ = ["observe_cells", "output_log_probability"]


def output_log_probability(cells: CellStatistics, confusion: Array) -> Array:
    """(mapper, cell, intent): log P(the mapper's output | intent), or 0 where it was not run.

    `confusion` is (mapper, intent, label). Sum over the mappers if they are independent.
    """
    given = cells.outputs.T
    picked = jnp.log(jnp.asarray(confusion) + 1e-300)[np.arange(len(given))[:, None], :, given]
    return jnp.where((given == NOT_RUN)[..., None], 0.0, picked)


def observe_cells(
    cells: CellStatistics, source_share: Array, target_share: Array, log_probability: Array
) -> None:
    """Add the likelihood of all tables, given log P(a cell's outputs | intent) as (cell, intent).

    Also records the sites `intent_given_cell` and `cell_probability`.
    """
    allowed = jnp.where(possible_intents(cells), log_probability, -jnp.inf)
    largest = jax.lax.stop_gradient(allowed.max(1, keepdims=True))
    relative = jnp.exp(allowed - largest)
    mixture = jnp.stack([source_share, target_share]) @ relative.T  # (table, cell)
    marginal = jnp.log(mixture) + largest.T
    counts = np.stack([cells.source_count, cells.target_count])
    known = np.flatnonzero(cells.audited != NOT_AUDITED)
    labelled = cells.labelled_count[known] @ log_probability[known, cells.audited[known]]
    numpyro.factor("cells", jnp.sum(counts * marginal) + labelled)
    numpyro.deterministic("intent_given_cell", relative * source_share / mixture[0][:, None])
    numpyro.deterministic("cell_probability", jnp.exp(marginal))
