"""Records become JSON at the edge, and are read back from it.

A record is a frozen dataclass whose fields have the JSON's names. A name that Python reserves ends
in an underscore, as `lambda_` does. A field that holds its default is left out of the JSON, so a
key that later releases add needs a default, and older files then open unchanged.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

Record = TypeVar("Record")


@dataclass(frozen=True)
class Interval:
    """An estimate and its limits. Of a posterior: the median, and the equal-tailed interval."""

    estimate: float
    lower: float
    upper: float


def encode(value: Any) -> Any:
    """Records and arrays as strict JSON has them: plain types, lists, and None for NaN."""
    return _plain(_converter().unstructure(value))


def decode(stored: Any, kind: type[Record]) -> Record:
    """The record that `encode` wrote. None becomes NaN where a field is always a number."""
    return _converter().structure(stored, kind)


@cache
def _converter() -> Any:
    from cattrs import Converter, gen

    def names(kind: Any) -> dict[str, Any]:
        return {field.name: gen.override(rename=field.name.rstrip("_")) for field in fields(kind)}

    converter = Converter()
    converter.register_structure_hook(float, lambda x, _: math.nan if x is None else x)
    converter.register_structure_hook_factory(
        is_dataclass, lambda kind: gen.make_dict_structure_fn(kind, converter, **names(kind))
    )
    converter.register_unstructure_hook_factory(
        is_dataclass,
        lambda kind: gen.make_dict_unstructure_fn(
            kind, converter, _cattrs_omit_if_default=True, **names(kind)
        ),
    )
    return converter


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
