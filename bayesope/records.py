"""Records become JSON at the edge, and are read back from it.

A record is a frozen dataclass whose fields have the JSON's names. A name that Python reserves ends
in an underscore, as `lambda_` does. A field that holds its default is left out of the JSON, unless
it is marked `always`. A key that a later release adds needs a default, so that older files open.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from functools import cache
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

Record = TypeVar("Record")


@dataclass(frozen=True)
class Interval:
    """An estimate and its limits. Of a posterior: the median, and the equal-tailed interval."""

    estimate: float
    lower: float
    upper: float


def interval(draws: np.ndarray, level: float) -> Interval:
    return Interval(*np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2]).tolist())


def normal_interval(mean: float, variance: float, level: float) -> Interval:
    reach = NormalDist().inv_cdf((1 + level) / 2) * math.sqrt(variance)
    return Interval(float(mean), float(mean - reach), float(mean + reach))


def always(default: Callable[[], Any] = lambda: None) -> Any:
    """A field with a default, which the JSON holds all the same."""
    return field(default_factory=default, metadata={always: True})


def joined(kind: type[Record], *parts: Any, **others: Any) -> Record:
    """A record whose fields come from `others`, or else from the first part that has them."""
    held = {name: each for part in reversed(parts) for name, each in vars(part).items()} | others
    return kind(**{name: held[name] for name in inspect.signature(kind).parameters if name in held})


def encode(value: Any) -> Any:
    """Records and arrays as strict JSON has them: plain types, lists, and None for NaN."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [encode(entry) for entry in value]
    if is_dataclass(value):
        held = ((each, getattr(value, each.name)) for each in fields(value))
        value = {each.name.rstrip("_"): entry for each, entry in held if _is_written(each, entry)}
    if isinstance(value, Mapping):
        return {str(key): encode(entry) for key, entry in value.items()}
    return value


def _is_written(each: Field[Any], entry: Any) -> bool:
    default = each.default if each.default_factory is MISSING else each.default_factory()
    return always in each.metadata or not (entry is default or entry == default)


def decode(stored: Any, kind: type[Record]) -> Record:
    """The record that `encode` wrote. None becomes NaN where a field is always a number."""
    return _converter().structure(stored, kind)


@cache
def _converter() -> Any:
    from cattrs import Converter, gen

    def reader(kind: Any) -> Any:
        keys: Any = {each.name: gen.override(rename=each.name.rstrip("_")) for each in fields(kind)}
        return gen.make_dict_structure_fn(kind, converter, **keys)

    converter = Converter(detailed_validation=False)
    converter.register_structure_hook(float, lambda x, _: math.nan if x is None else x)
    converter.register_structure_hook_factory(is_dataclass, reader)
    return converter


@dataclass(frozen=True, kw_only=True)
class ValueAndLift:
    value: Interval
    lift: Interval  # over the baseline, draw by draw
