"""From the user's tables to all that estimators need of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesope.data.assembly import Assembly, assemble
from bayesope.data.cells import CellStatistics, RewardSums
from bayesope.data.labels.label_map import read_label_map
from bayesope.data.labels.together import absent_mappers, reconcile
from bayesope.data.options import ReadOptions
from bayesope.data.rewards import (
    cap_facts,
    largest_rows,
    reward_caveats,
    reward_range,
    reward_sums,
)
from bayesope.data.rows import LoggedRows
from bayesope.data.scan.passes import EngineRows, LogPart
from bayesope.data.scan.plan import Part
from bayesope.data.scan.reading import Reading, check_named_columns, read_table
from bayesope.data.sums import TableSums
from bayesope.problems import Caveat, InputError

_FEW_UNITS = 40


@dataclass(frozen=True)
class Reduction:
    """Tables are keyed "log", "target" and "labelled".

    `inputs[table]` holds name, fingerprint, rows, effective_rows and units (an estimate, or None).
    `facts` holds those that apply of largest_rows, reward_cap, pooled_labels, extra_labels and
    merged_spellings.
    """

    cells: CellStatistics
    rewards: RewardSums | None
    target_rewards: RewardSums | None = None  # the target's own rewards, with no candidates
    rows: LoggedRows | None = None  # None without rewards, or from saved statistics
    has_target: bool = False
    roles: dict[str, dict[str, str]] = field(default_factory=dict)  # {table: {column: role}}
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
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


def _describe(reading: Reading, assembly: Assembly, part: str) -> dict[str, Any]:
    evidence = assembly.evidence[part]
    return {
        "name": reading.sums.name,
        "fingerprint": reading.fingerprint,
        "rows": evidence.rows,
        "effective_rows": evidence.effective_rows,
        "units": evidence.units,
    }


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
    facts = reduction.facts | {"largest_rows": largest_rows(rewards, parts)}
    if log.reward_cap is not None:
        facts["reward_cap"] = cap_facts(log)
    return replace(
        reduction,
        rewards=rewards,
        target_rewards=target_rewards,
        rows=None if parts is None else EngineRows(parts),
        facts=facts,
        caveats=(*reduction.caveats, *reward_caveats(rewards, facts)),
    )


def _log_parts(reading: Reading, cell: np.ndarray) -> list[LogPart] | None:
    if reading.scanned is None:
        return None
    return [
        LogPart(part.plan, part.keys, cell[reading.sums.places_of(part.groups)])
        for part in reading.scanned
    ]
