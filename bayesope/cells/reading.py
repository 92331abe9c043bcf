"""Read one table, in however many partitions, into sums."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from bayesope.cells import periods, stored
from bayesope.cells.scan import Columns, check_levels, scan
from bayesope.cells.stored_options import (
    StoredOptions,
    asked_sources,
    check_asked,
    guardrails,
    merged_options,
    options_to_store,
    recalled,
)
from bayesope.cells.sums import ROWS, Contents, TableSums, digest, merge, policy_pairs
from bayesope.columns.audited import AuditedTable, with_audits
from bayesope.columns.contexts import apply_models
from bayesope.columns.grade_sheet import GradedTable, with_grades
from bayesope.columns.header import Header
from bayesope.columns.plan import Part, Plan, Request
from bayesope.columns.roles import (
    decisions_unused,
    has_candidates,
    lacks_mappers,
    recogniser,
)
from bayesope.columns.survey import Survey
from bayesope.columns.times import made_of
from bayesope.designs.design import USUAL_BASELINES, DesignFacts
from bayesope.designs.pipeline import design_columns, designs_of, has_design_of_a_log, plan_table
from bayesope.fitted.pipeline import Step, run_steps
from bayesope.limits import MAX_CELLS, too_many_cells
from bayesope.names import Recogniser, column_key, listing
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.folders import copies
from bayesope.tables.sources import is_path, open_parts, paths_in
from bayesope.tables.table import Table
from bayesope.tables.temporary import United

_NAMES = {"log": "the log", "target": "the target", "labelled": "the labelled table"}
_LARGEST_HASHED = 200_000_000  # bytes
_TELLING_ENTRIES = 30  # two parts with fewer may have the same sums by chance
_TELLING_ROWS = 100  # and with fewer rows than this, they often do


class Scanned(NamedTuple):
    """A partition whose rows can be read again."""

    plan: Plan
    keys: Columns  # each entry's labels as the engine holds them
    entries: TableSums  # with counts alone


class TableRead(NamedTuple):
    table: TableSums
    roles: dict[str, str]
    scanned: list[Scanned] | None  # None if any part is saved statistics
    made_with: StoredOptions | None  # None for statistics of version 1
    findings: tuple[Finding, ...] = ()
    remembered: Mapping[str, Any] = {}  # options that stored parts, or its times, added


def read_log_and_target(
    log: Any, target: Any, request: Request, steps: Sequence[Step]
) -> tuple[dict[str, TableRead], Request]:
    """With the request that was followed.

    It has the options of a stored log, and no labels if the target has decisions instead.
    """
    found, period = {"log": read_table(log, request, steps)}, request.options.period
    remembered = found["log"].remembered
    request = replace(request, options=replace(request.options, **remembered))
    if target is None:
        if "time" in remembered and not request.with_labels:  # labels then describe the periods
            return read_log_and_target(log, None, replace(request, with_labels=True), steps)
        return found, request
    as_given = replace(request.options, period=period)
    of_target = replace(request, part="target", options=as_given, remembered=frozenset(remembered))
    found |= _read_target(target, of_target, steps)
    further = guardrails(found["target"].made_with, request.options)
    if (own := found["target"].table.contents.period) and not made_of(
        remembered.get("period", own), own
    ):
        further["period"] = own  # of a stored target, which cannot be cut finer
    if further:
        request = replace(request, options=replace(request.options, **further))
        return read_log_and_target(log, target, request, steps)
    bare = [x for x in (found["log"], found["target"]) if not (x.table.texts or x.table.levels)]
    held = found["target"].table.contents
    if not bare or (held.scores and not all(each.scanned for each in bare)):
        return found, request
    if not held.policies and (found["log"].table.texts or not held.scores):
        raise lacks_mappers(bare[0].table.name, bare[0].roles, request.options)
    unlabelled = {part: _without_labels(each) for part, each in found.items()}
    return unlabelled, replace(request, with_labels=False)


def _without_labels(read: TableRead) -> TableRead:
    roles = {name: "ignored" if x in ("mapper", "intent") else x for name, x in read.roles.items()}
    return read._replace(table=read.table.without_labels(), roles=roles)


def _read_target(source: Any, request: Request, steps: Sequence[Step]) -> dict[str, TableRead]:
    """Under --matures all its rows show the traffic, and the older ones are its "decisions"."""
    options, decided = request.options, replace(request, with_decisions=request.with_rewards)
    outcomes, part, why = [options.reward or "reward", *options.metrics], "target", ""
    if options.matures and request.with_rewards:
        traffic = replace(request, with_rewards=False, options=replace(options, period=None))
        found = {"target": read_table(source, traffic, steps)}
        ageless = replace(request, options=replace(options, matures=None, period=None))
        if _having(found["target"], outcomes) or (
            _having(found["target"], [ROWS]) and read_table(source, ageless).table.contents.pairs
        ):
            part, why = "decisions", periods.why_immature(found["target"].table, options)
        if part == "decisions" and not why:
            found[part] = read_table(source, decided, steps)
    else:
        found = {"target": read_table(source, decided, steps)}
    held = found[part].table.contents if part in found else Contents()
    if options.per and held.pairs and not held.per:
        why = f"It has no {options.per!r} on every row, to divide its rewards by."
        found[part] = found[part]._replace(table=found[part].table.narrowed(held.of_traffic))
    if not (why or held.pairs) and (unread := _having(found["target"], outcomes[1:])):
        why = f"Its {listing(unread)} can be used only beside its rewards."
    if why:
        findings = (*found["target"].findings, decisions_unused(why))
        found["target"] = found["target"]._replace(findings=findings)
    return found


def _having(reading: TableRead, columns: Sequence[str]) -> list[str]:
    return [name for name in reading.roles if column_key(name) in map(column_key, columns)]


def read_table(source: Any, request: Request, steps: Sequence[Step] = ()) -> TableRead:
    name = str(source) if is_path(source) else _NAMES.get(request.part or "", "the table")
    source, options = apply_models(source, request)
    tests = [
        recogniser(options),
        design_columns(options),
        stored.claims,
        *(step.reads for step in steps),
    ]

    def ours(column: str) -> bool:
        return any(test(column) for test in tests)

    parts = list(open_parts(source, name, options.encoding, ours))
    saved, remembered = [part for part in parts if stored.is_stored(part)], {}
    earlier, has_rows = stored.options_of_all(saved, request), len(saved) < len(parts)
    if saved and request.part in ("log", None):
        shown = stored.options_shown(saved[0], request)
        remembered = recalled(shown, earlier, replace(request, options=options), has_rows)
        options = replace(options, **remembered)
        if remembered and has_rows:  # a frame is opened with only the columns that are wanted
            tests += [recogniser(options), design_columns(options)]
            parts = list(open_parts(source, name, options.encoding, ours))
    for flag in ("period", "matures") if options.time is None else ():
        if getattr(options, flag) is not None:
            raise InputError(f"--{flag} needs the rows' times. Name their column with --time.")
    if options.logger and request.part == "log":  # the last day tells which logger is running
        options = replace(options, period=None)
    kind = request.part or (_kind(parts[0], options) if parts else "log")
    request = replace(request, options=options)
    parts = _united(parts, name, options, ours)
    kinds = {kind, *["decisions"] * (has_rows and _lack_propensities(parts[0], request))}
    if earlier and earlier.propensity_errors and not has_rows:  # fitted when it was reduced
        steps = [step for step in steps if step.flag != "--estimate-propensity"]
    steps = [step for step in steps if kinds.intersection(step.tables)]
    if steps and saved:
        raise InputError(f"{steps[0].flag} needs the rows of {name}, not its cell statistics.")
    maturity = None
    if options.matures and request.part is None and kind == "target":
        request = replace(request, with_rewards=False)
    elif options.matures and request.with_rewards and kind != "labelled":
        maturity, until = periods.maturity_of(parts, options, earlier.maturity if earlier else None)
        request = replace(request, until=until)
    is_raw_log = request.part == "log" and not (saved or options.logger or options.period)
    if is_raw_log and options.time and not all(part.is_small for part in parts):
        remembered = {"period": periods.period_ahead(parts, request, maturity)}
        request = replace(request, options=replace(options, **remembered))
    if fitted := run_steps(steps, parts, request, ours):
        parts, request = list(fitted.parts), replace(request, options=fitted.options)
    if kind == "log" and request.with_rewards:
        parts = with_grades(parts, request.options, stored.is_stored)
    parts, of_audits = with_audits(parts, request, kind, stored.is_stored)
    total = _read_parts(parts, request, name)
    if total is None and maturity and maturity.latest != "NaT":
        raise InputError(
            f"No {'whole periods' if saved else 'rows'} of {name} are older than --matures "
            f"{options.matures}, counted from {maturity.latest}. Give a longer log."
        )
    if total is None:
        raise InputError(f"There are no rows in {name}. Give a table with at least one.")
    made_with = (
        replace(total.made_with or StoredOptions({}, []), maturity=maturity)
        if maturity
        else total.made_with
    )
    if made_with and fitted:
        errors = fitted.propensity_errors or {}
        made_with = replace(
            made_with, propensity_errors=errors, warnings=[*made_with.warnings, *fitted.findings]
        )
    table = replace(total.table, name=name, fingerprint=_fingerprint(source, total.table))
    if request.part and table.contents.policies and total.scanned is None:
        pairs = policy_pairs(table.contents.policies, options.baseline)  # a file may hold more
        table = table.narrowed(replace(table.contents, pairs=pairs))
    roles = fitted.named(total.roles) if fitted else total.roles
    # Those of a target's fitted propensities would repeat the log's.
    kept = made_with.warnings if made_with and "decisions" not in kinds else ()
    findings = (*of_audits, *kept, *total.findings)
    if made_with and made_with.design and request.part == "log":
        remembered |= _of_design(made_with.design, table.contents.policies, request.options)
    return TableRead(table, roles, total.scanned, made_with, findings, remembered)


def _united(parts: list[Table], name: str, options: ReadOptions, ours: Recogniser) -> list[Table]:
    """A design sees all the raw parts at once: an episode's steps may lie in any of them."""
    raw = [part for part in parts if not stored.is_stored(part)]
    if not (raw and designs_of(Header(raw[0]), options)) or len(raw) < 2:
        return parts
    whole = United(name, raw, ours, lambda key: options.not_run * key.startswith("mapper_"))
    return [*filter(stored.is_stored, parts), whole]


