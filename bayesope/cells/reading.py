"""Read tables, in however many partitions, into sums; and see that they go together."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesope.cells.scan import Columns, scan
from bayesope.cells.statistics import ABSTAINED
from bayesope.cells.stored import is_stored, is_stored_column, read_stored
from bayesope.cells.sums import ROWS, Contents, TableSums, merge, policy_pairs, rounded
from bayesope.columns.contexts import apply_models
from bayesope.columns.header import Header, named_sources
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import Plan, Request
from bayesope.columns.roles import ROLES, Role, make_plan, recogniser
from bayesope.limits import MAX_CELLS, check_levels, too_many_cells
from bayesope.options import flag_of
from bayesope.problems import InputError
from bayesope.tables.names import column_key, listing, quoted
from bayesope.tables.sources import is_path, open_parts
from bayesope.tables.table import Table

Tables = dict[str, TableSums]  # keyed "log", "target" and "labelled"

_NAMES = {"log": "the log", "target": "the target", "labelled": "the labelled table"}
_LARGEST_HASHED = 200_000_000  # bytes


class Scanned(NamedTuple):
    """A partition whose rows can be read again."""

    plan: Plan
    keys: Columns  # each entry's labels and levels as the engine holds them
    entries: TableSums  # with counts alone


@dataclass(frozen=True)
class Reading:
    table: TableSums
    roles: dict[str, str]
    scanned: list[Scanned] | None  # None if any part is saved statistics


def read_table(source: Any, request: Request) -> Reading:
    name = str(source) if is_path(source) else _NAMES.get(request.part or "", "the table")
    source, options = apply_models(source, request)
    request, ours = replace(request, options=options), recogniser(options, *request.groups.values())
    total = None
    for part in open_parts(
        source, name, options.encoding, lambda c: ours(c) or is_stored_column(c)
    ):
        reading = (_read_stored if is_stored(part) else _read_rows)(part, request)
        if len(reading.table):
            total = reading if total is None else _merged(total, reading, name)
    if total is None:
        raise InputError(f"There are no rows in {name}. Give a table with at least one.")
    table = replace(total.table, name=name, fingerprint=_fingerprint(source, total.table))
    if request.part and table.contents.policies and total.scanned is None:
        pairs = policy_pairs(table.contents.policies, options.baseline)  # a file may hold more
        table = table.narrowed(replace(table.contents, pairs=pairs))
    return replace(total, table=table)


def _read_rows(source: Table, request: Request) -> Reading:
    header, options = Header(source), request.options
    part, labels = request.part, request.with_labels
    if part is None:  # it is a log if it looks like one
        is_log = header.find(options.propensity or "propensity") is not None
        part = "log" if is_log or header.prefixed("policy") else "target"
        has_intent = header.find(options.intent or "intent") is not None
        labels = (
            part == "target" or has_intent or bool(header.find_named(options.mappers, "mapper"))
        )
    rewards, groups = request.with_rewards, request.groups
    plan = make_plan(header, part, options, with_rewards=rewards, with_labels=labels, groups=groups)
    table, keys = scan(plan, options)
    return Reading(table.compact(), header.roles, [Scanned(plan, keys, table.narrowed(Contents()))])


def _read_stored(source: Table, request: Request) -> Reading:
    table = read_stored(source, request)
    roles = {f"mapper_{name}": "mapper" for name in table.labels}
    roles |= {} if table.audited is None else {"intent": "intent"}
    roles |= {f"policy_{name}": "policy" for name in table.contents.policies}
    return Reading(table.compact(), roles | {ROWS: "saved cell statistics"}, None)


def _merged(first: Reading, second: Reading, name: str) -> Reading:
    table, roles = merge(first.table, second.table), second.roles | first.roles
    columns = {role: column for column, role in roles.items()}
    for role, levels in table.levels.items():
        check_levels(len(set(levels.tolist())), columns.get(role, role), name)
    if len(table) > MAX_CELLS * (10 if table.contents.has_units or table.levels else 1):
        raise too_many_cells(name)
    return Reading(
        table, roles, first.scanned and second.scanned and first.scanned + second.scanned
    )


def _fingerprint(source: Any, table: TableSums) -> str:
    """A file's SHA-256. For frames, folders and large files, a digest of their sums."""
    path = Path(source).expanduser() if is_path(source) else None
    if path and path.is_file() and path.stat().st_size <= _LARGEST_HASHED:
        with path.open("rb") as stream:
            return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()
    table = replace(table, levels={}).compact() if table.levels else table
    digest = hashlib.sha256(repr([table.contents.policies, *table.labels]).encode())
    for labels in table.texts:
        digest.update("\0".join(labels).encode(errors="replace"))
    for _, column in sorted(table.columns().items()):
        digest.update((rounded(column, 20) + 0.0).tobytes())
    return "sums:" + digest.hexdigest()


