"""A review as text for a terminal. Users' text is never read as markup or control codes."""

import io
import shutil
from collections.abc import Iterable

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from bayesope.report import (
    cautions,
    design_sentences,
    group_tables,
    reasons,
    sentences,
    tables,
    terms,
    time_sentences,
)
from bayesope.report.briefs import ADVICE_WORDS, Brief, Line
from bayesope.report.tables import TextTable
from bayesope.results.summary import Review
from bayesope.wording import VERDICT_WORDS, printable

WIDTH = 100  # when the output is no terminal
MOST_INTENTS = MOST_LEVELS = 20
COLOURS = {"ship": "bold green", "do_not_ship": "bold red", "cannot_tell": "bold yellow"}
COLOURS |= {"ramp": "bold green", "roll_back": "bold red", "hold": "bold yellow"}
RULE_UNDER_HEAD = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def in_detail(review: Review, extra: Iterable[TextTable] = (), colour: bool = False) -> str:
    """The decision, the evidence, any `extra` tables, the warnings, and each verdict's reason."""
    shown = [
        tables.columns(review.columns),
        tables.shift(review, MOST_INTENTS),
        tables.values(review),
        tables.lifts(review),
        group_tables.guardrails(review),
        *(group_tables.frontier(review, column) for column in review.frontiers),
        *group_tables.segments(review, MOST_LEVELS),
        group_tables.periods(review, MOST_LEVELS),
        group_tables.period_mixes(review, MOST_LEVELS),
        tables.weights(review),
        tables.independent(review),
        tables.uncertainty(review),
        tables.checks(review),
        tables.reward_drift(review, MOST_INTENTS),
        tables.forecasts(review),
        tables.audit_next(review, 5) if sentences.wants_audit(review) else None,
        group_tables.backtest_periods(review, MOST_LEVELS),
        group_tables.backtest(review),
        *extra,
    ]
    parts: list[RenderableType] = [*_decision(review), Text()]
    for table in filter(None, shown):
        parts += _table(table)
    if drift := sentences.drift(review):
        parts += [Text("Drift", "bold"), _indented(drift), Text()]
    if review.propensities and review.has_logging_policy:
        parts += [
            Text("Propensities", "bold"),
            _indented(sentences.propensities(review)[1]),
            Text(),
        ]
    parts += [
        _text(sentences.sampling(review), "dim"),
        *_warnings(review),
        *_verdicts(review),
    ]
    return _render(parts, colour)


def brief_as_text(brief: Brief, colour: bool = False) -> str:
    blocks: list[list[RenderableType]] = [
        [_text(brief.headline, "bold")],
        [*map(_line, brief.verdicts)],
        *([_grid(table, None)] for table in (brief.values, brief.shares) if table),
        [*map(_line, brief.notes), *[_text(brief.footer, "dim")] * bool(brief.footer)],
    ]
    return _render([part for block in blocks if block for part in (*block, Text())], colour)


def _line(line: Line) -> Text:
    status = (VERDICT_WORDS | ADVICE_WORDS).get(line.status)
    verdict = [Text(f"{status}. ", COLOURS[line.status])] if status else []
    return Text.assemble(_text(f"{line.label}: ", "bold"), *verdict, _text(line.text))


def table_as_text(table: TextTable) -> str:
    return _render(_table(table), colour=False)


def _render(parts: Iterable[RenderableType], colour: bool) -> str:
    output = io.StringIO()
    width = min(max(shutil.get_terminal_size((WIDTH, 0)).columns, 60), 130)
    console = Console(file=output, width=width, force_terminal=colour, force_jupyter=False)
    for part in parts:
        console.print(part)
    return "\n".join(line.rstrip() for line in output.getvalue().rstrip().split("\n"))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _indented(text: str, style: str = "") -> Padding:
    return Padding(_text(text, style), (0, 0, 0, 2))


def _grid(table: TextTable, rule: box.Box | None) -> RenderableType:
    padding = (0, 1 if rule else 2, 0, 0)
    grid = RichTable(box=rule, show_edge=False, pad_edge=False, padding=padding)
    for index, heading in enumerate(table.header):
        is_text = index in table.text_columns
        grid.add_column(_text(heading), justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_text, row))
    return Padding(grid, (0, 0, 0, 2))


def _table(table: TextTable) -> list[RenderableType]:
    note = [_indented(table.note, "dim")] if table.note else []
    return [_text(table.title, "bold"), _grid(table, RULE_UNDER_HEAD), *note, Text()]


def _decision(review: Review) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if review.backtest:
        parts += [_text(time_sentences.backtest_headline(review), "bold")]
        parts += [
            _text(f"{time_sentences.trust(review)} {time_sentences.backtest(review)}"),
            Text(),
        ]
    parts.append(_text(sentences.headline(review), "bold"))
    if (name := terms.leader(review)) is not None:
        parts.append(_text(reasons.earnings(review, name)))
    return [*parts, _text(" ".join([sentences.scope(review), *design_sentences.facts(review)]))]


def _warnings(review: Review) -> list[RenderableType]:
    lines: list[RenderableType] = []
    for each in cautions.cautions(review):
        lines += [_indented(f"{each.code}: {message}") for message in each.messages]
        lines += [Padding(_text(each.effect, "bold"), (0, 0, 0, 4))] * bool(review.policies)
    return [Text(), Text("Warnings", "bold yellow"), *lines] if lines else []


def _verdicts(review: Review) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for name, policy in terms.ranked(review).items():
        verdict = Text(VERDICT_WORDS[policy.verdict], COLOURS[policy.verdict])
        parts += [Text(), Text.assemble(_text(f"{name}: ", "bold"), verdict)]
        parts += map(_indented, reasons.explanation(review, name))
    if len(review.candidates) > 1:  # the last lines are those that stay on the screen
        parts += [Text(), _text(sentences.headline(review), "bold")]
    if closing := " ".join(
        [*sentences.choice(review), *sentences.new_intent(review), *sentences.looks(review)]
    ):
        parts += [*[Text()] * (len(review.candidates) == 1), _text(closing)]
    return parts
