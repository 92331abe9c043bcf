"""Each option for reading takes effect, or is refused, or gets a warning that says why not."""

from collections.abc import Collection, Iterator
from dataclasses import fields
from typing import Any

from bayesope.cells.reading import TableRead
from bayesope.cells.stored_options import OF_CANDIDATES
from bayesope.columns.contexts import is_model, models
from bayesope.columns.header import named_sources
from bayesope.columns.plan import Request
from bayesope.columns.policies import FROM_TABLE
from bayesope.columns.roles import LOGGER, ROLES, Role
from bayesope.names import column_key, listing, quoted
from bayesope.options.declaration import changed, flag_of, no_effect
from bayesope.options.designs import DesignOptions
from bayesope.options.reading import LabelOptions, MapperOptions, PolicyOptions, RewardOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.sources import has_text

Reason = tuple[Collection[str], str]  # options, and why they could have no effect
_CONTEXTS = {"contexts", "target_contexts"}


def unused_options(
    readings: Collection[TableRead], request: Request, sources: Collection[Any], strict: bool = True
) -> list[Finding]:
    """`sources` are the tables as given. A misspelt column is refused if `strict`."""
    reasons = [*_absent_columns(readings, request)]
    for (option,), why in reasons if strict else ():
        raise InputError(f"{flag_of(option)} {why.removeprefix('it ')}. Correct the name.")
    reasons += [*_unread(readings, request), *_without_object(readings, request, sources)]
    left, findings = changed(request.options), []
    for options, why in reasons:
        if named := [name for name in left if name in options]:
            findings.append(no_effect(named, why))
            left = [name for name in left if name not in named]
    return findings


def _absent_columns(readings: Collection[TableRead], request: Request) -> Iterator[Reason]:
    """A column that one table may lack must be in some table, if the user named it."""
    options, tables = request.options, [reading.table for reading in readings]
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
    places, has = " and ".join(table.name for table in tables), listing(dict.fromkeys(columns), 40)
    for option, name in missing:
        yield [option], f"it names {quoted(name)}, but the columns of {places} are {has}"


def _unread(readings: Collection[TableRead], request: Request) -> Iterator[Reason]:
    """Whole groups of options whose columns this run has no use for."""
    tables = [reading.table for reading in readings]
    contents = [table.contents for table in tables]
    if request.part is None and not contents[0].policies:
        of_log = {"logger", "guardrail", "per", "matures", "estimate_propensity", "features"}
        yield of_log | _without_design(readings), "the table was taken for a target"
    elif request.part is None:
        yield _without_design(readings) & {"split"}, "it needs --arm"
    if request.part is None and not contents[0].period:
        yield {"time", "period"}, "the table has no such column"
    if request.part and len(readings) < 2 and not request.options.by_intent:
        yield {"scores"}, "scores are compared with those of a target"
    of_rewards, of_policies = _names(RewardOptions), _names(PolicyOptions) - _CONTEXTS
    if not request.with_labels:
        why = "labels are read only with a target, --target-shares or --time"
        yield _names(MapperOptions) | _names(LabelOptions) | {"target_contexts"}, why
        if not any("row_id" in reading.roles.values() for reading in readings):  # as for grades
            yield ["row_id", "audits"], why
    elif not any(reading.table.texts for reading in readings):
        yield _names(MapperOptions), "the table has no such columns"
    if not request.with_rewards:
        yield of_rewards | of_policies, "a shift is estimated without rewards or candidates"
    elif not any(each.policies for each in contents):
        why = "the table has no propensity or policy column, so it was taken for a target"
        rewarded = any(each.pairs for each in contents)
        yield of_policies | ({"propensity", "action"} if rewarded else of_rewards), why
    elif request.part is None:
        names = *contents[0].policies, *sorted(set(tables[0].levels.get(LOGGER, ())))
        if column_key(request.options.baseline).removeprefix("policy_") not in map(
            column_key, names
        ):
            yield ["baseline"], f"it is none of {listing(names)}"


def _without_design(readings: Collection[TableRead]) -> set[str]:
    """The options of designs, unless some table has one."""
    has_one = any(each.made_with and each.made_with.design for each in readings)
    return set() if has_one else _names(DesignOptions)


def _without_object(
    readings: Collection[TableRead], request: Request, sources: Collection[Any]
) -> Iterator[Reason]:
    """Single options that found nothing to act on."""
    options, tables = request.options, [reading.table for reading in readings]
    used: dict[str, str] = {}
    for reading in readings:
        used = (reading.made_with.sources if reading.made_with else {}) | used  # the log's first
    unused = {"reward", "propensity", "count", "intent", *OF_CANDIDATES} - used.keys()
    unused |= set() if any(FROM_TABLE in source for source in used.values()) else {"policy_table"}
    if any(reading.made_with is None for reading in readings):
        yield unused, "the statistics are of version 1, which does not say what made them"
    if models(options.policies):  # they have read the action and the position themselves
        unused -= {"action", "position"}
    yield unused & {"policy_table"}, "--policies names none of its candidates"
    yield unused, "no table has such a column in use"
    applied = [*models(options.mappers).values(), *models(options.policies).values()]
    if not any(map(is_model, applied)):
        yield _CONTEXTS, "no mapper or policy is a callable or a classifier"
    if not models(options.mappers) or len(readings) < 2:
        yield ["target_contexts"], "no mapper is applied to a target"
    labels = {label for table in tables for column in table.texts for label in set(column)}
    if options.label_map is None and column_key(options.not_run) not in map(column_key, labels):
        yield ["not_run"], f"no mapper gives the label {quoted(options.not_run)}"
    if options.audits is None and not options.to_audit:
        yield ["row_id"], "it serves to match a sheet's rows, and there is no --audits"
    side_tables = options.audits, options.label_map, options.policy_table, options.target_shares
    if options.encoding != "utf-8" and not any(map(has_text, (*sources, *side_tables))):
        yield ["encoding"], "no table is a text file"


def _names(group: Any) -> set[str]:
    return {each.name for each in fields(group)}
