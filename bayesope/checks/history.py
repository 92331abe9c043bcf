"""The log period by period: its lifts and its mix, and whether they hold still."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from bayesope.cells.mapper_likelihood import possible_intents
from bayesope.cells.reduction import PeriodLabels
from bayesope.cells.statistics import NOT_RUN, RewardSums
from bayesope.checks.findings import Doubt, NextStep, Stakes, Worth, coded
from bayesope.columns import times
from bayesope.columns.read_options import REWARD
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.fit import Posterior
from bayesope.problems import Finding
from bayesope.records import Interval, interval, normal_interval
from bayesope.sampling.arrays import TINY
from bayesope.shift.start import refine
from bayesope.value.forecast import FEWEST_PERIODS
from bayesope.value.ratios import own_values
from bayesope.value.residuals import LevelValues, level_values, overall_means
from bayesope.value.table import Table
from bayesope.wording import number

_FALSE_ALARMS = 0.02  # of unstable lifts, over all candidates
_COLLAPSE, _COLLAPSE_SCORE = 0.3, 4.0  # the part of the reward that is lost, and standard errors
_MIX_ROUNDS = 50


@dataclass(frozen=True)
class Period:
    """By its own rows alone, with sampling noise alone."""

    period: str  # the date on which it starts
    rows: float
    mix: dict[str, float]  # by intent; empty without labels
    logging_policy: Interval
    policies: dict[str, Worth]


@dataclass(frozen=True)
class History:
    period: str  # day, week, month or quarter
    valued_period: str  # the one that the review's values and lifts are for
    scale: Interval | None  # of the drift in one period; None with too few periods to measure it
    stable: dict[str, bool]  # by candidate: whether noise explains its lift's changes
    periods: list[Period]


def describe_history(posterior: Posterior) -> tuple[History | None, list[Finding]]:
    table, level = posterior.table, posterior.options.level
    if table is None or (levels := table.strata.levels.get(PERIOD)) is None:
        return None, []
    strata, aim, sums, length = (
        table.strata,
        table.aim,
        table.strata.rewards,
        str(table.strata.period),
    )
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
                policy: Worth(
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
    stable = {
        policy: chance_if_alike(lift[:, p], lift_noise[:, p], era) > least
        for p, policy in enumerate(sums.policies, 1)
    }
    scale, last = posterior.draws.history_scale, times.numbers(levels.names[-1:], length)
    valued = str(times.first_days(last + aim.steps, length)[0])
    history = History(
        length, valued, None if scale is None else interval(scale, level), stable, periods
    )
    names, findings = (None, *sums.policies), [*_unstable(history)]
    for column, valuation in posterior.metrics.items():
        parts = [(valuation.sums, valuation.guess)]
        if column == REWARD and strata.per:
            parts = [(each, overall_means(each)) for each in (sums, strata.metric(strata.per))]
        for part in parts:
            findings += _collapsed(_on_one_mix(table, *part), history, names, column or None)
    if len(periods) < FEWEST_PERIODS:
        message = (
            f"The log spans {len(periods)} {length}{'s' * (len(periods) > 1)}, and it takes "
            f"{FEWEST_PERIODS} to measure drift, so the drift keeps its prior, as without --time. "
            "Give a longer log, or a shorter --period."
        )
        findings.append(Finding("few_periods", message, details={"periods": len(periods)}))
    if levels.in_target and max(levels.in_target) < levels.names[-1]:
        message = (
            f"The target ends before the log does, so values are for the log's last {length}, "
            f"{valued}. See that the two tables were not swapped."
        )
        findings.append(Finding("target_older", message))
    return history, findings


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


def _unstable(history: History) -> Iterator[Finding]:
    for name in (name for name, stable in history.stable.items() if not stable):
        lifts = [each.policies[name].lift for each in history.periods]
        low, high = np.nanargmin([x.upper for x in lifts]), np.nanargmax([x.lower for x in lifts])
        ends = [
            f"{number(lifts[at].estimate, signed=True)} ({history.periods[at].period})"
            for at in (low, high)
        ]
        allowed = "allows for that" if history.scale else "does not allow for that"
        message = (
            f"The lift of {name!r} is not stable: by {history.period} it runs from {ends[0]} to "
            f"{ends[1]}, which is more than noise. The interval {allowed}. Review again after "
            "launch."
        )
        yield Finding("lift_unstable", message, name)


def chance_if_alike(seen: np.ndarray, noise: np.ndarray, era: np.ndarray) -> float:
    """Of estimates that differ so much within each era, by Cochran's Q."""
    known = np.isfinite(seen) & (noise > 1e-12 * noise.max())
    seen, weight, era = seen[known], 1 / noise[known], era[known]
    freedom = len(seen) - len(set(era))
    if not freedom or np.ptp(seen) < 1e-12:
        return 1.0
    mean = np.bincount(era, weight * seen)[era] / np.bincount(era, weight)[era]
    return float(special.chdtrc(freedom, weight @ (seen - mean) ** 2))


