"""A learned policy with the names of its features and actions: apply it, save it, load it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayesope.columns.header import Header
from bayesope.columns.plan import LARGEST, Plan, check_values
from bayesope.columns.survey import Survey
from bayesope.frequentist.arguments import documented
from bayesope.frequentist.learning.ascent import BoltzmannPolicy
from bayesope.names import column_key, label_key, quoted
from bayesope.problems import InputError
from bayesope.tables.sources import open_parts
from bayesope.tables.text import replacing

MOST_ROWS = 2_000_000
MOST_LEVELS = 1000  # of a categorical feature, and of the action
FILE_NAME, FORMAT, FORMAT_VERSION = "policy.json", "bayesope policy", 1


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


@documented()
@dataclass(frozen=True, eq=False)
class LearnedPolicy:
    """A Boltzmann policy over named columns, as from `bayesope.learn` or `load_policy`.

    actions: The actions' names.
    features: Each context column's name, and how it becomes numbers.
    boltzmann: The policy on those numbers.
    training: A record of how it was learned.
    """

    actions: tuple[str, ...]
    features: tuple[Feature, ...]
    boltzmann: BoltzmannPolicy = field(repr=False)
    training: dict[str, Any] = field(default_factory=dict)

    @documented("(row, action) probabilities, in the order of `actions`.")
    def probabilities(self, contexts: Any, *, encoding: str = "utf-8") -> np.ndarray:
        """Apply the policy.

        contexts: A file or data frame with the feature columns.
        """
        numeric = {feature.name: feature.levels is None for feature in self.features}
        keys, found = set(map(column_key, numeric)), []
        tables = open_parts(contexts, "the contexts", encoding, lambda c: column_key(c) in keys)
        for table in tables:
            plan = Plan(table)
            plan_features(plan, Header(table), numeric)
            values = dict(zip(numeric, fetch_rows(plan).values(), strict=True))
            found.append(self.boltzmann.probabilities(encode(self.features, values)))
        return np.concatenate(found)

    @documented("The (row,) actions and their (row,) propensities, both to be logged.")
    def choose(
        self, contexts: Any, *, seed: int | None = None, encoding: str = "utf-8"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw an action for each context.

        contexts: A file or data frame with the feature columns.
        """
        probabilities = self.probabilities(contexts, encoding=encoding)
        chosen = np.random.default_rng(seed).multinomial(1, probabilities).argmax(1)
        return np.array(self.actions)[chosen], probabilities[np.arange(len(chosen)), chosen]

    @documented("Nothing.")
    def save(self, path: str | PathLike[str]) -> None:
        """Write JSON in one step.

        path: The file to write. Only an earlier policy is ever replaced.
        """
        path = Path(path).expanduser()
        check_replaceable(path)
        stored = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "actions": self.actions,
            "training": self.training,
            "features": [asdict(feature) for feature in self.features],
            "intercept": self.boltzmann.intercept.tolist(),
            "coefficients": self.boltzmann.coefficients.tolist(),
        }
        with replacing(path) as draft:
            draft.write_text(json.dumps(stored, indent=1, allow_nan=False) + "\n", "utf-8")


def check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if json.dumps(FORMAT).encode() in file.read(64):
                return
    raise InputError(
        f"Saving would replace {path}, which is not a bayesope policy. Move it, or save elsewhere."
    )


@documented("The policy, ready to apply.")
def load_policy(path: str | PathLike[str]) -> LearnedPolicy:
    """Open a saved policy.

    path: Its file, or the folder that `bayesope learn` wrote.
    """
    path = Path(path).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path} is missing. Give the folder that `bayesope learn --out` wrote.")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return _from_stored(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or not a bayesope policy ({error!r}). "
            "Restore it from a copy, or learn it again."
        ) from error
    raise InputError(
        f"{path} has format version {stored['format_version']}, newer than this bayesope reads "
        f"({FORMAT_VERSION}). Upgrade bayesope."
    )


def _from_stored(stored: dict[str, Any]) -> LearnedPolicy:
    features = tuple(
        Feature(
            str(entry["name"]),
            float(entry["centre"]),
            float(entry["scale"]),
            None if entry["levels"] is None else tuple(entry["levels"]),
        )
        for entry in stored["features"]
    )
    actions = tuple(stored["actions"])
    parameters = np.array([stored["intercept"], *stored["coefficients"]], float)
    shape = 1 + sum(feature.width for feature in features), len(actions)
    sound = all(np.isfinite(f.centre) and f.scale > 0 for f in features)
    if parameters.shape != shape or not (sound and np.isfinite(parameters).all()):
        raise ValueError("its numbers do not fit its features and actions")
    boltzmann = BoltzmannPolicy(parameters[1:], parameters[0])
    return LearnedPolicy(actions, features, boltzmann, stored["training"])
