"""Matplotlib figures of a result. None goes through pyplot or changes a setting."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter
from scipy.stats import rankdata

from bayesope.checks.mapper_records import Pair
from bayesope.records import Interval
from bayesope.report.confusions import SMALLEST_PRINTED, Confusions
from bayesope.report.forests import COLOURS, Forest, checked_pairs
from bayesope.report.frontiers import FrontierChart, dominating
from bayesope.report.group_tables import leading_intents, trials
from bayesope.report.lettering import Lettering
from bayesope.report.terms import CURRENT_POLICY
from bayesope.report.time_sentences import course
from bayesope.results.draws import NamedDraws
from bayesope.results.summary import Review
from bayesope.wording import level_text

MARKERS = ("o", "s", "D", "^")
ROWS_PER_PANEL = 50
LARGEST_RATIO = 100  # larger ones are marked at the edge
RANK_PANELS, RANK_BINS = 6, 20
_MOST_PANELS = 6
_CROWDED = 60  # periods, past which the marks are thin
_SHADES = (*COLOURS, "#e69f00", "#56b4e9", "#c8ccd2")  # the last is for all other intents


class Plot(Figure):
    """A figure that a notebook shows even though pyplot never started."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def _grid(panels: int, across: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with a panel of the given size, in inches, for each of `panels`."""
    across = min(panels, across)
    down = math.ceil(panels / across)
    figure = Plot(figsize=(width * across, height * down + 1.0), layout="constrained")
    return figure, [figure.add_subplot(down, across, panel + 1) for panel in range(panels)]


def tidy_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)


def forest(chart: Forest) -> Figure:
    """Rows of intervals, in panels side by side when there are many."""
    lettering = Lettering([*chart.labels, chart.title])
    ticks = lettering.ticks(chart.labels)
    panels = np.array_split(np.arange(len(ticks)), math.ceil(len(ticks) / ROWS_PER_PANEL))
    row_height = 0.12 * len(chart.series) + (0.04 if len(ticks) > 20 else 0.16)
    width = 8.0 if len(panels) == 1 else 5.5
    figure, all_axes = _grid(len(panels), 3, width, 0.5 + row_height * len(panels[0]))
    low, high = chart.extent()
    logarithmic = chart.ratios and high > 20  # one huge ratio must not hide the rest
    if logarithmic:
        low, high = -0.05, min(high, LARGEST_RATIO)
    for axes, rows in zip(all_axes, panels, strict=True):
        _draw_rows(axes, chart, rows, high)
        axes.set_yticks(range(len(rows)), [ticks[row] for row in rows], **lettering.style)
        axes.set_ylim(len(panels[0]) - 0.5, -0.5)
        if logarithmic:
            axes.set_xscale("symlog", linthresh=1)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick:g}"))
        if chart.in_percent:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlim(low, high)
        tidy_axes(axes)
    title = lettering.title(chart.title)
    figure.suptitle(title, x=0.01, ha="left", fontsize=13, **lettering.style)
    all_axes[-1 - (len(all_axes) > 2)].set_xlabel(chart.axis)
    handles = all_axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(chart.series), frameon=False)
    return figure


def _draw_rows(axes: Axes, chart: Forest, rows: np.ndarray, edge: float) -> None:
    for stripe in range(0, len(rows), 2):
        axes.axhspan(stripe - 0.5, stripe + 0.5, color="#f2f4f7", linewidth=0)
    if chart.reference is not None:
        axes.axvline(chart.reference, color="#566173", linestyle="--", linewidth=1)
    for index, (name, entries) in enumerate(chart.series.items()):
        offset = 0.75 * ((index + 0.5) / len(chart.series) - 0.5)
        drawn = [
            (place + offset, entry.estimate, entry.lower, entry.upper)
            for place, row in enumerate(rows)
            if (entry := entries[row])
        ]
        height, estimate, lower, upper = np.reshape(drawn, (-1, 4)).T
        axes.hlines(height, lower, upper, color=COLOURS[index], linewidth=2.5, alpha=0.6)
        axes.plot(estimate, height, MARKERS[index], color=COLOURS[index], markersize=4, label=name)
        for place in height[estimate > edge]:
            axes.plot(edge, place, ">", color=COLOURS[index], markersize=5, clip_on=False)


