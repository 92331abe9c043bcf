"""The logs of the calibration study."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.calibration.drift import FAMILIES, draw_shift
from experiments.mappers.catalogue import load_pool
from experiments.mappers.pool import Pool
from experiments.simulation import simulate

# The pools of the pure shifts, each with the fold that it is left out with.
POOLS = {
    "independent": "mnist",
    "mnist_whole": "mnist",
    "mnist_bands": "mnist",
    "clinc_tfidf": "clinc",
    "cifar10n": "cifar10n",
    "satimage": "satimage",
    "letter": "letter",
    "transfers": "transfers",
    "dialogue_acts": "dialogue_acts",
    "more_disasters": "disasters",
    "afrisenti": "afrisenti",
    "commits": "commits",
}
SIZES = (2_000, 20_000, 200_000)
ALPHAS = (0.1, 1.0, 10.0)
SKEW = 10  # between the commonest and rarest intents of a skewed source
POLICIES = ("follower", "own")
TUNING_SEED, REPORTING_SEED = 0, 3

_pool = cache(load_pool)


@dataclass(frozen=True)
class Trial:
    """Tables and keywords for `bayesope.evaluate`, and what it should find."""

    log: pd.DataFrame
    target: pd.DataFrame
    options: dict[str, Any]
    value: dict[str, float]  # by policy, `logging` among them
    share: dict[str, float]  # of the target, by intent

    @property
    def truth(self) -> dict[str, list[float]]:
        return {
            "value": [self.value[name] for name in POLICIES],
            "lift": [self.value[name] - self.value["logging"] for name in POLICIES],
            "share": [self.share[intent] for intent in sorted(self.share)],
        }


@dataclass(frozen=True)
class Case:
    """Cases that differ only in their labels share their tables."""

    data_set: str  # a pool, or a family of real shifts
    rows: int  # of a pure shift, in each table; 0 for a real one
    number: int  # alphas and sources take turns
    audited: int = 0  # rows with a label: of the log, or under a real shift of the target
    seed: int = REPORTING_SEED

    @property
    def fold(self) -> str:
        return POOLS[self.data_set] if self.rows else FAMILIES[self.data_set].fold

    def draw(self, data: Path) -> Trial:
        name = zlib.crc32(self.data_set.encode())
        rng = np.random.default_rng([self.seed, name, self.rows, self.number])
        if self.rows:
            return self.pure_shift(_pool(self.data_set, data), rng)
        return self._real_shift(data, rng)

    def pure_shift(self, pool: Pool, rng: np.random.Generator) -> Trial:
        intents = len(pool.intents)
        source = rng.permutation(np.geomspace(1, SKEW if rng.random() < 0.5 else 1, intents))
        world = simulate(
            pool,
            rng,
            self.rows,
            rng.dirichlet(np.full(intents, ALPHAS[self.number % len(ALPHAS)])),
            source / source.sum(),
            payoff=rng.permutation(np.arange(1.0, intents + 1)),
            audited=self.audited,
        )
        names = pool.intents.astype(str).tolist()
        options: dict[str, Any] = {"intents": names, "reward_range": (0, intents)}
        value = {name: world.value(name) for name in world.intent_value}
        share = dict(zip(names, world.target_share.tolist(), strict=True))
        return Trial(world.log, world.target, options, value, share)

    def _real_shift(self, data: Path, rng: np.random.Generator) -> Trial:
        log, target, value = draw_shift(self.data_set, data, rng, self.number)
        if self.audited:
            target["intent"] = target["truth"].where(rng.permutation(len(target)) < self.audited)
        names = sorted({*log["truth"], *target["truth"]})
        share = {name: float((target["truth"] == name).mean()) for name in names}
        return Trial(log, target, {"intents": names, "reward_range": (0, 1)}, value, share)


def cases(seed: int = REPORTING_SEED) -> Iterator[Case]:
    """Those without labels."""
    for name, family in FAMILIES.items():
        yield from (Case(name, 0, number, seed=seed) for number in range(family.shifts))
    for name in POOLS:
        for number in range(len(ALPHAS)):
            yield from (Case(name, rows, number, seed=seed) for rows in SIZES)
