"""The doubly robust estimate: a guess at the reward, plus the weighted residuals w (r - guess)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesope.arrays import TINY, summing
from bayesope.cells.sums import group_codes
from bayesope.statistics import (
    CONTROL,
    EXPECTED,
    GRADES,
    REALISED,
    WEIGHT,
    WEIGHTED_REWARD,
    RewardSums,
)
from bayesope.value.pooling import PRIOR_ROWS, pooled
from bayesope.value.resampling import OWN, Factor, Noise, Score
from bayesope.value.support import coverage

_PRIOR_GRADES = 50
_EVENTS_FOR_HALF = 30  # effective rewards at which half of a fitted control is used


def residuals(sums: RewardSums, weights: Factor, guess: Factor, policy: int = OWN) -> Score:
    """weights x w (r - guess), with that policy's w."""
    return Score.of(sums, {WEIGHTED_REWARD: weights, WEIGHT: -weights * guess}, policy)


def paired(sums: RewardSums, weights: np.ndarray, guess: np.ndarray, baseline: int) -> Score:
    """a_p e_p + (a_b - a_p) e_b, with e = w (r - guess), a the weights and b the baseline.

    So the lift over b is the sum of a_p (e_p - e_b), in which a row meets only itself.
    """
    rest = residuals(sums, weights[:, [baseline]] - weights, guess[:, [baseline]], baseline)
    return residuals(sums, weights, guess) + rest


def own_part(sums: RewardSums, leverage: np.ndarray, guess: np.ndarray) -> Score:
    """h (w - 1) (r - guess), where the leverage h is a row's share in its own guess.

    A fitted residual is (1 - h) times the left-out one, which would shrink the lift by as much.
    """
    if sums.own_rewards:  # then w - 1 is 0 in an eval set, though the rewards differ
        leverage = leverage * (sums.totals[..., WEIGHT] != sums.totals[:, :1, WEIGHT]).any(0)
    return residuals(sums, leverage, guess[:, :1]) - residuals(sums, leverage, guess[:, :1], 0)


def controls(sums: RewardSums, weights: Factor, guess: np.ndarray, is_fitted: bool) -> Score:
    """Scores with mean 0 that take noise out: the user's reward model, and w - 1.

    The amount that minimises the variance of a score e is -Cov(control, e) / Var(control) (Owen,
    "Monte Carlo theory, methods and examples", section 8.9). Each gets the median of the value's
    best amount, the lift's and 0, so that neither widens; with fitted propensities, the value's.
    """
    excess = Score.of(sums, {WEIGHT: weights}) - Score.of(sums, {WEIGHT: weights}, 0)
    offered = [excess * (guess - sums.reward_range[0])]
    if sums.predicted_value is not None:
        given = ~np.isnan(sums.predicted_value).any(0)
        offered.insert(0, (Score.of(sums, {CONTROL: weights}) + excess * guess) * given)
    value, logged = residuals(sums, weights, guess), residuals(sums, weights, guess[:, :1], 0)
    found, ridge = Score(sums, {}), 1e-9 * value.squares().sum(0) + TINY
    for control in offered:
        size = control.squares().sum(0) + ridge
        for_value = -control.products(value + found).sum(0) / size
        for_lift = for_value + control.products(logged).sum(0) / size * (not is_fitted)
        found += control * np.median([for_value, for_lift, 0 * size], axis=0)
    # Fitted to a few rewards, a control would hide their noise and not remove it.
    rewarded = events(sums, weights, np.zeros(len(guess), int))[0]
    return found * (rewarded / (rewarded + _EVENTS_FOR_HALF))


def grading_excess(sums: RewardSums, weights: Factor, by_level: Any, members: Any) -> np.ndarray:
    """(level, policy) what to add to a sum of squared residuals that rests on few grades.

    What grading was expected to add counts by 50 / (grades + 50), in place of what
    it did add. So a level without grades has the doubt of the judge's error, and is not exact.
    Both matrices are (level, entry): the first adds up squares, and `members` counts rows.
    """
    if sums.graded is None:
        return np.zeros((by_level.shape[0], sums.totals.shape[1]))
    gap = by_level @ (weights**2 * (sums.graded[..., EXPECTED] - sums.graded[..., REALISED]))
    return pooled(0 * gap, gap, members @ sums.graded[..., GRADES], _PRIOR_GRADES)


