"""How wrong a spectral fit may be: a bootstrap, and the intent-shift paper's theorems.

In the theorems, the fit stands in for the unknown truth.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import optimize

from bayesope.frequentist import moments
from bayesope.frequentist.arguments import checked, documented, within
from bayesope.frequentist.spectral import SpectralFit, intent_given_cell, normalised
from bayesope.problems import InputError
from bayesope.shift.latent_class import informative
from bayesope.statistics import CellStatistics

_WORK = 2e7  # counts that the bootstrap draws in all


@documented("(replicate, intent) draws of psi: 50 to 1,000, the fewer the more cells.")
def bootstrap_psi(cells: CellStatistics, fit: SpectralFit, seed: int) -> np.ndarray:
    """A Bayesian bootstrap of the steady psi over cells.

    Each psi is a ratio of mean scores, and is stationary in the loadings that define the scores, as
    an eigenvalue is in its eigenvectors. To first order, then, only the counts need drawing again.
    Without moments the scores are P(intent | cell), which treats each row's intent as known.
    """
    rng = np.random.default_rng(seed)
    replicates = int(np.clip(_WORK / len(cells.audited), 50, 1000))

    def resampled(count: np.ndarray, share: np.ndarray) -> np.ndarray:
        if not count.any():
            return np.tile(share, (replicates, 1))
        totals = np.zeros((replicates, len(share)))
        for part, scores in _scores(cells, fit, share):
            occupied = np.flatnonzero(count[part])
            for chosen in (occupied[rows] for rows in moments.blocks(len(occupied), replicates)):
                drawn = rng.gamma(count[part][chosen], size=(replicates, len(chosen)))
                totals += drawn @ scores[chosen]
        return normalised(np.maximum(totals, 0))

    source = resampled(cells.source_count, fit.source_share)
    target = resampled(cells.target_count, fit.target_share)
    least = np.minimum(fit.source_share, 0.5 / cells.source_count.sum())
    return target / np.maximum(source, least)


def _scores(
    cells: CellStatistics, fit: SpectralFit, share: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of cells with (cell, intent) scores whose mean over a table is its mix of intents."""
    if fit.loadings is None:
        seen = informative(cells)
        for part, probability in intent_given_cell(cells, fit.confusion, share):
            yield part, probability * seen[part, None]
        return
    outputs = cells.outputs[:, [cells.mappers.index(name) for name in fit.mappers_used]]
    parts = list(moments.blocks(len(outputs), len(share)))
    in_log = sum(
        cells.source_count[p] @ moments.pair_scores(fit.loadings, outputs[p]) for p in parts
    )
    for part in parts:
        yield part, moments.pair_scores(fit.loadings, outputs[part]) * (fit.source_share / in_log)


@documented()
@dataclass(frozen=True)
class Bound:
    """An upper bound from one of the paper's theorems.

    value: The bound, which may be infinite.
    vacuous: Whether it rules out nothing that was not known.
    """

    value: float
    vacuous: bool


@dataclass(frozen=True)
class Spectrum:
    """The largest and the K-th singular values of one table's moments."""

    largest: np.ndarray  # of M_ab, M_ac, M_bc and the symmetrised M
    smallest: np.ndarray


def _three_mappers(fit: SpectralFit) -> np.ndarray:
    if fit.route != "three_mappers":
        raise InputError(
            "fit does not come from three mappers' moments, which the paper's bounds are about"
            + (f": {fit.reason}." if fit.reason else ".")
        )
    return fit.confusion[[fit.mappers.index(name) for name in fit.mappers_used]]


def spectrum(confusion: np.ndarray, share: np.ndarray) -> Spectrum:
    """From mappers a, b and c's (mapper, intent, label) confusion matrices."""
    pairs = [*combinations(confusion, 2), (confusion[2], confusion[2])]
    share = np.maximum(share, 0)
    values = np.array([np.linalg.svd(a.T * share @ b, compute_uv=False) for a, b in pairs])
    return Spectrum(values[:, 0], values[:, len(share) - 1] * (share.min() > 0))


@documented("A bound on the error in a co-occurrence matrix M.")
def moment_error(rows: float, *, delta: float = 0.1) -> float:
    """Lemma C.2, corrected: ||M^ - M|| <= (1 + sqrt(log(1 / delta))) / sqrt(n), but for delta.

    The first term bounds the expected error, which the paper drops.
    """
    tail = np.log(1 / checked("delta", delta))
    return float((1 + np.sqrt(tail)) / np.sqrt(checked("rows", rows)))


