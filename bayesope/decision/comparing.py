"""Whether two reviews differ by more than noise, and what to do with a canary.

The two are taken as independent, so a change has the variance v1 + v2. If their logs share rows,
that is too large, and the test errs towards agreement. Its level is split over all that is compared
(Bonferroni).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from bayesope.decision.verdict import margin_text
from bayesope.names import column_key
from bayesope.options.verdict import Limit
from bayesope.problems import InputError
from bayesope.records import Interval, interval, joined
from bayesope.results.comparison import Change, Changes, GuardrailChange, LiftChange, Verdicts
from bayesope.results.draws import NamedDraws, lift_over
from bayesope.results.summary import Review
from bayesope.wording import baseline_name, listing

_OF_LIFTS, _OF_SHARES = 0.06, 0.02  # the chances of any false alarm
_REACH = 0.9  # the interval that stands for a posterior's spread


@dataclass(frozen=True)
class _Figure:
    shown: Interval
    below: float  # the standard error on each side
    above: float

    @classmethod
    def of(cls, shown: Interval | None, draws: np.ndarray, review: Review) -> "_Figure":
        """A review that is read daily keeps the widening that allows for that."""
        looks = (
            review.decision.of_intervals if review.decision and review.criteria.sequential else 1
        )
        found, scale = interval(draws, _REACH), looks / NormalDist().inv_cdf((1 + _REACH) / 2)
        errors = found.estimate - found.lower, found.upper - found.estimate
        return cls(shown or interval(draws, review.level), *(scale * each for each in errors))


@dataclass(frozen=True)
class Side:
    review: Review
    draws: NamedDraws

    def lift(self, name: str, baseline: str | None, column: str | None = None) -> _Figure:
        draws, policy = self.draws, self.review.policies[name]
        shown = policy.lift if column is None else policy.guardrails[column].lift
        if column is not None:
            draws = replace(draws, intent_value=draws.guardrails[column], intent_per=None)
        lift = lift_over(draws.value, draws.index(baseline))[..., draws.index(name)]
        is_own = baseline == self.review.criteria.baseline
        return _Figure.of(shown if is_own else None, lift, self.review)

    def share(self, intent: str) -> _Figure:
        drawn = self.draws.target_share[..., self.draws.intents.index(intent)]
        return _Figure.of(self.review.shift[intent].target_share, drawn, self.review)


def _tested(earlier: _Figure, later: _Figure, alarms: float) -> Change:
    moved, errors = later.shown.estimate - earlier.shown.estimate, -NormalDist().inv_cdf(alarms / 2)
    lower = moved - errors * math.hypot(later.below, earlier.above)
    upper = moved + errors * math.hypot(later.above, earlier.below)
    change, agrees = Interval(moved, lower, upper), lower <= 1e-12 and upper >= -1e-12
    return Change(earlier=earlier.shown, later=later.shown, change=change, agrees=agrees)


def compare_reviews(earlier: Side, later: Side) -> Changes:
    later = _spelt_as(later, earlier.review)
    before, after = earlier.review, later.review
    first, second = _baselines(before, after)
    names = [x for x in after.candidates if x in before.policies and x not in (first, second)]
    intents = [x for x in after.shift if x in before.shift]
    _check_comparable(before, after, bool(names), bool(intents))
    guarded = [
        (name, column)
        for name in names
        for column in after.policies[name].guardrails
        if column in before.policies[name].guardrails
    ]

    def lifts(name: str, column: str | None = None) -> Change:
        figures = earlier.lift(name, first, column), later.lift(name, second, column)
        return _tested(*figures, _OF_LIFTS / (len(names) + len(guarded)))

    guardrails: dict[str, dict[str, GuardrailChange]] = {}
    for name, column in guarded:
        verdicts = Verdicts(*(x.policies[name].guardrails[column].verdict for x in (before, after)))
        found = joined(GuardrailChange, lifts(name, column), verdicts=verdicts)
        if not found.agrees or verdicts.earlier != verdicts.later:
            guardrails.setdefault(name, {})[column] = found
    policies = {name: _advised(name, lifts(name), before, after) for name in names}
    shares = {
        x: _tested(earlier.share(x), later.share(x), _OF_SHARES / len(intents)) for x in intents
    }
    judged = {x: Verdicts(before.policies[x].verdict, after.policies[x].verdict) for x in names}
    of_guardrails = [each for by_column in guardrails.values() for each in by_column.values()]
    return Changes(
        agrees=all(each.agrees for each in (*policies.values(), *of_guardrails)),
        is_canary=bool(after.facts.design and after.facts.design.arms),
        policies=policies,
        shares={intent: each for intent, each in shares.items() if not each.agrees},
        guardrails=guardrails,
        verdicts={name: each for name, each in judged.items() if each.earlier != each.later},
        notes=[*_notes(before, after, first, second)],
    )


def _spelt_as(side: Side, other: Review) -> Side:
    """With the other's spelling of its policies and its guardrails' columns."""
    review, draws = side.review, side.draws
    spelt = {column_key(name): name for name in (*other.metrics, *other.policies)}

    def name(own: str) -> str:
        is_taken = (theirs := spelt.get(column_key(own), own)) in (
            *review.policies,
            *review.metrics,
        )
        return own if is_taken else theirs

    def renamed(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name(own): each for own, each in by_name.items()}

    policies = {
        x: replace(y, guardrails=renamed(y.guardrails)) for x, y in renamed(review.policies).items()
    }
    limits = [replace(each, column=name(each.column)) for each in review.criteria.guardrails]
    baseline = review.criteria.baseline and name(review.criteria.baseline)
    criteria = replace(review.criteria, baseline=baseline, guardrails=limits)
    decision = review.decision and replace(
        review.decision, ranking=[*map(name, review.decision.ranking)]
    )
    return Side(
        replace(review, policies=policies, criteria=criteria, decision=decision),
        replace(
            draws, policies=tuple(map(name, draws.policies)), guardrails=renamed(draws.guardrails)
        ),
    )


def _is_kept(limit: Limit, later: Sequence[Limit]) -> bool:
    """Whether one of them is of the same kind, and no looser."""
    sign = 1 if limit.at_most else -1
    return any(
        replace(x, change=limit.change) == limit and sign * x.change <= sign * limit.change
        for x in later
    )


def _baselines(before: Review, after: Review) -> tuple[str | None, str | None]:
    """One policy for both if there is one, and otherwise each review's own."""
    first, second = before.criteria.baseline, after.criteria.baseline
    if second in before.policies:
        return second, second
    return first, first if first in after.policies else second


