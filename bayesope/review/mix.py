"""Conclusions from draws, on any mix of intents: the target's, a forecast's or a what-if's."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesope.checks.findings import Doubt, NextStep, Stakes, coded
from bayesope.checks.registry import doubts_of
from bayesope.records import interval, joined
from bayesope.review import summary
from bayesope.review.advice import explain_change, next_step
from bayesope.review.named_draws import NamedDraws
from bayesope.review.provenance import with_options
from bayesope.review.summary import Grounds, Judgement, MixReview, Outcome, Review
from bayesope.review.verdict import judge
from bayesope.sampling.convergence import Convergence
from bayesope.wording import VERDICT_WORDS

_NEWER_LOG = NextStep("log_rows", None, "Rewards have moved since the log: review on a newer one.")


def conclude(
    grounds: Grounds,
    draws: NamedDraws,
    mixes: Mapping[str, np.ndarray],
    independent: tuple[NamedDraws, Convergence] | None,
) -> Review:
    main, compared = review_mix(grounds, draws), None
    if independent:
        other = review_mix(grounds, independent[0])
        opinions = {name: joined(summary.Opinion, each) for name, each in other.policies.items()}
        compared = joined(summary.Independent, other, policies=opinions, sampler=independent[1])
    return joined(
        Review,
        grounds,
        shift={
            intent: joined(summary.IntentShift, shares, grounds.shift[intent])
            for intent, shares in main.shift.items()
        },
        policies={
            name: joined(summary.Policy, outcome, grounds.policies[name])
            for name, outcome in main.policies.items()
        },
        logging_policy=main.logging_policy,
        forecasts={name: review_mix(grounds, draws.on_mix(mix)) for name, mix in mixes.items()},
        independent=compared,
    )


def conclude_again(
    review: Review,
    draws: NamedDraws,
    independent: tuple[NamedDraws, Convergence] | None,
    changed: Mapping[str, float],
) -> Review:
    """With another `min_lift` or `level`."""
    fitted, level = review.fitted_level or review.level, changed.get("level", review.level)
    grounds = replace(
        review,
        level=level,
        fitted_level=None if level == fitted else fitted,
        criteria=replace(
            review.criteria, min_lift=changed.get("min_lift", review.criteria.min_lift)
        ),
        provenance=with_options(review.provenance, changed),
    )
    mixes = {
        name: np.array([stated.shift[intent].target_share.estimate for intent in draws.intents])
        for name, stated in review.forecasts.items()
    }
    return conclude(grounds, draws, mixes, independent)


def review_mix(grounds: Grounds, draws: NamedDraws) -> MixReview:
    level, psi = grounds.level, draws.psi
    shift = {
        intent: summary.Shares(
            psi=interval(psi[..., index], level),
            source_share=interval(draws.source_share[..., index], level),
            target_share=interval(draws.target_share[..., index], level),
        )
        for index, intent in enumerate(draws.intents if grounds.has_shift else ())
    }
    if grounds.logging_policy is None:
        return MixReview(shift=shift, policies={}, logging_policy=None)
    policies = _outcomes(grounds, draws)
    logging_policy = summary.LoggingPolicy(
        value=interval(draws.value[..., 0], level),
        prob_best=max(0.0, 1 - sum(outcome.prob_best for outcome in policies.values())),
        mean_reward=grounds.logging_policy.mean_reward,
    )
    return MixReview(shift=shift, policies=policies, logging_policy=logging_policy)


def _outcomes(grounds: Grounds, draws: NamedDraws) -> dict[str, Outcome]:
    """Where rewards have drifted, a verdict stands only if it survives allowing for the drift."""
    level, criteria = grounds.level, grounds.criteria
    doubts = {name: doubts_of(stakes) for name, stakes in _stakes(grounds, draws).items()}
    judged = judge(draws, level, criteria, doubts)
    drifted: dict[str, Judgement] = {}
    if draws.drifted_value is not None:
        drifted = judge(replace(draws, intent_value=draws.drifted_value), level, criteria, doubts)
    if drifted and coded(grounds.warnings, "reward_drifted"):
        for name, judgement in drifted.items():
            if judgement.verdict != judged[name].verdict:
                words = VERDICT_WORDS[judgement.verdict].lower()
                clause = f"rewards have drifted since the log (allowing for it: {words})"
                doubts[name].append(Doubt("reward_drifted", clause, next_step=_NEWER_LOG))
        judged = judge(draws, level, criteria, doubts)
    outcomes = {}
    for name, judgement in judged.items():
        step = next_step(grounds, draws, name, judgement, doubts[name])
        outcomes[name] = joined(Outcome, judgement, next_step=step, with_drift=drifted.get(name))
        if grounds.has_shift:
            on_log, by_intent = explain_change(draws, level, criteria.baseline, name)
            outcomes[name] = replace(outcomes[name], on_log=on_log, by_intent=by_intent)
    return outcomes


def _stakes(grounds: Grounds, draws: NamedDraws) -> dict[str, Stakes]:
    criteria, limits, mix = grounds.criteria, grounds.reward_range, draws.mean_mix
    value, log_rows = draws.intent_value.mean((0, 1)), draws.log_rows(grounds.rows.log)
    gain = criteria.direction * (value - value[draws.index(criteria.baseline)])
    unexplored = dict(zip(draws.policies, (draws.unexplored[1:] @ mix).tolist(), strict=True))
    return {
        name: Stakes(
            warnings=grounds.warnings,
            policies=(name, criteria.baseline) if criteria.baseline else (name,),
            intents=draws.intents,
            mix=mix,
            log_rows=log_rows,
            gain=gain[draws.index(name)],
            min_lift=criteria.min_lift,
            reward_width=limits.high - limits.low if limits else 0.0,
            unexplored=unexplored,
            mean_weight={each: found.weights.mean for each, found in grounds.policies.items()},
        )
        for name in draws.policies
    }
