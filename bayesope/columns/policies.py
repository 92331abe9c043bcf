"""Each candidate's probability of the logged action, however the candidate is written down."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import narwhals as nw
import numpy as np

from bayesope.columns import policy_forms
from bayesope.columns.header import Header, named_sources, recognising
from bayesope.columns.plan import ALMOST_ONE, PROBABILITY, SUM_TOLERANCE, Plan, Rule, check_values
from bayesope.limits import MAX_CELLS, MAX_POLICIES, check_limit
from bayesope.names import as_a_double, column_key, listing, lowered, quoted, tidy
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.sources import open_one

Planner = Callable[[str], None]  # makes the plan give a candidate's probability under that name
Picked = TypeVar("Picked")

POLICY_KEYS = ("action", "position")  # what a policy table is looked up by
FROM_TABLE = "a policy table with the digest"
_SEPARATOR = re.compile(r"[\s_:.=\[]")


@dataclass(frozen=True)
class _Log:
    plan: Plan
    header: Header
    action: int | None
    options: ReadOptions

    def logged_action(self) -> nw.Expr:
        assert self.action is not None
        if "action" not in self.plan.fields:
            name = self.plan.table.columns[self.action]
            self.plan.actions_are_numbers = self.plan.survey.once(policy_forms.are_numbers, name)
            self.header.give(self.action, "action")
            self.plan.read_action("action", self.action, "the logged action")
        return nw.col("action")

    def ask(self, question: Callable[..., Any], column: int, *more: Any) -> Any:
        """One of `policy_forms`, about that column and the logged action."""
        assert self.action is not None
        names = self.plan.table.columns
        return self.plan.survey.once(question, names[column], names[self.action], *more)


def plan_policies(
    plan: Plan, header: Header, options: ReadOptions, further: Mapping[str, Planner] = {}
) -> None:
    """`further` are candidates that no column states, such as the arms of a test."""
    named = options.action is not None or options.policy_table is not None
    action = header.require("action", options.action) if named else header.find("action")
    log, plan.action = _Log(plan, header, action, options), action
    table = read_policy_table(options)
    wanted = None if options.policies is None else named_sources(options.policies, "policy")
    planners = _in_the_log(log, wanted, other_use=table is not None or bool(further))
    planners |= picked(further, wanted)
    in_table = {} if table is None else table.header.find_named(wanted, "policy")
    if table is not None and wanted is None and not in_table:
        raise table.header.lacks("policy_<name> column", "policies")
    if twice := [name for name in in_table if column_key(name) in map(column_key, planners)]:
        raise InputError(f"The log and the policy table both give {listing(twice)}. Keep one.")
    plan.policies = tuple(sorted([*planners, *in_table]))
    missing = [source for name, source in (wanted or {}).items() if name not in plan.policies]
    if missing and not (plan.part == "target" and plan.policies):  # which may lack some
        raise header.lacks(f"policy column {listing(missing)}", "policies")
    if not plan.policies:
        raise header.lacks("policy_<name> column", "policies")
    check_limit(len(plan.policies), MAX_POLICIES, "policies", "Choose among them with --policies.")
    aliases = {name: f"p{number}" for number, name in enumerate(plan.policies, start=1)}
    for name, planner in planners.items():
        planner(aliases[name])
    choices = [field for alias, field in plan.fields.items() if alias.endswith("_choice")]
    if choices:
        columns = (plan.table.columns[field.column] for field in (plan.fields["action"], *choices))
        plan.findings += plan.survey.once(policy_forms.gap_like_actions, *columns)
    if table is not None and in_table:
        log.logged_action()
        join_policy_table(plan, header, options, table, {aliases[n]: in_table[n] for n in in_table})


def picked(offered: Mapping[str, Picked], wanted: Mapping[str, str] | None) -> dict[str, Picked]:
    """Those that --policies names, under the names that it gives them."""
    if wanted is None:
        return dict(offered)
    keyed = {column_key(name): each for name, each in offered.items()}
    return {n: keyed[column_key(s)] for n, s in wanted.items() if column_key(s) in keyed}


def _in_the_log(log: _Log, wanted: dict[str, str] | None, other_use: bool) -> dict[str, Planner]:
    header = log.header
    columns = header.prefixed("policy")
    stated = header.find_named(wanted or {}, "policy")
    planners: dict[str, Planner] = {}
    if log.action is not None:
        free = {name: column for name, column in columns.items() if column not in stated.values()}
        for name, group in _by_action_groups(log, free).items():
            planners[name] = partial(_plan_by_action, log, group)
            columns = {n: column for n, column in columns.items() if column not in group.values()}
        for name, column in header.prefixed("choice").items():
            planners[name] = partial(_plan_choice, log, column)
    if wanted is not None:
        planners, columns = picked(planners, wanted), stated
    if twice := [name for name in columns if name in planners and wanted is None]:
        raise InputError(f"{header.table.name} gives {listing(twice)} in two forms. Keep one.")
    return planners | _single_columns(log, columns, other_use or bool(planners))


def _single_columns(log: _Log, columns: dict[str, int], other_use: bool) -> dict[str, Planner]:
    planners: dict[str, Planner] = {n: partial(_plan_number, log, c) for n, c in columns.items()}
    if log.action is None or not columns:
        return planners
    named = log.options.action is not None
    chosen = [
        name
        for name, column in columns.items()
        if column_key(log.header.table.columns[column]).startswith("choice_")
        or log.ask(policy_forms.holds_actions, column, named)
    ]
    if named and not other_use:
        rest = [name for name in columns if name not in chosen]
        doubtful = [name for name in rest if log.ask(policy_forms.could_be_either, columns[name])]
        if doubtful:
            raise InputError(
                f"In {log.header.table.name}, the policies {listing(doubtful)} hold only 0 and 1, "
                "which could be probabilities or chosen actions. For probabilities leave out "
                "--action; for actions name the column choice_<name>."
            )
    return planners | {name: partial(_plan_choice, log, columns[name]) for name in chosen}


def _by_action_groups(log: _Log, columns: dict[str, int]) -> dict[str, dict[str, int]]:
    """The columns policy_<name>_<action>, as {name: {action: column}}."""
    stems: dict[str, dict[str, int]] = {}
    for name, column in columns.items():
        for cut in _SEPARATOR.finditer(name, 1):
            action = name[cut.end() :].removesuffix("]" if cut[0] == "[" else "")
            stems.setdefault(name[: cut.start()], {})[policy_forms.gapless(lowered(action))] = (
                column
            )
    groups: dict[str, dict[str, int]] = {}
    taken: set[int] = set()
    for stem in sorted(stems, key=len, reverse=True):
        group = {action: column for action, column in stems[stem].items() if column not in taken}
        if len(group) >= 2 and (group := _one_policy(log, group)):
            groups[stem] = group
            taken |= set(group.values())
    return groups


def _one_policy(log: _Log, group: dict[str, int]) -> dict[str, int]:
    """Those of the columns that are one policy's probabilities, not separate candidates."""
    assert log.action is not None
    names, options = log.plan.table.columns, log.options
    weighting = options.propensity or "propensity", options.count or "count", options.sample_weight
    actions = log.plan.survey.once(
        policy_forms.one_policy,
        tuple((action, names[column]) for action, column in sorted(group.items())),
        names[log.action],
        options.action is not None,
        tuple(name for name in weighting if name and log.header.find(name) is not None),
    )
    return {action: group[action] for action in actions}


