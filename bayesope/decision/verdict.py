"""From draws of value to ship, do not ship or cannot tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesope import wording
from bayesope.checks.doubts import Doubt, coded
from bayesope.decision import multiplicity
from bayesope.options.verdict import Limit
from bayesope.records import Interval
from bayesope.results.draws import NamedDraws, lift_over
from bayesope.results.summary import Criteria, FitSummary, Judgement

_LOOKS_IN = {"day": 1, "week": 7, "month": 31, "quarter": 92}


@dataclass(frozen=True)
class Contest:
    """Every policy against the baseline and its margin, on the draws' target mix.

    Arrays are (draw, policy).
    """

    fit: FitSummary
    draws: NamedDraws
    limit: Limit | None = None  # for a guardrail's column

    @property
    def is_on_level(self) -> bool:
        return bool(self.limit and self.limit.is_level)

    @cached_property
    def value(self) -> np.ndarray:
        return self.draws.value.reshape(-1, 1 + len(self.draws.policies))

    @cached_property
    def baseline(self) -> np.ndarray:
        return self.value[:, self.draws.index(self.fit.criteria.baseline)]

    @cached_property
    def lift(self) -> np.ndarray:
        return lift_over(self.value, self.draws.index(self.fit.criteria.baseline))

    @cached_property
    def gain(self) -> np.ndarray:
        return self.fit.criteria.direction * self.lift

    @cached_property
    def margin(self) -> np.ndarray:
        """(draw,) in the reward's units."""
        share = self.fit.criteria.relative_min_lift
        fixed = np.full(len(self.value), self.fit.criteria.min_lift)
        if self.is_on_level:
            return fixed - self.fit.criteria.direction * self.baseline
        return fixed if share is None else share * np.abs(self.baseline)

    @cached_property
    def widening(self) -> float:
        """Of the intervals behind the verdicts."""
        return self._widening(self.fit.criteria.simultaneous)

    @cached_property
    def shown_widening(self) -> float:
        return self._widening(False) if self.fit.criteria.own_intervals else self.widening

    def _widening(self, together: bool) -> float:
        criteria, history, look = self.fit.criteria, self.fit.history, 1
        if history:  # at most one look for each day since the log began
            days = np.array([history.periods[at].period for at in (0, -1)], "datetime64[D]")
            look = int(np.ptp(days).astype(int)) + _LOOKS_IN[history.period]
        judged = np.delete(
            self.value if self.is_on_level else self.gain,
            [0, self.draws.index(criteria.baseline)],
            1,
        )
        return multiplicity.widening(
            self.fit.level, judged if together else None, look if criteria.sequential else None
        )

    def interval(self, draws: np.ndarray) -> Interval:
        return multiplicity.widened(draws, self.fit.level, self.shown_widening)

    def excess(self, name: str, as_shown: bool = False) -> Interval:
        """The gain beyond the margin."""
        widening = self.shown_widening if as_shown else self.widening
        return multiplicity.widened(
            self.gain[:, self.draws.index(name)] - self.margin, self.fit.level, widening
        )


def judge(contest: Contest, doubts: Mapping[str, Sequence[Doubt]]) -> dict[str, Judgement]:
    """Each candidate's value, paired lift and verdict."""
    gain, limits = contest.gain, contest.fit.reward_range
    entered = np.arange(gain.shape[1]) >= (not contest.fit.has_logging_policy)
    best = entered & (gain == gain[:, entered].max(axis=1, keepdims=True))
    prob_best = (best / best.sum(axis=1, keepdims=True)).mean(axis=0)
    judged = {}
    for index, name in enumerate(contest.draws.policies, 1):
        lift, value = (contest.interval(x[:, index]) for x in (contest.lift, contest.value))
        if limits and contest.draws.intent_per is None:  # widening must not leave the range
            low, high = min(limits.low, contest.value.min()), max(limits.high, contest.value.max())
            value = Interval(value.estimate, max(value.lower, low), min(value.upper, high))
        verdict, reason, blocking = _decide(contest, name, lift, doubts.get(name, ()))
        judged[name] = Judgement(
            value=value,
            lift=lift,
            relative_lift=_relative(contest, contest.lift[:, index]),
            prob_better=float((1 + np.sign(gain[:, index]).mean()) / 2),
            prob_best=float(prob_best[index]),
            expected_loss=float(np.maximum(0 - gain[:, index], 0).mean()),
            verdict=verdict,
            reason=reason + _assumed(contest.fit),
            held_back_by=list(dict.fromkeys(doubt.code for doubt in blocking)),
            reversing_new_intent=None if verdict == "cannot_tell" else _reversing(contest, name),
        )
    return judged