def frontier(chart: FrontierChart) -> Figure:
    lettering = Lettering([*chart.points, chart.title])
    figure, (axes,) = _grid(1, 1, 7.5, 4.0)
    for point, name in zip(chart.points.values(), lettering.ticks([*chart.points]), strict=True):
        across, up, beaten = point.guardrail, point.value, bool(dominating(point))
        colour, label = COLOURS[beaten], "Dominated" if beaten else "Not dominated"
        axes.hlines(up.estimate, across.lower, across.upper, color=colour, alpha=0.6)
        axes.vlines(across.estimate, up.lower, up.upper, color=colour, alpha=0.6)
        axes.plot(across.estimate, up.estimate, MARKERS[beaten], color=colour, label=label)
        place: Any = {"xytext": (5, 5), "textcoords": "offset points", "size": 9}
        axes.annotate(name, (across.estimate, up.estimate), **place, **lettering.style)
    axes.axvline(chart.limit, color="#566173", linestyle="--", linewidth=1)
    handles, labels = axes.get_legend_handles_labels()
    distinct = dict(zip(labels, handles, strict=True))
    _legend(axes, distinct.values(), distinct)
    axes.margins(0.15)
    axes.set_xlabel(lettering.text(chart.column), **lettering.style)
    axes.set_ylabel(lettering.text(chart.measure), **lettering.style)
    figure.suptitle(lettering.title(chart.title), x=0.01, ha="left", size=13, **lettering.style)
    figure.supxlabel(chart.caption, fontsize=9)
    tidy_axes(axes)
    return figure


def confusion(shown: Confusions) -> Figure:
    """P(label | intent) for each mapper. The shade follows its root, so that small errors show."""
    lettering = Lettering([*shown.labels, *shown.mappers])
    ticks, titles = lettering.ticks(shown.labels), lettering.ticks(shown.mappers)
    side = 1.3 + 0.2 * len(ticks) + 0.07 * max(map(len, ticks))
    figure, all_axes = _grid(len(titles), 3, side + 0.4, side - 0.4)
    for axes, matrix, title in zip(all_axes, shown.matrices, titles, strict=True):
        axes.imshow(np.sqrt(matrix), cmap="Blues", vmin=0, vmax=1)
        axes.set_title(title, fontsize=11, **lettering.style)
        axes.set_xticks(range(len(ticks)), ticks, rotation=90, fontsize=8, **lettering.style)
        axes.set_yticks(range(len(matrix)), ticks[: len(matrix)], fontsize=8, **lettering.style)
        for row, column in np.argwhere(matrix >= SMALLEST_PRINTED):
            share = matrix[row, column]
            colour = "white" if share > 0.35 else "black"
            axes.text(column, row, f"{100 * share:.0f}", ha="center", va="center", size=7, c=colour)
    figure.suptitle(lettering.title(shown.title), x=0.01, ha="left", fontsize=13)
    figure.supxlabel("Label given", fontsize=10)
    figure.supylabel("Intent", fontsize=10)
    return figure


def predictive(tree: xr.DataTree, review: Review) -> Figure:
    """Posterior predictive checks of the mappers' model: the commonest cells, then the pairs."""
    has_cells = "posterior_predictive" in tree.children
    counts = list(map(str, tree["posterior_predictive"].data_vars)) if has_cells else []
    pairs = checked_pairs(review)[: len(MARKERS)]
    figure, all_axes = _grid(max(len(counts) + bool(pairs), 1), 3, 3.8, 2.8)
    for axes, name in zip(all_axes, counts, strict=False):
        seen, again = (tree[group][name] for group in ("observed_data", "posterior_predictive"))
        _draw_cells(axes, np.asarray(seen), np.asarray(again), review.level)
        axes.set_title(f"Cells of the {name.removesuffix('_count')}", fontsize=11)
    if pairs:
        _draw_pairs(all_axes[-1], pairs)
    for axes in all_axes:
        tidy_axes(axes)
    figure.suptitle("What was seen, against what the model predicts", x=0.01, ha="left", size=13)
    return figure


