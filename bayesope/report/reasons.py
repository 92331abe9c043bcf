"""Why each candidate has its verdict, in the words of a reader who did not run the review."""

from collections.abc import Iterator
from dataclasses import dataclass

from bayesope.checks.doubts import coded
from bayesope.decision.guardrails import change_text
from bayesope.decision.verdict import margin_text
from bayesope.report import cautions, terms, time_sentences
from bayesope.report.group_tables import harms
from bayesope.results.summary import Guardrail, Policy, Review
from bayesope.wording import VERDICT_WORDS, chance, level_text, limits, listing, share, span


@dataclass(frozen=True)
class Standing:
    """A line of the decision: one candidate, or the further ones that share a cause."""

    verdict: str
    name: str
    change: str
    why: str


def standings(review: Review, most: int) -> list[Standing]:
    """At most `most` lines for single candidates. Of more, the later ones are grouped."""
    order = [*terms.ranked(review).items()]
    alone = most if len(order) <= most else most // 2
    lines = [
        Standing(x.verdict, name, terms.size(review, x)[0], why(review, name))
        for name, x in order[:alone]
    ]
    groups: dict[tuple[str, str], list[str]] = {}
    for name, policy in order[alone:]:
        groups.setdefault((policy.verdict, _cause(review, name)), []).append(name)
    return lines + [
        Standing(verdict, f"{len(names)} more", "", f"{cause}: {listing(names, 2)}.")
        for (verdict, cause), names in groups.items()
    ]


def _cause(review: Review, name: str) -> str:
    """In a few words and no numbers, so that candidates can share it."""
    policy = review.policies[name]
    if policy.verdict == "ship":
        return f"Good enough, but behind {next(iter(terms.ranked(review)))}"
    if _guardrails(policy, "broken"):
        return "Past a guardrail's limit"
    if policy.verdict == "do_not_ship":
        worse = _is_worse(review, policy)
        return f"Worse than {terms.against(review)}" if worse else "Short of the margin"
    if cautions.blocking_codes(policy):
        return "Held back by a check"
    return "Too close to call" if _is_open(review, policy) else "Perhaps past a guardrail's limit"


def why(review: Review, name: str) -> str:
    """The cause of the verdict, and what a reader must know before acting on it."""
    policy = review.policies[name]
    if name == review.criteria.baseline:
        return policy.reason
    said = [_of_verdict(review, name), *_reversal(review, policy), *_harm(policy)]
    if review.history and name in review.history.trends:
        said.append(f"Its lift is {time_sentences.course(review, name)}.")
    if name == next(iter(terms.ranked(review))):  # once is enough
        for each in coded(review.warnings, "segment_not_in_target"):
            said.append(f"For the log's mix of {listing(each.details['columns'], 2)}.")
    return " ".join(said)


def _of_verdict(review: Review, name: str) -> str:
    policy, against, margin = review.policies[name], terms.against(review), _margin(review)
    if policy.verdict == "ship":
        if name != next(iter(terms.ranked(review))):
            return f"{_cause(review, name)}."
        said = f"No worse than {against}, within {margin}"
        if review.criteria.min_lift >= 0 or _is_better(review, policy):
            beyond = f", by more than {margin}" * (review.criteria.min_lift > 0)
            said = f"Better than {against}{beyond}"
        return said + ", and inside every guardrail" * bool(policy.guardrails) + "."
    if broken := _guardrails(policy, "broken"):
        opening = "Better, but breaks" if _is_better(review, policy) else "Breaks"
        if _is_worse(review, policy):
            opening = f"Worse than {against}, and breaks"
        return f"{opening} a guardrail: {broken}."
    if policy.verdict == "do_not_ship":
        if _is_worse(review, policy):
            beyond = f", by more than {margin}" * (review.criteria.min_lift < 0)
            return f"Worse than {against}{beyond}."
        return f"Falls short of {margin}, the least gain that ships."
    said_open = []
    if codes := cautions.blocking_codes(policy):
        said_open.append(f"Held back by a check: {'; '.join(map(cautions.topic, codes))}.")
    if _is_open(review, policy):
        said_open.insert(0, _too_close(review, policy))
    if unsure := _guardrails(policy, "cannot_tell"):
        opening = "Better, but may" if _is_better(review, policy) and not said_open else "May"
        said_open.append(f"{opening} break a guardrail: {unsure}.")
    return " ".join(said_open)


