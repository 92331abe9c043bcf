"""One short review of one simulated log: its intervals beside the truth."""

from typing import Any

import bayesope
from experiments.coverage.scenarios import INTENTS, SCENARIOS, draw_scenario

SETTINGS = bayesope.SamplerSettings(num_chains=1, num_warmup=60, thinning=1, retries=0)
CANDIDATES = ("own", "follower")
LEAST_SHARE = 0.02


def measure(scenario: str, seed: int) -> dict[str, Any]:
    """Intervals are lists of [truth, lower, upper], at 90%."""
    world = draw_scenario(scenario, seed)
    options = {"model": "independent", "settings": SETTINGS, **SCENARIOS[scenario].options}
    review = bayesope.evaluate(world.log, world.target, seed=seed, **options).record

    def beside_truth(policies: list[Any], factor: float = 1.0) -> dict[str, Any]:
        pairs = list(zip(CANDIDATES, policies, strict=True))
        return {
            "value": [_limits(factor * world.value(name), x.value) for name, x in pairs],
            "lift": [_limits(factor * world.lift(name), x.lift) for name, x in pairs],
        }

    found = beside_truth([review.policies[name] for name in CANDIDATES])
    shares = zip(INTENTS, world.source_share, world.target_share, strict=True)
    found["psi"] = [_limits(b / a, review.shift[x].psi) for x, a, b in shares if b > LEAST_SHARE]
    if review.reward_drift is None:
        return found
    column, factor = ("higher", 1.2) if seed % 2 else ("lower", 0.8)
    target = world.target.assign(reward=world.target[column])
    moved = bayesope.evaluate(world.log, target, seed=seed, **options).record
    allowed = beside_truth([moved.policies[name].with_drift for name in CANDIDATES], factor)
    return found | {
        "false_alarm": review.reward_drift.drifted,
        "detected": moved.reward_drift and moved.reward_drift.drifted,
        "value_with_drift": allowed["value"],
        "lift_with_drift": allowed["lift"],
    }


def _limits(truth: float, interval: Any) -> list[float]:
    return [truth, interval.lower, interval.upper]