def _on_one_mix(table: Table, sums: RewardSums, guess: np.ndarray) -> LevelValues:
    """Without what a change in the traffic, or of logger, explains."""
    levels, guess = table.strata.levels, guess.copy()
    if made := levels.get(LOGGER):
        guess[:, 0] += level_values(sums, 1.0, guess, made.code).residual[made.code, 0]
    found = level_values(sums, 1.0, guess, levels[PERIOD].code)
    return replace(found, value=found.residual + found.share[:, 0] @ (found.value - found.residual))


def _collapsed(
    own: LevelValues, history: History, names: tuple[str | None, ...], column: str | None = None
) -> Iterator[Finding]:
    """The sharpest fall towards 0 in the last periods, against how earlier ones varied."""
    known = np.isfinite(own.value).all(1)
    value, share, noise = own.value[known], own.share[known, 0], own.noise[known]
    sign = np.sign(share @ value[:, 0])  # a refund may be written as a negative reward
    value = sign * value
    starts, found = np.array([each.period for each in history.periods])[known], []
    for cut in range(max(len(value) // 2, 1), len(value)):
        early, late = (part / part.sum() for part in np.split(share, [cut]))
        before, after = early @ value[:cut], late @ value[cut:]
        wander = (early @ ((value[:cut] - before) ** 2 - noise[:cut])).clip(0)
        score = (before - after) / np.sqrt(
            early**2 @ noise[:cut] + late**2 @ noise[cut:] + wander + TINY
        )
        fell = (
            (before > 0) & (after >= 0) & (np.maximum(after, value[-1]) < (1 - _COLLAPSE) * before)
        )
        # Rewards that have not arrived may be one action's, but never raise the log's own mean.
        for policy in np.flatnonzero(fell & (score > _COLLAPSE_SCORE) & (score[0] > -1)):
            found.append((score[policy], cut, policy, before[policy], after[policy]))
    if found:
        _, cut, policy, before, after = max(found)
        before, after = sign * before, sign * after
        whose = f"The guardrail {column!r}" if column else "The reward"
        whose += f" under {names[policy]!r}" if policy else " in the log"
        message = (
            f"{whose} {'falls' if sign > 0 else 'shrinks'} from {number(before)} to "
            f"{number(after)} in the last "
            f"{len(value) - cut} of {len(value)} periods, from {starts[cut]}. If those rewards "
            "have not arrived yet, leave the rows out with --matures. If the fall is real, "
            "review the rows since then alone."
        )
        details = {"since": str(starts[cut]), "before": before, "after": after, "column": column}
        yield Finding("rewards_collapsed", message, details=details)


def collapse_doubts(stakes: Stakes) -> Iterator[Doubt]:
    if coded(stakes.warnings, "rewards_collapsed"):
        step = NextStep("log_rows", None, "Wait for the rewards to arrive, or give --matures.")
        yield Doubt("rewards_collapsed", "the latest rewards may not have arrived", next_step=step)
