"""Wrong propensities, several loggers, the target's own decisions, and scores."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesope
from bayesope.checks.propensities import check_propensities
from experiments.loggers import simulated
from experiments.reviewing import width
from tests import worlds
from tests.cases.tables.log import LOG
from tests.cells.tables import reduce


def codes(result):
    return {each.code for each in result.warnings}


def near(interval, truth):
    return worlds.near(vars(interval), truth)


@pytest.mark.parametrize("share", [0.7, 0.55])
def test_an_uneven_split_logged_as_even_does_not_ship(share, tmp_path):
    rng = np.random.default_rng(0)
    took_a, returning = np.arange(20_000) < 20_000 * share, rng.random(20_000) < 0.5
    log = pd.DataFrame({"action": np.where(took_a, "A", "B"), "propensity": 0.5})
    log = log.assign(
        reward=rng.binomial(1, 0.05 + 0.15 * returning), policy_new=1.0 * (took_a == returning)
    )
    result = bayesope.evaluate(log)
    assert result.policies["new"].held_back_by == ["propensities_wrong"]
    assert result.record.propensities.worst.mean == pytest.approx(2 * share)
    written = bayesope.reduce(log, tmp_path / "cells.csv")
    assert worlds.warned(written, "propensities_wrong")
    stored = bayesope.evaluate(written["path"])
    assert stored.record.propensities.status == "failed"
    assert stored.policies["new"].held_back_by == ["propensities_wrong"]


def counted(rows, **columns):
    table = pd.DataFrame({"action": [0, 1] * (len(rows) // 2), "count": rows, **columns})
    return table.assign(reward=0, propensity=0.5, policy_new=0.5)


def test_the_test_is_binomial_and_looks_within_intents_and_periods():
    worst = check_propensities(reduce(counted([560, 440])).actions).worst
    assert worst.p_value == pytest.approx(stats.binom.sf(559, 1_000, 0.5))
    rows, halves = [600, 400, 400, 600], ["2026-01-01"] * 2 + ["2026-01-02"] * 2
    assert check_propensities(reduce(counted(rows)).actions).status == "passed"
    for within, reduction in {
        "intent": reduce(counted(rows, intent=list("aabb")), by_intent=True),
        "period": reduce(counted(rows, day=halves), time="day"),
    }.items():
        assert check_propensities(reduction.actions).worst.within == within


def test_users_who_keep_their_action_are_not_taken_for_rows():
    log = counted([100] * 60, user=range(60)).assign(action=np.arange(60) < 34)
    found = [check_propensities(reduce(log, unit=unit).actions).status for unit in (None, "user")]
    assert found == ["failed", "passed"]


def test_what_cannot_be_tested_is_never_ok():
    text = bayesope.evaluate(LOG.drop(columns="action")).summary(details=True)
    assert "Not tested: the log has no column of actions" in text
    assert "(ok)" not in text
    for log in (LOG.assign(action=1), LOG.assign(propensity=1), LOG.assign(action=LOG.row)):
        assert check_propensities(reduce(log).actions).status == "not_tested"


def test_rows_with_propensity_one_show_the_gap_exactly():
    chosen = np.r_[np.arange(1_000) >= 100, np.arange(1_000) < 100]
    log = pd.DataFrame({"propensity": np.repeat([1, 0.1], 1_000), "policy_new": 1.0 * chosen})
    result = bayesope.evaluate(log.assign(reward=np.arange(2_000) % 5 > 0))
    assert "On 5.0% of the log" in result.warnings[0].message
    assert result.warnings[0].details["unsupported_share"] == pytest.approx(0.05, abs=0.01)
    assert result.policies["new"].value.lower < 0.76


def test_missed_traffic_widens_rare_clicks_and_does_not_pull_them_up():
    """The weights fall 2.9 standard errors short. A guess of 1/2 there would swamp the rate."""
    log = pd.DataFrame({"reward": [0, 1, 0, 1], "count": [9_530, 32, 433, 5]})
    found = bayesope.evaluate(log.assign(propensity=0.0125, policy_new=[0, 0, 0.25, 0.25]))
    value, plain = found.policies["new"].value, 5 / 438
    assert value.estimate == pytest.approx(plain, abs=width(value) / 8)
    assert value.upper > stats.beta(5.5, 433.5).ppf(0.95)


def test_a_far_logger_does_not_spoil_a_close_one():
    rng, truth = np.random.default_rng(0), simulated.RATES @ simulated.CANDIDATE
    far, close = (simulated._logged(x, 3_000, rng) for x in (simulated.FAR, simulated.CLOSE))
    log = pd.concat(
        [far.assign(v="far", day="2026-01-01"), close.assign(v="close", day="2026-01-02")]
    )
    alone = bayesope.evaluate(close).policies["new"]
    latest, named = (
        bayesope.evaluate(log, logger="v", **options).policies["new"]
        for options in ({"time": "day"}, {"baseline": "far"})
    )
    assert width(latest.value) == pytest.approx(width(alone.value), rel=0.1)
    assert near(latest.lift, truth - simulated.RATES @ simulated.CLOSE)
    # Only a logger's own rows give a lift over it.
    assert vars(named.lift) == pytest.approx(
        vars(bayesope.evaluate(far).policies["new"].lift), abs=width(named.lift) / 10
    )
    assert bayesope.evaluate(log, logger="v").policies["new"].held_back_by == ["logger_unknown"]


def test_a_change_of_logger_is_not_drift():
    rng, loggers = np.random.default_rng(1), [simulated.FAR] * 5 + [simulated.CLOSE] * 3
    days = [
        simulated._logged(x, 3_000, rng).assign(day=20260101 + n, v=n > 4)
        for n, x in enumerate(loggers)
    ]
    result = bayesope.evaluate(pd.concat(days), time="day", logger="v")
    running = result.record.logging_policy.value
    assert near(running, simulated.RATES @ simulated.CLOSE)
    assert width(running) < 0.05
    assert not codes(result)


def test_the_targets_own_decisions_count():
    log = LOG.assign(intent=LOG.row // 100)
    flipped = bayesope.evaluate(log, log.eval("reward = 1 - reward"))
    assert flipped.policies["new"].verdict != "ship"
    assert near(flipped.policies["new"].lift, -0.24)
    assert "tables_disagree" in codes(flipped)
    targets = pd.concat([log] * 4), log, log.assign(propensity=log.propensity.mask(log.row == 7))
    more, same, unsound = (bayesope.evaluate(log, each) for each in targets)
    assert width(more.policies["new"].lift) < 0.7 * width(same.policies["new"].lift)
    assert width(unsound.policies["new"].lift) == pytest.approx(
        width(same.policies["new"].lift), rel=0.1
    )
    assert (codes(more), codes(unsound)) == (set(), {"decisions_unused"})


@pytest.mark.parametrize("column", ["confidence", "predicted_value_new"])
def test_numbers_in_both_tables_correct_for_change_inside_a_cell(column):
    rng = np.random.default_rng(0)
    log, target = (
        pd.DataFrame({column: rng.beta(*shape, 5_000), "intent": rng.integers(2, size=5_000)})
        for shape in ((3, 2), (2, 3))
    )
    action = rng.integers(2, size=5_000)
    log = log.assign(propensity=0.5, policy_new=action, predicted_reward=log[column] * action)
    log["reward"] = rng.binomial(1, np.where(action, log[column], 0.3))
    options = {"scores": column} if column == "confidence" else {}
    found = bayesope.evaluate(log, target, **options).policies["new"]
    assert near(found.value, 0.4)
    assert near(found.lift, 0.05)
    assert width(found.value) < 0.08
    assert near(bayesope.evaluate(log, target[["intent"]]).policies["new"].value, 0.6)


def test_weak_mappers_add_their_audits_to_the_advice():
    result = bayesope.evaluate(*worlds.tables(rows=60, accuracy=0.45))
    (warning,) = worlds.warned(result.to_dict(), "audit_needed")
    plan = result.plan()["policies"]["good"]
    assert plan["together"]["audit"] >= 60
    assert warning["message"].split(". ")[-1] in plan["next_step"]["message"]


def test_loggers_that_saw_unlike_traffic_ship_no_loser():
    rng = np.random.default_rng(0)
    french, action = rng.integers(2, size=(2, 20_000))
    log = pd.DataFrame({"country": french, "v": rng.binomial(1, 0.2 + 0.6 * french)})
    log = log.assign(propensity=0.5, policy_new=0.1 + 0.8 * action)
    log["reward"] = rng.binomial(1, 0.7 - 0.5 * french - 0.15 * action)
    blind = bayesope.evaluate(log, logger="v", baseline="1")
    assert near(blind.policies["new"].lift, -0.06)
    told = bayesope.evaluate(log, logger="v", baseline="1", segment="country")
    assert near(told.policies["new"].lift, -0.06)
    assert not codes(told)


def test_a_straggler_does_not_make_its_logger_the_running_one():
    days = np.datetime64("2026-01-05") + np.arange(1_400) // 100 * np.timedelta64(1, "D")
    log = worlds.plain_log(rows=1_400).assign(day=days, v=np.where(np.arange(1_400) < 1_200, 1, 2))
    log.loc[1_399, "v"] = 1
    assert reduce(log, time="day", period="week", logger="v").strata.latest_logger == "2"
    log.loc[1_370:, "v"] = 1
    assert "logger_unsure" in codes(bayesope.evaluate(log, time="day", logger="v"))


def test_a_target_with_decisions_needs_no_mappers_and_is_not_dropped_in_silence():
    flipped = LOG.eval("reward = 1 - reward")
    assert "tables_disagree" in codes(bayesope.evaluate(LOG, flipped))
    found = reduce(LOG.assign(intent=LOG.row % 2, views=2), flipped.assign(intent=0), per="views")
    assert [each.code for each in found.findings] == ["decisions_unused"]
    with pytest.raises(bayesope.InputError, match="no mapper column"):
        reduce(LOG, flipped[["reward"]])
