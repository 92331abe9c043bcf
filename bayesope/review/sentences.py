"""The sentences about a review that the terminal and the report share."""

from collections.abc import Iterator

from bayesope.checks.findings import Drift, coded
from bayesope.review.looks import FIRST_LOOKS
from bayesope.review.summary import Policy, Review
from bayesope.wording import (
    MISSING,
    VERDICT_WORDS,
    baseline_name,
    chance,
    level_text,
    listing,
    number,
    percent,
    span,
)

# By the lower limit of the scale. Pure shifts of real mappers seldom reach the second.
_DRIFT_SIZES = ((0.05, "strong"), (0.02, "clear"), (0.0, "little or no"))
_NOTABLE_SILENCE = 0.01


def headline(review: Review) -> str:
    if not review.policies:
        return "How the mix of intents has moved"
    openings = {"ship": "Ship", "do_not_ship": "Do not ship", "cannot_tell": "Cannot tell for"}
    names = {
        opening: [name for name, found in review.candidates.items() if found.verdict == verdict]
        for verdict, opening in openings.items()
    }
    return " ".join(f"{opening} {listing(found, 3)}." for opening, found in names.items() if found)


def scope(review: Review) -> str:
    """What was judged, on what traffic and against what."""
    traffic = "the log's own traffic"
    if review.forecast is not None:
        traffic = f"the stated mix {review.forecast}"
    elif review.has_shift:
        traffic = f"the target's traffic ({_rows(review, 'target')} rows)"
    elif "target" in review.inputs and any(each.by_segment for each in review.policies.values()):
        traffic = f"the target's mix of segments ({_rows(review, 'target')} rows)"
    if history := review.history:
        traffic += f", for the {history.period} of {history.valued_period}"
    intervals = f"Intervals hold {level_text(review.level)} of the posterior."
    if review.fitted_level:
        fitted = level_text(review.fitted_level)
        intervals += (
            f" The frequentist bounds, and any drift, periods and segments, are at {fitted}."
        )
    if not review.policies:
        return f"The shift from {_rows(review, 'log')} source rows to {traffic}. {intervals}"
    criteria = review.criteria
    against = baseline_name(criteria.baseline)
    if review.running_logger and criteria.baseline is None:
        against = f"the running logger, {review.running_logger}"
    if maturity := review.facts.maturity:
        intervals += (
            f" Rows after {maturity.until.replace('T', ' ')} UTC are left out as too young."
        )
    return (
        f"Judged from {_rows(review, 'log')} logged decisions, on {traffic}, against "
        f"{against}. {'Lower is better. ' * criteria.lower_is_better}"
        f"{intervals}"
    )


def decision(review: Review) -> Iterator[str]:
    """What holds for the candidates together, and how often the verdicts may be read."""
    found, criteria = review.decision, review.criteria
    if found and found.best and len(found.ranking) > 1:
        said = f"{found.best} leads. The chance that it is best is {chance(found.prob_best or 0)}."
        if any(
            x.verdict == "broken"
            for each in review.policies.values()
            for x in each.guardrails.values()
        ):
            said += " That leaves out those that break a guardrail."
        if found.prob_false_ship is not None:
            said += (
                " The chance that some candidate marked ship is no better than "
                f"{baseline_name(criteria.baseline)} is {chance(found.prob_false_ship)}."
            )
        yield said + " The intervals hold for all candidates at once." * criteria.simultaneous
    if found and criteria.sequential:
        horizon = (
            "" if review.history else f", up to {FIRST_LOOKS} times (without limit under --time)"
        )
        yield (
            f"These verdicts may be read once a day as the log grows{horizon}. The intervals are "
            f"{found.widening:.2f} times as wide as for a single look."
        )
    elif review.policies:
        yield "A verdict is for a single look. To read it every day, add --sequential."


def _rows(review: Review, table: str) -> str:
    return f"{review.inputs[table].rows:,.0f}"


def explanation(review: Review, policy: Policy) -> list[str]:
    """The reason for a verdict, then whatever a reader must know before acting on it."""
    said = [policy.reason, *_reversal(review, policy)]
    if (drifted := policy.with_drift) and coded(review.warnings, "reward_drifted"):
        said.append(
            f"With the drift in rewards allowed for: {VERDICT_WORDS[drifted.verdict].lower()}, "
            f"on a lift of {span(drifted.lift, signed=True)}."
        )
    if policy.next_step:
        said.append(policy.next_step.message)
    return said


