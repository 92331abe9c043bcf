"""Matplotlib figures over time: the log's periods, and a backtest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayesope.records import Interval
from bayesope.review.forests import COLOURS
from bayesope.review.group_tables import leading_intents, trials
from bayesope.review.plots import Lettering, Plot, tidy_axes
from bayesope.review.summary import Review
from bayesope.review.terms import CURRENT_POLICY
from bayesope.wording import level_text

_MOST_PANELS = 6
_CROWDED = 60  # periods, past which the marks are thin
_SHADES = (*COLOURS, "#e69f00", "#56b4e9", "#c8ccd2")  # the last is for all other intents


def history(review: Review) -> Figure:
    assert review.history is not None
    periods, intents = review.history.periods, leading_intents(review, len(_SHADES) - 1)
    names, days = list(review.candidates)[:_MOST_PANELS], [each.period for each in periods]
    lettering = Lettering([*names, *intents])
    figure, panels = _panels(len(names) + bool(intents))
    for axes, name, title in zip(panels, names, lettering.ticks(names), strict=False):
        lifts = [each.policies[name].lift for each in periods]
        _bars(axes, days, lifts, COLOURS[0], label=f"Each {review.history.period}'s own rows")
        ahead = [review.history.valued_period], [review.policies[name].lift]
        _bars(axes, *ahead, COLOURS[1], marker="s", label="This review")
        axes.axhline(0, color="#566173", linestyle="--", linewidth=1)
        unstable = ": not stable" * (not review.history.stable[name])
        axes.set_title(f"Lift of {title}{unstable}", loc="left", fontsize=11, **lettering.style)
    _legend(panels[0])
    if intents:
        shares = np.array([[each.mix[intent] for each in periods] for intent in intents])
        rest = [1 - shares.sum(0)] * (len(intents) < len(periods[0].mix))
        areas = panels[-1].stackplot(_dates(days), *shares, *rest, colors=_SHADES)
        labels = [*lettering.ticks(intents), *["(others)"] * len(rest)]
        for text in _legend(panels[-1], areas[::-1], labels[::-1]).get_texts():
            text.set(**lettering.style)
        panels[-1].set_title("The mix of intents", loc="left", fontsize=11)
        panels[-1].set_ylim(0, 1)
        panels[-1].yaxis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel(f"With {level_text(review.level)} intervals", fontsize=9)
    return figure


def backtest(review: Review) -> Figure:
    assert review.backtest is not None
    names = [None, *review.candidates][:_MOST_PANELS]
    labels = [CURRENT_POLICY if name is None else name for name in names]
    (figure, panels), lettering = _panels(len(names)), Lettering(labels)
    for axes, name, title in zip(panels, names, lettering.ticks(labels), strict=True):
        tried = trials(review, name)
        expected = [each.expected for each in tried.values()]
        _bars(axes, list(tried), expected, COLOURS[0], marker="_", label="Predicted")
        plain = [each.ignoring_shift.predicted.estimate for each in tried.values()]
        axes.plot(_dates(list(tried)), plain, "--", c=COLOURS[2], label="Plain average")
        for hit, label, colour in ((True, "Held", "#1c2430"), (False, "Missed", COLOURS[1])):
            seen = {day: each.observed.estimate for day, each in tried.items() if each.hit == hit}
            marker = "o" if hit else "X"
            axes.plot(_dates(list(seen)), list(seen.values()), marker, c=colour, ms=5, label=label)
        axes.set_title(f"Value of {title}", loc="left", fontsize=11, **lettering.style)
    _legend(panels[0])
    level = level_text(review.level)
    figure.supxlabel(f"With {level} intervals that include the observed noise", fontsize=9)
    return figure


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Plot(figsize=(9, 0.6 + 2.1 * count), layout="constrained")
    panels = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    for axes in panels:
        tidy_axes(axes)
    panels[-1].xaxis.set_major_locator(locator := AutoDateLocator(minticks=3))
    panels[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return figure, panels


def _dates(days: Sequence[str]) -> np.ndarray:
    return np.array(days, "datetime64[D]")


def _bars(
    axes: Axes,
    days: Sequence[str],
    found: Sequence[Interval],
    colour: str,
    marker: str = "o",
    **line: Any,
) -> None:
    estimate, lower, upper = np.reshape([[*vars(each).values()] for each in found], (-1, 3)).T
    size = 1 if len(days) <= _CROWDED else 0.3
    axes.vlines(_dates(days), lower, upper, color=colour, linewidth=2.5 * size, alpha=0.45)
    axes.plot(_dates(days), estimate, marker, color=colour, markersize=5 * size, **line)


def _legend(axes: Axes, *entries: Any) -> Any:
    return axes.legend(*entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
