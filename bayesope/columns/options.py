"""How to read the user's tables: the keywords for input, checked once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bayesope.problems import InputError


@dataclass(frozen=True, eq=False)
class ReadOptions:
    """Column names match whatever their case and spacing. None always means the default.

    reward, propensity, predicted_reward, intent, count, action, position
        The column with that role; by default, the column of that name.
    mappers, policies
        Column names, with or without the `mapper_` or `policy_` prefix, as a list or as "a,b";
        by default every column with the prefix. A dictionary maps names to columns,
        callables, scikit-learn classifiers or, for policies, arrays. One array, callable or
        classifier as `policies` is the policy "candidate".
    contexts
        What callables and classifiers are applied to: column names, or an array for the log.
    target_contexts
        The array for the target, where `contexts` is an array.
    policy_table
        A file or frame with the action (and position), then `policy_<name>` probabilities.
    baseline
        The candidate that others are compared with, so that its cross-products are kept.
    reward_range
        (low, high). By default [0, 1] if every reward fits, else the observed range.
    reward_cap
        Rewards above it are cut to it.
    unit
        The column that names the user or session, in both tables.
    sample_weight
        The column with 1 / the chance that the row was exported, in either table or both.
    labelled
        A file or frame with the mappers' labels and `intent`, in any mix of intents.
    intents
        The labels that are intents, as a list or as "a,b". By default, those the mappers share.
    label_map
        Renames labels: {old: new}, {mapper: {old: new}}, or a file or frame of those columns.
    not_run
        The label that says a mapper never saw the row. "" gives empty fields that meaning.
    encoding
        Of text files.
    by_intent
        Keep the log's mappers and labels though there is no target, as a forecast needs.
    """

    reward: str | None = None
    propensity: str | None = None
    mappers: Any = None
    policies: Any = None
    intent: str | None = None
    count: str | None = None
    predicted_reward: str | None = None
    contexts: Any = None
    target_contexts: Any = None
    action: str | None = None
    position: str | None = None
    policy_table: Any = None
    baseline: str | None = None
    reward_range: tuple[float, float] | None = None
    reward_cap: float | None = None
    unit: str | None = None
    sample_weight: str | None = None
    labelled: Any = None
    intents: Any = None
    label_map: Any = None
    not_run: str = "not_run"
    encoding: str = "utf-8"
    by_intent: bool = False

    def __post_init__(self) -> None:
        checked = {
            "mappers": _sources(self.mappers, "mappers"),
            "policies": _sources(self.policies, "policies"),
            "intents": _names(self.intents, "intents"),
            "reward_range": _range(self.reward_range),
            "reward_cap": _cap(self.reward_cap),
            "not_run": "not_run" if self.not_run is None else self.not_run,
            "encoding": _encoding(self.encoding or "utf-8"),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _names(given: Any, option: str) -> tuple[Any, ...] | None:
    if given is None:
        return None
    if isinstance(given, str):
        return tuple(name.strip() for name in given.split(",") if name.strip())
    try:
        return tuple(given)
    except TypeError:
        raise InputError(f"--{option} is {given!r}. Give a list of names.") from None


def _sources(given: Any, option: str) -> tuple[str, ...] | dict[str, Any] | None:
    """Column names, or a dictionary from names to what gives their values."""
    if isinstance(given, Mapping):
        return {str(name): source for name, source in given.items()}
    numeric = getattr(getattr(given, "dtype", None), "kind", "O") in "biuf"
    if option == "policies" and (numeric or callable(given) or hasattr(given, "predict")):
        return {"candidate": given}
    listed = _names(given, option)
    if listed is None or all(isinstance(name, str) for name in listed):
        return listed
    return {
        source if isinstance(source, str) else str(number): source
        for number, source in enumerate(listed, start=1)
    }


def _range(given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    try:
        low, high = (float(limit) for limit in given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"--reward-range is {given!r}. Give two finite numbers, the lower first.")
    return low, high


def _cap(given: Any) -> float | None:
    if given is None:
        return None
    try:
        cap = float(given)
    except (TypeError, ValueError):
        cap = math.nan
    if not math.isfinite(cap):
        raise InputError(f"--reward-cap is {given!r}. Give a finite number.")
    return cap


def _encoding(given: str) -> str:
    try:
        "".encode(given)
    except LookupError:
        raise InputError(
            f"--encoding {given!r} is not known. Common ones are utf-8, cp1252 and utf-16."
        ) from None
    return given