def _plan_number(log: _Log, column: int, alias: str) -> None:
    wanted = PROBABILITY if log.action is not None else f"{PROBABILITY} (for actions, see --action)"
    log.plan.read_number(alias, log.header.give(column, "policy"), 0, ALMOST_ONE, wanted)


def _plan_choice(log: _Log, column: int, alias: str) -> None:
    if log.plan.is_whole and not log.options.action_group:
        log.ask(policy_forms.check_choices, column, log.plan.survey.tables[0].name)
    log.header.give(column, "chosen action")
    logged = log.logged_action()
    choice = log.plan.read_action(f"{alias}_choice", column, "the action that the policy chooses")
    log.plan.derived[alias] = (choice == logged).cast(nw.Float64)


def _plan_by_action(log: _Log, group: dict[str, int], alias: str) -> None:
    assert log.action is not None
    plan, logged = log.plan, log.logged_action().str.replace_all(policy_forms.GAPS, "_")
    if plan.actions_are_numbers:
        group = {as_a_double(tidy(action)): column for action, column in group.items()}
    parts = plan.by_action[alias] = {action: f"{alias}_{n}" for n, action in enumerate(group)}
    for action, column in group.items():
        log.header.give(column, "policy, by action")
        plan.read_number(parts[action], column, 0, ALMOST_ONE, PROBABILITY)
    wanted = f"an action that has a policy column ({listing(group)})"
    plan.rules.append(Rule(logged.is_in(list(group)), (log.action,), wanted, list_all=True))
    near_one = (nw.sum_horizontal(*parts.values()) - 1).abs() <= SUM_TOLERANCE
    wanted = "one policy's probabilities, summing to 1 (name separate policies in --policies)"
    plan.rules.append(Rule(near_one, tuple(group.values()), wanted))
    plan.derived[alias] = nw.sum_horizontal(
        nw.when(logged == action).then(nw.col(part)).otherwise(0.0)
        for action, part in parts.items()
    )


