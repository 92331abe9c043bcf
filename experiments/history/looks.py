"""A review is rerun every day on a growing log. How often does it ship, and how soon?"""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.reviewing import holds, width

DAYS, ROWS, RATE = 30, 1_000, 0.3
CANDIDATE = np.array([0.1, 0.9])
# The day on which a single look has 80% power.
LIFTS = {"no lift": None, "80% power on day 5": 5, "80% power on day 15": 15}
_WORTH_A_LOOK = 1.2  # plain standard errors; on days below it no review ships, so none is run


def gap_for(day: int | None) -> float:
    """Between the two arms' rates."""
    scores = NormalDist().inv_cdf(0.95) + NormalDist().inv_cdf(0.8)
    return scores * 2 * np.sqrt(RATE * (1 - RATE) / (ROWS * day)) if day else 0.0


def daily_log(gap: float, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Also the arms' difference so far, in standard errors (day,)."""
    rng = np.random.default_rng(seed)
    rows = rng.multinomial(ROWS, [0.5, 0.5], DAYS)
    clicks = rng.binomial(rows, [RATE - gap / 2, RATE + gap / 2])
    reward, day, action = np.indices((2, DAYS, 2)).reshape(3, -1)
    columns = {
        "number": day,
        "day": np.datetime64("2026-01-05") + day * np.timedelta64(1, "D"),
        "reward": reward,
    }
    columns |= {"policy_new": CANDIDATE[action], "count": np.ravel([rows - clicks, clicks])}
    rows, clicks = rows.cumsum(0), clicks.cumsum(0)
    score = np.diff(clicks / rows)[:, 0] / np.sqrt(RATE * (1 - RATE) * (1 / rows).sum(1))
    return pd.DataFrame(columns).assign(propensity=0.5), score


def _ships(log: pd.DataFrame, days: Any, **options: Any) -> bool:
    reviews = (bayesope.evaluate(log[log["number"] <= day], **options) for day in days)
    return any(each.policies["new"].verdict == "ship" for each in reviews)


def _likeliest_first(score: np.ndarray, least: float) -> list[int]:
    return [day for day in np.argsort(-score) if score[day] > least]


def ever_ships(case: str, seed: int) -> dict[str, Any]:
    log, score = daily_log(0.0, seed)
    options = {"time": "day"} if "--time" in case else {}
    days = _likeliest_first(score, _WORTH_A_LOOK)
    return {
        "ships, read daily": _ships(log, days, **options),
        "with --sequential": _ships(log, days, sequential=True, **options),
    }


def power(case: str, seed: int) -> dict[str, Any]:
    day = LIFTS[case] or DAYS // 2
    log, score = daily_log(gap_for(LIFTS[case]), seed)
    found = {"single look": _ships(log, [day - 1])}
    for times in (1.8, 2.0):
        days = _likeliest_first(score[: round(times * day)], _WORTH_A_LOOK)[:1]
        found[f"sequential, by {times} times the rows"] = _ships(log, days, sequential=True)
    return found


def beside_vowpal_wabbit(case: str, seed: int) -> dict[str, Any]:
    """The value's interval on every fifth day, and the confidence sequence of `vw-estimators`."""
    from estimators.bandits import cs

    gap, theirs = gap_for(LIFTS[case]), cs.Interval()
    log, rng, pairs = daily_log(gap, seed)[0], np.random.default_rng(seed), []
    for day, rows in log.groupby("number"):
        for reward, chance in rng.permutation(
            np.repeat(rows[["reward", "policy_new"]].to_numpy(), rows["count"], axis=0)
        ).tolist():
            theirs.add_example(0.5, reward, chance)
        if day % 5 == 4:
            ours = bayesope.evaluate(log[log["number"] <= day], sequential=True).policies["new"]
            pairs.append((ours.value, theirs.get(0.1)))
    truth = RATE + 0.4 * gap
    return {
        "ours always holds": all(holds(ours, truth) for ours, _ in pairs),
        "theirs always holds": all(low <= truth <= high for _, (low, high) in pairs),
        "ours lies inside theirs": np.mean([a <= x.lower and x.upper <= b for x, (a, b) in pairs]),
        "width over theirs": np.mean([width(ours) / (high - low) for ours, (low, high) in pairs]),
    }
