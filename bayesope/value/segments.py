"""Segments: their mix in the target, and their values, partly pooled."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesope.cells.breakdown import Levels
from bayesope.sampling.arrays import TINY
from bayesope.value.levels import LevelValues
from bayesope.value.resampling import normals

_ROUNDS = 20
_SPREADS = np.geomspace(0.01, 100, 41)  # between segments, over the prior's scale
# Student's t with about three degrees of freedom as a mix of normals: variances and their chances.
_WIDTHS, _WIDTH_PRIOR = np.array([0.6, 2.0, 10.0, 100.0]), np.array([0.55, 0.35, 0.09, 0.01])


def raked(
    factor: np.ndarray, rows: np.ndarray, cell: np.ndarray, columns: Sequence[Levels]
) -> np.ndarray:
    """(entry,) factors that give each column the target's mix, and leave the cells' as it is."""
    mass = factor * rows + TINY
    margins = [(cell, np.bincount(cell, mass))]
    for each in columns:
        wanted = np.array([each.in_target.get(name, 0.0) for name in each.names]) + TINY
        margins.append((each.code, wanted * mass.sum() / wanted.sum()))
    for code, wanted in margins * _ROUNDS:
        mass = mass * (wanted / (np.bincount(code, mass) + TINY))[code]
    return np.asarray(mass / rows)


def change_of_mix(
    before: LevelValues,
    after: LevelValues,
    rows: tuple[float, float],
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(draw, policy) from the log's mix of strata to the target's, given each table's `rows`."""

    def covariance(strata: LevelValues, rows: float) -> np.ndarray:
        apart = strata.residual - strata.share @ strata.residual
        between = (strata.share * apart.T) @ apart / rows
        return np.asarray(np.einsum("l,lpq->pq", strata.share**2, strata.covariance) + between)

    added = covariance(after, rows[1]) - covariance(before, rows[0])
    change = after.share @ after.value - before.share @ before.value
    return np.asarray(change + normals(added, (draws,), rng).T)


def partly_pooled(
    seen: np.ndarray, noise: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """(draw, segment), from each segment's own estimate and its variance.

    Segments vary around a common centre with heavy tails, so one that stands out is let go. Their
    spread's prior has the scale of their noise or of their differences, and a Cauchy tail. It
    vanishes at 0, since a few segments that happen to agree would else be pooled into one.
    """
    if len(seen) < 2 or not noise.max() > 0:
        return seen + np.sqrt(noise) * rng.standard_normal((draws, len(seen)))
    noise = noise + 1e-12 * noise.max()
    scale = np.sqrt(max(np.median(noise), np.median((seen - np.median(seen)) ** 2)))
    between = (scale * _SPREADS[:, None, None]) ** 2 * _WIDTHS  # (spread, 1, width)
    total, centre = noise[:, None] + between, np.full(len(_SPREADS), np.median(seen))
    for _ in range(8):  # EM for the centre at each spread
        misfit = (seen - centre[:, None])[..., None] ** 2 / total + np.log(total)
        fit = np.log(_WIDTH_PRIOR) - misfit / 2
        width_chance = special.softmax(fit, axis=-1)
        weight = (width_chance / total).sum(-1)
        centre = weight @ seen / weight.sum(1)
    prior = np.log(_SPREADS**3 / (1 + _SPREADS**2) ** 2)
    evidence = special.logsumexp(fit, axis=-1).sum(1) - np.log(weight.sum(1)) / 2
    spread = rng.choice(len(_SPREADS), draws, p=special.softmax(prior + evidence))
    uniform = rng.random((draws, len(seen), 1))
    width = (uniform > width_chance.cumsum(-1)[spread, :, :-1]).sum(-1)
    variance = np.take_along_axis(between[spread, 0], width, 1)
    middle = rng.normal(centre[spread], weight.sum(1)[spread] ** -0.5)[:, None]
    own = variance / (variance + noise)
    return np.asarray(rng.normal(middle + own * (seen - middle), np.sqrt(own * noise)))
