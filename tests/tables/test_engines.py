"""One answer from every engine."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import bayesope
from bayesope.problems import InputError
from bayesope.tables.sources import open_parts
from bayesope.tables.table import Field
from bayesope.tables.temporary import Copy
from tests import worlds
from tests.cells.tables import (
    GROUPS,
    RICH,
    assert_same,
    assert_same_passes,
    grouped_log,
    log_table,
    reduce,
    rich_log,
    traffic,
)

AWKWARD = ["<script>", "=1+1", 'a"b', "$x^$", "it's; --", "`t.x`", "^.*$", "{0} %s \\", "配送"]


def test_every_statistic_agrees(convert):
    log = rich_log()
    target = traffic().assign(user=[f" user {n % 70}" for n in range(300)], reward=0.5)
    expected = reduce(log, target, **RICH)
    found = reduce(convert(log.astype({"user": float})), convert(target), **RICH)
    assert_same(found, expected)
    assert_same(found.cells, expected.cells, rtol=0)
    assert_same_passes(found, expected)
    assert vars(found.facts.largest_rows.logging) == pytest.approx(
        vars(expected.facts.largest_rows.logging)
    )


@pytest.mark.slow
def test_groups_actions_and_scores_agree(convert):
    log = grouped_log(300).assign(action=np.resize(["it's", 'a"b '], 300))
    log["day"] = log.day.dt.strftime("%Y-%m-%dT01:30:00+02:00").mask(log.v == "v1", "2026-02")
    target = traffic().assign(day=pd.Timestamp("2026-03-09", tz="UTC"), cost=1.0)
    options = GROUPS | {"scores": "cost", "matures": "3d"}
    expected, found = (
        reduce(log, target, **options),
        reduce(convert(log), convert(target), **options),
    )
    assert found.strata.levels["period"].in_target == {"2026-03-09": 300}
    for part in ("strata", "actions"):
        assert_same(getattr(found, part), getattr(expected, part))


def test_awkward_text_stays_text(convert):
    names = {"mapper_a": 'mapper_a"b.`c', "mapper_b": "mapper_<script>", "truth": "'); DROP x; --"}
    log = log_table(intents=AWKWARD).rename(columns=names)
    log = log.assign(**{"policy_=1+1 $x^$": 0.5})
    expected, found = reduce(log, by_intent=True), reduce(convert(log), by_intent=True)
    assert found.cells.intents == tuple(sorted(AWKWARD))
    assert found.cells.mappers == ("<script>", 'a"b.`c', "c")
    assert found.rewards.policies == ("=1+1 $x^$", "new", "old")
    assert_same(found, expected)
    assert_same_passes(found, expected)


def test_typed_labels_and_a_policy_table(convert):
    log = log_table(intents=[0, 1]).drop(columns=["truth", "policy_old"])
    gaps = np.arange(400) % 9 == 0
    log = log.assign(
        mapper_a=log.mapper_a.astype(float).mask(gaps),
        mapper_b=log.mapper_b.astype("Int64").mask(np.roll(gaps, 1)),
        mapper_c=log.mapper_c.astype(str).astype("category"),
        reward=log.reward.astype(bool),
        action=np.arange(400.0) % 2,
    )
    table = pd.DataFrame({"action": [0, 1], "policy_old": [0.25, 0.75]})
    expected = reduce(log, by_intent=True, policy_table=table)
    found = reduce(convert(log), by_intent=True, policy_table=table)
    assert found.cells.labels == ("0", "1", "")
    assert_same(found, expected)
    assert_same_passes(found, expected)


def test_a_bad_value_is_found(convert):
    log = log_table().astype({"propensity": str})
    log.loc[[40, 41], "propensity"] = "NaN"
    place = "One is" if convert.engine == "spark" else "row 41"
    with pytest.raises(InputError, match=f"'propensity'.*2 rows.*{place}.*'NaN'"):
        reduce(convert(log))


def test_spark_reduces_on_executors_of_its_own(spark):
    from pyspark.sql import functions

    rows = spark.range(200_000, numPartitions=4)
    labels = {f"mapper_{name}": rows.id % 3 for name in "ab"}
    numbers = {"reward": rows.id % 2, "propensity": functions.lit(0.5), "policy_new": rows.id % 2}
    reduction = reduce(rows.withColumns(labels | numbers), by_intent=True)
    assert reduction.cells.source_count.tolist() == [66_667, 66_667, 66_666]
    assert reduction.rewards.totals[:, 1, 1].sum() == 200_000
    executors = spark.sparkContext._jsc.sc().statusStore().executorList(True)
    listed = [executors.apply(number) for number in range(executors.size())]
    assert [each.totalTasks() for each in listed if each.id() == "driver"] == [0]
    assert len(listed) > 1


def test_a_users_database_is_left_as_it_was():
    connection = duckdb.connect()
    connection.from_df(log_table()).create("log")
    reduction = reduce(connection.table("log"), traffic())
    assert_same_passes(reduction, reduce(log_table(), traffic()))
    assert connection.sql("SHOW TABLES").fetchall() == [("log",)]


def test_the_audit_loop_agrees(convert):
    log, target = worlds.tables(rows=300)
    log["id"] = [f"{n:04}" for n in range(300)]
    options = {"rows": 40, "row_id": "id", "audits": log[["id"]][:150].assign(intent="refund")}
    sheet = bayesope.audit(convert(log), target, **options)
    assert sheet.equals(bayesope.audit(log, target, **options)) and sheet["id"].min() >= "0150"


def test_a_copy_keeps_what_each_engine_reads(convert):
    times = pd.to_datetime(["2024-03-01 23:30", None, "2024-03-02 00:30"], utc=True)
    frame = pd.DataFrame({"when": times, "label": ["007", None, "é"], "x": [0.1, 2.0, None]})
    (table,) = open_parts(convert(frame), "the log", "utf-8", lambda column: True)
    copy = Copy(table, lambda column: True).with_columns(["new"], [[np.arange(3.0)]])
    fields = {"a": Field(0, "time"), "b": Field(1, "text"), "c": Field(2, "number")}
    np.testing.assert_equal(copy.fetch(copy.select(fields)), table.fetch(table.select(fields)))
    assert [*next(copy.batches({"new": Field(3, "number")}, 3))["new"]] == [0, 1, 2]


def test_numbers_and_dates_in_other_spellings_agree(convert):
    amounts = np.resize([1234.5, -0.25, 980.0, 1_000_000.0, 1234.0], 60)
    day = pd.Timestamp("2026-03-09 00:30") + pd.to_timedelta(np.arange(60) * 7, "h")
    log = log_table(60).assign(reward=amounts, cost=amounts, views=amounts.clip(0), day=day)
    english = log.reward.map("{:,.2f}".format).str.removesuffix(".00")
    spelt = log.assign(
        reward=english.str.translate(str.maketrans(",.", ".,")) + " €",
        cost=("$" + english).str.replace(r"\$-(.*)", r"($\1)", regex=True),
        views=english.str.replace(",", " ").mask(amounts < 0, "0"),
        propensity=log.propensity.map("{:.0%}".format),
        day=log.day.dt.strftime("%b %d, %Y %I:%M:%S %p"),
    )
    options = {"time": "day", "guardrail": "cost<=1", "per": "views"}
    assert_same(reduce(convert(spelt), **options).strata, reduce(log, **options).strata)


def test_actions_are_lowered_alike(convert):
    actions = ["İade", "ΟΔΟΣ"]
    log = log_table()[["reward", "propensity"]].assign(action=np.resize(actions, 400))
    expected = reduce(log.assign(policy_new=np.resize([0.25, 0.75], 400)))
    columns = {"policy_new_İade": 0.25, "policy_new_ΟΔΟΣ": 0.75}
    assert_same(reduce(convert(log.assign(**columns))), expected)
