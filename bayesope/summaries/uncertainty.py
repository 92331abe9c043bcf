"""Where a value's uncertainty comes from, and how much shared error would reverse a lift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesope.arrays import TINY
from bayesope.records import Interval, always, interval
from bayesope.statistics import EXPECTED, REALISED, WEIGHT, CellStatistics
from bayesope.value.draws import Valuation
from bayesope.value.posterior import Shifts
from bayesope.value.resampling import Score
from bayesope.value.residuals import effective_rows, residuals
from bayesope.value.weights import WeightedLog, block_weights


@dataclass(frozen=True)
class SharedError:
    """As shares of rows."""

    rate: Interval
    dependence: Interval
    prior_median: float


@dataclass(frozen=True)
class Variances:
    """Parts that add up to a posterior variance."""

    rewards: float
    target_shift: float
    source_shift: float
    shared_error: float
    drift: float = always(float)
    measured_drift: float | None = None  # the part of `drift` that stays with more rows
    grading: float = 0.0  # the part of `rewards` that grading every row would remove

    @property
    def total(self) -> float:
        return self.rewards + self.drift + self.target_shift + self.source_shift + self.shared_error


@dataclass(frozen=True)
class Sensitivity:
    value_variance: Variances
    lift_variance: Variances
    reversing_shared_error: float | None  # None when the lift has one sign in every intent
    target_lift_variance: float | None = None  # by the target's own decisions alone, if it has any


@dataclass(frozen=True)
class WeightSummary:
    """Of w = policy / propensity, whose mean is 1 if the log covers the candidate."""

    mean: float
    effective_sample_size: float
    largest: float


def shared_error(shifts: Shifts, level: float) -> SharedError | None:
    if (prior := shifts.shared_odds) is None:
        return None
    odds = (shifts.shown.parameters[name] for name in ("shared_error", "dependence"))
    rate, dependence = (interval(each / (1 + each), level) for each in odds)
    return SharedError(rate, dependence, prior / (1 + prior))


def sensitivity(
    cells: CellStatistics, valuations: Sequence[Valuation], policy: int, baseline: int
) -> Sensitivity:
    """Of one metric, under the model shown and then any other. Policy 0 is the logging policy."""
    shown, independent = valuations[0], valuations[-1]
    share = shown.draws.shift.target_share.mean((0, 1))
    means = shown.draws.intent_value.mean((0, 1))
    value = np.eye(len(means))[policy]
    lift = value - np.eye(len(means))[baseline]
    of_value, of_lift = (_variances(cells, shown, independent, each) for each in (value, lift))
    lifts, today = shown.target.lifts if shown.target else {}, None
    if policy in lifts and (baseline in lifts or not baseline):
        today = float(np.var(lifts[policy] - lifts.get(baseline, 0.0)))
    return Sensitivity(of_value, of_lift, reversing_error(share, lift @ means), today)


def _variances(
    cells: CellStatistics, shown: Valuation, independent: Valuation, contrast: np.ndarray
) -> Variances:
    """Parts that add up to the posterior variance of a contrast between policies."""

    def variance(covariance: np.ndarray) -> float:
        return max(float(contrast @ covariance @ contrast), 0.0)

    total = float((shown.draws.value @ contrast).var())
    by_intent = contrast @ independent.draws.intent_value.mean((0, 1))
    # Each takes its own variance from what the earlier ones leave. Without hidden error, only the
    # shares' sampling noise and the confusions would be left after the first two.
    target = float((independent.draws.shift.target_share @ by_intent).var())
    target = min(target, variance(independent.steady)) * bool(cells.target_count.any())
    claims = {
        "rewards": variance(shown.noise),
        "drift": variance(shown.drift),
        "target_shift": target + variance(shown.target_noise),
        "source_shift": variance(independent.steady) - target,
    }
    parts = {}
    for source, claim in claims.items():
        parts[source] = min(claim, total)
        total -= parts[source]
    parts["shared_error"] = 0.0
    parts["rewards" if shown.draws.shift is independent.draws.shift else "shared_error"] += total
    measured, grading = min(variance(shown.lasting), parts["drift"]), _of_grading(shown, contrast)
    return Variances(**parts, measured_drift=measured, grading=grading * parts["rewards"])


def _of_grading(valuation: Valuation, contrast: np.ndarray) -> float:
    """The share of the rewards' noise that is due to rows without a grade."""
    if (graded := valuation.sums.graded) is None:
        return 0.0
    squares = residuals(valuation.sums, 1.0, valuation.guess).squares() - graded[..., REALISED]
    added, rest = (each.sum(0).clip(0) @ contrast**2 for each in (graded[..., EXPECTED], squares))
    return float(added / (added + rest + TINY))


def reversing_error(share: np.ndarray, lift: np.ndarray) -> float | None:
    """The least share of the target that, given the wrong intent, reverses the overall lift.

    The worst case moves rows from the intents that favour the result most to the one that favours
    it least. None when every intent agrees, so that no mix of them could reverse it.
    """
    overall = share @ lift
    favour = lift * np.sign(overall)
    if favour.min() >= 0:
        return None
    order = np.argsort(-favour)
    lost = np.cumsum(share[order] * (favour[order] - favour.min()))
    enough = int(np.searchsorted(lost, abs(overall))) + 1
    moved = np.cumsum(share[order])
    return float(np.interp(abs(overall), [0, *lost[:enough]], [0, *moved[:enough]]))


def describe_weights(table: WeightedLog, policy: int) -> WeightSummary:
    """Before the shift, with the blocks counted by their precision."""
    sums, counted = table.strata.rewards, block_weights(table.strata, table.aim)[:, policy]
    counted = counted * table.strata.rows[counted > 0].sum() / (counted @ table.strata.rows)
    total, logged = counted @ sums.totals[:, [policy, 0], WEIGHT]
    effective = effective_rows(Score.of(sums, {WEIGHT: counted[:, None]}), 0 * table.strata.cell)
    largest = (counted * sums.largest_weight[:, policy]).max()
    return WeightSummary(total / logged, effective[0, policy], largest)
