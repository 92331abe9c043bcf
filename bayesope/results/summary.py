"""A review as records. Their fields are the JSON's keys, which docs/reference.md explains."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bayesope.cells.input_summary import Facts, Input
from bayesope.checks import mapper_records
from bayesope.checks.audits import AuditCell
from bayesope.checks.doubts import NextStep
from bayesope.checks.propensities import PropensityTest
from bayesope.frequentist.reported import PolicyEstimates, SpectralReport
from bayesope.options.verdict import Limit
from bayesope.problems import Finding
from bayesope.records import Interval, ValueAndLift, always
from bayesope.results.backtest import Backtest
from bayesope.sampling.convergence import Convergence
from bayesope.summaries.drift import Drift, RewardDrift
from bayesope.summaries.periods import History
from bayesope.summaries.segments import Segments
from bayesope.summaries.uncertainty import Sensitivity, SharedError, WeightSummary
from bayesope.wording import span


@dataclass(frozen=True)
class Criteria:
    """What the user asks of a candidate."""

    baseline: str | None = always()  # a candidate, or None for the logging policy
    min_lift: float = always(float)  # the improvement required: a fall, where lower is better
    lower_is_better: bool = always(bool)
    relative_min_lift: float | None = None  # a share of the baseline; `min_lift` is then its size
    guardrails: list[Limit] = field(default_factory=list)
    sequential: bool = False
    simultaneous: bool = False  # verdicts allow for the number of candidates
    own_intervals: bool = False  # while each one's interval stays its own

    @property
    def direction(self) -> int:
        """Lift times this is the gain, of which more is better."""
        return -1 if self.lower_is_better else 1


@dataclass(frozen=True, kw_only=True)
class IntentValue(ValueAndLift):
    value_change: float  # the intent's part in the change from the log to the target
    lift_change: float


@dataclass(frozen=True, kw_only=True)
class Opinion(ValueAndLift):
    prob_better: float
    verdict: str  # ship, do_not_ship or cannot_tell

    def __repr__(self) -> str:
        """Short, for a notebook. Its subclasses keep it."""
        figures = f"value={span(self.value)}, lift={span(self.lift, signed=True)}"
        return f"{type(self).__name__}(verdict={self.verdict!r}, {figures}, ...)"


@dataclass(frozen=True, kw_only=True)
class Guardrail(ValueAndLift):
    relative_lift: Interval | None
    limit: str  # in words
    verdict: str  # holds, broken or cannot_tell
    held_back_by: list[str]  # the codes of warnings that made it cannot_tell
    is_on_level: bool = False  # the verdict is on its value, and not on its lift


@dataclass(frozen=True, kw_only=True, repr=False)
class Judgement(Opinion):
    reason: str
    held_back_by: list[str]  # the codes of warnings, and guardrail:COLUMN
    relative_lift: Interval | None  # None where the baseline's value could be 0
    prob_best: float
    expected_loss: float
    guardrails: dict[str, Guardrail] = field(default_factory=dict)  # by column
    reversing_new_intent: float | None = None  # the least share of the traffic, at its worst lift


@dataclass(frozen=True, kw_only=True, repr=False)
class Outcome(Judgement):
    """A candidate on one mix of intents."""

    next_step: NextStep | None
    with_drift: Judgement | None = None  # if the target has rewards
    on_log: ValueAndLift | None = None  # these two, if there is a shift
    by_intent: dict[str, IntentValue] | None = None


@dataclass(frozen=True, kw_only=True)
class Support(PolicyEstimates):
    """What is known of a candidate whatever the criteria."""

    weights: WeightSummary
    sensitivity: Sensitivity | None  # None under a forecast
    by_segment: Segments = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class Policy(Support, Outcome):
    """A candidate's verdict, value and lift, with the frequentist estimates beside them."""

    __repr__ = Opinion.__repr__


@dataclass(frozen=True, kw_only=True)
class Logged:
    mean_reward: float


@dataclass(frozen=True, kw_only=True)
class LoggingPolicy(Logged):
    value: Interval
    prob_best: float


@dataclass(frozen=True, kw_only=True)
class Shares:
    psi: Interval  # target share / source share
    source_share: Interval
    target_share: Interval


@dataclass(frozen=True, kw_only=True)
class SpectralPsi:
    spectral_psi: float


@dataclass(frozen=True, kw_only=True)
class IntentShift(SpectralPsi, Shares):
    """How one intent's share moved."""