def _reversing(contest: Contest, name: str) -> float | None:
    """The share x at which (1 - x) gain + x worst meets the margin, for the estimated gain."""
    limits = contest.fit.reward_range
    if not (limits and contest.fit.has_shift) or contest.draws.intent_per is not None:
        return None
    gain, excess = np.median(contest.gain[:, contest.draws.index(name)]), contest.excess(name)
    share = excess.estimate / (gain + np.sign(excess.estimate) * (limits.high - limits.low))
    return float(share) if 0 < share < 1 else None


def _assumed(fit: FitSummary) -> str:
    return "".join(f" {each.message}" for each in coded(fit.warnings, "segment_not_in_target"))


def _relative(contest: Contest, lift: np.ndarray) -> Interval | None:
    """Lift as a share of the baseline's value, unless that value could be 0."""
    baseline = contest.baseline
    lower, upper = np.quantile(baseline, [0.001, 0.999])
    if lower <= 0 <= upper:
        return None
    return contest.interval(lift[baseline != 0] / np.abs(baseline[baseline != 0]))


def _decide(
    contest: Contest, name: str, lift: Interval, doubts: Sequence[Doubt]
) -> tuple[str, str, list[Doubt]]:
    """The verdict, its reason, and the doubts that held it back."""
    if name == contest.fit.criteria.baseline:
        return "cannot_tell", "It is the baseline that the others are judged against.", []
    excess = contest.excess(name)
    room = max(excess.lower, -excess.upper)
    verdict = "ship" if excess.lower > 0 else "do_not_ship" if room > 0 else "cannot_tell"
    if verdict == "cannot_tell" and (own := contest.excess(name, True)).lower * own.upper > 0:
        claim = _claim(
            "ship" if own.lower > 0 else "do_not_ship", name, lift, contest, doubted=True
        )
        count = len(contest.draws.policies) - (contest.fit.criteria.baseline is not None)
        return verdict, f"{claim}, but among {count} candidates that could be luck.", []
    if verdict == "cannot_tell" or sum(doubt.swing for doubt in doubts) < room:
        return verdict, f"{_claim(verdict, name, lift, contest)}.", []
    blocking = [doubt for doubt in doubts if doubt.swing * len(doubts) >= room]
    claim = _claim(verdict, name, lift, contest, doubted=True)
    clauses = " and ".join(doubt.clause for doubt in blocking)
    return "cannot_tell", f"{claim}, but {clauses}, which could reverse that.", blocking


def margin_text(criteria: Criteria) -> str:
    if (share := criteria.relative_min_lift) is not None:
        return f"{100 * criteria.direction * share:+g}%"
    return wording.number(criteria.direction * criteria.min_lift, signed=True)


def _claim(verdict: str, name: str, lift: Interval, contest: Contest, doubted: bool = False) -> str:
    criteria = contest.fit.criteria
    against = wording.baseline_name(criteria.baseline, contest.fit.has_logging_policy)
    if lift.lower == lift.upper == criteria.min_lift == 0:
        return f"Its value is that of {against} in every draw, so its lift is 0"
    verb = "could be" if verdict == "cannot_tell" else "seems to be" if doubted else "is"
    if criteria.min_lift == 0:
        side = {"ship": "better", "do_not_ship": "worse"}.get(verdict, "better or worse")
        claim = f"{side} than {against}"
    else:
        side = {"ship": "past", "do_not_ship": "short of"}.get(verdict, "past or short of")
        claim = f"{side} the margin of {margin_text(criteria)} against {against}"
    estimate, lower, upper = wording.limits(lift, signed=True)
    drawn = contest.lift[:, contest.draws.index(name)]
    if criteria.relative_min_lift is not None and (share := _relative(contest, drawn)):
        estimate, lower, upper = (wording.percent(each, True) for each in vars(share).values())
    what = "cost" if criteria.lower_is_better else "reward"
    what = f"{what} per {contest.fit.per}" if contest.fit.per else f"mean {what}"
    return (
        f"It {verb} {claim}: the {what} changes by {estimate} "
        f"({wording.level_text(contest.fit.level)} interval {lower} to {upper})"
    )
