"""A guardrail is one more verdict: on another column, with its limit for the margin."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bayesope.checks.findings import coded
from bayesope.columns.guardrails import Limit
from bayesope.review.named_draws import NamedDraws
from bayesope.review.summary import Criteria, Grounds, Guardrail, Judgement
from bayesope.wording import percent, span

_VERDICTS = {"do_not_ship": "broken", "cannot_tell": "cannot_tell", "ship": "holds"}  # worst first
_OF_THE_REWARD = (
    "rewards_collapsed",
    "tables_disagree",
    "loggers_differ",
)  # warnings that say nothing of the rest


def as_question(grounds: Grounds, draws: NamedDraws, limit: Limit) -> tuple[Grounds, NamedDraws]:
    """The review as it would be with that column for its reward."""
    metric, margin = grounds.metrics[limit.column], -limit.change if limit.at_most else limit.change
    criteria = Criteria(
        grounds.criteria.baseline,
        margin,
        limit.at_most,
        relative_min_lift=margin if limit.relative else None,
        sequential=grounds.criteria.sequential,
    )
    policies = {
        name: replace(support, sensitivity=metric.sensitivity.get(name))
        for name, support in grounds.policies.items()
    }
    values = draws.guardrails[limit.column]
    own = replace(draws, intent_value=values, intent_per=None, log_value=None, drifted_value=None)
    warnings = [each for each in grounds.warnings if each.code not in _OF_THE_REWARD]
    late = coded(grounds.warnings, "rewards_collapsed")
    warnings += [replace(x, details={}) for x in late if x.details.get("column") == limit.column]
    grounds = replace(grounds, criteria=criteria, policies=policies, warnings=warnings)
    return replace(grounds, reward_range=metric.range, row_spread=metric.row_spread), own


def guarded(judgement: Judgement, limits: Sequence[tuple[Limit, Judgement]]) -> Judgement:
    """With the guardrails' verdicts, and the one verdict that covers them all."""
    guardrails = dict(_by_column(limits))
    broken, unsure = (
        [column for column, each in guardrails.items() if each.verdict == verdict]
        for verdict in ("broken", "cannot_tell")
    )
    blocking = broken or (unsure if judgement.verdict != "do_not_ship" else [])
    if not blocking:
        return replace(judgement, guardrails=guardrails)
    told = "; ".join(_told(column, guardrails[column]) for column in blocking)
    what = "But it" if judgement.verdict == "ship" else "It also"
    what += " breaks a guardrail" if broken else " may break a guardrail"
    return replace(
        judgement,
        guardrails=guardrails,
        verdict="do_not_ship" if broken else "cannot_tell",
        reason=f"{judgement.reason} {what}: {told}.",
        held_back_by=[*judgement.held_back_by, *(f"guardrail:{column}" for column in blocking)],
    )


def _by_column(limits: Sequence[tuple[Limit, Judgement]]) -> Iterator[tuple[str, Guardrail]]:
    for column in dict.fromkeys(limit.column for limit, _ in limits):
        own = [(limit, each) for limit, each in limits if limit.column == column]
        worst = min((_met(*pair) for pair in own), key=lambda x: [*_VERDICTS].index(x.verdict))
        yield (
            column,
            Guardrail(
                value=worst.value,
                lift=worst.lift,
                relative_lift=worst.relative_lift,
                limit=" and ".join(str(limit) for limit, _ in own),
                verdict=_VERDICTS[worst.verdict],
                held_back_by=worst.held_back_by,
            ),
        )


def _met(limit: Limit, judged: Judgement) -> Judgement:
    """A limit of no change is met by a tie, which would not ship."""
    tied = judged.lift.lower == judged.lift.upper == limit.change == 0
    return replace(judged, verdict="ship") if tied else judged


def change_text(guardrail: Guardrail) -> str:
    """In the terms of its limit."""
    if (share := guardrail.relative_lift) and "%" in guardrail.limit:
        return "{} [{}, {}]".format(*(percent(each, signed=True) for each in vars(share).values()))
    return span(guardrail.lift, signed=True)


def _told(column: str, guardrail: Guardrail) -> str:
    told = f"{column} changes by {change_text(guardrail)}, where {guardrail.limit} is allowed"
    return told + ", and the warnings could move that" * bool(guardrail.held_back_by)
