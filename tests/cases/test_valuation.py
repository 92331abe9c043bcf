"""Small logs on which one option's correction can undo another's, and their right outcomes.

The coin is a log with two actions at even odds, which pay 30% and 40% of the time. Its candidate
takes the second nine times in ten, for a lift of 0.04.
"""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, chi2, norm

import bayesope

MONDAY = np.datetime64("2026-01-05")
TO_AN_END = norm.ppf(0.95)
UNLUCKY = 0.003  # the most often that a right review fails a test of a rate
over_logs = pytest.mark.parametrize("logs", [5, pytest.param(25, marks=pytest.mark.slow)])


def coin(rng, rows=20_000, *, first=0.3, gain=0.1, split=0.5, takes=0.9, **columns):
    """The logger takes the second action with chance `split`, and the candidate with `takes`."""
    action = rng.binomial(1, split, rows)
    return pd.DataFrame(
        {
            "action": action,
            "reward": rng.binomial(1, first + gain * action),
            "propensity": np.where(action, split, 1 - split),
            "policy_new": np.where(action, takes, 1 - takes),
            **columns,
        }
    )


def two_arms(log):
    """Each action as a policy of its own."""
    return log.drop(columns="policy_new").assign(choice_old=0, choice_new=1)


def new(*tables, **options):
    return bayesope.evaluate(*tables, **options).policies["new"]


def generators(logs):
    return map(np.random.default_rng, range(logs))


def warned(result):
    return {each.code: each.message for each in result.warnings}


def standard_errors(interval, truth):
    end = interval.upper if truth > interval.estimate else interval.lower
    return TO_AN_END * abs(truth - interval.estimate) / abs(end - interval.estimate)


def assert_one_in_twenty(shipped):
    assert sum(shipped) <= binom.isf(UNLUCKY, len(shipped), 0.05)


def assert_nine_in_ten(errors):
    assert sum(error <= TO_AN_END for error in errors) >= binom.ppf(UNLUCKY, len(errors), 0.9)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


# Segments and scores


@pytest.mark.parametrize("further", ["nothing", "time", "logger", "guardrail", "predicted"])
def test_a_score_that_echoes_a_segment_does_not_undo_its_shift(rng, further):
    def traffic(losing):
        score = losing + rng.normal(0, 0.2, len(losing))
        columns = {"country": np.where(losing, "jp", "de"), "score": score}
        return columns | ({"predicted_value_new": 0.4 - 0.1 * score} if predicted else {})

    predicted, losing = further == "predicted", rng.random(40_000) < 0.25
    gain = np.where(losing, -0.1, 0.1)
    log = coin(rng, 40_000, gain=gain, **traffic(losing))
    log["day"], log["version"] = (
        MONDAY + rng.integers(14, size=len(log)) * np.timedelta64(1, "D"),
        "v2",
    )
    log.loc[log.day < MONDAY + 4 * np.timedelta64(1, "D"), "version"] = "v1"
    log["cost"] = rng.binomial(1, 0.5 - gain * log.action)
    if predicted:
        log["predicted_reward"] = log.predicted_value_new
    options = {
        "time": {"time": "day"},
        "logger": {"logger": "version", "baseline": "v2"},
        "guardrail": {"guardrail": "cost<=+0"},
        "predicted": {"scores": None},
    }.get(further, {})
    target = pd.DataFrame(traffic(rng.random(20_000) < 0.6875))
    policy = new(log, target, **{"segment": "country", "scores": ["score"]} | options)
    assert standard_errors(policy.lift, -0.015) < 4
    assert policy.verdict != "ship"
    if further == "guardrail":
        assert standard_errors(policy.guardrails["cost"].lift, 0.015) < 4


def test_two_segments_shift_jointly_though_neither_shifts_alone(rng):
    def traffic(losing):
        country = rng.integers(2, size=len(losing))
        return {"country": np.where(country, "jp", "de"), "paid": country ^ losing}

    losing = rng.random(20_000) < 0.5
    log = coin(rng, gain=np.where(losing, -0.1, 0.3), **traffic(losing))
    target = pd.DataFrame(traffic(rng.random(10_000) < 0.95))
    policy = new(log, target, segment=["country", "paid"])
    assert standard_errors(policy.lift, -0.032) < 4
    assert policy.verdict == "do_not_ship"


