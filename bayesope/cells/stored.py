"""Saved cell statistics as a flat table. docs/large-logs.md states the columns."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from bayesope.cells import sums
from bayesope.cells.scan import summed, table_sums
from bayesope.cells.stored_options import StoredOptions, merged_options
from bayesope.cells.sums import BUCKETS, ROWS, Aggregate, Contents, Merge, Sums, TableSums
from bayesope.columns.header import Header, named_sources
from bayesope.columns.plan import Plan, Request, Rule
from bayesope.columns.roles import DESIGN_ROLES, LOGGER, SEGMENT
from bayesope.columns.times import PERIOD
from bayesope.limits import MAX_MAPPERS, MAX_POLICIES, MAX_SUMS, check_limit
from bayesope.names import column_key, listing, quoted, tidy
from bayesope.options.declaration import flag_of
from bayesope.options.reading import PERIODS
from bayesope.problems import InputError
from bayesope.records import decode, encode
from bayesope.tables.duck import connect
from bayesope.tables.sources import open_one
from bayesope.tables.table import Table
from bayesope.tables.text import replacing

MARK = "bayesope_cells"  # the column that holds the version
VERSION = 5
MADE_WITH = "made_with"  # `StoredOptions` as JSON

_NUMBER = re.compile(
    r"row_count|sum(_(s|r|[wcvdzk][1-9]\d*|y\d+(k\d+)?|[gue]\d+))+|m(in|ax)_r|max_w\d+|max_abs_w\d+_r"
    r"|min_propensity|min_unit_hash|capped_(rows|amount)|max_time|m(in|ax)_k[1-9]\d*"
)
_SETTING = re.compile(rf"{MARK}|{MADE_WITH}|policy_\d+|reward_cap|reward_floor|buckets")
_LATER_SETTING = re.compile(r"metric_\d+|per_metric|period_length|score_\d+")  # since version 3
_MERGES: dict[str, Merge] = {"min": "min", "max": "max"}  # by the start of a name; others add
_LIMITS = "reward_floor", "reward_cap"
_DATE = r"^\d{4}-\d\d-\d\d$"
_AGAIN = "Make it again with `bayesope reduce`, or correct the query that made it."


def claims(name: str) -> bool:
    """Whether the format has a column of that name."""
    key = column_key(name)
    patterns = _NUMBER, _SETTING, _LATER_SETTING, re.compile("bucket|by_(period|logger|segment_.+)")
    return any(pattern.fullmatch(key) for pattern in patterns)


def is_stored(table: Table) -> bool:
    return MARK in map(column_key, table.columns)


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".csv", ".cells", ""):
        raise InputError(f"{path} should end in .parquet or .csv. Choose another name.")
    try:
        earlier = open_one(path, str(path), "utf-8", claims) if path.is_file() else None
        free = is_stored(earlier) if earlier else not path.exists()
    except InputError:
        free = False
    if not free:
        raise InputError(f"{path} exists and is not cell statistics. Choose another file name.")


def write_stored(table: TableSums, made_with: StoredOptions | None, path: Path) -> None:
    """An interrupted write leaves an earlier file whole."""
    held = table.contents
    columns: dict[str, Any] = {MARK: VERSION}
    columns |= {f"mapper_{name}": labels for name, labels in table.labels.items()}
    columns |= {} if table.audited is None else {"intent": table.audited}
    columns |= {} if table.bucket is None else {"bucket": table.bucket, "buckets": table.buckets}
    columns |= {f"by_{role.replace(' ', '_', 1)}": each for role, each in table.levels.items()}
    for kind, names in {
        "policy": held.policies,
        "metric": held.metrics,
        "score": held.scores,
    }.items():
        columns |= {f"{kind}_{n}": name for n, name in enumerate(names, start=1)}
    settings = {"per_metric": held.per, "period_length": held.period}
    limits = {"reward_cap": held.reward_cap, "reward_floor": held.reward_floor}
    columns |= {name: each for name, each in (settings | limits).items() if each is not None}
    columns |= table.columns()
    columns[MADE_WITH] = json.dumps(encode(made_with)) if made_with else ""
    frame = pd.DataFrame({f"c{number}": values for number, values in enumerate(columns.values())})
    named = (duckdb.ColumnExpression(f"c{n}").alias(name) for n, name in enumerate(columns))
    relation = connect().from_df(frame).select(*named)
    write = relation.write_csv if path.suffix.lower() == ".csv" else relation.write_parquet
    try:
        with replacing(path) as draft:
            write(str(draft))
    except (OSError, duckdb.IOException) as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another place.") from None


def options_shown(table: Table, request: Request) -> dict[str, Any]:
    """The options that the statistics were reduced with, as far as they show."""
    header = Header(table)
    settings, made_with = _settings(header, request)
    sources = made_with.sources if made_with else {}
    roles = ("reward", "propensity", "unit", "sample_weight", *DESIGN_ROLES)
    found: dict[str, Any] = {role: sources.get(role) for role in roles}
    for option, role in {"time": PERIOD, "logger": LOGGER}.items():
        if header.find(f"by_{role}") is not None:
            found[option] = sources.get(option, option)
    found |= {
        "segment": tuple(header.prefixed("by_segment")),
        "scores": sums.named_scores(_numbered(settings, "score")),
        "per": settings.get("per_metric"),
    }
    limits = {name: float(settings[name]) for name in _LIMITS if name in settings}
    return {option: value for option, value in found.items() if value} | limits


def options_of_all(tables: Iterable[Table], request: Request) -> StoredOptions | None:
    found = None
    for table in tables:
        found = merged_options(found, _settings(Header(table), request)[1], request, "The parts")
    return found


def read_stored(table: Table, request: Request) -> tuple[TableSums, StoredOptions | None]:
    """What the request would have read from the rows. Entries may repeat, as appended parts do."""
    header = Header(table)
    settings, made_with = _settings(header, request)
    buckets = int(settings.get("buckets", BUCKETS))
    plan, names = _plan(header, buckets, bool(made_with and "slate" in made_with.sources))
    _plan_groups(plan, header, request, settings)
    wanted = [Aggregate(name, merge=_MERGES.get(name[:3], "sum")) for name in names]
    found = summed(plan, plan.weighed(), wanted, MAX_SUMS // len(names))
    check_limit(len(found[ROWS]) * len(names), MAX_SUMS, "or more sums", "Merge fewer parts.")
    held = _contents(table.name, settings, found)
    # Earlier versions, and queries, do not count departures.
    unknown = [
        each.name for each in sums.layout(held).departed.flat if each and each.name not in names
    ]
    found, names = found | dict.fromkeys(unknown, np.zeros(len(found[ROWS]))), names + unknown
    _check_has(table.name, sums.layout(held), names, f". {_AGAIN}")
    _check_request(table.name, held, request)
    contents, numbers = _narrowed(table.name, held, names, request)
    contents, metric_numbers = _with_metrics(table.name, held, contents, request)
    contents = replace(contents, period=held.period if PERIOD in plan.groups else None)
    places = sums.layout(contents, numbers, metric_numbers)
    remedy = "Reduce the rows again, with the same --baseline if there is one."
    _check_has(table.name, places, names, f", which compare its policies. {remedy}")
    read = table_sums(plan, found, contents, sums.gather(places, found), buckets)
    return _with_labels(read.take(read.sums.rows > 0), request), made_with


def _settings(header: Header, request: Request) -> tuple[dict[str, str], StoredOptions | None]:
    """The columns that hold one value throughout, and what made the rows."""
    plan = Plan(header.table)
    later = "min_k1", "max_time", "sum_z1", "sum_s_z1"
    is_later = any(header.find(name) is not None for name in later)
    for column, name in enumerate(map(column_key, plan.table.columns)):
        if _SETTING.fullmatch(name) or (is_later and _LATER_SETTING.fullmatch(name)):
            plan.read(name, column, "text")
    found = plan.table.fetch(plan.rows().unique())
    values = {name: sorted(set(map(tidy, texts))) for name, texts in found.items()}
    versions, made_with = values.pop(MARK), None
    if not versions:
        raise InputError(f"There are no rows in {plan.table.name}. {_AGAIN}")
    if not set(versions) <= set(map(str, range(1, VERSION + 1))):
        raise InputError(
            f"{plan.table.name} holds cell statistics of version {listing(versions)}, and this "
            f"bayesope reads up to {VERSION}. Upgrade bayesope, or reduce the rows again."
        )
    for text in filter(None, sorted(set(found[MADE_WITH])) if values.pop(MADE_WITH, None) else ()):
        where = f"The parts of {plan.table.name}"
        made_with = merged_options(made_with, _decoded(text, plan.table.name), request, where)
    for name, distinct in values.items():
        if len(distinct) > 1:
            raise InputError(
                f"The parts of {plan.table.name} do not merge: {name} is {listing(distinct)}. "
                "Reduce every part with the same columns and options."
            )
    settings = {name: distinct[0] for name, distinct in values.items()}
    try:
        valid = BUCKETS % int(settings.get("buckets", BUCKETS)) == 0
        valid &= all(np.isfinite(float(settings.get(name, 0))) for name in _LIMITS)
    except (ValueError, ZeroDivisionError):
        valid = False
    if not valid:
        raise InputError(f"{plan.table.name} has a bad `buckets` or reward limit. {_AGAIN}")
    return settings, made_with


def _decoded(text: str, name: str) -> StoredOptions:
    try:
        return decode(json.loads(text), StoredOptions)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{name} has a bad `{MADE_WITH}`. {_AGAIN}") from None


def _plan(header: Header, buckets: int, signed_weights: bool) -> tuple[Plan, list[str]]:
    plan = Plan(header.table)
    mappers = header.prefixed("mapper")
    check_limit(len(mappers), MAX_MAPPERS, "mappers", "Reduce with fewer (--mappers).")
    plan.read_mappers(mappers)
    if (column := header.find("intent")) is not None:
        plan.read("audited", column, "label")
    if (column := header.find("bucket")) is not None:
        bucket = plan.read("bucket", column, "number")
        holds = (bucket >= 0) & (bucket < buckets) & (bucket == bucket.round(0))
        plan.rules.append(Rule(holds, (column,), f"a whole number from 0 to {buckets - 1}"))
    numbers = [name for name in map(column_key, plan.table.columns) if _NUMBER.fullmatch(name)]
    if ROWS not in numbers:
        raise InputError(f"{plan.table.name} lacks the column {ROWS!r}. {_AGAIN}")
    for name in numbers:
        signed = re.search(r"_(r|[cvzky][\dk]+|time|amount)(_|$)", name)
        signed = signed or (re.search(r"_w\d", name) if signed_weights else None)
        low, wanted = (-1e300, "a finite number") if signed else (0, "a finite number, 0 or more")
        plan.read_number(name, header.require(name, name), low, 1e300, wanted)
    return plan, numbers


def _plan_groups(plan: Plan, header: Header, request: Request, settings: dict[str, str]) -> None:
    """A target's, if the options name them; and otherwise all."""
    options = request.options
    held = {SEGMENT + name: column for name, column in header.prefixed("by_segment").items()}
    held |= {r: at for r in (PERIOD, LOGGER) if (at := header.find(f"by_{r}")) is not None}
    wanted = {SEGMENT + name: f"--segment {name}" for name in options.segment or ()}
    wanted |= {PERIOD: "--time"} if options.time else {}
    wanted |= {LOGGER: "--logger"} if options.logger and request.with_rewards else {}
    keyed = {column_key(role): column for role, column in held.items()}
    named = set(map(column_key, wanted))
    if request.part in (None, "log"):
        wanted |= {role: "" for role in held if column_key(role) not in named}
    for role in wanted if request.part != "labelled" else ():
        if column_key(role) in keyed:
            plan.group_by(role, keyed[column_key(role)])
        elif request.part == "log":
            raise _reduced_without(plan.table.name, wanted[role])
    if PERIOD in plan.groups:
        if settings.get("period_length") not in PERIODS:
            raise InputError(f"{plan.table.name} has a bad `period_length`. {_AGAIN}")
        is_date = ~plan.read("start", held[PERIOD], "time").is_null()
        is_date &= plan.read(plan.groups[PERIOD], held[PERIOD], "key").str.contains(_DATE)
        plan.rules.append(Rule(is_date, (held[PERIOD],), "a date, as in 2026-01-31"))


