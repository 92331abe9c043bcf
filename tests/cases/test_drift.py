"""Targets in which more than the mix has moved, each with its right outcome."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import bayesope
from tests import worlds
from tests.worlds import near, warned, width

MAPPERS = ["mapper_a", "mapper_b", "mapper_c"]
BRIEF = bayesope.SamplerSettings(num_chains=2, num_samples=250, thinning=1, retries=0)


def expected_counts(abuse, caught, false_alarms):
    flags = np.array(list(product([True, False], repeat=3)))
    chance = sum(
        share * np.where(flags, rate, 1 - np.array(rate)).prod(1)
        for share, rate in ((abuse, caught), (1 - abuse, false_alarms))
    )
    table = pd.DataFrame(np.where(flags, "abuse", "fine"), columns=MAPPERS)
    return table.assign(count=np.round(10_000 * chance).astype(int))


@pytest.mark.slow
def test_mappers_that_got_better_do_not_inflate_a_share():
    log = expected_counts(0.10, [0.95, 0.95, 0.40], [0.01, 0.05, 0.01])
    target = expected_counts(0.15, [0.97] * 3, [0.01, 0.02, 0.01])
    summary = bayesope.estimate_shift(log, target).to_dict()
    share = summary["shift"]["abuse"]["target_share"]
    assert share["estimate"] == pytest.approx(0.15, abs=0.02)  # a pure shift would give 0.37
    assert share["lower"] < 0.15 < share["upper"] < 0.6
    assert summary["checks"]["drift"]["fired"]


def outage(label, seed=0):
    """The mappers give `label` on 2% of the log, where only action 0 pays, and 45% of the target.

    The candidate gains 0.24 on other rows and loses 0.4 on those, so its true lift is -0.048.
    """
    rng, row = np.random.default_rng(seed), np.arange(2_000)
    (log, intent), (target, _) = (
        worlds.traffic(rng, 2_000, (0.5, 0.5), list("xy")) for _ in range(2)
    )
    action, struck = row % 2, row < 40
    pays = np.where(struck, action == 0, row % 10 < np.where(action, 8, 2))
    log = log.assign(reward=pays * 1, propensity=0.5, policy_new=np.where(action, 0.9, 0.1))
    log.loc[struck, MAPPERS], target.loc[row < 900, MAPPERS] = label, label
    return log, target, np.array(["x", "y"])[intent]


@pytest.mark.parametrize("audited", [pytest.param(True, marks=pytest.mark.slow), False])
def test_rows_on_which_every_mapper_abstains_are_traffic_of_their_own(audited):
    log, target, intent = outage(None)
    result = bayesope.evaluate(log.assign(intent=intent) if audited else log, target)
    summary = result.to_dict()
    found = summary["policies"]["new"]
    assert found["verdict"] != "ship"
    assert found["lift"]["lower"] < -0.048 < found["lift"]["upper"]
    assert near(found["on_log"]["lift"], 0.98 * 0.24 - 0.02 * 0.4)
    assert width(found["on_log"]["lift"]) < 0.1
    moved = sum(part["lift_change"] for part in found["by_intent"].values())
    assert moved == pytest.approx(-0.048 - 0.227, abs=width(found["lift"]))
    assert summary["drift"]["silent"] == pytest.approx({"log": 0.02, "target": 0.45})
    assert "abstains on 2.0% of the log and 45.0%" in " ".join(result.summary(details=True).split())


def test_abstentions_that_the_log_never_saw_may_earn_anything():
    log, target, _ = outage(None)
    summary = bayesope.evaluate(log[40:], target, settings=BRIEF).to_dict()
    found = summary["policies"]["new"]
    assert found["lift"]["lower"] < 0.55 * 0.24 - 0.45 * 0.1  # they may lose; 4 sampling errors
    assert found["verdict"] == "cannot_tell"
    assert warned(summary, "traffic_unsupported")
    assert width(found["value"]) > 0.45 * 0.6


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_mappers_that_fall_back_together_do_not_ship_a_loss(seed):
    summary = bayesope.evaluate(*outage("x", seed)[:2]).to_dict()
    assert summary["policies"]["new"]["verdict"] != "ship"
    assert summary["sampler"]["r_hat"] < 1.02  # every chain visits both explanations
    assert warned(summary, "traffic_unsupported")
    assert summary["drift"]["fallback"]["label"] == "x"


def test_hidden_error_does_not_inflate_a_rare_intents_ratio():
    rng, names, tables = np.random.default_rng(0), np.array(list("abcdefghij")), []
    for rare in (100, 500):
        intent = np.r_[np.zeros(rare, int), 1 + np.arange(50_000 - rare) % 9]
        wrong = rng.integers(1, 10, (50_000, 3)) * (rng.random((50_000, 3)) > 0.9)
        tables.append(pd.DataFrame(names[(intent[:, None] + wrong) % 10], columns=MAPPERS))
    psi = bayesope.estimate_shift(*tables, settings=BRIEF).to_dict()["shift"]["a"]["psi"]
    assert psi["estimate"] == pytest.approx(5, rel=0.15)


@pytest.mark.slow
def test_rules_with_label_sets_of_their_own_are_not_weak():
    rng = np.random.default_rng(0)

    def ruled(share):
        intent, own = rng.choice(3, 6_000, p=share), np.arange(9) // 3
        fires = rng.random((6_000, 9)) < np.where(intent[:, None] == own, 0.7, 0.05)
        labels = np.where(fires, np.array(worlds.INTENTS, object)[own], None)
        return pd.DataFrame(labels).add_prefix("mapper_rule"), intent

    log, intent = ruled(worlds.SOURCE)
    log = log.join(worlds.decisions(rng, intent))
    summary = bayesope.evaluate(log, ruled(worlds.TARGET)[0]).to_dict()
    assert not warned(summary, "audit_needed")
    assert summary["policies"]["good"]["verdict"] == "ship"
    assert near(summary["policies"]["good"]["lift"], worlds.true_lift("good"))


def test_an_intent_that_is_rare_in_the_log_and_fills_the_target_is_valued():
    mix = 0.1, 0.1, 0.8
    tables = worlds.tables(rows=20_000, source=(0.55, 0.4, 0.05), target=mix)
    value = bayesope.evaluate(*tables, settings=BRIEF).to_dict()["policies"]["good"]["value"]
    assert near(value, worlds.true_value(worlds.POLICIES["good"], mix))
