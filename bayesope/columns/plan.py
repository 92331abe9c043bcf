"""What to read from one table, the rules that its values must keep, and which rows break them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NoReturn

import narwhals as nw
import numpy as np

from bayesope.columns.survey import Survey
from bayesope.names import HASH_DIGITS, NULL_SPELLINGS, listing, quoted, rows_phrase
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import ROW, Field, Frame, Kind, Table

Part = Literal["log", "target", "labelled"]
Stage = Callable[[Frame], Frame]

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


@dataclass(eq=False)
class Plan:
    """Our names for a row's values: m0, m1... (mappers), audited, n (count), s (sample weight),
    unit (its hash), reward, propensity, p1, p2... (candidates' probabilities), predicted,
    v1, v2... (predicted values), k1, k2... (metrics), z1, z2... (scores), time, day, period and
    g_0, g_1... (other groups). `weighed` and `decisions` add the factors that are summed."""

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
    listed: dict[str, np.ndarray] = field(default_factory=dict)  # the policy table's columns
    # What a design adds (see designs/):
    weighing: list[Stage] = field(default_factory=list)  # that rewrite each row's factors
    deciding: list[Stage] = field(default_factory=list)  # and then lead to a row for each decision
    carried: list[str] = field(default_factory=list)  # further fields of a whole decision
    faults: list[Callable[[], None]] = field(default_factory=list)  # that raise for a bad decision
    is_gathered: bool = False  # a decision has several rows
    own_rewards: bool = False  # the stages give y1, y2... and y1k1...
    graded: bool = False  # and g0, u0, e0, g1...
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of r, k1..., if known
    untestable: str = ""  # why the propensities cannot be tested
    _built: dict[object, Frame] = field(default_factory=dict, repr=False)

    @property
    def label_keys(self) -> list[str]:
        return [*self.mappers.values(), *(["audited"] if "audited" in self.fields else [])]

    @property
    def numbers(self) -> range:
        """Of the candidates."""
        return range(1, len(self.policies) + 1)

    @property
    def outcomes(self) -> list[str]:
        """The reward and the metrics, as factors."""
        metrics = [f"k{number}" for number in range(1, len(self.metrics) + 1)]
        return ["r", *metrics] if "reward" in self.fields else []

    @property
    def modelled(self) -> frozenset[int]:
        return frozenset(n for n in self.numbers if f"v{n}" in self.fields)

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
        self.read(self.groups.setdefault(role, f"g_{len(self.groups)}"), column, "label")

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

    def capped(self, reward: nw.Expr) -> nw.Expr:
        limits = self.reward_floor, self.reward_cap
        return reward if limits == (None, None) else reward.clip(*limits)

    def weighed(self, extra: dict[str, Field] | None = None) -> Frame:
        """The rows with their factors, and with `bad`, which is 1 where a rule is broken."""
        return self._staged(self.weighing, extra)

    def decided(self, extra: dict[str, Field] | None = None) -> Frame:
        """A row for each decision, by the stages so far."""
        return self._staged([*self.weighing, *self.deciding], extra)

    def decisions(self) -> Frame:
        """With all that the sums multiply."""
        return self._staged([*self.weighing, *self.deciding, self._finished], None)

    def _staged(self, stages: Sequence[Stage], extra: dict[str, Field] | None) -> Frame:
        """Queries are kept, since building a long one costs as much as running it on few rows."""
        reads = *(self.fields | (extra or {})).items(), *self.derived, len(self.conditions)
        if (key := (reads, len(self.rules), *stages)) not in self._built:
            earlier = self._staged(stages[:-1], extra) if stages else self.rows(extra)
            self._built[key] = (stages[-1] if stages else self._with_factors)(earlier)
        return self._built[key]

    def _with_factors(self, rows: Frame) -> Frame:
        """r is the capped reward, w a weight, and d a candidate's chance of departing from a
        logged action that was certain. An empty score counts as 0: no confidence.
        """
        copies, weight = (nw.col(each) if each in self.fields else nw.lit(1.0) for each in "ns")
        found = {"bad": nw.lit(0.0), "copies": copies, "mass": copies * weight}
        if self.rules:
            holds = _all([rule.holds for rule in self.rules])
            found["bad"] = nw.when(holds).then(found["bad"]).otherwise(nw.lit(1.0))
        if "reward" in self.fields:
            found["r"] = self.capped(nw.col("reward"))
            found["excess"] = nw.col("reward") - found["r"]
        for alias in (f"z{number}" for number in range(1, len(self.scores) + 1)):
            found[alias] = nw.when(nw.col(alias).is_finite()).then(nw.col(alias)).otherwise(0.0)
        for number in self.numbers:
            found[f"w{number}"] = nw.col(f"p{number}") / nw.col("propensity")
            departs = (1 - nw.col(f"p{number}")).clip(0.0, None)
            found[f"d{number}"] = nw.when(nw.col("propensity") >= 1).then(departs).otherwise(0.0)
        return rows.with_columns(**found)

    def _finished(self, rows: Frame) -> Frame:
        """c is a control term, and size the size of w r."""
        found = {}
        if "unit" in self.fields:
            found["unit_hash"] = nw.col("unit").cast(nw.Float64) / 16.0**HASH_DIGITS
        for alias in self.outcomes:
            ends = map(nw.lit, self.ranges[alias]) if alias in self.ranges else [nw.col(alias)] * 2
            found |= dict(zip((f"min_{alias}", f"max_{alias}"), ends, strict=True))
        if self.outcomes:
            reward = nw.col("r").clip(*self.ranges["r"]) if self.ranges else nw.col("r")
            found |= {"size0": reward.abs(), "is_capped": (nw.col("excess") != 0).cast(nw.Float64)}
        for number in self.numbers:
            weight, is_own = nw.col(f"w{number}"), self.own_rewards and not self.graded
            found[f"size{number}"] = (nw.col(f"y{number}") if is_own else weight * reward).abs()
            if number in self.modelled:
                found[f"c{number}"] = nw.col(f"v{number}") - weight * nw.col("predicted")
        return rows.with_columns(**found) if found else rows


def _all(conditions: Sequence[nw.Expr]) -> nw.Expr:
    """As a balanced tree, since engines recurse through a chain, and statistics have thousands."""
    half = len(conditions) // 2
    return _all(conditions[:half]) & _all(conditions[half:]) if half else conditions[0]


def read_or_blank(plan: Plan, alias: str, column: int) -> None:
    """A number. `is_given` tells the rows that have it."""
    plan.read_number(alias, column, -LARGEST, LARGEST, "a finite number, or nothing")
    blank = nw.col(alias).is_null() | nw.col(alias).is_nan()
    if not plan.table.holds_numbers(column):
        blank = plan.read(f"{alias}_key", column, "key").is_in(["", *NULL_SPELLINGS])
    plan.rules[-1] = replace(plan.rules[-1], holds=plan.rules[-1].holds | blank)


def is_given(alias: str) -> nw.Expr:
    return nw.col(alias).is_finite().fill_null(False)


def check_values(plan: Plan) -> None:
    broken = {f"rule{n}": rule.broken.cast(nw.Float64) for n, rule in enumerate(plan.rules)}
    counts = plan.table.fetch(plan.rows().select(**broken).select(nw.all().sum()))
    for rule, (count,) in zip(plan.rules, counts.values(), strict=True):
        if count > 0:
            raise InputError(_message(plan, rule, count))


def refuse_bad_rows(plan: Plan) -> NoReturn:
    """After a pass that found some."""
    check_values(plan)
    for fault in plan.faults:
        fault()
    raise InputError(f"{plan.table.name} changed while it was being read. Try again.")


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
