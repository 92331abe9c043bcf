"""An A/B test. Each arm is a policy, with the weight 1{its row} / its share of the rows."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from scipy import special

from bayesope.columns.header import Header, named_sources
from bayesope.columns.plan import Plan, Rule
from bayesope.columns.policies import plan_policies
from bayesope.columns.survey import Survey
from bayesope.designs.design import Design, DesignFacts, nothing, with_baseline
from bayesope.designs.passes import overall, totals, where
from bayesope.designs.shares import label_keys, share_stage
from bayesope.limits import MAX_DAYS, MAX_POLICIES, check_limit
from bayesope.names import NULL_SPELLINGS, column_key, label_key, label_text, listing, quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Field, Frame

_TIME_NAME = re.compile(r"day|week|month|(.*_)?(date|datetime|time|timestamp|ts|dt|ds|at)")
_LARGE_COUNT = 10
_FIRST_LOOK = 2_000_000  # rows
_BY_CHANCE = 0.001
_NO_ARM = sorted({"", *NULL_SPELLINGS} - {"none", "nil"})  # those two often name the control


def _spellings(survey: Survey, column: str) -> dict[str, str]:
    """{key: its commonest spelling}"""
    table = survey.tables[0]
    at = Header(table).require("arm", column)
    rows = table.select({"key": Field(at, "key"), "text": Field(at, "text")})
    uses = rows.filter(~nw.col("key").is_in(_NO_ARM)).group_by("key", "text").agg(uses=nw.len())
    found = table.fetch(uses.sort("uses", "text").head(10 * MAX_POLICIES))
    spelt = dict(zip(found["key"].tolist(), map(label_text, found["text"]), strict=True))
    what = f"or more arms in {quoted(column)}"
    check_limit(len(spelt), MAX_POLICIES, what, "Name the column of variants with --arm.")
    return dict(sorted(spelt.items()))


def _read_arm(plan: Plan, header: Header, options: ReadOptions) -> None:
    column = header.require("arm", options.arm)
    is_named = ~plan.read("arm", column, "key").is_in(_NO_ARM)
    plan.rules.append(Rule(is_named, (column,), "the row's arm"))
    plan.carried.append("arm")
    plan.derived["propensity"] = nw.lit(1.0)  # until the shares are known
    plan.untestable = "an arm's propensity is its share of the rows"


def _read_policies(plan: Plan, header: Header, options: ReadOptions) -> None:
    arms = plan.survey.once(_spellings, options.arm)
    if len(arms) < 2 and plan.part == "log":
        raise InputError(
            f"In {plan.table.name}, column {quoted(options.arm)} has only one arm, "
            f"{listing(arms.values())}, so there is nothing to compare. Give the rows of every arm."
        )

    def always(key: str, alias: str) -> None:
        plan.derived[alias] = (nw.col("arm") == key).cast(nw.Float64)

    further = {name: partial(always, key) for key, name in arms.items()}
    wanted = None if options.policies is None else named_sources(options.policies, "policy")
    wanted = with_baseline(wanted, further, options)
    plan_policies(plan, header, replace(options, action=options.arm, policies=wanted), further)


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    if not plan.policies:
        return []
    if "n" in plan.fields and not (plan.is_gathered or options.proxy):
        facts.from_totals = _open_totals(plan)
    arms = plan.survey.once(_spellings, options.arm)
    rows, names = plan.decided(), [f"share{at}" for at in range(len(arms))]
    ways = [nw.col("arm") == key for key in arms]
    with_shares = share_stage(plan, rows, ways, names)
    sizes = _sizes(plan, rows, by_unit=bool(options.split))
    facts.arms = {name: sizes.get(key, 0.0) for key, name in arms.items()}
    if "unit" in plan.fields:
        by_unit = (
            rows.select("unit", "arm")
            .head(_FIRST_LOOK)
            .unique()
            .group_by("unit")
            .agg(arms=nw.len())
        )
        facts.paired = bool(
            plan.table.fetch(by_unit.select(nw.col("arms").mean()))["arms"][0] > 1.5
        )
    if options.split and plan.part == "log":
        facts.split = intended_split(options.split, facts.arms)

    def weighed(rows: Frame) -> Frame:
        share = nw.sum_horizontal(where(x, nw.col(y)) for x, y in zip(ways, names, strict=True))
        weights = {f"w{n}": nw.col(f"w{n}") / nw.col("propensity") for n in plan.numbers}
        departures = {f"d{n}": nw.lit(0.0) for n in plan.numbers}
        return (
            with_shares(rows).with_columns(propensity=share).with_columns(**weights, **departures)
        )

    plan.deciding.append(weighed)
    return next(filter(None, (_moving_split(plan, at) for at in _unnamed_times(plan))), [])


def _sizes(plan: Plan, rows: Frame, by_unit: bool) -> dict[str, float]:
    """What was dealt out to the arms: users may come back more often in one of them."""
    weight = nw.col("mass") / nw.col("copies")
    if by_unit and "unit" in plan.fields:
        rows = (
            rows.with_columns(mass=weight).group_by("arm", "unit").agg(nw.col("mass", "bad").min())
        )
        rows, weight = rows.with_columns(copies=nw.lit(1.0)), nw.col("mass")
    found = totals(plan, rows, ["arm"], {"squares": nw.col("mass") * weight})
    worth = found["mass"].sum() / found["squares"].sum()  # Kish's
    return dict(zip(found["arm"], (worth * found["mass"]).tolist(), strict=True))


def intended_split(given: Any, arms: dict[str, float]) -> dict[str, float]:
    """The checked --split, under the log's names for the arms."""
    shares = {label_key(name): share for name, share in given.items()}
    if shares.keys() != set(map(label_key, arms)):
        raise InputError(
            f"--split names {listing(given)}, but the log's arms are {listing(arms)}. Give a share "
            "for each of those."
        )
    return {name: shares[label_key(name)] / sum(shares.values()) for name in arms}


