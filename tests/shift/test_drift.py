"""What drift does to values, and what labels and rewards in the target win back."""

import numpy as np
import pandas as pd
import pytest

import bayesope
from bayesope.value.valuation import _updated
from tests import worlds
from tests.shift.fits import BRIEF
from tests.worlds import near, warned, width


def harder_world(hard_today, seed=0, rows=8_000):
    """On a hard row the mappers are 60% right, not 95%, and every click rate is halved."""
    rng = np.random.default_rng(seed)

    def table(share, hard):
        parts = []
        for part, accuracy, rate in ((1 - hard, 0.95, 1), (hard, 0.6, 0.5)):
            labels, intent = worlds.traffic(rng, round(rows * part), share, accuracy=accuracy)
            decided = worlds.decisions(rng, intent, rate * np.array(worlds.CLICK_RATE))
            parts.append(labels.join(decided).assign(truth=np.array(worlds.INTENTS)[intent]))
        return pd.concat(parts, ignore_index=True)

    truth = (1 - hard_today / 2) * worlds.true_value(worlds.POLICIES["good"])
    return table(worlds.SOURCE, 0.2), table(worlds.TARGET, hard_today), truth


def reviewed(log, target, *shown):
    columns = ["mapper_a", "mapper_b", "mapper_c", *shown]
    return bayesope.evaluate(log, target[columns], settings=BRIEF)


@pytest.fixture(scope="module")
def harder():
    log, target, truth = harder_world(0.6)
    return log, target, truth, reviewed(log, target)


def test_harder_traffic_is_seen_and_widens_the_value(harder):
    *_, truth, result = harder
    moved, still = result.to_dict(), reviewed(*harder_world(0.2)[:2]).to_dict()
    value = moved["policies"]["good"]["value"]
    assert near(value, truth)
    assert not near(moved["independent"]["policies"]["good"]["value"], truth)
    assert width(value) > 1.5 * width(still["policies"]["good"]["value"])
    assert moved["drift"]["scale"]["lower"] > still["drift"]["scale"]["upper"]
    assert moved["drift"]["from"] == ["tables"]
    assert warned(moved, "traffic_strange")
    assert not warned(still, "traffic_strange")
    parts = moved["policies"]["good"]["sensitivity"]["value_variance"]
    assert max(parts, key=parts.get) == "drift"
    assert "disagree more" in " ".join(result.summary(details=True).split())
    assert "disagree more" in result.to_html()


def test_the_value_on_the_log_is_not_touched_by_drift(harder):
    found = harder[-1].to_dict()["policies"]["good"]
    assert near(
        found["on_log"]["value"], 0.9 * worlds.true_value(worlds.POLICIES["good"], worlds.SOURCE)
    )
    assert width(found["on_log"]["value"]) < width(found["value"]) / 2


def test_the_models_parameters_reach_arviz_and_survive_a_save(harder, tmp_path):
    result = harder[-1]
    result.save(tmp_path)
    loaded = bayesope.load(tmp_path)
    assert {"dependence", "shared_error", "leak", "drift", "hardness"} < set(loaded.idata.posterior)
    mix = dict(zip(worlds.INTENTS, worlds.SOURCE, strict=True))
    assert loaded.what_if(mix) == result.what_if(mix)


def test_the_targets_rewards_correct_and_narrow_the_value(harder):
    log, target, truth, result = harder
    summary = reviewed(log, target, "reward").to_dict()
    decided = reviewed(log, target, "reward", "propensity", "policy_good").to_dict()
    before, after = (each["policies"]["good"]["value"] for each in (result.to_dict(), decided))
    assert width(after) < 0.5 * width(before)
    assert "traffic_strange" not in decided["policies"]["good"]["held_back_by"]
    assert abs(after["estimate"] - truth) < 0.7 * abs(before["estimate"] - truth)
    assert summary["drift"]["from"] == ["tables", "target_rewards"]
    running, seen = summary["logging_policy"]["value"], target["reward"]
    assert running["estimate"] == pytest.approx(seen.mean(), abs=2 * seen.sem())


def test_labels_on_the_target_narrow_its_shares(harder):
    log, target, _, result = harder
    # With a label in each table, all tests of labels share one compiled sampler.
    log = log.assign(intent=log["truth"].head(1))
    labelled = target.assign(intent=target["truth"].where(target.index % 4 == 0))
    before, after = (
        each.to_dict()["shift"]["travel"]["target_share"]
        for each in (result, reviewed(log, labelled, "intent"))
    )
    assert width(after) < 0.6 * width(before)
    assert near(after, 0.6)


def test_the_correction_is_the_normal_posterior_when_rewards_do_not_drift_alone():
    rng, draws = np.random.default_rng(0), 40_000
    prior = np.array([[1, 0.6], [0.6, 2]]) * 1e-4
    values = rng.multivariate_normal([0.5, 0.6], prior, (1, draws))[..., None]
    seen = rng.normal(0.52, 0.01, (1, draws, 1))
    chance, gap = (rng.random((1, draws)), rng.standard_normal(seen.shape)), seen - values[:, :, 0]
    after = _updated(values, gap, np.ones(1), np.array([1e-12]), np.zeros(1), chance)[0][0, :, :, 0]
    gain = prior[0] / (prior[0, 0] + 1e-4)
    np.testing.assert_allclose(after.mean(0), [0.5, 0.6] + 0.02 * gain, atol=4e-4)
    np.testing.assert_allclose(np.cov(after.T), prior - np.outer(gain, prior[0]), atol=5e-6)
