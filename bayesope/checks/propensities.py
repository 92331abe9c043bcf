"""Whether each action was logged as often as its propensities say.

The mean of 1{action} / propensity is the share of rows on which the action had a chance, so it is
at most 1, in any group that was fixed before the action. Above 1, the propensities are wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesope.arrays import TINY
from bayesope.cells.actions import ActionSums, candidates_as_actions
from bayesope.cells.reduction import Reduction
from bayesope.cells.strata import Strata
from bayesope.cells.sums import group_codes
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.columns.roles import SEGMENT
from bayesope.names import quoted
from bayesope.problems import Finding

_FALSE_ALARMS = 0.02  # half overall, and half within groups
_ROUNDING = 0.025  # of a mean, from probabilities stored to two digits
_FEWEST_ROWS = 10  # of the commonest action
_FOUND_EARLIER = "They failed their test when the statistics were reduced."


@dataclass(frozen=True)
class ActionExcess:
    """An action that was logged too often."""

    action: str
    within: str  # "intent", "period", "logger", "segment COLUMN", or "" for the whole table
    level: str
    mean: float  # of 1{action} / propensity
    share: float  # of the table that is in a level which fails
    p_value: float


@dataclass(frozen=True)
class PropensityTest:
    status: str  # passed, failed or not_tested
    reason: str
    worst: ActionExcess | None = None


def check_tables(reduction: Reduction) -> PropensityTest:
    """The log and any decisions in the target. Without actions, candidates' weights stand in."""
    found = check_propensities(reduction.actions)
    tables = (
        ("", reduction.strata, reduction.actions, bool(reduction.propensity_errors)),
        (" of the target", reduction.target_strata, reduction.target_actions, False),
    )
    for which, strata, actions, is_fitted in tables:
        own = check_propensities(actions, which) if which and actions else found
        if (not actions or own.status == "not_tested") and strata and not is_fitted:
            own = _check_weights(strata, which)
        if own.worst:
            return own
    saved = coded(reduction.findings, "propensities_wrong")
    return (
        PropensityTest("failed", _FOUND_EARLIER, ActionExcess(**saved[0].details))
        if saved
        else found
    )


def _check_weights(strata: Strata, which: str) -> PropensityTest:
    """Within groups only: `weights_off` tests the whole."""
    if not (strata.rewards.policies and strata.levels):
        return PropensityTest("not_tested", "")
    sums = candidates_as_actions(strata)
    worst = _worst_in_groups(sums, _row_worth(sums))
    if worst is None:
        return PropensityTest("not_tested", "")
    reason = (
        f"The weights of {quoted(worst.action)} average {worst.mean:.3g}{_where(worst)}{which}."
    )
    return PropensityTest("failed", reason, worst)


def check_propensities(sums: ActionSums | str, which: str = "") -> PropensityTest:
    if isinstance(sums := sums if isinstance(sums, str) else _testable(sums), str):
        return PropensityTest("not_tested", f"Not tested: {sums}.")
    worth = _row_worth(sums)
    worst = _worst(sums, "", ([""], 0 * sums.action), worth, _FALSE_ALARMS / 2)
    if not (worst := worst or _worst_in_groups(sums, worth)):
        groups = dict.fromkeys(role.split()[0] for role in _varying(sums))
        where = f", overall or in any {' or '.join(groups)}" * bool(groups)
        return PropensityTest("passed", f"No action was logged more often than they allow{where}.")
    where = _where(worst) + which if worst.within else which.replace("of", "in")
    reason = (
        f"The action {quoted(worst.action)} was logged {worst.mean:.3g} times as often{where} as "
        "its propensities allow."
    )
    return PropensityTest("failed", reason, worst)


def _where(worst: ActionExcess) -> str:
    if worst.within.startswith(SEGMENT):
        return f" where {worst.within.removeprefix(SEGMENT)} is {quoted(worst.level)}"
    return f" in the {worst.within} {quoted(worst.level)}"


def _varying(sums: ActionSums) -> list[str]:
    return [role for role, (_, code) in sums.groups.items() if np.ptp(code) > 0]


def _worst_in_groups(sums: ActionSums, worth: float) -> ActionExcess | None:
    roles = _varying(sums)
    found = (_worst(sums, x, sums.groups[x], worth, _FALSE_ALARMS / 2 / len(roles)) for x in roles)
    return min(filter(None, found), key=lambda each: (each.p_value, -each.mean), default=None)


def _testable(sums: ActionSums) -> ActionSums | str:
    named = np.array(sums.actions) != ""
    if named.sum() < 2:
        return "the log shows only one action"
    if (sums.inverse <= sums.rows * (1 + 1e-6)).all():
        return "every propensity is 1"
    inverse, squares = (np.bincount(sums.action, each) for each in (sums.inverse, sums.squares))
    if (inverse**2 / (squares + TINY))[named].max() < _FEWEST_ROWS:
        return f"no action has {_FEWEST_ROWS} rows"
    return sums


def _worst(
    sums: ActionSums, role: str, levels: tuple[list[str], np.ndarray], worth: float, alarms: float
) -> ActionExcess | None:
    """By the binomial tail of an action's effective rows, which is exact for equal propensities."""
    names, level = levels
    first, pair = group_codes([level, sums.action], len(level))
    inverse, squares = (np.bincount(pair, each) for each in (sums.inverse, sums.squares))
    rows = np.bincount(level, sums.rows)[level[first]]
    chance = np.minimum(inverse / (squares + TINY) * sums.mean_weight, 1)
    trials, mean = worth * rows / sums.mean_weight, inverse / rows
    seen = np.minimum(trials * chance * mean, trials)
    p_value = special.betainc(seen, trials - seen + 1, chance)
    named = np.array(sums.actions)[sums.action[first]] != ""
    failing = np.flatnonzero(named & (p_value < alarms / len(first)) & (mean > 1 + _ROUNDING))
    if not len(failing):
        return None
    at = min(failing, key=lambda at: (p_value[at], -mean[at]))
    share = sums.rows @ np.isin(level, level[first[failing]]) / sums.rows.sum()
    action, name = sums.actions[sums.action[first[at]]], names[level[first[at]]]
    return ActionExcess(action, role, name, mean[at], share, p_value[at])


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
    if test.worst and test.reason != _FOUND_EARLIER:
        late = " If that segment is set after the action, leave it out."
        message = (
            f"{test.reason} So they are not the logger's real chances, and the values may be "
            "biased. Look for a later step that overrides or drops decisions, or use "
            "--estimate-propensity. If `action` is not the decision, name the right column with "
            f"--action, or drop it.{late * test.worst.within.startswith(SEGMENT)}"
        )
        yield Finding("propensities_wrong", message, details=vars(test.worst))


def propensity_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("exploration", None, "More rows will not help: correct the propensities.")
    for found in coded(stakes.warnings, "propensities_wrong")[:1]:
        swing = (1 - 1 / found.details["mean"]) * found.details["share"] * stakes.reward_width
        # Each of two actions may be off by that much, in either direction.
        yield Doubt(found.code, "the propensities are wrong", 2 * swing, step)
