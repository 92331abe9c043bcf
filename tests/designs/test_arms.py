"""A/B tests and exploration buckets, against the same rows with their propensities."""

import numpy as np
import pandas as pd
import pytest

import bayesope
from experiments.evidence import arms
from experiments.runner import Run
from tests.designs.reviews import assert_alike, codes, near, refused


def ab_test(rows=8_000, share=0.3, seed=0):
    rng = np.random.default_rng(seed)
    is_new, buys = rng.random(rows) < share, rng.random(rows) < 0.2
    log = pd.DataFrame({"variant": np.where(is_new, "New", "control")})
    log["intent"] = np.where(buys, "buy", "ask")
    return log.assign(reward=rng.binomial(1, 0.2 + 0.2 * (is_new & buys)), user=np.arange(rows))


def test_arms_are_their_propensities_made_by_hand_and_are_carried_to_a_target():
    log, target = ab_test(), pd.DataFrame({"intent": ["buy", "ask"], "count": [800, 200]})
    found = bayesope.evaluate(log, target, arm="variant")
    chances = log["variant"].value_counts(normalize=True).to_dict()
    by_hand = bayesope.evaluate(arms.by_hand(log, "variant", chances), target, baseline="control")
    assert found.record.criteria.baseline == "control"
    assert_alike(found.policies["New"].lift, by_hand.policies["New"].lift, 1e-6)
    assert near(found.policies["New"].lift, 0.16) and near(found.policies["New"].on_log.lift, 0.04)
    assert found.warnings == [] and found.record.logging_policy.prob_best < 1e-9


def test_real_trials_equal_their_propensities_made_by_hand(shared_data):
    lines = [line.split(" | ") for line in next(arms.trials(Run(data=shared_data))).split("\n")[2:]]
    limits = np.array([[float(x.strip(" |")) for x in line[3:]] for line in lines])
    np.testing.assert_allclose(limits[::2], limits[1::2], atol=5e-4)


@pytest.mark.parametrize("case", arms.RAMPS)
def test_a_ramp_is_no_lift(case):
    log, options = arms.ramped_log(case, 1)
    lift = bayesope.evaluate(log, **options).policies["new"].lift
    assert near(lift, 0) and lift.upper - lift.lower < 0.05


def test_a_ramp_without_the_time_gives_no_verdict():
    found = bayesope.evaluate(arms.ramped_log("by day", 1)[0], arm="arm")
    assert found.policies["new"].lift.lower > 0
    assert found.policies["new"].held_back_by == ["split_changed"]
    assert "--time day" in found.warnings[0].message


@pytest.mark.parametrize("form", ["zeros and ones", "successes", "rates"])
def test_totals_give_the_rows_answer(form):
    log = ab_test()[["variant", "reward"]]
    totals = log.groupby("variant")["reward"].agg(count="size", reward="sum").reset_index()
    forms = {"zeros and ones": log.value_counts().reset_index(), "successes": totals}
    table = forms.get(form, totals.assign(reward=totals["reward"] / totals["count"]))
    found, expected = (bayesope.evaluate(x, arm="variant").policies["New"] for x in (table, log))
    assert_alike(found.lift, expected.lift, 1e-6)


def test_a_sample_ratio_mismatch_holds_the_verdict_also_from_statistics(tmp_path):
    log = ab_test(20_000)
    fair = bayesope.evaluate(log, arm="variant", split="control=70%,new=0.3")
    assert fair.policies["New"].verdict == "ship"
    bayesope.reduce(log, tmp_path / "cells.csv", arm="variant")
    unfair = bayesope.evaluate(tmp_path / "cells.csv", split={"control": 0.68, "New": 0.32})
    assert unfair.policies["New"].held_back_by == ["split_mismatch"]
    assert "--split control=0.68,New=0.32" in unfair.record.provenance.command
    busier = pd.concat([log, log[log["variant"] == "New"]])  # users of one arm come back
    by_user = bayesope.evaluate(busier, arm="variant", split="control=.7,New=.3", unit="user")
    assert "split_mismatch" not in codes(by_user)


def test_a_unit_in_both_arms_is_paired():
    rng = np.random.default_rng(0)
    request, gain = rng.normal(0, 1, 600), rng.normal(0.02, 0.1, 600)
    log = pd.DataFrame({"arm": np.repeat(["control", "b"], 600), "request": np.arange(1200) % 600})
    log["reward"] = np.r_[request, request + gain]
    lift = bayesope.evaluate(log, arm="arm", unit="request").policies["b"].lift
    assert lift.estimate == pytest.approx(gain.mean(), abs=0.003)
    assert lift.upper - lift.lower < 1.6 * 3.29 * gain.std() / 600**0.5


def test_bad_arms_are_refused_by_cause():
    log = ab_test(400)
    refused("only one arm, 'control'", log[log["variant"] == "control"], arm="variant")
    refused("'old'.*Choose from 'New', 'control'.$", log, arm="variant", baseline="old")
    refused("sum to 1.1", log, arm="variant", split="control=0.5,New=0.6")
    refused("names 'a', 'b', but the log's arms", log, arm="variant", split="a=.5,b=.5")
    refused("the row's arm.*row 1:", log.assign(variant=[None, *log["variant"][1:]]), arm="variant")
    refused("or more arms in 'user'", log, arm="user")
    refused("total or a mean", log[:4].assign(count=50, reward=[3.5, 1, 2, 9]), arm="variant")
    refused("--arm", log)
    unnamed = bayesope.evaluate(ab_test().replace("control", "old"), arm="variant")
    assert {each.verdict for each in unnamed.policies.values()} == {"cannot_tell"}


@pytest.mark.parametrize("form", ["within", "blank", "absent", "joint", "whole"])
def test_a_bucket_is_as_good_as_the_right_propensities(form):
    log, chances, lift = arms.bucket_log(np.random.default_rng(0))
    right = bayesope.evaluate(log.assign(propensity=chances)).policies["new"].lift
    logged = {
        "blank": log["propensity"].where(log["explored"]),
        "joint": np.where(log["explored"], 0.05 / 3, 0.95),
        "whole": chances,
    }
    log = log.assign(propensity=logged.get(form, log["propensity"]))
    found = bayesope.evaluate(
        log.drop(columns=["propensity"] * (form == "absent")), explored="explored"
    )
    assert near(found.policies["new"].lift, lift)
    assert_alike(right, found.policies["new"].lift, 0.15)
    assert found.record.propensities.status == "passed"


def test_a_bucket_without_the_running_action_rests_on_its_own_rows():
    log = arms.bucket_log(np.random.default_rng(0))[0].drop(columns="choice_running")
    new = bayesope.evaluate(log, explored="explored").policies["new"]
    own = log[log["explored"] & (log["action"] == log["choice_new"])]
    assert new.estimates["snips"] == pytest.approx(own["reward"].mean())
    assert "--explored" in str(bayesope.evaluate(log).warnings)
    refused("true on no row", log.assign(explored=False), explored="explored")
    refused("true or false", log.assign(explored="maybe"), explored="explored")
