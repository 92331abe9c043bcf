"""One awkward table, through every writer, gives the same statistics or the same refusal."""

import re
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from bayesope import InputError
from tests.cells.tables import assert_same, label, reduce

ROWS = 150
LABELS = "café", 'say "hi"', "a, b", "007", "İade", "50%; -", "NA-ish", "back\\slash", "配送"
NOTES = "plain", 'he said "no", twice', "two\nlines", "'tis", "C:\\dir", "", "#1", "a\tb|c;d"
OPTIONS = {"time": "when", "segment": "batch", "guardrail": "cost<=1", "unit": "user"}
OPTIONS |= {"reward_cap": 5_000.0, "by_intent": True}
FAULTS = None, "reward", "propensity", "cost", "when"


def awkward_table(seed):
    rng = np.random.default_rng(seed)
    intents, truth = rng.choice(LABELS, 3, replace=False), rng.integers(3, size=ROWS)
    discount = rng.choice([10, 20, 25], ROWS)
    seconds = pd.to_timedelta(rng.integers(20 * 86_400, size=ROWS), "s")
    table = pd.DataFrame({f"mapper_{x}": label(rng, truth, intents) for x in "abc"}).assign(
        note=rng.choice(NOTES, ROWS),
        action=[Decimal(int(each)).scaleb(-2) for each in discount],
        choice_new=rng.permutation(discount) / 100,
        reward=rng.lognormal(5, 2, ROWS).round(2) * rng.choice([0, 1, -1], ROWS),
        propensity=rng.choice([1 / 3, 0.5, 1e-5], ROWS),
        cost=rng.integers(4, size=ROWS) * 1.0,
        user=rng.integers(60, size=ROWS),
        when=pd.Timestamp("2026-03-01", tz="UTC") + seconds,
        batch=pd.to_datetime(rng.choice(["2026-01-05 23:30", "2026-01-06 00:00"], ROWS), utc=True),
    )
    table.loc[rng.random(ROWS) < 0.1, "mapper_b"] = None
    if fault := FAULTS[seed // 2 % len(FAULTS)] if seed % 2 else None:
        table.loc[rng.choice(ROWS, 3, replace=False), fault] = np.nan
    zone = rng.choice(["Asia/Kolkata", "America/St_Johns"])
    return table.assign(**{name: table[name].dt.tz_convert(zone) for name in ("when", "batch")})


def as_arrow(table):
    """With NaN kept as NaN, where pandas would make it null."""
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    for name in table.select_dtypes(float):
        arrow = arrow.set_column(table.columns.get_loc(name), name, pa.array(table[name].values))
    return arrow


def to_workbook(table, path):
    times = {name: table[name].dt.tz_convert(None) for name in ("when", "batch")}
    table.assign(**times).astype({"action": float}).to_excel(path, index=False)


def with_duckdb(table, path):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        connection.register("rows", as_arrow(table))
        connection.execute(f"COPY rows TO '{path}'")


WRITERS = {
    "pandas.csv": lambda table, path: table.to_csv(path, index=False),
    "pandas.tsv": lambda table, path: table.to_csv(path, sep=";", decimal=","),
    "pandas.parquet": lambda table, path: table.to_parquet(path),
    "pandas.jsonl": lambda table, path: table.to_json(
        path, orient="records", lines=True, date_format="iso", double_precision=15
    ),
    "pandas.xlsx": to_workbook,
    "polars.csv": lambda table, path: pl.from_arrow(as_arrow(table)).write_csv(path),
    "polars.parquet": lambda table, path: pl.from_arrow(as_arrow(table)).write_parquet(path),
    "polars.jsonl": lambda table, path: pl.from_arrow(as_arrow(table)).write_ndjson(path),
    "pyarrow.csv": lambda table, path: pa.csv.write_csv(as_arrow(table), path),
    "pyarrow.parquet": lambda table, path: pa.parquet.write_table(as_arrow(table), path),
    **{f"duckdb.{suffix}": with_duckdb for suffix in ("csv", "parquet", "jsonl")},
}


def outcome(source):
    """The statistics, or the column and the number of rows that were refused."""
    try:
        found = reduce(source, **OPTIONS)
    except InputError as error:
        return re.search(r"column '\w+'.* fails on \d+ rows|$", str(error))[0] or str(error)
    return found.cells, found.strata


@pytest.mark.parametrize(
    "seed", [0, 3, 5, *(pytest.param(x, marks=pytest.mark.slow) for x in (2, 4, 7, 9))]
)
def test_every_writer_gives_the_frames_outcome(seed, tmp_path):
    table = awkward_table(seed)
    expected = outcome(table)
    assert isinstance(expected, str) == (seed > 1 and seed % 2 == 1)
    for name, write in WRITERS.items():
        write(table, tmp_path / name)
        print(name)  # for a failure's report
        assert_same(outcome(tmp_path / name), expected)
    assert_same(outcome(duckdb.read_parquet(str(tmp_path / "pyarrow.parquet"))), expected)
    assert_same(outcome(pl.scan_parquet(tmp_path / "pyarrow.parquet")), expected)


@pytest.mark.parametrize("seed", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_so_does_spark(seed, spark, tmp_path):
    table = awkward_table(seed)
    pa.parquet.write_table(as_arrow(table), tmp_path / "rows", coerce_timestamps="us")
    rows = spark.read.parquet(str(tmp_path / "rows")).repartition(1)
    for form in ("csv", "parquet", "json"):
        rows.write.format(form).option("header", True).save(str(tmp_path / form))
        assert_same(outcome(tmp_path / form), outcome(table))
