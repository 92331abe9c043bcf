"""One regression of each policy's reward on the blocks, the joint strata and the scores.

    E r = fitted(cell) + u(block) + v(stratum) + slopes . z

u and v are normal random effects, and centre the residuals. The target's mean of v + slopes . z,
less the weighted log's, is the change in traffic that the weights left: the generalised regression
estimator (Sarndal, Swensson and Wretman, 1992, chapter 6).
"""

import numpy as np

from bayesope.arrays import TINY, normals, summing
from bayesope.cells.strata import Scores, Target
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.shift.attribution import moved_inside_cells
from bayesope.statistics import WEIGHT, RewardSums
from bayesope.value.pooling import PRIOR_ROWS, effects
from bayesope.value.resampling import Noise, resampled_units
from bayesope.value.residuals import paired, residuals
from bayesope.value.weights import WeightedLog

_FURTHEST = 3.0  # of the log's standard deviations, for the target's root mean square


class Regression:
    """On top of `fitted` (entry, policy), which is what the entry's cell explains."""

    def __init__(self, table: WeightedLog, sums: RewardSums, fitted: np.ndarray) -> None:
        strata, weights, size = table.strata, table.weights, len(fitted)
        self._table, self._mass = table, weights.share[:size] * weights.raking
        self._block = strata.joint([PERIOD, LOGGER])
        self._plain = weights.of_policy[:, table.aim.baseline] / (weights.raking + TINY)
        totals, exposure = residuals(sums, 1.0, fitted).total(), sums.totals[..., WEIGHT]
        of_cell, of_block, self._effect = self._fit(totals, exposure)
        level = (of_block + self._effect[:size])[:, :1]  # of the log's own rewards
        self.offset = _centred(level, self._mass, weights.intent[:size])
        blocks, whole, finest, intents = (
            1 / (np.bincount(code[:size], self._plain * strata.rows)[code[:size]] + PRIOR_ROWS)
            for code in (
                self._block,
                0 * self._block,
                [weights.intent, *weights.margins][-1],
                weights.intent,
            )
        )
        # (entry, 1) d offset / d r for a row's own reward: the hat matrix's diagonal
        self.leverage = (
            self._plain * strata.rows / sums.rows * (blocks - whole + finest - intents)
        )[:, None]
        self.guess = fitted + of_cell + self._effect[:size]  # without the block's effect
        self.explained = np.zeros(fitted.shape[1])  # by the scores, of a row's variance
        self.doubt = np.outer(self.explained, self.explained)  # of the change, from their slopes
        # From the log's entries to the target's, within the intents that both have:
        compared = np.isin(weights.intent[:size], weights.intent[size:])
        self._step = np.r_[-self._mass * compared, weights.share[size:]]
        if strata.scores and strata.target and strata.target.scores:
            self._add_scores(sums, strata.scores, strata.target, of_block)
        # (policy,) how far raking moved the value
        self.raked = (self._mass - weights.share[:size]) @ self._effect[:size]

    def change(self) -> np.ndarray:
        """(policy,) from the weighted log to the target, less what the intents' shift counts."""
        strata, shift = self._table.strata, self._table.shift
        by_cell = summing(strata.cell, len(shift.mean_intent_given_cell))
        rows = strata.rows * strata.rewards.rows.sum() / strata.rows.sum()
        totals = by_cell @ (rows[:, None] * self._effect[: len(rows)])
        counted = by_cell @ self._mass @ moved_inside_cells(shift, by_cell @ rows, totals)
        return np.asarray(self._step @ self._effect - counted)

    def target_noise(self, target: Target, draws: int) -> np.ndarray:
        """(draw, policy): the target is a sample too, of rows or of units."""
        weights, own = self._table.weights, slice(len(self._mass), None)
        seed = [*self._table.seed, 1]
        share = weights.share[own]
        totals = share[:, None] * _centred(self._effect[own], share, weights.intent[own])
        if target.bucket is not None:
            bucket = np.unique(target.bucket, return_inverse=True)[1]
            by_bucket = summing(bucket, bucket.max() + 1) @ totals
            return np.asarray(resampled_units(len(by_bucket), draws, seed).T @ by_bucket)
        one_row = target.squared_rows / target.rows**2
        covariance = totals.T * one_row @ totals
        if target.scores:
            within = target.scores.within(target.rows, share**2 * one_row / target.rows)
            covariance += self._slopes.T @ within @ self._slopes
        return normals(covariance, (draws,), np.random.default_rng(seed)).T

    def _fit(self, totals: np.ndarray, exposure: np.ndarray) -> list[np.ndarray]:
        """By entry: the cell's effect, the block's, and the strata's, which the target has too."""
        strata, weights = self._table.strata, self._table.weights
        codes, plain = [strata.cell, self._block, *weights.margins], self._plain[:, None]
        if not (codes[1].any() or weights.margins or strata.scores):
            return [0 * totals, 0 * totals, np.zeros((len(weights.intent), totals.shape[1]))]
        of_cell, of_block, *rest = effects(plain * totals, plain * exposure, codes)
        return [of_cell, of_block, sum(rest, np.zeros((len(weights.intent), totals.shape[1])))]

    def _add_scores(
        self, sums: RewardSums, scores: Scores, target: Target, of_block: np.ndarray
    ) -> None:
        """slopes = inv(Cov z') Cov(z', r'), where ' is what the other effects leave.

        That is the joint regression's slope (Frisch and Waugh, 1933). It is found in directions of
        unit variance, in which `strength` is the covariance and the slope at once.
        """
        assert sums.scored is not None and target.scores
        rows, today, size = self._table.strata.rows, self._table.weights.today, len(self._mass)
        means = np.r_[scores.totals / rows[:, None], target.scores.totals / target.rows[:, None]]
        centred = means - self._mass @ means[:size]
        by_cell, by_block, by_strata = self._fit(rows[:, None] * centred[:size], rows[:, None])
        left = centred - by_strata
        apart = left[:size] - by_cell - by_block
        whitening = _whitening(scores, rows, self._mass, apart)
        score = residuals(sums, today, self.guess + of_block)
        across = [score.total(each).sum(0) for each in np.moveaxis(sums.scored, -1, 0)]
        strength = whitening.T @ (across - (means[:size] - apart).T @ score.total())
        score = paired(sums, today, self.guess + of_block, self._table.aim.baseline)
        noise = Noise(score, np.zeros(size, int), 1).covariance()
        # A line is not followed far beyond the log's scores: that change is in doubt instead.
        share, moved = self._step[size:], self._step @ left @ whitening
        moments = (
            target.scores.within(target.rows, share / target.rows)
            + left[size:].T * share @ left[size:]
        )
        trust = np.minimum(_FURTHEST**2 / (whitening * (moments @ whitening) + TINY).sum(0), 1)
        beyond = strength * ((1 - trust) * moved.clip(-_FURTHEST, _FURTHEST))[:, None]
        self._slopes = whitening * trust @ strength
        self.doubt = noise * np.sum((trust * moved) ** 2) + beyond.T @ beyond
        self.explained = (trust @ strength**2 - len(strength) * noise.diagonal()).clip(0)
        self.guess += (left[:size] - by_cell) @ self._slopes
        self._effect += left @ self._slopes


def _centred(values: np.ndarray, mass: np.ndarray, group: np.ndarray) -> np.ndarray:
    by_group = summing(group, group.max() + 1).multiply(mass)
    return np.asarray(values - (by_group @ values / (by_group.sum(1)[:, None] + TINY))[group])


def _whitening(scores: Scores, rows: np.ndarray, mass: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """(score, direction) in which scores vary, at variance 1. Entries' means are `apart`."""
    size = np.sqrt(np.tensordot(mass / rows, scores.products, 1).diagonal()) + TINY
    within, apart = scores.within(rows, mass / rows) / np.outer(size, size), apart / size
    values, vectors = np.linalg.eigh(within + apart.T * mass @ apart)
    # A score that the strata all but fix, as a predicted value may be, is left to them.
    varying = (vectors * (within @ vectors)).sum(0) > 1e-3 * values
    varying &= values > max(1e-10, 1e-6 * values.max())
    return np.asarray(vectors[:, varying] / np.sqrt(values[varying]) / size[:, None])