@dataclass(frozen=True, kw_only=True)
class MixReview:
    shift: Mapping[str, Shares]
    policies: Mapping[str, Outcome]
    logging_policy: LoggingPolicy | None


@dataclass(frozen=True, kw_only=True)
class Independent:
    """The paper's model, for comparison."""

    shift: Mapping[str, Shares]
    policies: Mapping[str, Opinion]
    logging_policy: LoggingPolicy | None
    sampler: Convergence | None = None


@dataclass(frozen=True)
class Rows:
    log: float
    target: float
    audited: float


@dataclass(frozen=True)
class RewardRange:
    low: float
    high: float
    source: str  # given, unit or observed


@dataclass(frozen=True)
class Metric:
    """What a guardrail's column has in place of the reward's."""

    range: RewardRange
    row_spread: float
    sensitivity: dict[str, Sensitivity]  # by candidate
    # By policy, the logging one first: its value if that is the same on all of its rows.
    constant: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class Decision:
    best: str | None  # None if the baseline is the only candidate
    prob_best: float | None  # among the baseline and the candidates that break no guardrail
    ranking: list[str]  # those that ship, then those that break no guardrail; each best first
    prob_false_ship: float | None  # that some candidate marked ship is no better than the baseline
    widening: float  # of the intervals behind the verdicts, for looks and for candidates
    shown_widening: float | None = None  # of values' and lifts' intervals, if that is less

    @property
    def of_intervals(self) -> float:
        return self.shown_widening or self.widening


@dataclass(frozen=True)
class FrontierPoint:
    value: Interval
    guardrail: Interval  # the column's value
    dominated_by: list[str]  # the candidates that are clearly no worse on both
    dominated_by_logging: bool


@dataclass(frozen=True)
class Frontier:
    limit: float  # as a level of the column
    at_most: bool
    policies: dict[str, FrontierPoint]
    logging_policy: FrontierPoint | None


@dataclass(frozen=True)
class Provenance:
    command: str | None  # None unless every table was a file and every option could be typed
    options: dict[str, Any]  # those that differ from their defaults, and the seed
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class FitSummary:
    """What the layers below found, and the criteria to judge it by."""

    level: float
    fitted_level: float | None = None  # of the intervals that `judge` cannot redo, if it differs
    model: str
    criteria: Criteria
    has_shift: bool
    forecast: str | None  # the stated mix that stands in for a missing target
    shift: Mapping[str, SpectralPsi]
    policies: Mapping[str, Support]
    logging_policy: Logged | None
    sampler: Convergence
    warnings: list[Finding]
    checks: mapper_records.MapperChecks
    shared_error: SharedError | None
    drift: Drift | None = always()
    audit_next: list[AuditCell]
    reward_drift: RewardDrift | None
    spectral: SpectralReport
    mappers: list[str]
    rows: Rows
    reward_range: RewardRange | None
    columns: dict[str, dict[str, str]]  # {table: {column: role}}
    inputs: dict[str, Input]
    facts: Facts
    provenance: Provenance
    row_spread: float | None = None  # of one row's reward, with any --unit allowed for
    per: str | None = None
    metrics: dict[str, Metric] = field(default_factory=dict)
    running_logger: str | None = None
    propensities: PropensityTest | None = None
    covariates: list[str] = field(default_factory=list)  # that correct for change inside cells
    history: History | None = None
    backtest: Backtest | None = None

    @property
    def graded_rows(self) -> float:
        return self.facts.design.graded_rows if self.facts.design else 0.0

    @property
    def has_logging_policy(self) -> bool:
        """In an A/B test or an eval set, policy 0 is only the average of the others."""
        return self.facts.design is None or self.facts.design.has_logging_policy


@dataclass(frozen=True, kw_only=True)
class Review(FitSummary):
    """The fit's summary, with the conclusions drawn from them."""

    shift: Mapping[str, IntentShift]
    policies: Mapping[str, Policy]
    logging_policy: LoggingPolicy | None
    forecasts: dict[str, MixReview]
    independent: Independent | None = None
    decision: Decision | None = None
    frontiers: dict[str, Frontier] = field(default_factory=dict)  # by guardrail's column

    @property
    def candidates(self) -> Mapping[str, Policy]:
        """Those that get a verdict, best first: all but a baseline, unless it stands alone."""
        order = self.decision.ranking if self.decision else self.policies
        others = {name: self.policies[name] for name in order if name != self.criteria.baseline}
        return others or self.policies
