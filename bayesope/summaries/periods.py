"""The log period by period: its lifts and its mix, and whether they hold still."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse, special

from bayesope.arrays import TINY
from bayesope.cells.reduction import PeriodLabels
from bayesope.columns import times
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.records import Interval, ValueAndLift, interval, normal_interval
from bayesope.shift.em import refine
from bayesope.shift.latent_class import possible_intents
from bayesope.statistics import NOT_RUN
from bayesope.value.forecast import FEWEST_PERIODS
from bayesope.value.posterior import Posterior
from bayesope.value.ratios import own_values
from bayesope.wording import decimals

_FALSE_ALARMS = 0.02  # of unstable lifts, over all candidates
_FALSE_TRENDS = 0.04
_MIX_ROUNDS = 50


@dataclass(frozen=True)
class Period:
    """By its own rows alone, with sampling noise alone."""

    period: str  # the date on which it starts
    rows: float
    mix: dict[str, float]  # by intent; empty without labels
    logging_policy: Interval
    policies: dict[str, ValueAndLift]


@dataclass(frozen=True)
class Trend:
    """A straight line through the lifts of the latest logger's periods."""

    course: str  # fading, worsening or improving
    first: float
    last: float
    periods: int

    def told(self, period: str) -> str:
        places = decimals(abs(self.last - self.first))
        first, last = (f"{each:+z,.{places}f}" for each in (self.first, self.last))
        return f"{self.course}: from about {first} to {last} over {self.periods} {period}s"


@dataclass(frozen=True)
class History:
    period: str  # day, week, month or quarter
    valued_period: str  # the one that the review's values and lifts are for
    scale: Interval | None  # of the drift in one period; None with too few periods to measure it
    stable: dict[str, bool]  # by candidate: whether noise explains its lift's changes
    periods: list[Period]
    trends: dict[str, Trend] = field(default_factory=dict)  # of the candidates that have one


def describe_history(posterior: Posterior) -> History | None:
    table, level = posterior.table, posterior.options.level
    if table is None or (levels := table.strata.levels.get(PERIOD)) is None:
        return None
    strata, aim = table.strata, table.aim
    sums, length = strata.rewards, str(strata.period)
    own = own_values(strata, 1.0, levels.code, aim.baseline)
    lift, lift_noise, noise = own.lift, own.lift_noise, own.noise
    labels, rows = posterior.reduction.period_labels, np.bincount(levels.code, sums.rows)
    mixes = _mixes(labels) if labels else [{}] * len(rows)
    periods = [
        Period(
            name,
            rows[at],
            mixes[at],
            normal_interval(own.value[at, 0], noise[at, 0], level),
            {
                policy: ValueAndLift(
                    value=normal_interval(own.value[at, p], noise[at, p], level),
                    lift=normal_interval(lift[at, p], lift_noise[at, p], level),
                )
                for p, policy in enumerate(sums.policies, 1)
            },
        )
        for at, name in enumerate(levels.names)
    ]
    # A lift is over the logger of its time, so only one logger's periods are compared.
    era, least = np.zeros(len(rows), int), _FALSE_ALARMS / len(sums.policies)
    if (made := strata.levels.get(LOGGER)) and not aim.baseline:
        era = sparse.coo_array((sums.rows, (levels.code, made.code))).toarray().argmax(1)
    latest, when = era == era[-1], times.numbers(levels.names, length)
    alarms = _FALSE_TRENDS / max(len(sums.policies) - bool(aim.baseline), 1)
    trends = {
        policy: found
        for p, policy in enumerate(sums.policies, 1)
        if (
            found := trend(
                when[latest], lift[latest, p], lift_noise[latest, p], aim.direction, alarms
            )
        )
    }
    stable = {
        policy: chance_if_alike(lift[:, p], lift_noise[:, p], era) > least and policy not in trends
        for p, policy in enumerate(sums.policies, 1)
    }
    scale, last = posterior.draws.history_scale, times.numbers(levels.names[-1:], length)
    valued = str(times.first_days(last + aim.steps, length)[0])
    drift = None if scale is None else interval(scale, level)
    return History(length, valued, drift, stable, periods, trends)


def _mixes(labels: PeriodLabels) -> list[dict[str, float]]:
    """Each period's most likely shares, given the mappers' confusions over the whole log."""
    cells = labels.cells
    confusion, likelihood = refine(cells).confusion, possible_intents(cells).astype(float)
    for mapper, given in zip(confusion, cells.outputs.T, strict=True):
        likelihood *= np.where((given == NOT_RUN)[:, None], 1, mapper[:, given].T)
        likelihood /= likelihood.max(1, keepdims=True) + TINY
    mixes, by_period = [], sparse.csr_array((labels.rows, (labels.period, labels.cell)))
    for rows in (by_period[[period]] for period in range(by_period.shape[0])):
        seen, share = likelihood[rows.indices], np.ones(len(cells.intents))
        for _ in range(_MIX_ROUNDS):
            share = share * (rows.data / (seen @ share + TINY) @ seen) + TINY
        mixes.append(dict(zip(cells.intents, (share / share.sum()).round(6).tolist(), strict=True)))
    return mixes


def chance_if_alike(seen: np.ndarray, noise: np.ndarray, era: np.ndarray) -> float:
    """Of estimates that differ so much within each era, by Cochran's Q."""
    known = np.isfinite(seen) & (noise > 1e-12 * noise.max())
    seen, weight, era = seen[known], 1 / noise[known], era[known]
    freedom = len(seen) - len(set(era))
    if not freedom or np.ptp(seen) < 1e-12:
        return 1.0
    mean = np.bincount(era, weight * seen)[era] / np.bincount(era, weight)[era]
    return float(special.chdtrc(freedom, weight @ (seen - mean) ** 2))


def trend(
    when: np.ndarray, seen: np.ndarray, noise: np.ndarray, direction: int, alarms: float
) -> Trend | None:
    """By weighted least squares, whose error grows with any scatter beyond the noise."""
    known = np.isfinite(seen) & (noise > 1e-12 * noise.max())
    if known.sum() < FEWEST_PERIODS or np.ptp(seen[known]) < 1e-12:
        return None
    seen, weight = seen[known], 1 / noise[known]
    when = when[known] - np.average(when[known], weights=weight)
    slope = weight @ (when * seen) / (weight @ when**2)
    line = np.average(seen, weights=weight) + slope * when
    scatter = max(weight @ (seen - line) ** 2 / (len(seen) - 2), 1.0)
    if special.chdtrc(1, slope**2 * (weight @ when**2) / scatter) > alarms:
        return None
    falling = "fading" if direction * line[0] > 0 else "worsening"
    course = "improving" if direction * slope > 0 else falling
    return Trend(course, float(line[0]), float(line[-1]), round(np.ptp(when)) + 1)
