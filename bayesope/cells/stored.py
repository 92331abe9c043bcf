"""Saved cell statistics as a flat table, version 1. docs/large-logs.md states the columns."""

import re
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from bayesope.cells.scan import any_rule_broken, label_texts, merged
from bayesope.cells.sums import BUCKETS, ROWS, TableSums, sum_name, sum_names
from bayesope.columns.header import Header, named_sources
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import Part, Plan, Rule, check_values
from bayesope.limits import MAX_MAPPERS, MAX_POLICIES, MAX_SUMS, check_limit
from bayesope.problems import InputError
from bayesope.tables.names import column_key, listing, quoted, tidy
from bayesope.tables.table import Table

MARK = "bayesope_cells"  # the column that holds the version
VERSION = 1

_NUMBER = re.compile(
    r"row_count|sum(_(s|r|[wcv][1-9]\d*))+|m(in|ax)_r|max_w\d+|max_abs_w\d+_r"
    r"|min_propensity|min_unit_hash|capped_(rows|amount)"
)
_SETTING = re.compile(rf"{MARK}|policy_\d+|reward_cap|buckets")
_POLICY_NUMBER = re.compile(r"(?<=_[wcv])[1-9]\d*")
_AGAIN = "Make it again with `bayesope reduce`, or correct the query that made it."


def is_stored_column(name: str) -> bool:
    key = column_key(name)
    return key == "bucket" or bool(_NUMBER.fullmatch(key) or _SETTING.fullmatch(key))


def is_stored(table: Table) -> bool:
    return MARK in map(column_key, table.columns)


def to_columns(sums: TableSums) -> dict[str, Any]:
    columns: dict[str, Any] = {MARK: VERSION}
    columns |= {f"mapper_{name}": labels for name, labels in sums.labels.items()}
    columns |= {} if sums.audited is None else {"intent": sums.audited}
    columns |= {} if sums.bucket is None else {"bucket": sums.bucket, "buckets": sums.buckets}
    columns |= {f"policy_{n}": name for n, name in enumerate(sums.policies, start=1)}
    columns |= {} if sums.reward_cap is None else {"reward_cap": sums.reward_cap}
    return columns | sums.columns


