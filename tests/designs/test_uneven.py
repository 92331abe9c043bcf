"""Tables whose rows were split, graded or rewarded unevenly, and which must not ship falsely."""

import numpy as np
import pandas as pd
import pytest

import bayesope
from tests.designs.reviews import codes, near, refused

DAY = np.datetime64("2026-01-05T00", "h")


def arms(rng, share, rate):
    size = len(rate)
    log = pd.DataFrame({"arm": np.where(rng.random(size) < share, "new", "control")})
    return log.assign(reward=1.0 * (rng.random(size) < rate))


def test_a_split_that_differs_by_intent_or_by_hour_is_no_lift():
    rng = np.random.default_rng(0)
    hour = rng.integers(24, size=40_000)
    log = arms(rng, np.where(hour < 12, 0.05, 0.5), np.where(hour < 12, 0.2, 0.4))
    for extra, options in (
        ({"intent": hour < 12}, {}),
        ({"at": DAY + hour * np.timedelta64(1, "h")}, {"time": "at"}),
    ):
        lift = bayesope.evaluate(log.assign(**extra), arm="arm", **options).policies["new"].lift
        assert near(lift, 0) and lift.upper < 0.04


@pytest.mark.parametrize("name", ["event_date", "timestamp"])
def test_a_ramp_is_noticed_under_other_names(name):
    rng = np.random.default_rng(0)
    day = rng.integers(14, size=9_000)
    times = (
        DAY + 24 * day * np.timedelta64(1, "h") if "date" in name else 1_767_571_200 + 86_400 * day
    )
    log = arms(rng, 0.05 + day / 20, 0.1 + day / 50).assign(**{name: times})
    assert "split_changed" in codes(bayesope.evaluate(log, arm="arm"))


def test_a_total_of_one_is_ambiguous():
    totals = {"arm": ["control", "new"], "count": [5_000, 5_000], "reward": [0, 1]}
    refused("may be one success", totals, arm="arm")


@pytest.mark.parametrize("graded", ["first week", "flagged", "all pass"])
def test_grades_that_say_little_give_no_verdict(graded):
    rng = np.random.default_rng(0)
    log = arms(rng, 0.5, np.full(6_000, 0.6)).assign(
        day=DAY + 24 * rng.integers(28, size=6_000) * np.timedelta64(1, "h")
    )
    log["judge"] = log["reward"] + rng.normal(0, 0.3, 6_000)
    kept = {
        "first week": log["day"] < DAY + 24 * 7 * np.timedelta64(1, "h"),
        "flagged": log["judge"] < 0,
        "all pass": (log["reward"] == 1) & (log.index < 50),
    }[graded]
    options = {"time": "day"} if graded == "first week" else {}
    log["reward"] = log["reward"].where(kept)
    new = bayesope.evaluate(log, arm="arm", proxy="judge", min_lift=-0.02, **options).policies[
        "new"
    ]
    assert new.verdict == "cannot_tell" and new.lift.lower < -0.05


def test_an_eval_set_with_only_a_judge_gets_its_first_sheet():
    table = {"id": range(50), "judge_old": np.arange(50.0), "judge_new": np.ones(50)}
    sheet = bayesope.audit(table, grades=True, proxy="judge", rows=9, row_id="id")
    assert (len(sheet), [*sheet]) == (9, ["id", "reward_new", "reward_old"])


def chats(rng, size=6_000):
    """Only the second turn's action matters, and `new` loses 0.16 by it."""
    action = rng.integers(2, size=(size, 2))
    solved = 1.0 * (rng.random(size) < 0.6 - 0.4 * action[:, 1])
    log = pd.DataFrame({"chat": np.arange(size).repeat(2), "turn": np.tile([0, 1], size)})
    return log.assign(
        propensity=0.5, policy_new=0.1 + 0.8 * action.ravel(), reward=solved.repeat(2)
    )


def test_an_episodes_one_outcome_may_stand_first_but_not_on_every_row():
    rng, options = np.random.default_rng(0), {"episode": "chat", "step": "turn"}
    log = chats(rng)
    refused("copied to each", log, **options)
    first = log.assign(reward=log["reward"].where(log["turn"] == 0))
    assert near(bayesope.evaluate(first, **options).policies["new"].lift, -0.16)
    assert near(bayesope.evaluate(log.assign(reward=-1), **options).policies["new"].value, -2)
    some = log.assign(
        judge=0.5, reward=np.where(rng.random(len(log)) < 0.1, rng.random(len(log)), np.nan)
    )
    refused("grades only some rows of one episode", some, proxy="judge", **options)


@pytest.mark.parametrize("rivalry", [0, 0.9])
def test_a_ranking_whose_items_take_each_others_clicks_does_not_ship(rivalry):
    """Two of six items are shown. Items 0 and 1 do best, but perhaps not together."""
    rng = np.random.default_rng(0)
    item = rng.random((30_000, 6)).argsort(1)[:, :2]
    rate = np.where(item < 2, 0.4, 0.2) * (1 - rivalry * (item < 2).all(1, keepdims=True))
    log = pd.DataFrame({"page": np.arange(30_000).repeat(2), "position": np.tile([0, 1], 30_000)})
    log = log.assign(action=item.ravel(), propensity=1 / 6, choice_new=log["position"])
    log["reward"] = 1 * (rng.random(60_000) < rate.ravel())
    new = bayesope.evaluate(log, slate="page").policies["new"]
    assert (new.verdict == "ship") == (not rivalry)
    assert near(new.value, 0.8 * (1 - rivalry))


def test_a_ratio_that_no_episode_bears_on_is_unknown():
    log = chats(np.random.default_rng(0), 500).assign(views=2, policy_never=lambda x: x["turn"])
    log["reward"] *= log["turn"]
    never = bayesope.evaluate(log, episode="chat", step="turn", per="views").policies["never"]
    assert never.verdict == "cannot_tell" and never.value.upper - never.value.lower > 0.1
