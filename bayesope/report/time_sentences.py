"""The sentences about a log's periods: which one the figures are for, trends, and a backtest."""

from bayesope.checks.doubts import coded
from bayesope.report import terms
from bayesope.results.summary import Review
from bayesope.value.forecast import FEWEST_PERIODS
from bayesope.wording import level_text, listing, number


def valued_period(review: Review) -> str:
    """Such as "a forecast for the week of 2026-03-30"; nothing without times."""
    if not (history := review.history):
        return ""
    which = "" if history.period == "day" else f"the {history.period} of "
    is_ahead = history.valued_period > history.periods[-1].period
    return f"{'a forecast ' * is_ahead}for {which}{history.valued_period}"


def course(review: Review, name: str) -> str:
    """A word for how a candidate's lift has moved."""
    assert review.history is not None
    if trend := review.history.trends.get(name):
        return trend.course
    return "stable" if review.history.stable.get(name, True) else "not stable"


def steadiness(review: Review, name: str) -> str:
    if not (history := review.history) or len(history.periods) < 2:
        return ""
    if trend := history.trends.get(name):
        return f"Its lift is {trend.told(history.period)}."
    moves = "no more" if course(review, name) == "stable" else "more"
    return (
        f"Its lift is {course(review, name)}: by {history.period}, it moves {moves} than noise "
        "would."
    )


def backtest_headline(review: Review) -> str:
    assert review.backtest is not None
    tally = review.backtest.values.review
    return f"Backtest: {tally.hits} of {tally.trials} predictions held"


def trust(review: Review) -> str:
    """The backtest's conclusion."""
    assert review.backtest is not None
    assert review.history is not None
    tallies = {"values": review.backtest.values, "lifts": review.backtest.lifts}
    tried = {what: each.review for what, each in tallies.items() if each}
    held = " and ".join(f"{x.hits} of {x.trials} {what}" for what, x in tried.items())
    held = f"the ranges held {held}, where {level_text(review.level)} is the aim"
    if coded(review.warnings, "backtest_short"):
        return f"Do not trust the forecast's ranges: {held}."
    if len(review.backtest.periods) < FEWEST_PERIODS:
        return f"Too few {review.history.period}s were tried to trust the forecast: {held}."
    moving = [name for name in terms.ranked(review) if course(review, name) != "stable"]
    if moving:
        which = listing([f"{name} is {course(review, name)}" for name in moving], 2)
        return (
            f"Trust the forecast for one {review.history.period} at most: {held}, but the lift of "
            f"{which}."
        )
    if min(x.hits / x.trials for x in tried.values()) < 2 * review.level - 1:
        return f"Trust the forecast with care: {held}, a shortfall that chance could explain."
    return f"The forecast can be trusted: {held}."


def backtest(review: Review) -> str:
    assert review.backtest is not None
    assert review.history is not None
    ours, plain = review.backtest.values.review, review.backtest.values.ignoring_shift
    return (
        f"Each {review.history.period} was predicted from the earlier ones, with a range that "
        f"includes the noise of what was then observed. The typical error in "
        f"{terms.measure(review)} was {number(ours.error)}. A plain average of earlier rows held "
        f"{plain.hits / plain.trials:.0%} of the time, with an error of {number(plain.error)}."
    )
