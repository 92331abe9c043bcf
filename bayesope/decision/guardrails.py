"""A guardrail is one more verdict: on another column, with its limit for the margin."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayesope.decision.verdict import Contest
from bayesope.options.verdict import Limit
from bayesope.results.draws import NamedDraws
from bayesope.results.summary import FitSummary, Guardrail, Judgement, Metric
from bayesope.wording import percent, span

_VERDICTS = {"do_not_ship": "broken", "cannot_tell": "cannot_tell", "ship": "holds"}  # worst first


def as_contest(fit: FitSummary, draws: NamedDraws, limit: Limit) -> Contest:
    """The review as it would be with that column for its reward."""
    metric, margin = fit.metrics[limit.column], -limit.change if limit.at_most else limit.change
    criteria = replace(
        fit.criteria,
        min_lift=margin,
        lower_is_better=limit.at_most,
        relative_min_lift=margin if limit.relative else None,
    )
    policies = {
        name: replace(support, sensitivity=metric.sensitivity.get(name))
        for name, support in fit.policies.items()
    }
    values = _with_ties(
        draws.guardrails[limit.column], metric, limit, draws.index(criteria.baseline)
    )
    own = replace(draws, intent_value=values, intent_per=None, log_value=None, drifted_value=None)
    fit = replace(fit, criteria=criteria, policies=policies, reward_range=metric.range)
    return Contest(replace(fit, row_spread=metric.row_spread), own, limit)


def _with_ties(values: np.ndarray, metric: Metric, limit: Limit, baseline: int) -> np.ndarray:
    """A policy whose every row is exactly at the limit is on it, whatever the prior's tail."""
    if not metric.constant or (limit.change and not limit.is_level):
        return values
    bound = limit.change if limit.is_level else metric.constant[baseline]
    tied = np.array([each == bound for each in metric.constant])
    return values if bound is None else np.where(tied[:, None], bound, values)


def rooms(fit: FitSummary, draws: NamedDraws) -> dict[tuple[str, str], float]:
    """By candidate and column: from its interval to the nearest limit; 0 if it spans one."""
    found: dict[tuple[str, str], float] = {}
    for limit in (each for each in fit.criteria.guardrails if each.column in draws.guardrails):
        contest = as_contest(fit, draws, limit)
        for name in set(draws.policies) - {fit.criteria.baseline}:
            excess, key = contest.excess(name), (name, limit.column)
            found[key] = min(max(excess.lower, -excess.upper, 0.0), found.get(key, np.inf))
    return found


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
                is_on_level=all(
                    limit.is_level for limit, x in own if _met(limit, x).verdict == worst.verdict
                ),
            ),
        )


def _met(limit: Limit, judged: Judgement) -> Judgement:
    """A limit is met by a tie, which would not ship."""
    bounded = judged.value if limit.is_level else judged.lift
    tied = np.allclose([bounded.lower, bounded.upper], limit.change, rtol=1e-6, atol=0)
    return replace(judged, verdict="ship", held_back_by=[]) if tied else judged


def change_text(guardrail: Guardrail) -> str:
    """In the terms of its limit."""
    if guardrail.is_on_level:
        return f"to {span(guardrail.value)}"
    if (share := guardrail.relative_lift) and "%" in guardrail.limit:
        return "{} [{}, {}]".format(*(percent(each, signed=True) for each in vars(share).values()))
    return span(guardrail.lift, signed=True)


def _told(column: str, guardrail: Guardrail) -> str:
    change = "by " * (not guardrail.is_on_level) + change_text(guardrail)
    told = f"{column} changes {change}, where {guardrail.limit} is allowed"
    return told + ", and the warnings could move that" * bool(guardrail.held_back_by)
