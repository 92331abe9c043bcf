"""The roles that a table's columns can have. A new one is a `Role` and its line in `ROLES`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import narwhals as nw

from bayesope.columns.header import Header, named_sources, no_column, recognising
from bayesope.columns.plan import (
    ALMOST_ONE,
    LARGEST,
    SMALLEST_PROPENSITY,
    Part,
    Plan,
    Request,
    Rule,
)
from bayesope.columns.policies import POLICY_KEYS, plan_policies
from bayesope.columns.survey import Survey
from bayesope.columns.times import read_time
from bayesope.limits import MAX_COVARIATES, MAX_MAPPERS, check_limit
from bayesope.names import NULL_SPELLINGS, Recogniser, column_key, listing, quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError

Purpose = Literal["rows", "rewards", "labels"]

Reader = Callable[[Plan, Header, ReadOptions], None]

DESIGN_ROLES = "arm", "explored", "episode", "step", "slate", "action_group"  # see designs/
LOGGER, SEGMENT = "logger", "segment "  # grouping roles; the second is followed by the column
_EVERY_TABLE: tuple[Part, ...] = ("log", "target", "labelled")
_IF_BLANK = (
    "If a blank means none, write 0, and keep the row. If only some rows were graded, name a "
    "judge's score with --proxy; and if they are turns of a conversation, give --episode. "
)


@dataclass(frozen=True)
class Role:
    """The meaning of one column, which the option of the same name chooses."""

    name: str
    read: Callable[[Plan, int, ReadOptions], None]  # adds the column and its rules to a plan
    required: tuple[Part, ...] = ()  # the tables that must have it
    optional: tuple[Part, ...] = ()
    usual: bool = False  # whether a column called `name` has the role without the option
    purpose: Purpose = "rows"  # a run without rewards, or without labels, skips their roles

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.required + self.optional

    def plan(self, plan: Plan, header: Header, options: ReadOptions) -> None:
        name = getattr(options, self.name, None)
        if name is None and not self.usual:
            return
        required = plan.part in self.required and self.name not in plan.remembered
        column = (header.require if required else header.take)(self.name, name)
        if column is not None:
            self.read(plan, column, options)
            if all(field.column != column for field in plan.fields.values()):
                header.release(column)


@dataclass(frozen=True)
class Family:
    """Columns that are found together, as `<prefix>_<name>` or by the names that options give."""

    name: str
    prefixes: tuple[str, ...]
    plan: Reader
    parts: tuple[Part, ...]  # the tables that they are read from
    purpose: Purpose
    option: str = ""  # the one that lists such columns
    companions: tuple[str, ...] = ()  # single columns that they may use, each with its option


def recogniser(options: ReadOptions) -> Recogniser:
    """Whether a column could have a role under these options."""
    names: list[Any] = [
        options.row_id,
        *options.metrics,
        *(options.segment or ()),
        *(options.scores or ()),
        *(options.proxy or ()),
    ]
    prefixes: list[str] = []
    for role in ROLES:
        if isinstance(role, Role):
            names.append(getattr(options, role.name, None) or (role.usual and role.name))
        else:
            prefixes += role.prefixes
            names += [getattr(options, name) or name for name in role.companions]
            if role.option:
                names += named_sources(getattr(options, role.option), role.prefixes[0]).values()
    return recognising(names, prefixes)


def make_plan(
    header: Header, part: Part, request: Request, survey: Survey, readers: Mapping[str, Reader] = {}
) -> Plan:
    """`readers` stand in for the roles of those names."""
    options = request.options
    plan = Plan(header.table, part, survey=survey, remembered=request.remembered)
    plan.reward_floor, plan.reward_cap = options.reward_floor, options.reward_cap
    plan.is_whole = request.part is not None
    for role in ROLES:
        if role.purpose in request.purposes and part in role.parts:
            readers.get(role.name, role.plan)(plan, header, options)
    if part == "target" and "reward" in plan.fields:
        _plan_metrics(plan, header, options)
    if request.with_decisions and "reward" in plan.fields:
        _plan_decisions(plan, header, options, readers)
    if request.with_predictions:
        _plan_predictions_as_scores(plan, header)
    if not plan.fields and request.with_labels:
        raise lacks_mappers(plan.table.name, plan.table.columns, options)
    if not plan.fields:
        raise header.lacks("reward column", "reward")
    if request.until is not None:  # a bad time stays, to be refused
        plan.conditions = (nw.col("time").is_null() | (nw.col("time") <= request.until),)
    return plan


def _plan_decisions(
    plan: Plan, header: Header, options: ReadOptions, readers: Mapping[str, Reader]
) -> None:
    """A target's logger and, if it has propensities, its candidates."""
    if options.logger and (column := header.take("logger", options.logger)) is not None:
        _read_logger(plan, column, options)
    if "decisions" in readers:
        readers["decisions"](plan, header, options)
        return
    chance = header.find(options.propensity or "propensity")
    if chance is None or not has_candidates(header, options):
        return
    listed = header.find_named(options.policies, "policy") | header.prefixed("choice")
    needed = [plan.table.columns[at] for at in (chance, *listed.values())]
    if _without_gaps(plan, needed) == needed:
        readers.get("propensity", PROPENSITY.plan)(plan, header, options)
        has_action = header.find(options.action or "action") is not None
        without = replace(options, action=None, policy_table=None, position=None)
        readers.get("policies", plan_policies)(plan, header, options if has_action else without)


