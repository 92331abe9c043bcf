"""The intent-shift paper's theorems, with a fit standing in for the unknown truth."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import optimize

from bayesope.frequentist.arguments import check_delta, positive, within
from bayesope.frequentist.spectral import SpectralFit
from bayesope.problems import InputError


@dataclass(frozen=True)
class Bound:
    """An upper bound. A vacuous one, often infinite, rules out nothing that was not known."""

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


def moment_error(rows: float, *, delta: float = 0.1) -> float:
    """Lemma C.2, corrected: ||M^ - M|| <= (1 + sqrt(log(1 / delta))) / sqrt(n), but for delta.

    The first term bounds the expected error, which the paper drops.
    """
    return float((1 + np.sqrt(np.log(1 / check_delta(delta)))) / np.sqrt(positive("rows", rows)))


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


def psi_error_bound(
    fit: SpectralFit, source_rows: float, target_rows: float, *, delta: float = 0.1
) -> Bound:
    """Lemmas C.1 to C.3 chained: the largest error in the paper's psi, but for delta.

    It is vacuous from 1 / (smallest source share), the largest that any psi can be.
    """
    rows = positive("source_rows", source_rows), positive("target_rows", target_rows)
    value = _chain(_spectra(fit), rows, check_delta(delta))
    return Bound(value, bool(value >= 1 / fit.source_share.min()))


def rows_needed(fit: SpectralFit, error: float, *, delta: float = 0.1) -> Bound:
    """Theorem 3.7: the rows in each table that guarantee every psi to within `error`.

    It is infinite, and vacuous, when an intent is missing from the target.
    """
    tables, error, delta = _spectra(fit), positive("error", error), check_delta(delta)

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


def bias_bound(fit: SpectralFit, psi_error: float, *, max_reward: float = 1.0) -> Bound:
    """Theorem 4.1: the bias of spectral IPS for rewards in [0, max_reward]."""
    wrong, spread = _mapper_error_and_spread(fit)
    share = 2 * spread * wrong + within("psi_error", psi_error, 0, np.inf)
    return Bound(share * positive("max_reward", max_reward), share >= 1)


def mse_bound(
    fit: SpectralFit,
    psi_error: float,
    *,
    ips_variance: float,
    divergence: float,
    max_reward: float = 1.0,
) -> Bound:
    """Theorem 4.2: the mean squared error of spectral IPS.

    `ips_variance` is that of the estimate with the true psi, and `divergence` is the policies' I_2.
    The proof needs the mapper's errors to be unrelated to the size of the weights.
    """
    wrong, spread = _mapper_error_and_spread(fit)
    psi_error = within("psi_error", psi_error, 0, np.inf, "[)")
    misweighting = (spread**2 + 2 * spread * psi_error) * wrong + psi_error**2
    scale = positive("divergence", divergence) * positive("max_reward", max_reward) ** 2
    value = 2 * (within("ips_variance", ips_variance, 0, np.inf) + misweighting * scale)
    return Bound(value, value >= max_reward**2)
