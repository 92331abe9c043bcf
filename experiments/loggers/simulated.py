"""Untidy loggers, simulated."""

from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.reviewing import holds, width

PROPENSITY_CASES = ["53 to 47", "right, even", "right, 20 actions by intent", "right, by user"]
RATES = np.linspace(0.2, 0.6, 10)  # by action
CANDIDATE = np.array([0.02] * 9 + [0.82])
CLOSE, FAR = np.array([0.04] * 9 + [0.64]), np.array([0.82] + [0.02] * 9)


def propensities(case: str, seed: int, rows: int = 20_000) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    intent, user = rng.integers(5, size=rows), rng.integers(500, size=rows)
    chances = rng.dirichlet(np.ones(20), 5) if "20" in case else np.full((5, 2), 0.5)
    real = np.tile([0.53, 0.47], (5, 1)) if case == "53 to 47" else chances
    action = rng.multinomial(1, real[intent]).argmax(1)
    action = action[user] if "user" in case else action
    log = pd.DataFrame({"action": action, "propensity": chances[intent, action], "user": user})
    log = log.assign(intent=intent, reward=rng.binomial(1, 0.2, rows), policy_new=log["propensity"])
    log["day"] = np.datetime64("2026-01-05") + rng.integers(10, size=rows) * np.timedelta64(1, "D")
    options: dict[str, Any] = {"unit": "user"} if "user" in case else {}
    result = bayesope.evaluate(log, log[["intent", "user"]], time="day", **options)
    return {"doubted": any(each.code == "propensities_wrong" for each in result.warnings)}


def certain_rows(case: str, seed: int) -> dict[str, Any]:
    """Half the rows have propensity 1, and on a tenth of those the candidate's action pays 0."""
    rng = np.random.default_rng(seed)
    chosen = np.r_[np.arange(1_000) >= 100, rng.random(1_000) < 0.1]
    log = pd.DataFrame({"propensity": np.repeat([1, 0.1], 1_000), "policy_new": 1.0 * chosen})
    result = bayesope.evaluate(log.assign(reward=rng.binomial(1, 0.8, 2_000)))
    warned = any(each.code == "weights_off" for each in result.warnings)
    return {"covers": holds(result.policies["new"].value, 0.76), "warns": warned}


def _logged(
    logger: np.ndarray, rows: int, rng: np.random.Generator, rates: np.ndarray = RATES
) -> pd.DataFrame:
    action = rng.choice(len(logger), rows, p=logger)
    columns = {"propensity": logger[action], "policy_new": CANDIDATE[action]}
    return pd.DataFrame(columns).assign(reward=rng.binomial(1, rates[action]))


def two_loggers(case: str, seed: int) -> dict[str, Any]:
    """Beside self-normalised estimates of each logger's rows, under the best fixed weighting."""
    rng, loggers = np.random.default_rng(seed), {"close": CLOSE, "far": FAR}
    rows = {"close": 500, "far": 10_000} if "larger" in case else {"close": 3_000, "far": 3_000}
    logs = {name: _logged(each, rows[name], rng) for name, each in loggers.items()}
    log = pd.concat(each.assign(version=name) for name, each in logs.items())
    running, truth = case.split()[0], RATES @ CANDIDATE
    found = bayesope.evaluate(log, logger="version", baseline=running).policies["new"]
    spread = RATES * (1 - RATES) + (RATES - truth) ** 2
    precision = [rows[name] / (CANDIDATE**2 / each @ spread) for name, each in loggers.items()]
    own = [
        np.average(x["reward"], weights=x["policy_new"] / x["propensity"]) for x in logs.values()
    ]
    return {
        "value covers": holds(found.value, truth),
        "lift covers": holds(found.lift, truth - RATES @ loggers[running]),
        "error": found.value.estimate - truth,
        "best fixed weighting's error": np.average(own, weights=precision) - truth,
        "pooled error": bayesope.evaluate(log).policies["new"].value.estimate - truth,
    }


def target_decisions(case: str, seed: int) -> dict[str, Any]:
    rng, logger = np.random.default_rng(seed), np.full(10, 0.1)
    today = RATES - 0.12 * np.eye(10)[-1] * (case == "lift moved")
    tables = [_logged(logger, 5_000, rng, rates) for rates in (RATES, today)]
    log, target = (each.assign(intent=rng.integers(2, size=len(each))) for each in tables)
    result, truth = bayesope.evaluate(log, target), today @ (CANDIDATE - logger)
    lift, alone = result.policies["new"].lift, bayesope.evaluate(log).policies["new"].lift
    return {
        "lift covers": holds(lift, truth),
        "log alone covers": holds(alone, truth),
        "error": lift.estimate - truth,
        "log alone's error": alone.estimate - truth,
        "width over log alone's": width(lift) / width(alone),
        "said to disagree": any(each.code == "tables_disagree" for each in result.warnings),
    }
