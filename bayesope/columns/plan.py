"""What to read from one table, the rules that its values must keep, and which rows break them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import narwhals as nw

from bayesope.columns.survey import Survey
from bayesope.names import HASH_DIGITS, listing, quoted, rows_phrase
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import ROW, Field, Frame, Kind, Table

Part = Literal["log", "target", "labelled"]

LARGEST = 1e100  # so that squares stay finite
ALMOST_ONE = 1 + 1e-6  # a probability of 1 that was rounded in single precision
SMALLEST_PROPENSITY = 1e-30
SUM_TOLERANCE = 0.02  # of probabilities that were rounded for export
PROBABILITY = "a probability from 0 to 1"
_GROUPED_DIGITS = re.compile(r"\d[.,'\s]\d{3}(\D|$)")


@dataclass(frozen=True)
class Request:
    """What is wanted of one table."""

    part: Part | None  # None keeps whatever the table has, as saving does
    options: ReadOptions
    with_rewards: bool = True
    with_labels: bool = True
    with_decisions: bool = False  # a target's own propensities and candidates
    until: float | None = None  # later rows are left out; in seconds since 1970
    with_predictions: bool = False  # predicted values as scores, to compare with the other table
    remembered: frozenset[str] = frozenset()  # options of a stored log, which a target may lack

    @property
    def purposes(self) -> list[str]:
        """Those of the roles that are read."""
        return ["rows", *["rewards"] * self.with_rewards, *["labels"] * self.with_labels]


@dataclass(frozen=True)
class Rule:
    """`holds` is true on every good row. The other fields word the message for a bad one."""

    holds: nw.Expr
    columns: tuple[int, ...]
    wanted: str
    list_all: bool = False  # list the distinct bad values, not only the first
    hint: Callable[[str], str] = lambda value: ""  # a sentence on the first bad value

    @property
    def broken(self) -> nw.Expr:
        return ~self.holds.fill_null(False)


@dataclass
class Plan:
    """Our names for a row's values: m0, m1... (mappers), audited, n (count), s (sample weight),
    unit (its hash), reward, propensity, p1, p2... (candidates' probabilities), predicted,
    v1, v2... (predicted values), k1, k2... (metrics), z1, z2... (scores), time, day, period and
    g0, g1... (other groups)."""

    table: Table
    part: Part = "log"
    fields: dict[str, Field] = field(default_factory=dict)
    derived: dict[str, nw.Expr] = field(default_factory=dict)
    calendar: Frame | None = None  # each day's period
    by_action: dict[str, dict[str, str]] = field(default_factory=dict)  # p1: {action: our name}
    lookup: Frame | None = None  # a policy table, joined on the columns that it shares with ours
    rules: list[Rule] = field(default_factory=list)
    mappers: dict[str, str] = field(default_factory=dict)  # name: our name
    groups: dict[str, str] = field(default_factory=dict)  # role: our name
    conditions: tuple[nw.Expr, ...] = ()  # that a row must meet to be read
    policies: tuple[str, ...] = ()
    action: int | None = None  # the column, even if no policy needs it
    actions_are_numbers: bool = False  # so that 0.20 and 0.2 are one
    metrics: tuple[str, ...] = ()
    per: str | None = None  # one of the metrics
    scores: tuple[str, ...] = ()
    period: str | None = None
    reward_cap: float | None = None
    reward_floor: float | None = None
    remembered: frozenset[str] = frozenset()  # as in the request
    survey: Survey = field(default_factory=lambda: Survey(()))  # of all the table's partitions
    findings: list[Finding] = field(default_factory=list)
    is_whole: bool = True  # false while reducing, when more of the log may lie elsewhere

    @property
    def label_keys(self) -> list[str]:
        return [*self.mappers.values(), *(["audited"] if "audited" in self.fields else [])]

    @property
    def modelled(self) -> frozenset[int]:
        return frozenset(n for n in range(1, len(self.policies) + 1) if f"v{n}" in self.fields)

    def read(self, alias: str, column: int, kind: Kind) -> nw.Expr:
        self.fields[alias] = Field(column, kind)
        return nw.col(alias)

    def read_number(self, alias: str, column: int, low: float, high: float, wanted: str) -> None:
        # NaN is above every number in each engine, so it breaks the rule too.
        number = self.read(alias, column, "number")
        self.rules.append(Rule((number >= low) & (number <= high), (column,), wanted))

    def read_filled(self, alias: str, column: int, wanted: str) -> nw.Expr:
        """As a key, which no row may leave empty."""
        self.rules.append(Rule(self.read(alias, column, "key") != "", (column,), wanted))
        return nw.col(alias)

    def read_action(self, alias: str, column: int, wanted: str) -> nw.Expr:
        key = self.read_filled(alias, column, wanted)
        self.fields[alias] = Field(column, "key", self.actions_are_numbers)
        return key

    def read_mappers(self, columns: Mapping[str, int]) -> None:
        for number, name in enumerate(sorted(columns)):
            self.mappers[name] = f"m{number}"
            self.read(f"m{number}", columns[name], "label")

    def group_by(self, role: str, column: int) -> None:
        """Keep the sums apart for each value of a column."""
        self.read(self.groups.setdefault(role, f"g{len(self.groups)}"), column, "label")

    def rows(self, extra: dict[str, Field] | None = None, *, numbered: bool = False) -> Frame:
        """The rows that count for anything, under our names."""
        frame = self.table.select(self.fields | (extra or {}), numbered=numbered)
        for alias in ("n", "s"):
            if alias in self.fields:
                frame = frame.filter(nw.col(alias).is_null() | (nw.col(alias) != 0))
        if self.lookup is not None:
            keys = [alias for alias in self.lookup.collect_schema() if alias in self.fields]
            frame = frame.join(self.lookup, on=keys, how="left")
        frame = frame.with_columns(**self.derived) if self.derived else frame
        if self.calendar is not None:
            frame = frame.join(self.calendar, on="day", how="left")
        return frame.filter(*self.conditions) if self.conditions else frame

    def factors(self) -> dict[str, nw.Expr]:
        """What the sums multiply. r is the capped reward, w a weight and c a control term.

        d is a candidate's chance of departing from a logged action that was certain. An empty
        score counts as 0: no confidence.
        """
        found = {alias: nw.col(alias) for alias in self.fields if alias in ("n", "s")}
        if "unit" in self.fields:
            found["unit_hash"] = nw.col("unit").cast(nw.Float64) / 16.0**HASH_DIGITS
        if "reward" in self.fields:
            found["r"] = reward = nw.col("reward")
            if (limits := (self.reward_floor, self.reward_cap)) != (None, None):
                found["r"] = reward.clip(*limits)
                found["excess"] = reward - found["r"]
                found["is_capped"] = (found["excess"] != 0).cast(nw.Float64)
            found["size"] = found["r"].abs()
        for alias in (f"z{number}" for number in range(1, len(self.scores) + 1)):
            found[alias] = nw.when(nw.col(alias).is_finite()).then(nw.col(alias)).otherwise(0.0)
        for number in range(1, len(self.policies) + 1):
            found[f"w{number}"] = weight = nw.col(f"p{number}") / nw.col("propensity")
            departs = (1 - nw.col(f"p{number}")).clip(0.0, None)
            found[f"d{number}"] = nw.when(nw.col("propensity") >= 1).then(departs).otherwise(0.0)
            if number in self.modelled:
                found[f"c{number}"] = nw.col(f"v{number}") - weight * nw.col("predicted")
        return found


def check_values(plan: Plan) -> None:
    broken = {f"rule{n}": rule.broken.cast(nw.Float64) for n, rule in enumerate(plan.rules)}
    counts = plan.table.fetch(plan.rows().select(**broken).select(nw.all().sum()))
    for rule, (count,) in zip(plan.rules, counts.values(), strict=True):
        if count > 0:
            raise InputError(_message(plan, rule, count))


def _message(plan: Plan, rule: Rule, count: float) -> str:
    table = plan.table
    shown = {f"shown{n}": Field(column, "text") for n, column in enumerate(rule.columns)}
    bad = plan.rows(shown, numbered=True).filter(rule.broken).select(ROW, *shown)
    first = table.fetch(bad.sort(ROW).head(1))
    row = int(first.pop(ROW)[0])
    values = [str(column[0]) for column in first.values()]
    names = [table.columns[column] for column in rule.columns]
    message = (
        f"In {table.name}, {'column' if len(names) == 1 else 'columns'} {listing(names)} should "
        f"hold {rule.wanted}, which fails on {rows_phrase(count)}. "
        + (f"The first is {table.place(row)}: " if row else "One is ")
        + ", ".join(quoted(value) if value.strip() else "empty or NaN" for value in values[:12])
        + ". "
    )
    if rule.list_all:
        distinct = table.fetch(bad.select(*shown).unique().sort(*shown).head(21))
        keys = [", ".join(key) for key in zip(*distinct.values(), strict=True)]
        more = " and more" if len(keys) > 20 else ""
        return f"{message}Unmatched: {listing(keys[:20], 20)}{more}. Make the two agree."
    if any(_GROUPED_DIGITS.search(value) and not value.startswith("0") for value in values):
        message += "Nothing shows which mark is for thousands, so write numbers without one. "
    return message + rule.hint(values[0]) + "Correct or remove those rows."
