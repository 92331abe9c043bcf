"""A/B tests and exploration buckets, beside the same rows with their true propensities."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.datasets import read_table
from experiments.reviewing import holds, width
from experiments.runner import Run, markdown

# The arm's column, the reward, the baseline, and each arm's chance.
TRIALS = {
    "email": ("action", "reward", "none", dict.fromkeys(["none", "mens", "womens"], 1 / 3)),
    "stroke": ("heparin", "recurrent_stroke_14d", "N", {"N": 0.5, "L": 0.25, "M": 0.25}),
}
RAMPS = "to 99%, by day", "from 1%, by week", "totals", "repeat users"


def by_hand(table: pd.DataFrame, arm: str, chances: dict[str, float]) -> pd.DataFrame:
    policies = {f"policy_{name}": 1.0 * (table[arm] == name) for name in chances}
    return table.assign(propensity=table[arm].map(chances), **policies)


def trials(run: Run) -> Iterator[str]:
    lines: dict[tuple[str, str, str], Any] = {}
    for name, (arm, reward, baseline, chances) in TRIALS.items():
        table = read_table(run.data, f"drift/{name}")[[arm, reward]].dropna()
        options: dict[str, Any] = {"reward": reward, "baseline": baseline}
        for way, result in {
            "--arm": bayesope.evaluate(table, arm=arm, **options),
            "by hand": bayesope.evaluate(by_hand(table, arm, chances), **options),
        }.items():
            lines |= {(name, x, way): vars(y.lift) for x, y in result.record.candidates.items()}
    yield markdown(pd.DataFrame.from_dict(lines, orient="index").sort_index())


def ramped_log(case: str, seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Two equal arms, whose rate doubles as the split moves."""
    rng, days = np.random.default_rng(seed), 84 if "week" in case else 14
    day = rng.integers(days, size=20_000 // (repeats := 4 if "users" in case else 1))
    moved = np.clip((day - rng.uniform(0.2, 0.6) * days) / rng.uniform(1, 0.3 * days), 0, 1)
    is_new = rng.random(len(day)) < (0.01 + 0.49 * moved if "week" in case else 0.5 + 0.49 * moved)
    rate = (0.1 + 0.1 * moved) * (rng.gamma(2, 0.5, len(day)) if repeats > 1 else 1)
    log = pd.DataFrame(
        {
            "day": np.datetime64("2026-01-05") + day * np.timedelta64(1, "D"),
            "user": np.arange(len(day)),
        }
    )
    log = log.assign(arm=np.where(is_new, "new", "control"), reward=rate).loc[
        log.index.repeat(repeats)
    ]
    log["reward"] = 1 * (rng.random(len(log)) < log["reward"])
    if case == "totals":
        log = log.groupby(["day", "arm"])["reward"].agg(count="size", reward="sum").reset_index()
    return log, {"arm": "arm", "time": "day", "unit": "user" if repeats > 1 else None}


def ramped(case: str, seed: int) -> dict[str, Any]:
    log, options = ramped_log(case, seed)
    new = bayesope.evaluate(log, **options).policies["new"]
    return {"ships": new.verdict == "ship", "covers": holds(new.lift, 0)}


def bucket_log(
    rng: np.random.Generator, size: int = 40_000
) -> tuple[pd.DataFrame, np.ndarray, float]:
    """Three actions, and 5% at random. With the true propensities, and the lift of `new`."""
    kind, explored = rng.integers(3, size=size), rng.random(size) < 0.05
    rate, running, new = 0.3 + 0.15 * np.eye(3), np.array([0, 0, 0]), np.array([0, 1, 0])
    action = np.where(explored, rng.integers(3, size=size), running[kind])
    log = pd.DataFrame({"action": action, "explored": explored, "choice_new": new[kind]})
    log["choice_running"], log["propensity"] = running[kind], np.where(explored, 1 / 3, 1.0)
    log["reward"] = 1 * (rng.random(size) < rate[kind, action])
    return log, 0.05 / 3 + 0.95 * (action == running[kind]), 0.05


def bucket(case: str, seed: int) -> dict[str, Any]:
    log, chances, lift = bucket_log(np.random.default_rng(seed))
    log = log.drop(columns="choice_running") if "unknown" in case else log
    found = bayesope.evaluate(log, explored="explored").policies["new"].lift
    right = bayesope.evaluate(log.assign(propensity=chances)).policies["new"].lift
    return {"covers": holds(found, lift), "width": width(found) / width(right)}
