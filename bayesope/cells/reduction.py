"""From the user's tables to all that estimators need of them, in memory or in a file."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from bayesope.cells.assembly import Assembly, absent_mappers, assemble, reconcile
from bayesope.cells.facts import Facts, Input
from bayesope.cells.reading import Reading, check_named_columns, read_table
from bayesope.cells.rewards import (
    cap_facts,
    largest_rows,
    reward_caveats,
    reward_range,
    reward_sums,
)
from bayesope.cells.scan import EngineRows, LogPart
from bayesope.cells.statistics import CellStatistics, LoggedRows, RewardSums
from bayesope.cells.stored import is_stored, is_stored_column, to_columns
from bayesope.cells.sums import TableSums
from bayesope.cells.vocabulary import read_label_map
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import Part
from bayesope.problems import Caveat, InputError
from bayesope.tables.duck import connect
from bayesope.tables.files import open_file

_FEW_UNITS = 40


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


def reduce_tables(
    log: Any, target: Any = None, *, options: ReadOptions | None = None, with_rewards: bool = True
) -> Reduction:
    """Read, validate and reduce a log and, optionally, a target sample.

    Each is a file, a data frame, saved cell statistics, or a list or folder of partitions.
    """
    options = options or ReadOptions()
    label_map = read_label_map(options.label_map, options.encoding)
    readings = _read_all(log, target, options, with_rewards)
    check_named_columns(readings.values(), options)
    tables = reconcile({part: reading.sums for part, reading in readings.items()})
    assembly = assemble(tables, options, label_map)
    reduction = Reduction(
        cells=assembly.cells,
        rewards=None,
        has_target=target is not None,
        roles={part: reading.roles for part, reading in readings.items()},
        inputs={part: _describe(readings[part], assembly, part) for part in readings},
        facts=assembly.facts,
        caveats=(*assembly.caveats, *absent_mappers(tables), *_few_units(tables, assembly)),
    )
    if not with_rewards:
        return reduction
    return _with_rewards(reduction, tables, readings["log"], assembly, options)


def _read_all(log: Any, target: Any, options: ReadOptions, rewards: bool) -> dict[str, Reading]:
    labels = target is not None or options.by_intent
    if log is None:
        raise InputError("There is no log. Give a file or a data frame.")
    sources: dict[Part, Any] = {"log": log, "target": target}
    sources["labelled"] = options.labelled if labels else None
    return {
        part: read_table(source, part, options, with_rewards=rewards, with_labels=labels)
        for part, source in sources.items()
        if source is not None
    }


def _few_units(tables: dict[str, TableSums], assembly: Assembly) -> Iterator[Caveat]:
    for part, evidence in assembly.evidence.items():
        effective = evidence.effective_units
        if part != "labelled" and effective is not None and effective < _FEW_UNITS:
            yield Caveat(
                "few_units",
                f"There are about {evidence.units:,} units in {tables[part].name}, worth "
                f"{effective:.0f} of equal size. With fewer than {_FEW_UNITS}, intervals may be "
                "too narrow. Add more units, not more rows of the same ones.",
                details={"table": part, "units": evidence.units, "effective_units": effective},
            )


def _describe(reading: Reading, assembly: Assembly, part: str) -> Input:
    worth = assembly.evidence[part]
    return Input(
        reading.sums.name, reading.fingerprint, worth.rows, worth.effective_rows, worth.units
    )


def _with_rewards(
    reduction: Reduction,
    tables: dict[str, TableSums],
    reading: Reading,
    assembly: Assembly,
    options: ReadOptions,
) -> Reduction:
    log, target = tables["log"], tables.get("target")
    size = len(assembly.cells.source_count)
    limits = reward_range([log], options.reward_range)
    rewards = reward_sums(log, assembly.cell["log"], size, limits, options.baseline)
    target_rewards = None
    if target is not None and target.has_rewards:
        limits = reward_range([log, target], options.reward_range)
        target_rewards = reward_sums(target, assembly.cell["target"], size, limits, None)
    parts = _log_parts(reading, assembly.cell["log"])
    largest, cap = largest_rows(rewards, parts), cap_facts(log)
    return replace(
        reduction,
        rewards=rewards,
        target_rewards=target_rewards,
        rows=None if parts is None else EngineRows(parts),
        facts=replace(reduction.facts, largest_rows=largest, reward_cap=cap),
        caveats=(*reduction.caveats, *reward_caveats(rewards, largest.logging, cap)),
    )


def _log_parts(reading: Reading, cell: np.ndarray) -> list[LogPart] | None:
    if reading.scanned is None:
        return None
    return [
        LogPart(part.plan, part.keys, cell[reading.sums.places_of(part.groups)])
        for part in reading.scanned
    ]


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
    _check_destination(path)
    reading = read_table(table, None, options, with_rewards=True, with_labels=True)
    if reading.sums.policies:  # a target may lack the log's weights and audits
        check_named_columns([reading], options)
    _write(reading, path)
    return {
        "path": str(path),
        "kind": "log" if reading.sums.policies else "target",
        "rows": int(reading.sums.rows.sum()),
        "groups": len(reading.sums.rows),
        "mappers": list(reading.sums.labels),
        "policies": list(reading.sums.policies),
        "roles": reading.roles,
    }


def _check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".csv", ".cells", ""):
        raise InputError(f"{path} should end in .parquet or .csv. Choose another name.")
    try:
        free = not path.exists() or (
            path.is_file() and is_stored(open_file(path, "utf-8", is_stored_column))
        )
    except InputError:
        free = False
    if not free:
        raise InputError(f"{path} exists and is not cell statistics. Choose another file name.")


def _write(reading: Reading, path: Path) -> None:
    """An interrupted write leaves an earlier file whole."""
    import pandas as pd

    columns = to_columns(reading.sums)
    frame = pd.DataFrame({f"c{number}": values for number, values in enumerate(columns.values())})
    named = (duckdb.ColumnExpression(f"c{n}").alias(name) for n, name in enumerate(columns))
    relation = connect().from_df(frame).select(*named)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write = relation.write_csv if path.suffix.lower() == ".csv" else relation.write_parquet
        write(str(draft.absolute()))
        draft.replace(path)
    except (OSError, duckdb.IOException) as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another place.") from None
    finally:
        if draft.exists():
            draft.unlink()