def symmetrised_error(table: Spectrum, error: float) -> float:
    """Lemma C.3, corrected: the error in M_cb inv(M_ab) M_ac when each is off by `error`."""
    (_, ac, cb, _), ab = table.largest, table.smallest[0]
    if error >= ab:
        return np.inf
    inflated = (cb + error) / (ab - error)
    return float(error * (ac / ab + inflated * ac / ab + inflated))


def eigenvalue_error(
    source: Spectrum, target: Spectrum, source_error: float, target_error: float
) -> float:
    """Lemma C.1: the largest error in psi, given the errors in the two symmetrised moments."""
    least = source.smallest[3]
    if source_error >= least:
        return np.inf
    ratio = source_error / least
    leak = (ratio + ratio / np.sqrt(1 - ratio)) * target.largest[3]
    return float((target_error + leak) / ((1 - ratio) * least))


def _chain(tables: list[Spectrum], rows: tuple[float, float], delta: float) -> float:
    errors = [
        symmetrised_error(table, moment_error(count, delta=delta / 6))
        for table, count in zip(tables, rows, strict=True)
    ]
    return eigenvalue_error(tables[0], tables[1], errors[0], errors[1])


def _spectra(fit: SpectralFit) -> list[Spectrum]:
    confusion = _three_mappers(fit)
    return [spectrum(confusion, share) for share in (fit.source_share, fit.target_share)]


@documented("Vacuous from 1 / (smallest source share), the largest that any psi can be.")
def psi_error_bound(
    fit: SpectralFit, source_rows: float, target_rows: float, *, delta: float = 0.1
) -> Bound:
    """Lemmas C.1 to C.3 chained: the largest error in the paper's psi, but for delta.

    source_rows: The number of rows in the log.
    target_rows: The number of rows in the target.
    """
    rows = checked("source_rows", source_rows), checked("target_rows", target_rows)
    value = _chain(_spectra(fit), rows, checked("delta", delta))
    return Bound(value, bool(value >= 1 / fit.source_share.min()))


@documented("Infinite, and vacuous, when an intent is missing from the target.")
def rows_needed(fit: SpectralFit, error: float, *, delta: float = 0.1) -> Bound:
    """Theorem 3.7: the rows in each table that guarantee every psi to within `error`.

    error: The largest error to allow in any psi.
    """
    tables, error, delta = _spectra(fit), checked("error", error), checked("delta", delta)

    def excess(log_rows: float) -> float:
        return min(_chain(tables, (np.exp(log_rows),) * 2, delta), 2 * error) - error

    if excess(100) > 0:
        return Bound(np.inf, True)
    return Bound(float(np.ceil(np.exp(optimize.brentq(excess, 0, 100, xtol=1e-12)))), False)


def _mapper_error_and_spread(fit: SpectralFit) -> tuple[float, float]:
    """How often mapper c is wrong in the log, and ||p_S - p_T|| / p_min^2."""
    wrong = 1 - fit.source_share @ np.diagonal(_three_mappers(fit)[2])
    distance = np.linalg.norm(fit.source_share - fit.target_share)
    return max(float(wrong), 0.0), float(distance / fit.source_share.min() ** 2)


@documented("max_reward (2 P(mapper c is wrong) ||p_S - p_T|| / p_min^2 + psi_error).")
def bias_bound(fit: SpectralFit, psi_error: float, *, max_reward: float = 1.0) -> Bound:
    """Theorem 4.1: the bias of spectral IPS."""
    wrong, spread = _mapper_error_and_spread(fit)
    share = 2 * spread * wrong + within("psi_error", psi_error, 0, np.inf)
    return Bound(share * checked("max_reward", max_reward), share >= 1)


@documented("In the reward's units, squared. Vacuous from max_reward^2.")
def mse_bound(
    fit: SpectralFit,
    psi_error: float,
    *,
    ips_variance: float,
    divergence: float,
    max_reward: float = 1.0,
) -> Bound:
    """Theorem 4.2: the mean squared error of spectral IPS.

    The proof needs the mapper's errors to be unrelated to the size of the weights.

    ips_variance: The variance of the estimate with the true psi.
    divergence: The policies' I_2, as a number.
    """
    wrong, spread = _mapper_error_and_spread(fit)
    psi_error = within("psi_error", psi_error, 0, np.inf, "[)")
    misweighting = (spread**2 + 2 * spread * psi_error) * wrong + psi_error**2
    scale = checked("divergence", divergence) * checked("max_reward", max_reward) ** 2
    value = 2 * (within("ips_variance", ips_variance, 0, np.inf) + misweighting * scale)
    return Bound(value, value >= max_reward**2)
