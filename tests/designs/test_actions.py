"""Episodes, slates, groups and numeric actions: enumeration, other libraries, and "Actions"."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from estimators.bandits import ips
from estimators.bandits.cats_utils import CatsTransformer
from estimators.slates import pseudo_inverse

import bayesope
from bayesope.cells.reduction import reduce_tables
from bayesope.options.reading import ReadOptions
from experiments.actions import worlds
from tests.cells.tables import assert_same
from tests.designs.reviews import codes, near, refused

CHAT = {"episode": "chat", "step": "turn"}


def trial(make, seed, broken=False):
    return make(np.random.default_rng(seed), "simulated", None, broken)


def every_episode():
    """Each path, as often as the logger takes it. Action 0 at the first step ends the episode."""
    logger, new, rows, value = (0.25, 0.75), [(0.5, 0.5), (0.9, 0.1), (0.2, 0.8)], [], 0.0
    for chat, path in enumerate([(0,), *product([1], (0, 1), (0, 1))]):
        count = 6_400 * np.prod([logger[action] for action in path])
        rewards = [sum(path[: turn + 1]) ** 2 - turn for turn in range(len(path))]
        chances = [new[turn][action] for turn, action in enumerate(path)]
        value += np.prod(chances) * sum(rewards)
        for turn, action in enumerate(path):
            rows.append((chat, turn, logger[action], chances[turn], rewards[turn], count))
    columns = "chat", "turn", "propensity", "policy_new", "reward", "count"
    return pd.DataFrame(rows, columns=columns).sample(frac=1, random_state=0), value


def test_episodes_equal_enumeration():
    log, value = every_episode()
    new = bayesope.evaluate(
        log.assign(cost=2 * log["reward"]), guardrail="cost<=9", **CHAT
    ).policies["new"]
    assert (new.estimates["ips"], new.estimates["snips"]) == pytest.approx((value, value), abs=1e-9)
    assert new.weights.mean == pytest.approx(1, abs=1e-9)
    assert near(new.value, value) and near(new.guardrails["cost"].value, 2 * value)


def two_turns(size=6_000):
    """They pay only if both have the same action. The candidate takes the rarer one twice."""
    rng = np.random.default_rng(0)
    action = 1 * (rng.random((size, 2)) < 0.3)
    pays = np.array([[0.5, 0.0], [0.0, 0.6]])
    log = pd.DataFrame({"chat": np.arange(size).repeat(2), "turn": np.tile([1, 2], size)})
    log["propensity"], log["policy_new"] = (np.where(action.ravel(), x, 1 - x) for x in (0.3, 0.95))
    log["reward"] = np.c_[np.zeros(size), rng.random(size) < pays[tuple(action.T)]].ravel()
    return log, 0.95**2 * 0.6 + 0.05**2 * 0.5 - 0.49 * 0.5 - 0.09 * 0.6


def test_turns_that_pay_only_together():
    log, lift = two_turns()
    new = bayesope.evaluate(log, **CHAT).policies["new"]
    assert near(new.lift, lift) and new.verdict == "ship"
    for table, options in (
        (log, {}),
        (log.rename(columns={"chat": "who", "turn": "t"}), {"unit": "who"}),
    ):
        by_row = bayesope.evaluate(table, **options)
        assert by_row.policies["new"].verdict == "cannot_tell"
        assert "--episode" in next(x.message for x in by_row.warnings if x.code == "rows_interact")


def test_an_episode_has_the_intent_of_its_first_step_also_in_the_target():
    log = two_turns(1_000)[0]
    log["intent"] = np.where(log["turn"] == 2, "other", np.where(log["chat"] % 4, "a", "b"))
    target = log[["chat", "turn", "intent"]][log["chat"] % 4 < 2]
    found = bayesope.evaluate(log, target, **CHAT)
    assert list(found.shift) == ["a", "b"] and near(found.shift["b"].psi, 2)
    assert [each.rows for each in found.record.inputs.values()] == [1_000, 500]


def test_bad_episodes_are_refused_by_name():
    log = two_turns(100)[0].assign(chat=lambda table: "c" + table["chat"].astype(str))
    refused("episode 'c7' repeats step 2", pd.concat([log, log[15:16]]), **CHAT)
    refused("episode 'c7' lacks step 1", log.drop(14), **CHAT)
    refused(
        "episode 'c0' has no reward", log.assign(reward=log["reward"].where(log.index > 1)), **CHAT
    )
    refused("the name of the row's episode", log.assign(chat=[None, *log["chat"][1:]]), **CHAT)
    refused("--episode needs --step", log, episode="chat")


def test_long_episodes_say_from_which_step():
    long = trial(worlds.episodes, 3, broken=True)
    found = bayesope.evaluate(long.log, **long.options)
    second = (long.log["policy_new"] / long.log["propensity"]).pow(2).mean()
    (warning,) = (each for each in found.warnings if each.code == "episodes_long")
    assert warning.details["step"] == pytest.approx(np.log(2_000 / 30) / np.log(second), abs=1.5)
    assert found.policies["new"].verdict == "cannot_tell"


def pages(size=4_000, ranking=False, seed=0):
    """Three slots of five items; the last item pays. The candidate's lift is 3 x 0.4 x 0.2."""
    rng = np.random.default_rng(seed)
    item = rng.random((size, 5)).argsort(1)[:, :3] if ranking else rng.integers(5, size=(size, 3))
    log = pd.DataFrame(
        {"page": np.arange(size).repeat(3), "action": item.ravel(), "propensity": 0.2}
    )
    log["policy_new"] = np.where(item.ravel() == 4, 0.6, 0.1)
    log["reward"] = 1.0 * (rng.random(3 * size) < 0.1 + 0.2 * (item.ravel() == 4))
    total = log.groupby("page")["reward"].transform("sum")
    return log, total, log.assign(reward=total.where(log.index % 3 == 0))


