"""Cell statistics with a known truth, drawn without making rows."""

from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase

import numpy as np

from bayesope.statistics import NOT_AUDITED, CellStatistics
from experiments.mappers.pool import Pool

Outputs = tuple[np.ndarray, np.ndarray, np.ndarray]  # outputs (item, mapper), intents, counts


def draw_independent(
    rng: np.random.Generator, confusion: np.ndarray, share: np.ndarray, rows: int
) -> Outputs:
    """Rows whose mappers are independent given the intent, split one mapper at a time."""
    intent, count = np.arange(len(share)), rng.multinomial(rows, share)
    outputs = np.zeros((len(share), 0), int)
    for matrix in confusion:
        split = rng.multinomial(count, matrix[intent])
        item, label = np.nonzero(split)
        outputs, intent, count = np.c_[outputs[item], label], intent[item], split[item, label]
    return outputs, intent, count


def draw_from_pool(rng: np.random.Generator, pool: Pool, share: np.ndarray, rows: int) -> Outputs:
    if pool.independent:
        return draw_independent(rng, confusion_of(pool), share, rows)
    count = rng.multinomial(rows, (share / np.bincount(pool.truth))[pool.truth])
    return pool.outputs[count > 0], pool.truth[count > 0], count[count > 0]


def confusion_of(pool: Pool) -> np.ndarray:
    intents = len(pool.intents)
    counts = np.zeros((pool.outputs.shape[1], intents, intents))
    for matrix, given in zip(counts, pool.outputs.T, strict=True):
        np.add.at(matrix, (pool.truth, given), 1)
    return counts / counts.sum(2, keepdims=True)


def even_confusion(intents: int, accuracy: Sequence[float]) -> np.ndarray:
    """(mapper, intent, label) of mappers that spread their errors evenly."""
    right = np.array(accuracy)[:, None, None]
    return np.where(np.eye(intents), right, (1 - right) / (intents - 1))


def cells_of(
    intents: int,
    source: Sequence[Outputs],
    target: Sequence[Outputs] = (),
    labelled: Sequence[Outputs] = (),
    other_labels: tuple[str, ...] = (),
) -> CellStatistics:
    """Each table is a list of parts, whose intents count as audited: see `unaudited`."""
    parts = [(t, *part) for t, table in enumerate((source, target, labelled)) for part in table]
    keys = np.vstack([np.c_[outputs, intent] for _, outputs, intent, _ in parts])
    keys, cell = np.unique(keys, axis=0, return_inverse=True)
    tables = np.concatenate([np.full(len(count), table) for table, _, _, count in parts])
    counts = np.zeros((3, len(keys)))
    np.add.at(counts, (tables, cell.ravel()), np.concatenate([part[3] for part in parts]))
    names = tuple(f"intent_{index:0{len(str(intents - 1))}}" for index in range(intents))
    mappers = tuple(ascii_lowercase[: keys.shape[1] - 1])
    return CellStatistics(names, mappers, names + other_labels, keys[:, :-1], keys[:, -1], *counts)


def unaudited(part: Outputs) -> Outputs:
    outputs, intent, count = part
    return outputs, np.full_like(intent, NOT_AUDITED), count


def independent_cells(
    rng: np.random.Generator,
    confusion: np.ndarray,
    source_share: np.ndarray,
    target_share: np.ndarray,
    rows: int,
) -> CellStatistics:
    return _both_tables(partial(draw_independent, rng, confusion), source_share, target_share, rows)


def pool_cells(
    rng: np.random.Generator,
    pool: Pool,
    source_share: np.ndarray,
    target_share: np.ndarray,
    rows: int,
) -> CellStatistics:
    return _both_tables(partial(draw_from_pool, rng, pool), source_share, target_share, rows)


def _both_tables(
    draw: Callable[[np.ndarray, int], Outputs], source: np.ndarray, target: np.ndarray, rows: int
) -> CellStatistics:
    return cells_of(len(source), [unaudited(draw(source, rows))], [unaudited(draw(target, rows))])
