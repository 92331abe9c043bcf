"""Guardrails, ratios, segments, many candidates and plans."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesope
from bayesope import InputError
from bayesope.decision.multiplicity import widening
from bayesope.value.pooling import pooled_draws
from experiments.launch import metrics
from experiments.reviewing import width
from tests import worlds

(LOG, TARGET), _, MIX = metrics.world("shift", 0)
LOG = LOG.assign(reward=LOG.reward + (LOG.policy_new > 0.5))


def near(interval, truth):
    return worlds.near(vars(interval), truth)


def test_one_verdict_covers_the_guardrails(command, tmp_path):
    close = bayesope.evaluate(LOG, TARGET, reward="complaint").policies["new"].lift.estimate + 1e-3
    limits = ["cost <= +50%", "COST>=-50%", f"complaint<={close:+f}"]
    result = bayesope.evaluate(LOG, TARGET, guardrail=limits)
    found, alone = result.policies["new"], bayesope.evaluate(LOG, TARGET, reward="cost")
    assert (found.verdict, found.held_back_by) == ("cannot_tell", ["guardrail:complaint"])
    assert result.to_frame("guardrails").verdict.tolist() == ["holds", "cannot_tell"]
    assert near(found.guardrails["cost"].lift, np.diff(metrics.means(metrics.COST, MIX))[0])
    assert width(found.guardrails["cost"].lift) == pytest.approx(
        width(alone.policies["new"].lift), rel=0.1
    )
    assert result.plan()["policies"]["new"]["log_rows"] == found.next_step.rows > 0

    LOG.to_csv(tmp_path / "log.csv")
    flags = "--guardrail", "cost<=-20%", "--guardrail", "views>=-9", "--out", tmp_path / "out"
    out = command("evaluate", tmp_path / "log.csv", *flags)[1]
    assert "But it breaks a guardrail: cost changes by" in " ".join(out.split())
    saved = bayesope.load(tmp_path / "out")
    assert saved.judge(level=0.8).policies["new"].verdict == "do_not_ship"
    again = command(*shlex.split(saved.record.provenance.command)[1:], "--json")[1]
    assert json.loads(again)["policies"] == saved.to_dict()["policies"]


@pytest.mark.parametrize(
    "text", ["cost", "cost=2", "<=2", "cost<=two", "cost<=0,5", "0<cost<2", "cost=<2"]
)
def test_a_bad_guardrail_is_refused(text):
    with pytest.raises(InputError, match="Give a column, <= or >="):
        bayesope.evaluate("unread.csv", guardrail=text)


def test_a_margin_may_be_a_percentage():
    rows = {"reward": [0, 0, 1, 1], "count": [83_000, 85_000, 17_000, 15_000], "propensity": 0.5}
    log = pd.DataFrame(rows).assign(policy_new=[0, 1, 0, 1])  # a fall of 6.25%
    result = bayesope.evaluate(log, min_lift="-2%")
    assert result.policies["new"].verdict == "do_not_ship"
    assert result.record.criteria.min_lift == pytest.approx(-0.02 * 0.16, rel=0.01)
    assert result.judge("-10 %").policies["new"].verdict == "ship"
    (slip,) = result.judge(-0.02).warnings
    assert slip.code == "wide_margin"
    assert slip.details["share"] == pytest.approx(0.125, rel=0.01)


@pytest.mark.parametrize("case", ["rows", "units"])
def test_a_ratio_has_the_delta_methods_interval(case):
    (log,), options, _ = metrics.world(case, 1)
    log["propensity"] = log.policy_new.mean()  # so that no traffic seems unexplored
    found = bayesope.evaluate(log, per="views", **options).policies["new"]
    sums = log[["reward", "views"]].mul(log.policy_new, axis=0).groupby(log.user).sum()
    ratio = sums.reward.sum() / sums.views.sum()
    error = np.linalg.norm(sums.reward - ratio * sums.views) / sums.views.sum()
    assert found.estimates["snips"] == pytest.approx(ratio, abs=error / 10)
    assert found.value.estimate == pytest.approx(ratio, abs=error / 3)
    assert width(found.value) == pytest.approx(3.29 * error, rel=0.2)


def test_a_ratio_on_another_mix_weighs_intents_by_their_denominators(tmp_path):
    tables = metrics.world("shift", 2)[0]
    bayesope.evaluate(*tables, per="views").save(tmp_path)
    mix = np.array([0, 0.5, 0.5])
    found = bayesope.load(tmp_path).what_if(dict(enumerate(mix)))["policies"]["new"]["value"]
    clicks, views = (
        metrics.means(x, mix)[1] for x in (metrics.CLICKS * metrics.VIEWS, metrics.VIEWS)
    )
    assert worlds.near(found, clicks / views)


def test_a_zero_or_negative_denominator_is_refused():
    never = LOG.assign(policy_new=LOG.policy_new.round(), views=LOG.policy_new < 0.5)
    for log, message in [
        (LOG.assign(views=0), "0 on every row of the log"),
        (never, "0 on every row that 'new' could have made"),
        (LOG.assign(views=-1), "a denominator of 0 or more"),
    ]:
        with pytest.raises(InputError, match=message):
            bayesope.evaluate(log, per="views")


def test_a_harmed_segment_is_named_and_the_targets_mix_counts():
    rng = np.random.default_rng(0)
    shop, action = rng.choice(4, 20_000, p=[0.4, 0.3, 0.2, 0.1]), rng.integers(2, size=20_000)
    gain = np.array([0.1, 0.1, 0.1, -0.2])
    log = pd.DataFrame({"shop": shop, "reward": rng.binomial(1, 0.4 + gain[shop] * action)})
    log = log.assign(propensity=0.5, policy_new=0.1 + 0.8 * action)
    result = bayesope.evaluate(log, segment="shop")
    assert result.policies["new"].verdict == "ship"
    assert [(x.code, x.details["segments"]) for x in result.warnings] == [("segment_harmed", ["3"])]
    assert all(
        map(near, [x.lift for x in result.policies["new"].by_segment["shop"].values()], 0.4 * gain)
    )

    today = pd.DataFrame({"shop": [0, 3, 9], "count": [1_000, 4_000, 10]})
    moved = bayesope.evaluate(log, today, segment="shop")
    assert near(moved.policies["new"].lift, 0.4 * (0.2 * 0.1 - 0.8 * 0.2))
    assert moved.to_frame("segments").share.tolist() == pytest.approx([0.2, 0, 0, 0.8], abs=1e-6)
    assert worlds.warned(moved.to_dict(), "segment_unsupported")[0]["details"]["segments"] == ["9"]


def test_pooling_pulls_the_noisy_and_lets_the_outlier_go():
    seen, noise = np.array([0, 0.1, -0.1, 0, 0.05, 3, 3]), np.array([0.01] * 6 + [9])
    pooled = np.median(pooled_draws(seen, noise, 2_000, np.random.default_rng(0)), axis=0)
    assert pooled[-2:] == pytest.approx([3, 0], abs=0.25)


def test_simultaneous_intervals_are_sidaks_for_unlike_candidates():
    gains = np.random.default_rng(0).standard_normal((4_000, 16))
    sidak = stats.norm.ppf(0.95 ** (1 / 16)) / stats.norm.ppf(0.95)
    assert widening(0.9, gains, None) == pytest.approx(sidak, rel=0.02)
    assert widening(0.9, gains[:, [0] * 16], None) == pytest.approx(1, rel=0.02)


def test_the_best_is_named_and_a_poor_baseline_is_no_excuse():
    chances = {"awful": 0.0, "better": 0.75, "poor": 0.3, "wise": 1.0}
    log = worlds.decisions(np.random.default_rng(0), np.zeros(3_000, int), policies=chances)
    result = bayesope.evaluate(log, baseline="awful")
    decision = result.record.decision
    assert (decision.ranking, decision.prob_best) == (["wise", "better", "poor"], 1)
    assert (decision.best, decision.prob_false_ship) == ("wise", 0)
    assert [(each.code, each.policy) for each in result.warnings] == [
        ("worse_than_running", "poor")
    ]
    assert len(result.judge(level=0.8).warnings) == 1


def test_a_plan_gives_its_rows_and_those_of_a_live_test(command, tmp_path):
    rows = {"reward": [0, 0, 1, 1], "count": [7_000, 6_940, 3_000, 3_060], "propensity": 0.5}
    result = bayesope.evaluate(pd.DataFrame(rows).assign(policy_new=[0, 1, 0, 1]))
    result.save(tmp_path)
    found = json.loads(command("plan", tmp_path, "--json")[1])["policies"]["new"]
    lift = result.policies["new"].lift.estimate  # half of the arms' difference
    # An A/B test against the logger splits its rows in two, and so needs four times as many.
    assert found["ab_test_rows"] == pytest.approx(4 * (found["log_rows"] + 20_000), rel=0.15)
    assert found["next_step"] == vars(result.policies["new"].next_step)
    assert result.plan(power=0.95)["policies"]["new"]["log_rows"] > 1.5 * found["log_rows"]
    at_margin = json.loads(command("plan", tmp_path, "--json", "--min-lift", lift)[1])
    needed = 20_000 * (stats.norm.ppf(0.95) / stats.norm.ppf(0.6)) ** 2
    assert at_margin["policies"]["new"]["log_rows"] == pytest.approx(needed, rel=0.05)
    assert result.plan("-50%")["policies"]["new"]["next_step"] is None
    assert command("plan", tmp_path, "--power", "80")[0] == 2


def test_limits_and_segments_that_cannot_be_meant():
    with pytest.raises(InputError, match="is 0 throughout the log"):
        bayesope.evaluate(LOG.assign(cost=0), guardrail="cost<=+2%")
    with pytest.raises(InputError, match="is the reward, which a candidate would change"):
        bayesope.evaluate(LOG, segment="Reward")
