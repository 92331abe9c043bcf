"""What it would take to settle an open verdict. `plan` prints this, and the review quotes it.

The lift is taken to be as estimated, and each source's variance to fall as one over its rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from bayesope.checks.findings import Doubt, NextStep
from bayesope.checks.support import EXPLORE
from bayesope.records import always
from bayesope.review.summary import Judgement
from bayesope.review.verdict import Contest
from bayesope.sampling.arrays import TINY
from bayesope.wording import roughly

USUAL_POWER = 0.8
_MOST_TIMES = 10_000  # the present rows; past it, the lift is as good as at the margin
_SOURCES = {
    "log_rows": ("noise in the log", "more log rows"),
    "target_rows": ("the target's mix", "more target rows"),
    "audit": ("errors that the mappers may share", "more audited rows"),
}
_AGAINST_DRIFT = (
    "No number of further rows would settle it: the doubt comes most from drift. Log decisions on "
    "today's traffic; or label target rows, or add their rewards."
)


@dataclass(frozen=True)
class Needs:
    """Further rows of one kind that would settle the verdict alone; None where no number would."""

    verdict: str
    log_rows: int | None = always()
    target_rows: int | None = always()
    audits: int | None = always()
    together: dict[str, int] | None = always()  # where no one kind would, but all of them would
    ab_test_rows: int | None = always()  # in both arms of an even live test, for comparison
    next_step: NextStep | None = always()


def needs(
    name: str,
    judged: Judgement,
    contests: Sequence[Contest],
    doubts: Sequence[Doubt],
    power: float = USUAL_POWER,
) -> Needs:
    """`contests` are the reward's and each guardrail's. All that are open must be settled."""
    excesses = [(each, each.excess(name)) for each in contests]
    open_ones = [each for each, x in excesses if x.lower <= 0 <= x.upper and x.lower < x.upper]
    if judged.verdict != "cannot_tell" or not (open_ones or judged.held_back_by):
        return Needs(judged.verdict)
    live = _largest([_live_test(each, name, power) for each in open_ones or contests[:1]])
    if step := _instead_of_rows(name, judged, contests[0], doubts, bool(open_ones)):
        audits = step.rows if step.remedy == "audit" else None
        return Needs(judged.verdict, audits=audits, ab_test_rows=live, next_step=step)
    each = [_Sources.of(contest, name, power) for contest in open_ones]
    alone = {kind: _largest([one.further([kind])[kind] for one in each]) for kind in _SOURCES}
    hardest = min(each, key=lambda one: one.wanted)
    kinds = sorted(hardest.rows, key=lambda kind: -hardest.part[kind])
    kinds = kinds[:1] + [kind for kind in kinds[1:] if hardest.part[kind] > hardest.wanted / 10]
    together = None
    if settling := [kind for kind in kinds if alone[kind]]:
        remedy, rows = settling[0], alone[settling[0]]
        message = (
            f"About {rows:,} {_SOURCES[remedy][1]} would settle it {power:.0%} of the time, if it "
            f"is as estimated: the doubt comes from {_SOURCES[remedy][0]}."
        )
    else:
        joint = {kind: _largest([one.further(kinds)[kind] for one in each]) for kind in kinds}
        together = {k: rows for k, rows in joint.items() if rows} if all(joint.values()) else None
        remedy, rows, message = kinds[0], joint[kinds[0]] if together else None, _no_number(hardest)
        if together:
            told = " and ".join(f"{rows:,} {_SOURCES[k][1]}" for k, rows in together.items())
            message = f"No one kind of row would settle it, but about {told} together would."
    step = NextStep(remedy, rows, message)
    return Needs(
        judged.verdict,
        alone["log_rows"],
        alone["target_rows"],
        alone["audit"],
        together,
        live,
        step,
    )


def _largest(rows: Sequence[int | None]) -> int | None:
    return None if None in rows else max(each or 0 for each in rows)


def _instead_of_rows(
    name: str, judged: Judgement, contest: Contest, doubts: Sequence[Doubt], is_open: bool
) -> NextStep | None:
    """A warning that more rows would not lift has its own remedy."""
    blocking, warnings = judged.held_back_by, contest.grounds.warnings
    blocking = [
        *blocking,
        *(code for each in judged.guardrails.values() for code in each.held_back_by),
    ]
    steps = [doubt.next_step for code in blocking for doubt in doubts if doubt.code == code]
    if not steps and any((each.code, each.policy) == ("weights_off", name) for each in warnings):
        return EXPLORE
    weak = [doubt.next_step for doubt in doubts if doubt.code == "audit_needed"]
    return next(filter(None, [*steps, *weak]), None if is_open else EXPLORE)


def _no_number(sources: "_Sources") -> str:
    if sources.wanted > 1 / _MOST_TIMES and 1 - sum(sources.part.values()) > sources.wanted:
        return _AGAINST_DRIFT
    return (
        "No practical number of rows would settle it: the estimate lies too near the margin. "
        "Choose a margin (--min-lift) that matters, or decide on other grounds."
    )


def _scores(contest: Contest, power: float) -> tuple[float, float]:
    """Standard errors: from the estimate to an end of its interval, and for that power."""
    score = NormalDist().inv_cdf
    return score((1 + contest.grounds.level) / 2) * contest.widening, score(power)


def _live_test(contest: Contest, name: str, power: float) -> int | None:
    grounds, distance = contest.grounds, contest.excess(name).estimate
    spread, limits, mean = grounds.row_spread, grounds.reward_range, contest.baseline.mean()
    if spread is None and limits:  # a result of an earlier version: the most that it can be
        spread = math.sqrt(max((limits.high - mean) * (mean - limits.low), 0))
    if not (spread and distance):
        return None
    return roughly((2 * spread * sum(_scores(contest, power)) / distance) ** 2)


@dataclass(frozen=True)
class _Sources:
    """Of one open contest's doubt. Drift is what the parts leave."""

    wanted: float  # the share of the variance that may remain
    part: dict[str, float]  # of the variance
    rows: dict[str, float]  # behind each part that is not 0
    unaudited: float

    @classmethod
    def of(cls, contest: Contest, name: str, power: float) -> "_Sources":
        grounds, excess = contest.grounds, contest.excess(name)
        reach = (excess.lower if excess.estimate > 0 else excess.upper) - excess.estimate
        to_end, for_power = _scores(contest, power)
        wanted = (excess.estimate / reach * to_end / (to_end + for_power)) ** 2 if reach else 0.0
        part, rows = {"log_rows": 1.0}, {"log_rows": float(grounds.inputs["log"].rows)}
        sensitivity = grounds.policies[name].sensitivity
        if sensitivity and (of := sensitivity.lift_variance).total > 0:
            if contest.draws.mix_is_stated or not grounds.rows.target:
                of = replace(of, target_shift=0.0)
            part["log_rows"] = (of.rewards + of.source_shift) / (of.total + TINY)
            if of.target_shift:
                part["target_rows"] = of.target_shift / of.total
                rows["target_rows"] = grounds.inputs["target"].rows
            if of.shared_error:
                part["audit"] = of.shared_error / of.total
                rows["audit"] = _audits_worth(contest, name, of.shared_error)
        return cls(wanted, part, rows, grounds.inputs["log"].rows - grounds.rows.audited)

    def further(self, kinds: Sequence[str]) -> dict[str, int | None]:
        """The rows of each kind, if all of those grow by one factor."""
        falling = sum(self.part.get(kind, 0) for kind in kinds)
        left = self.wanted - (1 - falling)
        if left * _MOST_TIMES <= falling or not falling:
            return dict.fromkeys(kinds)
        found: dict[str, int | None] = {
            kind: roughly(self.rows.get(kind, 0) * (falling / left - 1)) for kind in kinds
        }
        if (found.get("audit") or 0) > self.unaudited + (found.get("log_rows") or 0):
            found["audit"] = None
        return found


def _audits_worth(contest: Contest, name: str, variance: float) -> float:
    """The audited rows, with those that the prior is worth.

    One audited row is misplaced at the shared error's rate, and then moves weight psi between two
    intents' lifts.
    """
    grounds, draws = contest.grounds, contest.draws
    value = draws.intent_value.mean(axis=(0, 1))
    lift = value[draws.index(name)] - value[draws.index(grounds.criteria.baseline)]
    mix, psi = draws.mean_mix, np.median(draws.psi, axis=(0, 1))
    rate = grounds.shared_error.rate.estimate if grounds.shared_error else 0.0
    row_variance = 2 * rate * float((mix * psi) @ (lift - mix @ lift) ** 2)
    return float(max(row_variance / variance, grounds.rows.audited, 10 * len(draws.intents)))
