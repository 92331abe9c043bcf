"""Every sum against the same sum taken row by row."""

import json
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from bayesope.problems import InputError
from bayesope.records import decode, encode
from bayesope.statistics import WEIGHT, WEIGHTED_REWARD
from tests.cells.tables import (
    RICH,
    assert_same,
    bucket_of,
    cell_of_rows,
    codes,
    log_table,
    reduce,
    rich_log,
    traffic,
)


@pytest.fixture(scope="module")
def rich():
    log = rich_log()
    reduction = reduce(log, traffic().assign(user=np.arange(300)), **RICH)
    log = log[log["count"] > 0]
    reward = np.minimum(log.reward.to_numpy(), 4.0)[:, None]
    weights = np.column_stack([log.propensity, log.policy_new, log.policy_old])
    weights = weights / weights[:, :1]
    control = np.zeros_like(weights)
    control[:, 2] = log.predicted_value_old - weights[:, 2] * log.predicted_reward
    terms = np.stack([weights, weights * reward, control], axis=2)
    member = np.eye(len(reduction.cells.audited))[cell_of_rows(log, reduction.cells)]
    return reduction, log, terms, member


def test_totals_and_products(rich):
    reduction, log, terms, member = rich
    rewards, count, weight = reduction.rewards, log["count"].to_numpy(), log.weight.to_numpy()
    assert rewards.policies == ("new", "old")
    assert_same(rewards.rows, count @ member)
    assert_same(rewards.totals, np.einsum("r,rc,rpt->cpt", count * weight, member, terms))
    assert rewards.pairs.tolist() == [[0, 0], [0, 1], [0, 2], [1, 1], [1, 2], [2, 2]]
    first, second = terms[:, rewards.pairs[:, 0]], terms[:, rewards.pairs[:, 1]]
    products = np.einsum("r,rc,rps,rpt->cpst", count * weight**2, member, first, second)
    assert_same(rewards.products, products)
    assert_same(rewards.predicted_value[:, 2], (count * weight * log.predicted_value_old) @ member)
    assert np.isnan(rewards.predicted_value[:, :2]).all()


def test_extremes(rich):
    reduction, log, terms, member = rich
    sizes = np.abs(np.einsum("r,rc,rpt->rcpt", log.weight, member, terms)).max(axis=0)
    assert_same(reduction.rewards.largest_weight, sizes[..., WEIGHT])
    assert_same(reduction.rewards.largest_weighted_reward, sizes[..., WEIGHTED_REWARD])
    assert reduction.rewards.smallest_propensity == log.propensity.min()
    assert reduction.rewards.reward_range == (log.reward.min(), 4.0)
    assert reduction.rewards.range_source == "observed"


def test_unit_sums(rich):
    reduction, log, terms, member = rich
    units = reduction.rewards.units
    _, bucket = np.unique([bucket_of(user) for user in log.user], return_inverse=True)
    expected = np.zeros((bucket.max() + 1, *reduction.rewards.totals.shape))
    scale = (log["count"] * log.weight).to_numpy()[:, None, None]
    np.add.at(expected, (bucket, member.argmax(axis=1)), scale * terms)
    found = np.zeros_like(expected)
    found[units.bucket, units.cell] = units.totals
    assert_same(found, expected)


def test_a_further_pass(rich):
    reduction, log, terms, member = rich
    factor = np.random.default_rng(0).uniform(0.5, 2, member.shape[1])
    asked = [
        ("new", lambda row: (row.weight * row.cell_factor).clip(None, 1.5) * row.reward),
        ("old", lambda row: row.indicator(row.weight > 1) * row.sample_weight**2),
        ("old", lambda row: 1 / (2 + row.predicted_value - row.predicted_reward)),
        ("new", lambda row: 1),
    ]
    expected = [
        np.minimum(terms[:, 1, 0] * (member @ factor), 1.5) * terms[:, 0, 1],
        (terms[:, 2, 0] > 1) * log.weight**2,
        1 / (2 + log.predicted_value_old - log.predicted_reward),
        np.ones(len(log)),
    ]
    scale = (log["count"] * log.weight).to_numpy()
    assert_same(reduction.rows.sums(asked, factor), np.array(expected) @ scale)
    constant = reduction.rows.sums([("new", lambda row: row.cell_factor)], factor * 0 + 2)
    assert constant == pytest.approx(2 * scale.sum())


