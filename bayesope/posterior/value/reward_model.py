"""A policy's mean reward by intent and by which mappers are right: a Bayesian linear model.

A cell's mean reward mixes the intents in it. This model says how to part them, which matters
because policies fail on the rows where mappers do. Its errors elsewhere cancel against the
residuals (see value.py). Rewards here are scaled to [0, 1].
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesope.posterior.arrays import TINY
from bayesope.posterior.value.attribution import Attribution

# Prior standard deviations, as shares of an intent's mean reward.
_ONE_MAPPER = 0.6  # effect of a mapper being wrong, over the square root of their number
_ALL_OR_ANY = 0.2  # further effects of all of them, or any, being wrong
_ONE_INTENT = 0.3  # an intent's own slope on the share of wrong mappers
_OUTVOTED = 0.3  # an intent's own effect of most mappers being wrong
_ANY_INTENT = 0.4  # of all the above, for effects that do not scale with the intent's reward
_IN_DOUBT = 0.35  # an intent's own effect on misplaced rows whose very number is in doubt
_ONE_CELL = 0.05  # what the model misses in a cell, however many rows it has

_UNSURE = 2.0  # cells vary this many times more in their mix of intents than their patterns do


@dataclass(frozen=True)
class CellRewards:
    """One policy's sums, each (cell,)."""

    rows: np.ndarray
    weight: np.ndarray  # sum of w
    reward: np.ndarray  # sum of w r
    spread: np.ndarray  # sum of (w (r - its cell's crude mean)) squared


@dataclass(frozen=True)
class RewardModel:
    features: sparse.csr_array  # (entry, coefficient)
    unseen: sparse.csr_array  # (entry, intent) effects that the cells' rewards cannot reveal
    mean: np.ndarray  # (coefficient,)
    root: np.ndarray  # of the covariance that is left when the rows' sampling noise is set aside
    covariance: np.ndarray  # (coefficient, coefficient), all of it
    design: sparse.csr_array  # (cell, coefficient) the features averaged over a cell's intents
    trust: np.ndarray  # (cell,): the mean moves by covariance @ design.T @ (trust x residuals)

    @property
    def unknowns(self) -> int:
        return len(self.mean) + int(self.unseen.shape[1])

    def predict(self, normal: np.ndarray | None = None) -> np.ndarray:
        """Mean rewards (entry,), or (entry, draw) from standard normals (unknown, draw)."""
        if normal is None:
            return np.asarray(np.clip(self.features @ self.mean, 0, 1))
        seen, unseen = np.split(normal, [len(self.mean)])
        rewards = self.features @ (self.mean[:, None] + self.root @ seen).astype(np.float32)
        return np.asarray(np.clip(rewards, 0, 1) + self.unseen @ unseen.astype(np.float32))


def crude_means(attribution: Attribution, weight: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """(intent, ...) self-normalised means, with one row's worth of the overall mean added."""
    members = attribution.matrix(attribution.probability)
    overall = reward.sum(0) / (weight.sum(0) + TINY)
    return np.asarray(np.clip((members @ reward + overall) / (members @ weight + 1), 0, 1))


def fit_reward_model(attribution: Attribution, sums: CellRewards) -> RewardModel:
    members = attribution.matrix(attribution.probability)
    crude = crude_means(attribution, sums.weight, sums.reward)
    total_weight = sums.weight.sum() + TINY
    overall = float(np.clip(sums.reward.sum() / total_weight, 0, 1))
    row_variance = sums.spread.sum() / total_weight + 1 / (total_weight + 1)
    intent_spread = np.sqrt(row_variance + crude.var())
    # Rewards that hardly vary leave little room for effects, however far they are from 0.
    room = min(1.0, 3 * intent_spread / (overall + TINY))
    level = room * np.maximum(crude, 0.2 * overall)

    features = _features(attribution, level, room * overall, intent_spread)
    design = attribution.by_cell @ (sparse.diags_array(attribution.probability) @ features)
    noise = members.T @ ((members @ sums.spread + 20 * row_variance) / (members @ sums.weight + 20))
    # Rows count in proportion to their weights, as self-normalising needs.
    unsure = _UNSURE * attribution.matrix(attribution.variance).T @ level**2
    missed = sums.rows * ((_ONE_CELL * (members.T @ level)) ** 2 + unsure)
    trust = 1 / (noise + missed + 1e-12)

    def prior_plus(weight: np.ndarray) -> np.ndarray:
        gram = design.T @ (sparse.diags_array(weight * sums.weight) @ design)
        return np.asarray(gram.toarray() + np.eye(design.shape[1]))

    covariance = np.linalg.inv(prior_plus(trust))
    prior_mean = np.zeros(len(covariance))
    prior_mean[: len(crude)] = overall / intent_spread
    mean = covariance @ (design.T @ (trust * sums.reward) + prior_mean)
    root = covariance @ np.linalg.cholesky(prior_plus(trust**2 * missed))
    wrong = attribution.wrong.sum(1) / max(attribution.wrong.shape[1], 1)
    reach = _IN_DOUBT * level[attribution.intent] * attribution.doubt * wrong
    unseen = attribution.by_intent.T.multiply(reach[:, None])
    return RewardModel(
        features.astype(np.float32),
        sparse.csr_array(unseen, dtype=np.float32),
        mean,
        root,
        covariance,
        design,
        trust,
    )


def _features(
    attribution: Attribution, level: np.ndarray, overall: float, intent_spread: float
) -> sparse.csr_array:
    """(entry, coefficient), scaled so that every coefficient has a unit normal prior."""
    intent = sparse.csr_array(attribution.by_intent.T, dtype=float)
    wrong = attribution.wrong
    if not wrong.size:
        return intent * intent_spread
    own_level = level[attribution.intent, None]
    pattern = np.column_stack(
        [
            wrong * _ONE_MAPPER / np.sqrt(wrong.shape[1]),
            wrong.prod(1) * _ALL_OR_ANY,
            wrong.max(1) * _ALL_OR_ANY,
        ]
    )
    slope = intent.multiply(_ONE_INTENT * own_level * wrong.mean(1, keepdims=True))
    outvoted = intent.multiply(_OUTVOTED * own_level * (wrong.mean(1, keepdims=True) > 0.5))
    shared = np.hstack([own_level * pattern, _ANY_INTENT * overall * pattern])
    return sparse.hstack(
        [intent * intent_spread, slope, outvoted, sparse.csr_array(shared)], format="csr"
    )
