"""Each scenario's tables hold the truth that it states, and the features that it is named for."""

import numpy as np
import pandas as pd
import pytest

from experiments.coverage import scenarios
from experiments.coverage.scenarios import INTENTS, MAPPERS, SCENARIOS, draw_scenario


def assert_centred(errors):
    errors = np.asarray(errors)
    assert np.all(np.abs(errors.mean(0)) < 4.5 * errors.std(0, ddof=1) / np.sqrt(len(errors)))


def errors_knowing_intents(simulation):
    """Of unbiased estimates: each policy's value by intent, then the target's shares."""
    log = simulation.log
    weights = log[["propensity", "policy_own", "policy_follower"]].div(log["propensity"], axis=0)
    exported = log.get("export_weight", pd.Series(1.0, log.index))
    sums = weights.mul(log["reward"] * exported, axis=0).groupby(log["truth"]).sum()
    values = sums.to_numpy().T / (exported.sum() * simulation.source_share)
    stated = [simulation.intent_value[name] for name in ("logging", "own", "follower")]
    shares = [(simulation.target["truth"] == intent).mean() for intent in INTENTS]
    return [*(values / stated - 1).ravel(), *(shares - simulation.target_share)]


@pytest.mark.parametrize("name", SCENARIOS)
def test_stated_truth_is_what_the_rows_hold(name):
    assert_centred([errors_knowing_intents(draw_scenario(name, seed)) for seed in range(25)])


@pytest.mark.parametrize(
    ("name", "rate"), [("rare_clicks", 0.005), ("revenue", 0.03), ("seasons", 0.1)]
)
def test_share_of_rows_with_a_reward(name, rate):
    paid = draw_scenario(name, 0).log["reward"] > 0
    assert paid.mean() == pytest.approx(rate, abs=4 * np.sqrt(rate / len(paid)))


def test_a_user_keeps_an_intent_and_a_policy_and_has_correlated_clicks():
    log = scenarios.repeat_users(np.random.default_rng(0), users=6_000).log
    users = log.groupby("user")
    assert (users[["truth", "policy_own"]].nunique() == 1).all(axis=None)
    # Clicks come only where the action is right, so the chance is known for any user who has one.
    chance = scenarios.payoff_for(0.15)[np.searchsorted(INTENTS, users["truth"].first())]
    clicks, visits = users["reward"].sum(), scenarios.VISITS
    both = 3 * clicks * (clicks - 1) / (visits * (visits - 1))
    assert_centred(both - chance**2 - 0.2 * chance * (1 - chance))


def test_one_in_twenty_non_converters_is_exported():
    rewards = draw_scenario("down_sampled", 0).log["reward"]
    expected = 20_000 * 0.97 / 20
    assert (rewards == 0).sum() == pytest.approx(expected, abs=4 * np.sqrt(expected))


def test_audits_take_disagreements_first():
    simulation = draw_scenario("audits", 0)
    for table in (simulation.log, simulation.target):
        labels, audited = table[MAPPERS].nunique(axis=1), table["intent"].notna()
        assert audited.sum() == scenarios.AUDITS
        assert labels[audited].min() >= labels[~audited].max()
        assert (table["intent"] == table["truth"])[audited].all()


def test_baskets_are_log_normal():
    bought = draw_scenario("revenue", 0).log.query("reward > 0")
    logs = np.log(bought["reward"])
    assert_centred((logs - logs.groupby(bought["truth"]).transform("mean")) ** 2 - 1.2**2)


@pytest.mark.parametrize(("column", "factor"), [("reward", 1), ("higher", 1.2), ("lower", 0.8)])
def test_rewards_in_the_target_change_by_the_stated_factor(column, factor):
    simulation = draw_scenario("seasons", 0)
    assert_centred(simulation.target[column] - factor * simulation.value("logging"))


def test_the_third_mapper_is_coarse_and_junk_never_repeats():
    simulation = draw_scenario("taxonomies", 0)
    labels = pd.concat([simulation.log, simulation.target])[MAPPERS]
    junk = ~labels.isin([*INTENTS, "sales", "support"]).to_numpy()
    assert_centred(junk - 0.02)
    assert len(set(labels.to_numpy()[junk])) == junk.sum()
    assert not labels["mapper_c"].isin(INTENTS).any()