def _margin(review: Review) -> str:
    return f"the margin of {margin_text(review.criteria)}" if review.criteria.min_lift else ""


def _is_worse(review: Review, policy: Policy) -> bool:
    direction = review.criteria.direction
    return max(direction * policy.lift.lower, direction * policy.lift.upper) < 0


def _is_better(review: Review, policy: Policy) -> bool:
    direction = review.criteria.direction
    return min(direction * policy.lift.lower, direction * policy.lift.upper) > 0


def _is_open(review: Review, policy: Policy) -> bool:
    """Whether its own interval leaves the lift undecided."""
    criteria, lift, margin = review.criteria, policy.lift, review.criteria.min_lift
    if criteria.relative_min_lift is not None and policy.relative_lift:
        lift, margin = policy.relative_lift, criteria.relative_min_lift
    return lift.lower <= criteria.direction * margin <= lift.upper or not policy.held_back_by


def _too_close(review: Review, policy: Policy) -> str:
    criteria, against = review.criteria, terms.against(review)
    if policy.lift.lower == policy.lift.upper == 0:
        return f"It does exactly as well as {against}."
    _, lower, upper = terms.size(review, policy)
    widened = "widened " * bool(review.decision and review.decision.of_intervals > 1)
    reach, likely = f"its {widened}range, {lower} to {upper},", chance(policy.prob_better)
    if policy.reason.count("that could be luck"):
        return f"Alone, {reach} would decide it. Among several candidates that could be luck."
    if criteria.min_lift > 0:
        return (
            f"The chance that it is better is {likely}, but it must pass {_margin(review)}, and "
            f"{reach} may fall short."
        )
    if criteria.min_lift < 0:
        return f"It may lose more than {_margin(review)} allows: {reach} lies on both sides."
    side = "better" if policy.prob_better >= 0.5 else "worse"
    likely = chance(max(policy.prob_better, 1 - policy.prob_better))
    return f"The chance that it is {side} is {likely}, but {reach} includes no change."


def _guardrails(policy: Policy, verdict: str) -> str:
    def told(column: str, each: Guardrail) -> str:
        if each.is_on_level:
            return f'"{column}" changes {change_text(each)}, where {each.limit} is allowed'
        in_percent = each.relative_lift if "%" in each.limit else None
        estimate, lower, upper = terms.change(each.lift, in_percent)
        change = f"{lower} to {upper}" if verdict == "cannot_tell" else estimate
        return f'"{column}" changes by {change}, where {each.limit} is allowed'

    return "; ".join(told(*x) for x in policy.guardrails.items() if x[1].verdict == verdict)


def _reversal(review: Review, policy: Policy) -> Iterator[str]:
    """Say so when the log alone would have given the opposite answer, and through which intent."""
    if not (policy.on_log and policy.by_intent):
        return
    on_log, now, direction = policy.on_log.lift, policy.lift.estimate, review.criteria.direction
    if on_log.lower <= 0 <= on_log.upper or on_log.estimate * now >= 0:
        return
    intent, part = max(policy.by_intent.items(), key=lambda each: each[1].lift_change * now)
    shares = review.shift[intent]
    moved = shares.target_share.estimate - shares.source_share.estimate
    if moved * (part.lift.estimate - on_log.estimate) / part.lift_change < 0.5:
        cause = f"its results on {_named(intent)} seem to have changed since"
    else:
        there = "wins" if direction * part.lift.estimate > 0 else "loses"
        if part.lift.lower <= 0 <= part.lift.upper or policy.lift.lower <= 0 <= policy.lift.upper:
            there = f"may {there[:-1]}"
        cause = f"{movement(review, intent)} of traffic, and it {there} there"
    yield (
        f"It would have {'won' if direction * on_log.estimate > 0 else 'lost'} on the log's "
        f"traffic, but {cause}."
    )


