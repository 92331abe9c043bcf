"""Read one table, in however many partitions, into sums."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesope.cells.scan import aggregate
from bayesope.cells.stored import from_table, is_stored, is_stored_column, narrow
from bayesope.cells.sums import ROWS, TableSums, compact, merge, rounded
from bayesope.columns.contexts import apply_models
from bayesope.columns.header import Header, named_sources, recogniser
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import Part, Plan
from bayesope.columns.roles import find_mappers, make_plan
from bayesope.limits import MAX_CELLS, too_many_cells
from bayesope.problems import InputError
from bayesope.tables.names import column_key, listing, quoted
from bayesope.tables.sources import is_path, open_parts
from bayesope.tables.table import Table

_NAMES = {"log": "the log", "target": "the target", "labelled": "the labelled table"}
_LARGEST_HASHED = 200_000_000  # bytes


@dataclass(frozen=True)
class Scanned:
    """A partition whose rows can be read again."""

    plan: Plan
    keys: dict[str, np.ndarray]  # each group's labels as the engine holds them
    groups: TableSums  # without its sums


@dataclass(frozen=True)
class Reading:
    sums: TableSums
    roles: dict[str, str]
    scanned: list[Scanned] | None  # None if any part is saved statistics
    fingerprint: str = ""


def read_table(
    source: Any, part: Part | None, options: ReadOptions, *, with_rewards: bool, with_labels: bool
) -> Reading:
    """With no `part`, keep whatever the table has: it is a log if it looks like one."""
    needs = {"with_rewards": with_rewards, "with_labels": with_labels}
    name = str(source) if is_path(source) else _NAMES.get(part or "", "the table")
    source, options = apply_models(source, part or "log", options, **needs)
    ours = recogniser(options)
    total = None
    for table in open_parts(
        source, name, options.encoding, lambda c: ours(c) or is_stored_column(c)
    ):
        read = _read_stored if is_stored(table) else _read_rows
        reading = read(table, part, options, **needs)
        if len(reading.sums.rows):
            total = reading if total is None else _merged(total, reading, name)
    if total is None:
        raise InputError(f"There are no rows in {name}. Give a table with at least one.")
    sums = replace(total.sums, name=name)
    return replace(total, sums=sums, fingerprint=_fingerprint(source, sums))


def _read_rows(
    table: Table, part: Part | None, options: ReadOptions, *, with_rewards: bool, with_labels: bool
) -> Reading:
    header = Header(table)
    if part is None:
        is_log = header.find(options.propensity or "propensity") is not None
        part = "log" if is_log or header.prefixed("policy") else "target"
        has_intent = header.find(options.intent or "intent") is not None
        with_labels = part == "target" or has_intent or bool(find_mappers(header, options))
    plan = make_plan(header, part, options, with_rewards=with_rewards, with_labels=with_labels)
    sums, keys = aggregate(plan, options)
    scanned = Scanned(plan, keys, replace(sums, columns={ROWS: sums.rows}))
    return Reading(compact(sums), header.roles, [scanned])


def _read_stored(
    table: Table, part: Part | None, options: ReadOptions, *, with_rewards: bool, with_labels: bool
) -> Reading:
    sums = from_table(table)
    if part is not None:
        sums = narrow(sums, part, options, with_rewards=with_rewards, with_labels=with_labels)
    roles = {f"mapper_{name}": "mapper" for name in sums.labels}
    roles |= {} if sums.audited is None else {"intent": "intent"}
    roles |= {f"policy_{name}": "policy" for name in sums.policies}
    return Reading(compact(sums), roles | {ROWS: "saved cell statistics"}, None)


def _merged(first: Reading, second: Reading, name: str) -> Reading:
    sums = merge(first.sums, second.sums)
    if len(sums.rows) > MAX_CELLS * (1 if sums.bucket is None else 10):
        raise too_many_cells(name)
    parts = (
        None if first.scanned is None or second.scanned is None else first.scanned + second.scanned
    )
    return Reading(sums, second.roles | first.roles, parts)


def check_named_columns(readings: Collection[Reading], options: ReadOptions) -> None:
    """A column that one table may lack must be in some table, if the user named it."""
    columns = [column for reading in readings for column in reading.roles]
    keys = set(map(column_key, columns))
    missing = [
        (option, name)
        for option, name in (("count", options.count), ("intent", options.intent))
        if name is not None
        and column_key(name) not in {option, *keys}
        and all(reading.scanned is not None for reading in readings)
    ]
    if options.sample_weight is not None and not any(each.sums.weighted for each in readings):
        missing.append(("sample-weight", options.sample_weight))
    if mappers := {column_key(name) for reading in readings for name in reading.sums.labels}:
        named = named_sources(options.mappers or (), "mapper")
        missing += [("mappers", named[name]) for name in named if column_key(name) not in mappers]
    for option, name in missing:
        raise InputError(
            f"--{option} names {quoted(name)}, but the columns of "
            f"{' and '.join(reading.sums.name for reading in readings)} are "
            f"{listing(dict.fromkeys(columns), 40)}. Correct the name."
        )


def _fingerprint(source: Any, sums: TableSums) -> str:
    """A file's SHA-256. For frames, folders and large files, a digest of their sums."""
    path = Path(source).expanduser() if is_path(source) else None
    if path and path.is_file() and path.stat().st_size <= _LARGEST_HASHED:
        with path.open("rb") as stream:
            return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()
    digest = hashlib.sha256(repr([sums.policies, *sums.labels]).encode())
    for labels in [*sums.labels.values(), *([] if sums.audited is None else [sums.audited])]:
        digest.update("\0".join(labels).encode(errors="replace"))
    for name in sorted(sums.columns):
        digest.update((rounded(sums.columns[name], 20) + 0.0).tobytes())
    return "sums:" + digest.hexdigest()
