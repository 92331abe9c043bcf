"""Two helpers for writing a NumPyro model over cells. docs/own-models.md is the guide."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from bayesope.arrays import Array
from bayesope.shift.latent_class import Likelihood, possible_intents
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

__all__ = ["NOT_AUDITED", "NOT_RUN", "CellStatistics", "observe_cells", "output_log_probability"]


def output_log_probability(cells: CellStatistics, confusion: Array) -> Array:
    """Each mapper's log-likelihood. Sum over the mappers if they are independent.

    Parameters
    ----------
    cells : CellStatistics
        What the model was called with.
    confusion : array (mapper, intent, label)
        P(label | intent), in the order of `cells.mappers`, `cells.intents` and `cells.labels`.

    Returns
    -------
    array (mapper, cell, intent)
        log P(the mapper's output | intent), or 0 where it was not run.
    """
    confusion = jnp.asarray(confusion) + 1e-300
    factors = list(Likelihood(confusion).factors(cells.outputs, log=True))
    return jnp.array(factors).reshape(*cells.outputs.T.shape, confusion.shape[1])


def observe_cells(
    cells: CellStatistics, source_share: Array, target_share: Array, log_probability: Array
) -> None:
    """Add the likelihood of every table, audited rows included, to the NumPyro model.

    Parameters
    ----------
    cells : CellStatistics
        What the model was called with.
    source_share, target_share : array (intent,)
        The intents' shares of the log and of the target.
    log_probability : array (cell, intent)
        log P(all of a cell's outputs | intent).

    Returns
    -------
    None
        It records the sites `intent_given_cell` and `cell_probability`, and the factor `cells`.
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
