"""The roles that a table's columns can have. A new one is a `Role` and its line in `ROLES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bayesope.columns.header import Header, named_sources, recognising
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import ALMOST_ONE, LARGEST, SMALLEST_PROPENSITY, Part, Plan, Rule
from bayesope.columns.policies import plan_policies, policy_columns
from bayesope.limits import MAX_MAPPERS, check_limit
from bayesope.problems import InputError
from bayesope.tables.files import Recogniser
from bayesope.tables.names import column_key, listing

Purpose = Literal["rows", "rewards", "labels"]

_EVERY_TABLE: tuple[Part, ...] = ("log", "target", "labelled")


@dataclass(frozen=True)
class Role:
    """The meaning of one column, which the option of the same name chooses."""

    name: str
    read: Callable[[Plan, int, ReadOptions], None]  # adds the column and its rules to a plan
    required: tuple[Part, ...] = ()  # the tables that must have it
    optional: tuple[Part, ...] = ()
    usual: bool = False  # whether a column called `name` has the role without the option
    purpose: Purpose = "rows"  # a run without rewards, or without labels, skips their roles

    def named(self, options: ReadOptions) -> str | None:
        return getattr(options, self.name, None)

    def columns(self, options: ReadOptions) -> list[Any]:
        return [self.named(options) or (self.name if self.usual else None)]

    def plan(self, plan: Plan, header: Header, options: ReadOptions) -> None:
        name = self.named(options)
        if plan.part not in self.required + self.optional or (name is None and not self.usual):
            return
        column = (header.require if plan.part in self.required else header.take)(self.name, name)
        if column is not None:
            self.read(plan, column, options)
            if all(field.column != column for field in plan.fields.values()):
                header.release(column)


@dataclass(frozen=True)
class Family:
    """Columns that are found together, as `<prefix>_<name>` or by the names that options give."""

    prefixes: tuple[str, ...]
    columns: Callable[[ReadOptions], list[Any]]
    plan: Callable[[Plan, Header, ReadOptions], None]
    purpose: Purpose


def recogniser(options: ReadOptions, *others: str) -> Recogniser:
    """Whether a column could have a role under these options, or is one of the others."""
    names = [name for role in ROLES for name in role.columns(options)]
    prefixes = [prefix for role in ROLES if isinstance(role, Family) for prefix in role.prefixes]
    return recognising([*names, *others], prefixes)


def make_plan(
    header: Header,
    part: Part,
    options: ReadOptions,
    *,
    with_rewards: bool,
    with_labels: bool,
    groups: Mapping[str, str] | None = None,
) -> Plan:
    """The log must have the columns in `groups`, and the target may."""
    plan = Plan(header.table, part, reward_cap=options.reward_cap)
    for group, name in (groups or {}).items() if part != "labelled" else ():
        if (column := (header.require if part == "log" else header.take)(group, name)) is not None:
            plan.group_by(group, column)
    for role in ROLES:
        if {"rows": True, "rewards": with_rewards, "labels": with_labels}[role.purpose]:
            role.plan(plan, header, options)
    return plan


def _read_unit(plan: Plan, column: int, options: ReadOptions) -> None:
    holds = ~plan.read("unit", column, "hash").is_null()
    plan.rules.append(Rule(holds, (column,), "the name of the row's unit"))


def _read_sample_weight(plan: Plan, column: int, options: ReadOptions) -> None:
    plan.read_number("s", column, 0, LARGEST**0.2, "a sample weight of 0 or more")


def _read_reward(plan: Plan, column: int, options: ReadOptions) -> None:
    if plan.part == "target":
        probe = Plan(plan.table)
        filled = probe.read("value", column, "key") != ""
        if not len(plan.table.fetch(probe.rows().filter(filled).head(1))["value"]):
            return
    wanted = "a finite number" + (" (the target may go without it)" * (plan.part == "target"))
    plan.read_number("reward", column, -LARGEST, LARGEST, wanted)
    if options.reward_range is not None:
        low, high = options.reward_range
        reward = plan.factors()["r"]
        wanted = f"a reward within --reward-range, {low:g} to {high:g}"
        plan.rules.append(Rule((reward >= low) & (reward <= high), (column,), wanted))


def _read_propensity(plan: Plan, column: int, options: ReadOptions) -> None:
    wanted = "a probability above 0 and at most 1 (not a percentage)"
    plan.read_number("propensity", column, SMALLEST_PROPENSITY, ALMOST_ONE, wanted)


def _read_intent(plan: Plan, column: int, options: ReadOptions) -> None:
    plan.read("audited", column, "label")
    if plan.part == "labelled":
        plan.read_filled("audited_key", column, "the row's true intent")


def _read_count(plan: Plan, column: int, options: ReadOptions) -> None:
    count = plan.read("n", column, "whole")
    holds = (count >= 0) & (count <= 1e15) & (count == count.round(0))
    wanted = "a whole number of rows, 0 or more (weights go in --sample-weight)"
    plan.rules.append(Rule(holds, (column,), wanted))


def _mapper_columns(options: ReadOptions) -> list[Any]:
    return list(named_sources(options.mappers, "mapper").values())


def _plan_mappers(plan: Plan, header: Header, options: ReadOptions) -> None:
    mappers = header.find_named(options.mappers, "mapper")
    check_limit(len(mappers), MAX_MAPPERS, "mappers", "Choose among them with --mappers.")
    if not mappers and ("audited" not in plan.fields or plan.part == "labelled"):
        wanted = listing(options.mappers) if options.mappers else "mapper_<name>"
        raise header.lacks(f"mapper column ({wanted})", "mappers")
    plan.read_mappers({name: header.give(column, "mapper") for name, column in mappers.items()})


def _prediction_columns(options: ReadOptions) -> list[Any]:
    return [options.predicted_reward or "predicted_reward"]


def _plan_predictions(plan: Plan, header: Header, options: ReadOptions) -> None:
    if plan.part != "log":
        return
    offered = {column_key(name): at for name, at in header.prefixed("predicted_value").items()}
    values = {
        number: offered[column_key(name)]
        for number, name in enumerate(plan.policies, start=1)
        if column_key(name) in offered
    }
    if not values:
        if options.predicted_reward is not None:
            raise InputError(
                f"{header.table.name} has no predicted_value_<name> column for any candidate. "
                "Add the reward model's average under each, or leave out predicted_reward."
            )
        return
    predicted = header.require("predicted_reward", options.predicted_reward)
    plan.read_number("predicted", predicted, -LARGEST, LARGEST, "a finite number")
    for number, column in values.items():
        header.give(column, "predicted_value")
        plan.read_number(f"v{number}", column, -LARGEST, LARGEST, "a finite number")


# In the order in which they claim columns: first those that only an option can name, so that no
# prefix or usual name takes theirs.
ROLES: list[Role | Family] = [
    Role("unit", _read_unit, required=("log", "target"), optional=("labelled",)),
    Role("sample_weight", _read_sample_weight, optional=_EVERY_TABLE),
    Role("reward", _read_reward, ("log",), optional=("target",), usual=True, purpose="rewards"),
    Role("propensity", _read_propensity, ("log",), usual=True, purpose="rewards"),
    Role("intent", _read_intent, ("labelled",), ("log", "target"), usual=True, purpose="labels"),
    Family(("mapper",), _mapper_columns, _plan_mappers, "labels"),
    Family(("policy", "choice"), policy_columns, plan_policies, "rewards"),
    Family(("predicted_value",), _prediction_columns, _plan_predictions, "rewards"),
    Role("count", _read_count, optional=_EVERY_TABLE, usual=True),
]