def has_candidates(header: Header, options: ReadOptions) -> bool:
    """All forms but a column of probabilities need the action too."""
    by_action = header.prefixed("choice") or options.policy_table is not None
    has_action = header.find(options.action or "action") is not None
    by_action = by_action or header.prefixed("policy")
    return bool(header.find_named(options.policies, "policy") or (has_action and by_action))


def _without_gaps(plan: Plan, columns: Sequence[str]) -> list[str]:
    """Those of a target's outcomes that every row fills in."""
    gaps = [name for name in columns if plan.survey.once(_is_ever_empty, name)]
    if gaps:
        plan.findings.append(decisions_unused(f"Its {listing(gaps)} is empty on some rows."))
    return [name for name in columns if name not in gaps]


def _is_ever_empty(survey: Survey, column: str) -> bool:
    return survey.any([column], nw.col("k0").is_in(["", "nan", "na", "null"]))


def decisions_unused(why: str) -> Finding:
    return Finding("decisions_unused", f"Not all of the target's outcomes were used. {why}")


def _claim(header: Header, name: str, role: str) -> int | None:
    """A column that may have a usual role too, as `intent` and `reward` do."""
    column, key = header.find(name), column_key(name)
    usual = any(isinstance(each, Role) and each.usual and each.name == key for each in ROLES)
    if column is not None and not (usual or key.startswith("mapper_")):
        header.give(column, role)
    return column


def _plan_segments(plan: Plan, header: Header, options: ReadOptions) -> None:
    outcomes = {role: getattr(options, role) or role for role in ("action", "reward", "propensity")}
    for name in options.segment or ():
        for role in (role for role, own in outcomes.items() if column_key(own) == column_key(name)):
            raise InputError(
                f"--segment {name} is the {role}, which a candidate would change. Give a column "
                "that is fixed before the decision."
            )
        if (column := _claim(header, name, "segment")) is not None:
            plan.group_by(SEGMENT + name, column)
        elif plan.part == "log":
            raise header.lacks(f"segment column {quoted(name)}", "segment")


