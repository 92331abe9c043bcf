"""Guardrails, ratios and segments on simulated logs with two actions, whose truth is a sum."""

from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.reviewing import holds, width

ROWS, USERS = 6_000, 400
SOURCE, TARGET = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
CANDIDATE = np.array([[0.1, 0.9], [0.2, 0.8], [0.6, 0.4]])  # (intent, action), as are the means
CLICKS = np.array([[0.2, 0.3], [0.3, 0.35], [0.4, 0.3]])
COST = np.array([[1.0, 1.3], [2.0, 2.2], [1.5, 1.4]])
VIEWS = np.array([[3.0, 2.0], [5.0, 6.0], [1.0, 2.0]])
COMPLAINTS = np.array([[0.01, 0.02], [0.02, 0.02], [0.03, 0.01]])


def world(case: str, seed: int) -> tuple[list[pd.DataFrame], dict[str, Any], np.ndarray]:
    """The tables, the options and today's mix. A unit keeps its action, and has its own level."""
    rng = np.random.default_rng(seed)
    user = rng.integers(USERS, size=ROWS) if case == "units" else np.arange(ROWS)
    intent, action = rng.choice(3, ROWS, p=SOURCE), rng.integers(2, size=ROWS)[user]
    level = rng.uniform(0.3, 1.7, ROWS)[user]
    views = rng.poisson(VIEWS[intent, action] * rng.gamma(3, 1 / 3, ROWS)[user])
    columns = {
        "user": user,
        "intent": intent,
        "propensity": 0.5,
        "policy_new": CANDIDATE[intent, action],
        "reward": rng.binomial(views, CLICKS[intent, action] * level),
        "views": views,
        "cost": COST[intent, action] * level * rng.lognormal(-0.32, 0.8, ROWS),
        "complaint": rng.binomial(1, COMPLAINTS[intent, action] * level),
    }
    tables, options = [pd.DataFrame(columns)], {"unit": "user"} if case == "units" else {}
    if case == "shift":
        tables.append(pd.DataFrame({"intent": rng.choice(3, ROWS, p=TARGET)}))
    return tables, options, TARGET if case == "shift" else SOURCE


def means(table: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """Under the logger and under the candidate."""
    return np.array([mix @ table.mean(1), mix @ (table * CANDIDATE).sum(1)])


def guardrails(case: str, seed: int) -> dict[str, Any]:
    """Each limit is the true change."""
    tables, options, mix = world(case, seed)
    cost, complaints = means(COST, mix), means(COMPLAINTS, mix)
    lifts = {"cost": cost[1] - cost[0], "complaint": complaints[1] - complaints[0]}
    limits = [f"cost<={100 * lifts['cost'] / cost[0]:+f}%", f"complaint<={lifts['complaint']:+f}"]
    found = bayesope.evaluate(*tables, guardrail=limits, **options).policies["new"].guardrails
    figures = {f"{name} covers": holds(found[name].lift, lift) for name, lift in lifts.items()}
    return figures | {f"{name} holds": found[name].verdict == "holds" for name in lifts}


def ratios(case: str, seed: int) -> dict[str, Any]:
    tables, options, mix = world(case, seed)
    logged, value = means(CLICKS * VIEWS, mix) / means(VIEWS, mix)
    found = bayesope.evaluate(*tables, per="views", **options).policies["new"]
    return {
        "value covers": holds(found.value, value),
        "lift covers": holds(found.lift, value - logged),
        "value's error": found.value.estimate - value,
        "width over 3.29": width(found.value) / 3.29,
    }


def segments(case: str, seed: int, levels: int = 12, rows: int = 20_000) -> dict[str, Any]:
    """Segments of 2 to 20% of the log. Their rates differ, and so may the second action's gain."""
    rng = np.random.default_rng(seed)
    share = np.geomspace(1, 10, levels) / np.geomspace(1, 10, levels).sum()
    gain = 0.04 + rng.normal(0, 0.04, levels) * (case in ("varied", "target's mix"))
    gain[4] -= 0.2 * (case == "one harmed")
    base = rng.uniform(0.25, 0.45, levels)
    segment, action = rng.choice(levels, rows, p=share), rng.integers(2, size=rows)
    reward = rng.binomial(1, (base[segment] + gain[segment] * action).clip(0, 1))
    log = pd.DataFrame({"shop": segment, "reward": reward, "policy_new": 0.1 + 0.8 * action})
    tables = [log.assign(propensity=0.5)]
    if case == "target's mix":
        share = share[::-1]
        tables.append(pd.DataFrame({"shop": rng.choice(levels, rows // 4, p=share)}))
    result = bayesope.evaluate(*tables, segment="shop")
    whole, value, lift = result.policies["new"], base + 0.9 * gain, 0.4 * gain
    found = [whole.by_segment["shop"][str(level)] for level in range(levels)]
    named = np.array([each.harmed for each in found])
    seen = log.groupby(["shop", action])["reward"].mean().unstack().to_numpy()
    return {
        "values cover": np.mean(
            [holds(each.value, x) for each, x in zip(found, value, strict=True)]
        ),
        "lifts cover": np.mean([holds(each.lift, x) for each, x in zip(found, lift, strict=True)]),
        "whole value covers": holds(whole.value, share @ value),
        "whole lift covers": holds(whole.lift, share @ lift),
        "lifts' error": np.std([each.lift.estimate for each in found] - lift, mean=0),
        "unpooled error": np.std(0.4 * np.diff(seen)[:, 0] - lift, mean=0),
        "harmed one named": named[4] if case == "one harmed" else None,
        "any named wrongly": (named & (lift > 0)).any(),
    }
