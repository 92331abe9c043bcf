"""A table's context columns, and how a learned policy turns them into numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesope.columns.header import Header
from bayesope.columns.plan import LARGEST, Plan, check_values
from bayesope.columns.survey import Survey
from bayesope.problems import InputError
from bayesope.tables.names import column_key, label_key, quoted

MOST_ROWS = 2_000_000
MOST_LEVELS = 1000  # of a categorical feature, and of the action


@dataclass(frozen=True)
class Feature:
    """A number, standardised; or, with `levels`, one indicator for each."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    levels: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @classmethod
    def fit(cls, name: str, values: np.ndarray, count: np.ndarray) -> "Feature":
        if values.dtype.kind == "f":
            centre = np.average(values, weights=count)
            spread = np.sqrt(np.average((values - centre) ** 2, weights=count))
            return cls(name, float(centre), float(spread) if np.ptp(values) else 1.0)
        levels = sorted(set(map(label_key, set(values))))
        if len(levels) > MOST_LEVELS:
            raise InputError(
                f"The feature {quoted(name)} has {len(levels):,} different values, over the limit "
                f"of {MOST_LEVELS:,}. Group them, or leave it out of --features."
            )
        return cls(name, levels=tuple(levels))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """(row, width). A level that training never saw has no indicator."""
        if self.levels is None:
            return ((values - self.centre) / self.scale)[:, None]
        return level_numbers(values, self.levels)[:, None] == np.arange(self.width)


def level_numbers(values: np.ndarray, keys: Sequence[str]) -> np.ndarray:
    """Each label's place among the keys, whatever its case and spacing; -1 if it has none."""
    places = {key: place for place, key in enumerate(keys)}
    found = {value: places.get(label_key(value), -1) for value in set(values)}
    return np.fromiter(map(found.__getitem__, values), int, len(values))


def encode(features: Sequence[Feature], values: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack([feature.encode(values[feature.name]) for feature in features], dtype=float)


def find_feature(header: Header, name: str) -> int:
    column = header.find(name)
    if column is None:
        raise header.lacks(f"feature column {quoted(name)}", "features")
    return column


def is_numeric(survey: Survey, column: str) -> bool:
    """Whether most of its filled values are numbers. A mapper's labels never count as such."""
    return not column_key(column).startswith("mapper_") and survey.mostly_numbers(column)


def plan_features(plan: Plan, header: Header, numeric: Mapping[str, bool]) -> None:
    """Read them as x0, x1..."""
    for number, (name, is_number) in enumerate(numeric.items()):
        column = header.give(find_feature(header, name), "feature")
        if is_number:
            wanted = "a finite number, as a numeric feature must"
            plan.read_number(f"x{number}", column, -LARGEST, LARGEST, wanted)
        else:
            plan.read(f"x{number}", column, "text")


def fetch_rows(plan: Plan, room: int = MOST_ROWS) -> dict[str, np.ndarray]:
    """Every row in memory, under the plan's names, once it keeps the plan's rules."""
    if plan.rules:
        check_values(plan)
    found = plan.table.fetch(plan.rows().head(room + 1))
    if len(next(iter(found.values()))) > room:
        raise InputError(
            f"{plan.table.name} passes the limit of {MOST_ROWS:,} rows that a learned policy "
            "holds in memory. Give a sample, or a part at a time."
        )
    return found