def _check_comparable(before: Review, after: Review, candidates: bool, intents: bool) -> None:
    if before.policies and after.policies and not candidates:
        raise InputError(
            f"The reviews have no candidate in common: the earlier has "
            f"{listing([*before.candidates])}, and the later {listing([*after.candidates])}. Give "
            "a candidate, or its arm, one name in both."
        )
    if not (candidates or intents):
        raise InputError("The reviews have no candidate or intent in common. Give two that do.")
    for option, one, other in (
        ("--per", bool(before.per), bool(after.per)),
        ("--lower-is-better", before.criteria.lower_is_better, after.criteria.lower_is_better),
    ):
        if candidates and one != other:
            raise InputError(f"Only one of the reviews has {option}. Review both by one metric.")


def _notes(before: Review, after: Review, first: str | None, second: str | None) -> Iterator[str]:
    if not (before.policies and after.policies):
        return
    against = [
        baseline_name(name or review.running_logger, review.has_logging_policy)
        for name, review in ((first, before), (second, after))
    ]
    if against[0] != against[1]:
        yield "The baselines, {} and {}, are taken to be one policy.".format(*against)
    elif before.criteria.baseline != after.criteria.baseline:
        yield f"Both lifts are over {against[0]}. Each verdict is against its own baseline."
    margins = [margin_text(each.criteria) for each in (before, after)]
    if margins[0] != margins[1]:
        yield "The margin changed from {} to {}.".format(*margins)
    rewards = [x.provenance.options.get("reward", "reward") for x in (before, after)]
    if rewards[0] != rewards[1]:
        yield "The rewards, {} and {}, are taken to be one metric.".format(*rewards)
    for which, one, other in (("earlier", before, after), ("later", after, before)):
        if alone := [x for x in one.candidates if x not in (*other.policies, first, second)]:
            yield f"Only the {which} review has {listing(alone, 4)}."


def _advised(name: str, found: Change, before: Review, after: Review) -> LiftChange:
    policy, direction = after.policies[name], after.criteria.direction
    is_short = not found.agrees and direction * found.change.estimate < 0
    broken = [x for x, each in policy.guardrails.items() if each.verdict == "broken"]
    limits = before.criteria.guardrails
    unwatched = [f"{x.column} {x}" for x in limits if not _is_kept(x, after.criteria.guardrails)]
    checks = [code for code in policy.held_back_by if not code.startswith("guardrail:")]
    faults = [x.code for x in after.warnings if x.code in ("split_mismatch", "split_changed")]
    if broken:
        advice, reason = "roll_back", f"It breaks the guardrail on {listing(broken)}."
    elif policy.verdict == "do_not_ship":
        advice, reason = "roll_back", "The later review says not to ship it."
    elif checks or faults:
        advice, reason = "hold", f"Mend the later review's {listing(checks or faults)} first."
    elif is_short and direction * found.later.estimate <= 0 and policy.verdict != "ship":
        advice, reason = "roll_back", "It falls short of the prediction, and shows no gain."
    elif policy.verdict != "ship":
        step = f" {policy.next_step.message}" if policy.next_step else ""
        advice, reason = "hold", f"The later verdict is still open.{step}"
    elif unwatched:
        advice, reason = "hold", f"The later review lacks the guardrail {listing(unwatched)}."
    else:
        smaller = ", though it gains less than predicted" * is_short
        advice, reason = "ramp", f"The later review ships it{smaller}."
    return joined(LiftChange, found, advice=advice, reason=reason)