def test_a_pages_one_reward_gives_vowpal_wabbits_pseudo_inverse():
    log, theirs = pages()[2], pseudo_inverse.Estimator()
    for rows in log[["propensity", "reward", "policy_new"]].to_numpy().reshape(-1, 3, 3):
        theirs.add_example(rows[:, 0].tolist(), rows[0, 1], rows[:, 2].tolist())
    found = bayesope.evaluate(log, slate="page")
    assert found.policies["new"].estimates["ips"] == pytest.approx(theirs.get(), abs=1e-9)
    assert near(found.policies["new"].lift, 0.24) and found.warnings == []
    assert found.policies["new"].is_lambda.lower < 0.66 < found.policies["new"].is_lambda.upper


def test_rewards_by_slot_are_narrower_and_serve_rankings():
    by_slot, _, by_page = pages()
    lifts = [bayesope.evaluate(x, slate="page").policies["new"].lift for x in (by_slot, by_page)]
    assert near(lifts[0], 0.24) and lifts[0].upper - lifts[0].lower < 0.8 * (
        lifts[1].upper - lifts[1].lower
    )
    by_slot, _, by_page = pages(ranking=True)
    assert near(bayesope.evaluate(by_slot, slate="page").policies["new"].lift, 0.24)
    refused("rankings without repeats", by_page, slate="page")
    apart = pages()[2].assign(action=lambda log: log["action"] + 5 * (log.index % 3))
    assert near(bayesope.evaluate(apart, slate="page").policies["new"].lift, 0.24)


def test_a_reward_copied_to_each_slot_is_refused_or_noticed():
    log, total, _ = pages()
    refused("copied to each.*keep it on one row", log.assign(reward=total), slate="page")
    found = bayesope.evaluate(log.assign(reward=total), unit="page")
    assert found.policies["new"].held_back_by == ["rows_interact"]
    assert codes(bayesope.evaluate(log, unit="page")) == set()


def test_slots_that_interact_or_are_drawn_together():
    broken = trial(worlds.slates, 3, broken=True)
    found = bayesope.evaluate(broken.log, **broken.options)
    assert "slots_interact" in codes(found) and found.policies["new"].lift.lower < 0
    log = pages()[2]
    together = log.assign(**log.groupby("page")[["action", "policy_new"]].transform("first"))
    assert "slots_dependent" in codes(bayesope.evaluate(together, slate="page"))
    refused(
        "page '0' has more than one 'kind'",
        log.assign(kind=log.index % 2),
        slate="page",
        segment="kind",
    )


def catalogue(items=5_000, size=20_000):
    rng = np.random.default_rng(0)
    item, listed = rng.integers(items, size=size), np.arange(3, items, 50)
    log = pd.DataFrame({"action": item, "kind": item % 10, "propensity": 1 / items})
    log["reward"] = 1.0 * (rng.random(size) < 0.2 + 0.1 * (log["kind"] == 3))
    return log, pd.DataFrame({"action": listed, "kind": 3, "policy_new": 1 / len(listed)})


def test_groups_stand_in_for_items_in_every_form():
    log, table = catalogue()
    mean = log["reward"][log["kind"] == 3].mean()
    forms = [
        (log, {"policy_table": table}),
        (log, {"policy_table": pd.DataFrame({"kind": [3], "policy_new": 1.0})}),
        (log.assign(choice_new=log["action"][log["kind"] == 3].iloc[0]), {}),
        (log.assign(kind="k" + log["kind"].astype(str), choice_new="k3"), {}),
    ]
    for rows, options in forms:
        new = bayesope.evaluate(rows, action_group="kind", **options).policies["new"]
        assert (new.verdict, new.estimates["snips"]) == ("ship", pytest.approx(mean))
    assert "--action-group" in str(bayesope.evaluate(forms[2][0]).warnings)
    refused("only its probability", log.assign(policy_new=0.1), action_group="kind")
    refused("'99999', which the log never took", log.assign(choice_new=99_999), action_group="kind")


