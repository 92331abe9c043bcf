"""Whether each action was logged as often as its propensities say.

The mean of 1{action} / propensity is the share of rows on which the action had a chance, so it is
at most 1, in any group that was fixed before the action. Above 1, the propensities are wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesope.cells.actions import ActionSums
from bayesope.cells.sums import group_codes
from bayesope.checks.findings import Doubt, NextStep, Stakes, coded
from bayesope.problems import Finding
from bayesope.sampling.arrays import TINY
from bayesope.tables.names import quoted

_FALSE_ALARMS = 0.02  # half overall, and half within intents and periods
_ROUNDING = 0.025  # of a mean, from probabilities stored to two digits
_FEWEST_ROWS = 10  # of the commonest action


@dataclass(frozen=True)
class Excess:
    """An action that was logged too often."""

    action: str
    within: str  # "intent", "period", or "" for the whole log
    level: str
    mean: float  # of 1{action} / propensity
    share: float  # of the log that is in that group
    p_value: float


@dataclass(frozen=True)
class PropensityTest:
    status: str  # passed, failed or not_tested
    reason: str
    worst: Excess | None = None


def check_propensities(sums: ActionSums | str) -> PropensityTest:
    if isinstance(sums := sums if isinstance(sums, str) else _testable(sums), str):
        return PropensityTest("not_tested", f"Not tested: {sums}.")
    groups = {role: each for role, each in sums.groups.items() if np.ptp(each[1]) > 0}
    worth, whole = _row_worth(sums), ([""], 0 * sums.action)
    found = [*_excesses(sums, "", whole, worth, _FALSE_ALARMS / 2)]
    for role, levels in groups.items() if not found else ():
        found += _excesses(sums, role, levels, worth, _FALSE_ALARMS / 2 / len(groups))
    if not found:
        where = f", overall or in any {' or '.join(groups)}" * bool(groups)
        return PropensityTest("passed", f"No action was logged more often than they allow{where}.")
    worst = min(found, key=lambda each: (each.p_value, -each.mean))
    where = f" in the {worst.within} {quoted(worst.level)}" if worst.within else ""
    reason = (
        f"The action {quoted(worst.action)} was logged {worst.mean:.3g} times as often{where} as "
        "its propensities allow."
    )
    return PropensityTest("failed", reason, worst)


def _testable(sums: ActionSums) -> ActionSums | str:
    named = np.array(sums.actions) != ""
    if named.sum() < 2:
        return "the log shows only one action"
    if (sums.inverse <= sums.rows * (1 + 1e-6)).all():
        return "every propensity is 1"
    inverse, squares = (np.bincount(sums.action, each) for each in (sums.inverse, sums.squares))
    if (inverse**2 / squares)[named].max() < _FEWEST_ROWS:
        return f"no action has {_FEWEST_ROWS} rows"
    return sums


def _excesses(
    sums: ActionSums, role: str, levels: tuple[list[str], np.ndarray], worth: float, alarms: float
) -> Iterator[Excess]:
    """By the binomial tail of an action's effective rows, which is exact for equal propensities."""
    names, level = levels
    first, pair = group_codes([level, sums.action], len(level))
    inverse, squares = (np.bincount(pair, each) for each in (sums.inverse, sums.squares))
    rows = np.bincount(level, sums.rows)[level[first]]
    chance = np.minimum(inverse / squares * sums.mean_weight, 1)
    trials, mean = worth * rows / sums.mean_weight, inverse / rows
    seen = np.minimum(trials * chance * mean, trials)
    p_value = special.betainc(seen, trials - seen + 1, chance)
    for at in np.flatnonzero((p_value < alarms / len(first)) & (mean > 1 + _ROUNDING)):
        if action := sums.actions[sums.action[first[at]]]:
            share = rows[at] / sums.rows.sum()
            yield Excess(action, role, names[level[first[at]]], mean[at], share, p_value[at])


def _row_worth(sums: ActionSums) -> float:
    """Below 1 where a unit's rows tend to share their action."""
    if sums.bucket is None:
        return 1.0
    inverse = np.zeros((len(sums.actions), sums.bucket.max() + 1))
    np.add.at(inverse, (sums.action, sums.bucket), sums.inverse)
    rows, total = np.bincount(sums.bucket, sums.rows), sums.rows.sum()
    between = ((inverse - np.outer(inverse.sum(1) / total, rows)) ** 2).sum()
    alone = sums.squares.sum() - sums.mean_weight * (inverse.sum(1) ** 2).sum() / total
    return float(np.clip(alone * (1 - (rows**2).sum() / total**2) / (between + TINY), 1e-12, 1))


def wrong_propensities(test: PropensityTest) -> Iterator[Finding]:
    if test.worst:
        message = (
            f"{test.reason} So they are not the logger's real chances, and the values may be "
            "biased. Look for a later step that overrides or drops decisions, or use "
            "--estimate-propensity. If `action` is not the decision, name the right column with "
            "--action, or drop it."
        )
        yield Finding("propensities_wrong", message, details=vars(test.worst))


def propensity_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("exploration", None, "More rows will not help: correct the propensities.")
    for found in coded(stakes.warnings, "propensities_wrong"):
        swing = (1 - 1 / found.details["mean"]) * found.details["share"] * stakes.reward_width
        # Each of two actions may be off by that much, in either direction.
        yield Doubt(found.code, "the propensities are wrong", 2 * swing, step)
