"""What the interval charts show. The plots and the report each draw these records."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesope.checks.mapper_records import Pair
from bayesope.records import Interval, interval
from bayesope.report import terms
from bayesope.results.summary import Policy, Review, Shares
from bayesope.summaries.segments import SegmentValue
from bayesope.wording import level_text

Series = dict[str, Sequence[Interval | float | None]]
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")  # Okabe and Ito's: for any colour vision


@dataclass(frozen=True)
class Forest:
    """Rows of intervals on one axis. The first series is the answer; the rest are comparisons."""

    title: str
    axis: str
    labels: list[str]
    series: dict[str, list[Interval | None]]  # one entry for each label
    reference: float | None = None  # where to draw a line
    ratios: bool = False
    in_percent: bool = False

    def extent(self) -> tuple[float, float]:
        """The axis. A comparison's very wide interval runs off it, so that the answer shows."""
        answer, *others = ([entry for entry in row if entry] for row in self.series.values())
        rest = [entry for row in others for entry in row]
        shown = [end for entry in answer for end in (entry.lower, entry.upper)]
        shown += [entry.estimate for entry in rest]
        shown += [] if self.reference is None else [self.reference]
        low, high = min(shown), max(shown)
        width = (high - low) or abs(high) or 1.0
        low = max(min([low, *(entry.lower for entry in rest)]), low - width)
        high = min(max([high, *(entry.upper for entry in rest)]), high + width)
        return low - 0.06 * width, high + 0.06 * width


def _entry(found: Interval | float | None) -> Interval | None:
    """An interval, or a point as an interval of no width."""
    if isinstance(found, Interval) and not math.isnan(found.lower + found.upper):
        return found
    point = found.estimate if isinstance(found, Interval) else found
    return None if point is None or math.isnan(point) else Interval(point, point, point)


def _forest(
    title: str,
    axis: str,
    labels: list[str],
    series: Mapping[str, Sequence[Interval | float | None]],
    reference: float | None,
) -> Forest:
    entries = {name: [_entry(found) for found in row] for name, row in series.items()}
    return Forest(
        title, axis, labels, {n: row for n, row in entries.items() if any(row)}, reference
    )


def by_change(shift: Mapping[str, Shares], most: int | None = None) -> list[str]:
    """The `most` intents whose shares moved furthest, from the largest gain to the largest loss."""
    change = {
        intent: entry.target_share.estimate - entry.source_share.estimate
        for intent, entry in shift.items()
    }
    furthest = sorted(change, key=lambda intent: -abs(change[intent]))[:most]
    return sorted(furthest, key=lambda intent: -change[intent])


def shares(review: Review, most: int | None = None) -> Forest:
    intents = by_change(review.shift, most)
    series = {
        _now(review): [review.shift[intent].target_share for intent in intents],
        "The log's traffic": [review.shift[intent].source_share for intent in intents],
    }
    axis = f"Share of traffic, with {level_text(review.level)} ranges"
    title = "The mix of intents"
    if len(intents) < len(review.shift):
        title += f": the {len(intents)} of {len(review.shift)} that moved most"
    return replace(_forest(title, axis, intents, series, 0.0), in_percent=True)


def _now(review: Review) -> str:
    return "Today's traffic" if review.forecast is None else "The stated mix"


def spectral_psi(review: Review, intent: str) -> Interval:
    """The spectral estimate, with its bootstrap interval where there is one."""
    point = Interval(review.shift[intent].spectral_psi, math.nan, math.nan)
    return review.spectral.intents.get(intent, point)


def psi(review: Review) -> Forest:
    shift = review.shift
    intents = sorted(shift, key=lambda intent: -shift[intent].psi.estimate)
    series = {
        "Posterior": [shift[intent].psi for intent in intents],
        "Spectral": [spectral_psi(review, intent) for intent in intents],
    }
    axis = f"psi = target share / log share, with {level_text(review.level)} intervals"
    return replace(_forest("The shift", axis, intents, series, 1.0), ratios=True)