@pytest.mark.parametrize("logs", [3, pytest.param(25, marks=pytest.mark.slow)])
def test_a_thin_segment_is_valued_as_a_thin_intent_is(logs):
    rare, values = np.arange(5_000) < 8, {"kind": [], "intent": []}
    for rng in generators(logs):
        log = coin(rng, 5_000, first=np.where(rare, 0.5, 0.02), gain=0)
        for column, found in values.items():
            target = pd.DataFrame({column: ["rare", "usual"], "count": [6_000, 4_000]})
            labelled = log.assign(**{column: np.where(rare, "rare", "usual")})
            found.append(new(labelled, target, segment="kind" if column == "kind" else None).value)
    segment, intent = (np.array([(x.lower, x.upper) for x in each]) for each in values.values())
    assert np.median(np.diff(segment) / np.diff(intent)) == pytest.approx(1, abs=0.25)
    truth = 0.6 * 0.5 + 0.4 * 0.02
    covered = [((ends[:, 0] <= truth) & (truth <= ends[:, 1])).sum() for ends in (segment, intent)]
    assert covered[0] >= binom.ppf(UNLUCKY, logs, min(covered[1] / logs, 0.9))


@over_logs
def test_a_target_of_few_users_has_an_uncertain_mix_of_segments(logs):
    errors = []
    for rng in generators(logs):
        country = rng.choice(["de", "jp"], 20_000)
        log = coin(rng, gain=np.where(country == "de", 0.25, -0.25), country=country)
        log["user"] = np.arange(100, 20_100)
        users = pd.DataFrame({"user": range(100), "country": rng.choice(["de", "jp"], 100)})
        policy = new(log, users.loc[users.index.repeat(100)], unit="user", segment="country")
        errors.append(standard_errors(policy.lift, 0))
    assert_nine_in_ten(errors)
    assert np.square(errors).sum() < chi2.isf(UNLUCKY, logs)


def test_a_segment_that_the_target_lacks_is_named_beside_the_verdict(rng):
    log = coin(rng, country=rng.choice(["de", "jp"], 20_000), intent=rng.choice(["a", "b"], 20_000))
    target = pd.DataFrame({"market": "jp", "intent": ["a", "b"], "count": 5_000})
    result = bayesope.evaluate(log, target, segment="country")
    assert "country" in warned(result).get("segment_not_in_target", "")
    reason = result.policies["new"].reason
    assert "country" in reason or "segment_not_in_target" in reason


def test_a_segment_set_after_the_action_is_named_and_shows_no_harm(rng):
    log = coin(rng, first=0.1, gain=0.05)
    log["payment"] = np.where(log.reward, rng.choice(["card", "invoice"], len(log)), None)
    result = bayesope.evaluate(log, segment="payment")
    policy = result.policies["new"]
    assert not any(each.harmed for each in (policy.by_segment or {}).get("payment", {}).values())
    assert "segment_harmed" not in warned(result)
    assert "payment" in warned(result).get("segment_after_action", "")
    assert standard_errors(policy.lift, 0.02) < 4


# Time and loggers


def rising_log(rng, before, after, rows=28_000):
    """Two equal arms pay 10% for a week, then 20%. The split goes from `before` to `after`."""
    day = rng.integers(14, size=rows)
    first, split = np.where(day < 7, 0.1, 0.2), np.where(day < 7, before, after)
    return two_arms(
        coin(rng, rows, first=first, gain=0, split=split, day=MONDAY + day * np.timedelta64(1, "D"))
    )


@over_logs
def test_a_ramp_between_equal_arms_does_not_ship(logs):
    found = [
        new(rising_log(rng, 0.5, 0.99), time="day", baseline="old") for rng in generators(logs)
    ]
    assert_one_in_twenty([policy.verdict == "ship" for policy in found])
    assert_nine_in_ten([standard_errors(policy.lift, 0) for policy in found])


@over_logs
def test_a_ramp_logged_with_its_overall_propensity_does_not_ship(logs):
    shipped = []
    for rng in generators(logs):
        log = rising_log(rng, 0.1, 0.5)
        log["propensity"] = np.where(log.action, 0.3, 0.7)
        result = bayesope.evaluate(log, time="day", baseline="old")
        assert result.record.propensities.status == "failed"
        shipped.append(result.policies["new"].verdict == "ship")
    assert_one_in_twenty(shipped)


def test_time_alone_is_enough_to_fit_a_ramps_propensities(rng):
    log = rising_log(rng, 0.1, 0.5, rows=8_000).drop(columns="propensity")
    policy = new(log, time="day", baseline="old", estimate_propensity=True)
    assert standard_errors(policy.lift, 0) < 4