@dataclass(frozen=True)
class PolicyTable:
    header: Header
    keys: dict[str, int]  # "action" and perhaps "position": the column
    group: int | None = None  # the column of --action-group


def read_policy_table(options: ReadOptions) -> PolicyTable | None:
    if options.policy_table is None:
        if options.position is not None:
            raise InputError("--position is for a policy table. Add --policy-table, or drop it.")
        return None
    names = {role: getattr(options, role) for role in POLICY_KEYS}
    listed = named_sources(options.policies, "policy").values()
    named = [*(name or role for role, name in names.items()), *listed, options.action_group]
    ours = recognising(named, ["policy"])
    header = Header(open_one(options.policy_table, "the policy table", options.encoding, ours))
    keys, group = {}, header.find(options.action_group) if options.action_group else None
    for role, name in names.items():
        column = header.find_any(name or role, role)
        column = group if column is None and role == "action" else column
        if column is not None:
            keys[role] = header.give(column, role)
        elif role == "action" or name is not None:
            raise header.lacks(f"{role} column {quoted(name or role)}", role)
    return PolicyTable(header, keys, group)


def policy_sources(options: ReadOptions) -> dict[str, str]:
    """For each candidate that the options give: its column, or a digest of its probabilities."""
    sources = named_sources(options.policies, "policy")
    if options.policy_table is not None and (table := read_policy_table(options)):
        for name, column in table.header.find_named(sources or None, "policy").items():
            found = _read(table, {"p": column}).values()
            rows = repr(sorted(zip(*(values.tolist() for values in found), strict=True)))
            sources[name] = f"{FROM_TABLE} {hashlib.sha256(rows.encode()).hexdigest()[:12]}"
    return sources


def join_policy_table(
    plan: Plan, header: Header, options: ReadOptions, table: PolicyTable, columns: dict[str, int]
) -> None:
    """`columns` maps our name for a candidate's probability to its column in the table."""
    if "position" in table.keys:
        plan.read("position", header.require("position", options.position), "key")
    found = _read(table, columns, plan.actions_are_numbers)
    _check_distributions(table, columns, found)
    plan.listed = found
    plan.lookup = plan.table.small(
        {alias: found[alias].tolist() for alias in (*table.keys, *columns)}
    )
    if options.action_group:  # of a catalogue, it may list only what the candidates choose
        plan.derived |= {alias: nw.col(alias).fill_null(0.0) for alias in columns}
        return
    known = "; ".join(f"{key}s {listing(sorted(set(found[key])), 6)}" for key in table.keys)
    wanted = f"keys that are in {table.header.table.name} (it has {known})"
    keys = tuple(plan.fields[key].column for key in table.keys)
    plan.rules.append(Rule(~nw.col(next(iter(columns))).is_null(), keys, wanted, list_all=True))


def _read(
    table: PolicyTable, columns: dict[str, int], are_numbers: bool = False
) -> dict[str, np.ndarray]:
    plan = Plan(table.header.table, actions_are_numbers=are_numbers)
    for role, column in table.keys.items():
        (plan.read_action if role == "action" else plan.read_filled)(role, column, f"the {role}")
    if table.group is not None:
        plan.read_filled("action_group", table.group, "the action's group")
    for alias, column in columns.items():
        plan.read_number(alias, column, 0, ALMOST_ONE, PROBABILITY)
    check_values(plan)
    found = plan.table.fetch(plan.rows().head(MAX_CELLS + 1))
    if not len(found["action"]):
        raise InputError(f"There are no rows in {plan.table.name}. Give one for each action.")
    what, remedy = "or more rows in the policy table", "Join it to the log beforehand."
    check_limit(len(found["action"]), MAX_CELLS, what, remedy)
    return found


def _check_distributions(
    table: PolicyTable, columns: dict[str, int], found: dict[str, np.ndarray]
) -> None:
    name = table.header.table.name
    keys = Counter(zip(*(found[key] for key in table.keys), strict=True))
    if repeated := [", ".join(key) for key, count in keys.items() if count > 1]:
        raise InputError(
            f"In {name}, the keys {listing(repeated)} are on more than one row. Keep one row for "
            "each, or name the column that tells them apart with --position."
        )
    slots, slot = np.unique(found.get("position", [""] * len(keys)), return_inverse=True)
    for alias, column in columns.items():
        totals = np.bincount(slot, found[alias])
        worst = np.abs(totals - 1).argmax()
        if abs(totals[worst] - 1) > SUM_TOLERANCE:
            where = f" at position {quoted(slots[worst])}" if "position" in found else ""
            raise InputError(
                f"In {name}, column {quoted(table.header.table.columns[column])} sums to "
                f"{totals[worst]:.4g}{where}. List every action, with probabilities that sum to 1."
            )
