"""What moved besides the mix of intents: the mappers, and the running policy's reward."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesope.arrays import TINY
from bayesope.records import Interval, interval
from bayesope.shift.draws import Strange
from bayesope.statistics import CellStatistics
from bayesope.value.draws import TargetRewards, ValueDraws

NOTABLE_SHARE = 0.02  # of the target
_LIKELY = 0.05  # a smaller chance of a default label would not show in an interval
_FALSE_ALARMS = 0.02  # for the overall test, and again for all the intents' tests together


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


def describe_drift(cells: CellStatistics, draws: ValueDraws, level: float) -> Drift | None:
    drift = draws.shift.drift
    scales = {"tables": drift.scale if drift else None, "target_rewards": draws.reward_scale}
    scales["history"] = draws.history_scale
    seen = {source: scale for source, scale in sorted(scales.items()) if scale is not None}
    if not seen:
        return None
    scale = interval(np.sqrt(sum(each**2 for each in seen.values())), level)
    if drift is None:
        return Drift(scale, list(seen), None, None, None, None)
    tables, fallen, fallback = (cells.source_count, cells.target_count), drift.fallen_back, None
    if np.mean(fallen > 0) >= _LIKELY:
        share = interval(fallen[fallen > 0], level)
        fallback = Fallback(str(drift.fallback), float(np.mean(fallen > 0)), share)
    hardness = interval(draws.shift.parameters["hardness"], level)
    silent = Silent(*(rows @ drift.silent / rows.sum() for rows in tables))
    hidden, found = interval(drift.hidden_scale, level), notable(drift.strange)
    strange = (
        StrangeTraffic(found.least, interval(found.share, level), [*found.labels])
        if found
        else None
    )
    return Drift(scale, list(seen), hidden, hardness, silent, fallback, strange)


def notable(strange: Strange | None) -> Strange | None:
    return strange if strange and strange.least >= NOTABLE_SHARE / 2 else None


def compare_rewards(earned: TargetRewards, intents: tuple[str, ...]) -> RewardDrift:
    predicted, seen, share = earned.predicted, earned.seen, earned.drifted.shift.target_share
    overall = _compare((predicted * share).sum(-1), (seen * share).sum(-1), _FALSE_ALARMS)
    each = {
        name: _compare(predicted[..., at], seen[..., at], _FALSE_ALARMS / len(intents))
        for at, name in enumerate(intents)
    }
    drifted = any(change.drifted for change in (overall, *each.values()))
    return RewardDrift(overall.predicted, overall.observed, overall.standard_errors, drifted, each)


def _compare(predicted: np.ndarray, observed: np.ndarray, false_alarms: float) -> RewardChange:
    change = observed - predicted
    score = float(change.mean() / (change.std() + TINY))
    drifted = bool(2 * special.ndtr(-abs(score)) < false_alarms)
    return RewardChange(float(np.median(predicted)), float(np.median(observed)), score, drifted)
