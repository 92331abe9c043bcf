"""Sums by group come from the one scan, and equal those of each group's own rows."""

from dataclasses import replace

import duckdb
import numpy as np
import pytest

from bayesope.cells.reduction import save_cell_statistics
from bayesope.limits import MAX_LEVELS
from bayesope.problems import InputError
from bayesope.tables.duck import DuckTable
from tests.cells.tables import (
    RICH,
    assert_same,
    assert_same_passes,
    log_table,
    reduce,
    rich_log,
    traffic,
)

SEGMENT = {"segment": "country"}


def located(table, countries=("de", "fr", "it")):
    return table.assign(country=np.resize(countries, len(table)))


def rows_in(table, country):
    return table[table.country == country]


@pytest.fixture(scope="module")
def tables():
    target = traffic().assign(user=np.arange(300), reward=np.arange(300) % 5)
    return located(rich_log()), located(target)


def test_each_part_is_the_reduction_of_its_rows(tables):
    options = RICH | {"labelled": traffic(80, seed=5).rename(columns={"truth": "intent"})}
    whole, plain = reduce(*tables, groups=SEGMENT, **options), reduce(*tables, **options)
    assert_same(whole, plain)
    assert_same_passes(whole, plain)
    assert (whole.inputs, whole.findings, plain.grouped) == (plain.inputs, plain.findings, None)
    assert whole.roles["log"]["country"] == "segment"
    parts = whole.split("segment")
    assert list(parts) == ["de", "fr", "it"]
    for country, part in parts.items():
        expected = reduce(*(rows_in(table, country) for table in tables), **options)
        assert_same(part, expected)
        assert_same_passes(part, expected)
        assert part.facts.reward_cap == expected.facts.reward_cap
        assert part.inputs["log"].name == f"the log (segment '{country}')"
        assert part.inputs["target"].rows == 100
        assert part.inputs["labelled"] is whole.inputs["labelled"]


@pytest.mark.parametrize("with_rewards", [True, False])
def test_a_target_without_the_column_is_shared(with_rewards):
    log, target = located(log_table()), traffic()
    whole = reduce(log, target, with_rewards, groups=SEGMENT)
    for country, part in whole.split("segment").items():
        assert_same(part, reduce(rows_in(log, country), target, with_rewards))
        assert part.inputs["target"] is whole.inputs["target"]


def test_levels_that_one_table_lacks():
    log = located(log_table())
    parts = reduce(log, located(traffic(), ["fr", "uk"]), groups=SEGMENT).split("segment")
    assert [level for level, part in parts.items() if part.has_target] == ["fr"]
    assert_same(parts["de"], reduce(rows_in(log, "de"), by_intent=True))


def test_a_part_keeps_the_intents_that_its_rows_lack():
    whole = reduce(log_table(20), by_intent=True, groups={"segment": "truth"})
    assert {part.cells.intents for part in whole.split("segment").values()} == {whole.cells.intents}


def test_partitions_and_two_groups():
    log = located(log_table()).assign(day=np.arange(400) // 200)
    untidy = log[150:].assign(country=log.country + " ", day=log.day.astype(float))
    whole = reduce([log[:150], untidy], groups=SEGMENT | {"time": "day"}, reward_range=(0, 9))
    part = whole.split("time")["1"].split("segment")["fr"]
    expected = reduce(rows_in(log[200:], "fr"), reward_range=(0, 9))
    assert_same(part, expected)
    assert_same_passes(part, expected)
    assert replace(whole, rows=None).split("time")["0"].rows is None


def test_groups_take_no_further_query(tables, monkeypatch):
    queries, fetch = [], DuckTable.fetch
    monkeypatch.setattr(DuckTable, "fetch", lambda *call: queries.append(1) or fetch(*call))
    reduce(*tables, **RICH)
    without = len(queries)
    reduce(*tables, groups=SEGMENT, **RICH).split("segment")
    assert len(queries) == 2 * without


def test_too_many_levels():
    log, message = log_table(MAX_LEVELS + 1), f"'id' in the log has over {MAX_LEVELS} distinct"
    log = log.assign(id=log.index)
    assert len(reduce(log[1:], groups={"segment": "id"}).split("segment")) == MAX_LEVELS
    endless = (
        "SELECT 1 AS reward, 1 AS propensity, 1 AS policy_new, range AS id FROM range(1e12::INT8)"
    )
    for source in (log, [log[:300], log[300:]], duckdb.connect().sql(endless)):
        with pytest.raises(InputError, match=message):
            reduce(source, groups={"segment": "id"})


def test_what_cannot_be_grouped(tmp_path):
    log, target = located(log_table()), traffic()
    gaps = log.assign(country=log.country.mask(log.index == 7).mask(log.index == 9, " "))
    save_cell_statistics(log, tmp_path / "cells.csv")
    for tables, message in [
        ((gaps,), "column 'country' should hold the row's segment.*2 rows.*row 8"),
        ((log_table(),), "no segment column 'country'"),
        ((log, [located(target), target]), "differ in their grouping columns"),
        ((tmp_path / "cells.csv",), "keep no sums by 'country'"),
    ]:
        with pytest.raises(InputError, match=message):
            reduce(*tables, groups=SEGMENT)
    with pytest.raises(InputError, match="no sums by time"):
        reduce(log, groups=SEGMENT).split("time")
