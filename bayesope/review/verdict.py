"""From draws of value to ship, do not ship or cannot tell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesope.review import wording
from bayesope.review.draws import Interval, NamedDraws, interval, lift_over

Summary = Mapping[str, Any]  # the content of `Result.to_dict`


@dataclass(frozen=True)
class Criteria:
    """What the user asks of a candidate."""

    level: float = 0.9
    baseline: str | None = None  # a candidate, or None for the logging policy
    min_lift: float = 0.0  # the improvement required: a fall, where lower is better
    lower_is_better: bool = False

    @property
    def direction(self) -> int:
        """Lift times this is the gain, of which more is better."""
        return -1 if self.lower_is_better else 1

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> "Criteria":
        return cls(summary["level"], **summary["criteria"])


@dataclass(frozen=True)
class Doubt:
    """Something that the interval may not allow for, and how far it could move a lift."""

    code: str
    clause: str  # completes "..., but "
    swing: float = math.inf  # in the reward's units


def candidates(summary: Summary) -> dict[str, Any]:
    """The policies that get a verdict: all but a baseline, unless it stands alone."""
    baseline = summary["criteria"]["baseline"]
    others = {name: review for name, review in summary["policies"].items() if name != baseline}
    return others or dict(summary["policies"])


def judge(
    draws: NamedDraws, criteria: Criteria, doubts: Mapping[str, Sequence[Doubt]]
) -> dict[str, dict[str, Any]]:
    """Each candidate's value, paired lift and verdict on the draws' target mix."""
    value = draws.value.reshape(-1, 1 + len(draws.policies))
    baseline = draws.index(criteria.baseline)
    lift = lift_over(value, baseline)
    gain = criteria.direction * lift
    best = gain == gain.max(axis=1, keepdims=True)
    prob_best = (best / best.sum(axis=1, keepdims=True)).mean(axis=0)
    reviews = {}
    for index, name in enumerate(draws.policies, 1):
        review: dict[str, Any] = {
            "value": interval(value[:, index], criteria.level),
            "lift": interval(lift[:, index], criteria.level),
            "relative_lift": _relative(lift[:, index], value[:, baseline], criteria.level),
            "prob_better": float((1 + np.sign(gain[:, index]).mean()) / 2),
            "prob_best": float(prob_best[index]),
            "expected_loss": float(np.maximum(0 - gain[:, index], 0).mean()),
        }
        reviews[name] = review | _decide(name, review["lift"], criteria, doubts.get(name, ()))
    return reviews


def _relative(lift: np.ndarray, baseline: np.ndarray, level: float) -> Interval | None:
    """Lift as a share of the baseline's value, unless that value could be 0."""
    lower, upper = np.quantile(baseline, [0.001, 0.999])
    if lower <= 0 <= upper:
        return None
    return interval(lift[baseline != 0] / np.abs(baseline[baseline != 0]), level)


def _decide(
    name: str, lift: Interval, criteria: Criteria, doubts: Sequence[Doubt]
) -> dict[str, Any]:
    def outcome(verdict: str, reason: str, blocking: Sequence[Doubt] = ()) -> dict[str, Any]:
        codes = list(dict.fromkeys(doubt.code for doubt in blocking))
        return {"verdict": verdict, "reason": reason, "held_back_by": codes}

    if name == criteria.baseline:
        return outcome("cannot_tell", "It is the baseline that the others are judged against.")
    worst, best = sorted(criteria.direction * lift[end] for end in ("lower", "upper"))
    room = max(worst - criteria.min_lift, criteria.min_lift - best)
    verdict = "ship" if worst > criteria.min_lift else "do_not_ship" if room > 0 else "cannot_tell"
    if verdict == "cannot_tell" or sum(doubt.swing for doubt in doubts) < room:
        return outcome(verdict, f"{_finding(verdict, lift, criteria)}.")
    blocking = [doubt for doubt in doubts if doubt.swing * len(doubts) >= room]
    finding = _finding(verdict, lift, criteria, doubted=True)
    clauses = " and ".join(doubt.clause for doubt in blocking)
    return outcome("cannot_tell", f"{finding}, but {clauses}, which could reverse that.", blocking)


def _finding(verdict: str, lift: Interval, criteria: Criteria, doubted: bool = False) -> str:
    against = wording.baseline_name(criteria.baseline)
    if lift["lower"] == lift["upper"] == criteria.min_lift == 0:
        return f"Its value is that of {against} in every draw, so its lift is 0"
    verb = "could be" if verdict == "cannot_tell" else "seems to be" if doubted else "is"
    if criteria.min_lift == 0:
        side = {"ship": "better", "do_not_ship": "worse"}.get(verdict, "better or worse")
        claim = f"{side} than {against}"
    else:
        side = {"ship": "past", "do_not_ship": "short of"}.get(verdict, "past or short of")
        margin = wording.number(criteria.direction * criteria.min_lift, signed=True)
        claim = f"{side} the margin of {margin} against {against}"
    estimate, lower, upper = wording.limits(lift, signed=True)
    return (
        f"It {verb} {claim}: the mean {'cost' if criteria.lower_is_better else 'reward'} changes "
        f"by {estimate} ({wording.level_text(criteria.level)} interval {lower} to {upper})"
    )
