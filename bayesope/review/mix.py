"""Conclusions from draws, on any mix of intents: the target's, a forecast's or a what-if's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesope.checks.confounding import with_strengths
from bayesope.checks.findings import Doubt, NextStep, Stakes, coded
from bayesope.checks.registry import doubts_of
from bayesope.problems import Finding
from bayesope.records import interval, joined
from bayesope.review import decision, guardrails, summary
from bayesope.review.change import explain_change
from bayesope.review.named_draws import NamedDraws
from bayesope.review.planning import USUAL_POWER, Needs, needs
from bayesope.review.provenance import with_options
from bayesope.review.summary import Grounds, MixReview, Outcome, Review
from bayesope.review.verdict import Contest, judge
from bayesope.review.verdict_options import margin_of
from bayesope.sampling.convergence import Convergence
from bayesope.wording import VERDICT_WORDS

_NEWER_LOG = NextStep("log_rows", None, "Rewards have moved since the log: review on a newer one.")
# Warnings of one metric: their `column` is a guardrail's, or none for the reward.
_OF_A_METRIC = "rewards_collapsed", "reward_drifted", "tables_disagree"


def conclude(
    grounds: Grounds,
    draws: NamedDraws,
    mixes: Mapping[str, np.ndarray],
    independent: tuple[NamedDraws, Convergence] | None,
) -> Review:
    main, compared, chosen = review_mix(grounds, draws), None, None
    if main.policies:
        contest = Contest(grounds, draws)
        kept = [each for each in grounds.warnings if each.code not in decision.CODES]
        chosen, warnings = (
            decision.decide(contest, main.policies),
            decision.cautions(contest, main.policies),
        )
        criteria = replace(grounds.criteria, min_lift=float(np.median(contest.margin)))
        judged = {name: (each.verdict, each.lift) for name, each in main.policies.items()}
        margin = criteria.direction * criteria.min_lift
        kept = with_strengths(
            kept, judged, margin, criteria.baseline, guardrails.rooms(grounds, draws)
        )
        grounds = replace(grounds, criteria=criteria, warnings=[*kept, *warnings])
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
        decision=chosen,
    )


def conclude_again(
    review: Review,
    draws: NamedDraws,
    independent: tuple[NamedDraws, Convergence] | None,
    changed: Mapping[str, Any],
) -> Review:
    """With another `min_lift` or `level`."""
    fitted, level = review.fitted_level or review.level, changed.get("level", review.level)
    margin = margin_of(changed["min_lift"]) if "min_lift" in changed else {}
    grounds = replace(
        review,
        level=level,
        fitted_level=None if level == fitted else fitted,
        criteria=replace(review.criteria, **margin),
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
    policies = {name: each for name, (each, _) in outcomes(grounds, draws).items()}
    logging_policy = summary.LoggingPolicy(
        value=interval(draws.value[..., 0], level),
        prob_best=max(0.0, 1 - sum(outcome.prob_best for outcome in policies.values())),
        mean_reward=grounds.logging_policy.mean_reward,
    )
    return MixReview(shift=shift, policies=policies, logging_policy=logging_policy)


def outcomes(
    grounds: Grounds, draws: NamedDraws, power: float = USUAL_POWER
) -> dict[str, tuple[Outcome, Needs]]:
    """Each candidate's, with what would settle it."""
    criteria, contest = grounds.criteria, Contest(grounds, draws)
    doubts, drifted = _doubts(contest), {}
    if draws.drifted_value is not None:
        carried = replace(draws, intent_value=draws.drifted_value)
        drifted = judge(Contest(grounds, carried), doubts)
    if drifted and coded(_warnings_on(contest), "reward_drifted"):
        # A verdict then stands only if it survives allowing for the drift.
        for name, judgement in judge(contest, doubts).items():
            if judgement.verdict != drifted[name].verdict:
                words = VERDICT_WORDS[drifted[name].verdict].lower()
                clause = f"rewards have drifted since the log (allowing for it: {words})"
                doubts[name].append(Doubt("reward_drifted", clause, next_step=_NEWER_LOG))
    limits = [each for each in criteria.guardrails if each.column in draws.guardrails]
    others = [guardrails.as_contest(grounds, draws, limit) for limit in limits]
    of_others = [_doubts(other) for other in others]
    of_limits, found = list(map(judge, others, of_others)), {}
    for name, judgement in judge(contest, doubts).items():
        if name != criteria.baseline:
            own = list(zip(limits, (each[name] for each in of_limits), strict=True))
            judgement = guardrails.guarded(judgement, own)
        contests = [contest, *others] if name != criteria.baseline else []
        every = [doubt for each in (doubts, *of_others) for doubt in each[name]]
        needed = needs(name, judgement, contests, every, power)
        outcome = joined(
            Outcome, judgement, next_step=needed.next_step, with_drift=drifted.get(name)
        )
        if grounds.has_shift:
            on_log, by_intent = explain_change(draws, grounds.level, criteria.baseline, name)
            outcome = replace(outcome, on_log=on_log, by_intent=by_intent)
        found[name] = outcome, needed
    return found


def _warnings_on(contest: Contest) -> list[Finding]:
    column, warnings = contest.limit and contest.limit.column, contest.grounds.warnings
    return [x for x in warnings if x.code not in _OF_A_METRIC or x.details.get("column") == column]


def _doubts(contest: Contest) -> dict[str, list[Doubt]]:
    grounds, draws = contest.grounds, contest.draws
    criteria, limits, mix = grounds.criteria, grounds.reward_range, draws.mean_mix
    width = limits.high - limits.low if limits else 0.0
    if draws.intent_per is not None:
        width /= float(draws.intent_per[:, :, 0].mean((0, 1)) @ mix)
    value, log_rows = draws.intent_value.mean((0, 1)), draws.log_rows(grounds.rows.log)
    gain = criteria.direction * (
        value - value[draws.index(criteria.baseline)] * (not contest.is_on_level)
    )
    margin = criteria.min_lift if contest.is_on_level else float(np.median(contest.margin))
    unexplored = dict(zip(draws.policies, (draws.unexplored[1:] @ mix).tolist(), strict=True))
    return {
        name: doubts_of(
            Stakes(
                warnings=_warnings_on(contest),
                policies=(name, criteria.baseline) if criteria.baseline else (name,),
                intents=draws.intents,
                mix=mix,
                log_rows=log_rows,
                gain=gain[draws.index(name)],
                min_lift=margin,
                reward_width=width,
                unexplored=unexplored,
                mean_weight={each: found.weights.mean for each, found in grounds.policies.items()},
            )
        )
        for name in draws.policies
    }
