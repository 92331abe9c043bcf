"""Small random tables, and a plain row-by-row reduction to hold the real one against."""

import dataclasses
import hashlib

import numpy as np
import pandas as pd

from bayesope.cells.reduction import reduce_tables
from bayesope.options.reading import ReadOptions

INTENTS = ("billing", "delivery", "returns")
MAPPERS = ["mapper_a", "mapper_b", "mapper_c"]
TERMS = [
    ("new", lambda row: (row.weight * row.cell_factor).clip(0.1, 2.0) * row.reward),
    ("old", lambda row: row.indicator(row.weight > 1) / (1 + row.cell_factor**2)),
]


def reduce(log, target=None, with_rewards=True, **options):
    options = ReadOptions(**options)
    return reduce_tables(log, target, options=options, with_rewards=with_rewards)


def label(rng, truth, intents=INTENTS, accuracy=0.85):
    wrong = (truth + rng.integers(1, len(intents), len(truth))) % len(intents)
    return np.array(intents, dtype=object)[
        np.where(rng.random(len(truth)) < accuracy, truth, wrong)
    ]


def traffic(rows=300, seed=1, intents=INTENTS, truth=None):
    rng = np.random.default_rng(seed)
    truth = rng.integers(len(intents), size=rows) if truth is None else truth
    columns = {mapper: label(rng, truth, intents) for mapper in MAPPERS}
    return pd.DataFrame(columns | {"truth": np.array(intents, dtype=object)[truth]})


def log_table(rows=400, seed=0, intents=INTENTS):
    rng = np.random.default_rng([seed, 1])
    return traffic(rows, seed, intents).assign(
        reward=rng.integers(0, 2, rows),
        propensity=rng.integers(10, 100, rows) / 100,
        policy_new=rng.integers(0, 101, rows) / 100,
        policy_old=rng.integers(0, 101, rows) / 100,
    )


def rich_log(rows=600, seed=0):
    """Abstentions, audits, counts, weights, units, signed rewards and one reward model."""
    rng = np.random.default_rng([seed, 2])
    log = log_table(rows, seed)
    return log.assign(
        mapper_b=log.mapper_b.mask(rng.random(rows) < 0.1),
        intent=log.truth.where(rng.random(rows) < 0.2),
        reward=rng.normal(1, 2, rows),
        count=rng.integers(0, 4, rows),
        weight=rng.choice([1.0, 2.5, 20.0], rows),
        user=rng.integers(0, 150, rows),
        predicted_reward=rng.random(rows),
        predicted_value_old=rng.random(rows),
    )


RICH = {"unit": "user", "sample_weight": "weight", "reward_cap": 4.0}
GROUPS = {"time": "day", "period": "week", "segment": "country", "logger": "v"}
GROUPS |= {"guardrail": "cost<=2%", "per": "views"}


def grouped_log(rows=600):
    rng = np.random.default_rng(3)
    return rich_log(rows).assign(
        day=pd.Timestamp("2026-01-28") + pd.to_timedelta(rng.integers(30, size=rows), "D"),
        country=rng.choice(["de", "fr", "it"], rows),
        v=rng.choice(["v1", "v2"], rows),
        cost=rng.normal(0, 3, rows),
        views=rng.poisson(2, rows),
    )


def cell_of_rows(table, cells):
    """Each row's cell, by looking its labels up; -1 if no cell has them."""
    places = {
        (*(cells.labels[o] for o in outputs), cells.intents[audit] if audit >= 0 else ""): cell
        for cell, (outputs, audit) in enumerate(zip(cells.outputs, cells.audited, strict=True))
    }
    columns = [f"mapper_{name}" for name in cells.mappers]
    rows = table.reindex(columns=[*columns, "intent"]).astype(object).fillna("")
    return np.array([places.get(tuple(row), -1) for row in rows.to_numpy()])


def bucket_of(unit):
    return int(hashlib.md5(str(unit).encode()).hexdigest()[:12], 16) % 256


def assert_same(first, second, rtol=1e-9):
    """Two records, or reductions, hold the same statistics."""
    if hasattr(first, "cells"):
        for name in ("cells", "rewards", "target_strata"):
            assert_same(getattr(first, name), getattr(second, name), rtol)
    elif dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name), rtol)
    elif isinstance(first, np.ndarray):
        assert first.shape == second.shape
        np.testing.assert_allclose(first, second, rtol=rtol, atol=rtol)
    elif isinstance(first, tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair, rtol)
    elif isinstance(first, dict):
        assert first.keys() == second.keys()
        for key, entry in first.items():
            assert_same(entry, second[key], rtol)
    elif isinstance(first, float):
        np.testing.assert_allclose(first, second, rtol=rtol)
    else:
        assert first == second, (first, second)


def assert_same_passes(first, second):
    factor = np.linspace(0.5, 2, len(first.cells.audited))
    assert_same(first.rows.sums(TERMS, factor), second.rows.sums(TERMS, factor))


def codes(reduction):
    return [finding.code for finding in reduction.findings]
