"""The paper's spectral method against the steady one, and the coverage of what rests on it."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayesope import frequentist as fq
from bayesope.cells.reduction import reduce_tables
from bayesope.frequentist.panel import frequentist_panel
from bayesope.options.reading import ReadOptions
from experiments.mappers.catalogue import load_pool
from experiments.mappers.pool import Pool
from experiments.papers.common import Setting, Tables
from experiments.simulation import simulate, synthetic_pool

POOLS = ("independent", "mnist_bands", "mnist_whole")


def _trial(pool: Pool, rows: int, rng: np.random.Generator) -> dict[str, Any]:
    intents = len(pool.intents)
    drawn = simulate(pool, rng, rows, rng.dirichlet(np.full(intents, 0.1)))
    options = ReadOptions(policies="own", reward_range=(0, intents), intents=list(pool.intents))
    reduction = reduce_tables(drawn.log, drawn.target, options=options)
    panel = frequentist_panel(reduction, fq.estimate_spectral(reduction.cells))
    psi, own = intents * drawn.target_share, panel.policies["own"]
    steady = pd.DataFrame(list(panel.shift.intents.values()))
    covered = (steady["lower"] <= psi) & (psi <= steady["upper"])
    limits = {"IS-lambda": own.is_lambda, "Bernstein": own.bounds.bernstein}
    paper = fq.estimate_spectral(reduction.cells, "paper")
    return {
        "paper": np.abs(paper.psi - psi).max(),
        "steady": np.abs(steady["estimate"] - psi).max(),
        "psi": covered[drawn.target_share > 0.02].mean(),
        **{n: f.lower <= drawn.value("own") <= f.upper for n, f in limits.items()},
        **{f"{n} width": f.upper - f.lower for n, f in limits.items()},
    }


def run(setting: Setting) -> Tables:
    runs, rows = (3, 5000) if setting.quick else (60, 20_000)
    pools = (
        {"synthetic": synthetic_pool(5)}
        if setting.quick
        else {name: load_pool(name, setting.data) for name in POOLS}
    )
    trials = pd.DataFrame(
        {"Mappers": name, **_trial(pools[name], rows, setting.rng(run))}
        for name, run in tqdm(list(product(pools, range(runs))), "Spectral")
    ).groupby("Mappers")
    errors = trials[["paper", "steady"]].agg(["median", "max"])
    return {
        "Largest error in psi": errors.set_axis([", ".join(c) for c in errors.columns], axis=1),
        "Coverage at 90%, and mean width": trials.mean().drop(columns=["paper", "steady"]),
    }
