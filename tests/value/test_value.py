"""The policy value's posterior, against closed forms and simulated truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from bayesope.cells.reduction import reduce_tables
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.statistics import WEIGHT, WEIGHTED_REWARD
from bayesope.summaries.uncertainty import reversing_error
from bayesope.value.beta import beta_shapes
from bayesope.value.resampling import Noise, Score
from bayesope.value.reward_model import CellRewards, _stakes
from experiments.calibration.design import POLICIES
from experiments.simulation import simulate, synthetic_pool
from tests.fitting import fit_posterior, valuation_on, warnings_of
from tests.shift.fits import independent_draws, reduction_of


def reduced(log, target=None, **options):
    return reduce_tables(pd.DataFrame(log), target, options=ReadOptions(**options))


def values(log, **options):
    """(draw, policy), the logging policy first."""
    value = fit_posterior(reduced(log, **options), None).draws.value
    return value.reshape(-1, value.shape[-1])


def two_actions(rng, rows, policies=1):
    action = rng.integers(2, size=rows)
    log = {"reward": (rng.random(rows) < 0.2 + 0.4 * action) * 1.0, "propensity": 0.5}
    for index in range(policies):
        chance = rng.uniform(0.5, 1, rows)
        log[f"policy_p{index}"] = np.where(action, chance, 1 - chance)
    return pd.DataFrame(log)


@pytest.mark.parametrize("clicks", [0, 3, 150])
def test_equal_weights_give_the_jeffreys_posterior(clicks):
    log = {"reward": (np.arange(500) < clicks) * 1.0, "propensity": 0.5, "policy_same": 0.5}
    drawn = values(log)
    assert stats.kstest(drawn[:, 1], stats.beta(clicks + 0.5, 500.5 - clicks).cdf).pvalue > 1e-3
    np.testing.assert_allclose(drawn[:, 1], drawn[:, 0], atol=1e-6)


def test_noise_has_the_covariance_of_the_rows_scores():
    log = two_actions(np.random.default_rng(0), 2_000, policies=2)
    sums = reduced(log).rewards
    score = Score.of(sums, {WEIGHT: -0.4, WEIGHTED_REWARD: 1.0}) + Score.of(sums, {WEIGHT: 0.1}, 0)
    weights = np.column_stack([np.ones(len(log)), 2 * log.filter(like="policy_")])
    rows = weights * (log[["reward"]].to_numpy() - 0.4) + 0.1
    of_rows, whole = Noise(score, np.zeros(1, int), 1), lambda policy, cell: np.ones((1, 1))
    np.testing.assert_allclose(of_rows.variance(whole)[0], (rows**2).sum(0))
    np.testing.assert_allclose(of_rows.covariance(), rows.T @ rows)
    noise = of_rows.draws(whole, 40_000, np.random.default_rng(1), [0])[0]
    largest = (rows**2).sum(0).max()
    np.testing.assert_allclose(np.cov(noise), rows.T @ rows, atol=4 * largest * (2 / 40_000) ** 0.5)


@pytest.mark.parametrize("intents", [2, 5], ids=["drawn by intent", "drawn by cell"])
def test_noise_is_joint_over_intents_and_policies(intents):
    rng = np.random.default_rng(0)
    log = two_actions(rng, 2_000, policies=2).assign(intent=rng.integers(4, size=2_000))
    reduction = reduced(log, log[["intent"]])
    sums, loadings = reduction.rewards, rng.normal(size=(3, intents, 4))  # (policy, intent, cell)
    cell = np.argsort(reduction.cells.audited)[log["intent"]]
    weights = np.column_stack([np.ones(len(log)), 2 * log.filter(like="policy_")])
    scores = weights * (log[["reward"]].to_numpy() - 0.4)
    rows = (loadings[..., cell] * scores.T[:, None]).swapaxes(0, 1).reshape(-1, len(log))
    score = Score.of(sums, {WEIGHT: -0.4, WEIGHTED_REWARD: 1.0})
    noise = Noise(score, np.arange(4), 4).draws(lambda p, at: loadings[p][:, at], 40_000, rng, [0])
    spread = np.linalg.norm(rows, axis=1, keepdims=True)
    found, expected = np.cov(noise.reshape(-1, 40_000) / spread), rows @ rows.T / spread / spread.T
    np.testing.assert_allclose(found, expected, atol=4 * (2 / 40_000) ** 0.5)


@pytest.mark.parametrize("policies", [2, 10])
def test_products_with_the_logging_policy_and_the_baseline_are_the_rows_sums(policies):
    log = two_actions(np.random.default_rng(0), 200, policies)
    log["reward"] *= np.arange(len(log))
    sums, reward = reduced(log, baseline="p1").rewards, log[["reward"]].to_numpy()
    weights = np.column_stack([np.ones(len(log)), 2 * log.filter(like="policy_")])
    first = Score.of(sums, {WEIGHTED_REWARD: 1.0})
    second = Score.of(sums, {WEIGHT: -3.0, WEIGHTED_REWARD: 1.0})
    for other in (0, 2):
        expected = (weights * reward * weights[:, [other]] * (reward - 3)).sum(0)
        np.testing.assert_allclose(first.products(second.of_policy(other))[0], expected)


def test_a_stake_is_the_size_of_a_reward_however_rarely_it_is_earned():
    size, earned = np.array([0.2, 0.2, 0.9]), np.array([1_000, 9_000, 1_000])
    sums = CellRewards(*np.zeros((4, 3)), np.stack([earned * size**2, earned * size]))
    np.testing.assert_allclose(_stakes(sparse.csr_array(np.eye(3)), sums), size, rtol=1e-3)


def test_intents_without_rewards_share_one_half_row():
    nothing, rows = np.zeros((10, 1)), np.full((10, 1), 200.0)
    high, low = beta_shapes(nothing, nothing, rows, np.full((2, 10), 0.1))
    pooled = stats.beta(0.5, rows.sum() + 0.5).mean()  # half a row each would give ten times this
    assert 0.8 * pooled < (high / (high + low)).mean() < pooled  # the added misses lower it


def test_lifts_stay_paired_when_not_every_pair_is_summed():
    log = two_actions(np.random.default_rng(0), 5_000, policies=10)
    many = values(log, baseline="p0")
    few = values(log[["reward", "propensity", "policy_p0", "policy_p9"]])
    spread = (few[:, 2] - few[:, 1]).std()
    assert (many[:, 10] - many[:, 1]).std() == pytest.approx(spread, rel=4 / np.sqrt(len(few)))


def test_a_good_reward_model_narrows_the_posterior_and_a_bad_one_does_no_harm():
    rng, rows = np.random.default_rng(0), 5_000
    context, action = rng.random(rows), rng.integers(2, size=rows)
    chance = np.where(action, 0.95, 0.05)
    log = pd.DataFrame(
        {"reward": 0.7 * context + 0.3 * action, "propensity": 0.5, "policy_new": chance}
    )
    truth = 0.35 + 0.3 * 0.95
    plain = values(log)[:, 1]
    good = values(
        log.assign(predicted_reward=log["reward"], predicted_value_new=0.7 * context + 0.3 * 0.95)
    )[:, 1]
    noise = rng.random(rows)
    bad = values(log.assign(predicted_reward=noise, predicted_value_new=noise))[:, 1]
    # With a perfect model only the contexts' own spread is left.
    assert good.std() == pytest.approx(0.7 / np.sqrt(12 * rows), rel=0.07)
    assert good.std() < 0.85 * plain.std()
    assert bad.std() < 1.07 * plain.std()
    assert abs(good.mean() - truth) < 4 * good.std()


def test_the_scale_of_sample_weights_does_not_matter():
    log = two_actions(np.random.default_rng(0), 300)
    small, large = (
        values(log.assign(kept=scale * (3 - 2 * log["reward"])), sample_weight="kept")
        for scale in (1e-3, 1e3)
    )
    np.testing.assert_allclose(small, large, atol=1e-4)


def test_rewards_far_from_zero_are_refused():
    log = two_actions(np.random.default_rng(0), 200)
    with pytest.raises(InputError, match="Subtract 1000000000 from every reward"):
        values(log.assign(reward=log["reward"] + 1e9))


@pytest.mark.slow
def test_errors_are_as_large_as_the_posterior_says():
    pool, scores, logs = synthetic_pool(accuracy=0.8), [], 40
    for seed in range(logs):
        rng = np.random.default_rng(seed)
        world = simulate(pool, rng, 3_000, rng.dirichlet(np.ones(3)))
        reduction = reduction_of(world)
        shift = independent_draws(reduction.cells)
        drawn = valuation_on(reduction, shift, seed=seed).draws.value[0, :, 1:]
        scores.append((drawn.mean(0) - [world.value(name) for name in POLICIES]) / drawn.std(0))
    np.testing.assert_allclose(np.mean(scores, 0), 0, atol=3.5 / np.sqrt(logs))
    np.testing.assert_allclose(np.std(scores, 0), 1, atol=3.5 / np.sqrt(2 * logs))


@pytest.mark.slow
def test_a_mapper_whose_errors_cost_in_one_intent_alone():
    pool, estimates = synthetic_pool(6, accuracy=0.8), []
    source, target = np.r_[0.05, np.full(5, 0.19)], np.r_[0.6, np.full(5, 0.08)]
    cost = np.r_[10.0, np.ones(5)]
    wrong = [np.mean(pool.outputs[pool.truth == intent, 0] != intent) for intent in range(6)]
    for seed in range(8):
        rng = np.random.default_rng(seed)
        world = simulate(pool, rng, 20_000, target, source)
        misrouted = world.log["mapper_a"] != world.log["truth"]
        reward = -world.log["truth"].map(dict(zip(pool.intents, cost, strict=True))) * misrouted
        log = world.log.filter(like="mapper_").assign(reward=reward, propensity=1, policy_same=1)
        reduction = reduced(log, world.target)
        shift = independent_draws(reduction.cells)
        drawn = valuation_on(reduction, shift, seed=seed).draws.value[..., 1]
        estimates.append(drawn.mean())
    # The standard error is 1%. Shrinkage costs 6%, and would cost 15% with only pooled effects.
    assert np.mean(estimates) == pytest.approx(-target @ (cost * wrong), rel=0.1)


def test_each_intents_interval_holds_a_rare_rate_and_their_sum_is_unbiased():
    intents, rows, rate = 2_000, 100, 0.01
    mean = np.random.default_rng(0).binomial(rows, rate, (intents, 1)) / rows
    mixes = np.full((2, intents), 1 / intents)
    drawn = stats.beta(*beta_shapes(mean, mean * (1 - mean) / rows, 0 * mean + rows, mixes))
    assert np.mean((drawn.ppf(0.05) < rate) & (rate < drawn.ppf(0.95))) > 0.9
    assert drawn.mean().mean() == pytest.approx(mean.mean(), abs=np.sqrt(rate / rows / intents) / 4)


def test_with_every_row_labelled_the_result_is_stratified_evaluation():
    world = simulate(synthetic_pool(), np.random.default_rng(0), 20_000, np.array([0.7, 0.2, 0.1]))
    log, target = (table.rename(columns={"truth": "intent"}) for table in (world.log, world.target))
    fit = fit_posterior(reduced(log, target), None)
    weighted = log.assign(gain=log["policy_own"] * log["reward"]).groupby("intent")
    by_intent = weighted["gain"].sum() / weighted["policy_own"].sum()
    expected = by_intent @ target["intent"].value_counts(normalize=True)
    drawn = fit.draws.value[..., 2]
    assert fit.shifts.shared_odds is None
    assert np.median(drawn) == pytest.approx(expected, abs=drawn.std())


@pytest.mark.parametrize(("change", "drifted"), [(1.0, False), (1.2, True)])
def test_reward_drift_is_found_and_carried_over(change, drifted):
    pool, rng = synthetic_pool(), np.random.default_rng(0)
    payoff, share = np.array([0.2, 0.3, 0.4]), np.array([0.6, 0.3, 0.1])
    before = simulate(pool, rng, 50_000, share, payoff=payoff, clicks=True)
    after = simulate(pool, rng, 50_000, share, share, payoff=change * payoff, clicks=True)
    log, target = (
        world.log.rename(columns={"truth": "intent"}).drop(columns="policy_follower")
        for world in (before, after)
    )
    reduction = reduced(log, target.drop(columns=["policy_own", "propensity"]))
    fit = fit_posterior(reduction, None)
    assert ("reward_drifted" in warnings_of(fit)) == drifted
    moved = fit.valuations[0].target.drifted.value[..., 1]
    assert abs(np.median(moved) - after.value("own")) < 3 * moved.std()
    assert fit_posterior(replace(reduction, target_strata=None), None).valuations[0].target is None


def test_reversing_error_by_hand():
    share, lift = np.array([0.1, 0.5, 0.4]), np.array([3.0, 1.0, -1.0])
    # The lift is 0.4. Moving the first intent's 0.1 to the last takes 0.1 x 4 away.
    assert reversing_error(share, lift) == pytest.approx(0.1)
    assert reversing_error(share, -lift) == pytest.approx(0.1)
    # Now it is 0.6: the first intent takes 0.35 away, and a sixth from the second the rest.
    assert reversing_error(share, np.array([3.0, 1.0, -0.5])) == pytest.approx(0.1 + 1 / 6)
    assert reversing_error(share, np.abs(lift)) is None
