"""Large Parquet logs, which are kept (100 million rows take 3.5 GB), and a bare group-by of one."""

import time
from itertools import combinations_with_replacement
from pathlib import Path

import duckdb

INTENTS = 10
POLICIES = 2
ITEMS = 100_000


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
    query = f"SELECT COLUMNS('mapper_|user') FROM read_parquet('{log}')"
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


def bare_group_by(path: Path) -> float:
    """Seconds for the first pass's sums and extremes, with no validation."""
    began = time.perf_counter()
    log = _connect().read_parquet(str(path))
    weights = [f"({name} / propensity)" for name in log.columns if name.startswith("policy_")]
    factors = [*weights, *map(" * ".join, combinations_with_replacement(weights, 2))]
    sums = ["count(*)", "sum(reward)", "sum(reward * reward)"]
    sums += [f"sum({factor}{' * reward' * power})" for factor in factors for power in range(3)]
    sums += ["min(reward)", "max(reward)", "min(propensity)"]
    sums += [f"max({term})" for w in weights for term in (w, f"abs({w} * reward)")]
    log.aggregate(", ".join(sums), "mapper_a, mapper_b, mapper_c").fetchall()
    return time.perf_counter() - began


def make_actions(folder: Path, rows: int) -> Path:
    """Visits of five rows, which may be read as steps or as slots, and 100,000 items in groups."""
    path, plain = folder / f"actions-{rows}.parquet", make_log(folder, rows, POLICIES)
    items = f"hash(file_row_number) % {ITEMS}"
    query = f"""
        SELECT COLUMNS('mapper_|reward'), 0.5 AS propensity,
            file_row_number // 5 AS visit, file_row_number % 5 AS turn,
            0.3 + 0.4 * policy_p00 AS policy_a, 0.3 + 0.4 * policy_p01 AS policy_b,
            {items} AS item, {items} % 100 AS category, 1 / {ITEMS} AS item_propensity,
            hash(file_row_number, 1) % {ITEMS} AS choice_c
        FROM read_parquet('{plain}', file_row_number = true)"""
    return path if path.exists() else _written(path, query)