@over_logs
def test_a_logger_that_ran_only_on_a_weekend_is_not_beaten_by_weekdays(logs):
    shipped = []
    for rng in generators(logs):
        day = rng.integers(28, size=100_000)
        first, split = np.where(day % 7 < 5, 0.33, 0.3), np.where(day < 26, 0.5, 0.3)
        log = coin(
            rng,
            len(day),
            first=first,
            gain=0,
            split=split,
            day=MONDAY + day * np.timedelta64(1, "D"),
        )
        log = log.assign(version=np.where(day < 26, "v1", "v2")).value_counts().reset_index()
        shipped.append(new(log, time="day", logger="version").verdict == "ship")
    assert_one_in_twenty(shipped)


def between_loggers(rng, days_of_v2):
    """The candidate beats v1 by 0.04, and loses 0.03 to v2, which has replaced it."""
    day = rng.integers(28, size=56_000)
    running = day >= 28 - days_of_v2
    columns = {
        "day": MONDAY + day * np.timedelta64(1, "D"),
        "version": np.where(running, "v2", "v1"),
    }
    return coin(rng, len(day), split=np.where(running, 0.9, 0.2), takes=0.6, **columns)


def test_a_logger_too_young_to_have_matured_is_still_the_one_to_beat(rng):
    log = between_loggers(rng, days_of_v2=5)
    assert new(log, time="day", logger="version", matures="7d").verdict != "ship"


@pytest.mark.parametrize("as_cost", [False, True])
def test_refunds_that_have_not_arrived_are_no_gain(rng, as_cost):
    day = rng.integers(28, size=56_000)
    log = coin(rng, len(day), first=0.1, gain=0.02, day=MONDAY + day * np.timedelta64(1, "D"))
    log.loc[(day >= 25) & (log.action == 1), "reward"] = 0
    log["reward"] *= 1 if as_cost else -1
    assert new(log, time="day", lower_is_better=as_cost).verdict != "ship"


# Guardrails and many candidates


def test_costs_that_doubled_between_loggers_do_not_hide_a_dearer_candidate(rng):
    log = coin(rng, version=np.repeat(["v1", "v2"], 10_000))
    log["cost"] = np.where(log.version == "v2", 2, 1) * rng.gamma(20, (1 + log.action / 4) / 20)
    policy = new(log, logger="version", baseline="v2", guardrail="cost<=+2%")
    assert policy.guardrails["cost"].verdict == "broken"
    assert standard_errors(policy.guardrails["cost"].lift, 0.2) < 4
    assert policy.verdict == "do_not_ship"


@pytest.mark.parametrize(
    ("limit", "verdicts"), [("cost<=4", ("broken", "do_not_ship")), ("cost<=6", ("holds", "ship"))]
)
def test_an_unsigned_guardrail_bounds_the_level(rng, limit, verdicts):
    log = coin(rng)
    log["policy_old"] = 1 - log.policy_new
    log["cost"] = rng.gamma(20, (2.6875 + 3.125 * log.action) / 20)  # 3 for old, and 5.5 for new
    policy = new(log, baseline="old", guardrail=limit)
    assert (policy.guardrails["cost"].verdict, policy.verdict) == verdicts


def useless_candidates(rng):
    policies = {f"policy_c{number}": rng.choice([0.1, 0.9], 3_000) for number in range(20)}
    return coin(rng, 3_000, gain=0, **policies).drop(columns="policy_new")


def anything_ships(log, **options):
    return any(x.verdict == "ship" for x in bayesope.evaluate(log, **options).policies.values())


def test_the_luckiest_of_twenty_useless_candidates_ships_only_if_judged_alone():
    def best_luck(log):
        gains = (2 * log.filter(like="policy_") - 1).mul(log.reward - log.reward.mean(), axis=0)
        return (gains.mean() / gains.sem()).max()

    # One candidate needs 1.64 standard errors, and the best of twenty 2.8.
    log = next(x for x in map(useless_candidates, generators(100)) if 2 < best_luck(x) < 2.4)
    assert not anything_ships(log)
    assert anything_ships(log, simultaneous=False)


@pytest.mark.slow
def test_twenty_useless_candidates_ship_no_more_often_than_one():
    assert_one_in_twenty([anything_ships(useless_candidates(rng)) for rng in generators(20)])


# Propensities


def test_fitted_propensities_see_the_segment_that_the_logger_chose_by(rng):
    rich = rng.random(8_000) < 0.5
    first, split = np.where(rich, 0.5, 0.2), np.where(rich, 0.8, 0.2)
    log = coin(rng, len(rich), first=first, gain=-0.0625, split=split).drop(columns="propensity")
    log["country"], log["feature_age"] = np.where(rich, "de", "jp"), rng.normal(40, 10, len(log))
    policy = new(log, segment="country", estimate_propensity=True)
    assert policy.verdict != "ship"
    assert standard_errors(policy.lift, -0.025) < 4


