"""The generator's truth, and a quick sample of the study of options in combination."""

import numpy as np
import pytest
from scipy.stats import chi2

from experiments.combinations.options import OPTIONS, draw_options, study_options
from experiments.combinations.reviewing import errors, review
from experiments.combinations.rows import draw_tables
from experiments.combinations.world import BASELINE, make_world

SLOW = ["mappers", "fitted"]
SAMPLE = [
    *(draw_options(seed, 2 + seed % 6, given=["guardrail"], without=SLOW) for seed in range(18)),
    *(draw_options(seed, seed - 17, without=[*SLOW, "guardrail"]) for seed in range(18, 24)),
    ("segment", "fitted", "guardrail"),
]


@pytest.fixture(scope="module")
def lift_errors():
    """In standard errors, by seed, options and metric. A refusal fails here."""
    found = {}
    for seed, options in enumerate(SAMPLE):
        world = make_world(seed, options)
        each = errors(world, review(world, draw_tables(world, 6_000, 3_000)))
        found |= {(seed, options, name): each[name] for name in each if name.endswith("lift")}
    return found


def test_the_sample_has_every_option_that_needs_no_sampler():
    assert set().union(*SAMPLE) == set(OPTIONS) - {"mappers"}


def test_lifts_are_as_far_from_the_truth_as_their_intervals_say(lift_errors):
    assert {case: error for case, error in lift_errors.items() if abs(error) > 4} == {}
    count = len(lift_errors)
    least, most = np.sqrt(chi2.ppf([0.0005, 0.9995], count) / count)
    spread = np.sqrt(np.mean(np.square([*lift_errors.values()])))
    assert least < spread < most
    assert least > 0.65, "the sample is too small to notice doubled intervals"


def test_the_study_has_one_to_seven_options_and_mappers_in_a_third():
    drawn = [study_options(seed) for seed in range(210)]
    assert np.bincount([*map(len, drawn)]).tolist() == [0, *[30] * 7]
    assert sum("mappers" in options for options in drawn) == 70
    assert all(sum(name in options for options in drawn) >= 10 for name in OPTIONS)


@pytest.mark.parametrize("further", [[], ["ratio", "loggers", "weights"], ["units", "predicted"]])
def test_the_truth_is_what_many_rows_of_the_valued_day_earn(further):
    options = ["mappers", "second_segment", "scores", "time", "guardrail", "decisions", *further]
    world = make_world(len(further), options)
    rows = draw_tables(world, 1, 150_000).target
    sampled, user = rows.get("weight", 1), rows.get("user", rows.index)
    baseline = rows[f"policy_{BASELINE}"] if world.baseline_is_column else rows.propensity

    def value(policy, column):
        """With each row's part of its error."""
        weight = sampled * policy / rows.propensity
        below = weight * (rows.get("views", 1) if column == "reward" else 1)
        mean = (weight * rows[column]).sum() / below.sum()
        return mean, (weight * rows[column] - mean * below) / below.sum()

    def noise(parts):
        return np.sqrt((parts.groupby(user).sum() ** 2).sum())

    for column in ("reward", "cost"):
        truth = world.truth("new1", column)
        (new, new_parts), (old, old_parts) = (
            value(rows.policy_new1, column),
            value(baseline, column),
        )
        assert abs(new - truth.value) < 4 * noise(new_parts)
        assert abs(new - old - truth.lift) < 4 * noise(new_parts - old_parts)


def test_with_no_advantage_every_lift_is_zero_and_every_mean_is_a_chance():
    for seed in range(42):
        world = make_world(seed, study_options(seed), candidates=3, advantage=0)
        assert [world.truth(name).lift for name in world.candidates] == pytest.approx([0] * 3)
        contexts, days = len(world.population.log_share), len(world.calendar.ramp)
        grid = np.ix_(range(contexts), range(days), [-1, 1], [0, 1])
        assert all((abs(each.mean(*grid) - 0.5) < 0.5).all() for each in world.metrics.values())


def test_further_rows_come_from_other_users_and_audits_show_the_true_intent():
    world = make_world(0, ["mappers", "units"])
    first, further = draw_tables(world, 500, 100), draw_tables(world, 1_500, 0, batch=1)
    assert not set(first.log.user) & set(further.log.user)
    tables = first.extended(further).audited(400)
    audited = tables.log.dropna(subset="intent")
    assert (len(tables.log), len(tables.target), len(audited)) == (2_000, 100, 400)
    right = (audited.mapper_a == audited.intent).mean()
    assert right == pytest.approx(0.88, abs=4 * np.sqrt(0.88 * 0.12 / 400))