def _of_design(
    design: DesignFacts, policies: Sequence[str], options: ReadOptions
) -> dict[str, Any]:
    """What the log's design adds to the options."""
    found: dict[str, Any] = {"eval_set": True} if "eval_set" in design.kinds else {}
    if design.paired:  # the unit is then a request, as each of a target's rows is
        found["unit"] = options.unit
    usual = [name for name in policies if column_key(name) in USUAL_BASELINES]
    if len(usual) == 1 and not design.has_logging_policy and options.baseline is None:
        found["baseline"] = usual[0]
    return found


def _read_parts(parts: Sequence[Table], request: Request, name: str) -> TableRead | None:
    survey = Survey([part for part in parts if not stored.is_stored(part)])
    _check_counted(survey, request.options.count)
    asked, repeats, total = asked_sources(request), Repeats(), None
    for part in parts:
        if stored.is_stored(part):
            reading = _read_stored(part, request, asked)
        else:
            reading = _read_rows(part, request, asked, survey)
        if len(reading.table):
            total = reading if total is None else _merged(total, reading, request, name)
            for role, levels in total.table.levels.items():
                check_levels(role, levels, request.options, name)
            if len(parts) > 1:
                repeats.add(reading.table, is_raw=bool(reading.scanned))
    return total and total._replace(findings=(*total.findings, *repeats.findings()))