def test_the_cap_and_the_largest_rows_are_reported(rich):
    reduction, log, terms, _ = rich
    scale, facts = log["count"] * log.weight, reduction.facts
    assert facts.reward_cap.rows == log["count"][log.reward > 4].sum()
    cut = scale @ np.maximum(log.reward - 4, 0)
    assert facts.reward_cap.mean_cut == pytest.approx(cut / scale.sum())
    sizes = np.sort(np.repeat(np.abs(log.weight * terms[:, 1, 1]), log["count"]))
    shares = np.array([sizes[-1], sizes[-10:].sum()]) / abs(scale @ terms[:, 1, 1])
    assert astuple(facts.largest_rows.policies["new"]) == pytest.approx(shares)
    assert "rewards_capped" in codes(reduction)
    json.dumps([finding.details for finding in reduction.findings], allow_nan=False)
    for record in (facts, reduction.inputs["log"]):
        assert decode(json.loads(json.dumps(encode(record))), type(record)) == record


def test_one_huge_basket_is_flagged():
    log = log_table(1000)
    assert "heavy_rewards" not in codes(reduce(log.assign(reward=log.reward * 30)))
    log.loc[0, "reward"] = 5000
    assert "heavy_rewards" in codes(reduce(log))


def test_counts_in_every_table():
    log, target = log_table(), traffic()
    labelled = traffic(80, seed=5).rename(columns={"truth": "intent"})
    reduction = reduce(log, target, labelled=labelled)
    cells = reduction.cells
    found = (cells.source_count, cells.target_count, cells.labelled_count)
    for table, count in zip((log, target, labelled), found, strict=True):
        assert (np.bincount(cell_of_rows(table, cells), minlength=len(count)) == count).all()
    assert reduction.findings == ()
    assert reduction.roles["log"]["policy_new"] == "policy"
    assert reduction.roles["target"] == dict.fromkeys(target, "mapper") | {"truth": "ignored"}


def test_the_order_of_rows_and_columns_leaves_no_trace():
    log, target = rich_log(), rich_log(seed=3)
    first = reduce(log, target, **RICH)
    shuffled = [table.sample(frac=1, random_state=0).iloc[:, ::-1] for table in (log, target)]
    second = reduce(*shuffled, **RICH)
    assert_same(first.cells, second.cells, rtol=0)
    assert_same(first, second, rtol=1e-11)
    assert first.inputs == second.inputs


def test_count_stands_for_repeated_rows():
    log = rich_log()
    repeated = log.loc[log.index.repeat(log["count"])].drop(columns="count")
    assert_same(reduce(log, traffic()), reduce(repeated, traffic()))


def test_without_a_target_there_is_one_cell():
    reduction = reduce(log_table())
    assert reduction.cells.intents == ("all",)
    assert reduction.cells.outputs.shape == (1, 0)
    assert reduction.cells.source_count.tolist() == [400]
    assert not reduction.has_target
    assert len(reduce(log_table(), by_intent=True).cells.intents) == 3


def test_the_shift_alone_needs_no_rewards():
    reduction = reduce(traffic(seed=2), log_table().assign(reward="?"), with_rewards=False)
    assert (reduction.rewards, reduction.target_strata, reduction.rows) == (None, None, None)


def test_the_targets_own_rewards():
    target = traffic().assign(reward=np.arange(300) % 3)
    reduction = reduce(log_table(), target)
    own = reduction.target_strata.rewards
    cell = reduction.target_strata.cell.searchsorted(cell_of_rows(target, reduction.cells))
    assert own.policies == ()
    assert_same(own.totals[:, 0, 1], np.bincount(cell, target.reward, len(own.rows)))
    assert_same(own.products[:, 0, 1, 1], np.bincount(cell, target.reward**2, len(own.rows)))
    assert (reduction.rewards.reward_range, own.reward_range) == ((0, 1), (0, 2))
    assert reduce(log_table(), target.assign(reward=np.nan)).target_strata is None


@pytest.mark.parametrize(
    ("reward", "given", "expected"),
    [(0, None, (0, 1)), (5, None, (0, 5)), (-2, None, (-2, 0)), (5, (0, 10), (0, 10))],
)
def test_the_range_of_constant_rewards(reward, given, expected):
    rewards = reduce(log_table().assign(reward=reward), reward_range=given).rewards
    assert rewards.reward_range == expected