def test_propensities_that_are_wrong_only_within_segments_fail(rng):
    chat = rng.random(20_000) < 0.5
    log = coin(rng, first=np.where(chat, 0.6, 0.3), gain=0, split=np.where(chat, 0.85, 0.15))
    log = log.assign(propensity=0.5, kind=np.where(chat, "chat", "code"))
    result = bayesope.evaluate(log, segment="kind")
    assert result.record.propensities.status == "failed"
    assert result.policies["new"].verdict != "ship"


# The target's decisions, and stored statistics


@pytest.mark.parametrize(
    "options",
    [{"per": "ones"}, {"policies": {"new": lambda rows: np.where(rows["action"], 0.9, 0.1)}}],
    ids=["ratio", "callable"],
)
def test_the_targets_own_decisions_count_however_the_value_is_given(rng, options):
    columns = {"ones": 1, "intent": np.tile(["a", "b"], 10_000)}
    tables = coin(rng, **columns), coin(rng, first=0.4, gain=-0.2, **columns)
    if "policies" in options:
        tables = [table.drop(columns="policy_new") for table in tables]
    policy = new(*tables, **options)
    assert policy.verdict != "ship"
    assert standard_errors(policy.lift, -0.08) < 4


def test_stored_statistics_apply_their_time_and_logger(rng, tmp_path):
    path = tmp_path / "cells.parquet"
    bayesope.reduce(between_loggers(rng, days_of_v2=7), path, time="day", logger="version")
    result = bayesope.evaluate(path)
    assert result.policies["new"].verdict != "ship"
    assert standard_errors(result.policies["new"].lift, -0.03) < 4
    assert (result.record.running_logger, len(result.record.history.periods)) == ("v2", 28)


def test_stored_statistics_apply_their_guardrail(rng, tmp_path):
    log, path = coin(rng), tmp_path / "cells.parquet"
    bayesope.reduce(log.assign(cost=1 + log.action), path, guardrail="cost<=+2%")
    policy = new(path)
    assert policy.verdict == "do_not_ship"
    assert policy.guardrails["cost"].verdict == "broken"


# Advice


def steady_test(rng, log_rows, target_rows):
    """Ten days of 10% against 13%, and a target whose mix of two like intents has moved."""
    levels = {
        "day": MONDAY + np.arange(10) * np.timedelta64(1, "D"),
        "intent": ["a", "b"],
        "action": [0, 1],
        "reward": [0, 1],
    }
    log = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    pays = 0.1 + 0.03 * log.action
    log["count"] = rng.multinomial(log_rows, np.where(log.reward, pays, 1 - pays) / 40)
    target = pd.DataFrame({"intent": ["a", "b"], "count": rng.multinomial(target_rows, [0.3, 0.7])})
    return log.assign(propensity=0.5, policy_new=0.1 + 0.8 * log.action), target


def open_verdicts(with_target):
    """Each one's advice, and the verdict once the advised rows are added."""
    for rng in generators(1_000):
        tables = steady_test(rng, 2_000, 2_000)[: 1 + with_target]
        result = bayesope.evaluate(*tables, time="day")
        if result.policies["new"].verdict != "cannot_tell":
            continue
        plan = result.plan()["policies"]["new"]
        step = plan["next_step"]
        rows = plan["together"] or {step["remedy"]: step.get("rows") or 0}
        further = steady_test(rng, rows.get("log_rows", 0), rows.get("target_rows", 0))
        for table, more in zip(tables, further, strict=False):
            table["count"] += more["count"]
        yield step["message"], new(*tables, time="day").verdict


@pytest.mark.parametrize("with_target", [False, True])
@pytest.mark.parametrize("logs", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_a_steady_test_is_advised_rows_that_settle_it(logs, with_target):
    messages, verdicts = zip(*islice(open_verdicts(with_target), logs), strict=True)
    assert [message for message in messages if message.startswith("No number")] == []
    assert verdicts.count("ship") >= binom.ppf(UNLUCKY, logs, 0.7)


def test_one_huge_refund_is_advised_a_floor_which_works(rng):
    log = coin(rng, first=0.05, gain=0.03)
    log["reward"] *= 40
    log.loc[log.action.idxmax(), "reward"] = -30_000
    assert "--reward-floor" in warned(bayesope.evaluate(log))["heavy_rewards"]
    result = bayesope.evaluate(log, reward_floor=-40)
    assert "heavy_rewards" not in warned(result)
    assert result.policies["new"].verdict == "ship"
    assert standard_errors(result.policies["new"].lift, 40 * 0.012) < 4
