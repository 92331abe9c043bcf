"""From the user's tables to all that estimators need of them, in memory or in a file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bayesope.cells.assembly import Assembly, assemble
from bayesope.cells.facts import Facts, Input
from bayesope.cells.reading import check_named_columns, read_table, reconcile
from bayesope.cells.rewards import cap_facts, largest_rows, reward_caveats, reward_sums
from bayesope.cells.scan import EngineRows, LogPart
from bayesope.cells.statistics import CellStatistics, LoggedRows, RewardSums
from bayesope.cells.stored import check_destination, write_stored
from bayesope.cells.vocabulary import label_entries, read_label_map
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import Part, Request
from bayesope.problems import Caveat, InputError


@dataclass(frozen=True)
class Reduction:
    """Tables are keyed "log", "target" and "labelled"."""

    cells: CellStatistics
    rewards: RewardSums | None
    target_rewards: RewardSums | None = None  # the target's own rewards, with no candidates
    rows: LoggedRows | None = None  # None without rewards, or from saved statistics
    has_target: bool = False
    roles: dict[str, dict[str, str]] = field(default_factory=dict)  # {table: {column: role}}
    inputs: dict[str, Input] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    caveats: tuple[Caveat, ...] = ()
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
    readings = {
        str(part): read_table(
            source, Request(part, options, with_rewards, with_labels, groups or {})
        )
        for part, source in sources.items()
        if source is not None
    }
    check_named_columns(readings.values(), options)
    tables = reconcile({part: reading.table for part, reading in readings.items()})
    assembly = assemble(tables, label_entries(list(tables.values()), options, label_map))
    parts = [
        LogPart(plan, keys, assembly.cell["log"][tables["log"].places_of(entries)])
        for plan, keys, entries in (readings["log"].scanned or () if with_rewards else ())
    ]
    roles = {part: reading.roles for part, reading in readings.items()}
    return _reduction(assembly, roles, options.reward_range, parts)


def _reduction(
    assembly: Assembly,
    roles: dict[str, dict[str, str]],
    given_range: tuple[float, float] | None,
    parts: Sequence[LogPart],
) -> Reduction:
    log, target = assembly.tables["log"], assembly.tables.get("target")
    facts, caveats, size = assembly.labelling.facts, assembly.caveats, len(assembly.cells.audited)
    rewards = target_rewards = None
    if log.contents.pairs:
        rewards = reward_sums(log, assembly.cell["log"], size, given_range)
        if target is not None and target.contents.pairs:
            target_rewards = reward_sums(target, assembly.cell["target"], size, given_range, log)
        largest, cap = largest_rows(rewards, parts), cap_facts(log)
        facts = replace(facts, largest_rows=largest, reward_cap=cap)
        caveats += tuple(reward_caveats(rewards, largest.logging, cap))
    return Reduction(
        cells=assembly.cells,
        rewards=rewards,
        target_rewards=target_rewards,
        rows=EngineRows(parts) if parts else None,
        has_target=target is not None,
        roles={part: roles[part] for part in assembly.tables},
        inputs=assembly.inputs,
        facts=facts,
        caveats=caveats,
        grouped=assembly if log.levels else None,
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
    check_destination(path)
    reading = read_table(table, Request(None, options))
    read, policies = reading.table, reading.table.contents.policies
    if policies:  # a target may lack the log's weights and audits
        check_named_columns([reading], options)
    write_stored(read, path)
    return {
        "path": str(path),
        "kind": "log" if policies else "target",
        "rows": int(read.sums.rows.sum()),
        "groups": len(read),
        "mappers": list(read.labels),
        "policies": list(policies),
        "roles": reading.roles,
    }
