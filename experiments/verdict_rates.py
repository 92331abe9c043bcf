"""How often a review says `ship` when the true lift is 0, and when it is four standard deviations.

Three intents, three independent mappers that are 85% right, and two actions logged evenly. Each
candidate gains on some intents and loses on others, so its lift depends on the estimated shift.
"""

import argparse
from collections.abc import Iterable
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from tqdm import trange

import bayesope
from experiments.datasets import CACHE
from experiments.journal import resume
from experiments.simulation import draw_traffic, synthetic_pool

ROWS, PILOTS = 5_000, 5
SOURCE, TARGET = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
CLICK_RATE = np.array([[0.2, 0.6], [0.4, 0.5], [0.6, 0.3]])  # (intent, action)


def candidate(lift: float) -> np.ndarray:
    """(intent,) chances of action 1, of which the last is solved for to give exactly that lift."""
    worth, chance = TARGET * (CLICK_RATE[:, 1] - CLICK_RATE[:, 0]), np.array([0.9, 0.9, 0.5])
    chance[-1] += (lift - worth @ (chance - 0.5)) / worth[-1]
    return chance


def review(seed: int, lifts: dict[str, float], model: str) -> dict[str, Any]:
    rng, pool = np.random.default_rng(seed), synthetic_pool()
    intent, action = rng.choice(3, ROWS, p=SOURCE), rng.integers(2, size=ROWS)
    chances = pd.DataFrame({f"policy_{name}": candidate(x)[intent] for name, x in lifts.items()})
    log = draw_traffic(pool, rng, intent).assign(
        reward=(rng.random(ROWS) < CLICK_RATE[intent, action]).astype(int),
        propensity=0.5,
        **{name: np.where(action, chance, 1 - chance) for name, chance in chances.items()},
    )
    target = draw_traffic(pool, rng, rng.choice(3, ROWS, p=TARGET))
    policies = bayesope.evaluate(log, target, seed=seed, model=model).to_dict()["policies"]
    width = 2 * NormalDist().inv_cdf(0.95)
    return {
        name: {
            "true_lift": lifts[name],
            "deviation": (found["lift"]["upper"] - found["lift"]["lower"]) / width,
            "verdict": found["verdict"],
        }
        for name, found in policies.items()
    }


def run(reviews: int, model: str) -> pd.DataFrame:
    """A few pilot reviews, which do not count, measure the standard deviation."""

    def study(seeds: Iterable[int], lift: float) -> pd.DataFrame:
        lifts = {"level": 0.0, "better": lift}
        jobs = ({"seed": seed, "lifts": lifts, "model": model} for seed in seeds)
        return resume(CACHE / "verdict_rates.jsonl", review, jobs)

    lift = 0.0
    for _ in range(3):  # the deviation itself changes with the lift
        pilots = study(range(PILOTS), lift)["better"]
        lift = 4 * float(np.mean([found["deviation"] for found in pilots]))
    return study(trange(PILOTS, PILOTS + reviews), lift)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, default=300)
    parser.add_argument("--model", choices=["auto", "independent"], default="auto")
    options = parser.parse_args()
    done = run(options.reviews, options.model)
    for name in ("level", "better"):
        found = pd.DataFrame(list(done[name]))
        size = (found["true_lift"] / found["deviation"]).mean()
        counts = found["verdict"].value_counts().to_dict()
        print(f"True lift of {size:.1f} standard deviations, {len(found)} reviews: {counts}")


if __name__ == "__main__":
    main()
