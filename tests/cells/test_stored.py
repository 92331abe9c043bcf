"""Saved cell statistics give the review that the rows give."""

import re
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import bayesope
from bayesope.cells.reduction import save_cell_statistics
from bayesope.cells.stored import VERSION
from bayesope.problems import InputError
from tests.cells.tables import (
    GROUPS,
    RICH,
    ReadOptions,
    assert_same,
    grouped_log,
    log_table,
    reduce,
    rich_log,
    traffic,
)

HERE = Path(__file__).parent


def save(table, path, **options):
    save_cell_statistics(table, path, options=ReadOptions(**options))
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save(log_table(), tmp_path_factory.mktemp("saved") / "log.parquet")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_partitions_merge(suffix, tmp_path):
    log, target = rich_log(), traffic().assign(user=range(300), reward=0.5)
    expected = reduce(log, target, **RICH)
    days = [save(log[n::2], tmp_path / "days" / f"{n}.{suffix}", **RICH) for n in range(2)]
    today = save(target, tmp_path / f"target.{suffix}", **RICH)
    merged = save(days, tmp_path / f"merged.{suffix}")
    for source in (tmp_path / "days", merged, [days[0], log[1::2]]):
        found = reduce(source, today, **RICH)
        assert_same(found, expected)
        assert found.rows is None
        assert found.inputs["log"].units == expected.inputs["log"].units
    assert_same(reduce(merged, today), expected)


def test_options_apply_at_the_review(saved):
    log, target = log_table(), traffic()
    options = {"mappers": "a,c", "policies": "old", "label_map": {"returns": "delivery"}}
    assert_same(reduce(saved, target, **options), reduce(log, target, **options))
    assert_same(reduce(saved), reduce(log))
    assert_same(reduce(saved, saved), reduce(log, log))
    assert_same(reduce(saved, target, with_rewards=False), reduce(log, target, with_rewards=False))


def test_awkward_names_are_kept(tmp_path):
    log = log_table(intents=['a"b', "=1+1", "007"])
    log = log.rename(columns={"mapper_a": 'mapper_a"b.c', "policy_new": "policy_=1+1"})
    for name in ("log.csv", "log.parquet"):
        assert_same(reduce(save(log, tmp_path / name), by_intent=True), reduce(log, by_intent=True))


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_any_version_still_opens(version):
    found = reduce(HERE / f"version_{version}" / "cells.csv", by_intent=True)
    assert_same(found, reduce(HERE / "version_1" / "log.csv", by_intent=True, **RICH))
    assert_same(reduce(HERE / f"version_{version}" / "cells.parquet", by_intent=True), found)


def test_the_newest_version_is_written_as_it_was(tmp_path):
    expected = (HERE / f"version_{VERSION}" / "cells.csv").read_text(encoding="utf-8")
    for source in ("version_1/log.csv", f"version_{VERSION}/cells.parquet"):
        written = save(HERE / source, tmp_path / "cells.csv", **RICH)
        assert written.read_text(encoding="utf-8") == expected


def test_groups_of_version_3_still_open():
    found = reduce(HERE / "version_3" / "groups.parquet", **GROUPS)
    log = grouped_log(60)
    log["day"] = log.day.dt.to_period("W").dt.start_time  # the file was reduced by week
    assert_same(found.strata, reduce(log, **GROUPS).strata)
    unnamed = bayesope.evaluate(HERE / "version_3" / "groups.parquet", min_lift=-1e3)
    assert unnamed.record.per == "views"
    assert "guardrail_unnamed" in unnamed.policies["new"].held_back_by


def test_version_4_applies_all_that_it_was_made_with():
    log = pd.read_csv(HERE / "version_4" / "log.csv")
    options = GROUPS | {"scores": "sure", "matures": "7d", "reward_floor": -1, "baseline": "old"}
    target = log[["country", "sure", "predicted_value_old"]][::2]
    found = bayesope.evaluate(HERE / "version_4" / "groups.parquet", target, period="week").record
    expected = bayesope.evaluate(log, target, **options).record
    assert (found.criteria, found.covariates) == (expected.criteria, expected.covariates)
    assert found.facts.maturity == expected.facts.maturity
    for part in ("lift", "value"):
        ours, theirs = (vars(getattr(each.policies["new"], part)) for each in (found, expected))
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("arms", {"arm": "model", "proxy": "judge", "baseline": "a", "split": "a=0.5,b=0.5"}),
        ("episodes", {"episode": "chat", "step": "turn"}),
    ],
)
def test_version_5_keeps_its_design(name, options):
    found = bayesope.evaluate(HERE / "version_5" / f"{name}.parquet").record
    expected = bayesope.evaluate(HERE / "version_5" / f"{name}.csv", **options).record
    assert found.facts.design == expected.facts.design
    for policy, each in expected.candidates.items():
        assert vars(found.policies[policy].lift) == pytest.approx(vars(each.lift), rel=1e-4)


def test_versions_merge_and_the_first_says_that_it_cannot_check_an_option(tmp_path):
    old, rows = HERE / "version_1" / "cells.parquet", pd.read_csv(HERE / "version_1" / "log.csv")
    new = save(rows[:20], tmp_path / "new.parquet", **RICH)
    expected = reduce(pd.concat([rows, rows[:20]]), **RICH)
    assert_same(reduce(save([old, new], tmp_path / "both.csv")), expected)
    warning = reduce(old, reward="revenue").findings[0]
    assert warning.code == "option_ignored"
    assert "--reward had no effect: the statistics are of version 1" in warning.message


