"""How a warning bears on a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesope.problems import Finding


@dataclass(frozen=True)
class NextStep:
    """What would help an open verdict most."""

    remedy: str  # log_rows, target_rows, audit, grades, exploration, mappers or sampling
    rows: int | None
    message: str


@dataclass(frozen=True)
class Doubt:
    """Something that the interval may not allow for, and how far it could move a lift."""

    code: str
    clause: str  # completes "..., but "
    swing: float = math.inf  # at worst, in the reward's units
    next_step: NextStep | None = None  # if it holds the verdict back


@dataclass(frozen=True)
class Stakes:
    """One candidate's lift on one mix of intents. A saved result has all of this, for any mix."""

    warnings: Sequence[Finding]
    policies: tuple[str, ...]  # the candidate, and the baseline if that is one too
    intents: tuple[str, ...]
    mix: np.ndarray  # (intent,)
    log_rows: np.ndarray  # (intent,)
    gain: np.ndarray  # (intent,) the mean lift, signed so that more is better
    min_lift: float
    reward_width: float
    unexplored: Mapping[str, float]  # by policy: traffic on actions that the log never took
    mean_weight: Mapping[str, float]

    @property
    def on_any_mix(self) -> float:
        """How far another mix of intents could move the gain towards the margin."""
        overall = self.gain @ self.mix
        return overall - self.gain.min() if overall > self.min_lift else self.gain.max() - overall


def coded(warnings: Sequence[Finding], code: str, policy: str | None = None) -> list[Finding]:
    """The warnings of one code that concern the whole review or the given candidate."""
    return [found for found in warnings if found.code == code and found.policy in (None, policy)]
