"""Rewards and propensities of any size."""

import numpy as np
import pytest

import bayesope
from tests import worlds
from tests.cases.tables.log import LOG, ROW


@pytest.mark.parametrize("factor", [1e-12, 1e-3, 0.5, 1e9])
def test_the_rewards_scale_only_scales_the_answer(factor):
    rng = np.random.default_rng(0)
    for log in (LOG, LOG.assign(reward=LOG.reward + rng.random(200) + 2)):
        expected = bayesope.evaluate(log).policies["new"]
        result = bayesope.evaluate(log.assign(reward=log.reward * factor))
        found = result.policies["new"]
        assert found.verdict == expected.verdict == "ship"
        for name in ("value", "lift", "is_lambda"):
            for end in ("estimate", "lower", "upper"):
                plain, scaled = (getattr(getattr(x, name), end) for x in (expected, found))
                assert scaled / factor == pytest.approx(plain, rel=1e-5)
        assert "[0, 0]" not in result.summary(details=True)


def test_the_scale_does_not_matter_under_a_shift(result):
    log, target = worlds.tables()
    scaled = bayesope.evaluate(log.assign(reward=log.reward / 1000), target)
    for name, policy in result.policies.items():
        assert vars(scaled.policies[name].lift) == pytest.approx(
            {end: x / 1000 for end, x in vars(policy.lift).items()}, rel=1e-4
        )


@pytest.mark.parametrize("propensity", [1e-10, 1e-29])
@pytest.mark.parametrize("row", [1, 9])
def test_one_tiny_propensity_is_weak_overlap(propensity, row):
    log = LOG.assign(propensity=np.where(row == ROW, propensity, 0.5))
    found = bayesope.evaluate(log)
    assert "weak_overlap" in [warning.code for warning in found.warnings]
    assert found.policies["new"].verdict == "cannot_tell"


def test_one_tiny_propensity_under_a_shift():
    log, target = worlds.tables()
    log.loc[log.reward.idxmax(), "propensity"] = 1e-10
    assert worlds.warned(bayesope.evaluate(log, target).to_dict(), "weak_overlap")
