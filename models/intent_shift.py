"""The independent model, row by row, with each row's intent explicit.

This is the model to read. `bayesope` samples the same posterior with the intents summed out over
cells, at a cost that does not grow with the rows; a test shows that the two densities agree.

`python models/intent_shift.py` simulates two small tables from the prior. To fit it as it stands,
install funsor, with which NumPyro enumerates the intents, and hand it to NUTS.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike


def intent_shift(
    source_prior: ArrayLike,  # (intent,) Dirichlet concentrations
    target_prior: ArrayLike,  # (intent,)
    confusion_prior: ArrayLike,  # (mapper, intent, label), heavier on the right label
    rows: tuple[int, int],  # in the source and in the target
    outputs: tuple[ArrayLike | None, ArrayLike | None] = (None, None),  # each (row, mapper)
) -> None:
    source_share = numpyro.sample("source_share", dist.Dirichlet(jnp.asarray(source_prior)))
    target_share = numpyro.sample("target_share", dist.Dirichlet(jnp.asarray(target_prior)))
    numpyro.deterministic("psi", jnp.divide(target_share, source_share))

    # Only the mix of intents shifts: both tables have the same confusion matrices.
    matrices = dist.Dirichlet(jnp.asarray(confusion_prior)).to_event(2)
    confusion = jnp.asarray(numpyro.sample("confusion", matrices))
    table("source", jnp.asarray(source_share), confusion, rows[0], outputs[0])
    table("target", jnp.asarray(target_share), confusion, rows[1], outputs[1])


def table(name: str, share: Array, confusion: Array, rows: int, outputs: ArrayLike | None) -> None:
    """Each row has one intent. Given that, the mappers label it independently."""
    with numpyro.plate(f"{name}_rows", rows):
        intent = numpyro.sample(
            f"{name}_intent", dist.Categorical(share), infer={"enumerate": "parallel"}
        )
        for mapper, matrix in enumerate(confusion):
            given = None if outputs is None else jnp.asarray(outputs)[:, mapper]
            numpyro.sample(f"{name}_mapper_{mapper}", dist.Categorical(matrix[intent]), obs=given)


if __name__ == "__main__":
    prior = jnp.tile(1 + 4 * jnp.eye(3), (3, 1, 1))
    simulator = numpyro.handlers.trace(numpyro.handlers.seed(intent_shift, 0))
    for site in simulator.get_trace(jnp.ones(3), jnp.ones(3), prior, rows=(12, 12)).values():
        if site["type"] != "plate" and site["name"] != "confusion":
            print(f"{site['name']:16} {site['value']}")
