"""A Bayesian bootstrap of psi over cells.

Each psi is a ratio of mean scores, and is stationary in the loadings that define the scores, as an
eigenvalue is in its eigenvectors. To first order, then, only the counts need drawing again.
"""

from collections.abc import Iterator

import numpy as np

from bayesope.cells.statistics import CellStatistics
from bayesope.frequentist import latent, moments
from bayesope.frequentist.spectral import SpectralFit

_WORK = 2e7  # counts drawn in all


def bootstrap_psi(cells: CellStatistics, fit: SpectralFit, seed: int) -> np.ndarray:
    """(replicate, intent) draws of the steady psi.

    Without moments the scores are P(intent | cell), which treats each row's intent as known.
    """
    rng = np.random.default_rng(seed)
    replicates = int(np.clip(_WORK / len(cells.audited), 50, 1000))
    source, target = (
        _resampled_shares(cells, fit, count, share, replicates, rng)
        for count, share in (
            (cells.source_count, fit.source_share),
            (cells.target_count, fit.target_share),
        )
    )
    least = np.minimum(fit.source_share, 0.5 / cells.source_count.sum())
    return target / np.maximum(source, least)


def _resampled_shares(
    cells: CellStatistics,
    fit: SpectralFit,
    count: np.ndarray,
    share: np.ndarray,
    replicates: int,
    rng: np.random.Generator,
) -> np.ndarray:
    if not count.any():
        return np.tile(share, (replicates, 1))
    totals = np.zeros((replicates, len(share)))
    for part, scores in _scores(cells, fit, share):
        occupied = np.flatnonzero(count[part])
        for rows in moments.blocks(len(occupied), replicates):
            chosen = occupied[rows]
            totals += (
                rng.gamma(count[part][chosen], size=(replicates, len(chosen))) @ scores[chosen]
            )
    return latent.normalised(np.maximum(totals, 0))


def _scores(
    cells: CellStatistics, fit: SpectralFit, share: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of cells with (cell, intent) scores whose mean over a table is its mix of intents."""
    if fit.loadings is None:
        informative = latent.informative(cells)
        for part, probability in latent.intent_given_cell(cells, fit.confusion, share):
            yield part, probability * informative[part, None]
        return
    outputs = cells.outputs[:, [cells.mappers.index(name) for name in fit.mappers_used]]
    parts = list(moments.blocks(len(outputs), len(share)))
    in_log = sum(
        cells.source_count[p] @ moments.pair_scores(fit.loadings, outputs[p]) for p in parts
    )
    for part in parts:
        yield part, moments.pair_scores(fit.loadings, outputs[part]) * (fit.source_share / in_log)
