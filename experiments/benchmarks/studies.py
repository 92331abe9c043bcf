"""How the cost grows, and what sampling row by row would cost. Each gives a table of its own."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesope.sampling.convergence import diagnose
from bayesope.shift.independent_sampling import sample_independent
from experiments.benchmarks import reduction
from experiments.benchmarks.targets import Bench
from experiments.journal import resume
from experiments.mappers.catalogue import load_pool
from experiments.shift.tables import confusion_of, independent_cells


def row_by_row(bench: Bench, state: Path) -> pd.DataFrame:
    """The independent model on cells, and on rows with their intents enumerated (projected)."""
    jobs = [{"sampler": name, "draws": bench.peer_draws} for name in ("bayesope", "row_by_row")]
    table = resume(state, bench.sample, jobs)
    return table.drop(columns=["draws", "psi", "psi_sd"]).set_index("sampler")


def intents(bench: Bench, state: Path) -> pd.DataFrame:
    """The independent model by intents, compilation included: 50,000 rows a side, none repeated."""

    def measure(intents: int) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        confusion = confusion_of(load_pool("clinc150", bench.data))[:, :intents, :intents]
        confusion /= confusion.sum(2, keepdims=True)
        shares = np.full(intents, 1 / intents), rng.dirichlet(np.ones(intents))
        cells = independent_cells(rng, confusion, *shares, 50_000)
        began = time.perf_counter()
        shift = sample_independent(cells, None)
        seconds = time.perf_counter() - began
        worst = diagnose([shift.source_share, shift.target_share], shift.sample_stats)
        return {"cells": len(cells.outputs), "seconds": seconds, **vars(worst)}

    jobs = [{"intents": count} for count in (10, 30, 77, 150)]
    return resume(state, measure, jobs).set_index("intents")


def growth(bench: Bench, state: Path) -> pd.DataFrame:
    """Both passes over a Parquet log, by rows and policies, against a bare DuckDB group-by."""
    found = resume(state, partial(reduction.run, folder=bench.state), [{"rows": bench.rows}]).iloc[
        0
    ]
    ours, tenfold = found["reduction"], found["ten_times_the_rows"]
    lines = {
        f"bare group-by, {bench.rows:,} rows": found["bare_group_by"],
        f"bayesope, {bench.rows:,} rows": ours,
        f"bayesope, {bench.rows // 10:,} rows": {
            name: ours[name] / tenfold[name] for name in tenfold
        },
    }
    for policies, measured in found["by_policies"].items():
        lines[f"bayesope, {found['policy_rows']:,} rows, {policies} policies"] = measured
    return pd.DataFrame(lines).T[list(tenfold)].rename_axis("job")


STUDIES = {study.__name__: study for study in (row_by_row, intents, growth)}
