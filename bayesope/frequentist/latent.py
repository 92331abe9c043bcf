"""The latent-class model at a point: P(intent | cell), and its fit by expectation-maximisation.

This fit stands in where the spectral estimate fails. It weighs every intent of every cell, within a
fixed budget. The sampler's start (shift/start.py) is another estimate: the mode under `Priors`.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from bayesope.cells.mapper_likelihood import Likelihood, informative
from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.frequentist.moments import blocks

_RIGHT_ROWS, _STRAY_ROWS = 4.0, 1.0  # imagined rows per mapper and intent; they anchor the names
_WORK = 3e8  # (cell, intent) entries visited in a whole fit
_MOST_STEPS = 300


def maximise_likelihood(cells: CellStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Dawid and Skene's EM on both tables: rows (table, intent) and the confusion matrices.

    A lone mapper without audited rows cannot be checked, and is taken at its word.
    """
    mappers, intents = len(cells.mappers), len(cells.intents)
    counts = np.stack([cells.source_count, cells.target_count, cells.labelled_count])
    counts = counts * informative(cells)
    unchecked = mappers == 1 and (cells.audited == NOT_AUDITED).all()
    anchor = _anchor(cells, 1e-9 if unchecked else _STRAY_ROWS)
    confusion = normalised(anchor + _audited_counts(cells))
    expected_rows = _expectation(cells, counts)
    steps = int(np.clip(_WORK / (counts.shape[1] * intents * 3), 6, _MOST_STEPS))
    shares = np.full((3, intents), 1 / intents)
    for step in range(steps):
        rows, outputs = expected_rows(shares, confusion)
        previous, shares = shares, normalised(rows)
        # The shares settle first: wrong ones would bend the confusion matrices along a ridge.
        if step >= steps // 6 and not unchecked:
            stale, confusion = confusion, normalised(anchor + outputs)
            moved = max(np.abs(shares - previous).max(), np.abs(confusion - stale).max(initial=0))
            if moved < 1e-6:
                break
    return rows[:2], confusion


def intent_given_cell(
    cells: CellStatistics, confusion: np.ndarray, share: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of cells, each with its (cell, intent) probabilities under that mix of intents."""
    likelihood = Likelihood(confusion)
    for part in blocks(len(cells.audited), len(share)):
        joint = _relative(likelihood, cells, part) * np.maximum(share, 1e-100)
        yield part, joint / joint.sum(1, keepdims=True)


def normalised(rows: np.ndarray) -> np.ndarray:
    """Scaled to sum to 1 along the last axis; even where there is nothing to scale."""
    total = rows.sum(-1, keepdims=True)
    return np.divide(rows, total, out=np.full(rows.shape, 1 / rows.shape[-1]), where=total > 0)


def _relative(likelihood: Likelihood, cells: CellStatistics, part: slice) -> np.ndarray:
    """(cell, intent): P(outputs, audit | intent), up to a factor for each cell."""
    logs, audited = likelihood.log(cells.outputs[part]), cells.audited[part]
    relative = np.exp(logs - logs.max(1, keepdims=True))
    known = np.flatnonzero(audited != NOT_AUDITED)
    relative[known] = 0
    relative[known, audited[known]] = 1
    return relative


def _expectation(cells: CellStatistics, counts: np.ndarray) -> Callable[..., tuple]:
    """The E step: rows by (table, intent) and by (mapper, intent, label), a block at a time."""
    mappers, intents, labels = len(cells.mappers), len(cells.intents), len(cells.labels)
    parts = list(blocks(len(cells.audited), intents))
    given = [_indicators(cells.outputs[part], labels).T for part in parts]

    def expected_rows(shares: np.ndarray, confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        likelihood, shares = Likelihood(confusion), np.maximum(shares, 1e-100)
        rows, outputs = np.zeros_like(shares), np.zeros((mappers * labels, intents))
        for part, by_output in zip(parts, given, strict=True):
            relative = _relative(likelihood, cells, part)
            scale = counts[:, part] / (shares @ relative.T)
            rows += shares * (scale @ relative)
            outputs += by_output @ (relative * (scale.T @ shares))
        return rows, outputs.reshape(mappers, labels, intents).transpose(0, 2, 1)

    return expected_rows


def _indicators(outputs: np.ndarray, labels: int) -> sparse.csr_array:
    """(cell, mapper x label), with a 1 for each label given."""
    cell, mapper = np.nonzero(outputs != NOT_RUN)
    entries = (np.ones(len(cell)), (cell, mapper * labels + outputs[cell, mapper]))
    return sparse.csr_array(entries, shape=(len(outputs), outputs.shape[1] * labels))


def _anchor(cells: CellStatistics, stray_rows: float) -> np.ndarray:
    intents, labels = len(cells.intents), len(cells.labels)
    rows = _RIGHT_ROWS * np.eye(intents, labels) + stray_rows / labels
    return np.tile(rows, (len(cells.mappers), 1, 1))


def _audited_counts(cells: CellStatistics) -> np.ndarray:
    """(mapper, intent, label) rows whose intent is known."""
    counts = np.zeros((len(cells.mappers), len(cells.intents), len(cells.labels)))
    rows = cells.source_count + cells.target_count + cells.labelled_count
    cell, mapper = np.nonzero((cells.outputs != NOT_RUN) & (cells.audited != NOT_AUDITED)[:, None])
    np.add.at(counts, (mapper, cells.audited[cell], cells.outputs[cell, mapper]), rows[cell])
    return counts
