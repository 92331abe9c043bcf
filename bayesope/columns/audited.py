"""Join a sheet of audits to a table's rows, in its engine, as if it were an intent column."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from bayesope.columns import audit_sheet
from bayesope.columns.audit_sheet import INTENT, Sheet, with_ids
from bayesope.columns.header import Header
from bayesope.columns.plan import Request
from bayesope.names import NULL_SPELLINGS, label_key, listing, quoted
from bayesope.options.declaration import no_effect
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Field, Frame, Table

_LISTED = 12


def with_audits(
    parts: list[Table], request: Request, kind: str, is_stored: Callable[[Table], bool]
) -> tuple[list[Table], list[Finding]]:
    """The partitions of a table, with the intents that a sheet has for that `kind` of table."""
    options = request.options
    if kind == "labelled" or not request.with_labels:
        return parts, []
    if options.audits is None and not options.to_audit:
        return parts, []
    if options.row_id is None:
        raise InputError("Audits are matched to rows by an id. Name its column with --row-id.")
    sheets = {}
    if options.audits is not None:
        sheets = audit_sheet.read_sheets(options)
        if not sheets:  # they hold grades
            return parts, []
    is_filled = any(sheet.intents for sheet in sheets.values())
    if request.part and not (sheets and sheets[kind].intents) and (is_filled or kind == "target"):
        return parts, []
    if saved := [part.name for part in parts if is_stored(part)]:
        raise InputError(
            f"{saved[0]} holds cell statistics, which have no rows to audit. Give the rows "
            "themselves; `bayesope reduce` takes --audits too."
        )
    if not sheets:
        return parts, []
    kind = request.part or _which_table(sheets, parts, kind, options)
    if not (sheet := sheets[kind]).intents:
        return parts, [no_effect(["audits"], f"no intent is filled in on {sheet.name}")]
    _check_matches(sheet, parts, kind, options)
    return [AuditedTable(part, sheet, kind, options) for part in parts], []


def _which_table(
    sheets: Mapping[str, Sheet], parts: Sequence[Table], likely: str, options: ReadOptions
) -> str:
    """A table that is reduced alone may be the log or the target, whatever its columns."""
    named = [table for table, sheet in sheets.items() if sheet.ids]
    if len(named) > 1:
        ids = {table: sheets[table].ids for table in named}
        named = [x for x in named if len(named_rows(parts, ids[x], options)) == len(ids[x])]
    if len(named) > 1:
        raise InputError(
            f"{parts[0].name} has the ids of both the log's and the target's rows on "
            f"{sheets['log'].name}, so it could be either. Give only this table's rows."
        )
    return named[0] if named else likely


class AuditedTable(Table):
    """A table whose intent column, its own or an added one, also holds the sheet's intents."""

    def __init__(self, table: Table, sheet: Sheet, kind: str, options: ReadOptions) -> None:
        self._table, self._sheet, self._ids = table, sheet, id_column(table, options)
        self._own = Header(table).find(options.intent or INTENT)
        if self._own is None and options.intent is not None and kind == "log":
            raise Header(table).lacks(f"intent column {quoted(options.intent)}", "intent")
        self.name, self.is_small = table.name, table.is_small
        self.columns = [*table.columns, *[options.intent or INTENT] * (self._own is None)]
        self._intent = len(table.columns) if self._own is None else self._own
        self.roles = {table.columns[self._ids]: "row_id"}

    def select(self, fields: Mapping[str, Field], *, numbered: bool = False) -> Frame:
        ours = [alias for alias, field in fields.items() if field.column == self._intent]
        if not ours:
            return self._table.select(fields, numbered=numbered)
        read = {alias: field for alias, field in fields.items() if alias not in ours}
        intent = nw.lit("")
        if self._own is not None:
            read["own_intent"], intent = Field(self._own, "text"), nw.col("own_intent")
        given = self._sheet.intents
        sheet = self.small({"row_id": list(given), "sheet_intent": list(given.values())})
        rows = with_ids(self._table, self._ids, read, numbered=numbered)
        rows = rows.join(sheet, on="row_id", how="left")
        rows = rows.with_columns(**dict.fromkeys(ours, nw.coalesce("sheet_intent", intent)))
        return rows.drop(*{"row_id", "sheet_intent", *read} - fields.keys())

    def small(self, columns: Mapping[str, list[Any]]) -> Frame:
        return self._table.small(columns)

    def fetch(self, frame: Frame) -> dict[str, np.ndarray]:
        return self._table.fetch(frame)

    def place(self, row: int) -> str:
        return self._table.place(row)