def test_items_that_differ_widen_the_interval():
    log, table = catalogue(2_000)
    worst = np.random.default_rng(1).normal(0, 0.06, 2_000)
    worst[table["action"]] = -0.1
    chance = 0.2 + 0.1 * (log["kind"] == 3) + worst[log["action"]]
    log["reward"] = 1.0 * (np.random.default_rng(2).random(len(log)) < chance)
    found = bayesope.evaluate(log, action_group="kind", policy_table=table)
    assert "items_differ" in codes(found) and near(found.policies["new"].value, 0.2)
    assert found.policies["new"].verdict != "ship"


def test_a_candidate_of_one_thin_item_is_less_sure_than_one_of_many():
    log, table = catalogue()
    both = table.assign(policy_one=1.0 * (table.index == 0))
    found = bayesope.evaluate(log, action_group="kind", policy_table=both).policies
    many, one = (found[name].value.upper - found[name].value.lower for name in ("new", "one"))
    of_the_group = 2 * 1.645 * np.sqrt(0.3 * 0.7 / (log["kind"] == 3).sum())
    assert many < 1.2 * of_the_group and one > 2 * of_the_group


def test_a_logger_that_saw_the_context_does_not_confound_the_groups():
    rng, size = np.random.default_rng(0), 20_000
    keen = rng.random(size) < 0.5
    first = rng.random(size) < np.where(keen, 0.9, 0.1)  # keen users get the first group
    log = pd.DataFrame({"kind": np.where(first, "a", "b"), "choice_new": "a"})
    log["action"] = rng.integers(5_000, size=size) + 5_000 * first
    log["propensity"] = np.where(first == keen, 0.9, 0.1) / 5_000
    log["reward"] = 1.0 * (rng.random(size) < 0.2 + 0.3 * keen)
    lift = bayesope.evaluate(log, action_group="kind").policies["new"].lift
    assert near(lift, 0) and lift.upper < 0.08


def test_the_box_kernel_is_vowpal_wabbits():
    log = trial(worlds.prices, 1).log
    kernel = CatsTransformer(20, 2.5, log["action"].max(), log["action"].min())
    log["choice_new"] = kernel.min_value + (log.index % 20 + 0.5) * kernel.unit_range
    theirs = ips.Estimator()
    for row in log.itertuples():
        density = kernel.transform({"a": row.action}, row.choice_new)["pred_p"]
        theirs.add_example(row.propensity, row.reward, density)
    found = bayesope.evaluate(log, continuous=True, bandwidth=2.5).policies["new"]
    assert found.estimates["ips"] == pytest.approx(theirs.get(), abs=1e-9)


def test_a_wide_bandwidth_allows_for_its_bias_and_a_choice_outside_gives_no_verdict():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"action": rng.random(20_000) / 2, "propensity": 2.0, "choice_new": 0.25})
    log["reward"] = rng.normal(1 - 16 * (log["action"] - 0.25) ** 2, 0.2)
    chosen, wide = (bayesope.evaluate(log, continuous=True, bandwidth=x) for x in (None, 0.2))
    assert (
        near(chosen.policies["new"].value, 1)
        and chosen.record.facts.design.bandwidths["new"] < 0.06
    )
    assert wide.record.facts.design.allowances[""]["new"] == pytest.approx(
        16 * 0.2**2 / 3, rel=0.15
    )
    outside = log.assign(choice_new=np.where(log.index % 20, 0.25, 0.7))
    assert (
        "choice_unlogged"
        in bayesope.evaluate(outside, continuous=True).policies["new"].held_back_by
    )


def test_the_true_cause_of_a_choice_that_never_matches():
    log = trial(worlds.prices, 1).log
    refused("drawn from a range.*--continuous", log)
    refused("--continuous", log.assign(propensity=4.0, choice_new=log["action"]))
    models = log.assign(action=np.where(log.index % 2, "small", "large"), choice_new="huge")
    refused("never took those.*eval set", models)


def test_short_episodes_get_the_same_sums_side_by_side_as_in_order(monkeypatch):
    log = worlds.episodes(np.random.default_rng(0), "simulated", None).log
    log = log.assign(cost=log["turn"], propensity=log["propensity"].mask(log.index % 9 == 0, 1.0))
    options = ReadOptions(**CHAT, guardrail="cost<=4")
    side_by_side = reduce_tables(log, options=options).strata
    monkeypatch.setattr("bayesope.designs.episodes._MOST_SIDE_BY_SIDE", 0)
    assert_same(reduce_tables(log, options=options).strata, side_by_side)
    refused("repeats step 1", log.assign(turn=1), **CHAT)