def _with_metrics(
    name: str, held: Contents, contents: Contents, request: Request
) -> tuple[Contents, tuple[int, ...]]:
    """With its metrics as the options spell them, and each one's number in the table."""
    options, keys = request.options, list(map(column_key, held.metrics))
    if request.part is None or not contents.pairs:
        return contents, ()
    if request.part == "log":
        if options.per and column_key(options.per) != column_key(held.per):
            raise _reduced_without(name, f"--per {options.per}")
        for metric in (each for each in options.metrics if column_key(each) not in keys):
            raise _reduced_without(name, f"a --guardrail on {metric}")
    spelt = {column_key(each): each for each in (*held.metrics, *options.metrics)}
    metrics = tuple(spelt[key] for key in sorted(keys))
    is_per = held.per and column_key(held.per) == column_key(options.per)
    per = spelt[column_key(held.per)] if is_per else None
    numbers = tuple(keys.index(key) + 1 for key in sorted(keys))
    return replace(contents, metrics=metrics, per=per), numbers


def _numbered(settings: dict[str, str], kind: str) -> tuple[str, ...]:
    count = sum(setting.startswith(f"{kind}_") for setting in settings)
    return tuple(settings.get(f"{kind}_{number}", "") for number in range(1, count + 1))


def _contents(name: str, settings: dict[str, str], columns: Collection[str]) -> Contents:
    """The least that a table with these columns must hold, with the policies in its own order."""
    policies = _numbered(settings, "policy")
    numbers = range(1, 1 + len(policies))
    if not all(policies) or len(set(policies)) < len(policies):
        raise InputError(f"{name} should name each policy once, from policy_1 up. {_AGAIN}")
    check_limit(len(policies), MAX_POLICIES, "policies", "Reduce with fewer (--policies).")
    floor, cap = (float(settings[name]) if name in settings else None for name in _LIMITS)
    weighted, has_rewards = "sum_s" in columns, "min_r" in columns or bool(policies)
    return Contents(
        weighted=weighted,
        has_units="bucket" in columns,
        policies=policies,
        pairs=tuple(sorted(_own_pairs(len(policies)))) if has_rewards else (),
        modelled=frozenset(n for n in numbers if f"sum{'_s' * weighted}_v{n}" in columns),
        reward_cap=cap,
        reward_floor=floor,
        metrics=_numbered(settings, "metric"),
        scores=_numbered(settings, "score"),
        per=settings.get("per_metric"),
        period=settings.get("period_length"),
        own_rewards=f"sum{'_s' * weighted}_y1" in columns,
        graded="sum_g0" in columns,
    )


