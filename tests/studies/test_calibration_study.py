"""The calibration study's own machinery, which its figures rest on."""

import numpy as np
import pandas as pd
import pytest

from bayesope import Priors
from experiments.calibration import drift
from experiments.calibration.design import Case, cases
from experiments.calibration.refit import search, tuning_cases
from experiments.calibration.report import interval_scores
from experiments.calibration.rivals import stratified
from experiments.simulation import simulate, synthetic_pool


def test_interval_score_by_hand():
    scores = interval_scores(np.array([[0.0, 1, 2], [0, 1, 2]]), np.array([1.0, 3]))
    assert scores == {"covers": 0.5, "too_high": 0, "width": 2, "score": (2 + 22) / 2, "squared": 2}


def test_no_reported_log_and_no_unseen_family_is_tuned_on():
    tuned = tuning_cases(9)
    assert not set(tuned) & set(cases(10))
    assert not {case.data_set for case in tuned} & {*drift.UNSEEN_FAMILIES, "letter", "cifar10n"}


def test_the_search_finds_a_known_best_and_keeps_to_the_range():
    def loss(priors):
        return 1 + np.log(priors.drift / 0.135) ** 2 + 1 / priors.evenly

    found = search(loss, Priors(drift=0.04, evenly=0.3), ["drift", "evenly", "worth"])
    assert found == Priors(drift=0.135, evenly=0.675)


def test_stratified_estimates_by_hand():
    labels = {"mapper_a": list("xxyy"), "mapper_b": list("xxyy"), "mapper_c": list("xyyy")}
    chances = {"policy_follower": [0.5, 0.5, 0.2, 0.6], "policy_own": 0.5}
    log = pd.DataFrame({**labels, **chances, "reward": [1, 0, 1, 0], "propensity": 0.5})
    found = stratified(log, pd.DataFrame(labels).iloc[[0, 0, 0, 2]])
    assert found["vote"] == pytest.approx([0.75 * 0.5 + 0.25 * 0.25, 0.5])
    assert found["cell"] == pytest.approx([0.75 + 0.25 * 0.25, 0.75 + 0.25 * 0.5])
    assert found["cell_together"][0] == pytest.approx((3 + 0.5 * 0.4) / (3 + 0.5 * 1.6))


@pytest.mark.parametrize("number", [0, 1])
def test_a_real_shifts_truth_is_the_mean_weighted_reward_on_its_rows(number, monkeypatch):
    def same_rows(data, rng, number):
        items = drift._sample(drift._classified(synthetic_pool(), rng), rng, 50_000)
        return items, items

    monkeypatch.setitem(drift.FAMILIES, "same", same_rows)
    trial = Case("same", 0, number, earned=True).draw(None)
    log = trial.log
    scores = {
        name: log["reward"] * log[f"policy_{name}"] / log["propensity"]
        for name in ("own", "follower")
    }
    for name, score in (scores | {"logging": trial.target["reward"]}).items():
        assert score.mean() == pytest.approx(trial.value[name], abs=4 * score.sem())


def test_redrawn_topics_leave_the_intents_shares_alone():
    rng = np.random.default_rng(0)
    truth, topic = rng.integers(3, size=600), pd.Series(rng.integers(5, size=600))
    weight = drift._redrawn(truth, topic, rng)
    np.testing.assert_allclose(np.bincount(truth, weight), np.bincount(truth))
    assert weight.std() > 0.5


@pytest.mark.parametrize("policy", ["own", "follower"])
def test_the_simulated_truth_is_the_mean_weighted_reward(policy):
    share = np.array([0.6, 0.3, 0.1])
    world = simulate(synthetic_pool(), np.random.default_rng(0), 100_000, share, share)
    scores = world.log["reward"] * world.log[f"policy_{policy}"] / world.log["propensity"]
    assert scores.mean() == pytest.approx(world.value(policy), abs=4 * scores.sem())
