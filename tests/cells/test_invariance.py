"""However the same rows are laid out, they reduce to the same sums, and so to the same review."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import bayesope
from tests.cells.tables import RICH, assert_same, reduce, rich_log, traffic

WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv.gz": lambda table, path: table.to_csv(path, index=False, sep="\t", na_rep="\\N"),
    "txt": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=",", na_rep="NA"),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path, index=False),
    "feather": lambda table, path: table.to_feather(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
}
ENGINES = {
    "pandas": lambda table: table,
    "arrow": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "duckdb": lambda table: duckdb.connect().from_arrow(pa.Table.from_pandas(table)),
}


def tables(rng):
    """A candidate in each form, beside all that `rich_log` has."""
    log, arms = rich_log(300, int(rng.integers(1_000))).round(6), np.array(["a", "b"])
    chance = rng.integers(0, 101, 300) / 100
    log = log.assign(
        action=rng.choice(arms, 300),
        policy_greedy=rng.choice(arms, 300),
        policy_soft_a=chance,
        policy_soft_b=(1 - chance).round(2),
    )
    return log, traffic(200, int(rng.integers(1_000))).assign(user=np.arange(200))


def laid_out(table, rng, folder):
    """Sorted by any column, cut anywhere, and each part in its own column order and form."""
    folder.mkdir()
    table = table.sample(frac=1, random_state=rng).sort_values(rng.choice(table.columns))
    parts = []
    for number, rows in enumerate(
        np.split(np.arange(len(table)), np.sort(rng.choice(len(table), 3, False)))
    ):
        part = table.iloc[rows, rng.permutation(table.shape[1])].reset_index(drop=True)
        if (form := rng.choice([*WRITERS, *ENGINES])) in ENGINES:
            parts.append(ENGINES[form](part))
        else:
            WRITERS[form](part, folder / f"{number}.{form}")
    return parts + [folder] * any(folder.iterdir())


@pytest.mark.parametrize("seed", range(4))
def test_order_splits_formats_and_engines_leave_no_trace(seed, tmp_path):
    rng = np.random.default_rng(seed)
    log, target = tables(rng)
    expected = reduce(log, target, **RICH)
    assert expected.rewards.policies == ("greedy", "new", "old", "soft")
    found = reduce(
        laid_out(log, rng, tmp_path / "log"), laid_out(target, rng, tmp_path / "target"), **RICH
    )
    assert_same(found, expected)
    assert_same(found.cells, expected.cells, rtol=0)
    assert found.findings == expected.findings


@pytest.mark.parametrize("seed", range(2))
def test_nor_in_the_review(seed, tmp_path):
    rng = np.random.default_rng([seed, 1])
    log = tables(rng)[0]
    expected, found = (
        bayesope.evaluate(each, **RICH) for each in (log, laid_out(log, rng, tmp_path / "log"))
    )
    for part in ("policies", "estimates"):
        numbers = [each.to_frame(part).select_dtypes("number") for each in (found, expected)]
        np.testing.assert_allclose(*numbers, rtol=1e-6)