def _reversal(review: Review, policy: Policy) -> list[str]:
    """Say so when the log alone would have given the opposite answer."""
    if not (policy.on_log and policy.by_intent):
        return []
    on_log, now = policy.on_log.lift, policy.lift.estimate
    if on_log.lower <= 0 <= on_log.upper or on_log.estimate * now >= 0:
        return []
    parts = {intent: entry.lift_change for intent, entry in policy.by_intent.items()}
    cause = max(parts, key=lambda intent: parts[intent] * now)
    won = review.criteria.direction * on_log.estimate > 0
    unsure = policy.lift.lower <= 0 <= policy.lift.upper
    return [
        f"It {'wins' if won else 'loses'} on the log's mix, by {span(on_log, signed=True)}. "
        f"The shift {'may turn' if unsure else 'turns'} that round, most of all through {cause}."
    ]


def drift(review: Review) -> str:
    """What moved besides the mix, how far, and how much of each lift's doubt that makes."""
    found = review.drift
    if not found:
        return ""
    history = review.history
    if history and history.scale:
        measured = (
            f"From one {history.period} to the next, the baseline's value moves by "
            f"{span(history.scale)} of a reward's spread, as {len(history.periods)} periods show. "
            "Older rows count for less where it moves, and the intervals allow for what comes next."
        )
        return f"{_drift(review, found)} {measured}" if len(found.from_) > 1 else measured
    return _drift(review, found)


def _drift(review: Review, found: Drift) -> str:
    scale = found.scale
    size = next(words for least, words in _DRIFT_SIZES if scale.lower >= least)
    rows = float(f"{scale.estimate**-2:.2g}")
    said = [
        f"Beyond the new mix of intents, the traffic shows {size} drift: scale {span(scale)}. A "
        f"random sample of {rows:,.0f} rows differs as much from its source.",
        *_kinds_of_drift(found),
    ]
    if review.covariates:
        said.append(f"The values are corrected for the change in {listing(review.covariates, 4)}.")
    if len(review.mappers) == 1 and not review.checks.drift:
        said[0] = (
            f"With one mapper, drift passes for a new mix of intents, so its scale {span(scale)} "
            "is mostly assumed. A second mapper, or labels in the target, would show it."
        )
    variances = {
        name: policy.sensitivity.lift_variance
        for name, policy in review.candidates.items()
        if policy.sensitivity
    }
    parts = [
        f"{variance.drift / variance.total:.0%} for {name}"
        for name, variance in variances.items()
        if variance.total
    ]
    if parts:
        said.append(f"Allowing for drift makes this much of the lift's doubt: {listing(parts, 3)}.")
    return " ".join(said)


def _kinds_of_drift(found: Drift) -> Iterator[str]:
    if (hardness := found.hardness) and hardness.lower * hardness.upper > 0:
        yield f"The mappers disagree {'more' if hardness.lower > 0 else 'less'} than they did."
    if (silent := found.silent) and max(silent.log, silent.target) >= _NOTABLE_SILENCE:
        yield (
            f"Every mapper abstains on {percent(silent.log)} of the log and "
            f"{percent(silent.target)} of the target; those rows are traffic of their own."
        )
    if fallback := found.fallback:
        yield (
            f"The mappers may be falling back on {fallback.label} for "
            f"{percent(fallback.share.estimate)} of the target "
            f"(chance {chance(fallback.probability)})."
        )
    if "target_rewards" in found.from_:
        yield "The running policy's rewards in the target have corrected the values."


def wants_audit(review: Review) -> bool:
    steps = [policy.next_step for policy in review.policies.values()]
    advised = any(step and step.remedy == "audit" for step in steps)
    return advised or bool(coded(review.warnings, "audit_needed"))


def sampling(review: Review) -> str:
    sampler = review.sampler
    r_hat = f"{sampler.r_hat:.3f}" if sampler.r_hat >= 0 else MISSING
    model = f"Model of the mappers: {review.model}. " if review.mappers else ""
    return (
        f"{model}Worst R-hat {r_hat}, bulk ESS {number(sampler.ess_bulk)}, "
        f"tail ESS {number(sampler.ess_tail)}, {sampler.divergences} divergences."
    )
