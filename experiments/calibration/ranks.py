"""Hold the shipped default to its twin, models/drifting_traffic.py, on tables that the twin draws.

`ranks` is simulation-based calibration (Talts and others, 2018): if the two are one model, the
twin's truths have uniform ranks among the shipped draws. `match` runs NUTS on the twin itself,
with the confusions and every split free, and compares the two posteriors.
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy import special
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_value
from numpyro.infer.reparam import Reparam

from bayesope import Priors, SamplerSettings
from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.shift.agreement import Agreement, read_cells
from bayesope.shift.dependent import sample_dependent
from experiments.datasets import CACHE
from experiments.journal import resume
from experiments.markdown import markdown
from experiments.shift.ranks import SETTINGS, uniformity
from models.drifting_traffic import drifting_traffic

INTENTS, MAPPERS, ROWS, DISAGREEMENT = 3, 3, 3_000, 0.25
# Intents and mappers that the log can tell apart, as the first stage needs; and no default label.
PRIORS = Priors(source_share=5, right_label=40, wrong_labels=7, fallback=1e-100)
QUANTITIES = ("source_share", "target_share", "dependence", "drift", "hardness", "hidden_scale")
TWIN = partial(drifting_traffic, PRIORS, INTENTS, MAPPERS, (ROWS, ROWS), DISAGREEMENT)


@jax.jit
def _simulated(key: jax.Array) -> dict[str, jax.Array]:
    trace = numpyro.handlers.trace(numpyro.handlers.seed(TWIN, key)).get_trace()
    return {name: site["value"] for name, site in trace.items()}


def simulate(seed: int) -> dict[str, np.ndarray]:
    """Every site of the twin, drawn from its prior."""
    with jax.enable_x64(True):
        return dict(jax.device_get(_simulated(jax.random.key(seed))))


def cells_of(sites: dict[str, np.ndarray]) -> CellStatistics:
    outputs = np.array(list(product(range(INTENTS), repeat=MAPPERS)))
    names, mappers = tuple("xyz"), tuple("abc")
    source, target = (sites[name].astype(float) for name in ("source_rows", "target_rows"))
    audited = np.full(len(outputs), NOT_AUDITED)
    return CellStatistics(names, mappers, names, outputs, audited, source, target, 0 * source)


def shipped_draws(sites: dict[str, np.ndarray], settings: SamplerSettings) -> dict[str, np.ndarray]:
    """Under the twin's prior, which takes the disagreement as given and dependence as showing."""
    cells, rng = cells_of(sites), np.random.default_rng(0)
    reading = replace(read_cells(cells, None, PRIORS, rng), agreement=Agreement(DISAGREEMENT, 0, 1))
    shift = sample_dependent(cells, reading, PRIORS, None, settings, rng, lambda message: None)
    drawn = shift.parameters | {x: getattr(shift, x) for x in ("source_share", "target_share")}
    return {name: _first(np.concatenate(drawn[name])) for name in QUANTITIES}


class _Standardised(Reparam):
    """A Dirichlet or gamma site from standardised logs of gamma variables, with the same density.

    On the sites as written NUTS hardly moves, since their spread depends on the other sites.
    """

    def __call__(self, name: str, fn: Any, obs: Any) -> tuple[None, jax.Array]:
        shape = fn.concentration
        spread = jnp.sqrt(special.polygamma(1, shape))
        flat = dist.Normal().expand(shape.shape).mask(False)
        log = special.digamma(shape) + spread * numpyro.sample(f"{name}_standard", flat)
        density = shape * log - jnp.exp(log) - special.gammaln(shape) + jnp.log(spread)
        numpyro.factor(f"{name}_density", density.sum())
        return None, jnp.exp(log) / fn.rate if isinstance(fn, dist.Gamma) else jax.nn.softmax(log)


def twin_draws(sites: dict[str, np.ndarray], draws: int) -> dict[str, np.ndarray]:
    """The splits in the target follow from the rest, so they are drawn afterwards."""
    counts = sites["source_rows"], sites["target_rows"]
    fitted = numpyro.handlers.block(partial(TWIN, counts), hide=["split_today", "target_share"])
    fitted = numpyro.handlers.seed(fitted, 0)
    fitted = numpyro.handlers.reparam(fitted, dict.fromkeys(["split", "mass"], _Standardised()))
    centred = {f"{name}_standard": 0 * sites[name] for name in ("split", "mass")}
    kernel = NUTS(fitted, init_strategy=init_to_value(values=sites | centred), max_tree_depth=8)
    with jax.enable_x64(True):
        run = MCMC(kernel, num_warmup=draws // 2, num_samples=draws, progress_bar=False)
        run.run(jax.random.key(0))
        after = numpyro.infer.Predictive(TWIN, run.get_samples())(jax.random.key(1), counts)
        drawn = jax.device_get(after | run.get_samples())
    return {name: _first(drawn[name]) for name in QUANTITIES}


def _first(draws: np.ndarray) -> np.ndarray:
    """Of a quantity by intent, the first intent's."""
    return draws.reshape(len(draws), -1)[:, 0]


def ranks(seed: int) -> dict[str, Any]:
    sites = simulate(seed)
    drawn = shipped_draws(sites, SETTINGS)
    return {name: int((x < sites[name].flat[0]).sum()) for name, x in drawn.items()}


def match(seed: int) -> dict[str, Any]:
    """Gaps between the medians as shares of the twin's 90% width, ratios of the widths, and the
    twin's effective draws."""
    sites, found = simulate(seed), {}
    both = shipped_draws(sites, SamplerSettings()), twin_draws(sites, 2_000)
    for name in QUANTITIES:
        ours, twins = (np.quantile(drawn[name], [0.05, 0.5, 0.95]) for drawn in both)
        gap, width = abs(ours - twins)[1] / np.ptp(twins), np.ptp(ours) / np.ptp(twins)
        found[name] = [gap, width, effective_sample_size(both[1][name][None])]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["ranks", "match"])
    parser.add_argument("--runs", type=int, help="tables: by default 200 for ranks and 5 for match")
    parser.add_argument("--state", type=Path, default=CACHE / "calibration")
    options = parser.parse_args()
    step, runs = {"ranks": (ranks, 200), "match": (match, 5)}[options.step]
    jobs = [{"seed": seed} for seed in range(options.runs or runs)]
    found = resume(options.state / f"{options.step}.jsonl", step, jobs).drop(columns="seed")
    if step is ranks:
        table = {"p-value": found.agg(uniformity), "90% covers": found.isin(range(5, 95)).mean()}
    else:
        gap, width, draws = (found.map(itemgetter(at)) for at in range(3))
        table = {"median gap": gap.median(), "largest gap": gap.max(), "width": width.median()}
        table["twin's least ESS"] = draws.min()
    print(markdown(pd.DataFrame(table).rename_axis("quantity")))


if __name__ == "__main__":
    main()
