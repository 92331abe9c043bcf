"""Weights, pooling and the regression, against estimates that can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesope
from bayesope.value.pooling import GridPosterior, effects
from experiments.reviewing import width
from tests import worlds


def coin(rows=20_000, seed=0, gain=0.1, **columns):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"action": rng.integers(2, size=rows), "propensity": 0.5, **columns})
    reward = rng.binomial(1, 0.3 + gain * log.action)
    return log.assign(reward=reward, policy_new=0.1 + 0.8 * log.action)


def new(*tables, **options):
    return bayesope.evaluate(*tables, **options).policies["new"]


def test_a_grid_gives_the_conjugate_posterior():
    seen, variances = np.random.default_rng(0).normal(size=12), np.geomspace(0.05, 50, 4_000)
    posterior = GridPosterior.of(0 * variances, seen, np.outer(variances, np.ones(12)))
    exact = stats.invgamma(6, scale=seen @ seen / 2).ppf([0.05, 0.5, 0.95])
    assert variances[posterior.at(np.array([0.05, 0.5, 0.95]))] == pytest.approx(exact, rel=0.01)


def test_effects_are_those_of_ridge_regression():
    rng = np.random.default_rng(0)
    codes, rows = rng.integers(4, size=(2, 30)), rng.uniform(1, 9, (30, 1))
    means, design = rng.normal(size=(30, 1)), np.hstack([np.eye(4)[code] for code in codes])
    solved = np.linalg.solve(design.T @ (rows * design) + 20 * np.eye(8), design.T @ (rows * means))
    np.testing.assert_allclose(sum(effects(rows * means, rows, codes)), design @ solved, atol=1e-4)


def test_periods_count_by_the_precision_of_their_difference():
    shown = np.array([[5_000, 5_000], [9_900, 100]])  # (week, arm)
    clicks = np.array([[500, 600], [2_000, 35]])
    week, arm, reward = np.indices((2, 2, 2)).reshape(3, -1)
    log = pd.DataFrame({"reward": reward, "policy_new": arm, "policy_old": 1 - arm})
    log["count"] = np.where(reward, clicks[week, arm], (shown - clicks)[week, arm])
    log = log.assign(propensity=shown[week, arm] / 10_000, day=20260105 + 7 * week)
    precision = 1 / (1 / shown).sum(1)
    expected = np.average(np.diff(clicks / shown)[:, 0], weights=precision)
    lift = new(log, time="day", baseline="old").lift
    assert lift.estimate == pytest.approx(expected, abs=width(lift) / 20)


def test_thick_segments_are_post_stratified():
    rng = np.random.default_rng(0)
    shop, device = rng.integers(2, size=(2, 20_000))
    log = coin(gain=0.3 * (shop == device) - 0.1, shop=shop, device=device)
    target = pd.DataFrame({"shop": [0, 0, 1, 1], "device": [0, 1, 0, 1]})
    share = np.array([0.05, 0.5, 0.4, 0.05])
    sums = log.eval("earned = policy_new * reward").groupby(["shop", "device"]).sum()
    found = new(log, target.assign(count=share * 1e6), segment="shop,device").value
    expected = (sums.earned / sums.policy_new) @ share
    assert found.estimate == pytest.approx(expected, abs=width(found) / 15)


def test_a_pair_of_segments_that_the_log_lacks_widens_the_interval():
    shop, device = np.array([[0, 0], [0, 1], [1, 0]])[np.arange(21_000) % 3].T
    log = coin(21_000, shop=shop, device=device)
    target = pd.DataFrame({"shop": [0, 0, 1, 1], "device": [0, 1, 0, 1]})
    logged, lacking = (
        new(log, target.assign(count=[2_000, 2_000, 2_000, rows]), segment="shop,device")
        for rows in (0, 6_000)
    )
    assert width(lacking.lift) > 10 * width(logged.lift)
    assert (logged.verdict, lacking.verdict) == ("ship", "cannot_tell")


def test_a_lift_near_the_logger_is_as_narrow_as_the_paired_mean():
    log = coin().assign(policy_new=lambda x: 0.49 + 0.02 * x.action)
    scores = (log.policy_new / 0.5 - 1) * (log.reward - log.reward.mean())
    assert width(new(log).lift) == pytest.approx(3.29 * scores.sem(), rel=0.1)


def test_the_coming_saturday_is_valued_as_a_weekend():
    day = np.arange(52_000) % 26  # from a Monday to a Friday
    log = coin(52_000, day=np.datetime64("2026-01-05") + day * np.timedelta64(1, "D"))
    log["reward"] *= (day % 7 < 5) | (np.arange(len(log)) // 26 % 4 > 0)
    assert worlds.near(vars(new(log, time="day").value), 0.75 * 0.39)


@pytest.mark.parametrize("constant", [3.0, 0.0, -2.0])
def test_a_constant_column_meets_a_limit_of_no_change(constant):
    log = coin(2_000, cost=constant)
    for limit in ("cost<=+0%", "cost>=0"):
        assert new(log, guardrail=limit).guardrails["cost"].verdict == "holds"


def test_no_events_in_a_small_log_do_not_prove_a_rare_limit():
    found = new(coin(200, crash=0), guardrail="crash<=0.001").guardrails["crash"]
    assert found.verdict == "cannot_tell"


def test_a_limit_on_a_level_is_saved_and_said(tmp_path):
    log = coin(2_000).eval("cost = 1 + 4 * action")  # 3 now, and 4.6 with the candidate
    for limit, verdict in {"cost<=4": "broken", "cost<=+4": "holds", "cost>=4": "holds"}.items():
        assert new(log, guardrail=limit).guardrails["cost"].verdict == verdict
    bayesope.evaluate(log, guardrail="cost<=4").save(tmp_path)
    again = bayesope.load(tmp_path).judge(level=0.8)
    assert "cost changes to 4.6" in again.policies["new"].reason
    assert "at most 4 is allowed" in again.to_html()


def test_verdicts_allow_for_the_candidates_and_intervals_stay_their_own():
    counts = {"reward": [0, 0, 1, 1], "count": [700, 662, 300, 338], "propensity": 0.5}
    log = pd.DataFrame(counts).assign(policy_new=[0.1, 0.9] * 2, policy_other=[0.9, 0.1] * 2)
    usual, alone, shown = (new(log, simultaneous=each) for each in (None, False, True))
    assert [each.verdict for each in (usual, alone, shown)] == [
        "cannot_tell",
        "ship",
        "cannot_tell",
    ]
    assert usual.lift == alone.lift
    assert width(shown.lift) == pytest.approx(1.96 / 1.645 * width(usual.lift), rel=0.02)
    assert "among 2 candidates that could be luck" in usual.reason


def test_the_targets_propensities_are_tested():
    log, target = coin(), coin(seed=1)
    target = target[(target.action == 1) | (target.index % 2 == 0)]
    result = bayesope.evaluate(log, target)
    assert "in the target" in result.record.propensities.reason
    assert result.policies["new"].held_back_by == ["propensities_wrong"]


def test_a_guardrail_follows_the_targets_own_decisions():
    log, target = coin(cost=1.0).eval("cost = cost + reward"), coin(seed=1)
    result = bayesope.evaluate(log, target.eval("cost = 1 + action"), guardrail="cost<=+10%")
    found = result.policies["new"].guardrails["cost"]
    assert (found.verdict, worlds.near(vars(found.lift), 0.4)) == ("broken", True)
    disagreeing = worlds.warned(result.to_dict(), "tables_disagree")
    assert [each["details"]["column"] for each in disagreeing] == ["cost"]


def test_a_backtest_takes_the_options_of_a_review():
    rng, day = np.random.default_rng(0), np.arange(20_000) // 4_000
    shop = rng.random(20_000) < np.where(day < 4, 0.1, 0.9)
    log = coin(
        gain=np.where(shop, -0.2, 0.2), shop=shop, day=20260105 + day, sure=rng.random(20_000)
    )
    options = {"segment": "shop", "scores": "sure", "guardrail": "cost<=9", "min_lift": 5}
    result = bayesope.backtest(log.eval("cost = 2 * reward"), time="day", **options)
    last = result.backtest.periods[-1].policies["new"].lift
    assert worlds.near(vars(last.predicted), 0.4 * -0.16)
    assert not last.ignoring_shift.hit
    costs, lifts = result.backtest.guardrails["cost"].review, result.backtest.lifts.review
    assert costs.error == pytest.approx(2 * lifts.error, rel=0.2)
    assert result.record.criteria.min_lift == 5


def test_an_option_that_cannot_take_effect_is_refused():
    log, target = worlds.tables(rows=300)
    with pytest.raises(bayesope.InputError, match="--shared-error applies only"):
        bayesope.evaluate(log, target, model="independent", shared_error=0.1)
    with pytest.raises(bayesope.InputError, match="none of the columns that --mappers names"):
        bayesope.evaluate(log.assign(shop=1), {"shop": [1]}, segment="shop", mappers="a,b")


def test_a_price_that_is_exactly_at_the_limit_meets_it():
    log = coin(2_000).assign(policy_new=lambda x: x.action, cost=lambda x: 5 - 2 * x.action)
    assert new(log, guardrail="cost<=3").guardrails["cost"].verdict == "holds"
    assert new(log, guardrail="cost<=2.99").guardrails["cost"].verdict == "broken"


def test_many_small_segments_do_not_shrink_the_lift():
    log = coin(shop=np.arange(20_000) % 200).assign(reward=lambda x: x.action)
    log = log.assign(policy_new=log.action, policy_old=1 - log.action)
    lift = new(log, log[["shop"]], segment="shop", baseline="old", reward_range=(-1, 2)).lift
    assert lift.estimate == pytest.approx(1, abs=0.002)  # a row's own part would take 0.008


def test_a_score_on_another_scale_is_not_followed():
    log = coin(sure=np.random.default_rng(1).random(20_000))
    log["reward"] *= log.sure > 0.3
    result = bayesope.evaluate(log, 100 * log[["sure"]], scores="sure")
    value = result.policies["new"].value
    assert value.lower < 0.7 * 0.39 < value.upper
    assert worlds.warned(result.to_dict(), "score_unsupported")


def test_a_gap_in_a_guardrail_does_not_cost_the_targets_decisions():
    target = coin(seed=1, gain=-0.2, cost=1.0)
    target.loc[7, "cost"] = np.nan
    result = bayesope.evaluate(coin(cost=1.0), target, guardrail="cost<=+2%")
    assert result.policies["new"].verdict == "do_not_ship"
    assert "'cost'" in worlds.warned(result.to_dict(), "decisions_unused")[0]["message"]


def test_a_large_labelled_target_still_gets_advice():
    log = coin(1_500, gain=0, intent=np.arange(1_500) % 2)
    assert new(log, {"intent": [0, 1], "count": [9_000, 11_000]}).next_step.rows > 1_500
