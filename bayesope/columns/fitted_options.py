"""Options that ask for columns to be fitted before a table is read."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any

from bayesope.options import Options, names, option, switch


def _columns(given: Any, flag: str) -> tuple[str, ...]:
    return tuple(name for each in names(given, flag) if (name := str(each).strip()))


@dataclass(frozen=True, eq=False, kw_only=True)
class PropensityOptions(Options):
    """No propensities"""

    estimate_propensity: bool = option(
        False,
        "Fit the propensities and a reward model. This assumes no hidden confounder.",
        switch,
        action="store_true",
    )
    features: str | Iterable[str] | None = option(
        None,
        "The columns that the logger chose by. By default, every `feature_<name>`.",
        _columns,
        metavar="A,B",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TextOptions(Options):
    """Raw text"""

    text: str | None = option(
        None, "The text to build mappers for, in every table.", metavar="COLUMN"
    )
    examples: Any = option(
        None, "A small table of that column and the true intent.", metavar="FILE"
    )
    encoder: str | PathLike[str] | None = option(
        None,
        "A sentence encoder for one more mapper: its name on Hugging Face, or its folder.",
        metavar="NAME",
    )
