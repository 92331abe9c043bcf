"""The finitely many contexts of a world, and how common each is in the log and in the target."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

TASTES = 4


@dataclass(frozen=True)
class Population:
    """Arrays are by context. A trait that no option declares has the one level 0.

    `ease` shows only in the score, and `appeal` only in the reward model's predictions. Policies
    see `taste`, which is independent of the rest and never shifts.
    """

    level: dict[str, np.ndarray]  # of each trait, from 0
    code: dict[str, np.ndarray]  # the levels, spread from -1 to 1
    patterns: np.ndarray  # (pattern, context): along these the mix shifts, and the metrics vary
    log_share: np.ndarray
    target_share: np.ndarray


def make_population(rng: np.random.Generator, options: Collection[str], intents: int) -> Population:
    sizes = {
        "intent": intents,
        "country": int(rng.integers(2, 5)) if "segment" in options else 1,
        "device": 2 if "second_segment" in options else 1,
        "ease": 5 if "scores" in options else 1,
        "appeal": 5 if "predicted" in options else 1,
        "taste": TASTES,
    }
    level = dict(zip(sizes, np.indices([*sizes.values()]).reshape(len(sizes), -1), strict=True))
    code = {name: (2 * level[name] - size + 1) / max(size - 1, 1) for name, size in sizes.items()}
    code["intent"] = code["intent"] if intents == 1 else _shuffled(rng, intents)[level["intent"]]
    intent, country, device, ease, appeal, _ = code.values()
    interactions = [country * device, 0.6 * intent * country]
    patterns = np.array([intent, country, 0.5 * device, *interactions, ease, appeal])

    def by_stratum(spread: float) -> np.ndarray:
        noise = rng.normal(0, spread, (intents, sizes["country"], sizes["device"]))
        return noise[level["intent"], level["country"], level["device"]]

    correlation = 0.4 * (intent * (country + ease) + country * (ease + appeal))
    log_odds = by_stratum(0.25) + rng.choice([-1, 1]) * correlation
    tilts = rng.choice([-1, 1], len(patterns)) * rng.uniform(0.6, 1.0, len(patterns))
    target_odds = log_odds + tilts @ patterns + by_stratum(0.2)
    return Population(level, code, patterns, _shares(log_odds), _shares(target_odds))


def _shuffled(rng: np.random.Generator, levels: int) -> np.ndarray:
    return rng.permutation(np.linspace(-1, 1, levels))


def _shares(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(log_odds) / np.exp(log_odds).sum()
