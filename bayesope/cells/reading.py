"""Read one table, in however many partitions, into sums."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from bayesope.cells import stored
from bayesope.cells.making import Making, asked_sources, check_asked, joined, making_of
from bayesope.cells.scan import Columns, scan
from bayesope.cells.sums import ROWS, Contents, TableSums, merge, policy_pairs, rounded
from bayesope.columns.contexts import apply_models
from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, Request
from bayesope.columns.roles import make_plan, recogniser
from bayesope.columns.survey import Survey
from bayesope.limits import MAX_CELLS, check_levels, too_many_cells
from bayesope.problems import InputError
from bayesope.tables.folders import copies
from bayesope.tables.sources import is_path, open_parts
from bayesope.tables.table import Table

_NAMES = {"log": "the log", "target": "the target", "labelled": "the labelled table"}
_LARGEST_HASHED = 200_000_000  # bytes
_TELLING_ENTRIES = 30  # two parts with fewer may have the same sums by chance


class Scanned(NamedTuple):
    """A partition whose rows can be read again."""

    plan: Plan
    keys: Columns  # each entry's labels and levels as the engine holds them
    entries: TableSums  # with counts alone


class Reading(NamedTuple):
    table: TableSums
    roles: dict[str, str]
    scanned: list[Scanned] | None  # None if any part is saved statistics
    making: Making | None  # None for statistics of version 1


def read_table(source: Any, request: Request) -> Reading:
    name = str(source) if is_path(source) else _NAMES.get(request.part or "", "the table")
    source, options = apply_models(source, request)
    request = replace(request, options=options)
    ours = recogniser(options, *request.groups.values())
    parts = list(open_parts(source, name, options.encoding, lambda c: ours(c) or stored.claims(c)))
    survey = Survey([part for part in parts if not stored.is_stored(part)])
    _check_counted(survey, options.count)
    asked, total = asked_sources(request), None
    earlier: dict[str, tuple[str, bool]] = {}
    for part in parts:
        if stored.is_stored(part):
            reading = _read_stored(part, request, asked)
        else:
            reading = _read_rows(part, request, asked, survey)
        if len(reading.table):
            total = reading if total is None else _merged(total, reading, request, name)
            _check_levels(total, name)
            if len(parts) > 1:
                _refuse_copy(reading, earlier)
    if total is None:
        raise InputError(f"There are no rows in {name}. Give a table with at least one.")
    table = replace(total.table, name=name, fingerprint=_fingerprint(source, total.table))
    if request.part and table.contents.policies and total.scanned is None:
        pairs = policy_pairs(table.contents.policies, options.baseline)  # a file may hold more
        table = table.narrowed(replace(table.contents, pairs=pairs))
    return total._replace(table=table)


def _read_rows(source: Table, request: Request, asked: dict[str, str], survey: Survey) -> Reading:
    header, options, part = Header(source), request.options, request.part
    if part is None:  # it is a log if it looks like one
        is_log = header.find(options.propensity or "propensity") is not None
        part = "log" if is_log or header.prefixed("policy") else "target"
        labels = part == "target" or header.find(options.intent or "intent") is not None
        labels = labels or bool(header.find_named(options.mappers, "mapper"))
        request = replace(request, with_labels=labels)
    plan = make_plan(header, part, request, survey)
    table, keys = scan(plan, options)
    scanned = Scanned(plan, keys, table.narrowed(Contents()))
    return Reading(table.compact(), header.roles, [scanned], making_of(plan, header.roles, asked))


def _read_stored(source: Table, request: Request, asked: dict[str, str]) -> Reading:
    table, making = stored.read_stored(source, request)
    if making:
        check_asked(making, asked, request, source.name)
    roles = {f"mapper_{name}": "mapper" for name in table.labels}
    roles |= {} if table.audited is None else {"intent": "intent"}
    roles |= {f"policy_{name}": "policy" for name in table.contents.policies}
    return Reading(table.compact(), roles | {ROWS: "saved cell statistics"}, None, making)


def _merged(first: Reading, second: Reading, request: Request, name: str) -> Reading:
    table = merge(first.table, second.table)
    if len(table) > MAX_CELLS * (10 if table.contents.has_units or table.levels else 1):
        raise too_many_cells(name)
    scanned = first.scanned + second.scanned if first.scanned and second.scanned else None
    where = f"{first.table.name} and {second.table.name}"
    making = joined(first.making, second.making, request, where)
    return Reading(table, second.roles | first.roles, scanned, making)


def _check_counted(survey: Survey, column: str | None) -> None:
    counted = [column and Header(table).find(column) is not None for table in survey.tables]
    if any(counted) and not all(counted):
        raise InputError(
            f"{survey.tables[counted.index(False)].name} lacks the column {column!r}, which counts "
            "the rows of the other parts. Add it, with 1 where a row stands for itself."
        )


def _check_levels(reading: Reading, name: str) -> None:
    columns = {role: column for column, role in reading.roles.items()}
    for role, levels in reading.table.levels.items():
        check_levels(levels, columns.get(role, role), name)


def _refuse_copy(reading: Reading, earlier: dict[str, tuple[str, bool]]) -> None:
    """The same rows in another format or order, or rows beside their own statistics."""
    table, is_raw = reading.table, bool(reading.scanned)
    if (digest := _digest(table)) in earlier:
        name, was_raw = earlier[digest]
        if len(table) >= _TELLING_ENTRIES or is_raw != was_raw:
            raise copies(name, table.name)
    earlier[digest] = table.name, is_raw


def _fingerprint(source: Any, table: TableSums) -> str:
    """A file's SHA-256. For frames, folders and large files, a digest of their sums."""
    path = Path(source).expanduser() if is_path(source) else None
    if path and path.is_file() and path.stat().st_size <= _LARGEST_HASHED:
        with path.open("rb") as stream:
            return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()
    return "sums:" + _digest(replace(table, levels={}).compact() if table.levels else table)


def _digest(table: TableSums) -> str:
    digest = hashlib.sha256(repr([table.contents.policies, *table.labels]).encode())
    for labels in (*table.texts, *table.levels.values()):
        digest.update("\0".join(labels).encode(errors="replace"))
    for _, column in sorted(table.columns().items()):
        digest.update((rounded(column, 20) + 0.0).tobytes())
    return digest.hexdigest()
