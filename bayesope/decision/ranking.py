"""The candidates taken together: which is best, and what could make the choice a poor one."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayesope.decision.verdict import Contest
from bayesope.problems import Finding
from bayesope.records import interval
from bayesope.results.summary import Decision, Judgement
from bayesope.wording import number, span

# The warnings that follow from the criteria, and so are made again by `judge`.
CODES = ("worse_than_running", "wide_margin")
_WIDE_MARGIN = 0.05  # of the baseline's value


def decide(contest: Contest, judged: Mapping[str, Judgement]) -> Decision:
    """The best is the best that ships; or, if none does, the best that breaks no guardrail."""
    index, mean = contest.draws.index, contest.gain.mean(0)

    def standing(name: str) -> tuple[bool, bool, float]:
        sound = all(each.verdict != "broken" for each in judged[name].guardrails.values())
        return (
            judged[name].verdict == "ship",
            sound,
            float(f"{mean[index(name)]:.10g}"),
        )  # ties keep their order

    names = [name for name in judged if name != contest.fit.criteria.baseline]
    ranking = sorted(names, key=standing, reverse=True)
    shipped = [index(name) for name in ranking if judged[name].verdict == "ship"]
    rivals = [index(name) for name in ranking if standing(name)[1] or name == ranking[0]]
    gain = contest.gain[:, [*rivals, index(contest.fit.criteria.baseline)]]
    leads = gain == gain.max(1, keepdims=True)
    return Decision(
        best=ranking[0] if ranking else None,
        prob_best=float((leads[:, 0] / leads.sum(1)).mean()) if ranking else None,
        ranking=ranking,
        prob_false_ship=float((contest.gain[:, shipped] <= 0).any(1).mean()) if shipped else None,
        widening=contest.widening,
        shown_widening=contest.shown_widening
        if contest.shown_widening < contest.widening
        else None,
    )


def cautions(contest: Contest, judged: Mapping[str, Judgement]) -> Iterator[Finding]:
    fit, criteria = contest.fit, contest.fit.criteria
    for name, each in judged.items() if criteria.baseline and fit.has_logging_policy else ():
        at = contest.draws.index(name)
        lift = interval(contest.value[:, at] - contest.value[:, 0], fit.level)
        loses = max(criteria.direction * lift.lower, criteria.direction * lift.upper) < 0
        if loses and (each.verdict == "ship" or each.prob_better > 0.5):
            message = (
                f"{name!r} beats {criteria.baseline!r}, but is worse than the policy now running, "
                f"by {span(lift, signed=True)}. Leave out --baseline to judge it against that."
            )
            yield Finding("worse_than_running", message, name, {"lift": lift.estimate})
    value = abs(float(np.median(contest.baseline)))
    if criteria.relative_min_lift is None and _WIDE_MARGIN * value < -criteria.min_lift < min(
        value, 1
    ):
        share = -criteria.min_lift / value
        message = (
            f"--min-lift {criteria.min_lift:g} is in the reward's units, so it accepts a loss of "
            f"{share:.0%} of the baseline's {number(value)}. If you meant a percentage, write "
            f"--min-lift {100 * criteria.min_lift:g}%."
        )
        yield Finding("wide_margin", message, details={"share": share})
