"""A review as tables of text, so that the terminal, the report and a notebook say the same.

Each function gives None when the review has nothing for that table.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bayesope.records import Interval
from bayesope.report import cautions, terms
from bayesope.report.forests import by_change, spectral_psi
from bayesope.results.summary import Policy, Review
from bayesope.sampling.convergence import MAX_R_HAT
from bayesope.wording import (
    MISSING,
    VERDICT_WORDS,
    chance,
    decimals,
    limits,
    listing,
    number,
    percent,
    span,
)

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
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: tuple[int, ...] = (0,)  # the others hold numbers

    def without(self, headings: Sequence[str]) -> "TextTable":
        kept = [at for at, heading in enumerate(self.header) if heading not in headings]
        header, *rows = ([row[at] for at in kept] for row in (self.header, *self.rows))
        text_columns = tuple(new for new, old in enumerate(kept) if old in self.text_columns)
        return TextTable(self.title, header, rows, self.note, text_columns)


def _table(*parts: Any, **named: Any) -> TextTable | None:
    table = TextTable(*parts, **named)
    return table if table.rows else None


def _some_of(shown: int, total: int, which: str = "whose shares moved most") -> str:
    return "" if shown == total else f" These are the {shown} of {total} intents {which}."


def columns(tables: Mapping[str, Mapping[str, str]]) -> TextTable:
    rows = []
    for table, roles in tables.items():
        by_role: dict[str, list[str]] = {}
        for column, role in roles.items():
            by_role.setdefault(role, []).append(column or "(unnamed)")
        for role in sorted(by_role, key=lambda role: role == "ignored"):
            most = 8 if role == "ignored" else len(by_role[role])
            rows.append([table, role, listing(by_role[role], most)])
    return TextTable("Columns", ["Table", "Role", "Columns"], rows, text_columns=(0, 1, 2))


def shift(review: Review, most: int | None = None) -> TextTable | None:
    rows = [
        [
            intent,
            percent(review.shift[intent].source_share.estimate),
            percent(review.shift[intent].target_share.estimate),
            span(review.shift[intent].psi),
            span(spectral_psi(review, intent)),
        ]
        for intent in by_change(review.shift, most)
    ]
    note = "psi is the target's share over the log's." + _some_of(len(rows), len(review.shift))
    spectral = review.spectral
    if spectral.condition_number and spectral.mappers_used:
        note += (
            f" The spectral estimate uses {listing(spectral.mappers_used)} (condition number "
            f"{number(spectral.condition_number)}, eigenvalue gap "
            f"{number(spectral.eigenvalue_gap)}) and takes them as independent."
        )
    note += f" {spectral.interval_note}".rstrip()
    header = ["Intent", "Log", "Target", "psi, posterior", "psi, spectral (noise only)"]
    return _table("Shift", header, rows, note)


def values(review: Review) -> TextTable | None:
    logging, ends = review.logging_policy, review.reward_range
    if not (logging and ends):
        return None
    rows = [
        [
            name,
            span(policy.value),
            span(policy.is_lambda),
            _limits_only(policy.bounds.bernstein),
            number(policy.estimates.get("spectral_ips")),
            number(policy.estimates.get("snips")),
        ]
        for name, policy in review.policies.items()
    ]
    rows += [
        [terms.CURRENT_POLICY, span(logging.value), *[MISSING] * 3, number(logging.mean_reward)]
    ] * review.has_logging_policy
    header = ["Policy", "Posterior", "IS-lambda bound", "Bernstein bound", "Spectral", "Unshifted"]
    if not review.shift:
        header, rows = [*header[:4], "SNIPS"], [[*row[:4], row[5]] for row in rows]
    bounds = [policy.is_lambda for policy in review.policies.values()]
    notes = [
        f"Rewards range from {number(ends.low)} to {number(ends.high)}, "
        f"{_RANGE_SOURCES[ends.source]}."
    ]
    if review.per:
        notes = [
            f"Each is a mean reward over a mean of {review.per}. The bounds are not for ratios."
        ]
    if assumed := list(dict.fromkeys(line for bound in bounds for line in bound.assumes)):
        kind = "is approximate, and " if any(bound.approximate for bound in bounds) else ""
        notes += [f"The IS-lambda bound {kind}rests on the following.", *assumed]
    return TextTable("Value", header, rows, " ".join(notes))


def _limits_only(bound: Interval) -> str:
    return "".join(span(bound).partition("[")[1:]) or MISSING


def relative_lift(policy: Policy) -> str:
    return percent(policy.relative_lift.estimate, signed=True) if policy.relative_lift else MISSING


def lifts(review: Review) -> TextTable | None:
    rows = [
        [
            name,
            VERDICT_WORDS[policy.verdict],
            span(policy.lift, signed=True),
            relative_lift(policy),
            chance(policy.prob_better),
            chance(policy.prob_best),
            number(policy.expected_loss),
        ]
        for name, policy in terms.ranked(review).items()
    ]
    header = ["Policy", "Verdict", "Lift", "Relative", "Better", "Best", "Expected loss"]
    note = (
        f"A lift is a change in {terms.measure(review)}. Better and best are chances, and heed no "
        "margin or guardrail. Expected loss is the mean of what shipping gives up, taking 0 where "
        "it gains."
    )
    title = f"Lift over {terms.against(review)}"
    return _table(title, header, rows, note, text_columns=(0, 1))


def change(review: Review, name: str, most: int) -> TextTable | None:
    policy = review.policies[name]
    if not (policy.by_intent and policy.on_log):
        return None
    ranked = sorted(policy.by_intent.items(), key=lambda entry: -abs(entry[1].value_change))
    moves = [(part.value_change, part.lift_change) for _, part in ranked]
    places = decimals(max(abs(move) for pair in moves for move in pair) / 10)
    form = f"{{:+z,.{places}f}}".format
    rows = [
        [intent, span(part.value), span(part.lift, signed=True), *map(form, pair)]
        for (intent, part), pair in zip(ranked[:most], moves, strict=False)
    ]
    if rest := moves[most:]:
        sums = [form(sum(each)) for each in zip(*rest, strict=True)]
        rows.append([f"({len(rest)} others)", MISSING, MISSING, *sums])
    before, after = (limits(found.value)[0] for found in (policy.on_log, policy))
    header = ["Intent", "Value", "Lift", "Moves the value by", "Moves the lift by"]
    note = (
        "An intent moves a value by its change in share, times how far it lies from the average, "
        "and by any drift in its own value."
    )
    return TextTable(f"Why {name} goes from {before} on the log to {after}", header, rows, note)


def weights(review: Review) -> TextTable | None:
    off = {found.policy for found in review.warnings if found.code == "weights_off"}
    rows, largest = [], review.facts.largest_rows
    for name, carried in largest.policies.items() if largest else ():
        found = review.policies[name].weights
        effective = number(found.effective_sample_size)
        if reweighted := cautions.reweighted_rows(review, name):
            effective = f"{found.effective_sample_size:.1f}, then {reweighted:.1f}"
        rows.append(
            [
                name,
                effective,
                f"{found.mean:.3f}{' (off)' * (name in off)}",
                number(found.largest),
                percent(carried.largest_row),
                percent(carried.largest_ten_rows),
            ]
        )
    header = ["Policy", "Effective rows", "Mean weight", "Largest weight", "Top row", "Top ten"]
    if all(row[-1] == MISSING for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    note = (
        "Weights are policy / propensity, and average 1 when the log covers the policy. Top is "
        "the share of the estimate on the log that the largest weighted rewards carry."
    )
    if any(cautions.reweighted_rows(review, row[0]) for row in rows):
        note += (
            f" Effective rows are counted {cautions.before_weighing(review)}. A second count is "
            "after that, as in the warning."
        )
    return _table("Weights", header, rows, note)


def independent(review: Review) -> TextTable | None:
    other = review.independent
    if other is None:
        return None
    title, note = "If the mappers were independent", "The paper's model, for comparison."
    if len(review.mappers) == 1:
        title = "If only the mix had moved"
    if other.sampler and not other.sampler.r_hat <= MAX_R_HAT:
        note += " Its chains did not agree closely, so these figures are rough."
    if not other.policies:
        intents = by_change(other.shift, 20)
        rows = [[intent, span(other.shift[intent].psi)] for intent in intents]
        return TextTable(
            title, ["Intent", "psi"], rows, note + _some_of(len(rows), len(other.shift))
        )
    rows = [
        [name, VERDICT_WORDS[found.verdict], span(found.value), span(found.lift, True)]
        for name, found in other.policies.items()
    ]
    return TextTable(title, ["Policy", "Verdict", "Value", "Lift"], rows, note, text_columns=(0, 1))


def uncertainty(review: Review) -> TextTable | None:
    rows = []
    for name, policy in review.candidates.items():
        found = policy.sensitivity
        if found and review.mappers and (total := found.lift_variance.total):
            parts, reversing = found.lift_variance, found.reversing_shared_error
            mixes = parts.source_shift, parts.target_shift
            sources = parts.rewards, *mixes, parts.shared_error, parts.drift
            shares = [f"{variance / total:.0%}" for variance in sources]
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
    if review.shared_error:
        rate = review.shared_error.rate
        note += (
            f" The model puts shared error at {percent(rate.estimate)} "
            f"({percent(rate.lower)} to {percent(rate.upper)})."
        )
    return _table("Where the doubt comes from", header, rows, note)


def forecasts(review: Review) -> TextTable | None:
    rows = [
        [
            mix,
            name,
            VERDICT_WORDS[found.verdict],
            span(found.value),
            span(found.lift, signed=True),
            chance(found.prob_better),
        ]
        for mix, stated in review.forecasts.items()
        for name, found in stated.policies.items()
        if name in review.candidates
    ]
    header = ["Mix", "Policy", "Verdict", "Value", "Lift", "Better"]
    return _table("Stated mixes", header, rows, text_columns=(0, 1, 2))


def estimates(review: Review, names: Sequence[str]) -> TextTable | None:
    policies = [review.policies[name] for name in names]
    points = [policy.estimates for policy in policies]
    bounds = [vars(policy.bounds) for policy in policies]
    rows = [
        [name, *(number(found[name]) for found in points)]
        for name in (points[0] if points else ())
        if any(found[name] is not None for found in points)
        and (review.shift or not name.endswith("_shifted"))
    ]
    rows += [
        [f"{name} bound", *(span(found[name]) for found in bounds)]
        for name, bound in (bounds[0].items() if bounds else ())
        if isinstance(bound, Interval) and not math.isnan(bound.estimate)
    ]
    note = "ips, snips, dm, dr and their kin ignore the shift, unless the name ends in _shifted."
    title = f"Frequentist estimates and bounds: {listing(names)}"
    return _table(title, ["Estimator", *names], rows, note if review.shift else "")


def inputs(review: Review) -> TextTable | None:
    rows = [
        [table, found.name, number(found.rows), found.fingerprint or MISSING]
        for table, found in review.inputs.items()
    ]
    return _table("Inputs", ["Table", "Name", "Rows", "Fingerprint"], rows, text_columns=(0, 1, 3))


def options(review: Review) -> TextTable:
    rows = [
        [name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for name, value in review.provenance.options.items()
    ]
    note = "Every other option had its default."
    return TextTable("Options", ["Option", "Value"], rows, note, text_columns=(0, 1))


def checks(review: Review) -> TextTable | None:
    rows = []
    for name, found in vars(review.checks).items():
        if found is None:
            rows += [[_CHECKS[name], "not tested", MISSING, MISSING]] * bool(review.mappers)
            continue
        reach = [MISSING, MISSING]
        if found.fired and found.share_move >= 0:
            reach = [f"{100 * found.share_move:.1f} points", number(found.value_move)]
        rows.append([_CHECKS.get(name, name), "no" if found.fired else "yes", *reach])
    header = ["Check", "Holds", "Could move a share by", "A value by"]
    return _table("Checks of the mappers", header, rows, text_columns=(0, 1))


def reward_drift(review: Review, most: int) -> TextTable | None:
    drift = review.reward_drift
    if drift is None:
        return None
    intents = drift.intents
    shown = sorted(intents, key=lambda intent: -abs(intents[intent].standard_errors))[:most]
    rows = [
        [
            name,
            number(found.predicted),
            number(found.observed),
            f"{found.standard_errors:+.1f}",
            "yes" if found.drifted else "no",
        ]
        for name, found in [("(overall)", drift), *((intent, intents[intent]) for intent in shown)]
    ]
    header = ["Intent", "Predicted", "Observed", "Standard errors", "Drifted"]
    note = "The running policy's reward in the target, against what the log predicts for it."
    note += _some_of(len(shown), len(intents), "that differ most")
    return TextTable("Drift in rewards", header, rows, note)


def audit_next(review: Review, most: int) -> TextTable | None:
    def label(output: str | None) -> str:
        return "(not run)" if output is None else output or "(abstained)"

    rows = [
        [
            " | ".join(map(label, cell.outputs.values())),
            number(cell.rows),
            percent(cell.share),
            f"{cell.priority:.1f}x",
        ]
        for cell in [cell for cell in review.audit_next if cell.priority >= 1][:most]
    ]
    header = [" | ".join(review.mappers), "Log rows", "Share of audits", "Over random"]
    note = "These cells repay more than their share of audits. `bayesope audit` picks the rows."
    return _table("Cells to audit next", header, rows, note)
