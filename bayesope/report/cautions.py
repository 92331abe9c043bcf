"""Warnings for a reader: what each is about in plain words, and what it does to the verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayesope.problems import Finding
from bayesope.report import terms
from bayesope.results.summary import Policy, Review
from bayesope.wording import listing

# A code that is not here is shown as its own words.
_TOPICS = {
    "audit_needed": "the intent classifiers are too weak to trust unchecked",
    "backtest_rough": "some of the backtest's predictions are rough",
    "backtest_short": "the backtest's ranges missed too often",
    "baseline_unnamed": "no baseline is named",
    "choice_unlogged": "a candidate chooses outside the logged range",
    "classes_unnamed": "some intents may be misnamed",
    "decisions_unused": "today's own decisions could not be used",
    "episodes_long": "the episodes are too long for the log",
    "estimate_out_of_range": "a cross-check gave an impossible figure",
    "few_periods": "the log is too short to measure drift",
    "few_rewards": "the log has very few rewards",
    "few_units": "the log has few users or sessions",
    "grades_uneven": "some kinds of rows have no true rewards",
    "guardrail_unnamed": "a stored guardrail has no limit",
    "heavy_rewards": "a few large rewards carry the estimate",
    "hidden_confounder": "an unrecorded cause could bias the lift",
    "intent_outgrew_log": "an intent that is common today is rare in the log",  # saved results
    "intent_unsupported": "the log lacks some of the intents",
    "items_differ": "items differ within their groups",
    "lift_unstable": "the lift changes over time",
    "logger_unknown": "it is not known which policy runs now",
    "logger_unsure": "more than one policy ran on the last day",
    "loggers_differ": "the past policies saw unlike traffic",
    "limit_loose": "a guardrail allows a very large change",  # this and "unexplored": saved results
    "logger_unlogged": "the log has no usable rows of the policy that runs now",
    "mappers_dependent": "two intent classifiers make the same mistakes",
    "mappers_drifted": "the intent classifiers behave differently today",
    "mappers_identical": "two intent classifiers are copies",
    "not_converged": "the computation did not settle",
    "option_ignored": "an option had no effect",
    "propensities_estimated": "the chances of the logged actions were estimated, not recorded",
    "propensities_wrong": "the recorded chances of the logged actions are wrong",
    "reward_drifted": "rewards have changed since the log",
    "rewards_capped": "large rewards were capped",
    "rewards_collapsed": "the latest rewards may not have arrived",
    "rows_interact": "one row's action bears on other rows",
    "score_unsupported": "a score is far from anything in the log",
    "segment_after_action": "a segment was set after the action",
    "segment_not_in_target": "today's traffic lacks a column, so the log's mix of it is used",
    "segment_harmed": "some segments are harmed",
    "segment_unsupported": "the log lacks some of today's segments",
    "slots_dependent": "a page's slots were not drawn independently",
    "slots_interact": "a page's slots bear on one another",
    "spectral_unidentified": "a cross-check of the mix has no answer",
    "split_changed": "the split between the arms changed over time",
    "split_mismatch": "the arms' sizes do not fit the intended split",
    "steps_unnamed": "the rows may be steps of conversations",
    "tables_disagree": "today's own decisions contradict the log",
    "target_older": "the sample of today's traffic is older than the log",
    "traffic_strange": "some of today's traffic is unlike any known intent",
    "traffic_unsupported": "some of today's traffic is unlike any in the log",
    "unexplored": "the lift rests on a guess at actions that the log never took",
    "ungraded": "a policy has too few true rewards",
    "weak_overlap": "a few logged rows carry the estimate",
    "weights_off": "the log does not cover what a candidate would do",
    "wide_margin": "the margin accepts a large loss",
    "worse_than_running": "a candidate is worse than the current policy",
}
# The intervals allow for these, so they can leave a verdict open without holding it back.
_WIDENING = {
    "few_rewards",
    "grades_uneven",
    "intent_unsupported",
    "items_differ",
    "lift_unstable",
    "propensities_estimated",
    "score_unsupported",
    "slots_interact",
    "traffic_strange",
    "weak_overlap",
    "weights_off",
}


def topic(code: str) -> str:
    return _TOPICS.get(code, code.replace("_", " "))


@dataclass(frozen=True)
class Caution:
    """The warnings of one code."""

    code: str
    messages: list[str]
    holds_back: list[str]  # candidates that would have had a verdict
    leaves_open: list[str]  # other open candidates whose intervals allow for it

    @property
    def effect(self) -> str:
        if self.holds_back:
            return f"This holds back the verdict on {listing(self.holds_back, 3)}."
        if self.leaves_open:
            return f"This may be why the verdict on {listing(self.leaves_open, 3)} is open."
        return "This changes no verdict."


def cautions(review: Review) -> list[Caution]:
    """Those that bear on a verdict first; and within each, the best candidate's message first."""
    order = terms.ranked(review)
    place = {name: at for at, name in enumerate([None, *order])}
    by_code: dict[str, list[Finding]] = {each.code: [] for each in review.warnings}
    for each in sorted(review.warnings, key=lambda each: place.get(each.policy, 0)):
        by_code[each.code].append(each)
    still_open = {name: each for name, each in order.items() if each.verdict == "cannot_tell"}
    found = []
    for code, findings in by_code.items():
        held = [name for name, policy in still_open.items() if code in blocking_codes(policy)]
        concerned = {each.policy for each in findings}
        of_all = concerned & {None, review.criteria.baseline}
        widened = [n for n in still_open if code in _WIDENING and (of_all or n in concerned)]
        found.append(Caution(code, [_message(review, each) for each in findings], held, widened))
    return sorted(found, key=lambda each: (not each.holds_back, not each.leaves_open))


