"""Each candidate's probability of the logged action, however the candidate is written down."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import narwhals as nw
import numpy as np

from bayesope.columns.header import Header, named_sources, recognising
from bayesope.columns.plan import ALMOST_ONE, PROBABILITY, SUM_TOLERANCE, Plan, Rule, check_values
from bayesope.columns.read_options import ReadOptions
from bayesope.limits import MAX_CELLS, MAX_POLICIES, check_limit
from bayesope.problems import InputError
from bayesope.tables.names import column_key, listing, quoted
from bayesope.tables.sources import open_one
from bayesope.tables.table import Field

Planner = Callable[[str], None]  # makes the plan give a candidate's probability under that name

POLICY_KEYS = ("action", "position")  # what a policy table is looked up by
_SAMPLE = 2_000  # rows that show which form a column is in; every row is then held to that form
_SEPARATOR = re.compile(r"[\s_:.=\[]")


@dataclass(frozen=True)
class _Log:
    plan: Plan
    header: Header
    action: int | None
    action_is_named: bool

    def logged_action(self) -> nw.Expr:
        assert self.action is not None
        if "action" not in self.plan.fields:
            self.header.give(self.action, "action")
            self.plan.read_filled("action", self.action, "the logged action")
        return nw.col("action")

    def sample(self, columns: list[int]) -> tuple[set[str], np.ndarray, np.ndarray]:
        """On the first rows: the logged actions; the columns as keys, and as numbers."""
        assert self.action is not None
        fields = {f"k{n}": Field(column, "key") for n, column in enumerate([self.action, *columns])}
        fields |= {f"x{n}": Field(column, "number") for n, column in enumerate(columns)}
        table = self.plan.table
        actions, *found = table.fetch(table.select(fields).head(_SAMPLE)).values()
        return set(actions) - {""}, np.array(found[: len(columns)]), np.array(found[len(columns) :])


def plan_policies(plan: Plan, header: Header, options: ReadOptions) -> None:
    named = options.action is not None or options.policy_table is not None
    action = header.require("action", options.action) if named else header.find("action")
    log = _Log(plan, header, action, options.action is not None)
    table = read_policy_table(options)
    wanted = None if options.policies is None else named_sources(options.policies, "policy")
    planners = _in_the_log(log, wanted, other_use=table is not None)
    in_table = {} if table is None else table.header.find_named(wanted, "policy")
    if table is not None and wanted is None and not in_table:
        raise table.header.lacks("policy_<name> column", "policies")
    if twice := [name for name in in_table if column_key(name) in map(column_key, planners)]:
        raise InputError(f"The log and the policy table both give {listing(twice)}. Keep one.")
    plan.policies = tuple(sorted([*planners, *in_table]))
    if missing := [source for name, source in (wanted or {}).items() if name not in plan.policies]:
        raise header.lacks(f"policy column {listing(missing)}", "policies")
    if not plan.policies:
        raise header.lacks("policy_<name> column", "policies")
    check_limit(len(plan.policies), MAX_POLICIES, "policies", "Choose among them with --policies.")
    aliases = {name: f"p{number}" for number, name in enumerate(plan.policies, start=1)}
    for name, planner in planners.items():
        planner(aliases[name])
    if table is not None and in_table:
        log.logged_action()
        join_policy_table(plan, header, options, table, {aliases[n]: in_table[n] for n in in_table})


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
        keyed = {column_key(name): planner for name, planner in planners.items()}
        planners = {n: keyed[column_key(s)] for n, s in wanted.items() if column_key(s) in keyed}
        columns = stated
    if twice := [name for name in columns if name in planners and wanted is None]:
        raise InputError(f"{header.table.name} gives {listing(twice)} in two forms. Keep one.")
    return planners | _single_columns(log, columns, other_use or bool(planners))


def _single_columns(log: _Log, columns: dict[str, int], other_use: bool) -> dict[str, Planner]:
    planners: dict[str, Planner] = {n: partial(_plan_number, log, c) for n, c in columns.items()}
    if log.action is None or not columns:
        return planners
    actions, keys, numbers = log.sample(list(columns.values()))
    chosen = [
        name
        for name, key, number in zip(columns, keys, numbers, strict=True)
        if column_key(log.header.table.columns[columns[name]]).startswith("choice_")
        or _holds_actions(key, number, actions, log.action_is_named)
    ]
    if log.action_is_named and not other_use and actions & {"0", "1"}:
        doubtful = [
            name
            for name, key in zip(columns, keys, strict=True)
            if set(key) <= {"0", "1"} & actions and name not in chosen
        ]
        if doubtful:
            raise InputError(
                f"In {log.header.table.name}, the policies {listing(doubtful)} hold only 0 and 1, "
                "which could be probabilities or chosen actions. For probabilities leave out "
                "--action; for actions name the column choice_<name>."
            )
    return planners | {name: partial(_plan_choice, log, columns[name]) for name in chosen}


def _holds_actions(keys: np.ndarray, numbers: np.ndarray, actions: set[str], named: bool) -> bool:
    probabilities = (numbers >= 0) & (numbers <= ALMOST_ONE)
    if (probabilities | (keys == "")).all() or (probabilities & (numbers % 1 > 0)).any():
        return False
    logged = np.array([key in actions for key in keys])
    return bool(logged[~probabilities].mean() >= 0.5 if named else logged[keys != ""].all())


def _by_action_groups(log: _Log, columns: dict[str, int]) -> dict[str, dict[str, int]]:
    """The columns policy_<name>_<action>, as {name: {action: column}}."""
    stems: dict[str, dict[str, int]] = {}
    for name, column in columns.items():
        for cut in _SEPARATOR.finditer(name, 1):
            action = name[cut.end() :].removesuffix("]" if cut[0] == "[" else "")
            stems.setdefault(name[: cut.start()], {})[_gapless(action.lower())] = column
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
    actions, _, numbers = log.sample(list(group.values()))
    logged = set(map(_gapless, actions))
    if not logged & set(group):
        return {}
    by_action = dict(zip(group, numbers, strict=True))
    for names in (list(group), [action for action in group if action in logged]):
        totals = np.sum([by_action[name] for name in names], axis=0)
        if len(names) >= 2 and np.mean(np.abs(totals - 1) <= SUM_TOLERANCE) > 0.5:
            return {name: group[name] for name in names}
    # Versions are numbered as actions are, but words that match every action are no accident.
    deliberate = log.action_is_named or not any(action.isdigit() for action in logged)
    return group if deliberate and logged <= set(group) else {}


def _gapless(action: str) -> str:
    return re.sub(r"[ _-]+", "_", action)


def _plan_number(log: _Log, column: int, alias: str) -> None:
    wanted = PROBABILITY if log.action is not None else f"{PROBABILITY} (for actions, see --action)"
    log.plan.read_number(alias, log.header.give(column, "policy"), 0, ALMOST_ONE, wanted)


def _plan_choice(log: _Log, column: int, alias: str) -> None:
    actions, (keys,), _ = log.sample([column])
    if len(keys) >= 100 and not actions & set(keys):
        raise InputError(
            f"In {log.plan.table.name}, column {quoted(log.plan.table.columns[column])} chooses "
            f"{listing(sorted(set(keys)))}, but the logged actions are {listing(sorted(actions))}. "
            "Write the actions alike."
        )
    log.header.give(column, "chosen action")
    choice = log.plan.read_filled(f"{alias}_choice", column, "the action that the policy chooses")
    log.plan.derived[alias] = (choice == log.logged_action()).cast(nw.Float64)


def _plan_by_action(log: _Log, group: dict[str, int], alias: str) -> None:
    assert log.action is not None
    plan, logged = log.plan, log.logged_action().str.replace_all(r"[ _-]+", "_")
    parts = {action: f"{alias}_{number}" for number, action in enumerate(group)}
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


def read_policy_table(options: ReadOptions) -> PolicyTable | None:
    if options.policy_table is None:
        if options.position is not None:
            raise InputError("--position is for a policy table. Add --policy-table, or drop it.")
        return None
    names = {role: getattr(options, role) for role in POLICY_KEYS}
    listed = named_sources(options.policies, "policy").values()
    ours = recognising([*(name or role for role, name in names.items()), *listed], ["policy"])
    header = Header(open_one(options.policy_table, "the policy table", options.encoding, ours))
    keys = {}
    for role, name in names.items():
        column = header.find_any(name or role, role)
        if column is not None:
            keys[role] = header.give(column, role)
        elif role == "action" or name is not None:
            raise header.lacks(f"{role} column {quoted(name or role)}", role)
    return PolicyTable(header, keys)


def join_policy_table(
    plan: Plan, header: Header, options: ReadOptions, table: PolicyTable, columns: dict[str, int]
) -> None:
    """`columns` maps our name for a candidate's probability to its column in the table."""
    if "position" in table.keys:
        plan.read("position", header.require("position", options.position), "key")
    found = _read(table, columns)
    _check_distributions(table, columns, found)
    plan.lookup = plan.table.small({alias: values.tolist() for alias, values in found.items()})
    known = "; ".join(f"{key}s {listing(sorted(set(found[key])), 6)}" for key in table.keys)
    wanted = f"keys that are in {table.header.table.name} (it has {known})"
    keys = tuple(plan.fields[key].column for key in table.keys)
    plan.rules.append(Rule(~nw.col(next(iter(columns))).is_null(), keys, wanted, list_all=True))


def _read(table: PolicyTable, columns: dict[str, int]) -> dict[str, np.ndarray]:
    plan = Plan(table.header.table)
    for role, column in table.keys.items():
        plan.read_filled(role, column, f"the {role}")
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
