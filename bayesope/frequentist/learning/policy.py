"""A learned policy with the names of its features and actions: apply it, save it, load it."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayesope.columns.header import Header
from bayesope.columns.plan import Plan
from bayesope.frequentist.arguments import documented
from bayesope.frequentist.learning.ascent import BoltzmannPolicy
from bayesope.frequentist.learning.features import Feature, encode, fetch_rows, plan_features
from bayesope.problems import InputError
from bayesope.tables.names import column_key
from bayesope.tables.sources import open_parts

FILE_NAME, FORMAT, FORMAT_VERSION = "policy.json", "bayesope policy", 1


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
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".bayesope-{uuid.uuid4().hex}")
        try:
            draft.write_text(json.dumps(stored, indent=1, allow_nan=False) + "\n", "utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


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
