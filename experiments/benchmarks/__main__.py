"""Measure bayesope's speed and memory, and print Markdown tables. Run it on a quiet machine.

Results are kept as they come, so a stopped run resumes; --fresh measures the chosen parts again.
"""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesope.sampling.convergence import diagnose
from bayesope.shift.independent import sample_shift
from experiments.benchmarks.commands import time_command
from experiments.calibration.rivals import RELEASE, export_release
from experiments.datasets import CACHE, add_data_option
from experiments.journal import resume
from experiments.mappers.catalogue import load_pool
from experiments.markdown import markdown
from experiments.shift.tables import confusion_of, independent_cells, pool_cells

Options = argparse.Namespace
NEEDS = {"bayesope": "jax", "PyMC with nutpie": "nutpie", "row by row, projected": "funsor"}


def commands(options: Options, state: Path) -> pd.DataFrame:
    """`bayesope evaluate` on CSV files with two candidates, beside the first release."""

    def measure(pool: str, rows: int, version: str) -> dict[str, Any]:
        items = load_pool(pool, options.data)
        home = export_release() if version == RELEASE else None
        return time_command(items, rows, len(items.intents) <= 10, home)

    tables = [
        ("mnist_bands", 20_000),
        ("mnist_bands", 600),
        ("banking77", 50_000),
        ("clinc150", 50_000),
    ]
    jobs = [
        {"pool": pool, "rows": rows, "version": version}
        for pool, rows in tables
        for version in ("current", RELEASE)
    ]
    return resume(state, measure, jobs).set_index("pool")


def samplers(options: Options, state: Path) -> pd.DataFrame:
    """Effective draws of psi a second, for the worst of ten intents, at 20,000 rows a side."""
    from experiments.benchmarks.samplers import SAMPLERS

    rng = np.random.default_rng(0)
    shares = np.full(10, 0.1), rng.dirichlet(np.ones(10))
    cells = pool_cells(rng, load_pool("independent", options.data), *shares, 20_000)
    present = [name for name, package in NEEDS.items() if find_spec(package)]
    if len(present) < len(NEEDS):
        print("Some peers are left out. Install them with: pip install -e '.[benchmark]'")
    jobs = [{"sampler": name, "draws": options.peer_draws} for name in present]
    table = resume(state, lambda sampler, draws: SAMPLERS[sampler](cells, draws), jobs)
    psi, spread = (np.array(table.pop(name).tolist()) for name in ("psi", "psi_sd"))
    table["times slower"] = table["draws a second"][0] / table["draws a second"]
    table["largest gap in psi, sd"] = (np.abs(psi - psi[0]) / spread[0]).max(1)
    return table.drop(columns="draws").set_index("sampler")


def intents(options: Options, state: Path) -> pd.DataFrame:
    """The independent model by intents, compilation included: 50,000 rows a side, none repeated."""

    def measure(intents: int) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        confusion = confusion_of(load_pool("clinc150", options.data))[:, :intents, :intents]
        confusion /= confusion.sum(2, keepdims=True)
        shares = np.full(intents, 1 / intents), rng.dirichlet(np.ones(intents))
        cells = independent_cells(rng, confusion, *shares, 50_000)
        began = time.perf_counter()
        shift = sample_shift(cells, None)
        seconds = time.perf_counter() - began
        worst = diagnose([shift.source_share, shift.target_share], shift.sample_stats)
        return {"cells": len(cells.outputs), "seconds": seconds, **vars(worst)}

    jobs = [{"intents": count} for count in (10, 30, 77, 150)]
    return resume(state, measure, jobs).set_index("intents")


def reduction(options: Options, state: Path) -> pd.DataFrame:
    """Reducing a Parquet log, against a bare DuckDB group-by for the same sums."""
    from experiments.benchmarks.reduction import run

    found = resume(state, run, [{"rows": options.rows}]).iloc[0]
    ours, growth = found["reduction"], found["ten_times_the_rows"]
    lines = {
        f"bare group-by, {options.rows:,} rows": found["bare_group_by"],
        f"bayesope, {options.rows:,} rows": ours,
        f"bayesope, {options.rows // 10:,} rows": {
            name: ours[name] / growth[name] for name in growth
        },
    }
    for policies, measured in found["by_policies"].items():
        lines[f"bayesope, {found['policy_rows']:,} rows, {policies} policies"] = measured
    return pd.DataFrame(lines).T[list(growth)].rename_axis("job")


# `commands` goes first: a child process reports its parent's peak memory if that is higher.
PARTS = {part.__name__: part for part in (commands, samplers, intents, reduction)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--fresh", action="store_true", help="discard these parts' earlier results")
    parser.add_argument("--rows", type=int, default=100_000_000, help="in the Parquet log")
    parser.add_argument("--peer-draws", type=int, default=1000, help="for each of nutpie's chains")
    parser.add_argument("--state", type=Path, default=CACHE / "benchmarks", help="results folder")
    add_data_option(parser)
    options = parser.parse_args()
    for name, part in PARTS.items():
        if name in options.parts:
            state = options.state / f"{name}.jsonl"
            if options.fresh:
                state.unlink(missing_ok=True)
            print(f"\n{part.__doc__}\n\n{markdown(part(options, state))}", flush=True)


if __name__ == "__main__":
    main()
