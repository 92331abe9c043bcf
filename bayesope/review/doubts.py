"""Which warnings bear on a candidate's verdict, and how far each could move its lift.

A swing is a worst case: the share of traffic in doubt times the reward range.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayesope.review.draws import NamedDraws
from bayesope.review.verdict import Criteria, Doubt
from bayesope.review.wording import listing, percent

FEWEST_SUPPORTING_ROWS = 2  # with fewer logged rows, an intent's reward is the prior's guess
_MAPPER_FAULTS = {
    "mappers_drifted": "a mapper behaves differently in the two tables",
    "classes_unnamed": "some classes may not be the intents that they are named after",
}


def doubts_by_candidate(summary: Mapping[str, Any], draws: NamedDraws) -> dict[str, list[Doubt]]:
    """The doubts on the draws' target mix, from the warnings and diagnostics in a summary."""
    mix = draws.target_share.mean(axis=(0, 1))
    baseline = summary["criteria"]["baseline"]
    shared = [*_sampler(summary), *_intents(summary, draws), *_traffic(summary)]
    return {
        name: [
            *shared,
            *_mappers(summary, draws, mix, name),
            *_weights(summary, draws, mix, name),
            *(_weights(summary, draws, mix, baseline) if baseline else ()),
        ]
        for name in draws.policies
    }


def warnings_coded(
    summary: Mapping[str, Any], code: str, policy: str | None = None
) -> list[dict[str, Any]]:
    """The warnings of one code that concern the whole review or the given candidate."""
    return [
        warning
        for warning in summary["warnings"]
        if warning["code"] == code and warning["policy"] in (None, policy)
    ]


def _reward_width(summary: Mapping[str, Any]) -> float:
    return float(summary["reward_range"]["high"] - summary["reward_range"]["low"])


def _sampler(summary: Mapping[str, Any]) -> Iterator[Doubt]:
    if warnings_coded(summary, "not_converged"):
        yield Doubt("not_converged", "the sampler did not converge")


def unsupported(summary: Mapping[str, Any], draws: NamedDraws) -> tuple[list[str], float]:
    """The intents of the draws' target mix that the log lacks, and their share."""
    mix = draws.target_share.mean(axis=(0, 1))
    rows = np.median(draws.source_share, axis=(0, 1)) * summary["rows"]["log"]
    named = {
        intent
        for warning in warnings_coded(summary, "intent_unsupported")
        for intent in warning["details"].get("intents", ())
    }
    lacking = (rows < FEWEST_SUPPORTING_ROWS) | [intent in named for intent in draws.intents]
    lacking &= mix > 0
    return [draws.intents[index] for index in np.flatnonzero(lacking)], float(mix[lacking].sum())


def _intents(summary: Mapping[str, Any], draws: NamedDraws) -> Iterator[Doubt]:
    names, share = unsupported(summary, draws)
    if names and len(draws.intents) > 1:
        clause = f"the log lacks {listing(names, 3)}, with {percent(share)} of the traffic"
        yield Doubt("intent_unsupported", clause, share * _reward_width(summary))


def _traffic(summary: Mapping[str, Any]) -> Iterator[Doubt]:
    for warning in warnings_coded(summary, "traffic_unsupported"):
        share = warning["details"]["share"]
        clause = f"the mappers did not read about {percent(share)} of the target"
        yield Doubt("traffic_unsupported", clause, share * _reward_width(summary))


def _mappers(
    summary: Mapping[str, Any], draws: NamedDraws, mix: np.ndarray, name: str
) -> Iterator[Doubt]:
    """Faulty mappers misstate the mix, which matters as far as the lift differs by intent."""
    criteria, value = Criteria.of(summary), draws.intent_value.mean(axis=(0, 1))
    gain = criteria.direction * (value[draws.index(name)] - value[draws.index(criteria.baseline)])
    overall = gain @ mix
    any_mix = overall - gain.min() if overall > criteria.min_lift else gain.max() - overall
    if warnings_coded(summary, "audit_needed"):
        yield Doubt("audit_needed", "the mappers are too weak to trust without an audit", any_mix)
    for code, clause in _MAPPER_FAULTS.items():
        for warning in warnings_coded(summary, code):
            yield Doubt(code, clause, min(warning["details"]["share_move"] * np.ptp(gain), any_mix))


def _weights(
    summary: Mapping[str, Any], draws: NamedDraws, mix: np.ndarray, name: str
) -> Iterator[Doubt]:
    weights, width = summary["policies"][name]["weights"], _reward_width(summary)
    codes = [
        code for code in ("weights_off", "weak_overlap") if warnings_coded(summary, code, name)
    ]
    if not codes:
        return
    unexplored = float(draws.unexplored[draws.index(name)] @ mix)
    if unexplored > 0:
        clause = f"{name} sends {percent(unexplored)} of traffic to actions that the log never took"
        # The draws give that traffic a reward centred on the range, so half of the range is left.
        yield Doubt(codes[0], clause, unexplored * width / 2)
    if "weights_off" in codes and weights["mean"] > 1:
        clause = f"the weights of {name} average {weights['mean']:.3g} and not 1"
        yield Doubt("weights_off", clause, (1 - 1 / weights["mean"]) * width)
    for warning in warnings_coded(summary, "weak_overlap", name):
        heaviest = warning["details"]["largest_weight_share"]
        clause = f"one row holds {percent(heaviest)} of the weight of {name}"
        yield Doubt("weak_overlap", clause, heaviest * width)
