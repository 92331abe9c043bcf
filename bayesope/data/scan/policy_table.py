"""Policies that ignore the context: a probability for each action, perhaps by position."""

from collections import Counter
from dataclasses import dataclass

import narwhals as nw
import numpy as np

from bayesope.data.engines.sources import open_one
from bayesope.data.limits import MAX_CELLS, check_limit
from bayesope.data.names import listing, quoted
from bayesope.data.options import ReadOptions
from bayesope.data.scan.bad_values import check_values
from bayesope.data.scan.header import Header, recogniser
from bayesope.data.scan.plan import ALMOST_ONE, PROBABILITY, SUM_TOLERANCE, Plan, Rule
from bayesope.problems import InputError


@dataclass(frozen=True)
class PolicyTable:
    header: Header
    keys: dict[str, int]  # "action" and perhaps "position": the column

    def choose(self, wanted: dict[str, str] | None) -> dict[str, int]:
        """The columns of the wanted policies that this table has, by name."""
        if wanted is None:
            if not (every := self.header.prefixed("policy")):
                raise self.header.lacks("policy_<name> column", "policies")
            return every
        found = {
            name: self.header.find_any(source, f"policy_{source}")
            for name, source in wanted.items()
        }
        return {name: column for name, column in found.items() if column is not None}


def read_policy_table(options: ReadOptions) -> PolicyTable | None:
    if options.policy_table is None:
        if options.position is not None:
            raise InputError("--position is for a policy table. Add --policy-table, or drop it.")
        return None
    source = options.policy_table
    header = Header(open_one(source, "the policy table", options.encoding, recogniser(options)))
    keys = {}
    for role, name in (("action", options.action), ("position", options.position)):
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
        plan.rules.append(Rule(plan.read(role, column, "key") != "", (column,), f"the {role}"))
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
