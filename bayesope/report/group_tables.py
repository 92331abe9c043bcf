"""Tables of guardrails, segments, periods, a backtest and a plan. None means nothing to show."""

from collections.abc import Iterator, Mapping

from bayesope.decision.guardrails import change_text
from bayesope.decision.planning import Needs
from bayesope.report import frontiers, terms
from bayesope.report.forests import by_harm
from bayesope.report.tables import TextTable
from bayesope.results.backtest import PolicyTrial
from bayesope.results.summary import Review
from bayesope.summaries.segments import SegmentValue
from bayesope.wording import (
    MISSING,
    VERDICT_WORDS,
    decimals,
    level_text,
    number,
    percent,
    span,
)

GUARDRAIL_WORDS = {"holds": "Holds", "broken": "Broken", "cannot_tell": "Cannot tell"}
_MOST_INTENTS = 6  # as columns


def guardrails(review: Review) -> TextTable | None:
    rows = [
        [
            name,
            column,
            GUARDRAIL_WORDS[each.verdict],
            each.limit,
            span(each.lift, signed=True) if each.is_on_level else change_text(each),
            span(each.value),
        ]
        for name, policy in review.candidates.items()
        for column, each in policy.guardrails.items()
    ]
    header = ["Policy", "Column", "Verdict", "Allowed", "Change", "Value"]
    return TextTable("Guardrails", header, rows, text_columns=(0, 1, 2, 3)) if rows else None


def harms(review: Review) -> list[tuple[str, str, str, SegmentValue]]:
    """Every candidate, column and segment with a harm, the worst first."""
    found = [
        (name, column, level, each)
        for name, policy in review.candidates.items()
        for column, levels in policy.by_segment.items()
        for level, each in levels.items()
        if each.harmed
    ]
    return sorted(found, key=lambda entry: -abs(entry[3].lift.estimate))


def harmed(review: Review, most: int) -> TextTable | None:
    found = harms(review)
    rows = [[*each[:3], percent(each[3].share), span(each[3].lift, True)] for each in found[:most]]
    note = _lift_note(review) + _part(len(rows), len(found), "worst ")
    header = ["Policy", "Column", "Segment", "Traffic", "Lift"]
    return (
        TextTable("Harmed segments, the worst first", header, rows, note, (0, 1, 2))
        if rows
        else None
    )


def _lift_note(review: Review) -> str:
    level = level_text(review.fitted_level or review.level)
    return f"A lift is a change in {terms.measure(review)}, with its {level} range."


def segments(review: Review, most: int | None = None) -> Iterator[TextTable]:
    for name, policy in terms.ranked(review).items():
        yield from (segment(review, name, column, most) for column in policy.by_segment)


def segment(review: Review, name: str, column: str, most: int | None = None) -> TextTable:
    levels = review.policies[name].by_segment[column]
    rows = [
        [level + " (harmed)" * x.harmed, percent(x.share), span(x.value), span(x.lift, True)]
        for level, x in ((level, levels[level]) for level in by_harm(review, levels)[:most])
    ]
    note = f"{_lift_note(review)} Small segments are pulled towards the rest."
    note += _part(len(rows), len(levels), "worst ")
    return TextTable(f"{name}, by {column}", ["Segment", "Traffic", "Value", "Lift"], rows, note)


def frontier(review: Review, column: str) -> TextTable:
    rows = [
        [
            name,
            span(each.value),
            span(each.guardrail),
            ", ".join(frontiers.dominating(each)) or MISSING,
        ]
        for name, each in frontiers.points(review, column).items()
    ]
    header, note = ["Policy", "Value", column, "Dominated by"], frontiers.dominated(review, column)
    return TextTable(f"The frontier of {column}", header, rows, note, text_columns=(0, 3))


def _part(shown: int, total: int, which: str = "last ") -> str:
    return "" if shown == total else f" Here are the {which}{shown} of {total}."


def periods(review: Review, most: int | None = None) -> TextTable | None:
    if not (history := review.history):
        return None
    names, shown = terms.leading(review), history.periods[-(most or 0) :]
    rows = [
        [each.period, number(each.rows), number(each.logging_policy.estimate)]
        + [span(each.policies[name].lift, signed=True) for name in names]
        for each in shown
    ]
    header = [history.period.capitalize(), "Rows", "Reward", *(f"Lift of {name}" for name in names)]
    against = ", against the logger of its time" * bool(
        review.running_logger and not review.criteria.baseline
    )
    note = f"Each period by its own rows alone{against}." + _part(len(rows), len(history.periods))
    return TextTable(f"Lift by {history.period}", header, rows, note)