def movement(review: Review, intent: str) -> str:
    before, after = (
        each.estimate
        for each in (review.shift[intent].source_share, review.shift[intent].target_share)
    )
    verb = "grew" if after > before else "shrank"
    if review.forecast is not None:
        verb = "would grow" if after > before else "would shrink"
    return f"{_named(intent)} {verb} from {share(before)} to {share(after)}"


def _named(intent: str) -> str:
    """A number would read as a quantity."""
    return intent if intent[:1].isalpha() else f"intent {intent}"


def _harm(policy: Policy) -> Iterator[str]:
    """Of a candidate that could still ship."""
    for column, levels in () if policy.verdict == "do_not_ship" else policy.by_segment.items():
        harmed = [level for level, each in levels.items() if each.harmed]
        harmed.sort(key=lambda level: -abs(levels[level].lift.estimate))
        if harmed:
            yield f'It does harm where "{column}" is {listing(harmed, 3)}.'


def worst_harm(review: Review, name: str | None = None) -> str:
    """In any segment: by that candidate, or by any."""
    for policy, column, level, found in harms(review):
        if name in (None, policy):
            estimate, lower, upper = limits(found.lift, signed=True)
            whose = "Its worst harm is" if name else f"The worst harm is by {policy},"
            return (
                f'{whose} where "{column}" is {level}: '
                f"{terms.measure(review)} changes by {estimate} ({lower} to {upper}), on "
                f"{share(found.share)} of traffic."
            )
    return ""


def earnings(review: Review, name: str) -> str:
    """What is earned now, and what would be."""
    policy, (now, *_) = review.policies[name], limits(terms.baseline_value(review))
    estimate, lower, upper = terms.lift(review, policy)
    return (
        f"On {terms.traffic(review)}, {terms.measure(review)} is put at {now} with "
        f"{terms.against(review)} and at {limits(policy.value)[0]} with {name}: a change of "
        f"{estimate} ({level_text(review.level)} range {lower} to {upper})."
    )


def particulars(review: Review, name: str) -> Iterator[str]:
    """What bears on a candidate besides its verdict."""
    policy = review.policies[name]
    if holding := _guardrails(policy, "holds"):
        yield f"Inside a guardrail: {holding}."
    yield from filter(None, [worst_harm(review, name), time_sentences.steadiness(review, name)])
    if (drifted := policy.with_drift) and coded(review.warnings, "reward_drifted"):
        yield (
            f"With the drift in rewards allowed for: {VERDICT_WORDS[drifted.verdict].lower()}, "
            f"on a lift of {span(drifted.lift, signed=True)}."
        )
    if policy.next_step:
        yield policy.next_step.message


def in_brief(review: Review, name: str) -> str:
    """The recorded reason, which has the figures, and what a reader must know besides."""
    policy = review.policies[name]
    said = [policy.reason, *_reversal(review, policy), *_harm(policy)]
    if policy.verdict == "ship" and policy.guardrails:
        said.insert(1, f"It is inside the guardrail on {listing([*policy.guardrails], 3)}.")
    if review.history and name in review.history.trends:
        said.append(time_sentences.steadiness(review, name))
    return " ".join(said)


def explanation(review: Review, name: str) -> list[str]:
    """The recorded reason, and all that it leaves out."""
    policy = review.policies[name]
    said = [policy.reason]
    if policy.verdict == "cannot_tell" and review.criteria.min_lift and _is_open(review, policy):
        said += [_too_close(review, policy)] * (name != review.criteria.baseline)
    return [*said, *_reversal(review, policy), *_harm(policy), *particulars(review, name)]