def _draw_cells(axes: Axes, observed: np.ndarray, replicated: np.ndarray, level: float) -> None:
    """Counts get half a row more, so that empty cells fit a logarithmic axis."""
    tails = [(1 - level) / 2, 0.5, (1 + level) / 2]
    lower, middle, upper = np.quantile(replicated + 0.5, tails, axis=(0, 1))
    seen = observed + 0.5
    band = f"{level_text(level)} predicted"
    axes.vlines(middle, lower / middle, upper / middle, color="#b9c2cf", linewidth=2, label=band)
    outside = (seen < lower) | (seen > upper)
    for index, (chosen, name) in enumerate([(~outside, "inside"), (outside, "outside")]):
        points, label = (middle[chosen], (seen / middle)[chosen]), f"{chosen.sum()} {name}"
        axes.plot(*points, MARKERS[index], color=COLOURS[index], markersize=3.5, label=label)
    axes.set(xscale="log", xlabel="Rows predicted", ylabel="Seen / predicted")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(fontsize=8, frameon=False)


def _draw_pairs(axes: Axes, pairs: Sequence[Pair]) -> None:
    """A point for each posterior draw. Independent mappers straddle the diagonal."""
    names = [" & ".join(pair.mappers) for pair in pairs]
    lettering = Lettering(names)
    points = [
        axes.plot(pair.replicated, pair.observed, marker, c=colour, ms=3, alpha=0.6)[0]
        for pair, marker, colour in zip(pairs, MARKERS, COLOURS, strict=False)
    ]
    top = 1.1 * max(1, *(max(pair.replicated + pair.observed) for pair in pairs))
    axes.axline((0, 0), slope=1, color="#566173", linestyle="--", linewidth=1)
    axes.set(xlim=(0, top), ylim=(0, top), xlabel="Rows if independent", ylabel="Rows seen")
    axes.set_title("Two mappers wrong together", fontsize=11)
    legend = axes.legend(
        points, ["pair"] * len(pairs), fontsize=8, frameon=False, loc="lower right"
    )
    for text, name in zip(legend.get_texts(), lettering.ticks(names), strict=True):
        text.set(text=name, **lettering.style)  # a legend would drop a name that starts with _


def ranks(draws: NamedDraws) -> Figure:
    """Rank histograms by chain (Vehtari et al., 2021). Chains that agree look flat."""
    names = (CURRENT_POLICY, *draws.policies) if draws.policies else ()
    lettering = Lettering([*names, *draws.intents])
    quantities = {
        f"{kind}: {tick}": values[..., index]
        for kind, labels, values in (
            ("value", names, draws.value),
            ("log share", draws.intents, draws.source_share),
            ("target share", draws.intents, draws.target_share),
        )
        for index, tick in enumerate(lettering.ticks(labels))
    }
    counts = {name: _rank_counts(values) for name, values in quantities.items() if np.ptp(values)}
    worst = sorted(counts, key=lambda name: -counts[name].var())[:RANK_PANELS]
    figure, all_axes = _grid(max(len(worst), 1), 3, 3.8, 1.8)
    for axes, name in zip(all_axes, worst, strict=False):
        for chain, heights in enumerate(counts[name] / (1.1 * counts[name].max())):
            colour = COLOURS[chain % len(COLOURS)]
            edges = np.linspace(0, 1, RANK_BINS + 1)
            axes.stairs(chain + heights, edges, baseline=chain, fill=True, color=colour, alpha=0.7)
            axes.axhline(chain + heights.mean(), color="black", linestyle=":", linewidth=0.8)
        axes.set_title(name, fontsize=9, **lettering.style)
        axes.set(xlim=(0, 1), xlabel="Rank among all draws", ylabel="Chain")
        chains = np.arange(len(counts[name]))
        axes.set_yticks(chains + 0.5, map(str, chains))
        tidy_axes(axes)
    figure.suptitle("Ranks by chain, least even first", x=0.01, ha="left", fontsize=13)
    return figure


def _rank_counts(values: np.ndarray) -> np.ndarray:
    """(chain, bin) for draws (chain, draw)."""
    bins = ((rankdata(values, axis=None) - 0.5) * RANK_BINS / values.size).astype(int)
    return np.stack([np.bincount(row, minlength=RANK_BINS) for row in bins.reshape(values.shape)])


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
        unstable = f": {course(review, name)}" * (not review.history.stable[name])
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
    names = [*[None] * review.has_logging_policy, *review.candidates][:_MOST_PANELS]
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
