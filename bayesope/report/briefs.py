"""Short answers, as records that the terminal, Markdown and a notebook each lay out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from bayesope.decision.planning import Needs
from bayesope.report import cautions, group_tables, reasons, sentences, terms, time_sentences
from bayesope.report.forests import by_change
from bayesope.report.tables import TextTable
from bayesope.results.comparison import Change, Changes
from bayesope.results.summary import MixReview, Review, Shares
from bayesope.wording import (
    MISSING,
    VERDICT_WORDS,
    chance,
    decimals,
    level_text,
    listing,
    percent,
    span,
)

ADVICE_WORDS = {"ramp": "Ramp", "hold": "Hold", "roll_back": "Roll back"}
MOST_CANDIDATES = 8
_MOST_INTENTS, _MOST_OF_A_SHIFT, _MOST_MIXES = 4, 10, 3


@dataclass(frozen=True)
class Line:
    label: str
    text: str
    status: str = ""  # a verdict or a piece of advice, by its key


@dataclass(frozen=True)
class Brief:
    headline: str
    verdicts: list[Line] = field(default_factory=list)
    values: TextTable | None = None
    shares: TextTable | None = None
    notes: list[Line] = field(default_factory=list)
    footer: str = ""

    def reworded(self, words: Callable[[str], str]) -> "Brief":
        verdicts, notes = (
            [replace(line, text=words(line.text)) for line in lines]
            for lines in (self.verdicts, self.notes)
        )
        return replace(self, verdicts=verdicts, notes=notes, footer=words(self.footer))


def review_brief(review: Review, told_in_full: int) -> Brief:
    """The first few warnings are `told_in_full`, and the rest are named."""
    order = terms.ranked(review)
    verdicts = [
        Line(name, reasons.in_brief(review, name), order[name].verdict)
        for name in [*order][:MOST_CANDIDATES]
    ]
    notes = [Line("Backtest", time_sentences.trust(review))] if review.backtest else []
    if rest := [each.verdict for each in order.values()][MOST_CANDIDATES:]:
        counts = (f"{y.lower()} {rest.count(x)}" for x, y in VERDICT_WORDS.items() if x in rest)
        notes.append(Line(f"{len(rest)} more candidates", f"{', '.join(counts)}."))
    for mix, stated in [x for x in review.forecasts.items() if x[0] != review.forecast][
        :_MOST_MIXES
    ]:
        told = (f"{x}: {VERDICT_WORDS[stated.policies[x].verdict].lower()}" for x in order)
        notes.append(Line(f"On the mix {mix}", f"{listing([*told], 4)}."))
    notes += _warnings(review, told_in_full)
    notes += [Line("Next", sentences.next_step(review))] if terms.leader(review) else []
    shares = _shares(review.shift, _MOST_INTENTS if review.policies else _MOST_OF_A_SHIFT)
    values = _values(review, [line.label for line in verdicts])
    headline, scope = sentences.headline(review), sentences.brief_scope(review)
    return Brief(headline, verdicts, values, shares, notes, scope)


def _values(review: Review, names: list[str]) -> TextTable | None:
    if not review.logging_policy:
        return None
    baseline = review.criteria.baseline
    policies = {x: review.policies[x] for x in (*names, baseline) if x is not None}
    rows = [[name, span(each.value), span(each.is_lambda)] for name, each in policies.items()]
    if baseline is None and review.has_logging_policy:
        rows.append([terms.CURRENT_POLICY, span(review.logging_policy.value), MISSING])
    header = ["Policy", f"Value, {level_text(review.level)} posterior", "IS-lambda bound"]
    return TextTable("Value", header, rows)


def _shares(shift: Mapping[str, Shares], most: int) -> TextTable | None:
    def row(intent: str, each: Shares) -> list[str]:
        before, after = each.source_share.estimate, each.target_share.estimate
        return [intent, percent(before), percent(after), span(each.psi)]

    rows = [row(intent, shift[intent]) for intent in by_change(shift, most)]
    which = "Intent" if len(rows) == len(shift) else f"Moved most, of {len(shift)}"
    return TextTable("Shift", [which, "Log", "Target", "psi"], rows) if rows else None


def _warnings(review: Review, told_in_full: int) -> Iterator[Line]:
    found = cautions.cautions(review)
    for each in found[:told_in_full]:
        others = f" ({len(each.messages) - 1} more like it.)" * (len(each.messages) > 1)
        effect = f" {each.effect}" * bool(each.holds_back)
        yield Line(f"Warning, {each.code}", f"{each.messages[0]}{others}{effect}")
    if rest := [each.code for each in found[told_in_full:]]:
        yield Line("More warnings" if told_in_full else "Warnings", f"{', '.join(rest)}.")


def plan_brief(policies: Mapping[str, Needs], power: float) -> Brief:
    table = group_tables.plan(policies, power)
    steps = [Line(name, x.next_step.message) for name, x in policies.items() if x.next_step]
    return Brief(table.title, values=table, notes=steps, footer=table.note)


def mix_brief(found: MixReview, review: Review) -> Brief:
    names = [*terms.ranked(review)][:MOST_CANDIDATES]
    policies = {name: found.policies[name] for name in names}
    rows = [
        [name, span(each.value), span(each.lift, signed=True), chance(each.prob_better)]
        for name, each in policies.items()
    ]
    return Brief(
        "On the stated mix",
        [Line(name, each.reason, each.verdict) for name, each in policies.items()],
        TextTable("Value", ["Policy", "Value", "Lift", "Better"], rows) if rows else None,
        _shares(found.shift, _MOST_INTENTS),
    )


def changes_brief(found: Changes) -> Brief:
    changes: dict[str, Change] = dict(found.policies)
    for name, by_column in found.guardrails.items():
        changes |= {f"{name}, in {column}": each for column, each in by_column.items()}
    rows = [[name, *_alike(x), "yes" if x.agrees else "no"] for name, x in changes.items()]
    moved = sorted(found.shares.items(), key=lambda each: -abs(each[1].change.estimate))
    shares = [[x, percent(y.earlier.estimate), percent(y.later.estimate)] for x, y in moved]
    advice = [Line(name, each.reason, each.advice) for name, each in found.policies.items()]
    notes = [*_changed_verdicts(found), *(Line("Note", each) for each in found.notes)]
    if advice and not found.is_canary:
        told = "; ".join(f"{ADVICE_WORDS[x.status].lower()} {x.label}" for x in advice)
        notes.append(Line("If the later review is of a canary", f"{told}."))
    return Brief(
        _changes_headline(found, [name for name, each in changes.items() if not each.agrees]),
        advice * found.is_canary,
        _table(["Lift of", "Earlier", "Later", "Change", "Agrees"], rows),
        _table(["Share that moved", "Earlier", "Later"], shares[:_MOST_OF_A_SHIFT]),
        notes,
        "A change is more than noise if its range leaves out 0. That range allows for the number "
        "of figures compared.",
    )


def _alike(found: Change) -> list[str]:
    """To two digits of the change's width, and one of the earlier figure."""
    figures = found.earlier, found.later, found.change
    places = max(
        decimals(found.change.upper - found.change.lower),
        decimals(10 * abs(found.earlier.estimate)),
    )
    form = f"{{:+z,.{min(places, 6)}f}}"
    return [f"{form} [{form}, {form}]".format(*vars(each).values()) for each in figures]


