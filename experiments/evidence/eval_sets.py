"""Eval sets under a redrawn mix, beside a paired, stratified mean."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.datasets import read_table
from experiments.reviewing import holds, width
from experiments.runner import Run, markdown

SETS = {"exams": ("category", "ok:"), "llm_routing": ("label", "reward_")}
ROWS, TARGET_ROWS, FEW = 3_000, 5_000, 400


@cache
def _table(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    table, (intent, prefix) = read_table(data, f"drift/{name}"), SETS[name]
    return pd.factorize(table[intent])[0], table.filter(like=prefix).to_numpy(float)


def stratified(values: np.ndarray, intent: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """The mean on the target's mix, and its 90% half-width, with both samples' noise."""
    by_intent = pd.Series(values).groupby(intent).agg(["mean", "var", "count"])
    share = np.bincount(target, minlength=len(by_intent)) / len(target)
    mean = share @ by_intent["mean"]
    variance = share**2 @ (by_intent["var"] / by_intent["count"])
    return mean, 1.645 * np.sqrt(variance + share @ (by_intent["mean"] - mean) ** 2 / len(target))


def measure(data: Path, name: str, sparse: bool, seed: int) -> dict[str, Any]:
    """If `sparse`, the new model ran on only FEW rows."""
    rng, (intent, rewards) = np.random.default_rng(seed), _table(data, name)
    rewards = rewards[:, rng.choice(rewards.shape[1], 2, replace=False)]
    mix = rng.dirichlet(np.full(intent.max() + 1, 2.0))
    base, value = mix @ pd.DataFrame(rewards).groupby(intent).mean().to_numpy()
    rows, target = rng.integers(len(intent), size=ROWS), rng.choice(len(mix), TARGET_ROWS, p=mix)
    log = pd.DataFrame(rewards[rows], columns=["reward_old", "reward_new"]).assign(
        intent=intent[rows]
    )
    log.loc[FEW if sparse else ROWS :, "reward_new"] = np.nan
    new = bayesope.evaluate(log, pd.DataFrame({"intent": target}), baseline="old").policies["new"]
    gains = (log["reward_new"] - log["reward_old"]).to_numpy()
    lift, half = stratified(gains, intent[rows], target)
    return {
        "value covers": holds(new.value, value),
        "lift covers": holds(new.lift, value - base),
        "rival covers": abs(lift - value + base) <= half,
        "width over the rival's": width(new.lift) / 2 / half,
    }


def eval_sets(run: Run) -> Iterator[str]:
    jobs = [
        {"name": x, "sparse": y, "seed": z}
        for z in run.seeds(200)
        for x in SETS
        for y in (False, True)
    ]
    done = run.measure("eval-sets", partial(measure, run.data), jobs)
    yield markdown(done.drop(columns="seed").groupby(["name", "sparse"]).mean())
