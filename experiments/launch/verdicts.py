"""Verdicts on many candidates at zero lift, and on a log that has grown as `plan` asked."""

from typing import Any

import numpy as np
import pandas as pd

import bayesope

ROWS, CANDIDATES, RATE = 4_000, 16, 0.3
# In standard errors of the first log: the middle and the spread of the true lifts.
TRUE_LIFTS = {"0.5 errors": (0.5, 0), "1 error": (1, 0), "1.5 errors": (1.5, 0), "any": (0, 2)}


def many_candidates(case: str, seed: int) -> dict[str, Any]:
    """Rewards do not depend on the action. The candidates are unlike, which is the hardest case."""
    rng = np.random.default_rng(seed)
    taken = rng.random((CANDIDATES, ROWS)) < 0.5
    log = pd.DataFrame({f"policy_{at}": 0.1 + 0.8 * each for at, each in enumerate(taken)})
    log = log.assign(propensity=0.5, reward=rng.binomial(1, RATE, ROWS))
    found = {}
    for name, together in (("any ships", None), ("with --no-simultaneous", False)):
        policies = bayesope.evaluate(log, simultaneous=together).policies.values()
        found[name] = any(each.verdict == "ship" for each in policies)
    return found


def _counted(rows: int, gap: float, rng: np.random.Generator) -> pd.DataFrame:
    shown = rng.multinomial(rows, [0.5, 0.5])
    clicks = rng.binomial(shown, [RATE - gap / 2, RATE + gap / 2])
    counts = {"reward": [0, 0, 1, 1], "count": [*(shown - clicks), *clicks]}
    return pd.DataFrame(counts).assign(propensity=0.5, policy_new=[0.1, 0.9] * 2)


def plans(case: str, seed: int) -> dict[str, Any]:
    """Logs are drawn until the verdict is open. The rows that `plan` asks for are then added."""
    rng = np.random.default_rng(seed)
    while True:
        gap = rng.normal(*TRUE_LIFTS[case]) * 2 * np.sqrt(RATE * (1 - RATE) / ROWS)
        log = _counted(ROWS, gap, rng)
        if (result := bayesope.evaluate(log)).policies["new"].verdict == "cannot_tell":
            break
    rows = result.plan()["policies"]["new"]["log_rows"]
    if rows is None:
        return {"no number": True, "settled": None, "rightly": None}
    verdict = bayesope.evaluate(pd.concat([log, _counted(rows, gap, rng)])).policies["new"].verdict
    right = verdict == ("ship" if gap > 0 else "do_not_ship")
    return {"no number": False, "settled": verdict != "cannot_tell", "rightly": right}
