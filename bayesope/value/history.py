"""What the log's own periods say of the next one. docs/time.md has the method.

The baseline's value, and each lift over it, wander as a random walk plus a jolt that lasts one
period. A Kalman filter runs for every size of drift on a grid, and each size is weighed by how
well it foresaw the periods.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesope.sampling.arrays import TINY
from bayesope.shift.priors import Priors
from bayesope.value.levels import LevelValues
from bayesope.value.resampling import normals

FEWEST_PERIODS = 4
_SCALE_SCORES = np.linspace(-3.5, 4.5, 49)
_LASTING = np.array([1.0, 0.5, 0.1, 0.0])  # parts of the drift's variance that stay
_LASTING_PRIOR = np.array([0.4, 0.25, 0.2, 0.15])
_WIDEST_LIFT = 1.5  # a lift's drift over a value's, in the prior, however large the weights


@dataclass(frozen=True)
class Forecast:
    change: np.ndarray  # (draw, policy) from the log's average to the coming period
    scale: np.ndarray  # (draw,) of the baseline's drift in one period, over `spread`


def forecast(
    periods: LevelValues,
    at: np.ndarray,
    steps: int,
    pooled: np.ndarray,
    allowed: np.ndarray,
    baseline: int,
    spread: float,
    priors: Priors,
    draws: int,
    rng: np.random.Generator,
) -> Forecast:
    """`at` (period,) numbers the periods, and the coming one is `steps` after the last.

    The change leaves out doubt that the draws have already: the noise of an average with the
    weights `pooled` (period, policy), and drift with the covariance `allowed` (policy, policy).
    """
    size = periods.value.shape[1]
    level = np.eye(size)[baseline]
    slope, slope_error = _slopes(periods, baseline)
    # Row p is the part of p's lift that the baseline's value does not carry along.
    contrasts = np.eye(size) - np.outer(1 + slope, level)
    contrasts[baseline] = level
    series, noise = periods.residual @ contrasts.T, periods.variance(contrasts) + TINY
    typical = contrasts @ np.einsum("t,tpq->pq", periods.share**2, periods.covariance) @ contrasts.T
    length = np.sqrt(typical.diagonal().clip(TINY))
    reach = spread * np.minimum(length / length[baseline], _WIDEST_LIFT)

    sizes = priors.history_drift * np.exp(priors.drift_spread * _SCALE_SCORES)
    total = (np.repeat(sizes, len(_LASTING))[:, None] * reach) ** 2  # (grid, series)
    lasting = np.tile(_LASTING, len(sizes))[:, None] * total
    mean, variance, fit = _filtered(series, noise, at, lasting, total - lasting)
    prior = (np.log(_LASTING_PRIOR) - _SCALE_SCORES[:, None] ** 2 / 2).reshape(-1, 1)
    chance = special.softmax(fit + prior, axis=0).cumsum(0)

    known = (pooled**2 * noise).sum(0) + np.einsum("cp,pq,cq->c", contrasts, allowed, contrasts)
    doubt = np.sqrt((variance + (steps - 1) * lasting + total - known).clip(0))
    correlation = typical / np.outer(length, length)
    correlation[baseline] = correlation[:, baseline] = level
    which, normal = normals(correlation, (2, draws), rng).swapaxes(0, 1)
    chosen = np.stack([*map(np.searchsorted, chance[:-1].T, special.ndtr(which))], axis=1)
    drawn = np.take_along_axis(mean, chosen, 0) + np.take_along_axis(doubt, chosen, 0) * normal.T
    values = drawn + np.outer(drawn[:, baseline], (1 + slope) * (1 - level))
    moved = drawn[:, baseline] - periods.share @ series[:, baseline]
    values += np.outer(moved * rng.standard_normal(draws), slope_error)
    average = (pooled * periods.residual).sum(0)
    return Forecast(values - average, sizes[chosen[:, baseline] // len(_LASTING)])


def _filtered(
    series: np.ndarray, noise: np.ndarray, at: np.ndarray, lasting: np.ndarray, passing: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each (grid, series): the last period's level, its variance, and the log likelihood."""
    mean, variance, fit = series[0] + 0 * lasting, noise[0] + passing, 0 * lasting
    for seen, seen_noise, gap in zip(series[1:], noise[1:], np.diff(at), strict=True):
        variance = variance + gap * lasting
        surprise, total = seen - mean, variance + seen_noise + passing
        fit -= (surprise**2 / total + np.log(total)) / 2
        mean, variance = mean + variance / total * surprise, variance * (1 - variance / total)
    return mean, variance, fit


def _slopes(periods: LevelValues, baseline: int) -> tuple[np.ndarray, np.ndarray]:
    """(policy,) how far each lift moves with the baseline's value, and the standard error.

    It is the slope of their sampling noise, unless their steps between periods call for another.
    """
    with_level = periods.covariance[:, baseline]
    level_noise = with_level[:, baseline] + TINY
    of_noise = periods.share**2 @ with_level / (periods.share**2 @ level_noise) - 1
    steps = np.diff(periods.residual, axis=0)
    level = steps[:, baseline]
    weight = 1 / (level_noise[1:] + level_noise[:-1] + np.mean(level**2))
    left, information = steps - np.outer(level, 1 + of_noise), weight @ level**2 + TINY
    further = (weight * level) @ left / information
    variance = weight @ (left - np.outer(level, further)) ** 2 / (len(level) - 1) / information
    believed = (1 - variance / (further**2 + TINY)).clip(0)
    return of_noise + believed * further, np.sqrt(believed * variance)