def _plan_metrics(plan: Plan, header: Header, options: ReadOptions) -> None:
    held = [n for n in options.metrics if plan.part == "log" or plan.survey.once(is_filled, n)]
    held = held if plan.part == "log" else _without_gaps(plan, held)
    plan.metrics = tuple(sorted(held, key=column_key))
    for number, name in enumerate(plan.metrics, start=1):
        role = options.metrics[name]
        if (column := _claim(header, name, role)) is None:
            raise header.lacks(f"{role} column {quoted(name)}", role)
        if options.per is not None and column_key(name) == column_key(options.per):
            plan.per = name
            plan.read_number(f"k{number}", column, 0, LARGEST, "a denominator of 0 or more")
        else:
            plan.read_number(f"k{number}", column, -LARGEST, LARGEST, "a finite number")


def _plan_scores(plan: Plan, header: Header, options: ReadOptions) -> None:
    for name in sorted(options.scores or (), key=column_key):
        if "scores" not in plan.remembered or header.find(name) is not None:
            _read_score(plan, name, header.require("scores", name))


def _plan_predictions_as_scores(plan: Plan, header: Header) -> None:
    """Those that every row fills in; in the log, of its candidates."""
    columns = [at for _, at in sorted(header.prefixed("predicted_value").items())]
    if plan.part == "log":
        found = (header.find(f"predicted_value_{name}") for name in plan.policies)
        columns = [at for at in found if at is not None]
    checked = {field.column for field in plan.fields.values()}
    for column in columns:
        name = column_key(plan.table.columns[column])
        is_new = len(plan.scores) < MAX_COVARIATES and name not in map(column_key, plan.scores)
        if is_new and (column in checked or not plan.survey.once(_has_gaps, name)):
            _read_score(plan, name, header.give(column, "predicted_value"))


def _has_gaps(survey: Survey, column: str) -> bool:
    return survey.any([column], ~nw.col("x0").is_finite().fill_null(False))


def _read_score(plan: Plan, name: str, column: int) -> None:
    plan.scores += (name,)
    alias = f"z{len(plan.scores)}"
    plan.read_number(alias, column, -(LARGEST**0.5), LARGEST**0.5, "a number, or nothing")
    empty = plan.read(f"{alias}_key", column, "key").is_in(["", *NULL_SPELLINGS])
    plan.rules[-1] = replace(plan.rules[-1], holds=plan.rules[-1].holds | empty)


def _read_logger(plan: Plan, column: int, options: ReadOptions) -> None:
    plan.group_by(LOGGER, column)
    plan.read_filled("logger_key", column, "the name of the row's logger")


def _read_unit(plan: Plan, column: int, options: ReadOptions) -> None:
    holds = ~plan.read("unit", column, "hash").is_null()
    plan.rules.append(Rule(holds, (column,), "the name of the row's unit"))


def _read_sample_weight(plan: Plan, column: int, options: ReadOptions) -> None:
    plan.read_number("s", column, 0, LARGEST**0.2, "a sample weight of 0 or more")


def _read_reward(plan: Plan, column: int, options: ReadOptions) -> None:
    if plan.part == "target" and not plan.survey.once(is_filled, plan.table.columns[column]):
        return
    wanted = "a finite number" + (" (the target may go without it)" * (plan.part == "target"))
    plan.read_number("reward", column, -LARGEST, LARGEST, wanted)
    plan.rules[-1] = replace(plan.rules[-1], hint=lambda value: "" if value.strip() else _IF_BLANK)
    plan.rules += within_range(plan, "reward", options)


def within_range(
    plan: Plan, alias: str, options: ReadOptions, blank: nw.Expr | None = None
) -> list[Rule]:
    if options.reward_range is None:
        return []
    (low, high), reward = options.reward_range, plan.capped(nw.col(alias))
    wanted = f"a reward within --reward-range, {low:g} to {high:g}"
    holds = (reward >= low) & (reward <= high)
    return [Rule(holds if blank is None else holds | blank, (plan.fields[alias].column,), wanted)]


def is_filled(survey: Survey, column: str) -> bool:
    return survey.any([column], ~nw.col("k0").is_in(["", *NULL_SPELLINGS]))


