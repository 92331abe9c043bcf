"""The calibration study's own machinery, which its figures rest on."""

import numpy as np
import pandas as pd
import pytest

from bayesope import Priors
from experiments.calibration import drift, own_draws
from experiments.calibration.design import Case, cases
from experiments.calibration.refit import choose, tuning_jobs
from experiments.calibration.report import scored
from experiments.calibration.rivals import counted, stratified
from experiments.simulation import simulate, synthetic_pool


def test_interval_score_by_hand():
    scores = scored("share", [[0.0, 1, 2], [0, 1, 2], [5, 6, 7]], [1.0, 3, 0.01])
    assert scores == {"covers": 0.5, "width": 2, "score": (2 + 22) / 2, "squared": 2}


def test_no_reported_log_and_no_unseen_family_is_tuned_on():
    tuned = [Case(**{k: x for k, x in job.items() if k != "names"}) for job in tuning_jobs([])]
    assert not set(tuned) & set(cases())
    assert drift.UNSEEN in {case.fold for case in cases()} - {case.fold for case in tuned}


def test_a_fold_has_no_say_in_its_own_constants():
    def log(fold, gain):
        steps = {1: 1.0, 1.25: 1 - gain, 0.8: 1 + gain}
        scores = [
            {"name": "drift", "factor": x, "quantity": "share", "score": y}
            for x, y in steps.items()
        ]
        return {"fold": fold, "data_set": fold, "rows": 0, "scores": scores}

    chosen = choose(pd.DataFrame([log("a", 0.3), log("b", 0.0), log("c", 0.005)]))
    up = {"drift": pytest.approx(1.25 * Priors().drift)}
    assert chosen == {"a": {}, "b": up, "c": up, drift.UNSEEN: up}


def test_the_counting_rule_by_hand():
    target = pd.DataFrame({"mapper_a": list("xxxy"), "mapper_b": ["x", "x", "y", ""]})
    found = counted(target, ["x", "y"])
    assert found["count"] == pytest.approx([5 / 7, 2 / 7])
    assert found["reach"] == pytest.approx([(10 / 49 + 0.001) ** 0.5 / 3] * 2)


def test_stratified_estimates_by_hand():
    labels = {"mapper_a": list("xxyy"), "mapper_b": list("xxyy"), "mapper_c": list("xyyy")}
    chances = {"policy_follower": [0.5, 0.5, 0.2, 0.6], "policy_own": 0.5}
    log = pd.DataFrame({**labels, **chances, "reward": [1, 0, 1, 0], "propensity": 0.5})
    found = stratified(log, pd.DataFrame(labels).iloc[[0, 0, 0, 2]])
    assert found["cell"] == pytest.approx([0.75 + 0.25 * 0.25, 0.75 + 0.25 * 0.5])
    assert found["cell_together"][0] == pytest.approx((3 + 0.5 * 0.4) / (3 + 0.5 * 1.6))


def test_a_real_shifts_truth_is_the_mean_weighted_reward_on_its_rows(monkeypatch):
    def same_rows(data, rng, number):
        items = drift._sample(drift._classified(synthetic_pool(), rng), rng, 50_000)
        return items, items

    monkeypatch.setitem(drift.FAMILIES, "same", drift.Family(1, same_rows, "same"))
    trial = Case("same", 0, 0).draw(None)
    log = trial.log
    scores = {
        name: log["reward"] * log[f"policy_{name}"] / log["propensity"]
        for name in ("own", "follower")
    }
    for name, score in (scores | {"logging": log["reward"]}).items():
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


@pytest.mark.slow
def test_shares_cover_on_the_models_own_draws(shared_data):
    found = pd.Series(
        [own_draws.covered(shared_data, "afrisenti", seed)["covers"] for seed in range(25)]
    )
    assert found.mean() == pytest.approx(0.9, abs=3 * found.sem())
    assert found.sem() < 0.07
