"""What the interval charts show. The plots and the report each draw these records."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesope.review.draws import Interval, interval
from bayesope.review.verdict import Criteria, candidates
from bayesope.review.wording import LOGGING_POLICY, baseline_name, level_text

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

    def extent(self) -> tuple[float, float]:
        """The axis. A comparison's very wide interval runs off it, so that the answer shows."""
        answer, *others = ([entry for entry in row if entry] for row in self.series.values())
        rest = [entry for row in others for entry in row]
        shown = [entry[end] for entry in answer for end in ("lower", "upper")]
        shown += [entry["estimate"] for entry in rest]
        shown += [] if self.reference is None else [self.reference]
        low, high = min(shown), max(shown)
        width = (high - low) or abs(high) or 1.0
        low = max(min([low, *(entry["lower"] for entry in rest)]), low - width)
        high = min(max([high, *(entry["upper"] for entry in rest)]), high + width)
        return low - 0.06 * width, high + 0.06 * width


def _entry(found: float | Mapping[str, Any] | None) -> Interval | None:
    """An interval, or a point as an interval of no width."""
    given: Mapping[str, Any] = found if isinstance(found, Mapping) else {"estimate": found}
    if given["estimate"] is None:
        return None
    ends = ("estimate", "lower", "upper")
    return {end: given["estimate"] if given.get(end) is None else given[end] for end in ends}


def _forest(
    title: str, axis: str, labels: list[str], series: dict[str, list[Any]], reference: float | None
) -> Forest:
    entries = {name: [_entry(found) for found in row] for name, row in series.items()}
    return Forest(
        title, axis, labels, {n: row for n, row in entries.items() if any(row)}, reference
    )


def by_change(shift: Mapping[str, Any], most: int | None = None) -> list[str]:
    """The `most` intents whose shares moved furthest, from the largest gain to the largest loss."""
    change = {
        intent: entry["target_share"]["estimate"] - entry["source_share"]["estimate"]
        for intent, entry in shift.items()
    }
    furthest = sorted(change, key=lambda intent: -abs(change[intent]))[:most]
    return sorted(furthest, key=lambda intent: -change[intent])


def shares(summary: Mapping[str, Any], most: int | None = None) -> Forest:
    intents = by_change(summary["shift"], most)
    series = {
        name: [summary["shift"][intent][key] for intent in intents]
        for name, key in (("Target", "target_share"), ("Log", "source_share"))
    }
    axis = f"Share of traffic, with {level_text(summary['level'])} intervals"
    return _forest("The mix of intents", axis, intents, series, 0.0)


def spectral_psi(summary: Mapping[str, Any], intent: str) -> dict[str, Any]:
    """The spectral estimate, with its bootstrap interval where there is one."""
    point = {"estimate": summary["shift"][intent]["spectral_psi"], "lower": None, "upper": None}
    return point | summary["spectral"].get("intents", {}).get(intent, {})


def psi(summary: Mapping[str, Any]) -> Forest:
    shift = summary["shift"]
    intents = sorted(shift, key=lambda intent: -shift[intent]["psi"]["estimate"])
    series = {
        "Posterior": [shift[intent]["psi"] for intent in intents],
        "Spectral": [spectral_psi(summary, intent) for intent in intents],
    }
    axis = f"psi = target share / log share, with {level_text(summary['level'])} intervals"
    return replace(_forest("The shift", axis, intents, series, 1.0), ratios=True)


def values(summary: Mapping[str, Any]) -> Forest:
    policies, logging = summary["policies"].values(), summary["logging_policy"]
    series = {
        "Posterior": [*(policy["value"] for policy in policies), logging["value"]],
        "IS-lambda": [*(policy["is_lambda"] for policy in policies), None],
        "Unshifted (SNIPS)": [
            *(policy["estimates"].get("snips") for policy in policies),
            logging["mean_reward"],
        ],
    }
    axis = f"Mean reward, with {level_text(summary['level'])} intervals"
    return _forest("Value", axis, [*summary["policies"], LOGGING_POLICY], series, None)


def lifts(summary: Mapping[str, Any]) -> Forest:
    criteria = Criteria.of(summary)
    names = list(candidates(summary))
    policies = [summary["policies"][name] for name in names]
    series = {"Lift": [policy["lift"] for policy in policies]}
    if summary["shift"]:
        series = {
            "On the target": series["Lift"],
            "On the log's mix": [policy["on_log"]["lift"] for policy in policies],
        }
    if "independent" in summary:
        other = summary["independent"]["policies"]
        series["If the mappers were independent"] = [other[name]["lift"] for name in names]
    side = "left" if criteria.lower_is_better else "right"
    axis = f"Change in mean reward, with {level_text(criteria.level)} intervals; {side} is better"
    title = f"Lift over {baseline_name(criteria.baseline)}"
    return _forest(title, axis, names, series, criteria.direction * criteria.min_lift)


def pairs(summary: Mapping[str, Any], most: int) -> Forest:
    """The predictive check of independence, for the pairs of mappers that fit it worst."""
    checked = summary["checks"]["dependence"]["pairs"][:most]
    series = {
        name: [interval(np.array(pair[key]), summary["level"]) for pair in checked]
        for name, key in (("Seen", "observed"), ("If they were independent", "replicated"))
    }
    labels = [" & ".join(pair["mappers"]) for pair in checked]
    axis = f"Rows, with {level_text(summary['level'])} intervals"
    return _forest("Two mappers wrong together", axis, labels, series, 0.0)
