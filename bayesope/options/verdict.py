"""What a candidate must show: a margin such as `2%`, and guardrails such as `cost<=+2%`."""

import argparse
import math
import re
from dataclasses import dataclass
from typing import Any

from bayesope.options.declaration import Options, number, option, switch
from bayesope.problems import InputError

_GUARDRAIL = re.compile(r"\s*([^<>≤≥]*[^<>≤≥=\s])\s*(<=?|>=?|≤|≥)([^<>≤≥]+)")
_AMOUNT = re.compile(r"\s*([-+]?)\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*")
_WANTED = "a number in the reward's units, or a percentage of the baseline such as 2%"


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


def check_min_lift(given: Any, flag: str) -> float | str:
    """A number, or the text of a percentage."""
    if isinstance(given, str) and (found := amount(given)):
        return given.strip() if found[1] else found[0]
    return number(_WANTED)(given, flag)


def margin_of(min_lift: float | str) -> dict[str, Any]:
    """As fields of the criteria."""
    share = found[0] if isinstance(min_lift, str) and (found := amount(min_lift)) else None
    return {"min_lift": float(min_lift) if share is None else share, "relative_min_lift": share}


@dataclass(frozen=True, eq=False, kw_only=True)
class VerdictOptions(Options):
    """Verdict"""

    min_lift: float | str = option(
        0.0,
        "The improvement that a candidate must show in order to ship: in the reward's units, or "
        "as a percentage of the baseline's value, such as 2%.",
        check_min_lift,
        metavar="X",
    )
    lower_is_better: bool = option(
        False,
        "The reward is a cost. Lifts keep their sign; verdicts and probabilities turn round.",
        switch,
        action="store_true",
    )
    sequential: bool = option(
        False,
        "Widen the intervals so that a verdict may be read every day, as the log grows.",
        switch,
        action="store_true",
    )
    simultaneous: bool | None = option(
        None,
        "By default verdicts allow for the number of candidates. On, the intervals do too; off, "
        "neither does.",
        switch,
        action=argparse.BooleanOptionalAction,
    )
    target_shares: Any = option(
        None,
        "A table of stated mixes of intents to review. Without a target, the first stands in.",
        python="Or {intent: share}, or {name: {intent: share}}.",
        metavar="FILE",
    )
