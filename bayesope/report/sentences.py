"""The sentences about a review that the terminal and the report share."""

from collections.abc import Iterator

from bayesope.checks.doubts import coded
from bayesope.decision.multiplicity import FIRST_LOOKS
from bayesope.decision.verdict import margin_text
from bayesope.report import design_sentences, reasons, terms, time_sentences
from bayesope.report.forests import by_change
from bayesope.results.summary import Review
from bayesope.summaries.drift import Drift
from bayesope.wording import MISSING, chance, level_text, listing, number, percent, span

# By the lower limit of the scale. Pure shifts of real mappers seldom reach the second.
_DRIFT_SIZES = ((0.05, "strong"), (0.02, "clear"), (0.0, "little or no"))
_NOTABLE_SILENCE = 0.01


def headline(review: Review) -> str:
    if not review.policies:
        return _shift_headline(review)
    if (name := terms.leader(review)) is None:
        return f"Nothing to compare: {review.criteria.baseline} is the baseline"
    policy, count = review.policies[name], len(review.candidates)
    if policy.verdict == "cannot_tell":
        return f"Nothing ships yet: the verdict on {name} is open"
    if policy.verdict == "do_not_ship":
        return f"Do not ship {name}" if count == 1 else f"Ship none of the {count} candidates"
    if not policy.lift.estimate:
        return f"Ship {name}: it leaves {terms.metric(review)} as it is"
    if policy.lift.lower < 0 < policy.lift.upper:
        return f"Ship {name}: any loss in {terms.metric(review)} is within the margin"
    size = terms.size(review, policy)[0].lstrip("+-")
    verb = "raises" if policy.lift.estimate > 0 else "lowers"
    loses = review.criteria.direction * policy.lift.estimate < 0
    return f"Ship {name}: it {verb} {terms.metric(review)} by {size}{', within the margin' * loses}"


def moved(review: Review) -> dict[str, list[str]]:
    """The intents that clearly "grew", and those that "shrank", the furthest first."""
    order, shift = by_change(review.shift), review.shift
    return {
        "grew": [intent for intent in order if shift[intent].psi.lower > 1],
        "shrank": [intent for intent in reversed(order) if shift[intent].psi.upper < 1],
    }


def _shift_headline(review: Review) -> str:
    told = [reasons.movement(review, each[0]) for each in moved(review).values() if each]
    if not told:
        return "No intent's share of traffic has clearly moved"
    return f"The mix has moved: {', and '.join(told)} of traffic"


def next_step(review: Review) -> str:
    name = terms.leader(review)
    policy = review.policies[str(name)]
    if policy.verdict == "do_not_ship":
        return f"Keep {terms.against(review)}."
    if policy.verdict == "ship" and review.facts.design and review.facts.design.arms:
        return f"Ramp {name} up, and review it again."
    if policy.verdict == "ship":
        return f"Run {name} as a canary, and `bayesope compare` its review with this one."
    return policy.next_step.message if policy.next_step else "Collect more rows, and review again."


def brief_scope(review: Review) -> str:
    """What was judged, on what traffic and against what."""
    traffic = terms.traffic(review)
    if review.forecast is None and terms.follows_target(review):
        traffic += f" (a sample of {review.inputs['target'].rows:,.0f} rows)"
    if not review.policies:
        return f"From {review.inputs['log'].rows:,.0f} past rows (the log) to {traffic}."
    said = (
        f"Judged from {design_sentences.source(review)} (the log), for {traffic}, against "
        f"{terms.against(review)}.{' Lower is better.' * review.criteria.lower_is_better}"
    )
    period = time_sentences.valued_period(review)
    return f"{said} The figures are {period}." if period else said


def scope(review: Review) -> str:
    said, level = [brief_scope(review)], level_text(review.level)
    if review.decision and review.decision.of_intervals > 1:
        level = f"at least {level}"
    said.append(f"The chance that a range holds the true figure is {level}.")
    if review.fitted_level:
        fitted = level_text(review.fitted_level)
        said.append(
            f"The frequentist bounds, and any drift, periods and segments, are at {fitted}."
        )
    if maturity := review.facts.maturity:
        said.append(f"Rows after {maturity.until.replace('T', ' ')} UTC are left out as too young.")
    return " ".join(said)


def rule(review: Review) -> str:
    """What it takes to ship."""
    criteria = review.criteria
    bar = f"the margin of {margin_text(criteria)}" if criteria.min_lift else "no change"
    guarded = ", every guardrail holds" * bool(criteria.guardrails)
    return (
        f"A candidate ships when the whole range of its change in {terms.measure(review)} (its "
        f"lift) is better than {bar}{guarded}, and no check holds it back."
    )


def choice(review: Review) -> Iterator[str]:
    """What holds for the candidates together."""
    found = review.decision
    if not (found and found.best and len(found.ranking) > 1):
        return
    guardrails = [x for each in review.policies.values() for x in each.guardrails.values()]
    among = ", of those that break no guardrail," * any(x.verdict == "broken" for x in guardrails)
    yield f"The chance that {found.best} is the best{among} is {chance(found.prob_best or 0)}."
    best = review.policies[found.best]
    if ahead := [
        name
        for name, each in review.candidates.items()
        if each.verdict == "cannot_tell"
        and review.criteria.direction * (each.lift.estimate - best.lift.estimate) > 0
    ]:
        yield f"More may be gained with {listing(ahead, 3)}, where the verdict is still open."
    if found.prob_false_ship is not None:
        yield (
            "The chance that some candidate marked Ship is no better than "
            f"{terms.against(review)} is {chance(found.prob_false_ship)}."
        )


def new_intent(review: Review) -> Iterator[str]:
    """How much unseen traffic the leading verdict could bear."""
    name = terms.leader(review)
    if name and (share := review.policies[name].reversing_new_intent):
        yield (
            f"A new intent that the mappers do not notice would have to be {percent(share)} of the "
            f"traffic, at its worst, to reverse the verdict on {name}."
        )


def looks(review: Review) -> Iterator[str]:
    """How often the verdicts may be read, and what that costs."""
    criteria = review.criteria
    if criteria.sequential:
        horizon = f", up to {FIRST_LOOKS} times (without limit under --time)" * (not review.history)
        yield f"These verdicts may be read once a day as the log grows{horizon}."
    elif review.policies:
        yield "A verdict is for a single look. To read it every day, add --sequential."
    holding = ["on every day"] * criteria.sequential
    holding += ["for all candidates at once"] * (criteria.simultaneous > criteria.own_intervals)
    if review.decision and review.decision.shown_widening:
        times = review.decision.widening / review.decision.shown_widening
        yield (
            f"Among several candidates one may look good by luck, so a verdict needs a range "
            f"{times:.2f} times as wide as shown."
        )
    if holding and review.decision:
        yield (
            f"The ranges are {review.decision.of_intervals:.2f} times as wide as usual, so that "
            f"they hold {' and '.join(holding)}."
        )


def propensities(review: Review) -> tuple[str, str]:
    """The test's status, and what it found."""
    if (found := review.propensities) is None:
        return "not_tested", "Not tested: this result holds no test of them."
    opening = {"passed": "Passed. ", "failed": "Failed. "}.get(found.status, "")
    return found.status, opening + found.reason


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
    if strange := found.strange:
        yield f"At least {percent(strange.least)} of the target is unlike any known intent."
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
