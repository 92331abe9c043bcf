"""Effective draws of psi a second: bayesope against peers, on one table and one posterior.

Every sampler has the same priors and starts at the same mode. Warm-up counts and compilation does
not. The peers need the `benchmark` extra.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from bayesope.options.priors import Priors
from bayesope.sampling.convergence import diagnose
from bayesope.shift.em import refine
from bayesope.shift.independent_sampling import sample_independent
from bayesope.statistics import CellStatistics
from experiments.mappers.catalogue import load_pool
from experiments.shift.tables import pool_cells

Measurement = dict[str, Any]
CORES = min(os.cpu_count() or 1, 4)


def ours(cells: CellStatistics, draws: int) -> Measurement:
    """All of `sample_independent` with its default settings, whatever `draws` the peers get."""
    sample_independent(cells, None, seed=1)
    began = time.perf_counter()
    shift = sample_independent(cells, None)
    seconds = time.perf_counter() - began
    return _scored(
        shift.target_share / shift.source_share, seconds, shift.sample_stats["diverging"]
    )


def nutpie(cells: CellStatistics, draws: int) -> Measurement:
    import nutpie
    import pymc as pm

    start, intents = _start(cells), len(cells.intents)
    with pm.Model() as model:
        source, target, confusion = (
            pm.Dirichlet(name, prior) for name, prior in zip(start, _priors(cells), strict=True)
        )
        # PyTensor is nearly four times faster on the whole table than when it indexes the cells.
        pair = (confusion[1][:, :, None] * confusion[2][:, None, :]).reshape((intents, -1))
        for name, share in (("source", source), ("target", target)):
            count = np.zeros((intents,) * 3)
            np.add.at(count, tuple(cells.outputs.T), getattr(cells, f"{name}_count"))
            table = (share[:, None] * confusion[0]).T @ pair
            pm.Potential(name, (count.reshape(intents, -1) * pm.math.log(table)).sum())
        pm.Deterministic("psi", target / source)
    compiled = nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set())
    began = time.perf_counter()
    trace = nutpie.sample(compiled, draws=draws, chains=4, cores=CORES, seed=0, progress_bar=False)
    seconds = time.perf_counter() - began
    return _scored(trace.posterior["psi"].values, seconds, trace.sample_stats["diverging"].values)


def _priors(cells: CellStatistics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    priors, ones = Priors(), np.ones(len(cells.intents))
    return priors.source_share * ones, priors.target_share * ones, priors.confusion(cells)


def _start(cells: CellStatistics) -> dict[str, np.ndarray]:
    mode = refine(cells)
    return {name: getattr(mode, name) for name in ("source_share", "target_share", "confusion")}


def _scored(psi: np.ndarray, seconds: float, diverging: np.ndarray) -> Measurement:
    worst = diagnose([psi], {"diverging": diverging})
    return {
        "seconds": seconds,
        **vars(worst),
        "draws a second": worst.ess_bulk / seconds,
        "psi": np.median(psi, (0, 1)),
        "psi_sd": psi.std((0, 1)),
    }


SAMPLERS = {"bayesope": ours, "nutpie": nutpie}


def main(sampler: str, draws: str, data: str) -> None:
    """Print one sampler's measurement as JSON, at ten intents and 20,000 rows a side."""
    rng = np.random.default_rng(0)
    shares = np.full(10, 0.1), rng.dirichlet(np.ones(10))
    cells = pool_cells(rng, load_pool("independent", Path(data)), *shares, 20_000)
    print(json.dumps(SAMPLERS[sampler](cells, int(draws)), default=lambda value: value.tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