def _read_propensity(plan: Plan, column: int, options: ReadOptions) -> None:
    wanted = "a probability above 0 and at most 1 (not a percentage)"
    plan.read_number("propensity", column, SMALLEST_PROPENSITY, ALMOST_ONE, wanted)
    plan.rules[-1] = replace(plan.rules[-1], hint=_propensity_hint)


def _propensity_hint(value: str) -> str:
    if not value.strip():
        return "If only an exploration bucket has propensities, mark its rows with --explored. "
    return "For the density of a numeric action, give --continuous. " * (value[:1] in "123456789")


def _by_design(plan: Plan, column: int, options: ReadOptions) -> None:
    """Its design reads it."""


def _read_intent(plan: Plan, column: int, options: ReadOptions) -> None:
    plan.read("audited", column, "label")
    if plan.part == "labelled":
        plan.read_filled("audited_key", column, "the row's true intent")


def _read_count(plan: Plan, column: int, options: ReadOptions) -> None:
    count = plan.read("n", column, "whole")
    holds = (count >= 0) & (count <= 1e15) & (count == count.round(0))
    wanted = "a whole number of rows, 0 or more (weights go in --sample-weight)"
    plan.rules.append(Rule(holds, (column,), wanted))


def _plan_mappers(plan: Plan, header: Header, options: ReadOptions) -> None:
    mappers = header.find_named(options.mappers, "mapper")
    check_limit(len(mappers), MAX_MAPPERS, "mappers", "Choose among them with --mappers.")
    # A review of a target's own decisions needs no labels, which is known once both are read.
    needs_labels = options.by_intent or options.mappers or not plan.is_whole
    is_bare = needs_labels and not ("audited" in plan.fields or plan.groups)
    if not mappers and (plan.part == "labelled" or is_bare):
        raise lacks_mappers(plan.table.name, plan.table.columns, options)
    plan.read_mappers({name: header.give(column, "mapper") for name, column in mappers.items()})


def lacks_mappers(table: str, columns: Iterable[str], options: ReadOptions) -> InputError:
    wanted = listing(options.mappers) if options.mappers else "mapper_<name>"
    return no_column(f"mapper column ({wanted})", table, columns, "mappers")


def _plan_predictions(plan: Plan, header: Header, options: ReadOptions) -> None:
    prefix = "fitted_value" if options.estimate_propensity else "predicted_value"
    offered = {column_key(name): at for name, at in header.prefixed(prefix).items()}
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


PROPENSITY = Role("propensity", _read_propensity, ("log",), usual=True, purpose="rewards")
# In the order in which they claim columns: first those that only an option can name, so that no
# prefix or usual name takes theirs.
ROLES: list[Role | Family] = [
    Role("unit", _read_unit, required=("log", "target"), optional=("labelled",)),
    Role("sample_weight", _read_sample_weight, optional=_EVERY_TABLE),
    Role("time", read_time, ("log",), optional=("target",)),
    Role("logger", _read_logger, ("log",), purpose="rewards"),
    *(Role(name, _by_design, ("log",), optional=("target",)) for name in DESIGN_ROLES),
    Family("segments", (), _plan_segments, ("log", "target"), "rows"),
    Family("metrics", (), _plan_metrics, ("log",), "rewards"),
    Family("scores", (), _plan_scores, ("log", "target"), "rows"),
    Role("reward", _read_reward, ("log",), optional=("target",), usual=True, purpose="rewards"),
    PROPENSITY,
    Role("intent", _read_intent, ("labelled",), ("log", "target"), usual=True, purpose="labels"),
    Family("mappers", ("mapper",), _plan_mappers, _EVERY_TABLE, "labels", "mappers"),
    Family(
        "policies",
        ("policy", "choice"),
        plan_policies,
        ("log",),
        "rewards",
        "policies",
        POLICY_KEYS,
    ),
    Family(
        "predictions",
        ("predicted_value",),
        _plan_predictions,
        ("log",),
        "rewards",
        "",
        ("predicted_reward",),
    ),
    Role("count", _read_count, optional=_EVERY_TABLE, usual=True),
]