def _lack_propensities(table: Table, request: Request) -> bool:
    """Whether it is a target with decisions and the logger's features, but no chances."""
    options, header = request.options, Header(table)
    needed = options.action or "action", options.reward or "reward", *(options.features or ())
    told = options.features or options.time or options.segment or header.prefixed("feature")
    is_whole = told and has_candidates(header, options) and None not in map(header.find, needed)
    return bool(request.with_decisions and is_whole and header.find("propensity") is None)


def _kind(table: Table, options: ReadOptions) -> Part:
    """A table is a log if it looks like one."""
    header = Header(table)
    has_chances = header.find(options.propensity or "propensity") is not None
    has_choices = header.prefixed("choice") or options.policy_table is not None or options.policies
    is_log = (
        has_chances or header.prefixed("policy") or (options.estimate_propensity and has_choices)
    )
    return "log" if is_log or has_design_of_a_log(header, options) else "target"


def _read_rows(source: Table, request: Request, asked: dict[str, str], survey: Survey) -> TableRead:
    header, options, part = Header(source), request.options, request.part
    if part is None:
        part = _kind(source, options)
        has_scores = options.scores or header.prefixed("predicted_value")
        labels = part == "target" and not has_scores
        labels = labels or header.find(options.intent or "intent") is not None
        labels = labels or bool(header.find_named(options.mappers, "mapper"))
        request = replace(request, with_labels=labels)
    plan, design, findings = plan_table(header, part, request, survey)
    table, keys = scan(plan, options)
    scanned = Scanned(plan, keys, table.narrowed(Contents()))
    made_with = options_to_store(plan, header.roles, asked)
    made_with = replace(made_with, design=design, warnings=[*findings] * (part == "log"))
    roles = header.roles | (source.roles if isinstance(source, AuditedTable) else {})
    roles |= {str(options.row_id): "row_id"} if isinstance(source, GradedTable) else {}
    return TableRead(table.compact(), roles, [scanned], made_with, tuple(plan.findings))


