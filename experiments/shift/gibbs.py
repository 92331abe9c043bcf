"""A plain Gibbs sampler for the independent model, to hold NUTS and its approximations against.

It draws every row's intent, and shares no code with the package.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics


def gibbs(
    cells: CellStatistics,
    share_prior: float,
    confusion_prior: np.ndarray,
    sweeps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Shares (draw, table, intent) and the mean confusion matrices, after a tenth of burn-in."""
    start = confusion_prior / confusion_prior.sum(2, keepdims=True)
    drawn = gibbs_sweeps(cells, share_prior, confusion_prior, start, rng)
    kept, total = [], np.zeros_like(start)
    for shares, confusion in islice(drawn, sweeps // 10, sweeps):
        kept.append(shares)
        total += confusion
    return np.array(kept), total / len(kept)


def gibbs_sweeps(
    cells: CellStatistics,
    share_prior: float,
    confusion_prior: np.ndarray,
    confusion: np.ndarray,
    rng: np.random.Generator,
    shares: np.ndarray | float = 1.0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Shares (table, intent) and confusion matrices without end, starting from those given."""
    intents = len(cells.intents)
    counts = np.stack([cells.source_count, cells.target_count, cells.labelled_count]).astype(int)
    table, cell = np.nonzero(counts)
    audited, outputs = cells.audited[cell, None], cells.outputs[cell]
    allowed = (audited == NOT_AUDITED) | (audited == np.arange(intents))
    in_tables = np.ones((3, intents))
    in_tables[:2] = shares
    while True:
        weight = in_tables[table]
        for matrix, given in zip(confusion, outputs.T, strict=True):
            weight *= np.where(given[:, None] == NOT_RUN, 1, matrix.T[given])
        weight = (weight + 1e-300) * allowed
        rows = rng.multinomial(counts[table, cell], weight / weight.sum(1, keepdims=True))
        in_tables = _dirichlet(rng, share_prior + _totals(table, rows, 3))
        seen = [_totals(given, rows, len(cells.labels)).T for given in outputs.T]
        confusion = _dirichlet(rng, confusion_prior + np.array(seen))
        yield in_tables[:2], confusion


def _totals(index: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """(size, intent) sums of `rows` by `index`, leaving out NOT_RUN."""
    item, intent = np.nonzero(rows * (index != NOT_RUN)[:, None])
    place = index[item] * rows.shape[1] + intent
    return np.bincount(place, rows[item, intent], size * rows.shape[1]).reshape(size, -1)


def _dirichlet(rng: np.random.Generator, concentration: np.ndarray) -> np.ndarray:
    mass = rng.standard_gamma(concentration)
    return mass / mass.sum(-1, keepdims=True)
