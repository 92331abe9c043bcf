"""Conclusions from draws, on any mix of intents: the target's, a forecast's or a what-if's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesope.checks.confounding import with_strengths
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.registry import doubts_of
from bayesope.decision import guardrails, ranking
from bayesope.decision.frontier import frontiers
from bayesope.decision.planning import USUAL_POWER, Needs, needs
from bayesope.decision.verdict import Contest, judge
from bayesope.options.verdict import margin_of
from bayesope.problems import Finding
from bayesope.records import ValueAndLift, interval, joined
from bayesope.results import summary
from bayesope.results.draws import NamedDraws, lift_over
from bayesope.results.provenance import with_options
from bayesope.results.summary import FitSummary, IntentValue, MixReview, Outcome, Review
from bayesope.sampling.convergence import Convergence
from bayesope.wording import VERDICT_WORDS

_NEWER_LOG = NextStep("log_rows", None, "Rewards have moved since the log: review on a newer one.")
# Warnings of one metric: their `column` is a guardrail's, or none for the reward.
_OF_A_METRIC = "rewards_collapsed", "reward_drifted", "tables_disagree"


def conclude(
    fit: FitSummary,
    draws: NamedDraws,
    mixes: Mapping[str, np.ndarray],
    independent: tuple[NamedDraws, Convergence] | None,
) -> Review:
    main, compared, chosen = review_mix(fit, draws), None, None
    if main.policies:
        contest = Contest(fit, draws)
        kept = [each for each in fit.warnings if each.code not in ranking.CODES]
        chosen, warnings = (
            ranking.decide(contest, main.policies),
            ranking.cautions(contest, main.policies),
        )
        criteria = replace(fit.criteria, min_lift=float(np.median(contest.margin)))
        judged = {name: (each.verdict, each.lift) for name, each in main.policies.items()}
        margin = criteria.direction * criteria.min_lift
        kept = with_strengths(kept, judged, margin, criteria.baseline, guardrails.rooms(fit, draws))
        fit = replace(fit, criteria=criteria, warnings=[*kept, *warnings])
    if independent:
        other = review_mix(fit, independent[0])
        opinions = {name: joined(summary.Opinion, each) for name, each in other.policies.items()}
        compared = joined(summary.Independent, other, policies=opinions, sampler=independent[1])
    return joined(
        Review,
        fit,
        shift={
            intent: joined(summary.IntentShift, shares, fit.shift[intent])
            for intent, shares in main.shift.items()
        },
        policies={
            name: joined(summary.Policy, outcome, fit.policies[name])
            for name, outcome in main.policies.items()
        },
        logging_policy=main.logging_policy,
        forecasts={name: review_mix(fit, draws.on_mix(mix)) for name, mix in mixes.items()},
        independent=compared,
        decision=chosen,
        frontiers=frontiers(Contest(fit, draws)) if main.policies else {},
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
    fit = replace(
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
    return conclude(fit, draws, mixes, independent)


def review_mix(fit: FitSummary, draws: NamedDraws) -> MixReview:
    level, psi = fit.level, draws.psi
    shift = {
        intent: summary.Shares(
            psi=interval(psi[..., index], level),
            source_share=interval(draws.source_share[..., index], level),
            target_share=interval(draws.target_share[..., index], level),
        )
        for index, intent in enumerate(draws.intents if fit.has_shift else ())
    }
    if fit.logging_policy is None:
        return MixReview(shift=shift, policies={}, logging_policy=None)
    policies = {name: each for name, (each, _) in outcomes(fit, draws).items()}
    logging_policy = summary.LoggingPolicy(
        value=interval(draws.value[..., 0], level),
        prob_best=max(0.0, 1 - sum(outcome.prob_best for outcome in policies.values())),
        mean_reward=fit.logging_policy.mean_reward,
    )
    return MixReview(shift=shift, policies=policies, logging_policy=logging_policy)


def outcomes(
    fit: FitSummary, draws: NamedDraws, power: float = USUAL_POWER
) -> dict[str, tuple[Outcome, Needs]]:
    """Each candidate's, with what would settle it."""
    criteria, contest = fit.criteria, Contest(fit, draws)
    doubts, drifted = _doubts(contest), {}
    if draws.drifted_value is not None:
        carried = replace(draws, intent_value=draws.drifted_value)
        drifted = judge(Contest(fit, carried), doubts)
    if drifted and coded(_warnings_on(contest), "reward_drifted"):
        # A verdict then stands only if it survives allowing for the drift.
        for name, judgement in judge(contest, doubts).items():
            if judgement.verdict != drifted[name].verdict:
                words = VERDICT_WORDS[drifted[name].verdict].lower()
                clause = f"rewards have drifted since the log (allowing for it: {words})"
                doubts[name].append(Doubt("reward_drifted", clause, next_step=_NEWER_LOG))
    limits = [each for each in criteria.guardrails if each.column in draws.guardrails]
    others = [guardrails.as_contest(fit, draws, limit) for limit in limits]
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
        if fit.has_shift:
            on_log, by_intent = explain_change(draws, fit.level, criteria.baseline, name)
            outcome = replace(outcome, on_log=on_log, by_intent=by_intent)
        found[name] = outcome, needed
    return found


