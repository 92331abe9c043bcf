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
from experiments.simulation import draw_traffic, simulate

# Pure shifts. Data set: its kind, and whether the default's constants were chosen on it.
DATA_SETS = {
    "independent": ("independent", True),
    "mnist_whole": ("easy", True),
    "mnist_bands": ("easy", True),
    "clinc_tfidf": ("easy", True),
    "cifar10n": ("easy", False),
    "satimage": ("hard", True),
    "clinc_few_shot": ("hard", True),
    "cards_few_shot": ("hard", True),
    "letter": ("hard", False),
    "top_ups_few_shot": ("hard", False),
    "clinc_zero_shot": ("weak", True),
    "cards_zero_shot": ("weak", True),
    "top_ups_zero_shot": ("weak", False),
}
SIZES = (2_000, 20_000, 200_000)
ALPHAS = (0.1, 1.0, 10.0)
SKEW = 10  # between the commonest and rarest intents of a skewed source
POLICIES = ("follower", "own")
_ROUNDS_OF_EXTRAS = 3  # with labels, rewards in the target or weak mappers
TUNING_SEED, REPORTING_SEED = 0, 1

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
    """Cases that differ only in what they reveal, as labels or rewards, share their tables."""

    data_set: str  # or a family of real shifts, which chooses its own rows
    rows: int
    number: int  # alphas, sources and loggers take turns
    audited: int = 0  # rows with a label: of the log, or under a real shift of the target
    labelled: int = 0  # rows of a labelled table, with the intents evenly mixed
    earned: bool = False  # a real shift's target shows the logger's rewards
    seed: int = REPORTING_SEED

    @property
    def sampled_in_full(self) -> bool:
        """These logs also measure convergence. The others get one short chain, to save hours."""
        return self.number < len(ALPHAS) and not (self.audited or self.labelled or self.earned)

    def draw(self, data: Path) -> Trial:
        name = zlib.crc32(self.data_set.encode())
        rng = np.random.default_rng([self.seed, name, self.rows, self.number])
        if self.data_set in FAMILIES:
            return self._real_shift(data, rng)
        return self.pure_shift(_pool(self.data_set, data), rng)

    def pure_shift(self, pool: Pool, rng: np.random.Generator) -> Trial:
        intents = len(pool.intents)
        turn, alpha = divmod(self.number, len(ALPHAS))
        source = rng.permutation(np.geomspace(1, SKEW if turn % 2 else 1, intents))
        world = simulate(
            pool,
            rng,
            self.rows,
            rng.dirichlet(np.full(intents, ALPHAS[alpha])),
            source / source.sum(),
            payoff=rng.permutation(np.arange(1.0, intents + 1)),
            audited=self.audited,
        )
        names = pool.intents.astype(str).tolist()
        options: dict[str, Any] = {"intents": names, "reward_range": (0, intents)}
        if self.labelled:
            table = draw_traffic(pool, rng, np.arange(self.labelled) % intents)
            options["labelled"] = table.rename(columns={"truth": "intent"})
        value = {name: world.value(name) for name in world.intent_value}
        share = dict(zip(names, world.target_share.tolist(), strict=True))
        return Trial(world.log, world.target, options, value, share)

    def _real_shift(self, data: Path, rng: np.random.Generator) -> Trial:
        log, target, value = draw_shift(self.data_set, data, rng, self.number)
        if self.earned:
            target["reward"] = target["earned"]
        if self.audited:
            target["intent"] = target["truth"].where(rng.permutation(len(target)) < self.audited)
        tables = pd.concat([log, target]).filter(regex="^mapper_")
        names = sorted(
            set(tables.to_numpy().ravel()) - {""} | set(target.get("intent", pd.Series()).dropna())
        )
        share = {name: float((target["truth"] == name).mean()) for name in names}
        return Trial(log, target, {"intents": names, "reward_range": (0, 1)}, value, share)


def cases(rounds: int) -> Iterator[Case]:
    """Round by round, so that a study cut short is still balanced."""
    for number in range(rounds):
        for family in FAMILIES:
            yield from (Case(family, 0, 3 * number + turn) for turn in range(3))
            if number < _ROUNDS_OF_EXTRAS:
                yield Case(family, 0, number, audited=300)
                yield Case(family, 0, number, earned=True)
        for name, (kind, _) in DATA_SETS.items():
            if kind != "weak" or number < _ROUNDS_OF_EXTRAS:
                yield from (Case(name, rows, number) for rows in SIZES)
            if number >= _ROUNDS_OF_EXTRAS:
                continue
            if kind == "weak":
                yield Case(name, SIZES[1], number, audited=5_000)
            elif kind != "independent":
                yield Case(name, SIZES[-1], number, audited=1_000)
                yield Case(name, SIZES[-1], number, labelled=1_000)