WIDE = log_table().assign(revenue=2.0, n=2, chance=0.5, action=0, policy_other=0.5)
FLAT, STEEP = (pd.DataFrame({"action": [0, 1], "policy_x": [p, 1 - p]}) for p in (0.5, 0.9))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"reward": "revenue"}),
        ({}, {"propensity": "chance"}),
        ({}, {"count": "n"}),
        ({}, {"intent": "truth"}),
        ({"sample_weight": "n"}, {"sample_weight": "chance"}),
        ({"unit": "n"}, {"unit": "truth"}),
        ({"policies": "new"}, {"policies": {"new": "policy_other"}}),
        ({"mappers": "a,b"}, {"mappers": {"a": "mapper_c", "b": "mapper_b"}}),
        ({"policy_table": FLAT}, {"policy_table": STEEP}),
    ],
)
def test_statistics_are_neither_merged_nor_reviewed_under_other_options(first, second, tmp_path):
    one = save(WIDE[:150], tmp_path / "1.parquet", **first)
    save(WIDE[150:], tmp_path / "2.parquet", **first)
    expected = reduce(WIDE, by_intent=True, **first)
    for options in (first, {}):
        assert_same(reduce(tmp_path, by_intent=True, **options), expected)
    with pytest.raises(InputError, match="was reduced with"):
        reduce(one, by_intent=True, **second)
    save(WIDE[150:], tmp_path / "2.parquet", **second)
    with pytest.raises(InputError, match="do not merge: they differ in"):
        reduce(tmp_path, by_intent=True)


def test_statistics_remember_a_stated_range(tmp_path):
    one = save(WIDE[:150], tmp_path / "1.csv", reward_range=(0, 5))
    assert_same(reduce(one), reduce(WIDE[:150], reward_range=(0, 5)))
    save(WIDE[150:], tmp_path / "2.csv", reward_range=(0, 9))
    with pytest.raises(InputError, match="differ in --reward-range"):
        reduce(tmp_path)
    assert reduce(tmp_path, reward_range=(0, 2)).rewards.reward_range == (0, 2)


def test_options_for_the_log_suit_a_target_that_lacked_those_columns(tmp_path):
    options = {"count": "n", "reward": "revenue", "sample_weight": "chance"}
    target = save(traffic(), tmp_path / "target.parquet")
    assert_same(reduce(WIDE, target, **options), reduce(WIDE, traffic(), **options))


def test_the_sql_in_the_docs_makes_the_same_table():
    page = (HERE.parents[1] / "docs" / "large-logs.md").read_text(encoding="utf-8")
    for_log, for_target = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    log = rich_log().drop(columns=["count", "intent", "predicted_reward", "predicted_value_old"])
    warehouse = duckdb.connect()
    warehouse.register("log", log)
    warehouse.register("target", traffic())
    assert_same(reduce(warehouse.sql(for_log), warehouse.sql(for_target)), reduce(log, traffic()))


def test_policies_may_be_numbered_in_any_order(saved):
    swapped = pd.read_parquet(saved).assign(policy_1="old", policy_2="new")
    log = log_table().rename(columns={"policy_new": "policy_old", "policy_old": "policy_new"})
    assert_same(reduce(swapped.rename(columns=str.upper)), reduce(log))


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda table: table.assign(bayesope_cells=9), {}, "version '9'.*Upgrade"),
        (lambda table: table.assign(made_with="[1]"), {}, "bad `made_with`"),
        (lambda table: table.drop(columns="sum_w1_r"), {}, "lacks the columns 'sum_w1_r'"),
        (lambda table: table.drop(columns="sum_w1_w2"), {}, "lacks the columns 'sum_w1_w2'"),
        (lambda table: table.assign(row_count=-1), {}, "'row_count'.*'-1'"),
        (lambda table: table.assign(sum_r=None), {}, "'sum_r'.*empty"),
        (lambda table: pd.concat([table, table.assign(policy_1="x")]), {}, "do not merge"),
        (lambda table: [table, table.assign(policy_1="x")], {}, "differ in their policies"),
        (lambda table: table, {"unit": "user"}, "without --unit"),
        (lambda table: table, {"reward_cap": 0.5}, "without --reward-cap 0.5"),
        (lambda table: table, {"reward_range": (0, 0.5)}, "outside --reward-range"),
        (lambda table: table, {"policies": "best"}, "no policy 'best'"),
    ],
)
def test_damaged_or_unsuited_statistics_are_refused(saved, damage, options, message):
    with pytest.raises(InputError, match=message):
        reduce(damage(pd.read_parquet(saved)), **options)


def test_nothing_else_is_overwritten(saved, tmp_path):
    rows = tmp_path / "log.csv"
    log_table().to_csv(rows)
    before = rows.read_bytes(), saved.read_bytes()
    with pytest.raises(InputError, match="is not cell statistics"):
        save(rows, rows)
    with pytest.raises(InputError, match="propensity"):
        save(log_table().assign(propensity=0), saved)
    with pytest.raises(InputError, match="listed twice"):
        reduce([saved, saved])
    assert (rows.read_bytes(), saved.read_bytes()) == before