def _warnings_on(contest: Contest) -> list[Finding]:
    column, warnings = contest.limit and contest.limit.column, contest.fit.warnings
    return [x for x in warnings if x.code not in _OF_A_METRIC or x.details.get("column") == column]


def _doubts(contest: Contest) -> dict[str, list[Doubt]]:
    fit, draws = contest.fit, contest.draws
    criteria, limits, mix = fit.criteria, fit.reward_range, draws.mean_mix
    width = limits.high - limits.low if limits else 0.0
    if draws.intent_per is not None:
        width /= float(draws.intent_per[:, :, 0].mean((0, 1)) @ mix)
    value, log_rows = draws.intent_value.mean((0, 1)), draws.log_rows(fit.rows.log)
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
                mean_weight={each: found.weights.mean for each, found in fit.policies.items()},
            )
        )
        for name in draws.policies
    }


def explain_change(
    draws: NamedDraws, level: float, against: str | None, name: str
) -> tuple[ValueAndLift, dict[str, IntentValue]]:
    """A candidate on the log's own mix, and each intent's part in the change to the target's.

    An intent's part is the posterior mean of (target share - source share) x (its value - the
    value on the log), plus source share x the drift in its own value. So the parts add up to the
    mean change. The same holds for the lift. In a ratio, shares are those of the denominator.
    """
    pair = [draws.index(name), draws.index(against)]
    earlier = draws if draws.log_value is None else replace(draws, intent_value=draws.log_value)
    on_log, value = earlier.value_on(draws.source_share)[..., pair], draws.intent_value[:, :, pair]
    per = 1.0 if draws.intent_per is None else draws.intent_per[:, :, pair]
    weights = (share[:, :, None] * per for share in (draws.source_share, draws.target_share))
    source, target = (each / each.sum(-1, keepdims=True) for each in weights)
    drifted = source * (value - earlier.intent_value[:, :, pair])
    own, baseline = np.mean((target - source) * (value - on_log[..., None]) + drifted, axis=(0, 1))
    by_intent = {
        intent: IntentValue(
            value=interval(value[:, :, 0, column], level),
            lift=interval(value[:, :, 0, column] - value[:, :, 1, column], level),
            value_change=float(own[column]),
            lift_change=float(own[column] - baseline[column]),
        )
        for column, intent in enumerate(draws.intents)
    }
    lift = lift_over(on_log, 1)[..., 0]
    return ValueAndLift(
        value=interval(on_log[..., 0], level), lift=interval(lift, level)
    ), by_intent
