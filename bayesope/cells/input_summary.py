"""What a reduction says of its tables, under the JSON's names."""

from dataclasses import dataclass, field

from bayesope.designs.design import DesignFacts


@dataclass(frozen=True)
class Input:
    """One table, in however many partitions."""

    name: str
    fingerprint: str
    rows: int
    effective_rows: float  # independent rows of equal weight that would be worth as much
    units: int | None  # an estimate, within about 6%; None without a unit column


@dataclass(frozen=True)
class Carried:
    """The share of a policy's unshifted estimate that rests on its largest rows."""

    largest_row: float | None  # None where the estimate is 0
    largest_ten_rows: float | None  # None where they were not worth a pass


@dataclass(frozen=True)
class LargestRows:
    logging: Carried
    policies: dict[str, Carried]


@dataclass(frozen=True)
class RewardCap:
    """The rows that were capped, and what that took from the log's rewards."""

    cap: float | None
    rows: int
    total_cut: float
    mean_cut: float
    share_cut: float | None
    floor: float | None = None


@dataclass(frozen=True)
class PooledLabels:
    """Labels that are not intents, and count as one output."""

    labels: list[str]  # the commonest
    distinct: int
    share: float  # of the mappers' answers


@dataclass(frozen=True)
class Maturity:
    """Under --matures, in ISO text and UTC."""

    latest: str  # the log's last time
    until: str  # later rows were left out
    logger: str | None = None  # the busiest on the last day, before they were


@dataclass(frozen=True)
class Facts:
    pooled_labels: PooledLabels | None = None
    extra_labels: dict[str, list[str]] = field(default_factory=dict)  # by mapper
    merged_spellings: dict[str, list[str]] = field(default_factory=dict)  # by the spelling kept
    largest_rows: LargestRows | None = None  # None without rewards
    reward_cap: RewardCap | None = None
    maturity: Maturity | None = None
    design: DesignFacts | None = None  # None for logged decisions, each on a row