def is_named_as_time(column: str) -> bool:
    return bool(_TIME_NAME.fullmatch(column_key(column)))


def _unnamed_times(plan: Plan) -> list[int]:
    named = (at for at, name in enumerate(plan.table.columns) if is_named_as_time(name))
    return [] if plan.period else [*named][:3]


def _open_totals(plan: Plan) -> bool:
    """A row of `count` users whose reward is their rate, or their successes, becomes two rows."""
    reward, count = nw.col("r"), nw.col("n")
    dates = {f"date{at}": Field(at, "text") for at in _unnamed_times(plan)}
    rows, is_total = plan.weighed(dates), (count > 1) & (reward != 0) & (reward != 1)
    sums = {"totals": is_total, "fractions": reward != reward.round(0), "over": reward > count}
    sums["all_succeed"] = (count >= _LARGE_COUNT) & (reward == 1)
    seen = overall(plan, rows, sums, {"least": reward}, {"most": reward, "fewest": 0 - count})
    if not (seen["totals"] or (seen["all_succeed"] and -seen["fewest"] >= _LARGE_COUNT)):
        return False
    keys = ["arm", *plan.label_keys, *label_keys(plan), *plan.groups.values(), *dates]
    keys += ["time"] * bool(plan.period)
    is_one_each = totals(plan, rows, keys, {"rows": nw.lit(1)})["rows"].max() == 1
    if not seen["totals"]:
        if is_one_each:
            raise InputError(
                f"In {plan.table.name}, a reward of 1 beside a count may be one success, or a "
                "success for all. Give each row's rate of success; or rows for the rewards 0 and 1 "
                "apart."
            )
        return False
    are_rates = seen["least"] >= 0 and seen["most"] <= 1
    are_successes = seen["least"] >= 0 and not (seen["fractions"] or seen["over"])
    if plan.metrics or not (are_rates or (are_successes and is_one_each)):
        raise InputError(
            f"In {plan.table.name}, rows have a count and a reward other than 0 or 1. A total or a "
            "mean does not show how rewards vary, unless each is 0 or 1. Give a row for each user; "
            "or one for each arm and day, with its successes, --time and no guardrail; or one for "
            "each arm, day and reward of 0 or 1."
        )
    successes = (reward * count).round(0) if are_rates else reward
    outcomes = plan.table.small({"success": [0.0, 1.0]})

    def opened(rows: Frame) -> Frame:
        part = nw.when(nw.col("success") == 1).then(successes).otherwise(count - successes)
        mass = nw.col("mass") * part / count
        rows = rows.join(outcomes, how="cross")
        return rows.with_columns(n=part, copies=part, mass=mass, r=nw.col("success")).filter(
            count > 0
        )

    plan.deciding.append(opened)
    return True


def _moving_split(plan: Plan, column: int) -> list[Finding]:
    """Without --time, a ramp would pass a change in the rewards off as a lift."""
    text, name = nw.col("date"), plan.table.columns[column]
    may_be_a_duration = column_key(name).endswith(("_time", "_at"))
    is_date = text.str.contains(r"^\d+[-/.]\d+[-/.]\d" if may_be_a_duration else "")
    date = nw.when(is_date).then(text.str.slice(0, 10)).otherwise(nw.lit(""))
    date = (
        nw.when(text.str.contains(r"^\d{10}")).then(text.str.slice(0, 5)).otherwise(date)
    )  # epoch
    rows = plan.weighed({"date": Field(column, "text")}).with_columns(date=date)
    if len(plan.table.fetch(rows.select("date").unique().head(MAX_DAYS + 1))["date"]) > MAX_DAYS:
        return []
    keys = ["date", "arm", *["unit"] * ("unit" in plan.fields)]
    if "unit" in plan.fields:
        rows = (
            rows.select(keys)
            .unique()
            .with_columns(mass=nw.lit(1.0), copies=nw.lit(1.0), bad=nw.lit(0.0))
        )
    found = totals(plan, rows, keys[:2]).pivot_table("mass", "date", "arm", fill_value=0).to_numpy()
    expected = np.outer(found.sum(1), found.sum(0)) / found.sum()
    pearson, freedom = (
        ((found - expected) ** 2 / expected).sum(),
        np.prod(np.array(found.shape) - 1),
    )
    if not freedom or expected.mean() < 5 or special.chdtrc(freedom, pearson) > _BY_CHANCE:
        return []
    message = (
        f"The split between the arms changes with {quoted(name)}, so they were measured at unlike "
        f"times. Give --time {name}, which compares them within each period."
    )
    return [Finding("split_changed", message, details={"column": name})]


ARMS = Design(
    kind="arms",
    name="--arm",
    asked=lambda header, options: options.arm,
    columns=lambda options: [options.arm],
    readers={
        "arm": _read_arm,
        "propensity": nothing,
        "policies": _read_policies,
        "decisions": _read_policies,
    },
    prepare=_prepare,
)
