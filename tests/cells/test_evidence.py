"""Counts are evidence: what repeat units and sample weights make a table worth."""

import numpy as np
import pytest

from tests.cells.tables import assert_same, codes, reduce, traffic


def shift(source, target, **options):
    return reduce(source, target, with_rewards=False, **options)


def repeat_users(users, rows_each, seed):
    truth = np.random.default_rng([seed, 9]).integers(3, size=users).repeat(rows_each)
    return traffic(seed=seed, truth=truth).assign(user=np.arange(users).repeat(rows_each))


def test_repeat_users_have_the_design_effect_of_their_labels():
    # A row scores a label by the share of three 85% mappers that give it. Summed over labels,
    # its variance has a part from the user's intent and a part from the mappers' own errors.
    square = 0.85**2 + 2 * 0.075**2
    between, within = square - 1 / 3, (1 - square) / 3
    expected = 3000 / (1 + 9 * between / (between + within))
    found = []
    for seed in range(0, 12, 2):
        reduction = shift(repeat_users(300, 10, seed), repeat_users(300, 10, seed + 1), unit="user")
        found += [reduction.cells.source_count.sum(), reduction.cells.target_count.sum()]
    # Each estimate has about 2 x 170 degrees of freedom.
    assert np.mean(found) == pytest.approx(expected, rel=4 * np.sqrt(2 / 340 / len(found)))
    assert reduction.inputs["log"].units == pytest.approx(300, rel=0.25)
    assert reduction.findings == ()


def test_units_of_one_row_lose_nothing_beyond_noise():
    table = repeat_users(20_000, 1, 0)
    described = shift(table, table, unit="user").inputs["log"]
    assert 20_000 * (1 - 4 * np.sqrt(2 / 510)) < described.effective_rows <= 20_000
    assert described.units == pytest.approx(20_000, rel=0.25)


@pytest.mark.parametrize("users", [1, 12])
def test_few_units(users):
    reduction = shift(repeat_users(users, 100, 0), repeat_users(300, 2, 1), unit="user")
    assert codes(reduction) == ["few_units"]
    assert reduction.findings[0].details["units"] == pytest.approx(users, abs=1)
    assert 1 <= reduction.cells.source_count.sum() <= 3 * users


def test_sample_weights_move_shares_and_invent_no_evidence():
    table = traffic(1000)
    weight = np.where(table.mapper_a == "billing", 20.0, 1.0)
    weighted = shift(table.assign(w=weight), table, sample_weight="w").cells
    counted = shift(table.assign(count=weight), table).cells
    kish = weight.sum() ** 2 / (weight**2).sum()
    assert_same(weighted.source_count, counted.source_count * kish / weight.sum())
    assert_same(weighted.target_count, counted.target_count)
    assert_same(shift(table.assign(w=1000 * weight), table, sample_weight="w").cells, weighted)
    assert_same(shift(table.assign(w=7), table, sample_weight="w"), shift(table, table))
