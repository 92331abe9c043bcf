"""What a valuation is asked for, and what it gives."""

from dataclasses import dataclass, replace

import numpy as np

from bayesope.arrays import TINY
from bayesope.shift.draws import ShiftDraws
from bayesope.statistics import RewardSums
from bayesope.value.support import MeanWeight


@dataclass(frozen=True)
class Aim:
    baseline: int = 0  # on the policy axis, where 0 is the logging policy
    direction: int = 1  # -1 where lower is better
    running: str | None = None  # the logger that policy 0 stands for
    steps: int = 1  # from the log's last period to the one wanted
    mix: np.ndarray | None = None  # a stated mix of intents, which stands in for a target
    is_inferred: bool = False  # the running logger, from the times


@dataclass(frozen=True)
class ValueDraws:
    """Shares and rewards under one model. Policy 0 is the logging policy."""

    shift: ShiftDraws
    intent_value: np.ndarray  # (chain, draw, policy, intent), in the reward's units
    log_intent_value: np.ndarray | None = None  # the same on the log's traffic, if that differs
    reward_scale: np.ndarray | None = None  # (chain, draw) drift that the target's rewards showed
    history_scale: np.ndarray | None = None  # (chain, draw) and that the log's periods did
    intent_per: np.ndarray | None = None  # as `intent_value`: of a ratio, its mean denominator

    @property
    def value(self) -> np.ndarray:
        """(chain, draw, policy): each policy's value on the target."""
        return on_mix(self.intent_value, self.shift.target_share, self.intent_per)

    @property
    def covariance(self) -> np.ndarray:
        """(policy, policy) of those values."""
        return np.atleast_2d(np.cov(np.concatenate(self.value).T, bias=True))

    def moved_to(self, values: np.ndarray) -> "ValueDraws":
        on_log = self.intent_value if self.log_intent_value is None else self.log_intent_value
        return replace(self, intent_value=values, log_intent_value=on_log)


def on_mix(values: np.ndarray, share: np.ndarray, per: np.ndarray | None) -> np.ndarray:
    """(chain, draw, policy). In a ratio, an intent counts by its share times its denominator."""
    if per is None:
        return np.asarray((values * share[..., None, :]).sum(-1, dtype=float))
    return on_mix(values * per, share, None) / on_mix(per, share, None)


@dataclass(frozen=True)
class TargetRewards:
    """What the target's own rows show, beside what the log predicts for them."""

    predicted: np.ndarray  # (chain, draw, intent) the running policy's value, by the log alone
    seen: np.ndarray  # the same by the target alone
    drifted: ValueDraws  # values with the difference carried over to the candidates
    # (chain, draw) by candidate that the target has too: its lift there, and that less the log's
    lifts: dict[int, np.ndarray]
    surprises: dict[int, np.ndarray]


@dataclass(frozen=True)
class Valuation:
    """Of one metric."""

    draws: ValueDraws
    # Covariances (policy, policy) of the values on the target:
    steady: np.ndarray  # with the shift's draws alone
    noise: np.ndarray  # what the logged rewards' sampling noise adds
    target_noise: np.ndarray  # and that of the target's segments and scores
    drift: np.ndarray  # what is due to drift, some of which is in `steady`
    lasting: np.ndarray  # the part of that which would stay with endless rows, at its median scale
    spread: np.ndarray  # (policy, intent) standard deviation of the reward that drift can move
    unexplored: np.ndarray  # (policy, intent) median share of traffic with unknown reward
    weights: MeanWeight
    sums: RewardSums  # by entry
    guess: np.ndarray  # (entry, policy) the mean reward that its traffic explains
    target: TargetRewards | None = None

    def moved(self, change: np.ndarray) -> ValueDraws:
        """With `change` (draw, policy) added. Intents near an end of the range take less of it."""
        values, (low, high) = self.draws.intent_value, self.sums.reward_range
        mean = values.mean((0, 1))
        room = ((mean - low) * (high - mean)).clip(0) + TINY
        parts = room / (room @ self.draws.shift.target_share.mean((0, 1)))[:, None]
        moved = values + change.reshape(*values.shape[:3], 1) * parts
        return self.draws.moved_to(moved.clip(low, high))