def from_table(table: Table) -> TableSums:
    """Rows of one group may repeat, as when partitions were appended to one table."""
    header = Header(table)
    settings = _settings(header)
    plan, numbers = _plan(header, int(float(settings.get("buckets", BUCKETS))))
    keys = [*plan.label_keys, *(["bucket"] if "bucket" in plan.fields else [])]
    frame = plan.rows().with_columns(bad=any_rule_broken(plan), whole=nw.lit(0))
    groups = frame.group_by(*keys or ["whole"]).agg(*map(merged, [*numbers, "bad"]))
    found = table.fetch(groups.head(MAX_SUMS // len(numbers) + 1))
    if found["bad"].any():
        check_values(plan)
    check_limit(len(found["bad"]) * len(numbers), MAX_SUMS, "or more sums", "Merge fewer parts.")
    policies = [
        settings.get(f"policy_{n + 1}") for n in range(sum("policy" in k for k in settings))
    ]
    if not all(policies) or len(set(policies)) < len(policies):
        raise InputError(f"{table.name} should name each policy once, from policy_1 up. {_AGAIN}")
    check_limit(len(policies), MAX_POLICIES, "policies", "Reduce with fewer (--policies).")
    sums = TableSums(
        name=table.name,
        labels={name: label_texts(found[alias]) for name, alias in plan.mappers.items()},
        audited=label_texts(found["audited"]) if "audited" in found else None,
        bucket=found["bucket"].astype(np.int64) if "bucket" in found else None,
        columns={name: np.asarray(found[name], dtype=float) for name in numbers},
        policies=tuple(map(str, policies)),
        reward_cap=float(settings["reward_cap"]) if "reward_cap" in settings else None,
        buckets=int(float(settings.get("buckets", BUCKETS))),
    )
    _check_complete(sums)
    return _keep_policies(sums.take(sums.rows > 0), {name: name for name in sums.policies})


def _settings(header: Header) -> dict[str, str]:
    """The columns that hold one value throughout."""
    plan = Plan(header.table)
    for column, name in enumerate(map(column_key, plan.table.columns)):
        if _SETTING.fullmatch(name):
            plan.read(name, column, "text")
    found = plan.table.fetch(plan.rows().unique().head(100))
    values = {name: sorted(set(map(tidy, texts))) for name, texts in found.items()}
    if not values[MARK]:
        raise InputError(f"There are no rows in {plan.table.name}. {_AGAIN}")
    if values[MARK] != [str(VERSION)]:
        raise InputError(
            f"{plan.table.name} holds cell statistics of version {listing(values[MARK])}, and this "
            f"bayesope reads version {VERSION}. Upgrade bayesope, or reduce the rows again."
        )
    for name, distinct in values.items():
        if len(distinct) > 1:
            raise InputError(
                f"The parts of {plan.table.name} do not merge: {name} is {listing(distinct)}. "
                "Reduce every part with the same columns and options."
            )
    settings = {name: distinct[0] for name, distinct in values.items()}
    try:
        valid = BUCKETS % int(settings.get("buckets", BUCKETS)) == 0
        valid &= bool(np.isfinite(float(settings.get("reward_cap", 0))))
    except (ValueError, ZeroDivisionError):
        valid = False
    if not valid:
        raise InputError(f"{plan.table.name} has a bad `buckets` or `reward_cap`. {_AGAIN}")
    return settings


def _plan(header: Header, buckets: int) -> tuple[Plan, list[str]]:
    plan = Plan(header.table)
    mappers = header.prefixed("mapper")
    check_limit(len(mappers), MAX_MAPPERS, "mappers", "Reduce with fewer (--mappers).")
    for number, name in enumerate(sorted(mappers)):
        plan.mappers[name] = f"m{number}"
        plan.read(f"m{number}", mappers[name], "label")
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
        signed = bool(re.search(r"_(r|c\d+|v\d+)(_|$)", name))
        low, wanted = (-1e300, "a finite number") if signed else (0, "a finite number, 0 or more")
        plan.read_number(name, header.require(name, name), low, 1e300, wanted)
    return plan, numbers


def _check_complete(sums: TableSums) -> None:
    policies = range(len(sums.policies) + 1)
    rewards = sums.has_rewards or bool(sums.policies)
    pairs = [pair for p in policies for pair in ((0, p), (p, p))] if rewards else []
    needed = sum_names(pairs, sums.modelled, sums.weighted)
    if rewards:
        largest = policies if sums.weighted else policies[1:]
        needed += ["min_r", "max_r", *(f"max_w{p}" for p in largest)]
        needed += [f"max_abs_w{p}_r" for p in largest]
    needed += ["min_propensity"] if sums.policies else []
    needed += [] if sums.bucket is None else ["min_unit_hash"]
    needed += [] if sums.reward_cap is None else ["capped_rows", "capped_amount"]
    if missing := [name for name in needed if name not in sums.columns]:
        raise InputError(f"{sums.name} lacks the columns {listing(missing)}. {_AGAIN}")


def _keep_policies(sums: TableSums, names: dict[str, str]) -> TableSums:
    """Only the policies in `names` ({new name: stored name}), numbered in order of name."""
    policies = tuple(sorted(names))
    number = {
        str(sums.policies.index(names[name]) + 1): str(new) for new, name in enumerate(policies, 1)
    }
    columns = {}
    for name, values in sums.columns.items():
        if set(_POLICY_NUMBER.findall(name)) <= set(number):
            renamed = _POLICY_NUMBER.sub(lambda old: number[old[0]], name)
            is_sum = name.startswith("sum_")
            columns[sum_name(renamed.split("_")[1:]) if is_sum else renamed] = values
    return replace(sums, columns=columns, policies=policies)


def narrow(
    sums: TableSums, part: Part, options: ReadOptions, *, with_rewards: bool, with_labels: bool
) -> TableSums:
    """What a review with these options would have read from the rows."""
    _check_options(sums, part, options, with_rewards)
    if not with_labels:
        sums = replace(sums, labels={}, audited=None)
    elif options.mappers is not None:
        chosen = _chosen(named_sources(options.mappers, "mapper"), sums.labels, "mapper")
        sums = replace(sums, labels={name: sums.labels[chosen[name]] for name in sorted(chosen)})
    if with_labels and not sums.labels and sums.audited is None:
        raise InputError(f"{sums.name} was reduced without mappers or intents. {_AGAIN}")
    if part == "labelled" and (sums.audited is None or (sums.audited == "").any()):
        raise InputError(f"{sums.name} lacks the true intent of some rows. {_AGAIN}")
    if not with_rewards or part == "labelled":
        counts = {*sum_names([], set(), sums.weighted), "min_unit_hash"}
        columns = {name: values for name, values in sums.columns.items() if name in counts}
        return replace(sums, columns=columns, policies=(), reward_cap=None)
    if part == "target":
        columns = {name: each for name, each in sums.columns.items() if name != "min_propensity"}
        return _keep_policies(replace(sums, columns=columns), {})
    wanted = named_sources(options.policies or sums.policies, "policy")
    chosen = _chosen(wanted, sums.policies, "policy")
    if missing := [name for name in wanted if name not in chosen]:
        raise InputError(
            f"{sums.name} has no policy {listing(missing)}; it has {listing(sums.policies)}. "
            "Correct --policies, or reduce the rows again."
        )
    return sums if options.policies is None else _keep_policies(sums, chosen)


def _chosen(wanted: dict[str, str], stored: Any, prefix: str) -> dict[str, str]:
    keyed = {key: name for name in stored for key in map(column_key, (f"{prefix}_{name}", name))}
    found = {
        name: keyed.get(column_key(name), keyed.get(column_key(source)))
        for name, source in wanted.items()
    }
    return {name: stored_name for name, stored_name in found.items() if stored_name is not None}


def _check_options(sums: TableSums, part: Part, options: ReadOptions, with_rewards: bool) -> None:
    if with_rewards and part == "log" and not sums.policies:
        raise InputError(f"{sums.name} holds no policies, so it cannot be the log. {_AGAIN}")
    lacking = {
        "--unit": options.unit is not None and sums.bucket is None and part != "labelled",
        f"--reward-cap {options.reward_cap}": with_rewards
        and sums.has_rewards
        and options.reward_cap not in (None, sums.reward_cap),
    }
    for option in filter(lacking.get, lacking):
        raise InputError(
            f"{quoted(sums.name)} was reduced without {option}, which needs the rows. Reduce them "
            "again with that option, or leave it out."
        )
