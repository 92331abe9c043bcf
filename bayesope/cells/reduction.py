"""From the user's tables to all that estimators need of them, in memory or in a file."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesope.cells import stored
from bayesope.cells.assembly import Assembly, Range, Tables, assemble, describe, reward_sums
from bayesope.cells.facts import Facts, Input
from bayesope.cells.scan import Columns, EngineRows, LogPart, scan
from bayesope.cells.statistics import ABSTAINED, CellStatistics, LoggedRows, RewardSums
from bayesope.cells.sums import ROWS, Contents, TableSums, merge, policy_pairs, rounded
from bayesope.cells.vocabulary import label_entries, read_label_map
from bayesope.columns.contexts import apply_models
from bayesope.columns.header import Header, named_sources
from bayesope.columns.plan import Part, Plan, Request
from bayesope.columns.read_options import ReadOptions
from bayesope.columns.roles import ROLES, Role, make_plan, recogniser
from bayesope.limits import MAX_CELLS, check_levels, too_many_cells
from bayesope.options import flag_of
from bayesope.problems import Finding, InputError
from bayesope.tables.names import column_key, listing, quoted
from bayesope.tables.sources import is_path, open_parts
from bayesope.tables.table import Table

Roles = dict[str, dict[str, str]]  # {table: {column: role}}

_NAMES = {"log": "the log", "target": "the target", "labelled": "the labelled table"}
_LARGEST_HASHED = 200_000_000  # bytes


@dataclass(frozen=True)
class Reduction:
    """Tables are keyed "log", "target" and "labelled"."""

    cells: CellStatistics
    rewards: RewardSums | None
    target_rewards: RewardSums | None = None  # the target's own rewards, with no candidates
    rows: LoggedRows | None = None  # None without rewards, or from saved statistics
    has_target: bool = False
    roles: Roles = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    findings: tuple[Finding, ...] = ()
    grouped: Assembly | None = field(default=None, repr=False)  # for `split`; None without groups

    def split(self, role: str) -> dict[str, "Reduction"]:
        """The reduction of each level's rows, from the sums alone: no table is read.

        Parameters
        ----------
        role
            A grouping role that the log was read with.

        Returns
        -------
        dict
            By the log's levels, sorted as text. A part has the whole's intents, labels, mappers
            and policies, and only the cells that its tables fill. A target with the column is
            split too, and a level that it lacks has no target. Other tables are shared: their
            `inputs` are the whole's own objects. The ten largest rows, which take a pass, are None.
        """
        if self.grouped is None or role not in self.grouped.tables["log"].levels:
            raise InputError(f"The log has no sums by {role}. Give its rows, with that column.")
        rewards, found = self.rewards, {}
        given = rewards.reward_range if rewards and rewards.range_source == "given" else None
        scanned = self.rows.parts if isinstance(self.rows, EngineRows) else ()
        levels = [part.split(role) for part in scanned]
        for level, assembly, cells in self.grouped.split(role):
            parts = [each[level] for each in levels if level in each]
            parts = [replace(part, cell=cells.searchsorted(part.cell)) for part in parts]
            reduction = _reduction(assembly, self.roles, given, ())
            found[level] = replace(reduction, rows=EngineRows(parts) if parts else None)
        return found


def reduce_tables(
    log: Any,
    target: Any = None,
    *,
    options: ReadOptions | None = None,
    with_rewards: bool = True,
    groups: Mapping[str, str] | None = None,
) -> Reduction:
    """Read, validate and reduce a log and, optionally, a target sample.

    Parameters
    ----------
    log, target
        Each a file, a data frame, saved cell statistics, or a list or folder of partitions.
    options
        How to read them.
    with_rewards
        False reads only what the shift needs.
    groups
        {role: column} to keep sums by, in the same scan. The log must have each column, with no
        empty value and at most `limits.MAX_LEVELS` levels.

    Returns
    -------
    Reduction
        Of the whole tables. Its `split` gives the groups.
    """
    options = options or ReadOptions()
    label_map = read_label_map(options.label_map, options.encoding)
    if log is None:
        raise InputError("There is no log. Give a file or a data frame.")
    with_labels = target is not None or options.by_intent
    labelled = options.labelled if with_labels else None
    sources: dict[Part, Any] = {"log": log, "target": target, "labelled": labelled}
    request = Request(None, options, with_rewards, with_labels, groups or {})
    readings: dict[str, Reading] = {
        part: _read_table(source, replace(request, part=part))
        for part, source in sources.items()
        if source is not None
    }
    _check_named_columns(readings.values(), options)
    tables = _reconcile({part: reading.table for part, reading in readings.items()})
    assembly = assemble(tables, label_entries(list(tables.values()), options, label_map))
    parts = [
        LogPart(plan, keys, assembly.cell["log"][tables["log"].places_of(entries)])
        for plan, keys, entries in (readings["log"].scanned or () if with_rewards else ())
    ]
    roles = {part: reading.roles for part, reading in readings.items()}
    return _reduction(assembly, roles, options.reward_range, parts)


def _reduction(
    assembly: Assembly, roles: Roles, given_range: Range | None, parts: Sequence[LogPart]
) -> Reduction:
    rewards, target_rewards = (reward_sums(assembly, p, given_range) for p in ("log", "target"))
    facts, findings = describe(assembly, rewards, parts)
    return Reduction(
        cells=assembly.cells,
        rewards=rewards,
        target_rewards=target_rewards,
        rows=EngineRows(parts) if parts else None,
        has_target="target" in assembly.tables,
        roles={part: roles[part] for part in assembly.tables},
        inputs=assembly.inputs,
        facts=facts,
        findings=findings,
        grouped=assembly if assembly.tables["log"].levels else None,
    )


def save_cell_statistics(
    table: Any, path: str | os.PathLike[str], *, options: ReadOptions | None = None
) -> dict[str, Any]:
    """Reduce a log or a target to a Parquet file, or to CSV if `path` ends in `.csv`.

    `table` may be a list or folder of partitions, saved ones among them, which are merged. It is
    a log if it has a propensity or policy column. Labels are kept as written: `intents`,
    `label_map` and `not_run` apply when the file is reviewed.

    Returns the path, kind ("log" or "target"), rows, groups, mappers, policies and column roles.
    """
    options, path = options or ReadOptions(), Path(path).expanduser()
    stored.check_destination(path)
    reading = _read_table(table, Request(None, options))
    read, policies = reading.table, reading.table.contents.policies
    if policies:  # a target may lack the log's weights and audits
        _check_named_columns([reading], options)
    stored.write_stored(read, path)
    return {
        "path": str(path),
        "kind": "log" if policies else "target",
        "rows": int(read.sums.rows.sum()),
        "groups": len(read),
        "mappers": list(read.labels),
        "policies": list(policies),
        "roles": reading.roles,
    }


class Scanned(NamedTuple):
    """A partition whose rows can be read again."""

    plan: Plan
    keys: Columns  # each entry's labels and levels as the engine holds them
    entries: TableSums  # with counts alone


class Reading(NamedTuple):
    table: TableSums
    roles: dict[str, str]
    scanned: list[Scanned] | None  # None if any part is saved statistics


def _read_table(source: Any, request: Request) -> Reading:
    name = str(source) if is_path(source) else _NAMES.get(request.part or "", "the table")
    source, options = apply_models(source, request)
    request, total = replace(request, options=options), None
    ours = recogniser(options, *request.groups.values())
    for part in open_parts(source, name, options.encoding, lambda c: ours(c) or stored.claims(c)):
        reading = (_read_stored if stored.is_stored(part) else _read_rows)(part, request)
        if len(reading.table):
            total = reading if total is None else _merged(total, reading, name)
            columns = {role: column for column, role in total.roles.items()}
            for role, levels in total.table.levels.items():
                check_levels(levels, columns.get(role, role), name)
    if total is None:
        raise InputError(f"There are no rows in {name}. Give a table with at least one.")
    table = replace(total.table, name=name, fingerprint=_fingerprint(source, total.table))
    if request.part and table.contents.policies and total.scanned is None:
        pairs = policy_pairs(table.contents.policies, options.baseline)  # a file may hold more
        table = table.narrowed(replace(table.contents, pairs=pairs))
    return total._replace(table=table)


def _read_rows(source: Table, request: Request) -> Reading:
    header, options = Header(source), request.options
    part, labels = request.part, request.with_labels
    if part is None:  # it is a log if it looks like one
        is_log = header.find(options.propensity or "propensity") is not None
        part = "log" if is_log or header.prefixed("policy") else "target"
        labels = part == "target" or header.find(options.intent or "intent") is not None
        labels = labels or bool(header.find_named(options.mappers, "mapper"))
    rewards, groups = request.with_rewards, request.groups
    plan = make_plan(header, part, options, with_rewards=rewards, with_labels=labels, groups=groups)
    table, keys = scan(plan, options)
    return Reading(table.compact(), header.roles, [Scanned(plan, keys, table.narrowed(Contents()))])


def _read_stored(source: Table, request: Request) -> Reading:
    table = stored.read_stored(source, request)
    roles = {f"mapper_{name}": "mapper" for name in table.labels}
    roles |= {} if table.audited is None else {"intent": "intent"}
    roles |= {f"policy_{name}": "policy" for name in table.contents.policies}
    return Reading(table.compact(), roles | {ROWS: "saved cell statistics"}, None)


def _merged(first: Reading, second: Reading, name: str) -> Reading:
    table = merge(first.table, second.table)
    if len(table) > MAX_CELLS * (10 if table.contents.has_units or table.levels else 1):
        raise too_many_cells(name)
    scanned = first.scanned + second.scanned if first.scanned and second.scanned else None
    return Reading(table, second.roles | first.roles, scanned)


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


def _check_named_columns(readings: Collection[Reading], options: ReadOptions) -> None:
    """A column that one table may lack must be in some table, if the user named it."""
    tables = [reading.table for reading in readings]
    columns = [column for reading in readings for column in reading.roles]
    missing = []
    for role in ROLES if all(reading.scanned for reading in readings) else ():
        if isinstance(role, Role) and "log" in role.optional:
            name = getattr(options, role.name, None)
            known = map(column_key, columns + [role.name] * role.usual)
            missing += [] if name is None or column_key(name) in known else [(role.name, name)]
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


def _reconcile(tables: Tables) -> Tables:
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
