"""What episodes and pages share: their id, their blank rewards, and one row for each of them."""

from collections.abc import Callable, Sequence

import narwhals as nw

from bayesope.columns.header import Header
from bayesope.columns.plan import SMALLEST_PROPENSITY, Plan, Rule, is_given, read_or_blank
from bayesope.designs.design import DesignFacts, nothing
from bayesope.designs.passes import MASS, Terms, grouped, overall, where
from bayesope.names import SPACES, quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.table import NO_INTEGER, Frame

ID = "decision"
FIRST_LOOK = 100_000  # rows, which show the form of the decisions
FEWEST_SHOWING = 5  # decisions, that show it
_STRAY = 100  # decisions with a copied reward, for each without


def read_id(plan: Plan, column: int, what: str) -> None:
    """As it is typed, since integers group faster."""
    key = plan.read(ID, column, "label")
    is_number = plan.table.select({ID: plan.fields[ID]}).collect_schema()[ID].is_integer()
    if not is_number:
        plan.derived[ID] = key.str.strip_chars(SPACES)
    holds = key != (NO_INTEGER if is_number else "")
    plan.rules.append(Rule(holds, (column,), f"the name of the row's {what}"))
    plan.is_gathered = True


def _read_reward(plan: Plan, header: Header, options: ReadOptions) -> None:
    read_or_blank(plan, "reward", header.require("reward", options.reward))


READERS = {"reward": _read_reward, "predictions": nothing}


def count_blanks_as_zero(plan: Plan) -> None:
    if plan.outcomes:
        zeros = {alias: where(is_given("reward"), nw.col(alias)) for alias in ("r", "excess")}
        plan.weighing.append(lambda rows: rows.with_columns(**zeros))


def add_up_allowances(plan: Plan, facts: DesignFacts) -> None:
    """A bias in each row's weight counts once for each of a decision's rows."""
    if any(any(each.values()) for each in facts.allowances.values()):
        most = {name: nw.col(name) for name in ("bad", "mass", "copies")}
        seen = overall(
            plan, grouped(plan.weighed(), [ID], {"rows": MASS}, most=most), {"rows": nw.col("rows")}
        )
        for each in facts.allowances.values():
            each |= {name: size * seen["rows"] / seen["mass"] for name, size in each.items()}


def look_at_rewards(
    plan: Plan, rows: Frame, options: ReadOptions, what: str, place: nw.Expr
) -> dict[str, float]:
    """Count the forms that the rewards take over a decision's rows, and refuse the ambiguous."""
    reward, given = nw.col("r"), is_given("reward")
    sums = {"size": nw.lit(1.0), "paid": where(reward != 0), "filled": where(given)}
    least = {"low": reward, "first": place, "paid_at": nw.when(reward != 0).then(place)}
    least["filled_at"] = nw.when(given).then(place)
    most = {"high": reward, "last": place, **{x: nw.col(x) for x in ("bad", "mass", "copies")}}
    size, filled = nw.col("size"), nw.col("filled")
    counts = {
        "copied": (size > 1) & (nw.col("paid") > 0) & (nw.col("low") == nw.col("high")),
        "unlike": (size > 1) & (nw.col("low") != nw.col("high")),
        "paid_twice": nw.col("paid") > 1,
        "paid_late": nw.col("paid_at") > nw.col("first"),
        "paid_early": nw.col("paid_at") < nw.col("last"),
        "filled_twice": filled > 1,
        "filled_in_part": (filled > 0) & (filled < size),
        "filled_late": nw.col("filled_at") > nw.col("first"),
        "filled_early": nw.col("filled_at") < nw.col("last"),
    }
    ends = {"least": nw.col("low")}, {"most": nw.col("high")}
    seen = overall(plan, grouped(rows, [ID], sums, least, most), counts, *ends)
    name = f"In {plan.table.name}, {quoted(plan.table.columns[plan.fields['reward'].column])}"
    is_toll = what == "episode" and seen["least"] == seen["most"]  # the same for every step
    if seen["copied"] >= max(FEWEST_SHOWING, _STRAY * seen["unlike"]) and not is_toll:
        raise InputError(
            f"{name} is the same on every row of one {what}, so its one reward seems to be copied "
            f"to each. Rows are added up: keep it on one row of each {what}, and leave the others "
            "empty or 0."
        )
    is_anywhere = seen["filled_twice"] or (seen["filled_late"] and seen["filled_early"])
    if options.proxy and seen["filled_in_part"] and is_anywhere:
        raise InputError(
            f"{name} grades only some rows of one {what}, so its total is unknown. Grade whole "
            f"{what}s: on every row, or once, on the last."
        )
    return seen


