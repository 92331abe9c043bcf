"""The options that a generated log may declare, and random sets of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MATURING_DAYS = 7


@dataclass(frozen=True)
class Option:
    keywords: Mapping[str, Any] = field(default_factory=dict)  # none where columns switch it on
    implies: str | None = None
    needs_target: bool = False


# Where two options give the same keyword, the later one stands.
OPTIONS = {
    "intent": Option(needs_target=True),
    "mappers": Option(needs_target=True),
    "segment": Option({"segment": ["country"]}, needs_target=True),
    "second_segment": Option({"segment": ["country", "device"]}, implies="segment"),
    "scores": Option({"scores": ["confidence"]}, needs_target=True),
    "predicted": Option(needs_target=True),
    "time": Option({"time": "time"}),
    "late": Option({"matures": f"{MATURING_DAYS}d"}, implies="time"),
    "loggers": Option({"logger": "version"}),
    "fitted": Option({"estimate_propensity": True, "features": ["taste", "age"]}),
    "units": Option({"unit": "user"}),
    "weights": Option({"sample_weight": "weight"}),
    "ratio": Option({"per": "views"}),
    "guardrail": Option({"guardrail": ["cost<=+30%"]}),  # loose, so that the reward decides
    "decisions": Option(needs_target=True),
    "stored": Option(),
    "arms": Option({"arm": "arm"}),
    "eval_set": Option(),
    "bucket": Option({"explored": "explored"}),
    "action_groups": Option({"action_group": "kind"}),
    "continuous": Option({"continuous": True}),
    "episodes": Option({"episode": "visit", "step": "turn"}),
    "slates": Option({"slate": "visit"}),
    "judges": Option({"proxy": "judge"}),
}
DESIGNS = list(OPTIONS)[list(OPTIONS).index("arms") :]
# A log has at most one of each set.
_EXCLUSIVE = [
    {"intent", "mappers"},
    {"fitted", "arms", "eval_set", "bucket", "action_groups", "continuous"},
    {"fitted", "eval_set", "episodes", "slates"},
    {"fitted", "judges"},
    {"eval_set", "decisions"},
]


def completed(names: Iterable[str]) -> tuple[str, ...]:
    """With the options that these imply, in the order of `OPTIONS`."""
    wanted = {each for name in names for each in (name, OPTIONS[name].implies)}
    return tuple(name for name in OPTIONS if name in wanted)


def draw_options(
    seed: int, count: int, *, given: Sequence[str] = (), without: Sequence[str] = ()
) -> tuple[str, ...]:
    """`count` options, with the `given` and the implied ones among them."""
    chosen = completed(given)
    for name in map(str, np.random.default_rng([seed, count]).permutation(list(OPTIONS))):
        excluded = {each for among in _EXCLUSIVE if among & set(chosen) for each in among}
        allowed = name not in without and name not in excluded
        if allowed and len(larger := completed([*chosen, name])) <= count:
            chosen = larger
    return chosen


def study_options(seed: int, most: int = 7) -> tuple[str, ...]:
    """From one option to `most`, with mappers on every third seed."""
    given = ["mappers"] if seed % 3 == 0 else []
    return draw_options(seed, 1 + seed // 3 % most, given=given, without=["mappers"])


def keywords_of(names: Iterable[str]) -> dict[str, Any]:
    return {
        key: value for name in completed(names) for key, value in OPTIONS[name].keywords.items()
    }