def _read_stored(source: Table, request: Request, asked: dict[str, str]) -> TableRead:
    table, made_with = stored.read_stored(source, request)
    if made_with:
        check_asked(made_with, asked, request, source.name)
    if request.until is not None and table.contents.pairs:  # traffic alone has no age
        table = periods.matured(table, request.until)
    if request.options.period:
        table = periods.in_periods(table, request.options.period)
    roles = {f"mapper_{name}": "mapper" for name in table.labels}
    roles |= {} if table.audited is None else {"intent": "intent"}
    roles |= {f"policy_{name}": "policy" for name in table.contents.policies}
    return TableRead(table.compact(), roles | {ROWS: "saved cell statistics"}, None, made_with)


def _merged(first: TableRead, second: TableRead, request: Request, name: str) -> TableRead:
    table = merge(first.table, second.table)
    if len(table) > MAX_CELLS * (10 if table.contents.has_units or table.levels else 1):
        raise too_many_cells(name)
    scanned = first.scanned + second.scanned if first.scanned and second.scanned else None
    where = f"{first.table.name} and {second.table.name}"
    made_with = merged_options(first.made_with, second.made_with, request, where)
    findings = (*first.findings, *(each for each in second.findings if each not in first.findings))
    return TableRead(table, second.roles | first.roles, scanned, made_with, findings)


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


class Repeats:
    """Finds the same rows in another format or order, or rows beside their own statistics."""

    def __init__(self) -> None:
        self._earlier: dict[str, tuple[str, bool]] = {}
        self._alike: list[str] = []

    def add(self, part: TableSums, is_raw: bool) -> None:
        if (key := digest(part)) in self._earlier:
            name, was_raw = self._earlier[key]
            if len(part) >= _TELLING_ENTRIES or is_raw != was_raw:
                raise copies(name, part.name)
            if part.sums.rows.sum() >= _TELLING_ROWS:
                self._alike.append(f"{part.name} has the same sums as {name}")
        self._earlier[key] = part.name, is_raw

    def findings(self) -> list[Finding]:
        message = f"Rows may count twice: {'; '.join(self._alike[:3])}. Remove any copies."
        return [Finding("parts_alike", message)] if self._alike else []


def saved_among_parts(path: Path, source: Any) -> list[Finding]:
    if not any(part.resolve() in path.resolve().parents for part in paths_in(source)):
        return []
    message = (
        f"{path} lies in a folder that it sums up, so a later read of that folder would count the "
        "rows twice. Move it elsewhere."
    )
    return [Finding("parts_alike", message)]
