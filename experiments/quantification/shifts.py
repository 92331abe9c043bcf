"""One classifier's probabilities on a source with some labels, and on a shifted target."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from experiments.mappers.catalogue import load_pool

# By pool: whether any choice was made on it. The classifier is the pool's policy.
DATA_SETS = {
    "mnist_whole": True,
    "clinc_tfidf": True,
    "satimage": True,
    "pendigits": False,
    "letter": False,
    "exams": False,
}
SOURCE_ROWS, LABELS, TARGET_ROWS = 5_000, 500, 2_000
TUNING_SEED, REPORTING_SEED = 0, 1

_pool = cache(load_pool)


@dataclass(frozen=True)
class Shift:
    source: np.ndarray  # (row, intent) probabilities
    labels: np.ndarray  # (LABELS,) the true intents of the source's first rows
    target: np.ndarray  # (row, intent)
    share: np.ndarray  # (intent,) among the target's own rows
    training_share: np.ndarray  # (intent,) among the rows that the classifier was trained on


def draw(data_set: str, number: int, data: Path, seed: int = REPORTING_SEED) -> Shift:
    """The two tables share no item. The target's mix is uniform over all mixes."""
    pool = _pool(data_set, data)
    rng = np.random.default_rng([seed, zlib.crc32(data_set.encode()), number])
    before, after = np.array_split(rng.permutation(len(pool.truth)), 2)
    sizes = np.bincount(pool.truth[after])
    weight = (rng.dirichlet(np.ones(len(sizes))) / sizes)[pool.truth[after]]
    source = np.resize(before, SOURCE_ROWS)
    target = rng.choice(after, TARGET_ROWS, p=weight)
    share = np.bincount(pool.truth[target], minlength=len(sizes)) / TARGET_ROWS
    # Classifiers of text had equally many examples of each intent.
    trained = np.ones(len(sizes)) if len(pool.rows) else np.bincount(pool.truth)
    labels = pool.truth[source[:LABELS]]
    return Shift(pool.policy[source], labels, pool.policy[target], share, trained / trained.sum())
