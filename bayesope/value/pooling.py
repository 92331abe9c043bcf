"""Partial pooling: a level's own estimate counts by variance between / (that + its own noise)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesope.arrays import summing
from bayesope.value.resampling import Factor

PRIOR_ROWS = 20  # at which a level's own rows count as much as the rest
_SWEEPS = 20
_SPREADS = np.geomspace(0.01, 100, 41)  # between segments, over the prior's scale
# Student's t with about three degrees of freedom as a mix of normals: variances and their chances.
_WIDTHS, _WIDTH_PRIOR = np.array([0.6, 2.0, 10.0, 100.0]), np.array([0.55, 0.35, 0.09, 0.01])


@dataclass(frozen=True)
class GridPosterior:
    chance: np.ndarray  # (point,)

    @classmethod
    def of(cls, log_prior: np.ndarray, seen: np.ndarray, variance: np.ndarray) -> "GridPosterior":
        """At each point, what was `seen` is independent and normal: (point, observation)."""
        return cls.weighing(log_prior + log_normal(seen, variance).sum(-1))

    @classmethod
    def weighing(cls, log_density: np.ndarray) -> "GridPosterior":
        return cls(special.softmax(log_density))

    def at(self, uniform: np.ndarray | float) -> np.ndarray:
        """The points at those quantiles, so that equal uniforms give like draws."""
        return np.asarray(np.searchsorted(self.chance.cumsum()[:-1], uniform))


def log_normal(seen: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log density about 0, less a constant."""
    return np.asarray(-(seen**2 / variance + np.log(variance)) / 2)


def pooled(
    own: np.ndarray, rest: Factor, rows: np.ndarray, prior: Factor = PRIOR_ROWS
) -> np.ndarray:
    """Precisions may stand in for the rows on both sides."""
    return np.asarray(rest + rows / (rows + prior) * (own - rest))


def effects(totals: np.ndarray, rows: np.ndarray, codes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each factor's part of totals / rows (entry, column): normal random effects, by backfitting.

    A factor may have further entries, which bear on nothing and get their level's effect.
    """
    by_level = [summing(code[: len(rows)], code.max() + 1) for code in codes]
    sizes = [each @ rows for each in by_level]
    found, left = [np.zeros((len(each), totals.shape[1])) for each in sizes], totals.copy()
    for at, size in [*enumerate(sizes)] * _SWEEPS:
        own = found[at] + by_level[at] @ left / np.where(size > 0, size, 1)
        earlier, found[at] = found[at], pooled(own, 0.0, size.clip(0))
        left -= rows * (found[at] - earlier)[codes[at][: len(rows)]]
    return [effect[code] for effect, code in zip(found, codes, strict=True)]


def pooled_draws(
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
        fit = np.log(_WIDTH_PRIOR) + log_normal((seen - centre[:, None])[..., None], total)
        width_chance = special.softmax(fit, axis=-1)
        weight = (width_chance / total).sum(-1)
        centre = weight @ seen / weight.sum(1)
    prior = np.log(_SPREADS**3 / (1 + _SPREADS**2) ** 2)
    evidence = special.logsumexp(fit, axis=-1).sum(1) - np.log(weight.sum(1)) / 2
    spread = GridPosterior.weighing(prior + evidence).at(rng.random(draws))
    width = (rng.random((draws, len(seen), 1)) > width_chance.cumsum(-1)[spread, :, :-1]).sum(-1)
    prior_precision = 1 / np.take_along_axis(between[spread, 0], width, 1)
    middle = rng.normal(centre[spread], weight.sum(1)[spread] ** -0.5)[:, None]
    mean = pooled(seen, middle, 1 / noise, prior_precision)
    return np.asarray(rng.normal(mean, (1 / noise + prior_precision) ** -0.5))