def _own_pairs(candidates: int) -> set[tuple[int, int]]:
    return {pair for policy in range(candidates + 1) for pair in ((0, policy), (policy, policy))}


def _check_has(name: str, places: Sums, columns: Collection[str], advice: str) -> None:
    if lacking := [each.name for each in sums.aggregates(places) if each.name not in columns]:
        raise InputError(f"{name} lacks the columns {listing(lacking)}{advice}")


def _narrowed(
    name: str, held: Contents, columns: Collection[str], request: Request
) -> tuple[Contents, tuple[int, ...]]:
    """The contents to read, and each of their policies' number in the table."""
    part, options = request.part, request.options
    if not request.with_rewards or part == "labelled" or not held.pairs:
        return held.of_traffic, ()
    chosen = {each: each for each in held.policies if part != "target" or request.with_decisions}
    if part == "log" and options.policies is not None:
        wanted = named_sources(options.policies or held.policies, "policy")
        chosen = _chosen(wanted, held.policies, "policy")
        if missing := [policy for policy in wanted if policy not in chosen]:
            raise InputError(
                f"{name} has no policy {listing(missing)}; it has {listing(held.policies)}. "
                "Correct --policies, or reduce the rows again."
            )
    policies = tuple(sorted(chosen))
    numbers = (0, *(held.policies.index(chosen[policy]) + 1 for policy in policies))
    pairs = set(sums.policy_pairs(policies, options.baseline)) if part else _own_pairs(len(chosen))
    for p, q in combinations(range(1, len(numbers)), 2):
        low, high = sorted((numbers[p], numbers[q]))
        if f"sum{'_s_s' * held.weighted}_w{low}_w{high}" in columns:
            pairs.add((p, q))
    modelled = frozenset(p for p, number in enumerate(numbers) if number in held.modelled)
    return replace(held, policies=policies, pairs=tuple(sorted(pairs)), modelled=modelled), numbers


