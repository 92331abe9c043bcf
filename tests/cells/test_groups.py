"""Sums by period, segment, logger and metric come from the one scan, and statistics keep them."""

import duckdb
import numpy as np
import pytest

import bayesope
from bayesope import InputError
from bayesope.limits import MAX_LEVELS, MAX_METRICS, MAX_PERIODS
from tests.cells.tables import (
    GROUPS,
    MAPPERS,
    RICH,
    assert_same,
    grouped_log,
    log_table,
    reduce,
    traffic,
)

LOG = grouped_log()


@pytest.fixture(scope="module")
def whole():
    return reduce(LOG, **RICH, **GROUPS)


def test_each_level_holds_the_sums_of_its_rows(whole):
    groups = whole.strata
    assert_same(whole, reduce(LOG, **RICH))
    weeks = (LOG.day - np.timedelta64(1, "D") * LOG.day.dt.day_of_week).dt.strftime("%Y-%m-%d")
    for role, column in {"segment country": LOG.country, "logger": LOG.v, "period": weeks}.items():
        levels = groups.levels[role]
        assert levels.names == tuple(sorted(set(column)))
        expected = reduce(LOG[column == levels.names[1]], **RICH).rewards
        assert_same(groups.rewards.totals[levels.code == 1].sum(0), expected.totals[0])
        assert_same(groups.rewards.products[levels.code == 1].sum(0), expected.products[0])


@pytest.mark.parametrize("column", ["cost", "views"])
def test_a_metric_is_summed_as_a_reward_is(whole, column):
    plain = LOG.drop(columns="predicted_value_old")
    expected = reduce(plain, **RICH | {"reward": column, "reward_cap": None}).rewards
    found = whole.strata.metric(column)
    assert found.reward_range == expected.reward_range
    assert_same(found.totals.sum(0), expected.totals[0])
    assert_same(found.products.sum(0), expected.products[0])


@pytest.mark.slow
def test_statistics_keep_groups_and_merge(whole, tmp_path):
    by_day = RICH | GROUPS | {"period": None}
    parts = [
        bayesope.reduce(rows, tmp_path / name, **by_day)["path"]
        for name, rows in {"a.csv": LOG[:250], "b.parquet": LOG[250:]}.items()
    ]
    both = bayesope.reduce(parts, tmp_path / "both.parquet")["path"]
    for source in (parts, both, [parts[0], LOG[250:]]):
        assert_same(reduce(source, **RICH, **GROUPS).strata, whole.strata)
    assert_same(reduce(both, period="week").strata, whole.strata)
    assert reduce(both).options.guardrail == ("cost<=2%",)
    assert reduce(both, guardrail="Cost<=9").options.guardrail == ("Cost<=9",)


def test_scores_are_summed_in_the_one_scan_and_kept(tmp_path):
    log = LOG.drop(columns=[*MAPPERS, "intent"]).assign(sure=LOG.cost.mask(LOG.views == 0))
    options, target = RICH | {"scores": "sure", "guardrail": "views<=1"}, log[["sure", "user"]]
    found, score = reduce(log, target, **options).strata, log.sure.fillna(0)
    mass, weight = log["count"] * log.weight, log.policy_new / log.propensity
    assert found.scores.names == ("sure",)
    assert_same(found.scores.products.ravel(), np.array([mass @ score**2]))
    for metric, values in {"": log.reward.clip(upper=4), "views": log.views}.items():
        expected = np.array([mass * weight @ score, mass * weight * values @ score])
        assert_same(found.metric(metric).scored[0, 1, :, 0], expected)
    stored = bayesope.reduce(log, tmp_path / "log.csv", **options)["path"]
    assert_same(reduce(stored, target).strata, found)


def test_statistics_say_what_they_lack(tmp_path):
    weekly = bayesope.reduce(
        LOG, tmp_path / "a.csv", time="day", period="week", guardrail="views<=1"
    )
    for options, message in [
        ({"time": "day", "period": "month"}, "by week, which does not make up a month"),
        ({"segment": "country"}, "without --segment country"),
        ({"guardrail": "cost<=1"}, "without a --guardrail on cost"),
        ({"per": "views"}, "without --per views"),
        ({"logger": "v"}, "without --logger"),
        ({"scores": "cost"}, "without --scores"),
    ]:
        with pytest.raises(InputError, match=message):
            reduce(weekly["path"], **options)


def test_young_rows_are_left_out_of_rows_and_of_statistics(tmp_path):
    young = LOG.day > LOG.day.max() - np.timedelta64(5, "D")
    unarrived = LOG.assign(reward=LOG.reward.mask(young))
    stored = bayesope.reduce(LOG, tmp_path / "days.csv", time="day")["path"]
    cut = bayesope.reduce(unarrived, tmp_path / "cut.csv", time="day", matures="5d")["path"]
    assert reduce(cut).facts.maturity == reduce(stored, time="day", matures="5d").facts.maturity
    for source in (unarrived, stored, cut):
        assert_same(reduce(source, time="day", matures="5d"), reduce(LOG[~young]))
    with pytest.raises(InputError, match="older than --matures 9w"):
        reduce(LOG, time="day", matures="9w")


def test_segments_ignore_case_and_name_the_empty_one():
    log = log_table(8).assign(shop=["DE", "DE", "de ", None, "", "007", "7", "NA"])
    levels = reduce(log, traffic(2).assign(shop="De"), segment="shop").strata.segments["shop"]
    assert (levels.names, levels.in_target) == (("(empty)", "007", "7", "DE", "NA"), {"DE": 2})


def test_limits_are_refused_before_the_scan():
    rows = "SELECT 1 AS reward, 1 AS propensity, 1 AS policy_new, {} AS x FROM range(1e12::INT8)"
    for options, column, limit in [
        ({"segment": "x"}, "range", MAX_LEVELS),
        ({"logger": "x"}, "range", MAX_LEVELS),
        ({"time": "x", "period": "day"}, "1e9 + 1000 * range", MAX_PERIODS),
    ]:
        with pytest.raises(InputError, match=f"the limit is {limit}"):
            reduce(duckdb.connect().sql(rows.format(column)), **options)
    with pytest.raises(InputError, match=f"guardrails; the limit is {MAX_METRICS}"):
        reduce(LOG, guardrail=[f"x{n}<=1" for n in range(MAX_METRICS + 1)])


def test_a_column_keeps_its_usual_role_beside_a_new_one():
    log = log_table().rename(columns={"truth": "intent"}).assign(policy_version="v1")
    found = reduce(log, by_intent=True, segment="intent,mapper_a", logger="policy_version")
    assert_same(found, reduce(log.drop(columns="policy_version"), by_intent=True))
