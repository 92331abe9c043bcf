"""Real sizes fit; what is past a limit is refused by name."""

import duckdb
import numpy as np
import pytest

import bayesope
from bayesope import limits
from bayesope.cells import scan
from bayesope.cells.reduction import save_cell_statistics
from bayesope.problems import InputError
from tests.cells.tables import ReadOptions, assert_same, log_table, reduce, traffic


def rows(count, *labels):
    mappers = ", ".join(f"{label} AS mapper_{number}" for number, label in enumerate(labels))
    numbers = "1 AS reward, 1 AS propensity, 1 AS policy_new"
    return duckdb.connect().sql(f"SELECT {mappers}, {numbers} FROM range({count}) AS rows(row)")


def test_300_intents_16_mappers_and_64_policies_fit():
    rng = np.random.default_rng(0)
    log = log_table(3000, intents=range(300)).filter(["truth", "reward", "propensity"])
    log = log.assign(truth=np.arange(3000) % 300)
    wrong = rng.random((16, 3000)) < 0.05
    columns = {f"mapper_{n}": np.where(wrong[n], n, log.truth) for n in range(16)}
    columns |= {f"policy_{n}": rng.random(3000) for n in range(64)}
    reduction = reduce({**log, **columns}, by_intent=True)
    assert (len(reduction.cells.intents), len(reduction.cells.mappers)) == (300, 16)
    assert reduction.rewards.totals.shape[1] == 65


@pytest.mark.parametrize("count", [400, 20_000, 10**9])
def test_a_mapper_column_of_ids(count):
    with pytest.raises(InputError, match=f"'mapper_2'.*limit is {limits.MAX_INTENTS}"):
        reduce(rows(count, "row % 3", "row % 3", "'user ' || row"), by_intent=True)


def test_too_many_cells_are_refused_without_reading_every_row():
    with pytest.raises(InputError, match=f"over {limits.MAX_CELLS:,} distinct"):
        reduce(rows(10**9, "row % 401", "row % 409", "row % 419"), by_intent=True)


def test_many_policies_on_many_intents_are_refused_before_the_fit():
    limits.check_valuation_size(300, 64)
    log = rows(800, "row % 400", "row % 400").df()
    with pytest.raises(InputError, match="61 policies with 400 intents; the limit is 50"):
        bayesope.evaluate(log.assign(**{f"policy_{n}": 0.5 for n in range(60)}), log)


def test_too_many_intents_mappers_or_policies():
    with pytest.raises(InputError, match=f"520 intents; the limit is {limits.MAX_INTENTS}"):
        reduce(rows(5200, "row % 520", "row % 520"), by_intent=True)
    with pytest.raises(InputError, match=f"40 mappers; the limit is {limits.MAX_MAPPERS}"):
        reduce(rows(10, *["row % 2"] * 40), by_intent=True)
    with pytest.raises(InputError, match=f"policies; the limit is {limits.MAX_POLICIES}"):
        reduce({**log_table(), **{f"policy_{n}": 0.5 for n in range(200)}})


def test_units_take_fewer_buckets_before_they_are_refused(monkeypatch, tmp_path):
    log = log_table(5000).assign(user=np.arange(5000))
    target, options = traffic().assign(user=np.arange(300)), ReadOptions(unit="user")
    save_cell_statistics(log[:100], tmp_path / "fine.parquet", options=options)
    monkeypatch.setattr(scan, "MAX_SUMS", 35_000)
    folded = reduce(log, target, unit="user")
    assert folded.rewards.units.bucket.max() == 63
    assert_same(reduce([tmp_path / "fine.parquet", log[100:]], target, unit="user"), folded)
    monkeypatch.setattr(scan, "MAX_SUMS", 5_000)
    with pytest.raises(InputError, match="limit of 5,000 sums"):
        reduce(log, target, unit="user")
