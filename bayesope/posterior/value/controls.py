"""Control variates: scores with mean zero that take noise out of a policy's residuals."""

import numpy as np

from bayesope.data.cells import CONTROL, WEIGHT, WEIGHTED_REWARD, RewardSums
from bayesope.posterior.arrays import TINY
from bayesope.posterior.value import resampling
from bayesope.posterior.value.resampling import Score
from bayesope.posterior.value.unexplored import MeanWeight

_EVENTS_FOR_HALF = 30  # effective rewards at which half of the fitted control is used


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
    gram += (
        1e-9 * (sums.rows.sum() + inner(residual, residual))[:, None, None] * np.eye(len(controls))
    )
    overlap = np.array([inner(control, residual) for control in controls]).T
    amounts = -np.linalg.solve(gram, overlap[..., None])[..., 0]

    # Fitted to a few rewards, a control would hide their noise and not remove it.
    events = np.min([_effective_events(sums, end) for end in (low, high)], axis=0)
    # And the means are zero only where the log covers the policy.
    covered = ~weights.off & ~weights.intent_short.any(0)
    amounts *= (covered * events / (events + _EVENTS_FOR_HALF))[:, None]
    parts = (control.times(amount) for control, amount in zip(controls, amounts.T, strict=True))
    return sum(parts, Score.of(sums, {}))


def _effective_events(sums: RewardSums, end: float) -> np.ndarray:
    """(policy,) the effective number of rows whose reward is not at that end of the range."""
    distance = Score.of(sums, {WEIGHTED_REWARD: 1.0, WEIGHT: -end})
    total = distance.total(sums.totals).sum(0)
    return np.asarray(total**2 / (resampling.squares(sums, distance).sum(0) + TINY))
