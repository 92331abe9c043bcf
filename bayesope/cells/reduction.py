"""From the user's tables to all that estimators need of them, in memory or in a file."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesope.cells import stored
from bayesope.cells.actions import ActionSums, action_sums
from bayesope.cells.assembly import Assembly, Range, Tables, assemble, describe, reward_sums
from bayesope.cells.breakdown import Breakdown, break_down
from bayesope.cells.covariates import CovariateSums, covariate_sums
from bayesope.cells.effects import unused_options
from bayesope.cells.facts import Facts, Input
from bayesope.cells.label_map import LabelMap, read_label_map
from bayesope.cells.making import Making
from bayesope.cells.passes import EngineRows, LogPart
from bayesope.cells.periods import in_log_periods
from bayesope.cells.reading import read_log_and_target, read_table
from bayesope.cells.reconciling import reconcile
from bayesope.cells.repeats import saved_among_parts
from bayesope.cells.statistics import CellStatistics, LoggedRows, RewardSums
from bayesope.cells.sums import text_codes
from bayesope.cells.taxonomy import label_entries
from bayesope.columns.plan import Request
from bayesope.columns.read_options import ReadOptions
from bayesope.columns.times import PERIOD
from bayesope.fitted.step import Errors
from bayesope.fitted.steps import plan_steps
from bayesope.problems import Finding, InputError
from bayesope.records import encode

Roles = dict[str, dict[str, str]]  # {table: {column: role}}
_NO_LABELS = Finding(
    "target_unlabelled",
    "The target has none of the log's mapper columns, so the mix of intents is taken as unchanged. "
    "Add them to allow for a shift.",
)


@dataclass(frozen=True)
class PeriodLabels:
    cells: CellStatistics  # which may be finer than the reduction's
    period: np.ndarray  # (entry,)
    cell: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class Reduction:
    """Tables are keyed "log", "target" and "labelled"."""

    cells: CellStatistics
    rewards: RewardSums | None
    target_rewards: RewardSums | None = None  # the target's own, with any candidates that it gives
    rows: LoggedRows | None = None  # None without rewards, or from saved statistics
    has_target: bool = False  # with labels, so that there is a shift
    roles: Roles = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    findings: tuple[Finding, ...] = ()
    breakdown: Breakdown | None = None  # None without groups or further metrics
    period_labels: PeriodLabels | None = None  # None without times, or without labels
    actions: ActionSums | str = "the log has no rewards"  # or why there are none
    covariates: CovariateSums | None = None
    propensity_errors: Errors | None = None  # None unless the propensities were fitted
    assembly: Assembly | None = field(default=None, repr=False)  # with times, for `before`

    def before(self, period: str) -> "Reduction":
        """The earlier rows as the log, and that period's labels as the target. No table is read."""
        assert self.assembly is not None
        return _reduction(self.assembly.period_as_target(period), self.roles, self._given_range, ())

    def without_labels(self) -> "Reduction":
        """As if only the log had been given, whose labels then only describe its periods."""
        assert self.assembly is not None
        tables = {"log": replace(self.assembly.tables["log"], labels={}, audited=None).compact()}
        bare = assemble(
            tables, label_entries([tables["log"]], ReadOptions(), read_label_map(None, "utf-8"))
        )
        found = _reduction(bare, self.roles, self._given_range, ())
        return replace(
            self, cells=found.cells, rewards=found.rewards, breakdown=found.breakdown, rows=None
        )

    @property
    def _given_range(self) -> Range | None:
        given = self.rewards and self.rewards.range_source == "given"
        return self.rewards.reward_range if self.rewards and given else None


