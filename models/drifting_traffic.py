"""The default model on one page: mappers that fail together, on traffic that drifts.

This is the model to read and to simulate from. It lists every combination of outputs, so it suits a
few intents and mappers. `bayesope` fixes the confusions at their mode, pools rare combinations and
integrates `split` and `mass` out; experiments/calibration/README.md compares the two.

`python -m models.drifting_traffic` simulates two small tables from the prior.
"""

from itertools import product

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.nn import softmax

from bayesope import Priors


def drifting_traffic(
    priors: Priors,
    intents: int,
    mappers: int,
    rows: tuple[float, float],  # in the log, and expected in the target
    disagreement: float,  # of two mappers on a row, which sets the prior of shared error
    counts: tuple[Array | None, Array | None] = (None, None),  # each (cell,)
) -> None:
    def log_normal(name: str, median: float, spread: float) -> Array:
        return jnp.asarray(numpyro.sample(name, dist.LogNormal(np.log(median), spread)))

    def sample(name: str, distribution: dist.Distribution, obs: Array | None = None) -> Array:
        return jnp.asarray(numpyro.sample(name, distribution, obs=obs))

    outputs = np.array(list(product(range(intents), repeat=mappers)))  # (cell, mapper)
    right, wrong = np.eye(intents), 1 - np.eye(intents)

    # What the mappers say in the log: independent labels of the intent that a row appears to have.
    apparent = sample("apparent", dist.Dirichlet(jnp.full(intents, priors.source_share)))
    weights = priors.right_label * right + priors.wrong_labels / max(intents - 1, 2) * wrong
    confusion = sample("confusion", dist.Dirichlet(weights).expand([mappers, intents]))
    likelihood = confusion[np.arange(mappers), :, outputs].prod(1)  # (cell, intent)
    cell_share = likelihood @ apparent
    logged = sample("source_rows", dist.Multinomial(int(rows[0]), cell_share), counts[0])
    believed = likelihood * apparent / cell_share[:, None]
    leader = likelihood.argmax(1)
    dissent = (outputs != leader[:, None]).mean(1)

    # Its real intent may be another: a dissenter's (dependence), or one that all mappers missed.
    seen = apparent[:, None] * wrong * (confusion.mean(0) + confusion.mean(0).T)
    even = apparent[:, None] * wrong
    leaks = (1 - priors.evenly) * seen / seen.sum() + priors.evenly * even / even.sum()
    usual = ((confusion * wrong).sum(2) @ apparent)[:, None, None] * leaks / apparent[:, None]
    smooth = confusion + priors.evenly * (usual - confusion * wrong)
    evidence = jnp.log(smooth[np.arange(mappers), :, outputs]).mean(1)
    rivals = (
        softmax(jnp.log(apparent) + priors.worth * evidence)
        * (1 - jnp.eye(intents))[believed.argmax(1)]
    )
    rivals *= (dissent > 0)[:, None]
    rivals *= logged @ (dissent > 0) / (logged @ rivals.sum(1))
    dependence = log_normal("dependence", priors.dependence, priors.dependence_spread)
    shared = priors.shared_gain * disagreement * priors.dependence * dependence
    missed = shared * (believed / apparent) @ leaks.T + priors.shared_floor * apparent
    hidden = dependence * rivals + log_normal("shared_factor", 1, priors.shared_spread) * missed
    leak = sample("leak", dist.Normal(0, priors.leak_spread).expand([intents]))
    hidden *= jnp.exp(leak - leak[leader, None] / 2 - 5 / 8 * priors.leak_spread**2)
    misplaced = hidden.sum(1) / (1 + hidden.sum(1))
    usual_split = (believed + hidden) * (1 - misplaced)[:, None]
    firmness = log_normal("firmness", priors.firmness, priors.firmness_spread)
    looseness = misplaced / firmness + 1 / (logged * sum(rows) / rows[0] + 1)
    split = sample("split", dist.Dirichlet(usual_split / looseness[:, None]))
    numpyro.deterministic("source_share", logged @ split / logged.sum())

    # The target has a new mix, is harder or easier throughout, and drifts cell by cell.
    evenness = priors.target_share + log_normal("evenness", priors.target_share, 1)
    mix = sample("target_mass", dist.Gamma(evenness, intents * evenness).expand([intents]))
    part = (logged + 0.5) / (logged + 0.5).sum()
    psi = mix / (part @ usual_split)
    hardness = sample("hardness", dist.StudentT(3, 0, priors.hardness))
    harder = hardness * (dissent - logged @ dissent / logged.sum())
    drift = log_normal("drift", priors.drift, priors.drift_spread)
    expected = part * jnp.exp(harder) * (usual_split @ psi)
    noise = drift**2 / expected + priors.least_noise**2 + 1 / (logged + 0.5)
    mass = sample("mass", dist.Gamma(1 / noise, 1 / noise)) * part * jnp.exp(harder) * (split @ psi)
    today = sample("target_rows", dist.Poisson(rows[1] * mass), counts[1])

    # Inside the cells it drifts too, by a multiple of how badly a pure shift fits between them.
    doubt = looseness * (usual_split @ psi**2 / (usual_split @ psi) ** 2 - 1)
    misfit = jnp.sqrt(drift**2 + expected**2 @ (harder**2 + doubt))
    scale = log_normal("hidden_drift", priors.hidden_drift, priors.hidden_spread) * misfit
    purity = 1 / (1 + (scale / priors.impure_drift) ** 4)
    shifted = split * psi * jnp.maximum(psi / psi[leader, None], 1) ** (purity - 1)
    steadiness = 1 + (today + 0.5) / (today.sum() + 1) / scale**2
    concentration = shifted * (steadiness / shifted.sum(1))[:, None]
    split_today = sample("split_today", dist.Dirichlet(concentration))
    numpyro.deterministic("target_share", today @ split_today / today.sum())
    numpyro.deterministic("hidden_scale", scale)


if __name__ == "__main__":
    simulator = numpyro.handlers.trace(numpyro.handlers.seed(drifting_traffic, 0))
    trace = simulator.get_trace(Priors(), 2, 3, (1_000, 1_000), 0.2)
    for name in ("source_rows", "target_rows", "source_share", "target_share", "drift"):
        print(f"{name:14} {trace[name]['value']}")
