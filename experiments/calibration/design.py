"""The logs of the calibration study."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from experiments.mappers.pool import Pool
from experiments.simulation import Simulation, draw_traffic, simulate

# Data set: its kind, and whether the default's priors were chosen on it.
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
MANY_INTENTS, MANY_INTENTS_ROWS = "banking77", 50_000
SIZES = (2_000, 20_000, 200_000)
ALPHAS = (0.1, 1.0, 10.0)
SKEW = 10  # between the commonest and rarest intents of a skewed source
POLICIES = ("follower", "own")


@dataclass(frozen=True)
class Case:
    data_set: str
    rows: int
    number: int  # alphas and sources take turns
    audited: int = 0  # logged rows with a label
    labelled: int = 0  # rows of a labelled table, with the intents evenly mixed
    seed: int = 1  # the priors were chosen on other seeds

    @property
    def alpha(self) -> float:
        return ALPHAS[self.number % len(ALPHAS)]

    @property
    def skewed(self) -> bool:
        return self.number // len(ALPHAS) % 2 == 1

    def draw(self, pool: Pool) -> tuple[Simulation, pd.DataFrame | None]:
        """The tables, and the labelled one. Cases that differ only in labels share a log."""
        name = zlib.crc32(self.data_set.encode())
        rng = np.random.default_rng([self.seed, name, self.rows, self.number])
        intents = len(pool.intents)
        source = rng.permutation(np.geomspace(1, SKEW if self.skewed else 1, intents))
        simulation = simulate(
            pool,
            rng,
            self.rows,
            rng.dirichlet(np.full(intents, self.alpha)),
            source / source.sum(),
            payoff=rng.permutation(np.arange(1.0, intents + 1)),
            audited=self.audited,
        )
        table = None
        if self.labelled:
            table = draw_traffic(pool, rng, np.arange(self.labelled) % intents)
            table = table.rename(columns={"truth": "intent"})
        return simulation, table


def cases(logs: int) -> Iterator[Case]:
    """By log number, so that a study cut short is still balanced."""
    for number in range(logs):
        for name, (kind, _) in DATA_SETS.items():
            yield from (Case(name, rows, number) for rows in SIZES)
            if kind == "weak":
                yield Case(name, SIZES[1], number, audited=5_000)
            elif kind != "independent":
                yield Case(name, SIZES[-1], number, audited=1_000)
                yield Case(name, SIZES[-1], number, labelled=1_000)
        yield Case(MANY_INTENTS, MANY_INTENTS_ROWS, number)


def matched_cases(count: int) -> list[Case]:
    """Logs on which the stand-in is compared with the shipped default: all sets and sizes."""
    names = [name for name, (kind, _) in DATA_SETS.items() if kind != "weak"]
    return [
        Case(names[index % len(names)], SIZES[index % len(SIZES)], index // 10 + index % 4)
        for index in range(count)
    ]
