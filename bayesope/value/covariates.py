"""A regression, inside the cells, of each policy's reward on numbers that both tables hold.

What it explains of the drift inside the cells is then seen, and need not be allowed for.
"""

from dataclasses import dataclass

import numpy as np

from bayesope.cells.covariates import CovariateSums
from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, RewardSums
from bayesope.sampling.arrays import TINY
from bayesope.value import resampling
from bayesope.value.levels import overall_means
from bayesope.value.resampling import Score


@dataclass(frozen=True)
class Regression:
    change: np.ndarray  # (policy,) in the value, from the log's covariates to the target's
    covariance: np.ndarray  # (policy, policy) of that change
    explained: np.ndarray  # (policy,) of a row's variance, in squared units of the reward


def regress(covariates: CovariateSums, sums: RewardSums) -> Regression:
    logged, today = covariates.log_rows, covariates.target_rows
    mean = covariates.in_log / (logged[:, None] + TINY)
    within = covariates.gram - covariates.in_log.T @ mean
    size = np.sqrt(covariates.gram.diagonal()) + TINY
    values, vectors = np.linalg.eigh(within / np.outer(size, size))
    varying = values > max(1e-10, 1e-6 * values.max())
    whitening = vectors[:, varying] / np.sqrt(values[varying]) / size[:, None]

    guess = overall_means(sums, np.ones(len(logged)))
    residual = Score.of(sums, {WEIGHTED_REWARD: 1.0, WEIGHT: -guess})
    across = covariates.earned - guess[0, :, None] * covariates.weighted.sum(0)
    slopes = (across - residual.total(sums.totals).T @ mean) @ whitening
    whole, ones = np.zeros(len(logged), int), np.ones(len(logged))
    noise = resampling.group_covariance(sums, residual, whole, ones)[0] / logged.sum()
    # Slopes are believed as far as they stand out from their noise.
    strength = (slopes**2).sum(1)
    believed = (1 - varying.sum() * noise.diagonal() / (strength + TINY)).clip(0)
    slopes = believed[:, None] * slopes

    shared = logged > 0
    moved = (covariates.in_target - today[:, None] * mean)[shared].sum(0) / today.sum() @ whitening
    rows = logged.sum() * (1 - shared.sum() / sums.rows.sum()) + TINY
    of_target = slopes @ slopes.T / rows / covariates.target_worth
    of_slopes = np.sqrt(np.outer(believed, believed)) * noise * (moved @ moved)
    explained = believed * strength / rows * today[shared].sum() / today.sum()
    return Regression(slopes @ moved, of_target + of_slopes, explained)
