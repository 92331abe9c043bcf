"""Noise on a Beta scale, since a normal interval fails for rare clicks and can leave the range.

With 0/1 rewards, equal weights and one intent, the draws are the Jeffreys posterior,
Beta(clicks + 1/2, misses + 1/2). Without rows they are Beta(1/2, 1/2).
"""

import numpy as np
from scipy import special

from bayesope.arrays import TINY

_JEFFREYS = 0.5
_MOST_SHIFT = 0.25  # standard errors by which an intent may move to offset others' priors
_KNOTS = np.linspace(-4.5, 4.5, 37)  # normal scores at which quantiles are worked out


def beta_shapes(
    mean: np.ndarray, variance: np.ndarray, rows: np.ndarray, mixes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The two shapes, from each (intent, policy)'s mean m, its variance and its effective rows n.

    The prior pulls an intent's mean by (m n + 1/2) / (n + 1) - m. Over many intents those pulls
    could add up to a bias in the values of the `mixes` (mix, intent), whose last is the target. So
    each intent may move back by a quarter of its standard error, and if the net pull still passes
    the largest single one, every prior is scaled down until it does not.
    """
    known = rows / (rows + 1)

    def pulled(prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        high, low = _shapes(mean, variance, rows, prior)
        return high, low, mixes[..., None] * known * (high / (high + low) - mean)

    pulls = pulled(np.full(mean.shape, _JEFFREYS))[2]
    sizes, net = np.abs(pulls) + TINY, np.abs(pulls.sum(1)) + TINY
    slack = _MOST_SHIFT * known * np.minimum(np.sqrt(variance), np.minimum(mean, 1 - mean))
    parts = sizes / net[:, None]
    kept = np.maximum(parts.max(0), parts.max(1).min(0)) + (mixes @ slack / net).min(0)
    high, low, pulls = pulled(_JEFFREYS * (1 - known * (1 - kept.clip(max=1))))
    left, allowed = pulls[-1].sum(0), sizes[-1].max(0)
    excess = (left - left.clip(-allowed, allowed)) / (mixes[-1] @ slack + TINY)
    moved = np.clip(excess.clip(-1, 1) * slack * (high + low), -low / 2, high / 2)
    return high - moved, low + moved


def rows_at_an_end(mean: np.ndarray, variance: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Where grades are all alike, the ungraded rows must not outweigh the prior.

    Within a standard error of an end, rows count as the n trials without a miss whose Jeffreys
    posterior has that variance, about 1 / (2 n^2).
    """
    is_near = (mean * (1 - mean)) ** 2 < variance
    return np.where(is_near, np.minimum(rows, np.sqrt(_JEFFREYS / (variance + TINY))), rows)


def beta_variance(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    total = high + low
    return np.asarray(high * low / (total**2 * (total + 1)))


def beta_draws(high: np.ndarray, low: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Quantiles at the normal scores (intent, policy, draw), which keeps their dependence."""
    knots = special.betaincinv(high[..., None], low[..., None], special.ndtr(_KNOTS))
    draws = np.empty(normal.shape)
    for index in np.ndindex(high.shape):
        draws[index] = np.interp(normal[index], _KNOTS, knots[index])
    return draws


def _shapes(
    mean: np.ndarray, variance: np.ndarray, rows: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Beta(m n + prior, (1 - m) n + prior), loosened to the variance that was seen.

    n is the number of 0/1 trials that would give that variance, m (1 - m) / variance: the effective
    sample size of Korn and Graubard (1998).
    """
    # Dispersion is the variance relative to that of 0/1 rewards. Sparse intents borrow it.
    seen, most = variance * rows**2, rows * mean * (1 - mean)
    overall = (seen.sum(0) + _JEFFREYS) / (most.sum(0) + _JEFFREYS)
    dispersion = (seen + _JEFFREYS * overall) / (most + _JEFFREYS)
    # However alike the rows were, the next one may lie at an end of the range.
    trials = np.minimum(rows / dispersion, rows * (rows + 1))
    # The prior is weighed against the rows even if they are worth fewer trials, as in mixed cells.
    evidence = np.maximum(trials, rows)
    high, low = mean * evidence + prior, (1 - mean) * evidence + prior

    # Half a click for each intent would inflate a rare rate. So intents also get the misses that
    # go with it at the overall rate, but never enough to move them by half a standard deviation.
    rate = ((mean * evidence).sum(0) + _JEFFREYS) / (evidence.sum(0) + 1)
    rare = np.minimum(rate, 1 - rate)
    pull = prior * evidence / np.sqrt(np.where(rate < 0.5, high, low))
    others = 1 - evidence / (evidence.sum(0) + TINY)
    misses = others * np.minimum(prior * (1 - 2 * rare) / rare, pull)
    loosened = (trials + 1) / (evidence + 1)
    return loosened * (high + misses * (rate >= 0.5)), loosened * (low + misses * (rate < 0.5))
