"""One regression of each policy's reward on the blocks, the joint strata and the scores.

The blocks' and strata's effects centre the residuals. Read at the target's means, the strata's and
scores' effects give what the weights left of the change in traffic.
"""

from dataclasses import dataclass

import numpy as np

from bayesope.cells.statistics import WEIGHT, RewardSums
from bayesope.cells.strata import Scores, Strata, Target
from bayesope.sampling.arrays import TINY, summing
from bayesope.shift.draws import ShiftDraws, mean_in_target
from bayesope.value.pooling import effects
from bayesope.value.resampling import Noise, normals, resampled_units
from bayesope.value.residuals import paired, residuals
from bayesope.value.weights import Weights


@dataclass(frozen=True)
class Regression:
    offset: np.ndarray  # (entry, 1) the log's mean reward there, less that of its likeliest intent
    guess: np.ndarray  # (entry, policy) by the entry's traffic, without its block's effect
    change: np.ndarray | float = 0.0  # (policy,) from the weighted log to the target
    raked: np.ndarray | float = 0.0  # and from the log to the weighted log
    covariance: np.ndarray | None = None  # (policy, policy) of `change`, from the slopes' noise
    explained: np.ndarray | float = 0.0  # (policy,) by the scores, of a row's variance
    of_target: np.ndarray | None = None  # (entry of the target, policy) its mean effect
    slopes: np.ndarray | None = None  # (score, policy)


def regress(
    strata: Strata,
    sums: RewardSums,
    weights: Weights,
    fitted: np.ndarray,
    shift: ShiftDraws,
    baseline: int,
) -> Regression:
    """`fitted` (entry, policy) is what the entry's cell explains."""
    rows, size, plain = strata.rows[:, None], len(fitted), weights.unraked[:, None]
    if not (weights.block.any() or weights.factors or strata.scores):
        return Regression(np.zeros((size, 1)), fitted)

    def fit(totals: np.ndarray, exposure: np.ndarray) -> list[np.ndarray]:
        """By entry: the cell's and the block's effects; and the strata's, in the target too."""
        codes = [strata.cell, weights.block, *(each[:size] for each in weights.factors)]
        cell, block, *rest = effects(plain * totals, plain * exposure, codes)
        of_strata = np.zeros((len(weights.given), totals.shape[1]))
        for effect, code in zip(rest, weights.factors, strict=True):
            of_strata += np.pad(effect, [(0, code.max() + 1 - len(effect)), (0, 0)])[code]
        return [cell[strata.cell], block[weights.block], of_strata]

    cell, block, effect = fit(residuals(sums, 1.0, fitted).total(), sums.totals[..., WEIGHT])
    offset, mass = (block + effect[:size])[:, :1], weights.of_policy[:, [baseline]] * rows
    offset = offset - _means(offset, mass, weights.intent)
    guess, target = fitted + cell + effect[:size], strata.target
    if target is None:
        return Regression(offset, guess)

    slopes, covariance, explained, today = None, None, np.zeros(1), weights.today
    mass = today[:, [baseline]] * rows
    compared = np.isin(weights.given[:size], weights.given[size:])[:, None]
    gap = np.r_[-mass * compared, weights.target_share[:, None]][:, 0]
    if (scores := strata.scores) and target.scores:
        mean = np.r_[scores.totals / rows, target.scores.totals / target.rows[:, None]]
        centre = mass[:, 0] @ mean[:size]
        of_cell, of_block, of_strata = fit(scores.totals - rows * centre, rows)
        expected, left = centre + of_cell + of_block + of_strata[:size], mean - centre - of_strata
        whitening = _whitening(scores, expected, rows, today[:, baseline])
        score = residuals(sums, today, guess + block)
        assert sums.scored is not None
        across = [score.total(each).sum(0) for each in np.moveaxis(sums.scored, -1, 0)]
        strength = whitening.T @ (across - expected.T @ score.total())
        noise = Noise(
            paired(sums, today, guess + block, baseline), np.zeros(size, int), 1
        ).covariance()
        slopes, covariance = whitening @ strength, noise * np.sum((gap @ left @ whitening) ** 2)
        explained = ((strength**2).sum(0) - len(strength) * noise.diagonal()).clip(0)
        guess, effect = guess + (left[:size] - of_cell) @ slopes, effect + left @ slopes
    change = gap @ effect - _through_intents(strata, shift, mass[:, 0], effect[:size])
    raked = (mass - weights.growth[:, None] * plain * rows)[:, 0] @ effect[:size]
    return Regression(offset, guess, change, raked, covariance, explained, effect[size:], slopes)


