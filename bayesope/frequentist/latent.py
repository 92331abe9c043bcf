"""The latent-class model at a point: P(intent | cell), and the fit that stands in for moments."""

from collections.abc import Iterator

import numpy as np

from bayesope.cells.mapper_likelihood import Likelihood
from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.frequentist.moments import blocks
from bayesope.shift.priors import Priors
from bayesope.shift.start import refine

_FAINT = 1e-6  # imaginary rows, where the estimate should be the likelihood's alone


def maximise_likelihood(cells: CellStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Dawid and Skene's fit to both tables: rows (table, intent) and the confusion matrices.

    A lone mapper without audited rows cannot be checked, and is taken at its word.
    """
    unchecked = len(cells.mappers) == 1 and (cells.audited == NOT_AUDITED).all()
    errors = _FAINT if unchecked else 1.0
    mode = refine(cells, None, Priors(_FAINT, _FAINT, wrong_labels=errors))
    rows = mode.mass[: 2 * len(cells.intents)].reshape(2, -1)
    return rows * [[cells.source_count.any()], [cells.target_count.any()]], mode.confusion + 1e-12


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
