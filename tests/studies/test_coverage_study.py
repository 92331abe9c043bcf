import numpy as np
import pytest

import bayesope
from experiments.coverage.measure import SETTINGS
from experiments.coverage.scenarios import draw_scenario
from experiments.coverage.study import covers, interleaved, pooled_rate


def test_an_interval_covers_only_a_truth_between_its_limits():
    assert covers([[1, 0, 2], [3, 0, 2], [-1, 0, 2]]).tolist() == [True, False, False]


def test_hits_that_go_together_count_once_in_the_standard_error():
    hits = [np.repeat(log < 90, 2) for log in range(100)]
    assert pooled_rate(hits) == pytest.approx((0.9, np.sqrt(0.9 * 0.1 / 100)))


def test_a_study_cut_short_is_balanced():
    jobs = interleaved(["plain", "audits"], None)
    first_half = [job["scenario"] for job in jobs[:250]]
    assert (first_half.count("plain"), first_half.count("audits")) == (150, 100)


def test_columns_for_options_change_nothing_until_they_are_named():
    simulation = draw_scenario("repeat_users", 0)
    tables = [
        table.assign(sample_weight=1 + table["user"] % 20, unit=table["user"])
        for table in (simulation.log, simulation.target)
    ]

    def answer(tables, **options):
        found = bayesope.evaluate(*tables, model="independent", settings=SETTINGS, **options)
        return [found.to_dict()[key] for key in ("shift", "policies", "logging_policy")]

    bare = answer([table.drop(columns=["user", "unit", "sample_weight"]) for table in tables])
    assert answer(tables) == bare
    assert answer(tables, unit="unit", sample_weight="sample_weight") != bare
