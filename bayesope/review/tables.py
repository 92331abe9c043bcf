"""A summary as tables of text, so that the terminal, the report and a notebook say the same.

Each function gives None when the review has nothing for that table.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bayesope.review.forests import by_change, spectral_psi
from bayesope.review.verdict import Summary, candidates
from bayesope.review.wording import (
    LOGGING_POLICY,
    MISSING,
    VERDICT_WORDS,
    baseline_name,
    chance,
    decimals,
    listing,
    number,
    percent,
    span,
)
from bayesope.sampling.convergence import MAX_R_HAT

_CHECKS = {
    "dependence": "Mappers err independently",
    "drift": "Mappers behave alike in both tables",
    "names": "Classes kept their names",
    "mappers": "Every mapper is of use",
}
_RANGE_SOURCES = {
    "given": "as given",
    "unit": "since every reward fits it",
    "observed": "as observed, so bounds are approximate (set --reward-range)",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: tuple[int, ...] = (0,)  # the others hold numbers


def _table(*parts: Any, **named: Any) -> Table | None:
    table = Table(*parts, **named)
    return table if table.rows else None


def _some_of(shown: int, total: int, which: str = "whose shares moved most") -> str:
    return "" if shown == total else f" These are the {shown} of {total} intents {which}."


def columns(summary: Summary) -> Table:
    rows = []
    for table, roles in summary["columns"].items():
        by_role: dict[str, list[str]] = {}
        for column, role in roles.items():
            by_role.setdefault(role, []).append(column or "(unnamed)")
        for role in sorted(by_role, key=lambda role: role == "ignored"):
            most = 8 if role == "ignored" else len(by_role[role])
            rows.append([table, role, listing(by_role[role], most)])
    return Table("Columns", ["Table", "Role", "Columns"], rows, text_columns=(0, 1, 2))


def shift(summary: Summary, most: int | None = None) -> Table | None:
    rows = [
        [
            intent,
            percent(summary["shift"][intent]["source_share"]["estimate"]),
            percent(summary["shift"][intent]["target_share"]["estimate"]),
            span(summary["shift"][intent]["psi"]),
            span(spectral_psi(summary, intent)),
        ]
        for intent in by_change(summary["shift"], most)
    ]
    note = "psi is the target's share over the log's." + _some_of(len(rows), len(summary["shift"]))
    spectral = summary["spectral"]
    if spectral.get("condition_number") is not None:
        note += (
            f" The spectral estimate uses {listing(spectral['mappers_used'])} (condition number "
            f"{number(spectral['condition_number'])}, eigenvalue gap "
            f"{number(spectral['eigenvalue_gap'])}) and takes them as independent."
        )
    note += f" {spectral.get('interval_note', '')}".rstrip()
    header = ["Intent", "Log", "Target", "psi, posterior", "psi, spectral (noise only)"]
    return _table("Shift", header, rows, note)


def values(summary: Summary) -> Table | None:
    if not summary["policies"]:
        return None
    logging, limits = summary["logging_policy"], summary["reward_range"]
    rows = [
        [
            name,
            span(policy["value"]),
            span(policy["is_lambda"]),
            _limits_only(policy["bounds"].get("bernstein")),
            number(policy["estimates"].get("spectral_ips")),
            number(policy["estimates"].get("snips")),
        ]
        for name, policy in summary["policies"].items()
    ]
    rows.append(
        [LOGGING_POLICY, span(logging["value"]), *[MISSING] * 3, number(logging["mean_reward"])]
    )
    header = ["Policy", "Posterior", "IS-lambda bound", "Bernstein bound", "Spectral", "Unshifted"]
    if not summary["shift"]:
        header, rows = [*header[:4], "SNIPS"], [[*row[:4], row[5]] for row in rows]
    bounds = [policy["is_lambda"] for policy in summary["policies"].values()]
    notes = [
        f"Rewards range from {number(limits['low'])} to {number(limits['high'])}, "
        f"{_RANGE_SOURCES[limits['source']]}."
    ]
    if assumed := list(dict.fromkeys(line for bound in bounds for line in bound["assumes"])):
        kind = "is approximate, and " if any(bound["approximate"] for bound in bounds) else ""
        notes += [f"The IS-lambda bound {kind}rests on the following.", *assumed]
    return Table("Value", header, rows, " ".join(notes))


def _limits_only(bound: Mapping[str, Any] | None) -> str:
    return MISSING if bound is None else "[" + span(bound).partition("[")[2]


def lifts(summary: Summary) -> Table | None:
    rows = [
        [
            name,
            VERDICT_WORDS[policy["verdict"]],
            span(policy["lift"], signed=True),
            percent(policy["relative_lift"] and policy["relative_lift"]["estimate"], signed=True),
            chance(policy["prob_better"]),
            chance(policy["prob_best"]),
            number(policy["expected_loss"]),
        ]
        for name, policy in candidates(summary).items()
    ]
    header = ["Policy", "Verdict", "Lift", "Relative", "Better", "Best", "Expected loss"]
    note = (
        "Better and best are probabilities. Expected loss is the mean of what shipping gives up, "
        "taking 0 where it gains."
    )
    title = f"Lift over {baseline_name(summary['criteria']['baseline'])}"
    return _table(title, header, rows, note, text_columns=(0, 1))


def change(summary: Summary, name: str, most: int) -> Table:
    policy = summary["policies"][name]
    parts = policy["by_intent"]
    ranked = sorted(parts, key=lambda intent: -abs(parts[intent]["value_change"]))
    keys = ("value_change", "lift_change")
    places = decimals(max(abs(part[key]) for part in parts.values() for key in keys) / 10)
    rows = [
        [
            intent,
            span(parts[intent]["value"]),
            span(parts[intent]["lift"], signed=True),
            *(f"{parts[intent][key]:+z,.{places}f}" for key in keys),
        ]
        for intent in ranked[:most]
    ]
    if rest := ranked[most:]:
        sums = [f"{sum(parts[intent][key] for intent in rest):+z,.{places}f}" for key in keys]
        rows.append([f"({len(rest)} others)", MISSING, MISSING, *sums])
    before, after = (number(found["value"]["estimate"]) for found in (policy["on_log"], policy))
    header = ["Intent", "Value", "Lift", "Moves the value by", "Moves the lift by"]
    note = (
        "An intent moves a value by its change in share, times how far it lies from the average, "
        "and by any drift in its own value."
    )
    return Table(f"Why {name} goes from {before} on the log to {after}", header, rows, note)


def weights(summary: Summary) -> Table | None:
    off = {found["policy"] for found in summary["warnings"] if found["code"] == "weights_off"}
    rows = []
    for name, policy in summary["policies"].items():
        found, carried = policy["weights"], summary["facts"]["largest_rows"]["policies"][name]
        rows.append(
            [
                name,
                number(found["effective_sample_size"]),
                f"{found['mean']:.3f} ({'off' if name in off else 'ok'})",
                number(found["largest"]),
                *(percent(carried[key]) for key in ("largest_row", "largest_ten_rows")),
            ]
        )
    header = ["Policy", "Effective rows", "Mean weight", "Largest weight", "Top row", "Top ten"]
    if all(row[-1] == MISSING for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    note = (
        "Weights are policy / propensity, and average 1 when the log covers the policy. Top is "
        "the share of the unshifted estimate that the largest weighted rewards carry."
    )
    return _table("Weights", header, rows, note)


def independent(summary: Summary) -> Table | None:
    other = summary.get("independent")
    if other is None:
        return None
    title, note = "If the mappers were independent", "The paper's model, for comparison."
    if "sampler" in other and not (other["sampler"]["r_hat"] or math.inf) <= MAX_R_HAT:
        note += " Its chains did not agree closely, so these figures are rough."
    if not other["policies"]:
        intents = by_change(other["shift"], 20)
        rows = [[intent, span(other["shift"][intent]["psi"])] for intent in intents]
        return Table(
            title, ["Intent", "psi"], rows, note + _some_of(len(rows), len(other["shift"]))
        )
    rows = [
        [name, VERDICT_WORDS[found["verdict"]], span(found["value"]), span(found["lift"], True)]
        for name, found in other["policies"].items()
    ]
    return Table(title, ["Policy", "Verdict", "Value", "Lift"], rows, note, text_columns=(0, 1))


def uncertainty(summary: Summary) -> Table | None:
    sources = ("rewards", "source_shift", "target_shift", "shared_error", "drift")
    rows = []
    for name, policy in candidates(summary).items():
        found = policy["sensitivity"]
        if found and summary["mappers"] and (total := sum(found["lift_variance"].values())):
            reversing = found["reversing_shared_error"]
            shares = [f"{found['lift_variance'].get(source, 0) / total:.0%}" for source in sources]
            rows.append([name, *shares, "none" if reversing is None else percent(reversing)])
    header = [
        "Policy",
        "Rewards",
        "Log's mix",
        "Target's mix",
        "Shared error",
        "Drift",
        "Reversed at",
    ]
    note = "Shares of the lift's variance, and the rate of shared error that would turn its sign."
    if summary["shared_error"]:
        rate = summary["shared_error"]["rate"]
        note += (
            f" The model puts shared error at {percent(rate['estimate'])} "
            f"({percent(rate['lower'])} to {percent(rate['upper'])})."
        )
    return _table("Where the doubt comes from", header, rows, note)


def forecasts(summary: Summary) -> Table | None:
    rows = [
        [
            mix,
            name,
            VERDICT_WORDS[found["verdict"]],
            span(found["value"]),
            span(found["lift"], signed=True),
            chance(found["prob_better"]),
        ]
        for mix, review in summary["forecasts"].items()
        for name, found in review["policies"].items()
        if name in candidates(summary)
    ]
    header = ["Mix", "Policy", "Verdict", "Value", "Lift", "Better"]
    return _table("Stated mixes", header, rows, text_columns=(0, 1, 2))


def estimates(summary: Summary) -> Table | None:
    policies = summary["policies"].values()
    points = [policy["estimates"] for policy in policies]
    bounds = [policy["bounds"] for policy in policies]
    rows = [
        [name, *(number(found[name]) for found in points)]
        for name in (points[0] if points else ())
        if any(found[name] is not None for found in points)
    ]
    rows += [
        [f"{name} bound", *(span(found[name]) for found in bounds)]
        for name, bound in (bounds[0].items() if bounds else ())
        if bound and "lower" in bound
    ]
    note = "ips, snips, dm, dr and their kin ignore the shift, unless the name ends in _shifted."
    return _table(
        "Frequentist estimates and bounds", ["Estimator", *summary["policies"]], rows, note
    )


def inputs(summary: Summary) -> Table | None:
    rows = [
        [table, found["name"], number(found["rows"]), found["fingerprint"] or MISSING]
        for table, found in summary["inputs"].items()
    ]
    return _table("Inputs", ["Table", "Name", "Rows", "Fingerprint"], rows, text_columns=(0, 1, 3))


def options(summary: Summary) -> Table:
    rows = [
        [name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for name, value in summary["provenance"]["options"].items()
    ]
    note = "Every other option had its default."
    return Table("Options", ["Option", "Value"], rows, note, text_columns=(0, 1))


def checks(summary: Summary) -> Table | None:
    rows = []
    for name, found in summary["checks"].items():
        reach = [MISSING, MISSING]
        if found["fired"] and "share_move" in found:
            reach = [f"{100 * found['share_move']:.1f} points", number(found["value_move"])]
        rows.append([_CHECKS.get(name, name), "no" if found["fired"] else "yes", *reach])
    header = ["Check", "Holds", "Could move a share by", "A value by"]
    return _table("Checks of the mappers", header, rows, text_columns=(0, 1))


def reward_drift(summary: Summary, most: int) -> Table | None:
    drift = summary["reward_drift"]
    if drift is None:
        return None
    intents = drift["intents"]
    shown = sorted(intents, key=lambda intent: -abs(intents[intent]["standard_errors"]))[:most]
    rows = [
        [
            name,
            number(found["predicted"]),
            number(found["observed"]),
            f"{found['standard_errors']:+.1f}",
            "yes" if found["drifted"] else "no",
        ]
        for name, found in [("(overall)", drift), *((intent, intents[intent]) for intent in shown)]
    ]
    header = ["Intent", "Predicted", "Observed", "Standard errors", "Drifted"]
    note = "The running policy's reward in the target, against what the log predicts for it."
    note += _some_of(len(shown), len(intents), "that differ most")
    return Table("Drift in rewards", header, rows, note)


def audit_next(summary: Summary, most: int) -> Table | None:
    def label(output: str | None) -> str:
        return "(not run)" if output is None else output or "(abstained)"

    rows = [
        [
            " | ".join(map(label, cell["outputs"].values())),
            number(cell["rows"]),
            percent(cell["share"]),
            f"{cell['priority']:.1f}x",
        ]
        for cell in [cell for cell in summary["audit_next"] if cell["priority"] >= 1][:most]
    ]
    header = [" | ".join(summary["mappers"]), "Log rows", "Share of audits", "Over random"]
    note = "These cells repay more than their share of audits. Pick rows at random within each."
    return _table("Cells to audit next", header, rows, note)
