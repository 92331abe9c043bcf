"""Traffic that the log did not explore.

Weights average 1 when the log covers all that a policy does. A shortfall is traffic whose reward
is unknown, because the log never took those actions or because their heavy rows did not turn up.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from bayesope.arrays import TINY, summing
from bayesope.statistics import WEIGHT, RewardSums
from bayesope.value.pooling import GridPosterior, pooled
from bayesope.value.resampling import Factor, Noise, Score

ALARM = 3.3  # standard errors: a two-sided chance of 1 in 1,000
_BY_CHANCE = 2.0  # and those by which a level's weights may fall short with no gap
_CHANCE_OF_GAP, _TYPICAL_GAP = 0.03, 0.15  # prior on a policy that leaves the log's support
_ROUNDING = 1e-3  # of a mean weight, from probabilities stored to four digits
_GRID = np.concatenate([[0], np.geomspace(1e-7, 1, 300)])
_MOST_ODDS = 20  # times the others', on actions that only chance kept out of the log


@dataclass(frozen=True)
class MeanWeight:
    """How far the mean weight falls short of 1, overall (policy,) and by (intent, policy)."""

    shortfall: np.ndarray
    error: np.ndarray
    intent_shortfall: np.ndarray
    intent_error: np.ndarray
    # The parts of the shortfalls that rows with propensity 1 show exactly:
    departed: np.ndarray
    intent_departed: np.ndarray

    @property
    def off(self) -> np.ndarray:
        """(policy,) whether the mean weight differs from 1 by more than chance allows."""
        by_chance = np.abs(self.shortfall) <= ALARM * self.error + _ROUNDING
        return np.asarray(~by_chance | (self.departed > _ROUNDING))

    @property
    def intent_short(self) -> np.ndarray:
        """(intent, policy), with a margin for the number of intents."""
        margin = np.sqrt(ALARM**2 + 2 * np.log(len(self.intent_error)))
        return np.asarray(self.intent_shortfall > margin * self.intent_error + _ROUNDING)

    @property
    def covered(self) -> np.ndarray:
        """(policy,)"""
        return np.asarray(~self.off & ~self.intent_short.any(0))


def mean_weight(
    sums: RewardSums, weights: np.ndarray, cell: np.ndarray, members: sparse.csr_array
) -> MeanWeight:
    """Entries count by `weights` (entry, policy). `members` (intent, cell) is P(intent | cell)."""
    loading = sparse.vstack([np.ones((1, members.shape[1])), members], format="csc")
    by_intent = loading @ summing(cell, members.shape[1])
    counted = Score.of(sums, {WEIGHT: weights}, 0)
    score, rows = counted - Score.of(sums, {WEIGHT: weights}), by_intent @ counted.total() + TINY
    shortfall, noise = by_intent @ score.total() / rows, Noise(score, cell, members.shape[1])
    variance = noise.variance(lambda _, at: loading[:, at].toarray()) / rows**2
    # An intent's few rows may all miss the heavy weights, so it borrows the overall variance.
    error = np.sqrt(np.maximum(variance, variance[0] * rows[0] / rows)) + 1e-6
    departed = by_intent @ (weights * (0 if sums.departed is None else sums.departed)) / rows
    return MeanWeight(shortfall[0], error[0], shortfall[1:], error[1:], departed[0], departed[1:])


def coverage(sums: RewardSums, weights: Factor, level: np.ndarray) -> list[np.ndarray]:
    """Each (level, policy): effective rows, the variance of w, and the shortfall beyond chance."""
    by_level, counted = summing(level, level.max() + 1), Score.of(sums, {WEIGHT: weights}, 0)
    missing = counted - Score.of(sums, {WEIGHT: weights})
    rows, squares = by_level @ counted.total() + TINY, by_level @ counted.squares() + TINY**2
    worth, spread = rows**2 / squares, by_level @ missing.squares() / squares
    error = np.sqrt(np.maximum(spread, np.average(spread, 0, worth)) / worth)
    return [worth, spread, (by_level @ missing.total() / rows - _BY_CHANCE * error).clip(0)]


def draw_unexplored(sums: RewardSums, weights: MeanWeight, normal: np.ndarray) -> np.ndarray:
    """(intent, policy, draw), from standard normal scores (policy, draw)."""
    heaviest_unseen = min(1 / (sums.smallest_propensity * sums.rows.sum()), 1.0)
    policies = zip(weights.shortfall - weights.departed, weights.error, normal, strict=True)
    overall = np.stack([_overall(gap, error, heaviest_unseen, x) for gap, error, x in policies])
    # The gap may sit in some intents: each moves to its own shortfall as far as its rows allow.
    error, known = weights.intent_error[..., None], weights.intent_departed[..., None]
    own = weights.intent_shortfall[..., None] - known + error * normal
    own = np.where(weights.intent_short[..., None], own, pooled(own, overall, overall**2, error**2))
    return np.asarray((known + own.clip(0)).clip(max=1))


def unexplored_reward(values: np.ndarray, covered: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Beside `values` (intent, policy, draw) in [0, 1], from normal scores (policy, draw).

    Half of the draws earn as the rest does, which leaves the estimate alone. An eighth earn the
    least that they could and an eighth the most, so that the interval reaches both.
    """
    reach = np.interp(special.ndtr(normal), [0.125, 0.25, 0.75, 0.875], [-1, 0, 0, 1])
    odds = _MOST_ODDS ** np.sign(reach)
    end = np.where(covered[:, None], odds * values / (1 + (odds - 1) * values), reach > 0)
    return np.asarray(values + np.abs(reach) * (end - values))


def _overall(shortfall: float, error: float, heaviest: float, normal: np.ndarray) -> np.ndarray:
    """The prior is half a row of the largest possible weight or, rarely, a real gap."""
    if abs(shortfall) + error < 1e-5:
        return np.zeros(len(normal))
    shortfall = max(shortfall, 0.0)
    near = np.clip(shortfall + error * np.linspace(-6, 6, 100), 0, 1)
    edges = np.unique(np.concatenate([_GRID, near]))
    unseen, gap = special.gammainc(0.5, edges / heaviest), -np.expm1(-edges / _TYPICAL_GAP)
    prior = np.diff((1 - _CHANCE_OF_GAP) * unseen + _CHANCE_OF_GAP * gap).clip(1e-300)
    points = (edges[1:] + edges[:-1]) / 2
    posterior = GridPosterior.of(np.log(prior), points[:, None] - shortfall, np.square(error))
    return np.asarray(points[posterior.at(special.ndtr(normal))])
