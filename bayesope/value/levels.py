"""Each policy's value at each level of a group, such as a period or a segment, and its noise."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, RewardSums, UnitSums
from bayesope.cells.sums import group_codes
from bayesope.sampling.arrays import TINY, summing
from bayesope.value import resampling
from bayesope.value.resampling import Score

_EVENTS_FOR_HALF = 20  # at which a level's own noise counts as much as the pooled
_ROWS_FOR_HALF = 20  # at which a guess is moved halfway to the level's own mean
_BY_CHANCE = 2.0  # standard errors by which a level's weights may fall short


@dataclass(frozen=True)
class LevelValues:
    """In the reward's units."""

    value: np.ndarray  # (level, policy)
    residual: np.ndarray  # (level, policy) the part of it that `fitted` does not foresee
    covariance: np.ndarray  # (level, policy, policy) of the sampling noise
    share: np.ndarray  # (level,) of the traffic

    def variance(self, contrasts: np.ndarray) -> np.ndarray:
        """(level, contrast), for contrasts (contrast, policy)."""
        return np.einsum("cp,lpq,cq->lc", contrasts, self.covariance, contrasts).clip(0)


def level_values(
    sums: RewardSums, level: np.ndarray, factor: np.ndarray, fitted: np.ndarray
) -> LevelValues:
    """The doubly robust estimate from each level's own entries, weighted by `factor` (entry,).

    `fitted` (entry, policy) is any guess at the mean reward. It is moved by the level's own mean.
    """
    by_level = summing(level, level.max() + 1).multiply(factor + TINY).tocsr()
    rows = sums.totals[:, 0, WEIGHT]
    size = (by_level @ rows)[:, None]

    def residuals(around: np.ndarray) -> Score:
        return Score.of(sums, {WEIGHTED_REWARD: 1.0, WEIGHT: -around})

    def mean(score: Score) -> np.ndarray:
        return np.asarray(by_level @ score.total(sums.totals) / size)

    squared = by_level.power(2)
    weight_squares = resampling.squares(sums, Score.of(sums, {WEIGHT: 1.0}))
    worth = size[:, 0] ** 2 / (squared @ weight_squares[:, 0])  # rows of equal weight
    own_part = 1 / (worth[:, None] + _ROWS_FOR_HALF)  # of each row, in the level's centre
    common = mean(residuals(fitted))[:, :1] * worth[:, None] * own_part
    score = residuals(fitted + common[level])
    own = mean(score)
    centred = score + Score.of(sums, {}, -own[level])
    noise = resampling.group_covariance(sums, centred, level, factor + TINY) / size[..., None] ** 2

    freedom = worth if sums.units is None else np.minimum(worth, _buckets(sums.units, level))
    pooled = np.einsum("l,lpq->pq", worth * freedom, noise) / max((freedom - 1).sum(), 1)
    trust = np.minimum(_events(sums, level), freedom - 1).clip(0)
    trust = (trust / (trust + _EVENTS_FOR_HALF))[:, None, None]
    unbiased = (freedom / np.maximum(freedom - 1, 1))[:, None, None]
    covariance = trust * unbiased * noise + (1 - trust) * pooled / worth[:, None, None]

    # Traffic that a level's rows do not explore may earn any reward.
    shortfall = Score.of(sums, {WEIGHT: -1.0}, 1.0)
    error = np.sqrt(squared @ resampling.squares(sums, shortfall)) / size
    typical = np.sqrt(weight_squares.sum(0) / weight_squares[:, 0].sum() / worth[:, None])
    unknown = (mean(shortfall) - _BY_CHANCE * np.maximum(error, typical)).clip(0)
    covariance += (unknown * np.ptp(sums.reward_range) / 2)[..., None] ** 2 * np.eye(own.shape[1])
    foreseen = by_level @ (rows[:, None] * fitted) / size
    # A row's part in its own centre takes that part from the lift, so it is put back.
    residual = common + own + own_part * (foreseen - foreseen[:, :1])
    return LevelValues(foreseen + residual, residual, covariance, size[:, 0] / size.sum())


def chance_if_alike(seen: np.ndarray, noise: np.ndarray, era: np.ndarray) -> float:
    """Of estimates that differ so much within each era, by Cochran's Q."""
    known = np.isfinite(seen) & (noise > 1e-12 * noise.max())
    seen, weight, era = seen[known], 1 / noise[known], era[known]
    freedom = len(seen) - len(set(era))
    if not freedom or np.ptp(seen) < 1e-12:
        return 1.0
    mean = np.bincount(era, weight * seen)[era] / np.bincount(era, weight)[era]
    return float(special.chdtrc(freedom, weight @ (seen - mean) ** 2))


def _buckets(units: UnitSums, level: np.ndarray) -> np.ndarray:
    first, _ = group_codes([level[units.cell], units.bucket], len(units.cell))
    return np.bincount(level[units.cell][first], minlength=level.max() + 1)


def _events(sums: RewardSums, level: np.ndarray) -> np.ndarray:
    """(level,) effective rewards away from either end, the more of seen and expected."""
    by_level, found = summing(level, level.max() + 1), []
    share = by_level @ sums.rows / sums.rows.sum()
    for end in sums.reward_range:
        distance = Score.of(sums, {WEIGHTED_REWARD: 1.0, WEIGHT: -end})
        total, squares = distance.total(sums.totals), resampling.squares(sums, distance)
        overall = total.sum(0) ** 2 / (squares.sum(0) + TINY)
        seen = (by_level @ total) ** 2 / (by_level @ squares + TINY)
        found.append(np.median(np.maximum(seen, np.outer(share, overall)), axis=1))
    return np.asarray(np.min(found, axis=0))


def merged(sums: RewardSums, cell: np.ndarray, size: int) -> RewardSums:
    """Entries added up into their cells."""
    by_cell = summing(cell, size)

    def added(values: np.ndarray) -> np.ndarray:
        return np.asarray(by_cell @ values.reshape(len(cell), -1)).reshape(size, *values.shape[1:])

    def largest(values: np.ndarray) -> np.ndarray:
        found = np.zeros((size, values.shape[1]))
        np.maximum.at(found, cell, values)
        return found

    return replace(
        sums,
        rows=added(sums.rows),
        totals=added(sums.totals),
        products=added(sums.products),
        largest_weight=largest(sums.largest_weight),
        largest_weighted_reward=largest(sums.largest_weighted_reward),
        predicted_value=None if sums.predicted_value is None else added(sums.predicted_value),
        units=sums.units and replace(sums.units, cell=cell[sums.units.cell]),
        departed=None if sums.departed is None else added(sums.departed),
    )


def overall_means(sums: RewardSums, factor: np.ndarray) -> np.ndarray:
    """(entry, policy): each policy's self-normalised mean, as a guess for every entry."""
    weight, reward = np.einsum("e,ept->tp", factor, sums.totals[..., :2])
    means = np.where(weight > 0, reward / (weight + TINY), reward[0] / (weight[0] + TINY))
    return np.broadcast_to(means, sums.totals.shape[:2])
