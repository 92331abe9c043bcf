"""Eval sets, against a paired mean; and the frontier."""

import numpy as np
import pandas as pd
import pytest

import bayesope
from bayesope.records import Interval
from experiments.evidence.eval_sets import stratified
from tests.designs.reviews import assert_alike, codes, near, refused


def eval_set(rows=3_000, seed=0):
    """`large` gains 0.1 on hard rows, and `dear` is `small` at a higher cost."""
    rng = np.random.default_rng(seed)
    hard, luck = rng.random(rows) < 0.3, rng.random(rows)
    rate = np.where(hard, 0.4, 0.8)
    table = pd.DataFrame({"intent": np.where(hard, "hard", "easy"), "id": np.arange(rows)})
    table["reward_small"], table["reward_large"] = luck < rate, luck < rate + 0.1 * hard
    table["reward_dear"] = (luck + rng.normal(0, 0.1, rows)) < rate - 0.1
    costs = {
        f"cost_{x}": y * rng.gamma(9, 1 / 9, rows)
        for x, y in {"small": 1, "large": 5, "dear": 3}.items()
    }
    table = table.astype(dict.fromkeys(table.filter(like="reward_"), float))
    return table.assign(**costs, choice_router=np.where(hard, "Large", "small"))


def test_a_lift_is_the_paired_stratified_mean():
    table, target = eval_set(), np.arange(2_000) % 5 < 3
    today = pd.DataFrame({"intent": np.where(target, "hard", "easy")})
    found = bayesope.evaluate(table, today, baseline="small")
    gains = (table["reward_large"] - table["reward_small"]).to_numpy()
    lift, half = stratified(gains, 1 * (table["intent"] == "hard"), 1 * target)
    for name in ("large", "router"):
        assert_alike(Interval(lift, lift - half, lift + half), found.policies[name].lift, 0.12)
    assert found.policies["large"].estimates["ips"] == pytest.approx(table["reward_large"].mean())
    assert found.warnings == []


def test_a_model_on_a_few_rows_is_compared_on_those_rows():
    table = eval_set().drop(columns="choice_router")

    def large(few, **options):
        kept = table.assign(reward_large=table["reward_large"].where(few))
        return bayesope.evaluate(kept, baseline="small", **options).policies["large"]

    few, hard = table.index < 600, table["intent"] == "hard"
    alone = bayesope.evaluate(table[few], baseline="small").policies["large"].lift
    assert_alike(alone, large(few).lift, 0.25)
    assert near(large(few | hard).lift, 0.03)
    unknown = large(few & hard).lift  # on the easy rows
    assert unknown.lower < -0.1 and unknown.upper > 0.1
    table.loc[~few, "reward_small"] = np.nan
    assert_alike(alone, large(few).lift, 0.25)
    none = bayesope.evaluate(table.assign(reward_large=np.nan), baseline="small")
    assert none.policies["large"].verdict == "cannot_tell" and "ungraded" in codes(none)


def test_a_ratio_and_a_guardrail_read_each_models_column():
    table = eval_set()
    found = bayesope.evaluate(table, baseline="small", per="cost", guardrail="cost<=4")
    assert near(found.policies["large"].value, table["reward_large"].mean() / 5)
    assert near(found.policies["router"].guardrails["cost"].value, 2.2)
    verdicts = {x: y.guardrails["cost"].verdict for x, y in found.record.candidates.items()}
    assert verdicts == {"large": "broken", "router": "holds", "dear": "holds"}


def test_the_frontier_names_the_dominated():
    found = bayesope.evaluate(eval_set(), baseline="small", guardrail="cost<=+150%")
    frontier = found.record.frontiers["cost"]
    beaten = {name: each.dominated_by for name, each in frontier.policies.items()}
    assert beaten == {"small": [], "router": [], "large": ["router"], "dear": ["router", "small"]}
    assert frontier.limit == pytest.approx(2.5, abs=0.05) and frontier.logging_policy is None
    assert found.to_frame("frontier").loc[("cost", "dear"), "dominated_by"] == "router, small"
    assert len(found.plot_frontier("cost").axes[0].texts) == 4
    assert "dear is dominated by router and small" in found.to_html()


def test_bad_eval_sets_are_refused_by_cause():
    table = eval_set(200)
    refused("a model that has a column.*'huge'", table.assign(choice_router="huge"))
    refused("'cost_dear'", table.drop(columns="cost_dear"), guardrail="cost<=4")
    refused("'reward_dear' should hold a finite number, or nothing", table.assign(reward_dear="x"))
    refused("both as an eval set and with --continuous", table, continuous=True)
    assert "baseline_unnamed" in codes(bayesope.evaluate(table))
    renamed = table.rename(columns=lambda name: name.replace("reward_", "ok:"))
    assert (
        len(bayesope.evaluate(renamed, reward="ok", policies="router", baseline="small").policies)
        == 2
    )
