"""The options that say how a table's rows became decisions. designs/ reads by them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bayesope.limits import MAX_PROXIES, check_limit
from bayesope.names import column_key, label_key
from bayesope.options.declaration import Options, names, number, option, switch
from bayesope.options.verdict import amount
from bayesope.problems import InputError

_ROUNDING = 0.0101  # as in 0.33, 0.33 and 0.33


class Split(dict[str, float]):
    """Each arm's intended share. Unlike other dictionaries, a flag can hold it."""


def _split(given: Any, flag: str) -> Split:
    if isinstance(given, Mapping):
        pairs = [(str(arm), str(share)) for arm, share in given.items()]
    else:
        pairs = [str(each).rpartition("=")[::2] for each in names(given, flag)]
    shares = {arm.strip(): (amount(text) or [0.0])[0] for arm, text in pairs}
    if len(set(map(label_key, shares))) < max(len(pairs), 2) or "" in shares:
        raise InputError(f"{flag} is {given!r}. Give each arm once, as in control=0.9,new=0.1.")
    if min(shares.values()) <= 0:
        raise InputError(f"{flag} is {given!r}. Give each arm a share above 0, such as 0.1 or 10%.")
    if abs((total := sum(shares.values())) - 1) > _ROUNDING:
        raise InputError(f"The shares of {flag} sum to {total:g}. Give shares that sum to 1.")
    return Split(shares)


def _proxies(given: Any, flag: str) -> tuple[str, ...]:
    distinct = {column_key(name): str(name) for name in names(given, flag)}
    check_limit(len(distinct), MAX_PROXIES, "proxies", f"Name fewer with {flag}.")
    return tuple(distinct[key] for key in sorted(distinct))


@dataclass(frozen=True, eq=False, kw_only=True)
class ArmOptions(Options):
    """If you have an A/B test or a canary"""

    arm: str | None = option(
        None, "Each row's arm. Every arm is a policy, and needs no propensity.", metavar="COLUMN"
    )
    split: str | Mapping[str, float] | None = option(
        None,
        "The intended split. If the arms' sizes do not fit it, there is no verdict.",
        _split,
        metavar="A=0.9,B=0.1",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class BucketOptions(Options):
    """If only a bucket of the traffic was randomised"""

    explored: str | None = option(
        None,
        "True on rows that were sent to explore. The others took the running policy's action.",
        metavar="COLUMN",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class JudgeOptions(Options):
    """If you have an LLM judge's scores, and a few grades"""

    proxy: str | Iterable[str] | None = option(
        None,
        "Scores on every row, where the reward is blank unless graded. In an eval set, `judge` "
        "reads each `judge_<name>`.",
        _proxies,
        metavar="A,B",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ActionOptions(Options):
    """If you have conversations, slates, a large catalogue or numeric actions"""

    episode: str | None = option(
        None,
        "The conversation of which a row is one step. The value is its total reward.",
        metavar="COLUMN",
    )
    step: str | None = option(None, "The step's number, from 0 or from 1.", metavar="COLUMN")
    slate: str | None = option(
        None,
        "The page of which a row is one slot. The value is its total reward.",
        metavar="COLUMN",
    )
    action_group: str | None = option(
        None, "The action's category, to weigh by in place of the item.", metavar="COLUMN"
    )
    continuous: bool = option(
        False,
        "The action and each `choice_<name>` are numbers, and the propensity is a density.",
        switch,
        action="store_true",
    )
    bandwidth: float | None = option(
        None,
        "How far from a choice an action may lie and count. By default, from the data.",
        number("a positive number in the action's units", lambda x: 0 < x < math.inf),
        metavar="X",
        type=float,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignOptions(ArmOptions, JudgeOptions, BucketOptions, ActionOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        for given, needed, what in (
            ("bandwidth", "continuous", "as the action is then a number"),
            ("episode", "step", "the column that numbers each episode's rows"),
            ("step", "episode", "the column that names each row's episode"),
        ):
            if getattr(self, given) is not None and not getattr(self, needed):
                raise InputError(f"--{given} needs --{needed}, {what}. Give both.")
