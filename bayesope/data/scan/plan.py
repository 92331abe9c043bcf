"""What to read from one table, and the rules that its values must keep."""

from dataclasses import dataclass, field
from typing import Literal

import narwhals as nw

from bayesope.data.engines.table import Field, Frame, Kind, Table

Part = Literal["log", "target", "labelled"]

LARGEST = 1e100  # so that squares stay finite
ALMOST_ONE = 1 + 1e-6  # a probability of 1 that was rounded in single precision
SMALLEST_PROPENSITY = 1e-30
SUM_TOLERANCE = 0.02  # of probabilities that were rounded for export
PROBABILITY = "a probability from 0 to 1"


@dataclass(frozen=True)
class Rule:
    """`holds` is true on every good row. The other fields word the message for a bad one."""

    holds: nw.Expr
    columns: tuple[int, ...]
    wanted: str
    list_all: bool = False  # list the distinct bad values, not only the first


@dataclass
class Plan:
    """Our names for a row's values: m0, m1... (mappers), audited, n (count), s (sample weight),
    unit (its hash), reward, propensity, p1, p2... (candidates' probabilities), predicted and
    v1, v2... (predicted values)."""

    table: Table
    fields: dict[str, Field] = field(default_factory=dict)
    derived: dict[str, nw.Expr] = field(default_factory=dict)
    lookup: Frame | None = None  # a policy table, joined on the columns that it shares with ours
    rules: list[Rule] = field(default_factory=list)
    mappers: dict[str, str] = field(default_factory=dict)  # name: our name
    policies: tuple[str, ...] = ()
    reward_cap: float | None = None

    @property
    def label_keys(self) -> list[str]:
        return [*self.mappers.values(), *(["audited"] if "audited" in self.fields else [])]

    @property
    def modelled(self) -> set[int]:
        return {n for n in range(1, len(self.policies) + 1) if f"v{n}" in self.fields}

    def read(self, alias: str, column: int, kind: Kind) -> nw.Expr:
        self.fields[alias] = Field(column, kind)
        return nw.col(alias)

    def read_number(self, alias: str, column: int, low: float, high: float, wanted: str) -> None:
        # NaN is above every number in each engine, so it breaks the rule too.
        number = self.read(alias, column, "number")
        self.rules.append(Rule((number >= low) & (number <= high), (column,), wanted))

    def rows(self, extra: dict[str, Field] | None = None, *, numbered: bool = False) -> Frame:
        """The rows that count for anything, under our names."""
        frame = self.table.select(self.fields | (extra or {}), numbered=numbered)
        for alias in ("n", "s"):
            if alias in self.fields:
                frame = frame.filter(nw.col(alias).is_null() | (nw.col(alias) != 0))
        if self.lookup is not None:
            keys = [alias for alias in self.lookup.collect_schema() if alias in self.fields]
            frame = frame.join(self.lookup, on=keys, how="left")
        return frame.with_columns(**self.derived) if self.derived else frame

    def factors(self) -> dict[str, nw.Expr]:
        """The factors of the sums, under the names that `sums` gives them."""
        found: dict[str, nw.Expr] = {
            alias: nw.col(alias) for alias in ("n", "s") if alias in self.fields
        }
        if "reward" in self.fields:
            reward, cap = nw.col("reward"), self.reward_cap
            found["r"] = reward if cap is None else reward.clip(None, cap)
        for number in range(1, len(self.policies) + 1):
            found[f"w{number}"] = weight = nw.col(f"p{number}") / nw.col("propensity")
            if number in self.modelled:
                found[f"v{number}"] = nw.col(f"v{number}")
                found[f"c{number}"] = nw.col(f"v{number}") - weight * nw.col("predicted")
        return found
