"""Limits as users type them: `cost<=+2%` or `cost<=4` for a guardrail, and `2%` for a margin."""

import math
import re
from dataclasses import dataclass
from typing import Any

from bayesope.problems import InputError

_GUARDRAIL = re.compile(r"\s*([^<>≤≥]*[^<>≤≥=\s])\s*(<=?|>=?|≤|≥)([^<>≤≥]+)")
_AMOUNT = re.compile(r"\s*([-+]?)\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*")


@dataclass(frozen=True)
class Limit:
    """How far a candidate may change one column, or the level that it must keep to."""

    column: str
    at_most: bool  # otherwise at least
    change: float
    relative: bool  # the change is a share of the baseline's value
    is_level: bool = False  # `change` is then counted from 0, not from the baseline

    def __str__(self) -> str:
        change = f"{100 * self.change:+g}%" if self.relative else f"{self.change:+g}"
        change = change.removeprefix("+") if self.is_level else change
        return f"{'at most' if self.at_most else 'at least'} {change}"


def amount(text: str) -> tuple[float, bool] | None:
    """A number, and whether it was a percentage."""
    found = _AMOUNT.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if not found or not math.isfinite(number := float(found[1] + found[2])):
        return None
    return number / 100 if found[3] else number, bool(found[3])


def parse_guardrail(text: Any) -> Limit:
    found = _GUARDRAIL.fullmatch(text) if isinstance(text, str) else None
    if not found or not (change := amount(found[3])):
        raise InputError(
            f"--guardrail is {text!r}. Give a column, <= or >=, and a change against the baseline "
            "or a level, as in 'cost<=+2%', 'rating>=-0.5' or 'cost<=4'. In a shell, keep the "
            "quotes."
        )
    size, relative = change
    is_change = relative or not size or found[3].strip()[0] in "+-\N{MINUS SIGN}"
    return Limit(found[1], found[2][0] in "<≤", size, relative, is_level=not is_change)
