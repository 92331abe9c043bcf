"""What a design is, and what it reports of a table."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from bayesope.columns.header import Header
from bayesope.columns.plan import Plan
from bayesope.columns.roles import Reader
from bayesope.names import column_key
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding

# By metric and candidate: the standard deviation of a bias that its weights may have.
Allowances = dict[str, dict[str, float]]
USUAL_BASELINES = ["control", "baseline"]


@dataclass
class DesignFacts:
    """Under the JSON's names. Each design fills in its own."""

    kinds: list[str]
    arms: dict[str, float] = field(default_factory=dict)  # rows, or with --split any units
    split: dict[str, float] = field(default_factory=dict)  # as intended
    paired: bool = False  # most units are requests that several arms answered
    explored_rows: float = 0.0
    proxies: list[str] = field(default_factory=list)
    grades: dict[str, float] = field(default_factory=dict)  # by policy: rows with a true reward
    graded_rows: float = 0.0
    rewards_by_slot: bool = False
    bandwidths: dict[str, float] = field(default_factory=dict)  # by candidate
    allowances: Allowances = field(default_factory=dict)
    from_totals: bool = False  # a row's reward was read as the successes among its count

    @property
    def has_logging_policy(self) -> bool:
        """Otherwise policy 0 is only an average of the arms or models."""
        return not {"arms", "eval_set"} & set(self.kinds)

    @property
    def decisions(self) -> str:
        return next((x for x in ("episodes", "pages") if x in self.kinds), "rows")

    def merged(self, other: "DesignFacts") -> "DesignFacts":
        """Of two parts of one table."""

        def added(name: str) -> dict[str, float]:
            one, two = getattr(self, name), getattr(other, name)
            return {key: one.get(key, 0.0) + two.get(key, 0.0) for key in one | two}

        allowances = {
            metric: {
                x: max(y, other.allowances.get(metric, {}).get(x, 0.0)) for x, y in each.items()
            }
            for metric, each in (other.allowances | self.allowances).items()
        }
        return DesignFacts(
            self.kinds,
            added("arms"),
            self.split or other.split,
            self.paired and other.paired,
            self.explored_rows + other.explored_rows,
            self.proxies,
            added("grades"),
            self.graded_rows + other.graded_rows,
            self.rewards_by_slot,
            self.bandwidths,
            allowances,
            self.from_totals or other.from_totals,
        )


@dataclass(frozen=True)
class Design:
    kind: str  # in the JSON
    name: str  # in a message
    asked: Callable[[Header, ReadOptions], object]
    columns: Callable[[ReadOptions], list[str | None]]  # without which a target cannot have it
    readers: Mapping[str, Reader]  # in place of the roles of those names
    # Makes its passes over the rows, adds its stages to the plan, and fills in its facts.
    prepare: Callable[[Plan, ReadOptions, DesignFacts], list[Finding]]
    gathers: bool = False  # several rows into a decision, even in a table without rewards


def nothing(plan: Plan, header: Header, options: ReadOptions) -> None:
    """The reader of a role that a design has no use for."""


def with_baseline(
    wanted: dict[str, str] | None, offered: Iterable[str], options: ReadOptions
) -> dict[str, str] | None:
    """Where there is no logging policy, --policies never drops the baseline."""
    if wanted is None:
        return None
    keys = USUAL_BASELINES if options.baseline is None else [column_key(options.baseline)]
    keys = [key for key in keys if key not in map(column_key, [*wanted, *wanted.values()])]
    return wanted | {name: name for name in offered if column_key(name) in keys}