def reduce_tables(
    log: Any, target: Any = None, *, options: ReadOptions | None = None, with_rewards: bool = True
) -> Reduction:
    """Read, validate and reduce a log and, optionally, a target sample.

    Each is a file, a data frame, saved cell statistics, or a list or folder of partitions. Without
    rewards, only what the shift needs is read.
    """
    options = options or ReadOptions()
    label_map = read_label_map(options.label_map, options.encoding)
    if log is None:
        raise InputError("There is no log. Give a file or a data frame.")
    for_shift = target is not None or options.by_intent
    request = Request("log", options, with_rewards, with_labels=for_shift or bool(options.time))
    steps, idle = plan_steps(request)
    labelled = options.labelled if options.examples is None else options.examples
    readings, request = read_log_and_target(log, target, request, steps)
    if labelled is not None and request.with_labels:
        readings["labelled"] = read_table(labelled, replace(request, part="labelled"), steps)
    unused = unused_options(readings.values(), request, [log, target, labelled]) + idle
    tables = {part: reading.table for part, reading in readings.items()}
    tables = in_log_periods(tables, options.period, readings["log"].maturity)
    described = None
    if not (options.by_intent or (target is not None and tables["target"].texts)):
        unused += [_NO_LABELS] * bool(target is not None and tables["log"].texts)
        described, tables = _set_labels_aside(tables, options, label_map)
    tables = reconcile(tables, options)
    assembly = assemble(tables, label_entries(list(tables.values()), options, label_map))
    parts = {
        part: [
            LogPart(plan, keys, np.append(assembly.cell[part], -1)[table.places_of(entries)])
            for plan, keys, entries in readings[part].scanned or ()
        ]
        for part, table in tables.items()
        if (with_rewards or options.to_audit) and part != "labelled"
    }
    roles = {part: reading.roles for part, reading in readings.items()}
    remembered = making.reward_range if (making := readings["log"].making) else None
    found = _reduction(assembly, roles, options.reward_range or remembered, parts.get("log", ()))
    doubts = (finding for reading in readings.values() for finding in reading.findings)
    found = replace(
        found,
        findings=(*unused, *doubts, *found.findings),
        facts=replace(found.facts, maturity=readings["log"].maturity),
        period_labels=described or _period_labels(assembly),
    )
    if not with_rewards:
        return found
    scores, errors = tuple(options.scores or ()), readings["log"].propensity_errors
    today = found.cells.target_count
    covariates = None if options.per else covariate_sums(parts, scores, today, bool(errors))
    if errors:
        untested = "they were fitted to these same actions"
        return replace(found, actions=untested, covariates=covariates, propensity_errors=errors)
    return replace(
        found,
        actions=action_sums(parts["log"], found.cells, tables["log"].contents.period),
        covariates=covariates,
    )


def _set_labels_aside(
    tables: Tables, options: ReadOptions, label_map: LabelMap
) -> tuple[PeriodLabels | None, Tables]:
    """With no labels in a target there is no shift, and the log's only describe its periods."""
    described, labelled = None, {part: each for part, each in tables.items() if part != "target"}
    if tables["log"].texts and tables["log"].contents.period:
        with contextlib.suppress(InputError):  # the answer does not rest on them
            labelling = label_entries(list(labelled.values()), options, label_map)
            described = _period_labels(assemble(labelled, labelling))
    bare = {part: each for part, each in tables.items() if part != "labelled"}
    return described, {
        part: replace(each, labels={}, audited=None).compact() if each.texts else each
        for part, each in bare.items()
    }


def _period_labels(assembly: Assembly) -> PeriodLabels | None:
    log, cells = assembly.tables["log"], assembly.cells
    if log.contents.period is None or len(cells.intents) < 2:
        return None
    period = text_codes(log.levels[PERIOD])[1]
    return PeriodLabels(cells, period, assembly.cell["log"], log.sums.weight)


def _reduction(
    assembly: Assembly, roles: Roles, given_range: Range | None, parts: Sequence[LogPart]
) -> Reduction:
    rewards, target_rewards = (reward_sums(assembly, p, given_range) for p in ("log", "target"))
    facts, findings = describe(assembly, rewards, parts)
    target = assembly.tables.get("target")
    return Reduction(
        cells=assembly.cells,
        rewards=rewards,
        target_rewards=target_rewards,
        rows=EngineRows(parts) if parts else None,
        has_target=target is not None and bool(target.texts),
        roles=roles,
        inputs=assembly.inputs,
        facts=facts,
        findings=findings,
        breakdown=break_down(assembly, rewards),
        assembly=assembly if assembly.tables["log"].contents.period else None,
    )


def save_cell_statistics(
    table: Any, path: str | os.PathLike[str], *, options: ReadOptions | None = None
) -> tuple[dict[str, Any], ActionSums | str]:
    """Reduce a log or a target to a Parquet file, or to CSV if `path` ends in `.csv`.

    `table` may be a list or folder of partitions, saved ones among them, which are merged. It is
    a log if it has a propensity or policy column. Labels are kept as written: `intents`,
    `label_map` and `not_run` apply when the file is reviewed.

    Returns the path, kind ("log" or "target"), rows, groups, mappers, policies, roles and warnings;
    and the sums of a log's actions, which the file does not keep.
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
    parts = [
        LogPart(plan, keys, np.zeros(len(each), int)) for plan, keys, each in reading.scanned or ()
    ]
    actions = action_sums(parts, None, read.contents.period) if policies else "it is no log"
    written = {
        "path": str(path),
        "kind": "log" if policies else "target",
        "rows": int(read.sums.rows.sum()),
        "groups": len(read),
        "mappers": list(read.labels),
        "policies": list(policies),
        "roles": reading.roles,
        "warnings": encode([*unused, *reading.findings, *saved_among_parts(path, table)]),
    }
    return written, actions
