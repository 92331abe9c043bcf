"""Give a table's columns their roles."""

import narwhals as nw

from bayesope.columns.header import Header, named_sources
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import ALMOST_ONE, LARGEST, SMALLEST_PROPENSITY, Part, Plan, Rule
from bayesope.columns.policies import plan_policies
from bayesope.limits import MAX_MAPPERS, check_limit
from bayesope.problems import InputError
from bayesope.tables.names import column_key, listing


def make_plan(
    header: Header, part: Part, options: ReadOptions, *, with_rewards: bool, with_labels: bool
) -> Plan:
    """Named columns get their roles first, so that no prefix or usual name claims them."""
    plan = Plan(header.table, reward_cap=options.reward_cap)
    _plan_evidence(plan, header, part, options)
    if with_rewards and part != "labelled":
        _plan_reward(plan, header, part, options)
    if with_rewards and part == "log":
        propensity = header.require("propensity", options.propensity)
        wanted = "a probability above 0 and at most 1 (not a percentage)"
        plan.read_number("propensity", propensity, SMALLEST_PROPENSITY, ALMOST_ONE, wanted)
    if with_labels:
        _plan_labels(plan, header, part, options)
    if with_rewards and part == "log":
        plan_policies(plan, header, options)
        _plan_predictions(plan, header, options)
    _plan_count(plan, header, options)
    return plan


def _plan_evidence(plan: Plan, header: Header, part: Part, options: ReadOptions) -> None:
    if options.unit is not None and (part != "labelled" or header.find(options.unit) is not None):
        column = header.require("unit", options.unit)
        holds = ~plan.read("unit", column, "hash").is_null()
        plan.rules.append(Rule(holds, (column,), "the name of the row's unit"))
    if options.sample_weight is not None:
        weight = header.take("sample_weight", options.sample_weight)
        if weight is not None:
            plan.read_number("s", weight, 0, LARGEST**0.2, "a sample weight of 0 or more")


def _plan_count(plan: Plan, header: Header, options: ReadOptions) -> None:
    column = header.take("count", options.count)
    if column is not None:
        count = plan.read("n", column, "whole")
        holds = (count >= 0) & (count <= 1e15) & (count == count.round(0))
        wanted = "a whole number of rows, 0 or more (weights go in --sample-weight)"
        plan.rules.append(Rule(holds, (column,), wanted))


def _plan_reward(plan: Plan, header: Header, part: Part, options: ReadOptions) -> None:
    column = (header.require if part == "log" else header.take)("reward", options.reward)
    if column is None:
        return
    if part == "target" and _is_empty(header, column):
        header.release(column)
        return
    wanted = "a finite number" + (" (the target may go without it)" if part == "target" else "")
    plan.read_number("reward", column, -LARGEST, LARGEST, wanted)
    if options.reward_range is not None:
        low, high = options.reward_range
        reward = plan.factors()["r"]
        wanted = f"a reward within --reward-range, {low:g} to {high:g}"
        plan.rules.append(Rule((reward >= low) & (reward <= high), (column,), wanted))


def _is_empty(header: Header, column: int) -> bool:
    probe = Plan(header.table)
    filled = probe.read("value", column, "key") != ""
    return not len(header.table.fetch(probe.rows().filter(filled).head(1))["value"])


def _plan_labels(plan: Plan, header: Header, part: Part, options: ReadOptions) -> None:
    audited = (header.require if part == "labelled" else header.take)("intent", options.intent)
    mappers = find_mappers(header, options)
    check_limit(len(mappers), MAX_MAPPERS, "mappers", "Choose among them with --mappers.")
    if not mappers and (audited is None or part == "labelled"):
        wanted = listing(options.mappers) if options.mappers else "mapper_<name>"
        raise header.lacks(f"mapper column ({wanted})", "mappers")
    for number, name in enumerate(sorted(mappers)):
        plan.mappers[name] = f"m{number}"
        plan.read(f"m{number}", header.give(mappers[name], "mapper"), "label")
    if audited is None:
        return
    plan.read("audited", audited, "label")
    if part == "labelled":
        holds = plan.read("audited_key", audited, "key") != nw.lit("")
        plan.rules.append(Rule(holds, (audited,), "the row's true intent"))


def find_mappers(header: Header, options: ReadOptions) -> dict[str, int]:
    """Those of the wanted mappers that this table has."""
    if options.mappers is None:
        return header.prefixed("mapper")
    named = named_sources(options.mappers, "mapper")
    found = {name: header.find_any(column, f"mapper_{column}") for name, column in named.items()}
    return {name: column for name, column in found.items() if column is not None}


def _plan_predictions(plan: Plan, header: Header, options: ReadOptions) -> None:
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
