"""What it would take to settle an open verdict. `plan` prints this, and the review quotes it.

Each source's variance falls as one over its rows, but for drift that has been measured. The chance
of a verdict is averaged over the lift's posterior: its assurance (O'Hagan and others, 2005).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from scipy import optimize

from bayesope.arrays import TINY
from bayesope.checks.designs import DESIGN_CODES
from bayesope.checks.doubts import Doubt, NextStep
from bayesope.checks.support import EXPLORE
from bayesope.decision.verdict import Contest
from bayesope.records import always
from bayesope.results.summary import Judgement
from bayesope.wording import roughly

USUAL_POWER = 0.8
_MOST_TIMES = 10_000  # the present rows
_HOPELESS = 0.1  # the best chance of a verdict, below which no rows are advised
_NEARLY = 0.9  # of the best chance, where that is short of the power asked for
_NORMAL = NormalDist()
_ROWS = {
    "log_rows": "more log rows",
    "target_rows": "more target rows",
    "audit": "more audited rows",
    "grades": "more graded rows",
}
_DOUBTS = {
    "log_rows": "noise in the log",
    "target_rows": "the target's mix",
    "audit": "errors that the mappers may share",
    "grades": "the rows that have no true reward",
    "unmeasured": "drift that these rows are too few to rule out",
    "measured": "drift, which more rows do not shrink",
    "decisions": "noise in the target's own decisions, which the new rows must have too",
}
_MEND = NextStep("exploration", None, "Mend what the warnings name, and review again.")
_AGAINST_DRIFT = "Log decisions on today's traffic, and give them as the target."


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
    grades: int | None = None  # under a judge, or in an eval set with blanks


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
    each = [_Sources.of(contest, name) for contest in open_ones or contests[:1]]
    live = _largest([one.live_test(power) for one in each])
    if step := _instead_of_rows(name, judged, contests[0], doubts, bool(open_ones)):
        audits, grades = (step.rows if step.remedy == x else None for x in ("audit", "grades"))
        return Needs(
            judged.verdict, audits=audits, ab_test_rows=live, next_step=step, grades=grades
        )
    hardest = min(each, key=lambda one: one.wanted(power))
    alone = {kind: _largest([one.further([kind], power)[kind] for one in each]) for kind in _ROWS}
    step, together = _advice(each, hardest, alone, power)
    weak = next((x.next_step for x in doubts if x.code == "audit_needed" and x.next_step), None)
    if weak and weak.rows and step.rows:  # a verdict would be held until there are those labels
        together = together or {step.remedy: step.rows}
        together["audit"] = max(together.get("audit", 0), weak.rows)
        step = NextStep(step.remedy, together[step.remedy], f"{step.message} {weak.message}")
    if (design := contests[0].fit.facts.design) and design.decisions != "rows":
        step = replace(step, message=step.message.replace("log rows", design.decisions))
    log_rows, target_rows, audits, grades = alone.values()
    return Needs(judged.verdict, log_rows, target_rows, audits, together, live, step, grades)


def _advice(
    each: Sequence["_Sources"], hardest: "_Sources", alone: dict[str, int | None], power: float
) -> tuple[NextStep, dict[str, int] | None]:
    """With the rows of several kinds, if it takes those together."""
    kinds = sorted(hardest.part, key=lambda kind: -hardest.part[kind])
    doubt = f"the largest doubt is {_DOUBTS[hardest.largest]}."
    for kind in filter(alone.get, kinds):
        message = f"About {alone[kind]:,} {_ROWS[kind]} would settle it {power:.0%} of the time: "
        return NextStep(kind, alone[kind], message + doubt), None
    best = min(one.chance(one.least()) for one in each)
    if best < _HOPELESS:
        doubt = f"the largest doubt is {_DOUBTS['measured']}."
        message = f"No number of further rows would settle it: {doubt} {_AGAINST_DRIFT}"
        return NextStep("log_rows", None, message), None
    chance = min(power, _NEARLY * best)
    every = list(dict.fromkeys(kind for one in (hardest, *each) for kind in one.part))
    for size in range(1, len(every) + 1):  # the fewest kinds that do
        chosen = [*kinds, *every[len(kinds) :]][:size]
        found = {k: _largest([one.further(chosen, chance)[k] for one in each]) for k in chosen}
        if None not in found.values():
            break
    rows = {kind: number for kind, number in found.items() if number}
    told = " and ".join(f"{number:,} {_ROWS[kind]}" for kind, number in rows.items())
    message = (
        f"About {told}{' together' * (len(rows) > 1)} would settle it {chance:.0%} of the time"
    )
    message += (
        f", and no number over {best:.0%}: {doubt} {_AGAINST_DRIFT}"
        if chance < power
        else f": {doubt}"
    )
    first = next(iter(rows), kinds[0])
    return NextStep(first, rows.get(first), message), rows if len(rows) > 1 else None


def _largest(rows: Sequence[int | None]) -> int | None:
    return None if None in rows else max(each or 0 for each in rows)


def _instead_of_rows(
    name: str, judged: Judgement, contest: Contest, doubts: Sequence[Doubt], is_open: bool
) -> NextStep | None:
    """A warning that more rows would not lift has its own remedy."""
    blocking, warnings = judged.held_back_by, contest.fit.warnings
    blocking = [
        *blocking,
        *(code for each in judged.guardrails.values() for code in each.held_back_by),
    ]
    steps = [doubt.next_step for code in blocking for doubt in doubts if doubt.code == code]
    if contest.fit.drift and contest.fit.drift.strange:  # which no further rows explain
        steps += [doubt.next_step for doubt in doubts if doubt.code == "traffic_strange"]
    steps += [
        doubt.next_step
        for doubt in doubts
        if doubt.code in DESIGN_CODES and doubt.swing == math.inf
    ]
    if not steps and any((each.code, each.policy) == ("weights_off", name) for each in warnings):
        return EXPLORE
    return next(filter(None, steps), None if is_open else _MEND)


@dataclass(frozen=True)
class _Sources:
    """Of one open contest's doubt. Measured drift is what the parts leave."""

    score: float  # the estimate's distance from the margin, in standard errors
    critical: float  # the distance that a verdict takes
    part: dict[str, float]  # of the variance, by the kind of row that shrinks it
    rows: dict[str, float]  # behind each part
    largest: str  # of `_DOUBTS`
    free: dict[str, float]  # the log's rows that could still get an audit, or a grade
    live_rows: float | None  # of an even A/B test that is as precise as the review

    @classmethod
    def of(cls, contest: Contest, name: str) -> "_Sources":
        fit, excess = contest.fit, contest.excess(name)
        critical = _NORMAL.inv_cdf((1 + fit.level) / 2) * contest.widening
        reach = (excess.lower if excess.estimate > 0 else excess.upper) - excess.estimate
        error = abs(reach) / critical + TINY
        spread, limits, mean = fit.row_spread, fit.reward_range, contest.baseline.mean()
        if spread is None and limits:  # a result of an earlier version: the most that it can be
            spread = math.sqrt(max((limits.high - mean) * (mean - limits.low), 0))
        live = (2 * spread / error) ** 2 if spread and reach else None
        used = {"audit": fit.rows.audited, "grades": fit.graded_rows}
        free = {kind: max(fit.inputs["log"].rows - rows, 0) for kind, rows in used.items()}
        return cls(abs(excess.estimate) / error, critical, *_parts(contest, name), free, live)

    def chance(self, left: float) -> float:
        """Of a verdict, once that share of the variance is left. The estimate moves by the rest."""
        moves, needed = math.sqrt(max(1 - left, 1e-12)), self.critical * math.sqrt(left)
        return sum(_NORMAL.cdf((side - needed) / moves) for side in (self.score, -self.score))

    def wanted(self, chance: float) -> float:
        """The share of the variance that may be left."""
        if self.chance(1.0) >= chance:
            return 1.0
        return float(optimize.brentq(lambda left: self.chance(left) - chance, 0, 1))

    def least(self) -> float:
        return max(1 - sum(self.part.values()) * (1 - 1 / _MOST_TIMES), 0.0)

    def live_test(self, chance: float) -> int | None:
        return roughly(self.live_rows / self.wanted(chance)) if self.live_rows else None

    def further(self, kinds: Sequence[str], chance: float) -> dict[str, int | None]:
        """The rows of each kind, if all of those grow by one factor."""
        falling = sum(self.part.get(kind, 0) for kind in kinds)
        left = self.wanted(chance) - (1 - falling)
        if left * _MOST_TIMES < falling or not falling:
            return dict.fromkeys(kinds)
        found = {kind: roughly(self.rows.get(kind, 0) * (falling / left - 1)) for kind in kinds}
        for kind, free in self.free.items():
            if found.get(kind, 0) > free + found.get("log_rows", 0):
                if "log_rows" not in kinds:
                    return dict.fromkeys(kinds)
                found["log_rows"] = found[kind]  # there must be rows to audit or grade
        return dict(found)