def id_column(table: Table, options: ReadOptions) -> int:
    return Header(table).require("row_id", options.row_id)


def named_rows(parts: Sequence[Table], ids: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """The ids that the table has, each with its intent there. Each must name a single row."""
    found: list[tuple[str, float, str]] = []
    for table in parts:
        header = Header(table)
        count, intent = header.find(options.count or "count"), header.find(options.intent or INTENT)
        read = {} if count is None else {"copies": Field(count, "number")}
        read |= {} if intent is None else {"known": Field(intent, "text")}
        rows = with_ids(table, id_column(table, options), read)
        rows = rows.join(table.small({"row_id": list(ids)}), on="row_id")
        own = table.fetch(rows.head(len(ids) + _LISTED))
        size = len(own["row_id"])
        columns = own["row_id"], own.get("copies", [1] * size), own.get("known", [""] * size)
        found += zip(*columns, strict=True)
    uses = Counter(text for text, _, _ in found)
    refuse_repeats(sorted(text for text in uses if uses[text] > 1), parts[0].name, options)
    if counted := sorted(text for text, copies, _ in found if copies > 1):
        raise InputError(
            f"The ids {listing(counted)} each stand for several rows, by the column "
            f"{quoted(options.count or 'count')}, so one label would count as many. Audit a log "
            "with a row for each decision."
        )
    return {text: known for text, _, known in found}


def refuse_repeats(ids: Sequence[str], table: str, options: ReadOptions) -> None:
    if len(ids):
        raise InputError(
            f"There is more than one row of {table} for the ids {listing(ids[:_LISTED])} in "
            f"{quoted(options.row_id)}. Name a column that differs on every row with --row-id."
        )


def _check_matches(sheet: Sheet, parts: Sequence[Table], kind: str, options: ReadOptions) -> None:
    known = named_rows(parts, list(sheet.intents), options)
    if unknown := [text for text in sheet.intents if text not in known]:
        twins = _twins(parts, unknown, options)
        rewritten = [text for text in unknown if text in twins or audit_sheet.looks_rewritten(text)]
        remedy = f"Correct or remove those rows, or give the whole {kind} that the sheet came from."
        if rewritten:
            remedy = _pairs(twins, kind) + audit_sheet.rewritten_remedy(rewritten)
        raise InputError(
            f"{sheet.name} has the ids {listing(unknown)}, which the {kind} lacks. {remedy}"
        )
    if twins := _twins(parts, sheet.maybe_rewritten, options):
        raise InputError(
            f"{sheet.name} has the ids {listing(twins)}, which may be other rows' ids as a "
            f"spreadsheet rewrites them. {_pairs(twins, kind)}Restore them or, if they are right, "
            "show that nothing was rewritten: add the other id to the sheet, with no intent."
        )
    agreeing = ("", *NULL_SPELLINGS)
    if differing := [
        text
        for text, intent in sheet.intents.items()
        if label_key(known[text]) not in (*agreeing, label_key(intent))
    ]:
        first = differing[0]
        raise InputError(
            f"{sheet.name} and the {kind} give different intents for the ids {listing(differing)}: "
            f"the first has {quoted(sheet.intents[first])} and {quoted(known[first])}. Keep one."
        )


def _twins(parts: Sequence[Table], ids: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """For some of the ids, one of the log's that is the same number written otherwise."""
    numbers = {text: float(text) for text in ids if text.strip("-").isdecimal() and len(text) < 40}
    found: dict[str, str] = {}
    for table in parts if numbers else ():
        column = id_column(table, options)
        given = table.small({"given": list(numbers), "number": list(numbers.values())})
        rows = with_ids(table, column, {"number": Field(column, "number")}).join(given, on="number")
        others = table.fetch(rows.filter(nw.col("row_id") != nw.col("given")).head(len(numbers)))
        found |= zip(others["given"], others["row_id"], strict=True)
    return {text: found[text] for text in ids if text in found}


def _pairs(twins: Mapping[str, str], kind: str) -> str:
    pairs = [f"{quoted(own)} for {quoted(given)}" for given, own in list(twins.items())[:3]]
    return f"The {kind} has {', '.join(pairs)}. " if pairs else ""
