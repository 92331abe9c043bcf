"""The same review, by group."""

import numpy as np
import pandas as pd

import bayesope
from bayesope import verbs
from bayesope.api import question
from bayesope.by import review_each
from bayesope.cells.reduction import reduce_tables
from tests import worlds


def test_each_group_gets_the_review_of_its_own_rows():
    logs = {"de": worlds.plain_log(1), "fr": worlds.plain_log(2).eval("reward = 1 - reward")}
    log = pd.concat(part.assign(country=country) for country, part in logs.items())
    whole, stages = reduce_tables(log, groups={"segment": "country"}), []
    asked = question("evaluate", verbs.Evaluate(log, progress=stages.append), whole)
    results = review_each(whole.split("segment"), asked)
    assert {stage.split(":")[0] for stage in stages} == set(results) == {"de", "fr"}
    for country, part in logs.items():
        pd.testing.assert_frame_equal(
            results[country].to_frame(), bayesope.evaluate(part).to_frame()
        )
    assert [each.policies["good"].verdict for each in results.values()] == ["ship", "do_not_ship"]


def test_metrics_share_the_draws_of_the_shift(result):
    log, target = worlds.tables()
    parts = {"clicks": reduce_tables(log, target)}
    parts["misses"] = reduce_tables(log.eval("reward = 1 - reward"), target)
    stages = []
    asked = question("evaluate", verbs.Evaluate(log, progress=stages.append), parts["clicks"])
    clicks, misses = review_each(parts, asked).values()
    assert clicks.shift == misses.shift == result.shift
    assert clicks.policies == result.policies
    sampled = {stage.split(":")[0] for stage in stages if "sampling" in stage.lower()}
    assert sampled == {"clicks"}
    lifts = [each.policies["good"].lift for each in (clicks, misses)]
    assert np.isclose(lifts[0].estimate, -lifts[1].estimate, atol=lifts[0].upper - lifts[0].lower)