def gather(
    plan: Plan,
    options: ReadOptions,
    what: str,
    terms: Callable[[Frame], tuple[Frame, Terms]],
    first: nw.Expr | None = None,
    alike: Sequence[str] = (),
) -> None:
    """Add the stage that sums the outcomes, and the `terms`, over each decision's rows.

    Its labels, groups and unit are those of its `first` row, or of any row that has them. The
    fields that must be `alike` on all of them are checked.
    """
    conditions, plan.conditions = plan.conditions, ()  # whole decisions mature
    alike = [*alike, *["arm"] * ("arm" in plan.fields)]
    proxies = [alias for alias in plan.fields if alias.startswith("proxy")]

    def merged(rows: Frame) -> Frame:
        rows, own = terms(rows)
        kept = [*plan.label_keys, *plan.groups.values(), *plan.carried, "copies", "mass"]
        kept += [x for x in ("unit", "n", "s", "logger_key") if x in plan.fields]
        kept += [*["time"] * bool(plan.period), *(f"z{n + 1}" for n in range(len(plan.scores)))]
        most = {x: nw.col(x) if first is None else nw.when(first).then(nw.col(x)) for x in kept}
        most |= {"bad": nw.col("bad")} | {f"most_{x}": nw.col(x) for x in alike}
        sums = {x: nw.col(x) for x in (*plan.outcomes, *["excess"] * bool(plan.outcomes), *proxies)}
        sums |= {"filled": where(is_given("reward"))} if plan.outcomes else {}
        sums |= {"length": nw.lit(1.0)} if proxies else {}
        return grouped(rows, [ID], {**sums, **own}, {f"least_{x}": nw.col(x) for x in alike}, most)

    names = plan.table.columns
    faults = {
        f"has more than one {quoted(names[plan.fields[x].column])}, which must be the same on all "
        "of its rows": nw.col(f"least_{x}") != nw.col(f"most_{x}")
        for x in alike
    }
    if plan.outcomes and not options.proxy:
        faults["has no reward on any of its rows. Write 0 if it earned nothing"] = (
            nw.col("filled") == 0
        )

    def whole(rows: Frame) -> Frame:
        return merged(rows).filter(*conditions) if conditions else merged(rows)

    def stage(rows: Frame) -> Frame:
        found = {x: nw.col(x) / nw.col("length") for x in proxies}
        if faults:
            found["bad"] = nw.col("bad") + where(
                nw.any_horizontal(*faults.values(), ignore_nulls=True)
            )
        if plan.outcomes:
            found["reward"] = nw.when(nw.col("filled") > 0).then(nw.col("r"))
        if plan.policies:
            found["propensity"] = nw.col("log_propensity").exp().clip(SMALLEST_PROPENSITY, 1.0)
        return whole(rows).with_columns(**found) if found else whole(rows)

    def refuse() -> None:
        for fault, has_it in faults.items():
            found = plan.table.fetch(
                whole(plan.weighed()).filter(has_it).select(ID).sort(ID).head(1)
            )
            for name in found[ID]:
                raise InputError(f"In {plan.table.name}, the {what} {quoted(name)} {fault}.")

    plan.deciding.append(stage)
    plan.faults.append(refuse)
