"""Read one table, in however many partitions, into sums."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesope.cells import periods, stored
from bayesope.cells.facts import Maturity
from bayesope.cells.making import Making, asked_sources, check_asked, joined, making_of
from bayesope.cells.repeats import Repeats
from bayesope.cells.scan import Columns, check_levels, scan
from bayesope.cells.sums import ROWS, Contents, TableSums, digest, merge, policy_pairs
from bayesope.columns.audited import AuditedTable, with_audits
from bayesope.columns.contexts import apply_models
from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, Request
from bayesope.columns.read_options import duration
from bayesope.columns.roles import Unlabelled, make_plan, recogniser
from bayesope.columns.survey import Survey
from bayesope.fitted.step import Errors, Step
from bayesope.fitted.steps import run_steps
from bayesope.limits import MAX_CELLS, too_many_cells
from bayesope.problems import Finding, InputError
from bayesope.tables.names import column_key, listing
from bayesope.tables.sources import is_path, open_parts
from bayesope.tables.table import Table

_NAMES = {"log": "the log", "target": "the target", "labelled": "the labelled table"}
_LARGEST_HASHED = 200_000_000  # bytes


class Scanned(NamedTuple):
    """A partition whose rows can be read again."""

    plan: Plan
    keys: Columns  # each entry's labels as the engine holds them
    entries: TableSums  # with counts alone


class Reading(NamedTuple):
    table: TableSums
    roles: dict[str, str]
    scanned: list[Scanned] | None  # None if any part is saved statistics
    making: Making | None  # None for statistics of version 1
    findings: tuple[Finding, ...] = ()
    maturity: Maturity | None = None
    propensity_errors: Errors | None = None


def read_log_and_target(
    log: Any, target: Any, request: Request, steps: Sequence[Step]
) -> tuple[dict[str, Reading], Request]:
    """A target with its own decisions needs no mappers, and the request then reads no labels."""

    def both(request: Request) -> dict[str, Reading]:
        # The last day tells which logger is running, so loggers' periods are made from days.
        by_day = (
            replace(request.options, period=None) if request.options.logger else request.options
        )
        found = {"log": read_table(log, replace(request, options=by_day), steps)}
        if target is not None:
            found["target"] = _read_target(target, replace(request, part="target"), steps)
        return found

    try:
        return both(request), request
    except Unlabelled:
        bare, options = replace(request, with_labels=False), request.options
        if target is not None and not (options.by_intent or options.mappers):
            with contextlib.suppress(InputError):
                if (found := both(bare))["target"].table.contents.policies:
                    return found, bare
        raise


def _read_target(source: Any, request: Request, steps: Sequence[Step]) -> Reading:
    """With a warning of any outcomes in it that the review has no use for."""
    options = request.options
    barred = "--matures" if options.matures else "--per" if options.per else None
    if barred or not request.with_rewards:
        reading = read_table(source, replace(request, with_rewards=False), steps)
    else:
        reading = _with_decisions(source, request, steps)
    outcomes = [*options.metrics, *[options.reward or "reward"] * bool(barred)]
    held = [name for name in reading.roles if column_key(name) in map(column_key, outcomes)]
    if not (held and request.with_rewards):
        return reading
    message = (
        f"The target's {listing(held)} went unused: guardrails, and a reward under --per or "
        "--matures, are valued from the log alone. To judge by today's decisions, add them to "
        "the log."
    )
    return reading._replace(findings=(*reading.findings, Finding("decisions_unused", message)))


def _with_decisions(source: Any, request: Request, steps: Sequence[Step]) -> Reading:
    try:
        return read_table(source, replace(request, with_decisions=True), steps)
    except InputError as error:
        reading = read_table(source, request, steps)
        message = f"The target's own propensities and policies were not used. {error}"
        return reading._replace(findings=(*reading.findings, Finding("decisions_unused", message)))


def read_table(source: Any, request: Request, steps: Sequence[Step] = ()) -> Reading:
    name = str(source) if is_path(source) else _NAMES.get(request.part or "", "the table")
    source, options = apply_models(source, request)
    request = replace(request, options=options)
    steps = [step for step in steps if request.part in step.tables]
    tests = [recogniser(options), stored.claims, *(step.reads for step in steps)]

    def ours(column: str) -> bool:
        return any(test(column) for test in tests)

    parts = list(open_parts(source, name, options.encoding, ours))
    if steps and any(map(stored.is_stored, parts)):
        raise InputError(f"{steps[0].flag} needs the rows of {name}, not its cell statistics.")
    maturity = None
    if options.matures and request.part == "log":
        latest = periods.latest_time(parts, options)
        until = latest - duration(str(options.matures))
        request, maturity = replace(request, until=until), Maturity(_iso(latest), _iso(until))
    if fitted := run_steps(steps, parts, request, ours):
        parts, request = list(fitted.parts), replace(request, options=fitted.options)
    parts, of_audits = with_audits(parts, request, stored.is_stored)
    survey = Survey([part for part in parts if not stored.is_stored(part)])
    _check_counted(survey, options.count)
    asked, repeats, total = asked_sources(request), Repeats(), None
    for part in parts:
        if stored.is_stored(part):
            reading = _read_stored(part, request, asked)
        else:
            reading = _read_rows(part, request, asked, survey)
        if len(reading.table):
            total = reading if total is None else _merged(total, reading, request, name)
            for role, levels in total.table.levels.items():
                check_levels(role, levels, options, name)
            if len(parts) > 1:
                repeats.add(reading.table, is_raw=bool(reading.scanned))
    if total is None and maturity and maturity.latest != "NaT":
        raise InputError(
            f"No {'rows' if survey.tables else 'whole periods'} of {name} are older than --matures "
            f"{options.matures}, counted from {maturity.latest}. Give a longer log."
        )
    if total is None:
        raise InputError(f"There are no rows in {name}. Give a table with at least one.")
    if fitted:
        total = total._replace(
            roles=fitted.named(total.roles),
            findings=(*fitted.findings, *total.findings),
            propensity_errors=fitted.propensity_errors,
        )
    table = replace(total.table, name=name, fingerprint=_fingerprint(source, total.table))
    if request.part and table.contents.policies and total.scanned is None:
        pairs = policy_pairs(table.contents.policies, options.baseline)  # a file may hold more
        table = table.narrowed(replace(table.contents, pairs=pairs))
    findings = (*of_audits, *total.findings, *repeats.findings())
    return total._replace(table=table, findings=findings, maturity=maturity)


def _iso(seconds: float) -> str:
    return str(np.datetime64(int(seconds) if abs(seconds) < 1e15 else "NaT", "s"))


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
    making = making_of(plan, header.roles, asked)
    roles = header.roles | (source.roles if isinstance(source, AuditedTable) else {})
    return Reading(table.compact(), roles, [scanned], making, tuple(plan.findings))


def _read_stored(source: Table, request: Request, asked: dict[str, str]) -> Reading:
    table, making = stored.read_stored(source, request)
    if making:
        check_asked(making, asked, request, source.name)
    if request.until is not None:
        table = periods.matured(table, request.until)
    if request.options.period:
        table = periods.in_periods(table, request.options.period)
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
    findings = (*first.findings, *(each for each in second.findings if each not in first.findings))
    return Reading(table, second.roles | first.roles, scanned, making, findings)


def _check_counted(survey: Survey, column: str | None) -> None:
    counted = [column and Header(table).find(column) is not None for table in survey.tables]
    if any(counted) and not all(counted):
        raise InputError(
            f"{survey.tables[counted.index(False)].name} lacks the column {column!r}, which counts "
            "the rows of the other parts. Add it, with 1 where a row stands for itself."
        )


def _fingerprint(source: Any, table: TableSums) -> str:
    """A file's SHA-256. For frames, folders and large files, a digest of their sums."""
    path = Path(source).expanduser() if is_path(source) else None
    if path and path.is_file() and path.stat().st_size <= _LARGEST_HASHED:
        with path.open("rb") as stream:
            return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()
    return "sums:" + digest(replace(table, levels={}).compact() if table.levels else table)
