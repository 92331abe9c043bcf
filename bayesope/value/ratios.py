"""A ratio of means, valued as the mean of one reward: the delta method, row by row.

Near the ratio R and the mean denominator D, a row with reward r and denominator k counts as
R + (r - R k) / D. The noise of that mean is the ratio's, with the covariance of r and k in it.
"""

from dataclasses import replace

import numpy as np

from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, RewardSums
from bayesope.sampling.arrays import TINY
from bayesope.value import resampling
from bayesope.value.resampling import Score


def linearised(
    rewards: RewardSums, per: RewardSums, across: np.ndarray, ratio: np.ndarray, mean: np.ndarray
) -> RewardSums:
    """`ratio` and `mean` (entry, policy) are R and D. `across` (entry, pair) sums w w r k."""
    slope = np.stack([ratio, 1 / mean, -ratio / mean], axis=-1)  # on the terms w, w r and w k
    mixing = np.stack([np.broadcast_to([1.0, 0, 0], slope.shape), slope], axis=-2)

    def totals(first: np.ndarray, second: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        terms = np.concatenate([first[..., :2], second[..., 1:2]], axis=-1)
        return np.asarray(np.einsum("epij,epj->epi", mixing, terms))

    table = np.zeros((*across.shape, 3, 3))
    table[..., :2, :2], table[..., ::2, ::2] = rewards.products[..., :2, :2], per.products
    table[..., 1, 2] = table[..., 2, 1] = across
    (first, second), units = rewards.pairs.T, rewards.units
    if units and per.units:
        units = replace(units, totals=totals(units.totals, per.units.totals, mixing[units.cell]))
    found = replace(
        rewards,
        totals=totals(rewards.totals, per.totals, mixing),
        products=mixing[:, first] @ table @ mixing[:, second].swapaxes(-1, -2),
        predicted_value=None,
        units=units,
    )
    # No sum holds the extremes, so the tails are taken to be as long as those of r and of k.
    squares = resampling.squares(found, Score.of(found, {WEIGHTED_REWARD: 1.0, WEIGHT: -ratio}))
    weights = resampling.squares(found, Score.of(found, {WEIGHT: 1.0}))
    spread = np.sqrt(squares.sum(0) / (weights.sum(0) + TINY)).max() + 1e-3 * np.abs(ratio).max()
    limits = ratio.min() - spread * _tail(per), ratio.max() + spread * _tail(rewards) + TINY
    return replace(found, reward_range=(float(limits[0]), float(limits[1])))


def _tail(sums: RewardSums) -> float:
    """Standard deviations from the log's mean to the further end of its range; at least 3."""
    rows, total = sums.totals[:, 0, :2].sum(0)
    squares = resampling.squares(sums, Score.of(sums, {WEIGHTED_REWARD: 1.0}, -total / rows))
    deviation = np.sqrt(squares[:, 0].sum() / sums.products[:, 0, WEIGHT, WEIGHT].sum())
    reach = np.abs(np.array(sums.reward_range) - total / rows).max()
    return float(
        max(3.0, min(reach / (deviation + TINY), np.sqrt(sums.rows.sum()) * (deviation > 0)))
    )
