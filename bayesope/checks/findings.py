"""What the checks measure, under the JSON's names, and how a warning bears on a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesope.problems import Finding
from bayesope.records import Interval, always


@dataclass(frozen=True, kw_only=True)
class Worth:
    value: Interval
    lift: Interval  # over the baseline, draw by draw


@dataclass(frozen=True)
class NextStep:
    """What would help an open verdict most."""

    remedy: str  # log_rows, target_rows, audit, exploration, mappers or sampling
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


@dataclass(frozen=True, kw_only=True)
class MapperCheck:
    """Where it was measured: how far a failure could move a target share, and a policy's value."""

    fired: bool
    share_move: float = math.nan
    value_move: float | None = math.nan


@dataclass(frozen=True, kw_only=True)
class Tested:
    fired: bool
    score: float  # standard errors
    observed: list[float]  # draws of the statistic
    replicated: list[float]  # the same if the assumption held


@dataclass(frozen=True, kw_only=True)
class Pair(Tested):
    mappers: list[str]
    statistic: str
    p_value: float
    intents: list[str]  # on which it shows most


@dataclass(frozen=True, kw_only=True)
class Dependence(MapperCheck):
    pairs: list[Pair]  # the worst first
    copies: list[list[str]]


@dataclass(frozen=True)
class LabelChange:
    intent: str
    label: str
    source_rate: float
    target_rate: float


@dataclass(frozen=True, kw_only=True)
class MapperChange(Tested):
    mapper: str
    source_rate: float  # of its usual labels
    target_rate: float
    changes: list[LabelChange]


@dataclass(frozen=True, kw_only=True)
class Steadiness(MapperCheck):
    limit: float
    mappers: list[MapperChange]


@dataclass(frozen=True, kw_only=True)
class Naming(MapperCheck):
    resembles: dict[str, str]


@dataclass(frozen=True)
class MapperUse:
    mapper: str
    information: float  # the share of the intents' entropy that it removes
    fault: str | None


@dataclass(frozen=True, kw_only=True)
class Usefulness(MapperCheck):
    mappers: list[MapperUse]


@dataclass(frozen=True)
class MapperChecks:
    """None where a check could not be made."""

    dependence: Dependence | None = None
    drift: Steadiness | None = None
    names: Naming | None = None
    mappers: Usefulness | None = None


@dataclass(frozen=True)
class SharedError:
    """As shares of rows."""

    rate: Interval
    dependence: Interval
    prior_median: float


@dataclass(frozen=True)
class Silent:
    """The shares of rows on which every mapper abstained."""

    log: float
    target: float


@dataclass(frozen=True)
class Fallback:
    label: str
    probability: float
    share: Interval  # of the target, if the mappers fell back


@dataclass(frozen=True)
class StrangeTraffic:
    """The part of the target that is of no known intent."""

    least: float
    share: Interval
    labels: list[str]  # that the mappers most often give it


@dataclass(frozen=True)
class Drift:
    """What moved besides the mix. The last five are None unless it comes from the tables."""

    scale: Interval
    from_: list[str]
    hidden_scale: Interval | None
    hardness: Interval | None
    silent: Silent | None
    fallback: Fallback | None
    strange: StrangeTraffic | None = None


@dataclass(frozen=True)
class RewardChange:
    """The running policy's reward in the target, against what the log predicts."""

    predicted: float
    observed: float
    standard_errors: float
    drifted: bool


@dataclass(frozen=True)
class RewardDrift(RewardChange):
    intents: dict[str, RewardChange]


@dataclass(frozen=True)
class AuditCell:
    outputs: dict[str, str | None]  # by mapper; None where it was not run
    share: float  # of the next audits
    rows: float
    priority: float  # a row's chance of being picked, relative to picking at random


@dataclass(frozen=True)
class Variances:
    """Parts that add up to a posterior variance."""

    rewards: float
    target_shift: float
    source_shift: float
    shared_error: float
    drift: float = always(float)
    measured_drift: float | None = None  # the part of `drift` that stays with more rows

    @property
    def total(self) -> float:
        return self.rewards + self.drift + self.target_shift + self.source_shift + self.shared_error


@dataclass(frozen=True)
class Sensitivity:
    value_variance: Variances
    lift_variance: Variances
    reversing_shared_error: float | None  # None when the lift has one sign in every intent
    target_lift_variance: float | None = None  # by the target's own decisions alone, if it has any


@dataclass(frozen=True)
class Weights:
    """Of w = policy / propensity, whose mean is 1 if the log covers the candidate."""

    mean: float
    effective_sample_size: float
    largest: float
