"""Each action's click rate is a random walk. Does the interval hold next week's value?"""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.reviewing import holds, width

WEEKS, ROWS = 16, 6_000
# The walk's weekly standard deviation, the first rates, the logger and the candidate.
CASES = {
    "two actions": (0.015, [0.4, 0.5], [0.5, 0.5], [0.1, 0.9]),
    "four, uneven logger": (
        0.015,
        [0.3, 0.4, 0.5, 0.4],
        [0.55, 0.15, 0.15, 0.15],
        [0.05, 0.05, 0.85, 0.05],
    ),
    "two actions, no drift": (0.0, [0.4, 0.5], [0.5, 0.5], [0.1, 0.9]),
}


def weekly_log(
    rates: np.ndarray, logger: np.ndarray, candidate: np.ndarray, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """From rates (week, action). Also the rows (week, action)."""
    rows = rng.multinomial(ROWS, logger, len(rates))
    clicks = rng.binomial(rows, rates)
    reward, week, action = np.indices((2, *rates.shape)).reshape(3, -1)
    columns = {
        "day": np.datetime64("2026-01-05") + 7 * week * np.timedelta64(1, "D"),
        "reward": reward,
        "propensity": logger[action],
        "policy_new": candidate[action],
        "count": np.ravel([rows - clicks, clicks]),
    }
    return pd.DataFrame(columns), rows


def kalman_variance(step: float, noise: np.ndarray) -> np.ndarray:
    """(action,) of next week's rate, for one who knows the step. `noise` is (week, action)."""
    variance = noise[0] + step**2
    for each in noise[1:]:
        variance = variance * each / (variance + each) + step**2
    return np.asarray(variance)


def measure(case: str, seed: int) -> dict[str, Any]:
    rng, step = np.random.default_rng(seed), CASES[case][0]
    first, logger, candidate = map(np.array, CASES[case][1:])
    rates = (first + rng.normal(0, step, (WEEKS + 1, len(first))).cumsum(0)).clip(0.01, 0.99)
    log, rows = weekly_log(rates[:-1], logger, candidate, rng)
    result = bayesope.evaluate(log, time="day")
    timed, plain = result.policies["new"], bayesope.evaluate(log).policies["new"]
    variance = kalman_variance(step, rates[:-1] * (1 - rates[:-1]) / rows)
    best = 2 * NormalDist().inv_cdf(0.95) * np.sqrt(variance @ candidate**2)
    value, lift = rates[-1] @ candidate, rates[-1] @ (candidate - logger)
    codes = {each.code for each in result.warnings}
    return {
        "value covers": holds(timed.value, value),
        "lift covers": holds(timed.lift, lift),
        "without --time": holds(plain.value, value),
        "width over Kalman's": width(timed.value) / best,
        "width over plain": width(timed.value) / width(plain.value),
        "lift's width over plain": width(timed.lift) / width(plain.lift),
        "unstable": "lift_unstable" in codes,
        "collapsed": "rewards_collapsed" in codes,
    }
