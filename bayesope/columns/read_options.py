"""How to read the user's tables. Column names match whatever their case and spacing."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from bayesope.options import Options, names, option
from bayesope.problems import InputError

TableLike: TypeAlias = Any  # a path, a frame of any engine, or a list or folder of partitions
Names: TypeAlias = str | Iterable[str]  # a list, or "a,b"
Sources: TypeAlias = Any  # names, or {name: a column, a callable, a classifier or an array}


def _column(meaning: str) -> Any:
    return option(None, meaning, metavar="COLUMN")


def _sources(given: Any, flag: str) -> tuple[str, ...] | dict[str, Any]:
    """Column names, or a dictionary from names to what gives their values."""
    if isinstance(given, Mapping):
        return {str(name): source for name, source in given.items()}
    listed = names(given, flag)
    if all(isinstance(name, str) for name in listed):
        return listed
    return {
        source if isinstance(source, str) else str(number): source
        for number, source in enumerate(listed, start=1)
    }


def _policies(given: Any, flag: str) -> tuple[str, ...] | dict[str, Any]:
    numeric = getattr(getattr(given, "dtype", None), "kind", "O") in "biuf"
    records = isinstance(given, list) and bool(given) and isinstance(given[0], Mapping)
    alone = numeric or records or callable(given) or hasattr(given, "predict")
    return {"candidate": given} if alone else _sources(given, flag)


def _range(given: Any, flag: str) -> tuple[float, float]:
    try:
        low, high = (float(limit) for limit in given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{flag} is {given!r}. Give two finite numbers, the lower first.")
    return low, high


def _cap(given: Any, flag: str) -> float:
    try:
        cap = float(given)
    except (TypeError, ValueError):
        cap = math.nan
    if not math.isfinite(cap):
        raise InputError(f"{flag} is {given!r}. Give a finite number.")
    return cap


def _encoding(given: str | None, flag: str) -> str:
    try:
        "".encode(given := given or "utf-8")
    except LookupError:
        raise InputError(
            f"{flag} {given!r} is not known. Common ones are utf-8, cp1252 and utf-16."
        ) from None
    return given


@dataclass(frozen=True, eq=False, kw_only=True)
class RowOptions(Options):
    """Rows"""

    count: str | None = _column("How many identical rows a row stands for. By default, `count`.")
    unit: str | None = _column("The user or session, whose rows are not independent.")
    sample_weight: str | None = _column("1 / the chance that a row was exported.")
    encoding: str = option("utf-8", "The encoding of text files.", _encoding, metavar="NAME")


@dataclass(frozen=True, eq=False, kw_only=True)
class MapperOptions(Options):
    """Mappers"""

    mappers: Sources = option(
        None,
        "The mappers' columns. By default, every `mapper_<name>`.",
        _sources,
        python="A dictionary maps names to columns, callables or scikit-learn classifiers.",
        metavar="A,B",
    )
    intent: str | None = _column("The true intent, on audited rows. By default, `intent`.")


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelOptions(Options):
    """Labels"""

    labelled: TableLike = option(
        None, "A table of the mappers' labels and the true intent, in any mix.", metavar="FILE"
    )
    intents: Any = option(
        None,
        "The labels that are intents. By default, those that the mappers share.",
        names,
        metavar="A,B",
    )
    label_map: Any = option(
        None,
        "A table that renames labels.",
        python="Or {old: new}, or {mapper: {old: new}}.",
        metavar="FILE",
    )
    not_run: str = option(
        "not_run",
        'The label that says a mapper never saw the row; "" gives empty fields that meaning.',
        lambda given, flag: "not_run" if given is None else given,
        metavar="LABEL",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class RewardOptions(Options):
    """Rewards"""

    reward: str | None = _column("The reward seen. By default, `reward`.")
    propensity: str | None = _column("The logged action's probability. By default, `propensity`.")
    action: str | None = _column("The logged action. By default, `action`.")
    reward_range: tuple[float, float] | None = option(
        None,
        "The least and greatest possible reward. By default, as observed.",
        _range,
        metavar=("LOW", "HIGH"),
        nargs=2,
        type=float,
    )
    reward_cap: float | None = option(
        None, "Larger rewards are cut to this.", _cap, metavar="X", type=float
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class PolicyOptions(Options):
    """Candidates"""

    policies: Sources = option(
        None,
        "The candidates' columns. By default, every `policy_<name>`.",
        _policies,
        python="A dictionary maps names to columns, arrays, callables or scikit-learn classifiers. "
        'One of the last three alone is the policy "candidate".',
        metavar="A,B",
    )
    baseline: str | None = option(
        None, "The candidate to compare with, in place of the logging policy.", metavar="NAME"
    )
    policy_table: TableLike = option(
        None, "A table of the action (and position), then `policy_<name>`.", metavar="FILE"
    )
    position: str | None = _column("The slot, for policies by position. By default, `position`.")
    predicted_reward: str | None = _column(
        "A reward model's value at the logged action. By default, `predicted_reward`."
    )
    contexts: Any = option(
        None, "What callables and classifiers are applied to: column names, or the log's array."
    )
    target_contexts: Any = option(None, "The target's array, where `contexts` is an array.")


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadOptions(RowOptions, LabelOptions, MapperOptions, PolicyOptions, RewardOptions):
    """All that reading a table takes."""

    target_shares: Any = option(None, "Any stated mixes, which are read in the same encoding.")
    by_intent: bool = option(False, "Keep the labels with no target, as a forecast needs.")
