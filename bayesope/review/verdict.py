"""From draws of value to ship, do not ship or cannot tell."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesope import wording
from bayesope.checks.findings import Doubt
from bayesope.records import Interval, interval
from bayesope.review.named_draws import NamedDraws, lift_over
from bayesope.review.summary import Criteria, Judgement


def judge(
    draws: NamedDraws, level: float, criteria: Criteria, doubts: Mapping[str, Sequence[Doubt]]
) -> dict[str, Judgement]:
    """Each candidate's value, paired lift and verdict on the draws' target mix."""
    value = draws.value.reshape(-1, 1 + len(draws.policies))
    baseline = draws.index(criteria.baseline)
    lifts = lift_over(value, baseline)
    gain = criteria.direction * lifts
    best = gain == gain.max(axis=1, keepdims=True)
    prob_best = (best / best.sum(axis=1, keepdims=True)).mean(axis=0)
    judged = {}
    for index, name in enumerate(draws.policies, 1):
        lift = interval(lifts[:, index], level)
        verdict, reason, blocking = _decide(name, lift, level, criteria, doubts.get(name, ()))
        judged[name] = Judgement(
            value=interval(value[:, index], level),
            lift=lift,
            relative_lift=_relative(lifts[:, index], value[:, baseline], level),
            prob_better=float((1 + np.sign(gain[:, index]).mean()) / 2),
            prob_best=float(prob_best[index]),
            expected_loss=float(np.maximum(0 - gain[:, index], 0).mean()),
            verdict=verdict,
            reason=reason,
            held_back_by=list(dict.fromkeys(doubt.code for doubt in blocking)),
        )
    return judged


def _relative(lift: np.ndarray, baseline: np.ndarray, level: float) -> Interval | None:
    """Lift as a share of the baseline's value, unless that value could be 0."""
    lower, upper = np.quantile(baseline, [0.001, 0.999])
    if lower <= 0 <= upper:
        return None
    return interval(lift[baseline != 0] / np.abs(baseline[baseline != 0]), level)


def _decide(
    name: str, lift: Interval, level: float, criteria: Criteria, doubts: Sequence[Doubt]
) -> tuple[str, str, list[Doubt]]:
    """The verdict, its reason, and the doubts that held it back."""
    if name == criteria.baseline:
        return "cannot_tell", "It is the baseline that the others are judged against.", []
    worst, best = sorted(criteria.direction * end for end in (lift.lower, lift.upper))
    room = max(worst - criteria.min_lift, criteria.min_lift - best)
    verdict = "ship" if worst > criteria.min_lift else "do_not_ship" if room > 0 else "cannot_tell"
    if verdict == "cannot_tell" or sum(doubt.swing for doubt in doubts) < room:
        return verdict, f"{_claim(verdict, lift, level, criteria)}.", []
    blocking = [doubt for doubt in doubts if doubt.swing * len(doubts) >= room]
    claim = _claim(verdict, lift, level, criteria, doubted=True)
    clauses = " and ".join(doubt.clause for doubt in blocking)
    return "cannot_tell", f"{claim}, but {clauses}, which could reverse that.", blocking


def _claim(
    verdict: str, lift: Interval, level: float, criteria: Criteria, doubted: bool = False
) -> str:
    against = wording.baseline_name(criteria.baseline)
    if lift.lower == lift.upper == criteria.min_lift == 0:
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
        f"by {estimate} ({wording.level_text(level)} interval {lower} to {upper})"
    )
