"""An exploration bucket: a share e of the rows is random, and the rest take the running action.

A random row, whose action had the chance b in the bucket, has the propensity e b. If a candidate is
the running policy, its action is known on every row, and is valued on the other rows alone, whose
propensity is 1 - e. That is multiple importance sampling with a partition (Veach and Guibas, 1995).
"""

import narwhals as nw

from bayesope.columns.header import Header
from bayesope.columns.plan import ALMOST_ONE, SMALLEST_PROPENSITY, Plan, Rule
from bayesope.columns.policies import plan_policies
from bayesope.columns.roles import has_candidates
from bayesope.designs.design import Design, DesignFacts
from bayesope.designs.passes import MASS, overall, totals, where
from bayesope.designs.shares import share_stage
from bayesope.names import quoted
from bayesope.options.declaration import no_effect
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Field, Frame

_YES = ["1", "true", "t", "yes", "y", "explore"]
_NO = ["0", "false", "f", "no", "n", "exploit", ""]
_EXPLORED = nw.col("explored").is_in(_YES)
_NEVER = 1 / SMALLEST_PROPENSITY  # the propensity of a row that counts for no candidate


def _read_explored(plan: Plan, header: Header, options: ReadOptions) -> None:
    column = header.require("explored", options.explored)
    is_truth = plan.read("explored", column, "key").is_in(_YES + _NO)
    plan.rules.append(Rule(is_truth, (column,), "true or false"))


def _read_propensity(plan: Plan, header: Header, options: ReadOptions) -> None:
    """Without the column, the bucket's actions are taken as equally likely."""
    find = header.take if options.propensity is None else header.require
    if (column := find("propensity", options.propensity)) is None:
        plan.derived["propensity"] = nw.lit(1.0)
        return
    chance = plan.read("chance", column, "number")
    is_chance = ((chance >= SMALLEST_PROPENSITY) & (chance <= ALMOST_ONE)).fill_null(False)
    wanted = "a probability above 0 and at most 1 on every explored row"
    plan.rules.append(Rule(is_chance | ~_EXPLORED, (column,), wanted))
    plan.derived["propensity"] = nw.when(is_chance).then(chance).otherwise(1.0)


def _read_decisions(plan: Plan, header: Header, options: ReadOptions) -> None:
    if has_candidates(header, options):
        _read_propensity(plan, header, options)
        plan_policies(plan, header, options)


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    if not plan.policies:
        return []
    chance, rows = nw.col("propensity"), plan.weighed()
    sums = {"explored": where(_EXPLORED, MASS), "inverse": where(_EXPLORED, MASS / chance)}
    sums["rows"] = where(_EXPLORED, nw.col("copies"))
    usual = {f"p{n}": nw.when(~_EXPLORED).then(nw.col(f"p{n}")) for n in plan.numbers}
    most = {"within": where(_EXPLORED, chance), "without": where(~_EXPLORED, chance)}
    seen = overall(plan, rows, sums, usual | {"least": nw.when(_EXPLORED).then(chance)}, most)
    facts.explored_rows, share = seen["rows"], seen["explored"] / seen["mass"]
    if not share:
        raise InputError(
            f"In {plan.table.name}, column {quoted(options.explored)} is true on no row. Name the "
            "column that marks the randomised rows with --explored."
        )
    actions = _actions_explored(plan)
    if "chance" not in plan.fields:
        if not actions:
            raise Header(plan.table).lacks("propensity or action column", "action")
        chance = nw.lit(1 / actions)
    elif (
        seen["least"] < 0.99 * seen["without"] <= seen["within"]
        and 0.9 * (1 - share) < seen["without"] < 1
    ):
        # The running action has one propensity, however it came to be taken.
        return [no_effect(["explored"], "the propensities allow for the bucket already")]
    elif (
        seen["within"] < 2 * share
        and seen["inverse"] / seen["explored"] > max(actions, 2) / share**0.5
    ):
        chance = chance / share  # they hold the bucket's share already
    running = next((nw.col(x) for x in usual if seen[x] >= 1), None)
    with_share = share_stage(plan, rows, [_EXPLORED], ["bucket_share"])

    def weighed(rows: Frame) -> Frame:
        bucket = nw.col("bucket_share")
        inside, outside = bucket * chance, nw.lit(_NEVER)
        if running is not None:
            inside, outside = nw.when(running >= 1).then(_NEVER).otherwise(inside), 1 - bucket
        rows = with_share(rows)
        rows = rows.with_columns(propensity=nw.when(_EXPLORED).then(inside).otherwise(outside))
        counts = nw.col("propensity") < _NEVER
        weights = {
            f"w{n}": where(counts, nw.col(f"p{n}") / nw.col("propensity")) for n in plan.numbers
        }
        return rows.with_columns(**weights, **{f"d{n}": nw.lit(0.0) for n in plan.numbers})

    plan.weighing.append(weighed)
    return []


def _actions_explored(plan: Plan) -> int:
    if plan.action is None:
        return 0
    rows = plan.weighed({"taken": Field(plan.action, "key")}).filter(_EXPLORED)
    return len(totals(plan, rows, ["taken"]))


BUCKET = Design(
    kind="bucket",
    name="--explored",
    asked=lambda header, options: options.explored,
    columns=lambda options: [options.explored],
    readers={
        "explored": _read_explored,
        "propensity": _read_propensity,
        "decisions": _read_decisions,
    },
    prepare=_prepare,
)