def blocking_codes(policy: Policy) -> list[str]:
    """Of the warnings that hold back its lift's verdict, or a guardrail's."""
    codes = [code for code in policy.held_back_by if not code.startswith("guardrail:")]
    codes += [code for each in policy.guardrails.values() for code in each.held_back_by]
    return list(dict.fromkeys(codes))


def _message(review: Review, warning: Finding) -> str:
    if reweighted_rows(review, warning.policy) and warning.code == "weak_overlap":
        plain = review.policies[str(warning.policy)].weights.effective_sample_size
        return f"{warning.message} (It has {plain:.1f} effective rows {before_weighing(review)}.)"
    return warning.message


def reweighted_rows(review: Review, name: str | None) -> float | None:
    """The effective rows that a warning gives for a candidate, if they are not its weights' own."""
    for each in review.warnings:
        if name is not None and (each.code, each.policy) == ("weak_overlap", name):
            rows = each.details.get("effective_sample_size")
            plain = review.policies[name].weights.effective_sample_size
            return rows if rows and f"{rows:.1f}" != f"{plain:.1f}" else None
    return None


def before_weighing(review: Review) -> str:
    """Why there are two counts of effective rows."""
    steps = [f"weighed to match {terms.traffic(review)}"] * review.has_shift
    steps += ["counted together by unit"] * bool(review.inputs["log"].units)
    return f"before the rows are {' and '.join(steps) or 'reweighted'}"


def overview(review: Review, found: Sequence[Caution]) -> list[str]:
    """A line for each that bears on a verdict, and one for the rest."""
    bearing = [each for each in found if each.holds_back or each.leaves_open]
    lines = [f"{topic(each.code).capitalize()}. {each.effect}" for each in bearing]
    if rest := [topic(each.code) for each in found[len(bearing) :]]:
        effect = " This changes no verdict." if len(rest) == 1 else " These change no verdict."
        lines.append(f"{'; '.join(rest).capitalize()}.{effect * bool(review.policies)}")
    return lines
