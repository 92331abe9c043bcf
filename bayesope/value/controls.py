"""What a policy's weights show: traffic that the log did not explore, and control variates.

Weights average 1 when the log covers all that a policy does. A shortfall is traffic whose reward
is unknown, because the log never took those actions or because their heavy rows did not turn up.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from bayesope.cells.statistics import CONTROL, WEIGHT, WEIGHTED_REWARD, RewardSums
from bayesope.sampling.arrays import TINY
from bayesope.value import resampling
from bayesope.value.resampling import Score

ALARM = 3.3  # standard errors: a two-sided chance of 1 in 1,000
_CHANCE_OF_GAP, _TYPICAL_GAP = 0.03, 0.15  # prior on a policy that leaves the log's support
_ROUNDING = 1e-3  # of a mean weight, from probabilities stored to four digits
_GRID = np.concatenate([[0], np.geomspace(1e-7, 1, 300)])
_EVENTS_FOR_HALF = 30  # effective rewards at which half of the fitted control is used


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


def mean_weight(sums: RewardSums, members: sparse.csr_array) -> MeanWeight:
    """`members` (intent, cell) is P(intent | cell)."""
    loading = sparse.vstack([np.ones((1, members.shape[1])), members], format="csr")
    score = Score.of(sums, {WEIGHT: -1.0}, 1.0)
    rows = loading @ sums.totals[:, :1, WEIGHT] + TINY
    shortfall = loading @ score.total(sums.totals) / rows
    variance = resampling.variance(sums, score, resampling.shared_loading(loading)) / rows**2
    # An intent's few rows may all miss the heavy weights, so it borrows the overall variance.
    variance = np.maximum(variance, variance[0] * rows[0] / rows)
    error = np.sqrt(variance) + 1e-6
    departed = 0 * shortfall if sums.departed is None else loading @ sums.departed / rows
    return MeanWeight(shortfall[0], error[0], shortfall[1:], error[1:], departed[0], departed[1:])


def best_control(
    sums: RewardSums, residual: Score, fitted: np.ndarray, weights: MeanWeight
) -> Score:
    """The mix of mean-zero scores that, added to `residual`, leaves the least variance.

    They are w - 1 in proportion to the cell's `fitted` reward in [0, 1], and the step from the
    self-normalised to the doubly robust score when the user gave a reward model.
    """
    low, high = sums.reward_range
    span = high - low or 1.0
    controls = [Score.of(sums, {WEIGHT: fitted}, -fitted)]
    if sums.predicted_value is not None:
        given = ~np.isnan(sums.predicted_value).any(0)
        centre = low / span + fitted
        controls.append(Score.of(sums, {WEIGHT: centre, CONTROL: 1 / span}, -centre).times(given))

    def inner(first: Score, second: Score) -> np.ndarray:
        return resampling.products(sums, first, second).sum(0)

    gram = np.array([[inner(first, second) for first in controls] for second in controls]).T
    ridge = 1e-9 * (sums.rows.sum() + inner(residual, residual))
    gram += ridge[:, None, None] * np.eye(len(controls))
    overlap = np.array([inner(control, residual) for control in controls]).T
    amounts = -np.linalg.solve(gram, overlap[..., None])[..., 0]

    # Fitted to a few rewards, a control would hide their noise and not remove it.
    events = np.min([_effective_events(sums, end) for end in (low, high)], axis=0)
    # And the means are zero only where the log covers the policy.
    covered = ~weights.off & ~weights.intent_short.any(0)
    amounts *= (covered * events / (events + _EVENTS_FOR_HALF))[:, None]
    parts = (control.times(amount) for control, amount in zip(controls, amounts.T, strict=True))
    return sum(parts, Score.of(sums, {}))


def draw_unexplored(sums: RewardSums, weights: MeanWeight, normal: np.ndarray) -> np.ndarray:
    """(intent, policy, draw), from standard normal scores (policy, draw)."""
    heaviest_unseen = min(1 / (sums.smallest_propensity * sums.rows.sum()), 1.0)
    policies = zip(weights.shortfall - weights.departed, weights.error, normal, strict=True)
    overall = np.stack([_overall(gap, error, heaviest_unseen, x) for gap, error, x in policies])
    # The gap may sit in some intents: each moves to its own shortfall as far as its rows allow.
    error, known = weights.intent_error[..., None], weights.intent_departed[..., None]
    own = weights.intent_shortfall[..., None] - known
    trust = np.where(weights.intent_short[..., None], 1, overall**2 / (overall**2 + error**2))
    return np.asarray(
        (known + (overall + trust * (own + error * normal - overall)).clip(0)).clip(max=1)
    )


def any_reward(normal: np.ndarray) -> np.ndarray:
    """A reward in [0, 1] with a quarter of its mass at each end, so intervals reach both."""
    return np.asarray(np.clip(2 * special.ndtr(normal) - 0.5, 0, 1))


def _overall(
    shortfall: float, error: float, heaviest_unseen: float, normal: np.ndarray
) -> np.ndarray:
    """Posterior draws on a grid. The prior is half a row of the largest possible weight or, with
    a small chance, a real gap."""
    if abs(shortfall) + error < 1e-5:
        return np.zeros(len(normal))
    shortfall = max(shortfall, 0.0)
    near = np.clip(shortfall + error * np.linspace(-6, 6, 100), 0, 1)
    edges = np.unique(np.concatenate([_GRID, near]))
    unseen = special.gammainc(0.5, edges / heaviest_unseen)
    gap = -np.expm1(-edges / _TYPICAL_GAP)
    prior = np.diff((1 - _CHANCE_OF_GAP) * unseen + _CHANCE_OF_GAP * gap)
    misfit = (((edges[1:] + edges[:-1]) / 2 - shortfall) / error) ** 2 / 2
    mass = np.concatenate([[0], np.cumsum(prior * np.exp(misfit.min() - misfit))])
    return np.asarray(np.interp(special.ndtr(normal), mass / mass[-1], edges))


def _effective_events(sums: RewardSums, end: float) -> np.ndarray:
    """(policy,) the effective number of rows whose reward is not at that end of the range."""
    distance = Score.of(sums, {WEIGHTED_REWARD: 1.0, WEIGHT: -end})
    total = distance.total(sums.totals).sum(0)
    return np.asarray(total**2 / (resampling.squares(sums, distance).sum(0) + TINY))
