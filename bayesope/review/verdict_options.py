"""What a candidate must show, and on which traffic."""

import argparse
from dataclasses import dataclass
from typing import Any

from bayesope.columns.guardrails import amount
from bayesope.options import Options, number, option, switch

_WANTED = "a number in the reward's units, or a percentage of the baseline such as 2%"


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