def _parts(contest: Contest, name: str) -> tuple[dict[str, float], dict[str, float], str]:
    """`part`, `rows` and `largest`."""
    fit, sensitivity = contest.fit, contest.fit.policies[name].sensitivity
    rows = {f"{part}_rows": float(each.rows) for part, each in fit.inputs.items()}
    of = sensitivity and (
        sensitivity.value_variance if contest.is_on_level else sensitivity.lift_variance
    )
    if not (sensitivity and of and of.total > 0):
        return {"log_rows": 1.0}, rows, "log_rows"
    has_target = "target_rows" in rows and not (
        contest.draws.mix_is_stated and len(contest.draws.intents) > 1
    )
    if (today := sensitivity.target_lift_variance) and has_target:
        worth = rows["target_rows"] * max(today / sensitivity.lift_variance.total, 1)
        return {"target_rows": 1.0}, {"target_rows": worth}, "decisions"
    measured = of.drift if of.measured_drift is None else of.measured_drift
    doubts = {
        "log_rows": of.rewards - of.grading + of.source_shift,
        "grades": of.grading,
        "target_rows": of.target_shift * has_target,
        "audit": of.shared_error,
        "unmeasured": of.drift - measured,
        "measured": measured,
    }
    total, part = sum(doubts.values()) + TINY, {kind: doubts[kind] for kind in _ROWS}
    # Drift between the tables is seen through the noise of both; drift in time, through the log's.
    between = has_target and fit.drift is not None and fit.drift.from_ != ["history"]
    of_target = rows["log_rows"] / (rows["log_rows"] + rows["target_rows"]) if between else 0.0
    part["log_rows"] += doubts["unmeasured"] * (1 - of_target)
    part["target_rows"] += doubts["unmeasured"] * of_target
    rows["grades"] = fit.graded_rows
    if of.shared_error:
        rows["audit"] = _audits_worth(contest, name, of.shared_error)
    shares = {kind: each / total for kind, each in part.items() if each > 0}
    return shares or {"log_rows": 0.0}, rows, max(doubts, key=doubts.__getitem__)


def _audits_worth(contest: Contest, name: str, variance: float) -> float:
    """The audited rows, with those that the prior is worth.

    One audited row is misplaced at the shared error's rate, and then moves weight psi between two
    intents' lifts.
    """
    fit, draws = contest.fit, contest.draws
    value = draws.intent_value.mean(axis=(0, 1))
    lift = value[draws.index(name)] - value[draws.index(fit.criteria.baseline)]
    mix, psi = draws.mean_mix, np.median(draws.psi, axis=(0, 1))
    rate = fit.shared_error.rate.estimate if fit.shared_error else 0.0
    row_variance = 2 * rate * float((mix * psi) @ (lift - mix @ lift) ** 2)
    return float(max(row_variance / variance, fit.rows.audited, 10 * len(draws.intents)))
