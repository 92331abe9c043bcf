"""Each policy's reward against a guardrail's column, and which policies others beat on both."""

import numpy as np

from bayesope.decision.guardrails import as_contest
from bayesope.decision.verdict import Contest
from bayesope.results.summary import Frontier, FrontierPoint


def frontiers(contest: Contest) -> dict[str, Frontier]:
    """By column. One policy dominates another if it is no worse on both, and better on one, with
    at least the chance that a verdict takes."""
    fit, draws = contest.fit, contest.draws
    found: dict[str, Frontier] = {}
    names = (None, *draws.policies)
    shown = range(not fit.has_logging_policy, len(names))
    for limit in (each for each in fit.criteria.guardrails if each.column in draws.guardrails):
        other = as_contest(fit, draws, limit)
        gains = np.stack([contest.gain, other.gain])  # (2, draw, policy)
        points = {}
        for at in shown:
            ahead = gains - gains[..., [at]]
            beats = ((ahead >= 0).all(0) & (ahead > 0).any(0)).mean(0) >= (1 + fit.level) / 2
            points[names[at]] = FrontierPoint(
                value=contest.interval(contest.value[:, at]),
                guardrail=other.interval(other.value[:, at]),
                dominated_by=[name for name in draws.policies if beats[draws.index(name)]],
                dominated_by_logging=bool(beats[0] and fit.has_logging_policy),
            )
        bound = float(np.median(other.baseline + other.fit.criteria.direction * other.margin))
        logging = points.pop(None, None)
        candidates = {str(name): point for name, point in points.items()}
        found.setdefault(limit.column, Frontier(bound, limit.at_most, candidates, logging))
    return found
