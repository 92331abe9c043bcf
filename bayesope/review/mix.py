"""The review of one intent mix: the target's, a forecast's or a what-if's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bayesope.review.advice import explain_change, next_step
from bayesope.review.doubts import doubts_by_candidate, warnings_coded
from bayesope.review.draws import NamedDraws, interval
from bayesope.review.verdict import Criteria, Doubt, judge
from bayesope.review.wording import VERDICT_WORDS


def describe_shift(draws: NamedDraws, level: float) -> dict[str, dict[str, Any]]:
    drawn = {
        "psi": draws.psi,
        "source_share": draws.source_share,
        "target_share": draws.target_share,
    }
    return {
        intent: {name: interval(values[..., index], level) for name, values in drawn.items()}
        for index, intent in enumerate(draws.intents)
    }


def review_mix(summary: Mapping[str, Any], draws: NamedDraws) -> dict[str, Any]:
    """Shift, values, verdicts and advice. `summary` gives the criteria and the warnings."""
    criteria = Criteria.of(summary)
    shift = describe_shift(draws, criteria.level) if summary["has_shift"] else {}
    if not draws.policies:
        return {"shift": shift, "policies": {}, "logging_policy": None}
    policies = _judge_with_drift(summary, draws, criteria)
    for name, review in policies.items():
        review["next_step"] = next_step(summary, draws, name, review)
        if shift:
            review |= explain_change(draws, criteria, name)
    logging_policy = {
        "value": interval(draws.value[..., 0], criteria.level),
        "prob_best": max(0.0, 1 - sum(review["prob_best"] for review in policies.values())),
        "mean_reward": summary["logging_policy"]["mean_reward"],
    }
    return {"shift": shift, "policies": policies, "logging_policy": logging_policy}


def _judge_with_drift(
    summary: Mapping[str, Any], draws: NamedDraws, criteria: Criteria
) -> dict[str, dict[str, Any]]:
    """Where rewards have drifted, a verdict stands only if it survives allowing for the drift."""
    doubts = doubts_by_candidate(summary, draws)
    reviews = judge(draws, criteria, doubts)
    if draws.drifted_value is None:
        return reviews
    drifted = judge(replace(draws, intent_value=draws.drifted_value), criteria, doubts)
    if warnings_coded(summary, "reward_drifted"):
        for name, review in drifted.items():
            if review["verdict"] != reviews[name]["verdict"]:
                words = VERDICT_WORDS[review["verdict"]].lower()
                clause = f"rewards have drifted since the log (allowing for it: {words})"
                doubts[name].append(Doubt("reward_drifted", clause))
        reviews = judge(draws, criteria, doubts)
    return {name: review | {"with_drift": drifted[name]} for name, review in reviews.items()}
