"""report.html: one page, with no network. Jinja escapes everything that the user wrote."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from bayesope import wording
from bayesope.review import confusions, forests, sentences, tables
from bayesope.review.forests import COLOURS, Forest
from bayesope.review.named_draws import NamedDraws
from bayesope.review.summary import Review

if TYPE_CHECKING:
    import xarray as xr

MOST_INTENTS = 20  # in a chart or table that is open when the page loads
SLIDER_NUMBERS = 400_000  # embedded draws of intents' values, at two bytes each
FEWEST_SLIDER_DRAWS, MOST_SLIDER_DRAWS = 100, 4_000


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesope.review"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        tables=tables,
        say=sentences,
        wording=wording,
        colours=COLOURS,
        most=MOST_INTENTS,
    )
    return environment


def notebook_tables(review: Review) -> str:
    return _templates().get_template("notebook.html").render(review=review)


def render_report(review: Review, draws: NamedDraws, tree: xr.DataTree) -> str:
    charts: dict[str, Forest] = {}
    if review.policies:
        charts |= {"lifts": forests.lifts(review), "values": forests.values(review)}
    if review.shift:
        charts["shares"] = forests.shares(review, MOST_INTENTS)
    if forests.checked_pairs(review):
        charts["pairs"] = forests.pairs(review, 6)
    has_sliders = review.policies and len(review.shift) > 1
    page = _templates().get_template("report.html")
    return page.render(
        review=review,
        charts={name: _Chart(forest, *forest.extent()) for name, forest in charts.items()},
        sliders=_slider_data(draws, review) if has_sliders else None,
        intents=draws.intents,
        policies=draws.policies,
        confusion=confusions.excerpt(tree) if review.mappers else None,
        smallest_printed=confusions.SMALLEST_PRINTED,
    )


@dataclass(frozen=True)
class _Chart:
    """A forest drawn in HTML, where it fits any screen and the browser letters any script."""

    forest: Forest
    low: float
    high: float

    def place(self, value: float) -> float:
        """Percent of the way along the axis."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """At most six round numbers, away from the ends."""
        least = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= least)
        values = step * np.arange(math.ceil(self.low / step), self.high / step) + 0.0
        return [(self.place(tick), f"{tick:,.10g}") for tick in values if 3 < self.place(tick) < 97]


def _slider_data(draws: NamedDraws, review: Review) -> dict[str, Any]:
    """Evenly spaced draws of each intent's value, as 16-bit steps between their extremes."""
    values = draws.intent_value.reshape(-1, *draws.intent_value.shape[2:])
    room = np.clip(SLIDER_NUMBERS // values[0].size, FEWEST_SLIDER_DRAWS, MOST_SLIDER_DRAWS)
    kept = np.linspace(0, len(values) - 1, min(room, len(values))).astype(int)
    values = values[kept].astype(float)
    low, step = values.min(axis=0), np.ptp(values, axis=0) / 65_535
    steps = np.round((values - low) / np.where(step > 0, step, 1)).astype("<u2")
    return {
        "draws": len(values),
        "low": low.tolist(),
        "step": step.tolist(),
        "steps": base64.b64encode(steps.transpose(1, 2, 0).tobytes()).decode(),
        "mixes": {
            "target": draws.target_share.mean(axis=(0, 1), dtype=float).tolist(),
            "log": draws.source_share.mean(axis=(0, 1), dtype=float).tolist(),
        },
        "baseline": draws.index(review.criteria.baseline),
        "direction": review.criteria.direction,
        "level": review.level,
    }
