"""Logs that trip off-policy estimators, each with its right outcome."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesope
from experiments.examples.open_bandit import policy_table
from tests import worlds
from tests.worlds import warned, width


@pytest.fixture(params=["no target", "shifted"])
def review(request):
    """Evaluate a log as it is, and again with mappers and a target."""

    def run(log, **options):
        target = None
        if request.param == "shifted":
            rng = np.random.default_rng(0)
            log = log.join(worlds.traffic(rng, len(log), worlds.SOURCE)[0])
            target = worlds.traffic(rng, 2_000, worlds.TARGET)[0]
        summary = bayesope.evaluate(log, target, model="independent", **options).to_dict()
        json.dumps(summary, allow_nan=False)
        for policy in summary["policies"].values():
            assert None not in [*policy["value"].values(), *policy["lift"].values()]
        return summary, summary["policies"]["good"]

    return run


def log_of(rows=2_000, **columns):
    return worlds.plain_log(rows=rows).drop(columns="policy_fickle").assign(**columns)


def test_no_rewards_at_all(review):
    summary, found = review(log_of(500, reward=0))
    assert found["value"]["upper"] > 0
    assert warned(summary, "few_rewards")
    assert found["verdict"] == "cannot_tell"


def test_every_reward_is_one(review):
    _, found = review(log_of(reward=1))
    assert 0.97 < found["value"]["lower"] <= found["value"]["upper"] <= 1


def test_adding_a_constant_moves_the_posterior_by_it(review):
    log = log_of()
    before = review(log)[1]["value"]
    after = review(log.assign(reward=log["reward"] + 100), reward_range=(100, 101))[1]["value"]
    moved = {end: value + 100 for end, value in before.items()}
    assert after == pytest.approx(moved, abs=0.05 * width(before))


def test_the_candidate_is_the_logging_policy(review):
    _, found = review(log_of(policy_good=0.5))
    assert found["lift"] == {"estimate": 0, "lower": 0, "upper": 0}
    assert (found["verdict"], found["prob_better"]) == ("cannot_tell", 0.5)


@pytest.mark.parametrize("reward", [0.0, 0.3, 1.0])
def test_the_candidate_never_takes_a_logged_action(review, reward):
    summary, found = review(log_of(policy_good=0.0, reward=reward))
    assert warned(summary, "weak_overlap")
    assert found["verdict"] == "cannot_tell"


def test_traffic_sent_to_an_action_that_the_log_never_took(review):
    rng = np.random.default_rng(1)
    policy, reward = 0.9 * rng.choice([0.4, 0.6], 20_000), rng.random(20_000) < 0.02
    summary, found = review(log_of(20_000, policy_good=policy, reward=reward * 1))
    (warning,) = warned(summary, "weights_off")
    assert warning["details"]["unsupported_share"] == pytest.approx(0.1, abs=0.005)
    assert found["value"]["lower"] < 0.9 * reward.mean() + 0.005
    assert found["value"]["upper"] > 0.9 * reward.mean() + 0.09
    assert found["verdict"] == "cannot_tell"  # though nearly any guess would beat a rate of 2%


def test_one_rewarded_row_with_a_tiny_propensity(review):
    log = log_of(100, policy_good=0.5)
    log.loc[0, ["reward", "propensity"]] = 1, 0.0001
    summary, found = review(log)
    carried = 5_000 / (5_000 + log["reward"][1:].sum())
    assert summary["facts"]["largest_rows"]["policies"]["good"]["largest_row"] == pytest.approx(
        carried
    )
    assert "%" in warned(summary, "weak_overlap")[0]["message"]
    assert found["verdict"] == "cannot_tell"


@pytest.mark.parametrize("follows_reward", [False, True])
def test_a_log_that_never_explored(review, follows_reward):
    log = log_of(propensity=1.0)
    summary, found = review(log.assign(policy_good=log["reward"]) if follows_reward else log)
    assert "explor" in warned(summary, "weights_off")[0]["message"]
    assert (found["verdict"], found["next_step"]["remedy"]) == ("cannot_tell", "exploration")


def test_a_doubly_robust_estimate_outside_the_range_is_flagged():
    log = log_of(200, reward=1, policy_good=0.9, predicted_reward=0.0, predicted_value_good=0.5)
    summary = bayesope.evaluate(log).to_dict()
    assert summary["policies"]["good"]["estimates"]["dr"] == pytest.approx(0.5 + 1.8)
    assert warned(summary, "estimate_out_of_range")


def test_no_propensity_column():
    with pytest.raises(bayesope.InputError, match=r"(?s)(?=.*pscore)(?=.*--propensity)"):
        bayesope.evaluate(log_of().rename(columns={"propensity": "pscore"}))


def test_a_policy_table_whose_positions_start_at_zero():
    log = pd.DataFrame({"item": [0, 1] * 6, "slot": [1, 2, 3] * 4, "reward": 1, "propensity": 0.5})
    table = pd.DataFrame({"item": [0, 1] * 3, "slot": [0, 0, 1, 1, 2, 2], "policy_new": 0.5})
    with pytest.raises(bayesope.InputError, match=r"slot.*3"):
        bayesope.evaluate(log, action="item", position="slot", policy_table=table)


@pytest.fixture
def open_bandit(shared_data, command, tmp_path):
    def run(logging, campaign, policy):
        table = tmp_path / "policy.csv"
        policy_table(shared_data, campaign).to_csv(table, index=False)
        log = shared_data / f"obd/{logging}/{campaign}/{campaign}.csv.gz"
        flags = "--reward click --propensity propensity_score --action item_id --position position"
        status, out, _ = command("evaluate", log, *flags.split(), "--policy-table", table, "--json")
        assert status == 0
        return json.loads(out), json.loads(out)["policies"][policy]

    return run


def test_open_bandit_thompson_sampling_from_the_random_log(open_bandit):
    _, found = open_bandit("random", "all", "thompson")
    assert found["estimates"]["ips"] == pytest.approx(0.00456, abs=0.00005)
    assert found["verdict"] == "cannot_tell"


def test_open_bandit_random_policy_from_the_thompson_log(open_bandit):
    summary, found = open_bandit("bts", "women", "random")
    assert "random" in [warning["policy"] for warning in warned(summary, "weak_overlap")]
    assert found["weights"]["largest"] == pytest.approx(21_739, abs=1)
    assert found["weights"]["effective_sample_size"] == pytest.approx(2, abs=0.3)
    assert found["verdict"] == "cannot_tell"
