"""Charts laid out for the report, where they fit any screen and the browser letters any script."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from bayesope.records import Interval
from bayesope.report import terms
from bayesope.report.frontiers import FrontierChart
from bayesope.report.group_tables import backtested, leading_intents, trials
from bayesope.report.time_sentences import course, valued_period
from bayesope.results.summary import Review
from bayesope.wording import level_text

_DATE_WIDTH = 24  # percent of an axis, on a phone
_CROWDED = 40  # periods, past which the marks are thin and the mix is pooled


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    in_percent: bool = False

    def place(self, value: float) -> float:
        """Percent of the way along."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """At most six round numbers, away from the ends."""
        least = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= least)
        values = step * np.arange(math.ceil(self.low / step), self.high / step) + 0.0
        scale, sign = (100, "%") if self.in_percent else (1, "")
        return [(at, f"{scale * x:,.10g}{sign}") for x in values if 3 < (at := self.place(x)) < 97]


@dataclass(frozen=True)
class Trace:
    """Intervals by date. `shape` and `tone` are classes in report.css."""

    label: str
    shape: str  # range, dot, square or line
    tone: int
    points: Mapping[str, Interval]


@dataclass(frozen=True)
class Stroke:
    label: str
    shape: str
    tone: int
    ranges: str  # SVG paths in a box of 100 by 100
    estimates: str


@dataclass(frozen=True)
class Timeline:
    title: str
    strokes: list[Stroke]
    axis: Axis
    dates: list[tuple[float, str]]
    zero: float | None  # its height
    crowded: bool


def lift_by_period(review: Review) -> Iterator[Timeline]:
    if not (history := review.history):
        return
    for name in terms.leading(review):
        lifts = {each.period: each.policies[name].lift for each in history.periods}
        ahead = {history.valued_period: review.policies[name].lift}
        traces = [
            Trace(f"Each {history.period} by its own rows", "dot", 0, lifts),
            Trace(f"This review: {valued_period(review)}", "square", 1, ahead),
        ]
        verdict = f": {course(review, name)}" * (len(lifts) > 1)
        yield from _timeline(f"Lift of {name} by {history.period}{verdict}", traces, zero=True)


def mix_by_period(review: Review) -> Iterator[Timeline]:
    if not ((history := review.history) and len(intents := leading_intents(review)) > 1):
        return
    size = math.ceil(len(history.periods) / _CROWDED)
    runs = [history.periods[at : at + size] for at in range(0, len(history.periods), size)]

    def shares(intent: str) -> dict[str, Interval]:
        return {
            run[0].period: _point(
                float(np.average([x.mix[intent] for x in run], weights=[x.rows for x in run]))
            )
            for run in runs
        }

    shape = "line" if len(runs) > 1 else "dot"
    traces = [Trace(intent, shape, tone, shares(intent)) for tone, intent in enumerate(intents)]
    which = "intents" if len(intents) == len(history.periods[0].mix) else "largest intents"
    step = f"by {history.period}" if size == 1 else f"over each {size} {history.period}s"
    title = f"Shares of the {which} {step}"
    yield from _timeline(title, traces, zero=True, in_percent=True)


def backtest(review: Review) -> Iterator[Timeline]:
    for name in backtested(review) if review.backtest else []:
        tried = trials(review, name)
        seen = {day: _point(each.observed.estimate) for day, each in tried.items()}
        plain = {day: _point(x.ignoring_shift.predicted.estimate) for day, x in tried.items()}
        predicted = {day: each.expected for day, each in tried.items()}
        traces = [
            Trace(f"Predicted ({level_text(review.level)} range)", "range", 0, predicted),
            Trace("Plain average of earlier rows", "line", 2, plain),
            Trace("Observed: held", "dot", 6, {x: seen[x] for x in seen if tried[x].hit}),
            Trace("Observed: missed", "square", 1, {x: seen[x] for x in seen if not tried[x].hit}),
        ]
        whose = "the current policy" if name is None else name
        yield from _timeline(f"Predicted and observed {terms.measure(review)}: {whose}", traces)


def frontier_axes(chart: FrontierChart) -> tuple[Axis, Axis]:
    """Across, and up."""
    across = [*(each.guardrail for each in chart.points.values()), _point(chart.limit)]
    up = [each.value for each in chart.points.values()]
    return _value_axis(across, False, False), _value_axis(up, False, False)


def _point(value: float) -> Interval:
    return Interval(value, value, value)


def _timeline(
    title: str, traces: Sequence[Trace], zero: bool = False, in_percent: bool = False
) -> Iterator[Timeline]:
    """Nothing if no point is known."""
    known = [
        {day: x for day, x in each.points.items() if math.isfinite(x.estimate + x.lower + x.upper)}
        for each in traces
    ]
    if not (days := sorted({day for points in known for day in points})):
        return
    axis = _value_axis([x for points in known for x in points.values()], zero, in_percent)
    first, last = (date.fromisoformat(days[at]).toordinal() for at in (0, -1))
    room = (last - first) / 25 or 1
    time = Axis(first - room, last + room)
    across = {day: time.place(date.fromisoformat(day).toordinal()) for day in days}

    def height(value: float) -> str:
        return f"{100 - axis.place(value):.3g}"

    def stroke(trace: Trace, points: Mapping[str, Interval]) -> Stroke:
        ranges = (
            f"M{across[day]:g} {height(x.lower)}V{height(x.upper)}"
            for day, x in points.items()
            if x.lower < x.upper
        )
        spots = [f"{across[day]:g} {height(x.estimate)}" for day, x in points.items()]
        joined = "M" + ("L" if trace.shape == "line" else "h.001M").join(spots) + "h.001"
        estimates = "" if trace.shape == "range" else joined
        return Stroke(trace.label, trace.shape, trace.tone, "".join(ranges), estimates)

    strokes = [stroke(*pair) for pair in zip(traces, known, strict=True) if pair[1]]
    line = 100 - axis.place(0) if zero else None
    yield Timeline(title, strokes, axis, _apart(across.items()), line, len(days) > _CROWDED)


def _value_axis(points: Sequence[Interval], zero: bool, in_percent: bool) -> Axis:
    """The widest few intervals run off it, so that one thin period does not flatten the rest."""
    shown = [each.estimate for each in points] + [0.0] * zero
    low = min(*shown, float(np.quantile([x.lower for x in points], 0.03, method="lower")))
    high = max(*shown, float(np.quantile([x.upper for x in points], 0.97, method="higher")))
    room = 0.08 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0)
    return Axis(low - room, high + room, in_percent)


def _apart(places: Iterable[tuple[str, float]]) -> list[tuple[float, str]]:
    """Dates that are far enough from each other to be read on a phone."""
    kept: list[tuple[float, str]] = []
    for day, place in places:
        if not kept or kept[-1][0] + _DATE_WIDTH <= place <= 100 - _DATE_WIDTH / 2:
            kept.append((place, day))
    return kept
