"""The calibration study's own machinery, which its figures rest on."""

import numpy as np
import pytest

from bayesope.data.options import ReadOptions
from bayesope.data.reduction import reduce_tables
from experiments.calibration import stand_in
from experiments.calibration.design import Case, cases, matched_cases
from experiments.calibration.report import interval_scores
from experiments.simulation import simulate, synthetic_pool


def test_the_stand_in_sums_rows_as_the_package_does():
    pool = synthetic_pool()
    world, table = Case("any", 2_000, 4, audited=200, labelled=90).draw(pool)
    real = reduce_tables(world.log, world.target, options=ReadOptions(labelled=table))
    cells, sums = stand_in.reduce([world.log, world.target, table], list(map(str, pool.intents)))
    for name in ("outputs", "audited", "source_count", "target_count", "labelled_count"):
        np.testing.assert_array_equal(getattr(cells, name), getattr(real.cells, name))
    for name in ("totals", "pairs", "products"):
        np.testing.assert_allclose(getattr(sums, name), getattr(real.rewards, name), rtol=1e-7)


def test_interval_score_by_hand():
    scores = interval_scores(np.array([[0.0, 1, 2], [0, 1, 2]]), np.array([1.0, 3]))
    assert scores == {"covers": 0.5, "width": 2, "score": (2 + 22) / 2, "squared": 2}


def test_matched_logs_are_distinct_logs_of_the_study():
    matched = set(matched_cases(60))
    assert len(matched) == 60
    assert matched <= set(cases(40))


@pytest.mark.parametrize("policy", ["own", "follower"])
def test_the_simulated_truth_is_the_mean_weighted_reward(policy):
    share = np.array([0.6, 0.3, 0.1])
    world = simulate(synthetic_pool(), np.random.default_rng(0), 100_000, share, share)
    scores = world.log["reward"] * world.log[f"policy_{policy}"] / world.log["propensity"]
    assert scores.mean() == pytest.approx(world.value(policy), abs=4 * scores.sem())
