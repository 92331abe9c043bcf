"""A ratio of means: its two parts are valued as any metric is, and divided in every draw.

Near the ratio R and the mean denominator D, a row with reward r and denominator k counts as
R + (r - R k) / D. That is the first part: it holds the covariance of r and k (the delta method).
"""

from dataclasses import replace

import numpy as np

from bayesope.arrays import TINY, summing
from bayesope.cells.strata import Strata
from bayesope.problems import InputError
from bayesope.statistics import WEIGHT, RewardSums
from bayesope.value.draws import Valuation, ValueDraws
from bayesope.value.pooling import pooled
from bayesope.value.resampling import Factor, Score
from bayesope.value.residuals import LevelValues, level_values, overall_means, residuals

_NO_ROWS = 1e-12  # a mean weight, below which a policy starts from the log's means
_LEAST_DENOMINATOR = 1e-6  # of its mean, in any intent


def own_values(strata: Strata, weights: Factor, level: np.ndarray, baseline: int) -> LevelValues:
    """The reward, or its ratio, from each level's own rows; NaN where they cannot give it."""
    sums, known = strata.rewards, np.ones((1, 1), bool)
    if strata.per:
        sums = linearised(strata, *(each[level] for each in ratio_means(strata, weights, level)))
        known = np.bincount(level, strata.metric(strata.per).totals[:, 0, 1])[:, None] > 0
    found = level_values(sums, weights, overall_means(sums, weights), level, baseline)
    return replace(found, value=np.where(known & (found.share > 0), found.value, np.nan))


def ratio_means(
    strata: Strata, weights: Factor, level: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """R and D, each (level, policy). One row's worth of the overall means is added."""
    by_level, means = summing(level, level.max() + 1), []
    for sums in (strata.rewards, strata.metric(str(strata.per))):
        weight, total = (by_level @ (weights * sums.totals[..., term]) for term in range(2))
        overall, row = total.sum(0) / (weight.sum(0) + TINY), weight.sum(0) / sums.rows.sum()
        overall = np.where(row > _NO_ROWS * row[0], overall, overall[0])
        means.append(
            pooled(total / (weight + TINY), overall, weight, row + _NO_ROWS * row[0] + TINY)
        )
    if not (positive := means[1].max(0) > 0).all():
        name = (None, *sums.policies)[positive.argmin()]
        rows = f"that {name!r} could have made" if name else "of the log"
        raise InputError(
            f"--per {strata.per} is 0 on every row {rows}, so the ratio has a zero denominator. "
            "Choose another column, or leave that candidate out with --policies."
        )
    return means[0] / means[1], means[1]


def as_ratio(
    linear: Valuation, per: ValueDraws, ratio: np.ndarray, mean: np.ndarray, lowest: float
) -> Valuation:
    """From the two parts' draws. `ratio` and `mean` are (policy, 1)."""
    today = np.maximum(per.intent_value, _LEAST_DENOMINATOR * mean)

    def divided(draws: ValueDraws) -> ValueDraws:
        value, on_log = (
            None if x is None else np.maximum(ratio + mean * (x - ratio) / today, lowest)
            for x in (draws.intent_value, draws.log_intent_value)
        )
        assert value is not None
        return replace(draws, intent_value=value, log_intent_value=on_log, intent_per=today)

    target = linear.target and replace(linear.target, drifted=divided(linear.target.drifted))
    return replace(linear, draws=divided(linear.draws), target=target)


def linearised(strata: Strata, ratio: np.ndarray, mean: np.ndarray) -> RewardSums:
    """R and D broadcast to (entry, policy)."""
    rewards, per = strata.rewards, strata.metric(str(strata.per))
    ratio, mean = (np.broadcast_to(each, rewards.totals.shape[:2]) for each in (ratio, mean))
    slope = np.stack([ratio, 1 / mean, -ratio / mean], axis=-1)  # on the terms w, w r and w k
    mixing = np.stack([np.broadcast_to([1.0, 0, 0], slope.shape), slope], axis=-2)

    def totals(first: np.ndarray, second: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        terms = np.concatenate([first[:, :, :2], second[:, :, 1:2]], axis=2)
        return np.asarray(np.einsum("epij,epj...->epi...", mixing, terms))

    table = np.zeros((*per.products.shape[:2], 3, 3))
    table[..., :2, :2], table[..., ::2, ::2] = rewards.products[..., :2, :2], per.products
    table[..., [2, 1], [1, 2]] = strata.per_products
    scored = None
    if rewards.scored is not None and per.scored is not None:
        scored = totals(rewards.scored, per.scored, mixing)
    (first, second), units = rewards.pairs.T, rewards.units
    if units and per.units:
        units = replace(units, totals=totals(units.totals, per.units.totals, mixing[units.cell]))
    found = replace(
        rewards,
        totals=totals(rewards.totals, per.totals, mixing),
        products=mixing[:, first] @ table @ mixing[:, second].swapaxes(-1, -2),
        predicted_value=None,
        units=units,
        scored=scored,
        graded=None if rewards.graded is None else rewards.graded / mean[..., None] ** [0, 2, 2],
    )
    # No sum holds the extremes, so the tails are taken to be as long as those of r and of k.
    squares = residuals(found, 1.0, ratio).squares()
    weights = Score.of(found, {WEIGHT: 1.0}).squares()
    spread = np.sqrt(squares.sum(0) / (weights.sum(0) + TINY)).max() + 1e-3 * np.abs(ratio).max()
    limits = ratio.min() - spread * _tail(per), ratio.max() + spread * _tail(rewards) + TINY
    return replace(found, reward_range=(float(limits[0]), float(limits[1])))


def _tail(sums: RewardSums) -> float:
    """Standard deviations from the log's mean to the further end of its range; at least 3."""
    rows, total = sums.totals[:, 0, :2].sum(0)
    squares = residuals(sums, 1.0, total / rows).squares()
    deviation = np.sqrt(squares[:, 0].sum() / sums.products[:, 0, WEIGHT, WEIGHT].sum())
    reach = np.abs(np.array(sums.reward_range) - total / rows).max()
    return float(
        max(3.0, min(reach / (deviation + TINY), np.sqrt(sums.rows.sum()) * (deviation > 0)))
    )
