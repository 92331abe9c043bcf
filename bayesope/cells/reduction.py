"""From the user's tables to all that estimators need of them, in memory or in a file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bayesope.cells import stored
from bayesope.cells.assembly import Assembly, Range, assemble, describe, reward_sums
from bayesope.cells.effects import unused_options
from bayesope.cells.facts import Facts, Input
from bayesope.cells.label_map import read_label_map
from bayesope.cells.making import Making
from bayesope.cells.reading import Reading, read_table
from bayesope.cells.reconciling import reconcile
from bayesope.cells.repeats import saved_among_parts
from bayesope.cells.scan import EngineRows, LogPart
from bayesope.cells.statistics import CellStatistics, LoggedRows, RewardSums
from bayesope.cells.taxonomy import label_entries
from bayesope.columns.plan import Part, Request
from bayesope.columns.read_options import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.records import encode

Roles = dict[str, dict[str, str]]  # {table: {column: role}}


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
        part: read_table(source, replace(request, part=part))
        for part, source in sources.items()
        if source is not None
    }
    unused = unused_options(readings.values(), replace(request, part="log"), sources.values())
    tables = reconcile({part: reading.table for part, reading in readings.items()})
    assembly = assemble(tables, label_entries(list(tables.values()), options, label_map))
    parts = [
        LogPart(plan, keys, assembly.cell["log"][tables["log"].places_of(entries)])
        for plan, keys, entries in (readings["log"].scanned or () if with_rewards else ())
    ]
    roles = {part: reading.roles for part, reading in readings.items()}
    remembered = making.reward_range if (making := readings["log"].making) else None
    found = _reduction(assembly, roles, options.reward_range or remembered, parts)
    doubts = (finding for reading in readings.values() for finding in reading.findings)
    return replace(found, findings=(*unused, *doubts, *found.findings))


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

    Returns the path, kind ("log" or "target"), rows, groups, mappers, policies, roles and warnings.
    """
    options, path = options or ReadOptions(), Path(path).expanduser()
    stored.check_destination(path)
    reading = read_table(table, request := Request(None, options))
    read, making, policies = reading.table, reading.making, reading.table.contents.policies
    # One set of options may serve both tables, and a target may lack the log's weights and audits.
    unused = unused_options([reading], request, [table], strict=bool(policies))
    if options.reward_range and read.contents.pairs:
        making = replace(making or Making({}, []), reward_range=options.reward_range)
    stored.write_stored(read, making, path)
    return {
        "path": str(path),
        "kind": "log" if policies else "target",
        "rows": int(read.sums.rows.sum()),
        "groups": len(read),
        "mappers": list(read.labels),
        "policies": list(policies),
        "roles": reading.roles,
        "warnings": encode([*unused, *reading.findings, *saved_among_parts(path, table)]),
    }
