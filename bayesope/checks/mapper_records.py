"""What the checks of the mappers measure, under the JSON's names."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class MapperCheck:
    """Where it was measured: how far a failure could move a target share, and a policy's value."""

    fired: bool
    share_move: float = math.nan
    value_move: float | None = math.nan


@dataclass(frozen=True, kw_only=True)
class Tested:
    fired: bool
    score: float  # standard errors
    observed: list[float]  # draws of the statistic
    replicated: list[float]  # the same if the assumption held


@dataclass(frozen=True, kw_only=True)
class Pair(Tested):
    mappers: list[str]
    statistic: str
    p_value: float
    intents: list[str]  # on which it shows most


@dataclass(frozen=True, kw_only=True)
class Dependence(MapperCheck):
    pairs: list[Pair]  # the worst first
    copies: list[list[str]]


@dataclass(frozen=True)
class LabelChange:
    intent: str
    label: str
    source_rate: float
    target_rate: float


@dataclass(frozen=True, kw_only=True)
class MapperChange(Tested):
    mapper: str
    source_rate: float  # of its usual labels
    target_rate: float
    changes: list[LabelChange]


@dataclass(frozen=True, kw_only=True)
class Steadiness(MapperCheck):
    limit: float
    mappers: list[MapperChange]


@dataclass(frozen=True, kw_only=True)
class Naming(MapperCheck):
    resembles: dict[str, str]


@dataclass(frozen=True)
class MapperUse:
    mapper: str
    information: float  # the share of the intents' entropy that it removes
    fault: str | None


@dataclass(frozen=True, kw_only=True)
class Usefulness(MapperCheck):
    mappers: list[MapperUse]


@dataclass(frozen=True)
class MapperChecks:
    """None where a check could not be made."""

    dependence: Dependence | None = None
    drift: Steadiness | None = None
    names: Naming | None = None
    mappers: Usefulness | None = None
