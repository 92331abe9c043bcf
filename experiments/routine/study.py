"""Two reviews of one world, and a canary whose true lift is four standard errors from the log's."""

from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.combinations.options import draw_options
from experiments.combinations.reviewing import TO_AN_END, review
from experiments.combinations.rows import draw_tables
from experiments.combinations.world import make_world
from experiments.reviewing import width
from experiments.runner import means_by_case

RATE, LIFT = 0.35, 0.04  # of the logging policy, and of `new`


def unchanged(case: str, seed: int) -> dict[str, Any]:
    """Two samples of a world with up to four options."""
    options = draw_options(seed, 1 + seed % 4, without=["mappers", "fitted", "stored"])
    world = make_world(seed, options, candidates=int(case.split()[0]))
    found = bayesope.compare(*(review(world, draw_tables(world, batch=n)) for n in range(2)))
    return {"disagrees": not found.agrees, "or a share": not found.agrees or bool(found.shares)}


def coin(rng: np.random.Generator, rows: int = 20_000) -> pd.DataFrame:
    action = rng.integers(2, size=rows)
    reward = 1 * (rng.random(rows) < RATE + LIFT / 0.4 * (action - 0.5))
    return pd.DataFrame({"reward": reward, "propensity": 0.5, "policy_new": 0.1 + 0.8 * action})


def canary_log(rng: np.random.Generator, lift: float, rows: int) -> pd.DataFrame:
    is_new = rng.random(rows) < 0.1
    reward = 1 * (rng.random(rows) < RATE + lift * is_new)
    return pd.DataFrame({"arm": np.where(is_new, "new", "control"), "reward": reward})


def canary(case: str, seed: int) -> dict[str, Any]:
    """The standard errors are those of the change."""
    rng, errors = np.random.default_rng(seed), int(case.split()[0])
    earlier, rows = bayesope.evaluate(coin(rng)), int(rng.choice([10_000, 40_000, 160_000]))
    predicted = width(earlier.policies["new"].lift) / 2 / TO_AN_END
    error = np.sqrt(predicted**2 + RATE * (1 - RATE) / (0.09 * rows))
    later = bayesope.evaluate(canary_log(rng, LIFT + errors * error, rows), arm="arm")
    new = bayesope.compare(earlier, later).policies["new"]
    return {"disagrees": not new.agrees} | {
        x: new.advice == x for x in ("ramp", "hold", "roll_back")
    }


PARTS = {
    "unchanged": means_by_case("unchanged", unchanged, ["1 candidate", "5 candidates"], 150),
    "canary": means_by_case("canary", canary, ["0 off", "-4 off", "+4 off"], 150),
}
