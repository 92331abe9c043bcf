"""A known dependent pair: on some rows one mapper just repeats another, as a distilled model may.

bayesope evaluate log.csv target.csv --model models/dependent_pair.py
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesope.posterior.likelihood import (
    NOT_RUN,
    CellStatistics,
    observe_cells,
    output_log_probability,
)

LEADER, FOLLOWER = 0, 1  # places in `cells.mappers`, which is sorted by name


def model(cells: CellStatistics) -> None:
    intents, labels = len(cells.intents), len(cells.labels)
    shares = dist.Dirichlet(np.ones(intents))
    source_share = numpyro.sample("source_share", shares)
    target_share = numpyro.sample("target_share", shares)
    prior = np.tile(0.5 + 4.5 * np.eye(intents, labels), (len(cells.mappers), 1, 1))
    own = jnp.asarray(numpyro.sample("own_confusion", dist.Dirichlet(prior).to_event(2)))
    copying = numpyro.sample("copying", dist.Beta(2.0, 2.0))

    # Taken alone, the follower has a blend of the two matrices.
    confusion = own.at[FOLLOWER].set(copying * own[LEADER] + (1 - copying) * own[FOLLOWER])
    alone = output_log_probability(cells, numpyro.deterministic("confusion", confusion))

    # Where both ran, its output depends on the leader's.
    led, followed = cells.outputs[:, [LEADER]], cells.outputs[:, [FOLLOWER]]
    by_itself = jnp.exp(output_log_probability(cells, own)[FOLLOWER])
    given_leader = jnp.log(copying * (led == followed) + (1 - copying) * by_itself)
    follower = jnp.where((led != NOT_RUN) & (followed != NOT_RUN), given_leader, alone[FOLLOWER])

    observe_cells(cells, source_share, target_share, alone.at[FOLLOWER].set(follower).sum(0))