def _with_labels(table: TableSums, request: Request) -> TableSums:
    if request.part is None:
        return table
    if not request.with_labels:
        return replace(table, labels={}, audited=None)
    if (mappers := request.options.mappers) is not None:
        chosen = _chosen(named_sources(mappers, "mapper"), table.labels, "mapper")
        table = replace(table, labels={name: table.labels[chosen[name]] for name in sorted(chosen)})
    needs_labels = request.options.by_intent or mappers or request.part == "labelled"
    if needs_labels and not (table.texts or table.levels or table.contents.scores):
        raise InputError(f"{table.name} was reduced without mappers or intents. {_AGAIN}")
    if request.part == "labelled" and (table.labels_of(None) == "").any():
        raise InputError(f"{table.name} lacks the true intent of some rows. {_AGAIN}")
    return table


def _chosen(wanted: dict[str, str], stored: Iterable[str], prefix: str) -> dict[str, str]:
    keyed = {key: name for name in stored for key in map(column_key, (f"{prefix}_{name}", name))}
    found = {n: keyed.get(column_key(n)) or keyed.get(column_key(c)) for n, c in wanted.items()}
    return {name: stored_name for name, stored_name in found.items() if stored_name}


def _check_request(name: str, held: Contents, request: Request) -> None:
    part, options = request.part, request.options
    if request.with_rewards and part == "log" and not held.policies:
        raise InputError(f"{name} holds no policies, so it cannot be the log. {_AGAIN}")
    lacking = {"unit": options.unit is not None and not held.has_units and part != "labelled"}
    scores = set(map(column_key, options.scores or ())) - set(map(column_key, held.scores))
    lacking["scores"] = bool(scores) and part != "labelled"
    for limit in _LIMITS if held.pairs and request.with_rewards else ():
        lacking[limit] = getattr(options, limit) not in (None, getattr(held, limit))
    for option in filter(lacking.get, lacking):
        if option in _LIMITS:
            raise _reduced_without(name, f"{flag_of(option)} {getattr(options, option)}")
        if option not in request.remembered:
            raise _reduced_without(name, flag_of(option))


def _reduced_without(name: str, option: str) -> InputError:
    return InputError(
        f"{quoted(name)} was reduced without {option}. Reduce the rows again with that option, or "
        "leave it out."
    )