def check_named_columns(readings: Collection[Reading], options: ReadOptions) -> None:
    """A column that one table may lack must be in some table, if the user named it."""
    tables = [reading.table for reading in readings]
    columns = [column for reading in readings for column in reading.roles]
    missing = []
    for role in ROLES if all(reading.scanned for reading in readings) else ():
        if isinstance(role, Role) and (name := role.named(options)) and "log" in role.optional:
            known = map(column_key, columns + [role.name] * role.usual)
            missing += [] if column_key(name) in known else [(role.name, name)]
    if options.sample_weight is not None and not any(each.contents.weighted for each in tables):
        missing.append(("sample_weight", options.sample_weight))
    if mappers := {column_key(name) for table in tables for name in table.labels}:
        named = named_sources(options.mappers, "mapper")
        missing += [("mappers", named[name]) for name in named if column_key(name) not in mappers]
    for option, name in missing:
        raise InputError(
            f"{flag_of(option)} names {quoted(name)}, but the columns of "
            f"{' and '.join(table.name for table in tables)} are "
            f"{listing(dict.fromkeys(columns), 40)}. Correct the name."
        )


def reconcile(tables: Tables) -> Tables:
    for table in tables.values():
        _refuse_total_row(table)
    tables = _without_blank_rows(_without_empty_mappers(tables))
    _check_identified(tables)
    return tables


def _refuse_total_row(table: TableSums) -> None:
    """Under a table of counts, a total would pass for a row that holds half of them."""
    rows, columns = table.sums.rows, table.labels.values()
    if len(columns) < 2 or rows.sum() < 20:
        return
    given = [labels[rows.argmax()] for labels in columns if labels[rows.argmax()] != ABSTAINED]
    uses = sum((labels == label).sum() for labels in columns for label in given)
    if 2 * rows.max() == rows.sum() and len(given) == uses == 1:
        raise InputError(
            f"In {table.name}, the row {listing(given)} counts as many rows as all the others "
            "together, so it is a total. Remove it."
        )


def _without_empty_mappers(tables: Tables) -> Tables:
    """A mapper that answers in one table and never in another was not run on that one."""
    answers = {
        part: {name: (labels != ABSTAINED).any() for name, labels in table.labels.items()}
        for part, table in tables.items()
    }
    answering = {column_key(name) for each in answers.values() for name in each if each[name]}
    kept = {}
    for part, table in tables.items():
        ran = [n for n in table.labels if answers[part][n] or column_key(n) not in answering]
        kept[part] = replace(table, labels={name: table.labels[name] for name in ran})
    return kept


def _without_blank_rows(tables: Tables) -> Tables:
    """A few rows of `,,` are blank, not abstentions, if no mapper abstains anywhere else."""
    target = tables.get("target")
    if target is None or not target.labels or target.contents.pairs or target.contents.has_units:
        return tables
    blank = np.all([column == ABSTAINED for column in target.texts], axis=0)
    rows = target.sums.rows
    if blank.all() or not 0 < rows[blank].sum() <= max(10, 0.01 * rows.sum()):
        return tables
    kept = tables | {"target": target.take(~blank)}
    abstains = any((each == ABSTAINED).any() for t in kept.values() for each in t.labels.values())
    return tables if abstains else kept


def _check_identified(tables: Tables) -> None:
    mappers = {part: set(map(column_key, table.labels)) for part, table in tables.items()}
    audited = {part for part, table in tables.items() if (table.labels_of(None) != ABSTAINED).any()}
    every = set().union(*mappers.values())
    if len(every) == 1 and not audited:
        raise InputError(
            f"There is only one mapper, {listing(every)}, and nothing to measure its errors by. "
            "Add a second mapper or audited rows; or, if it is always right, name it with --intent."
        )
    if "target" not in tables:
        return
    sides = ("log", "target")
    known = all(side in audited or len(mappers[side]) >= 2 for side in sides)
    if not mappers["log"] & mappers["target"] and not (known and audited & set(sides)):
        log, target = tables["log"], tables["target"]
        raise InputError(
            f"No mapper has labels in both tables: {log.name} has {listing(log.labels)} and "
            f"{target.name} has {listing(target.labels)}. Give both the same mapper_<name> "
            "columns, or an intent column."
        )
