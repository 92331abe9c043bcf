"""Every design gives one answer from a frame, from parts, from Spark and from its statistics."""

import numpy as np
import polars as pl
import pytest

import bayesope
from bayesope.cells.reduction import reduce_tables
from bayesope.options.reading import ReadOptions
from experiments.actions import worlds
from experiments.evidence.arms import bucket_log, ramped_log
from tests.cells.tables import assert_same
from tests.designs import test_actions, test_eval_sets, test_judges
from tests.designs.reviews import assert_alike


def _gaps():
    table = test_eval_sets.eval_set(600)
    table.loc[200:, ["reward_large", "cost_large"]] = np.nan
    return table, {"baseline": "small", "guardrail": "cost<=4", "per": "cost", "segment": "intent"}


def _catalogue():
    log, table = test_actions.catalogue(500, 1_500)
    return log, {"action_group": "kind", "policy_table": table}


LOGS = {
    "arms": lambda: ramped_log("totals", 0),
    "eval set": _gaps,
    "judges": lambda: (test_judges.judged(requests=300), test_judges.OPTIONS),
    "bucket": lambda: (bucket_log(np.random.default_rng(0), 3_000)[0], {"explored": "explored"}),
    "episodes": lambda: (test_actions.two_turns(500)[0], test_actions.CHAT),
    "slates": lambda: (test_actions.pages(500)[2], {"slate": "page"}),
    "groups": _catalogue,
    "continuous": lambda: (test_actions.trial(worlds.prices, 1).log, {"continuous": True}),
}


def strata(log, options):
    return reduce_tables(log, options=ReadOptions(**options)).strata


@pytest.mark.parametrize("design", LOGS)
def test_shuffled_parts_polars_and_statistics_agree(design, tmp_path):
    log, options = LOGS[design]()
    expected, shuffled = strata(log, options), log.sample(frac=1, random_state=0)
    (tmp_path / "parts").mkdir()
    for at in range(2):
        shuffled[at::2].to_csv(tmp_path / "parts" / f"{at}.csv", index=False)
    assert_same(strata(tmp_path / "parts", options), expected)
    assert_same(strata(pl.from_pandas(shuffled).lazy(), options), expected)
    bayesope.reduce(log, tmp_path / "cells.csv", **options)
    found, stored = bayesope.evaluate(log, **options), bayesope.evaluate(tmp_path / "cells.csv")
    for name, policy in found.record.candidates.items():
        assert_alike(policy.lift, stored.policies[name].lift, 1e-6)
    assert found.record.facts.design == stored.record.facts.design
    assert found.warnings == stored.warnings


@pytest.mark.slow
@pytest.mark.parametrize("design", LOGS)
def test_spark_agrees(design, spark, tmp_path):
    log, options = LOGS[design]()
    log.to_parquet(tmp_path / "log", coerce_timestamps="us")
    assert_same(strata(spark.read.parquet(str(tmp_path / "log")), options), strata(log, options))


def test_statistics_of_unlike_designs_do_not_merge(tmp_path):
    log, options = LOGS["continuous"]()
    bayesope.reduce(log, tmp_path / "a.csv", **options)
    plain = log.drop(columns="choice_new").assign(policy_new=0.02)
    bayesope.reduce(plain, tmp_path / "b.csv")
    with pytest.raises(bayesope.InputError, match="differ in their design"):
        bayesope.evaluate(tmp_path)
    with pytest.raises(bayesope.InputError, match="not reduced with this --bandwidth"):
        bayesope.evaluate(tmp_path / "a.csv", continuous=True, bandwidth=9)
