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
