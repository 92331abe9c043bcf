"""Drift that no mapper sees, as it moves the rewards. docs/method.md has the method."""

import numpy as np
from scipy import special

from bayesope.sampling.arrays import TINY
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.priors import Priors
from bayesope.value import resampling

_SCALE_SCORES = np.linspace(-3, 4.5, 61)  # of the rewards' own drift
_ANY_SCALE = np.geomspace(0.003, 3, 61)  # equally likely drifts of a lift, over a reward's spread


def unit_drift(
    shift: ShiftDraws, similarity: np.ndarray, priors: Priors, rng: np.random.Generator
) -> np.ndarray:
    """(intent, policy, draw): how far each value moves, in standard deviations of the reward.

    Intents move independently and small ones further, so that the whole target moves by the hidden
    scale. Rows that fell back on a default label are one lump, which may move by a whole one.
    """
    intents, draws = shift.target_share.shape[-1], shift.target_share[..., 0].size
    if shift.drift is None:
        return np.zeros((intents, len(similarity), draws))
    share = shift.target_share.mean((0, 1))
    reach = 1 / np.sqrt(share + 1 / intents)
    reach /= np.linalg.norm(share * reach)
    correlation = priors.common_drift + (1 - priors.common_drift) * similarity
    normal = resampling.normals(correlation, (intents, draws), rng).swapaxes(0, 1)
    lump = resampling.normals(similarity, (draws,), rng) * shift.drift.fallen_back.ravel()
    return np.asarray(normal * shift.drift.hidden_scale.ravel() * reach[:, None, None] + lump)


def movable_spread(variance: np.ndarray, mean: np.ndarray, priors: Priors) -> np.ndarray:
    """The part of a reward's standard deviation that lies between contexts, at most.

    Drift reweights contexts. Most of a rare click's variance is luck, which it leaves alone.
    """
    return np.asarray(np.minimum(np.sqrt(variance.clip(0)), priors.context_spread * mean + TINY))


def corrected(
    values: np.ndarray,
    seen: np.ndarray,
    spread: np.ndarray,
    priors: Priors,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """`values` (chain, draw, policy, intent) given the running policy's, as `seen` in the target.

    The gap between the two is put down in part to what `values` already doubts, and in part to a
    drift of the rewards alone, half of it common to all intents. Each draw moves by its own gap
    (Matheron's rule). Also gives that drift's scale (chain, draw), in units of `spread` (intent,).
    """
    gap = seen - values[:, :, 0]
    centred = gap - gap.mean((0, 1))
    noise = centred.var((0, 1)) + (1e-6 * spread) ** 2 + TINY

    def solve(scale: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gap's inverse covariance times `vectors`, and its log determinant."""
        loading = scale[..., None] * spread / np.sqrt(2)
        diagonal = noise + loading**2
        common = 1 + (loading**2 / diagonal).sum(-1, keepdims=True)
        shared = (loading * vectors / diagonal).sum(-1, keepdims=True) / common
        volume = np.log(common[..., 0]) + np.log(diagonal).sum(-1)
        return (vectors - loading * shared) / diagonal, volume

    scales = priors.reward_drift * np.exp(priors.drift_spread * _SCALE_SCORES)
    solved, volume = solve(scales, gap.mean((0, 1)))
    chance = special.softmax(-(solved @ gap.mean((0, 1)) + volume + _SCALE_SCORES**2) / 2)
    scale = rng.choice(scales, gap.shape[:2], p=chance)
    loading = scale[..., None] * spread / np.sqrt(2)
    alone = loading * (rng.standard_normal(gap.shape) + rng.standard_normal((*scale.shape, 1)))
    pull = solve(scale, gap - alone)[0]
    alone += loading * (loading * pull + (loading * pull).sum(-1, keepdims=True))
    gain = -np.einsum("cdpi,cdi->pi", values, centred) / scale.size
    values = values + gain * pull[:, :, None]
    return carried_over(values, values[:, :, 0] + alone, rng), scale


def lift_correction(
    lift: np.ndarray,
    seen: np.ndarray,
    spread: float,
    uniform: np.ndarray,
    normal: np.ndarray,
) -> np.ndarray:
    """What to add to draws of a lift, given draws of it as `seen` in the target's own decisions.

    Where the two agree they are weighed by their precision. A gap beyond their noise is put down to
    drift, and the target then prevails.
    """
    gap = seen - lift
    noise = gap.var() + (1e-6 * spread) ** 2 + TINY
    reach = spread * (gap.std() > 1e-9 * spread)  # the running policy itself has no lift
    scales = reach * _ANY_SCALE
    total = noise + scales**2
    chance = special.softmax(-(gap.mean() ** 2 / total + np.log(total)) / 2)
    scale = scales[np.searchsorted(chance.cumsum()[:-1], uniform)]
    shared = -np.mean((lift - lift.mean()) * gap)
    return np.asarray(
        scale * normal + (shared + scale**2) / (noise + scale**2) * (gap - scale * normal)
    )


def carried_over(values: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Only the running policy's drift is seen. A candidate may gain the same amount, the same
    factor or anything between, so each draw picks a blend, most often one of those two."""
    running, seen = values[:, :, :1], seen[:, :, None]
    by_amount = values + seen - running
    positive = (running > 0) & (seen >= 0)
    by_factor = np.where(positive, values * seen / np.where(positive, running, 1), by_amount)
    blend = np.clip(4 * rng.random((*values.shape[:2], 1, 1)) - 1.5, 0, 1)
    return np.asarray(blend * by_amount + (1 - blend) * by_factor)
