"""Three classifiers' outputs on requests of known intent, from which logs draw their labels."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from experiments.datasets import locate, read_table

MAPPERS = "mapper_a", "mapper_b", "mapper_c"
# 5, 10, 10 and 3 intents, since each further number costs a compilation. The mappers are right on
# about 95, 77, 65 and 58% of the requests.
REAL_POOLS = "new_domains", "dialogue_acts", "transfers", "afrisenti"


@dataclass(frozen=True)
class Pool:
    name: str
    intent: np.ndarray  # (request,), numbered from 0
    labels: np.ndarray  # (request, mapper)

    @property
    def intents(self) -> int:
        return int(self.intent.max()) + 1

    def draw(self, rng: np.random.Generator, intent: np.ndarray) -> np.ndarray:
        """(row, mapper): the labels of a random request of each row's intent."""
        counts = np.bincount(self.intent)
        place = (counts.cumsum() - counts)[intent] + rng.integers(counts[intent])
        return self.labels[np.argsort(self.intent, kind="stable")[place]]


def choose_pool(rng: np.random.Generator, data: Path | None) -> Pool:
    name = REAL_POOLS[rng.integers(len(REAL_POOLS))]
    return _real_pool(data, name) if data else _simulated_pool()


@cache
def _real_pool(data: Path, name: str) -> Pool:
    if name == "transfers":
        with np.load(locate(data, "pools/transfers.npz")) as pool:
            return Pool(name, pool["h"].astype(int), pool["full"].astype(int))
    table = read_table(data, f"drift/{name}")
    if name == "new_domains":
        table = table[table["group"] == "known"]
    labels = table[["label", *MAPPERS]].replace("negate_intent", "negate").to_numpy(str)
    codes = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    return Pool(name, codes[:, 0], codes[:, 1:])


@cache
def _simulated_pool(intents: int = 5, requests: int = 20_000) -> Pool:
    rng = np.random.default_rng(0)
    intent = rng.integers(intents, size=requests)
    guesses = rng.random((requests, 3)) < [0.15, 0.2, 0.3]
    labels = np.where(guesses, rng.integers(intents, size=guesses.shape), intent[:, None])
    return Pool("simulated", intent, labels)