def target_noise(
    target: Target, weights: Weights, regression: Regression, draws: int, seed: list[int]
) -> np.ndarray:
    """(draw, policy): the target is a sample too, of rows or of units."""
    assert regression.of_target is not None
    share, given = weights.target_share[:, None], weights.given[-len(target.rows) :]
    totals = share * (regression.of_target - _means(regression.of_target, share, given))
    if target.bucket is not None:
        bucket = np.unique(target.bucket, return_inverse=True)[1]
        by_bucket = summing(bucket, bucket.max() + 1) @ totals
        return np.asarray(resampled_units(len(by_bucket), draws, seed).T @ by_bucket)
    one_over_rows = target.squared_rows / target.rows**2
    covariance = totals.T * one_over_rows @ totals
    if (scores := target.scores) and regression.slopes is not None:
        mean, rows = scores.totals / target.rows[:, None], target.rows[:, None]
        within = _moments(scores, mean, rows, share[:, 0] ** 2 * one_over_rows / target.rows)
        covariance += regression.slopes.T @ within @ regression.slopes
    return normals(covariance, (draws,), np.random.default_rng(seed)).T


def _means(values: np.ndarray, mass: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each entry's group's."""
    by_group = summing(group, group.max() + 1)
    return np.asarray((by_group @ (mass * values) / (by_group @ mass + TINY))[group])


def _moments(
    scores: Scores, centre: np.ndarray, rows: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """(score, score) the weighted sum over rows of (z - centre)(z - centre)."""
    across = centre.T * weight @ (scores.totals - rows * centre / 2)
    return np.asarray(np.tensordot(weight, scores.products, 1) - across - across.T)


def _whitening(
    scores: Scores, centre: np.ndarray, rows: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """(score, direction): the directions in which scores vary around `centre`, at variance 1."""
    size = np.sqrt(np.tensordot(weight, scores.products, 1).diagonal()) + TINY
    within = _moments(scores, scores.totals / rows, rows, weight)
    apart = scores.totals / rows - centre
    values, vectors = np.linalg.eigh(
        (within + apart.T * (weight * rows[:, 0]) @ apart) / np.outer(size, size)
    )
    # A score that the strata all but fix, as a predicted value may be, is left to them.
    real = np.einsum("sd,st,td->d", vectors, within / np.outer(size, size), vectors) > 1e-3 * values
    varying = real & (values > max(1e-10, 1e-6 * values.max()))
    return np.asarray(vectors[:, varying] / np.sqrt(values[varying]) / size[:, None])


def _through_intents(
    strata: Strata, shift: ShiftDraws, mass: np.ndarray, effect: np.ndarray
) -> np.ndarray:
    """(policy,) the change in `effect` that the intents' shift inside the cells already counts."""
    before, after = shift.mean_intent_given_cell, mean_in_target(shift)
    by_cell = summing(strata.cell, len(before))
    rows, totals = by_cell @ strata.rows, by_cell @ (strata.rows[:, None] * effect)
    centred = totals - np.outer(rows, totals.sum(0) / rows.sum())
    gram = before.T * rows @ before + rows.sum() / strata.rewards.rows.sum() * np.eye(
        before.shape[1]
    )
    return np.asarray(by_cell @ mass @ (after - before) @ np.linalg.solve(gram, before.T @ centred))
