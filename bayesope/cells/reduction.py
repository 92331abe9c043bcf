"""From the user's tables to all that estimators need of them, in memory or in a file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesope.cells import stored
from bayesope.cells.actions import ActionSums, action_sums
from bayesope.cells.assembly import Assembly, Range, Tables, assemble, describe, reward_sums
from bayesope.cells.cleaning import reconcile, without_outcomes
from bayesope.cells.input_summary import Facts, Input
from bayesope.cells.periods import in_log_periods
from bayesope.cells.reading import TableRead, read_log_and_target, read_table, saved_among_parts
from bayesope.cells.row_sums import EngineRows, LogPart
from bayesope.cells.stored_options import StoredOptions
from bayesope.cells.strata import Strata, log_strata, target_strata
from bayesope.cells.sums import text_codes
from bayesope.cells.taxonomy import label_entries
from bayesope.cells.unused_options import unused_options
from bayesope.cells.vocabulary import LabelMap, read_label_map
from bayesope.columns.audit_sheet import read_sheets
from bayesope.columns.plan import Request
from bayesope.columns.roles import LOGGER, SEGMENT
from bayesope.columns.times import PERIOD
from bayesope.designs.arms import intended_split
from bayesope.designs.design import DesignFacts
from bayesope.fitted.pipeline import Errors, plan_steps
from bayesope.names import column_key, label_key, listing
from bayesope.options.declaration import no_effect
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.records import encode
from bayesope.statistics import CellStatistics, LoggedRows, RewardSums

Roles = dict[str, dict[str, str]]  # {table: {column: role}}
_NO_LABELS = Finding(
    "target_unlabelled",
    "The target has none of the log's mapper columns, so the mix of intents is taken as unchanged. "
    "Add them to allow for a shift.",
)
_FITTED = "they were fitted to these same actions"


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
    rewards: RewardSums | None  # the log's, by cell
    strata: Strata | None = None  # the log's; None without rewards
    target_strata: Strata | None = None  # of the target's own rewards, with any candidates
    rows: LoggedRows | None = None  # None without rewards, or from saved statistics
    target_parts: Sequence[LogPart] = field(default=(), repr=False)  # if rows are being picked
    has_target: bool = False  # with labels, so that there is a shift
    roles: Roles = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    findings: tuple[Finding, ...] = ()
    period_labels: PeriodLabels | None = None  # None without times, or without labels
    actions: ActionSums | str = "the log has no rewards"  # or why there are none
    target_actions: ActionSums | None = None  # if it has decisions of its own
    propensity_errors: Errors = field(default_factory=dict)  # if the propensities were fitted
    options: ReadOptions = field(default_factory=ReadOptions)  # with those of a stored log
    assembly: Assembly | None = field(default=None, repr=False)  # with times, for `before`

    def before(self, period: str) -> "Reduction":
        """The earlier rows as the log, and that period's traffic as the target, with no reading."""
        assert self.assembly is not None
        found = _reduction(
            self.assembly.period_as_target(period), self.roles, self._given_range, ()
        )
        facts = replace(found.facts, design=self.facts.design)
        return replace(found, propensity_errors=self.propensity_errors, facts=facts)

    def without_labels(self) -> "Reduction":
        """As if only the log had been given, whose labels then only describe its periods."""
        assert self.assembly is not None
        tables = {"log": self.assembly.tables["log"].without_labels()}
        bare = assemble(
            tables, label_entries([tables["log"]], ReadOptions(), read_label_map(None, "utf-8"))
        )
        found = _reduction(bare, self.roles, self._given_range, ())
        return replace(
            self, cells=found.cells, rewards=found.rewards, strata=found.strata, rows=None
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
        raise InputError("There is no LOG. Give a file or a data frame, or name it in a --config.")
    for_shift = target is not None or options.by_intent
    request = Request("log", options, with_rewards, with_labels=for_shift or bool(options.time))
    request = replace(request, with_predictions=for_shift and with_rewards)
    steps, idle = plan_steps(request)
    labelled = options.labelled if options.examples is None else options.examples
    readings, request = read_log_and_target(log, target, request, steps)
    if labelled is not None and request.with_labels:
        readings["labelled"] = read_table(labelled, replace(request, part="labelled"), steps)
    as_given, sources = replace(request, options=options), [log, target, labelled]
    findings = unused_options(readings.values(), as_given, sources) + idle
    if target is None and request.with_labels and options.audits is not None and options.row_id:
        labels = sum(
            len(x.intents) for table, x in read_sheets(options).items() if table == "target"
        )
        why = f"{labels:,} of its labels are of the target, and none is given"
        findings += [no_effect(["audits"], why)] * bool(labels)
    findings += [finding for reading in readings.values() for finding in reading.findings]
    options, made_with = request.options, readings["log"].made_with or StoredOptions({}, [])
    tables = {part: reading.table for part, reading in readings.items()}
    tables, late = without_outcomes(in_log_periods(tables, options.period, made_with.maturity))
    if late and made_with.propensity_errors:
        raise InputError(f"{late[0].message} Propensities must not be fitted to it.")
    findings += [*late, *_not_applied(tables, options)]
    described = None
    if not (options.by_intent or (target is not None and tables["target"].texts)):
        if target is not None and tables["log"].texts and options.mappers:
            raise InputError(
                f"{tables['target'].name} has none of the columns that --mappers names, so the "
                "shift cannot be seen. Add them, or leave out --mappers to keep the log's mix."
            )
        findings += [_NO_LABELS] * bool(target is not None and tables["log"].texts)
        described = _describe_periods(tables, options, label_map, findings)
        tables = {part: x.without_labels() for part, x in tables.items() if part != "labelled"}
    tables = reconcile(tables, options)
    assembly = assemble(tables, label_entries(list(tables.values()), options, label_map))
    cell_of = assembly.open_cells if options.to_audit else assembly.cell.__getitem__
    parts = {
        part: [
            LogPart(plan, keys, np.append(cell_of(part), -1)[table.places_of(entries)])
            for plan, keys, entries in readings[part].scanned or ()
        ]
        for part, table in tables.items()
        if (with_rewards or options.to_audit) and part != "labelled"
    }
    roles = {part: reading.roles for part, reading in readings.items()}
    if decided := roles.pop("decisions", None):
        roles["target"] |= {name: role for name, role in decided.items() if role != "ignored"}
    given_range = options.reward_range or made_with.reward_range
    found = _reduction(assembly, roles, given_range, parts.get("log", ()))
    found = replace(
        found,
        findings=(*findings, *found.findings),
        facts=replace(found.facts, maturity=made_with.maturity, design=_design(made_with, options)),
        period_labels=described or _period_labels(assembly),
        propensity_errors=made_with.propensity_errors,
        options=options,
        target_parts=parts.get("target", ()) if options.to_audit else (),
    )
    if not with_rewards:
        return found

    def actions(part: str) -> ActionSums | str:
        table = tables[part]
        return action_sums(parts[part], found.cells, table.levels, table.contents.period)

    part = "decisions" if "decisions" in tables else "target"
    made = readings[part].made_with if part in tables else None
    is_logged = made and tables[part].contents.policies and not made.propensity_errors
    today = actions(part) if is_logged else ""
    return replace(
        found,
        actions=_FITTED if made_with.propensity_errors else actions("log"),
        target_actions=None if isinstance(today, str) else today,
    )


def _design(made_with: StoredOptions, options: ReadOptions) -> DesignFacts | None:
    """A split may be given when statistics are reviewed."""
    design = made_with.design
    if options.split is None:
        return design
    if not (design and design.arms):
        raise InputError("--split needs the column of arms. Name it with --arm.")
    return replace(design, split=intended_split(options.split, design.arms))


def _not_applied(tables: Tables, options: ReadOptions) -> list[Finding]:
    """Of what the log holds for the target, or for a guardrail, and finds no use for."""
    log, target, found = tables["log"], tables.get("target"), []
    lacking = [x.removeprefix(SEGMENT) for x in log.levels if x.startswith(SEGMENT)]
    lacking = [name for name in lacking if target and SEGMENT + name not in target.levels]
    if target and log.contents.pairs:
        held = set(map(column_key, target.contents.scores))
        lacking += [name for name in options.scores or () if column_key(name) not in held]
    if lacking:
        message = (
            f"The sample of today's traffic has no column {listing(lacking)}, so the values are "
            "for the log's mix of that. Add the column there, under the same name."
        )
        found.append(Finding("segment_not_in_target", message, details={"columns": lacking}))
    named = set(map(column_key, options.metrics))
    if unlimited := [name for name in log.contents.metrics if column_key(name) not in named]:
        message = (
            f"The statistics were reduced with a guardrail on {listing(unlimited)}, and do not "
            "hold its limit. Give it with --guardrail."
        )
        found.append(Finding("guardrail_unnamed", message, details={"columns": unlimited}))
    return found


def _describe_periods(
    tables: Tables, options: ReadOptions, label_map: LabelMap, findings: list[Finding]
) -> PeriodLabels | None:
    """With no labels in a target there is no shift, and the log's only describe its periods."""
    if not (tables["log"].texts and tables["log"].contents.period):
        return None
    labelled = {part: each for part, each in tables.items() if part in ("log", "labelled")}
    try:
        labelling = label_entries(list(labelled.values()), options, label_map)
    except InputError as error:  # no value rests on them
        findings.append(Finding("mapper_labels", f"The periods have no mix of intents. {error}"))
        return None
    return _period_labels(assemble(labelled, labelling))


def _period_labels(assembly: Assembly) -> PeriodLabels | None:
    log, cells = assembly.tables["log"], assembly.cells
    if log.contents.period is None or len(cells.intents) < 2:
        return None
    period = text_codes(log.levels[PERIOD])[1]
    return PeriodLabels(cells, period, assembly.cell["log"], log.sums.weight)


def _reduction(
    assembly: Assembly, roles: Roles, given_range: Range | None, parts: Sequence[LogPart]
) -> Reduction:
    rewards = reward_sums(assembly, given_range)
    facts, findings = describe(assembly, rewards, parts)
    target = assembly.tables.get("target")
    return Reduction(
        cells=assembly.cells,
        rewards=rewards,
        strata=log_strata(assembly, given_range) if rewards else None,
        target_strata=target_strata(assembly, given_range) if rewards else None,
        rows=EngineRows(parts) if parts else None,
        has_target=target is not None and bool(target.texts),
        roles=roles,
        inputs=assembly.inputs,
        facts=facts,
        findings=findings,
        assembly=assembly if assembly.tables["log"].contents.period else None,
    )


def save_cell_statistics(
    table: Any,
    path: str | os.PathLike[str],
    *,
    options: ReadOptions | None = None,
    test: Callable[[ActionSums], Sequence[Finding]] = lambda sums: (),
) -> dict[str, Any]:
    """Reduce a log or a target to a Parquet file, or to CSV if `path` ends in `.csv`.

    `table` may be a list or folder of partitions, saved ones among them, which are merged. It is
    a log if it has a propensity or policy column. Labels are kept as written: `intents`,
    `label_map` and `not_run` apply when the file is reviewed.

    Returns the path, kind ("log" or "target"), rows, groups, mappers, policies, roles and warnings.
    The file keeps no actions, so it keeps what `test` finds of them.
    """
    options, path = options or ReadOptions(), Path(path).expanduser()
    stored.check_destination(path)
    steps, idle = plan_steps(request := Request(None, options, with_predictions=True))
    reading = read_table(table, request, steps)
    read, made_with, policies = reading.table, reading.made_with, reading.table.contents.policies
    # One set of options may serve both tables, and a target may lack the log's weights and audits.
    unused = unused_options([reading], request, [table], strict=bool(policies)) + idle
    if read.contents.pairs and (made_with or options.reward_range or options.guardrail):
        made_with = _with_options(made_with or StoredOptions({}, []), reading, options)
    parts = [
        LogPart(plan, keys, np.zeros(len(each), int)) for plan, keys, each in reading.scanned or ()
    ]
    failed: Sequence[Finding] = ()
    if policies and made_with and not made_with.propensity_errors:
        roles = without_outcomes({"log": read})[0]["log"].levels
        actions = action_sums(parts, None, roles, read.contents.period)
        failed = () if isinstance(actions, str) else test(actions)
        made_with = replace(made_with, warnings=[*made_with.warnings, *failed])
    stored.write_stored(read, made_with, path)
    return {
        "path": str(path),
        "kind": "log" if policies else "target",
        "rows": int(read.sums.rows.sum()),
        "groups": len(read),
        "mappers": list(read.labels),
        "policies": list(policies),
        "roles": reading.roles,
        "warnings": encode([*unused, *reading.findings, *saved_among_parts(path, table), *failed]),
    }


def _with_options(
    made_with: StoredOptions, reading: TableRead, options: ReadOptions
) -> StoredOptions:
    """With those that a review of the statistics is to apply."""
    table = reading.table
    wanted = label_key(str(options.baseline).removeprefix("policy_"))
    candidate, logger = (
        next((name for name in names if label_key(name) == wanted), None)
        for names in (table.contents.policies, table.levels.get(LOGGER, ()))
    )
    if options.baseline is not None and (candidate or logger):
        made_with = replace(made_with, baseline=candidate, running=None if candidate else logger)
    guardrails = reading.remembered.get("guardrail", options.guardrail or ())
    return replace(
        made_with,
        reward_range=options.reward_range or made_with.reward_range,
        guardrails=sorted(guardrails) if table.contents.metrics else [],
    )
