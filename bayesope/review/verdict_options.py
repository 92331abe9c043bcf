"""What a candidate must show, and on which traffic."""

from dataclasses import dataclass
from typing import Any

from bayesope.options import Options, number, option, switch

check_min_lift = number("a number in the reward's units")


@dataclass(frozen=True, eq=False, kw_only=True)
class VerdictOptions(Options):
    """Verdict"""

    min_lift: float = option(
        0.0,
        "The improvement, in the reward's units, that a candidate must show in order to ship.",
        check_min_lift,
        metavar="X",
        type=float,
    )
    lower_is_better: bool = option(
        False,
        "The reward is a cost. Lifts keep their sign; verdicts and probabilities turn round.",
        switch,
        action="store_true",
    )
    target_shares: Any = option(
        None,
        "A table of stated mixes of intents to review. Without a target, the first stands in.",
        python="Or {intent: share}, or {name: {intent: share}}.",
        metavar="FILE",
    )