def leading_intents(review: Review, most: int = _MOST_INTENTS) -> list[str]:
    """Those with the largest share in any period."""
    mixes = [each.mix for each in review.history.periods] if review.history else [{}]
    return sorted(mixes[0], key=lambda intent: -max(mix[intent] for mix in mixes))[:most]


def period_mixes(review: Review, most: int | None = None) -> TextTable | None:
    history, intents = review.history, leading_intents(review)
    if not (history and intents):
        return None
    shown = history.periods[-(most or 0) :]
    rows = [[each.period, *(f"{each.mix[intent]:.0%}" for intent in intents)] for each in shown]
    note = "" if len(intents) == len(shown[0].mix) else "These are the largest intents."
    header = [history.period.capitalize(), *intents]
    return TextTable(f"Intents by {history.period}", header, rows, note)


def backtest(review: Review) -> TextTable | None:
    if not (found := review.backtest):
        return None
    of_guardrails = {f"Lifts in {name}": each for name, each in found.guardrails.items()}
    rows = [
        [what, method, f"{x.hits} of {x.trials} ({x.hits / x.trials:.0%})"]
        + [number(each) for each in (x.error, x.noise, x.width)]
        for what, both in {"Values": found.values, "Lifts": found.lifts, **of_guardrails}.items()
        if both
        for method, x in {
            "This review": both.review,
            "Plain average": both.ignoring_shift,
        }.items()
    ]
    labels = " and its own mappers' labels" * found.uses_mappers
    note = (
        f"Each period is predicted from the earlier ones{labels}. A hit falls in the "
        f"{level_text(review.level)} interval, once the noise of what was observed is added. Error "
        "is the root mean square, and that noise alone would give the next column."
    )
    if found.skipped:
        note += f" Periods left out for too few rows: {len(found.skipped)}."
    header = ["Of", "Method", "Hits", "Error", "Noise", "Width"]
    return TextTable("Backtest", header, rows, note, text_columns=(0, 1))


def trials(review: Review, name: str | None) -> dict[str, PolicyTrial]:
    """A backtest's, by period: of a candidate, or for None of the logging policy."""
    return {
        each.period: trial
        for each in (review.backtest.periods if review.backtest else ())
        if (trial := each.logging_policy if name is None else each.policies.get(name))
    }


def backtested(review: Review) -> list[str | None]:
    return [*[None] * review.has_logging_policy, *terms.leading(review)]


def backtest_periods(review: Review, most: int | None = None) -> TextTable | None:
    if not (found := review.backtest):
        return None
    tried = {name: trials(review, name) for name in backtested(review)}
    shown = found.periods[-(most or 0) :]
    rows = [
        [
            each.period,
            terms.CURRENT_POLICY if name is None else name,
            *_tested(trial),
            "yes" if trial.hit else "no",
        ]
        for each in shown
        for name, by_period in tried.items()
        if (trial := by_period.get(each.period))
    ]
    header = ["Period", "Policy", "Predicted", "Observed", "Hit"]
    note = "The range is the one that was tested, which includes the noise of what was observed."
    note += _part(len(shown), len(found.periods))
    return TextTable("Backtest by period", header, rows, note, text_columns=(0, 1))


def _tested(trial: PolicyTrial) -> list[str]:
    """With as many decimals as it takes to tell a miss from a hit."""
    expected, seen = trial.expected, trial.observed.estimate
    gaps = [abs(seen - end) for end in (expected.lower, expected.upper) if not trial.hit]
    places = min(decimals(min([expected.upper - expected.lower, *(5 * x for x in gaps)])), 9)
    figures = (f"{each:,.{places}f}" for each in (*vars(expected).values(), seen))
    return "{} [{}, {}]|{}".format(*figures).split("|")


def plan(policies: Mapping[str, Needs], power: float) -> TextTable:
    def rows(each: Needs) -> list[str]:
        counts = each.log_rows, each.target_rows, each.audits, each.grades, each.ab_test_rows
        absent = "no number" if each.next_step else MISSING
        return [absent if count is None else f"{count:,}" for count in counts]

    header = ["Policy", "Verdict", "Log rows", "Target rows", "Audits", "Grades", "A/B test"]
    note = (
        f"Further rows of one kind that would give a verdict {power:.0%} of the time, over all "
        "that the lift may be. No number means that no amount of that kind alone would. The A/B "
        "test's rows are those of both arms."
    )
    listed = [[name, VERDICT_WORDS[each.verdict], *rows(each)] for name, each in policies.items()]
    table = TextTable("What would settle it", header, listed, note, text_columns=(0, 1))
    return table.without(
        ["Grades"]
        * (not any(each.grades or "grades" in (each.together or ()) for each in policies.values()))
    )
