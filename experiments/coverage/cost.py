"""CPU time of a whole review with each option for real logs, and without it."""

import argparse
import time
from typing import Any

import pandas as pd

import bayesope
from experiments.coverage.scenarios import INTENTS, MAPPERS, SCENARIOS, draw_scenario

LOG_COLUMNS = [*MAPPERS, "reward", "propensity", "policy_own", "policy_follower"]
FORECASTS = {"sale": dict(zip(INTENTS, [0.7, 0.2, 0.1], strict=True))}
FURTHER_OPTIONS: dict[str, dict[str, Any]] = {
    "plain": {"target_shares": FORECASTS},
    "revenue": {"reward_cap": 200},
    "taxonomies": {"label_map": {"mapper_c": {"sales": INTENTS[0]}}},
}


def review(log: pd.DataFrame, target: pd.DataFrame, **options: Any) -> tuple[float, dict[str, Any]]:
    start = time.process_time()
    found = bayesope.evaluate(log, target, model="independent", **options).to_dict()
    return time.process_time() - start, found


def compare(name: str, repeats: int) -> dict[str, Any]:
    """The least time of each kind of run. The bare run has no optional columns."""
    simulation = draw_scenario(name, seed=0)
    log, target = simulation.log, simulation.target
    if name == "seasons":
        target = target.assign(reward=target["higher"])
    options = SCENARIOS[name].options | FURTHER_OPTIONS.get(name, {})
    full = [review(log, target, **options) for _ in range(repeats)]
    bare = [review(log[LOG_COLUMNS], target[MAPPERS]) for _ in range(repeats)]
    with_them, without = (min(seconds for seconds, _ in runs) for runs in (full, bare))
    return {
        "scenario": name,
        "options": ", ".join(options),
        "with": with_them,
        "without": without,
        "ratio": with_them / without,
        "truth": simulation.value("own"),
        **full[0][1]["policies"]["own"]["value"],
        "warnings": ", ".join(sorted({finding["code"] for finding in full[0][1]["warnings"]})),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    warm_up = draw_scenario("plain", seed=1)
    review(warm_up.log, warm_up.target)
    print(
        pd.DataFrame(compare(name, repeats) for name in SCENARIOS).round(3).to_string(index=False)
    )


if __name__ == "__main__":
    main()