def events(sums: RewardSums, weights: Factor, level: np.ndarray) -> np.ndarray:
    """(level, policy) effective rows whose reward is away from the nearer end of the range."""
    ends = (residuals(sums, weights, end) for end in sums.reward_range)
    return np.asarray(np.min([effective_rows(each, level) for each in ends], axis=0))


def effective_rows(score: Score, level: np.ndarray) -> np.ndarray:
    """(level, policy) Kish's: the sum squared over the sum of squares."""
    by_level = summing(level, level.max() + 1)
    return np.asarray((by_level @ score.total()) ** 2 / (by_level @ score.squares() + 1e-300))


def overall_means(sums: RewardSums, weights: Factor = 1.0) -> np.ndarray:
    """(entry, policy): each policy's self-normalised mean, as a guess for every entry."""
    weight, reward = ((weights * sums.totals[..., term]).sum(0) for term in range(2))
    means = np.where(weight > 0, reward / (weight + TINY), reward[0] / (weight[0] + TINY))
    return np.broadcast_to(means, sums.totals.shape[:2])


@dataclass(frozen=True)
class LevelValues:
    """Each is (level, policy), in the reward's units. Lifts are over the baseline."""

    value: np.ndarray
    residual: np.ndarray  # the part of the value that the guess does not foresee
    noise: np.ndarray  # its variance
    lift_noise: np.ndarray
    share: np.ndarray  # of the weights
    baseline: int

    @property
    def lift(self) -> np.ndarray:
        return self.value - self.value[:, [self.baseline]]


def level_values(
    sums: RewardSums, weights: Factor, guess: np.ndarray, level: np.ndarray, baseline: int = 0
) -> LevelValues:
    """In each level, mean(guess) + offset + mean(w (r - guess - offset)), with its variance.

    The offset is the logger's own mean residual there, pooled towards 0.
    """
    by_level, rows = summing(level, level.max() + 1), sums.totals[:, :1, WEIGHT]
    weights = np.broadcast_to(weights, guess.shape)
    size = by_level @ (weights * rows)
    weights = weights / np.where(size > 0, size, 1)[level]
    common, of_baseline = weights[:, [baseline]], guess[:, [baseline]]
    worth, _, unexplored = coverage(sums, weights, level)
    worth = worth[:, [baseline]]
    offset = pooled((by_level @ residuals(sums, common, guess).total())[:, :1], 0.0, worth)
    score = paired(sums, weights, guess + offset[level], baseline)
    score += own_part(sums, weights / (worth + PRIOR_ROWS)[level], guess + offset[level])
    own = by_level @ score.total()
    foreseen = by_level @ (rows * (common * of_baseline + weights * (guess - of_baseline)))
    weight = Score.of(sums, {WEIGHT: weights})
    score -= Score.of(sums, {WEIGHT: weights * own[level]}, 0)
    freedom = np.minimum(worth, _buckets(sums, level))
    rewarded = np.minimum(events(sums, weights, level), freedom - 1).clip(0)

    def variance(score: Score, design: Score, rewarded: np.ndarray) -> np.ndarray:
        """A level with few rewards borrows the others' variance for a unit of weight."""
        seen = Noise(score, level, len(size)).by_group() * freedom / np.maximum(freedom - 1, 1)
        expected, counts = by_level @ design.squares(), (freedom - 1).clip(1e-3) * worth
        expected *= (counts * seen).sum(0) / ((counts * expected).sum(0) + 1e-300)
        return np.maximum(seen, pooled(seen, expected, rewarded))

    unknown = (unexplored * np.ptp(sums.reward_range) / 2) ** 2  # that traffic may earn anything
    ungraded = grading_excess(sums, weights, by_level, by_level).clip(0)
    noise = variance(score, weight, rewarded) + unknown + ungraded
    score -= score.of_policy(baseline)
    weight = weight if sums.own_rewards else weight - weight.of_policy(baseline)
    lift_noise = variance(score, weight, np.minimum(rewarded, rewarded[:, [baseline]]))
    lift_noise += np.abs(unknown - unknown[:, [baseline]])
    lift_noise += (ungraded + ungraded[:, [baseline]]) * (np.arange(guess.shape[1]) != baseline)
    share = size / (size.sum(0) + TINY)
    return LevelValues(foreseen + offset + own, offset + own, noise, lift_noise, share, baseline)


def _buckets(sums: RewardSums, level: np.ndarray) -> np.ndarray | float:
    if (units := sums.units) is None:
        return np.inf
    first, _ = group_codes([level[units.cell], units.bucket], len(units.cell))
    return np.bincount(level[units.cell][first], minlength=level.max() + 1)[:, None]