def values(review: Review) -> Forest:
    policies, logging = review.policies.values(), review.logging_policy
    series: Series = {
        "Posterior": [*(policy.value for policy in policies), logging.value if logging else None],
        "IS-lambda": [*(policy.is_lambda for policy in policies), None],
        "Unshifted (SNIPS)" if review.shift else "SNIPS": [
            *(policy.estimates.get("snips") for policy in policies),
            logging.mean_reward if logging else None,
        ],
    }
    axis = f"Mean reward, with {level_text(review.level)} intervals"
    labels = [*review.policies, *[terms.CURRENT_POLICY] * review.has_logging_policy]
    return _forest("Value", axis, labels, {x: y[: len(labels)] for x, y in series.items()}, None)


def lifts(review: Review, most: int | None = None, with_independent: bool = True) -> Forest:
    criteria, names = review.criteria, [*terms.ranked(review)][:most]
    policies = [review.policies[name] for name in names]
    series: Series = {"Lift": [policy.lift for policy in policies]}
    if review.shift:
        series = {
            _now(review): series["Lift"],
            "The log's traffic": [policy.on_log.lift for policy in policies if policy.on_log],
        }
    if review.independent and with_independent:
        other = review.independent.policies
        series["If the mappers were independent"] = [other[name].lift for name in names]
    axis = _change_axis(review) + "; the dashed line is the margin" * bool(criteria.min_lift)
    title = f"Lift over {terms.against(review)}"
    if criteria.relative_min_lift and all(policy.relative_lift for policy in policies):
        margin = criteria.direction * criteria.relative_min_lift
        chart = _forest(title, axis, names, _as_shares(series, policies), margin)
        return replace(chart, in_percent=True)
    return _forest(title, axis, names, series, criteria.direction * criteria.min_lift)


def _as_shares(series: Series, policies: Sequence[Policy]) -> Series:
    """Of the baseline's value, for the answer and for the log's traffic."""
    found: Series = {next(iter(series)): [policy.relative_lift for policy in policies]}
    logged = [policy.on_log for policy in policies if policy.on_log]
    if logged and all(bases := [abs(each.value.estimate - each.lift.estimate) for each in logged]):
        found["The log's traffic"] = [
            Interval(*(end / base for end in vars(each.lift).values()))
            for each, base in zip(logged, bases, strict=True)
        ]
    return found


def _change_axis(review: Review) -> str:
    side = "left" if review.criteria.lower_is_better else "right"
    level = level_text(review.level)
    return f"Change in {terms.measure(review)}, with {level} ranges; {side} is better"


def by_harm(review: Review, levels: Mapping[str, SegmentValue]) -> list[str]:
    """The harmed segments first, and the worst first."""
    sign = review.criteria.direction
    return sorted(levels, key=lambda x: (not levels[x].harmed, sign * levels[x].lift.estimate))


def segments(review: Review, name: str, column: str, most: int) -> Forest:
    levels = review.policies[name].by_segment[column]
    shown = by_harm(review, levels)[:most]
    labels = [level + " (harmed)" * levels[level].harmed for level in shown]
    part = f" (the worst {len(shown)} of {len(levels)})" * (len(shown) < len(levels))
    series = {"Lift": [levels[level].lift for level in shown]}
    return _forest(f"Lift of {name} by {column}{part}", _change_axis(review), labels, series, 0.0)


def checked_pairs(review: Review) -> list[Pair]:
    return review.checks.dependence.pairs if review.checks.dependence else []


def pairs(review: Review, most: int) -> Forest:
    """The predictive check of independence, for the pairs of mappers that fit it worst."""
    checked = checked_pairs(review)[:most]
    series = {
        "Seen": [interval(np.array(pair.observed), review.level) for pair in checked],
        "If they were independent": [
            interval(np.array(pair.replicated), review.level) for pair in checked
        ],
    }
    labels = [" & ".join(pair.mappers) for pair in checked]
    axis = f"Rows, with {level_text(review.level)} intervals"
    return _forest("Two mappers wrong together", axis, labels, series, 0.0)


CHARTS: dict[str, Callable[[Review], Forest]] = {
    "shares": shares,
    "psi": psi,
    "values": values,
    "lift": lifts,
}
