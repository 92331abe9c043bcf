"""Periods, drift from history, daily looks and backtests."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesope
from bayesope.decision.multiplicity import FIRST_LOOKS, sequential_critical
from bayesope.summaries.periods import trend
from bayesope.value.forecast import _grid
from experiments.history import wander
from experiments.reviewing import width
from tests import worlds

EVEN, CANDIDATE = np.array([0.5, 0.5]), np.array([0.1, 0.9])


def weekly(second_arm, seed=0):
    rates = np.column_stack([np.full(len(second_arm), 0.4), second_arm])
    return wander.weekly_log(rates, EVEN, CANDIDATE, np.random.default_rng(seed))[0]


def codes(result):
    return {each.code for each in result.warnings}


def test_a_forecast_is_the_gaussian_process_with_vague_means():
    rng, at = np.random.default_rng(0), np.array([0, 1, 4, 5, 9, 10])
    seen, noise, share = rng.normal(size=5), rng.uniform(0.5, 2, 5), np.array([0, 0, 0.2, 0.3, 0.5])
    kernel, era = 0.3 * np.minimum.outer(at, at) + 0.2 * np.eye(6), np.array([1, 1, 0, 0, 0])
    found = _grid(seen, noise, np.append(-share, 1), era, [kernel], np.array([1.0, 2.0]))
    wanted, fits = np.append(-share, 1), []
    for point, size in enumerate([1, 2]):
        total = size * kernel[:5, :5] + np.diag(noise) + 1e7 * (era[:, None] == era)
        across = size * kernel[:5] @ wanted
        gain = np.linalg.solve(total, across)
        assert found.mean[point] == pytest.approx(gain @ seen, abs=1e-3)
        doubt = size * wanted @ kernel @ wanted - gain @ across
        assert found.doubt[point] == pytest.approx(doubt, abs=1e-3)
        fits.append(stats.multivariate_normal(cov=total).logpdf(seen))
    ours = stats.norm(scale=np.sqrt(found.variance)).logpdf(found.seen).sum(1)
    assert np.diff(ours) == pytest.approx(np.diff(fits), abs=1e-3)


def test_old_rows_count_for_less_where_the_lift_moves(tmp_path):
    log = weekly(np.linspace(0.55, 0.33, 12))
    result, pooled = bayesope.evaluate(log, time="day"), bayesope.evaluate(log).policies["new"]
    history, found = result.record.history, result.policies["new"]
    assert pooled.verdict == "ship" != found.verdict
    assert found.lift.lower < 0.4 * (0.31 - 0.4) < found.lift.upper
    assert (history.period, history.valued_period) == ("week", "2026-03-30")
    assert (result.record.drift.from_, codes(result)) == (["history"], {"lift_unstable"})
    first = log[log.day == log.day.min()]
    own = np.average(first.reward, weights=first["count"] * first.policy_new)
    assert history.periods[0].policies["new"].value.estimate == pytest.approx(own, abs=1e-3)
    assert result.to_frame("periods").rows.tolist() == [wander.ROWS] * 12
    result.save(tmp_path)
    assert bayesope.load(tmp_path).plot_history().axes


def test_a_steady_log_stays_narrow_and_a_later_target_widens_it():
    log = weekly(np.full(16, 0.5))
    plain, steady = bayesope.evaluate(log), bayesope.evaluate(log, time="day")
    later = bayesope.evaluate(log, pd.DataFrame({"day": ["2027-04-21"]}), time="day")
    widths = [width(each.policies["new"].value) for each in (plain, steady, later)]
    assert widths[0] < widths[1] < min(3.5 * widths[0], widths[2] / 1.2)
    assert (codes(steady), later.record.history.valued_period) == (set(), "2027-04-19")


def test_with_few_periods_the_prior_stays():
    log = weekly([0.5, 0.5, 0.5])
    result = bayesope.evaluate(log, time="day")
    assert vars(result.policies["new"].value) == pytest.approx(
        vars(bayesope.evaluate(log).policies["new"].value), abs=3e-4
    )
    assert (codes(result), result.record.drift) == ({"few_periods"}, None)


def test_rewards_that_have_not_arrived():
    rng, day, arm = np.random.default_rng(0), np.repeat(range(14), 3_000), np.tile([0, 1], 21_000)
    reward = rng.binomial(1, 0.12 * ((arm == 1) | (day < 9)))
    log = pd.DataFrame(
        {"day": np.datetime64("2026-03-01") + day * np.timedelta64(1, "D"), "reward": reward}
    )
    log = log.assign(propensity=0.5, policy_new=CANDIDATE[arm])
    unaware = bayesope.evaluate(log, time="day")
    assert (
        "in the last 5 of 14 periods"
        in worlds.warned(unaware.to_dict(), "rewards_collapsed")[0]["message"]
    )
    assert unaware.policies["new"].verdict != "ship"
    result = bayesope.evaluate(log, time="day", matures="5d")
    assert worlds.near(vars(result.policies["new"].lift), 0)
    assert (result.record.rows.log, codes(result)) == (27_000, set())
    assert result.record.history.valued_period == "2026-03-15"


def test_the_mix_by_period_undoes_the_mappers_errors():
    rng, shares = np.random.default_rng(0), [worlds.SOURCE, worlds.TARGET]
    parts = [worlds.traffic(rng, 3_000, share, accuracy=0.8) for share in shares]
    weeks = [x.join(worlds.decisions(rng, intent)) for x, intent in parts]
    log = pd.concat([weeks[0].assign(day="2026-01-05"), weeks[1].assign(day="2026-01-12")])
    periods = bayesope.evaluate(log, time="day").record.history.periods
    np.testing.assert_allclose([[*each.mix.values()] for each in periods], shares, atol=0.035)


def test_the_boundary_is_crossed_as_often_as_it_says():
    looks, paths = np.arange(1, 4 * FIRST_LOOKS + 1), 10_000
    scores = np.random.default_rng(0).standard_normal((paths, len(looks))).cumsum(1) / looks**0.5
    boundary = np.repeat(
        [sequential_critical(0.05, n * FIRST_LOOKS) for n in (1, 2, 3, 4)], FIRST_LOOKS
    )
    crossed = (scores > boundary).any(1).mean()
    assert 0.04 < crossed < 0.05 + 3 * np.sqrt(0.05 * 0.95 / paths)


def test_a_sequential_verdict_waits_for_more():
    counts = {"reward": [0, 0, 1, 1], "count": [700, 655, 300, 345], "propensity": 0.5}
    log = pd.DataFrame(counts).assign(policy_new=np.tile(CANDIDATE, 2))  # 2.2 standard errors
    once, daily = bayesope.evaluate(log), bayesope.evaluate(log, sequential=True)
    assert [each.policies["new"].verdict for each in (once, daily)] == ["ship", "cannot_tell"]
    assert [each.summary(details=True).count("is for a single look") for each in (once, daily)] == [
        1,
        0,
    ]
    assert daily.judge(level=0.9).policies == daily.policies


def test_a_backtest_sees_nothing_of_the_period_but_its_labels(command, tmp_path):
    rng = np.random.default_rng(0)
    intent = [rng.choice(3, 2_000, p=mix) for mix in [worlds.SOURCE] * 4 + [worlds.TARGET]]
    log = worlds.decisions(rng, np.concatenate(intent)).assign(intent=np.concatenate(intent))
    log["day"] = np.datetime64("2026-01-05") + np.repeat(range(5), 2_000) * np.timedelta64(1, "D")
    last = log.day == log.day.max()
    log.to_csv(tmp_path / "log.csv")
    status, out, progress = command("backtest", tmp_path / "log.csv", "--time", "day", "--json")
    found = json.loads(out)["backtest"]
    assert (status, len(found["periods"])) == (0, 4)
    assert "Predicting 2026-01-09 (4 of 4)" in progress
    fickle = found["periods"][-1]["policies"]["fickle"]
    direct = bayesope.evaluate(log[~last], log[last][["intent", "day"]], time="day")
    assert fickle["predicted"] == pytest.approx(vars(direct.policies["fickle"].value), abs=0.01)
    assert worlds.near(fickle["observed"], worlds.true_value(worlds.POLICIES["fickle"]))
    assert not fickle["ignoring_shift"]["hit"]
    assert found["values"]["review"]["error"] < found["values"]["ignoring_shift"]["error"] / 2


def test_a_backtest_without_mappers_owns_up_to_its_misses(tmp_path):
    result = bayesope.backtest(weekly([0.5, 0.6, 0.8, 0.1]), time="day")
    frame = result.to_frame("backtest")
    assert frame.hit.tolist() == [False] * 6
    assert result.backtest.coverage == frame.hit.mean()
    assert "backtest_short" in codes(result)
    result.save(tmp_path)
    assert "Plain average" in bayesope.load(tmp_path).summary(details=True)
    assert result.plot_backtest().axes
    with pytest.raises(
        bayesope.InputError, match="No day has 30 rows of its own and as many before"
    ):
        bayesope.backtest(weekly([0.5]), time="day")


def test_a_guardrail_that_has_not_arrived_does_not_hold():
    log = weekly(np.full(8, 0.5))
    log["refund"] = log.reward * (log.day < log.day.max() - np.timedelta64(7, "D"))
    found = bayesope.evaluate(log, time="day", guardrail="refund<=+0.3").policies["new"]
    assert (found.verdict, found.held_back_by) == ("cannot_tell", ["guardrail:refund"])
    assert "--matures" in found.next_step.message


@pytest.mark.parametrize(
    ("stray", "options"), [("1970-01-01", {}), ("2062-01-05", {"matures": "5d"})]
)
def test_a_stray_date_is_refused(stray, options):
    log = weekly(np.full(8, 0.5))
    log = pd.concat([log, log[:1].assign(day=pd.Timestamp(stray), count=1)])
    with pytest.raises(bayesope.InputError, match=f"as far off as {stray}"):
        bayesope.evaluate(log, time="day", **options)


def test_a_trend_is_the_weighted_line_and_noise_seldom_makes_one():
    rng, when = np.random.default_rng(0), np.arange(12.0)
    noise = rng.uniform(1, 4, 12)
    draws = np.sqrt(noise) * rng.standard_normal((2_000, 12))
    false = np.mean([trend(when, each, noise, 1, 0.04) is not None for each in draws])
    assert 0.015 < false < 0.04 + 3 * np.sqrt(0.04 / 2_000)
    seen = 20 - when + draws[0]
    line = np.polyval(np.polyfit(when, seen, 1, w=noise**-0.5), [0, 11])
    found = trend(when, seen, noise, 1, 0.04)
    assert (found.course, [found.first, found.last]) == ("fading", pytest.approx(line))
    assert trend(when, seen, noise, -1, 0.04).course == "improving"
