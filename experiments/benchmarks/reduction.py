"""Time the reduction of a Parquet log against a bare DuckDB group-by for the same sums.

Each measurement runs in a fresh process, so that its peak memory is its own. The files
are kept: 100 million rows take about 3.5 GB.
"""

import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from bayesope.cells.reduction import reduce_tables
from bayesope.options.reading import ReadOptions
from bayesope.statistics import Term
from bayesope.tables.duck import path_literal

INTENTS = 10
POLICIES = 2
POLICY_COUNTS = (1, 2, 8, 64)
POLICY_ROWS = 1_000_000  # the most rows on which growth in policies is measured

Measurement = dict[str, float]


def run(rows: int, folder: Path, repeats: int = 3) -> dict[str, Any]:
    """Seconds (wall clock and processor; the least of `repeats`) and peak megabytes."""
    path = make_log(folder, rows, POLICIES)
    bare = measure(bare_group_by, path, repeats)
    ours = measure(both_passes, path, repeats)
    if not np.isclose(ours["check"], bare["check"], rtol=1e-9):
        raise AssertionError(f"The sums differ: {ours['check']} against {bare['check']}.")
    tenth = measure(both_passes, make_log(folder, rows // 10, POLICIES), repeats)
    few_rows = min(rows // 10, POLICY_ROWS)
    return {
        "rows": rows,
        "bare_group_by": bare,
        "reduction": ours,
        "time_against_bare": ours["seconds"] / bare["seconds"],
        "cpu_against_bare": ours["cpu_seconds"] / bare["cpu_seconds"],
        "ten_times_the_rows": {
            name: ours[name] / tenth[name] for name in ("seconds", "cpu_seconds", "peak_mb")
        },
        "policy_rows": few_rows,
        "by_policies": {
            count: measure(both_passes, make_log(folder, few_rows, count), 1)
            for count in POLICY_COUNTS
        },
    }


def make_log(
    folder: Path, rows: int, policies: int, units: bool = False, ordered: bool = False
) -> Path:
    """Ten intents with text labels, three mappers that are 86.5% right, and 10% clicks.

    A unit has a name of up to 12 characters, and ten rows on average. Times span twelve weeks.
    """
    path = folder / f"log-{rows}-{policies}{'-units' * units}{'-ordered' * ordered}.parquet"
    if path.exists():
        return path

    def uniform(stream: int) -> str:
        return f"(hash(row * 256 + {stream}) % 1000003) / 1000003"

    def intent(stream: int) -> str:
        return f"floor({INTENTS} * {uniform(stream)})::INTEGER"

    columns = [
        f"'intent_' || if({uniform(1 + n)} < 0.85, {intent(0)}, {intent(4 + n)}) AS mapper_{name}"
        for n, name in enumerate("abc")
    ]
    columns += [
        f"({uniform(7)} < 0.1)::DOUBLE AS reward",
        f"0.1 + 0.8 * {uniform(8)} AS propensity",
    ]
    columns += [f"{uniform(9 + n)} AS policy_p{n:02}" for n in range(policies)]
    elapsed = f"(row / {rows})" if ordered else uniform(254)
    columns += [f"to_timestamp(1767571200 + 84 * 86400 * {elapsed}) AS time"]
    columns += [f"'user-' || hash(row * 256 + 255) % {rows // 10} AS user"] * units
    return _written(path, f"SELECT {', '.join(columns)} FROM range({rows}) AS rows(row)")


def make_target(folder: Path, rows: int) -> Path:
    """The mappers' labels and the units of a small log."""
    path, log = folder / f"target-{rows}.parquet", make_log(folder, rows, POLICIES, units=True)
    query = f"SELECT COLUMNS('mapper_|user') FROM read_parquet({path_literal(log)})"
    return path if path.exists() else _written(path, query)


def _written(path: Path, query: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    _connect().sql(query).write_parquet(str(draft))
    draft.replace(path)
    return path


def _connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    return connection


def bare_group_by(path: Path) -> Measurement:
    """The first pass's sums and extremes, with no validation."""
    log = _connect().read_parquet(str(path))
    weights = [f"({name} / propensity)" for name in log.columns if name.startswith("policy_")]
    factors = [*weights, *map(" * ".join, combinations_with_replacement(weights, 2))]
    sums = ["count(*)", "sum(reward)", "sum(reward * reward)"]
    sums += [f"sum({factor}{' * reward' * power})" for factor in factors for power in range(3)]
    sums += ["min(reward)", "max(reward)", "min(propensity)"]
    sums += [f"max({term})" for w in weights for term in (w, f"abs({w} * reward)")]
    cells = log.aggregate(", ".join(sums), "mapper_a, mapper_b, mapper_c").fetchall()
    return {"check": sum(cell[4] for cell in cells)}


def both_passes(path: Path) -> Measurement:
    """The reduction, then a pass for three corrected estimators with and without the shift."""
    start = time.perf_counter()
    reduction = reduce_tables(path, options=ReadOptions(by_intent=True))
    first_pass = time.perf_counter() - start
    assert reduction.rewards is not None and reduction.rows is not None
    terms = [(name, term) for name in reduction.rewards.policies for term in corrected_terms()]
    reduction.rows.sums(terms, np.linspace(0.5, 2, len(reduction.rewards.rows)))
    return {"first_pass_seconds": first_pass, "check": reduction.rewards.totals[:, 1, 1].sum()}


def corrected_terms() -> list[Term]:
    def term(correct: Callable[[Any], Any], shifted: bool) -> Term:
        return lambda row: (
            row.reward * correct(row.weight * row.cell_factor if shifted else row.weight)
        )

    corrections = [
        lambda weight: weight.clip(None, 5.0),
        lambda weight: 100.0 * weight / (weight * weight + 100.0),
        lambda weight: weight / (0.99 + 0.01 * weight),
    ]
    return [term(correct, shifted) for correct in corrections for shifted in (False, True)]


def measure(job: Callable[[Path], Measurement], path: Path, repeats: int) -> Measurement:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(_timed, job, path, repeats).result()


def _timed(job: Callable[[Path], Measurement], path: Path, repeats: int) -> Measurement:
    runs = []
    for _ in range(repeats):
        wall, processor = time.perf_counter(), time.process_time()
        found = job(path)
        seconds, cpu_seconds = time.perf_counter() - wall, time.process_time() - processor
        runs.append(found | {"seconds": seconds, "cpu_seconds": cpu_seconds})
    return {name: float(min(each[name] for each in runs)) for name in runs[0]} | {
        "peak_mb": _peak()
    }


def _peak() -> float:
    """On Linux, `getrusage` carries the parent's peak over into a new process."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3
