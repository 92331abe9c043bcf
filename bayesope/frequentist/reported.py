"""What a review reports of the frequentist methods. docs/estimators.md explains each field."""

import math
from dataclasses import dataclass, field

from bayesope.records import Interval


@dataclass(frozen=True)
class ValueInterval(Interval):
    """Limits on a policy's value. Without the rows that it needs, its numbers are NaN."""

    vacuous: bool | None  # the limits are the reward range itself
    approximate: bool | None  # something that the guarantee takes as known was estimated
    assumes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class SecondMoment:
    value: float  # I_2
    exact: bool


@dataclass(frozen=True, kw_only=True)
class LambdaInterval(ValueInterval):
    lambda_: float
    rule: str  # that chose lambda: "optimal", "tight", "empirical" or "given"
    divergence: SecondMoment
    effective_rows: float


@dataclass(frozen=True, kw_only=True)
class Theorem:
    value: float | None  # None where the bound is infinite
    vacuous: bool


@dataclass(frozen=True, kw_only=True)
class Bounds:
    polynomial: ValueInterval
    bernstein: ValueInterval
    cressie_read: ValueInterval
    spectral_bias: Theorem | None  # None without a shift that three mappers' moments measure
    spectral_mse: Theorem | None


@dataclass(frozen=True, kw_only=True)
class Strengths:
    lambda_: float
    threshold: float  # of IS-TR and switch: 1 / lambda*
    tau: float  # the shrinkage whose largest weight is the threshold


@dataclass(frozen=True, kw_only=True)
class Tuning:
    unshifted: Strengths
    shifted: Strengths | None = None


@dataclass(frozen=True, kw_only=True)
class PolicyEstimates:
    """One candidate's estimates and bounds. The intervals are under the shift, if there is one."""

    is_lambda: LambdaInterval
    estimates: dict[str, float | None]  # by estimator; None where one lacks what it needs
    bounds: Bounds
    tuning: Tuning


@dataclass(frozen=True, kw_only=True)
class PaperEstimate:
    psi: dict[str, float] | None  # by intent
    reason: str | None  # why there is none


@dataclass(frozen=True, kw_only=True)
class RowsNeeded(Theorem):
    psi_error: float  # the error that so many rows guarantee


@dataclass(frozen=True, kw_only=True)
class Guarantees:
    psi_error: Theorem
    rows_needed: RowsNeeded


_NO_GUARANTEES = Guarantees(
    psi_error=Theorem(value=None, vacuous=True),
    rows_needed=RowsNeeded(value=None, vacuous=True, psi_error=0.0),
)


@dataclass(frozen=True, kw_only=True)
class SpectralReport:
    """The spectral fit, as in `SpectralFit`, and from `intents` on what it says of the shift.

    No fit gives any of the defaults, so its None is written, and a review without one has `{}`.
    """

    method: str = ""
    route: str = ""
    reason: str | None = ""
    mappers_used: tuple[str, ...] | None = None
    condition_number: float | None = 0.0
    eigenvalue_gap: float | None = math.inf
    intents: dict[str, Interval] = field(default_factory=dict)  # psi; NaN limits without moments
    interval_note: str = ""
    bootstrap_replicates: int = 0
    paper: PaperEstimate | None = None
    guarantees: Guarantees | None = _NO_GUARANTEES