def _table(header: list[str], rows: list[list[str]]) -> TextTable | None:
    return TextTable(header[0], header, rows) if rows else None


def _changes_headline(found: Changes, differing: list[str]) -> str:
    if not found.policies:
        return "The mix has moved" if found.shares else "No share has changed by more than noise"
    opening = "The reviews agree" if found.agrees else "The reviews disagree"
    if found.is_canary:
        opening = "The prediction held" if found.agrees else "The prediction did not hold"
        if found.agrees and all(x.later.lower < 0 < x.later.upper for x in found.policies.values()):
            return "The prediction held so far, but the canary cannot yet tell it from no lift"
    which = f"the lift of {listing(differing, 3)}" if differing else "no lift"
    return f"{opening}: {which} changed by more than noise"


def _changed_verdicts(found: Changes) -> Iterable[Line]:
    words = VERDICT_WORDS | group_tables.GUARDRAIL_WORDS
    changed = {f"Verdict on {name}": each for name, each in found.verdicts.items()}
    for name, by_column in found.guardrails.items():
        changed |= {f"Guardrail on {x} for {name}": y.verdicts for x, y in by_column.items()}
    return [
        Line(label, f"from {words[each.earlier].lower()} to {words[each.later].lower()}.")
        for label, each in changed.items()
        if each.earlier != each.later
    ]