def test_many_policies_keep_pairs_with_the_baseline():
    rng = np.random.default_rng(0)
    log = log_table().drop(columns=["policy_new", "policy_old"])
    log = log.assign(**{f"policy_{name}": rng.random(400) for name in "abcdefghi"})
    assert len(reduce(log.drop(columns="policy_i")).rewards.pairs) == 45
    rewards = reduce(log, baseline="c").rewards
    pairs = [tuple(pair) for pair in rewards.pairs]
    assert set(pairs) == {
        (p, q) for q in range(10) for p in range(q + 1) if {p, q} & {0, 3} or p == q
    }
    expected = (log.policy_c * log.policy_h / log.propensity**2).sum()
    assert rewards.products[0, pairs.index((3, 8)), 0, 0] == pytest.approx(expected)


def test_other_names_are_mapped_by_option():
    log, target = log_table(), traffic()
    names = {"mapper_a": "a", "mapper_b": "B ", "reward": "Click", "policy_new": "new"}
    renamed = [table.rename(columns=names | {"propensity": "p score"}) for table in (log, target)]
    options = {"mappers": "a,b,c", "policies": ["new", "policy_old"], "propensity": "p_score"}
    assert_same(reduce(*renamed, reward="click", **options), reduce(log, target))


@pytest.mark.parametrize(
    ("column", "value", "shown"),
    [
        ("propensity", 0, "'0'"),
        ("propensity", 50, "'50'"),
        ("propensity", None, "empty"),
        ("policy_new", -0.25, "'-0.25'"),
        ("reward", "yes", "'yes'"),
        ("reward", np.nan, "NaN"),
        ("reward", np.inf, "'inf'"),
        ("reward", 7, "'7'"),
        ("count", 1.5, "--sample-weight"),
        ("count", -1, "'-1'"),
        ("weight", -2, "'-2'"),
        ("weight", None, "empty"),
        ("user", None, "empty"),
    ],
)
def test_a_bad_value_is_named_counted_and_placed(column, value, shown):
    log = log_table().assign(count=1, weight=1, user="u").astype({column: object})
    log.loc[[17, 90, 300], column] = value
    with pytest.raises(InputError) as error:
        reduce(log, reward_range=(0, 1), unit="user", sample_weight="weight")
    for part in (f"'{column}'", shown, "3 rows", "row 18"):
        assert part in str(error.value)


@pytest.mark.parametrize(
    ("dropped", "options", "message"),
    [
        (["propensity"], {}, "no propensity column.*'policy_new'.*--propensity"),
        (["policy_new", "policy_old"], {}, "no policy_<name> column.*--policies"),
        (["mapper_a", "mapper_b", "mapper_c"], {}, "no mapper column.*--mappers"),
        ([], {"policies": "new,best"}, "no policy column 'best'"),
        ([], {"mappers": "a,b,z"}, "--mappers names 'z'"),
        ([], {"mappers": "a"}, "only one mapper.*--intent"),
        ([], {"count": "n"}, "--count names 'n'"),
        ([], {"intent": "gold"}, "--intent names 'gold'"),
        ([], {"sample_weight": "w"}, "--sample-weight names 'w'"),
        ([], {"unit": "user"}, "no unit column 'user'"),
        ([], {"labelled": traffic()}, "no intent column in the labelled table"),
        ([], {"reward_range": (1, 0)}, "--reward-range"),
        ([], {"reward_cap": np.nan}, "--reward-cap"),
        ([], {"encoding": "utf-99"}, "--encoding"),
    ],
)
def test_missing_columns_and_bad_options(dropped, options, message):
    with pytest.raises(InputError, match=message):
        reduce(log_table().drop(columns=dropped), traffic(), **options)


def test_what_is_not_a_table():
    with pytest.raises(InputError, match="no rows in the target"):
        reduce(log_table(), traffic().iloc[:0])
    with pytest.raises(InputError, match="Give a path, or a data frame"):
        reduce(42)
    with pytest.raises(InputError, match="2 columns named 'reward'"):
        reduce(pd.concat([log_table(), log_table().reward], axis=1))
    with pytest.raises(InputError, match="no predicted_reward column"):
        reduce(log_table().assign(predicted_value_new=0.5))
