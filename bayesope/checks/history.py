"""Whether the log has enough periods, steady lifts, and rewards that have all arrived."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesope.arrays import TINY
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.options.reading import REWARD
from bayesope.problems import Finding
from bayesope.statistics import RewardSums
from bayesope.summaries.periods import (
    History,
)
from bayesope.value.forecast import FEWEST_PERIODS
from bayesope.value.residuals import LevelValues, level_values, overall_means
from bayesope.value.weights import WeightedLog
from bayesope.wording import number

_COLLAPSE, _COLLAPSE_SCORE = 0.3, 4.0  # the part of the reward that is lost, and standard errors


def poor_history(evidence: Evidence) -> Iterator[Finding]:
    if not ((history := evidence.history) and (table := evidence.table)):
        return
    yield from _unstable(history)
    strata, length, periods = table.strata, history.period, len(history.periods)
    names, levels = (None, *strata.rewards.policies), strata.levels[PERIOD]
    for column, valuation in evidence.posterior.metrics.items():
        parts = [(valuation.sums, valuation.guess)]
        if column == REWARD and strata.per:
            parts = [(x, overall_means(x)) for x in (strata.rewards, strata.metric(strata.per))]
        for part in parts:
            yield from _collapsed(_on_one_mix(table, *part), history, names, column or None)
    if periods < FEWEST_PERIODS:
        message = (
            f"The log spans {periods} {length}{'s' * (periods > 1)}, and it takes "
            f"{FEWEST_PERIODS} to measure drift, so the drift keeps its prior, as without --time. "
            "Give a longer log, or a shorter --period."
        )
        yield Finding("few_periods", message, details={"periods": periods})
    if levels.in_target and max(levels.in_target) < levels.names[-1]:
        message = (
            f"The target ends before the log does, so values are for the log's last {length}, "
            f"{history.valued_period}. See that the two tables were not swapped."
        )
        yield Finding("target_older", message)


def _unstable(history: History) -> Iterator[Finding]:
    for name in (name for name, stable in history.stable.items() if not stable):
        lifts = [each.policies[name].lift for each in history.periods]
        low, high = np.nanargmin([x.upper for x in lifts]), np.nanargmax([x.lower for x in lifts])
        ends = [
            f"{number(lifts[at].estimate, signed=True)} ({history.periods[at].period})"
            for at in (low, high)
        ]
        allowed = "allows for that" if history.scale else "does not allow for that"
        how = f"not stable: by {history.period} it runs from {ends[0]} to {ends[1]}"
        if trend := history.trends.get(name):
            how, allowed = trend.told(history.period), f"is for one {history.period} only"
        message = (
            f"The lift of {name!r} is {how}, which is more than noise. The interval {allowed}. "
            "Review again after launch."
        )
        yield Finding("lift_unstable", message, name)


def _on_one_mix(table: WeightedLog, sums: RewardSums, guess: np.ndarray) -> LevelValues:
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
