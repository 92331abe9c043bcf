"""A backtest as records. Their fields are the JSON's keys."""

from dataclasses import dataclass, field

from bayesope.records import Interval


@dataclass(frozen=True)
class Trial:
    """One prediction, against what the period's own rows then showed."""

    predicted: Interval
    observed: Interval
    expected: Interval  # where the observed estimate should fall, its own noise included
    hit: bool


@dataclass(frozen=True)
class Rivalled(Trial):
    ignoring_shift: Trial  # the plain mean of the earlier rows


@dataclass(frozen=True)
class PolicyTrial(Rivalled):
    """Of the value."""

    lift: Rivalled | None = None  # None for the baseline


@dataclass(frozen=True)
class PeriodTrial:
    period: str
    rows: float
    logging_policy: PolicyTrial | None  # None where another logger took over
    policies: dict[str, PolicyTrial]


@dataclass(frozen=True)
class Tally:
    trials: int
    hits: int
    error: float  # root mean square, of the predicted estimate against the observed
    noise: float  # the part of that which the observed estimates' own noise would give
    width: float  # of the predicted intervals, on average


@dataclass(frozen=True)
class Comparison:
    review: Tally
    ignoring_shift: Tally


@dataclass(frozen=True)
class Backtest:
    periods: list[PeriodTrial]
    coverage: float  # of the values: the running policy's and every candidate's
    values: Comparison
    lifts: Comparison | None
    skipped: list[str]  # periods with too few rows in or before them
    uses_mappers: bool
    guardrails: dict[str, Comparison] = field(default_factory=dict)  # of their lifts, by column
