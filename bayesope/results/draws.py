"""The draws that a result keeps, under the user's own names."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayesope.value.draws import on_mix


@dataclass(frozen=True)
class NamedDraws:
    """All that a review of any intent mix needs. Policy 0 of an array is the logging policy."""

    intents: tuple[str, ...]
    policies: tuple[str, ...]  # the candidates; none when only the shift was estimated
    source_share: np.ndarray  # (chain, draw, intent)
    target_share: np.ndarray  # (chain, draw, intent)
    intent_value: np.ndarray  # (chain, draw, policy, intent)
    unexplored: np.ndarray  # (policy, intent) share of traffic on actions the log never took
    drifted_value: np.ndarray | None = None  # `intent_value` with the rewards' drift allowed for
    log_value: np.ndarray | None = None  # `intent_value` on the log's traffic, where that differs
    intent_per: np.ndarray | None = None  # as `intent_value`: of a ratio, its mean denominator
    guardrails: dict[str, np.ndarray] = field(default_factory=dict)  # as `intent_value`, by column

    @property
    def psi(self) -> np.ndarray:
        """(chain, draw, intent): target share over source share."""
        return self.target_share / np.maximum(self.source_share, 1e-30)

    def value_on(self, share: np.ndarray) -> np.ndarray:
        """(chain, draw, policy): each policy's value on a mix, fixed or drawn."""
        return on_mix(self.intent_value, share, self.intent_per)

    @property
    def value(self) -> np.ndarray:
        return self.value_on(self.target_share)

    def on_mix(self, mix: np.ndarray) -> "NamedDraws":
        """The same draws for a target whose shares (intent,) are stated, not estimated."""
        return replace(self, target_share=np.broadcast_to(mix, self.source_share.shape))

    @property
    def mean_mix(self) -> np.ndarray:
        return np.asarray(self.target_share.mean(axis=(0, 1)))

    def log_rows(self, total: float) -> np.ndarray:
        """(intent,) of a log with so many rows."""
        return np.asarray(np.median(self.source_share, axis=(0, 1)) * total)

    @property
    def mix_is_stated(self) -> bool:
        return bool((self.target_share == self.target_share[0, 0]).all())

    def index(self, policy: str | None) -> int:
        """Where a candidate, or the logging policy for None, lies on the policy axis."""
        return 0 if policy is None else 1 + self.policies.index(policy)


def lift_over(value: np.ndarray, baseline: int) -> np.ndarray:
    """Paired differences on the last axis. Those within rounding of 0 are ties: exactly 0."""
    reference = value[..., [baseline]]
    lift = value - reference
    return np.where(np.abs(lift) <= 1e-12 * np.abs(reference), 0.0, lift)
