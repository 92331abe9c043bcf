"""With fitted propensities: how strong a hidden confounder would have to be to turn a verdict.

In the marginal sensitivity model (Tan, JASA 101, 2006), a confounder multiplies the odds of the
logged action by a factor between 1 / strength and strength. A weight w then moves by
w (1 - propensity) (factor - 1), whose mean is 0 given the features and the action. So a value moves
by at most (strength - 1 / strength) / 2 times its *exposure*, the mean of
w (1 - propensity) |reward - predicted reward|. The logger's own value is observed, and stays.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesope.arrays import TINY
from bayesope.cells.reduction import Reduction
from bayesope.names import column_key
from bayesope.options.reading import REWARD
from bayesope.problems import Finding
from bayesope.records import Interval
from bayesope.shift.draws import ShiftDraws, mean_psi
from bayesope.statistics import WEIGHTED_REWARD, Row

CODE = "hidden_confounder"


def exposures(
    reduction: Reduction, shift: ShiftDraws, mix: np.ndarray | None, guarded: Sequence[str]
) -> list[Finding]:
    """For each candidate, on the target's or a stated mix. `with_strengths` words them."""
    strata, rows = reduction.strata, reduction.rows
    if strata is None or rows is None or not reduction.propensity_errors:
        return []
    psi = mean_psi(shift) if mix is None else mix / shift.source_share.mean((0, 1))
    factor, names = np.asarray(shift.mean_intent_given_cell @ psi), strata.rewards.policies

    def totals(column: str) -> np.ndarray:
        """(candidate,)"""
        return factor[strata.cell] @ strata.metric(column).totals[:, 1:, WEIGHTED_REWARD]

    def exposed(column: str, per: str | None) -> list[float]:
        # A ratio R = reward / per moves as the mean of (reward - R per) / mean per does.
        scale = totals(per) + TINY if per else factor[strata.cell] @ strata.rows
        means = zip(names, (totals(column) / scale).tolist(), strict=True)
        terms = [(name, partial(_exposure, column, per, mean)) for name, mean in means]
        return list((rows.sums(terms, factor) / scale).tolist())

    of_reward, others = exposed(REWARD, strata.per), {x: exposed(x, None) for x in guarded}
    return [
        Finding(CODE, "", name, {"exposure": exposure} | _of_guardrails(others, at))
        for at, (name, exposure) in enumerate(zip(names, of_reward, strict=True))
    ]


def _of_guardrails(exposures: Mapping[str, Sequence[float]], at: int) -> dict[str, Any]:
    found = {column: {"exposure": each[at]} for column, each in exposures.items()}
    return {"guardrails": found} if found else {}


def _exposure(column: str, per: str | None, mean: float, row: Row) -> Any:
    if column != REWARD:
        miss = row.metrics[column_key(column)] - mean
    elif per:
        miss = row.reward - mean * row.metrics[column_key(per)]
    else:
        miss = row.reward - (0.0 if row.predicted_reward is None else row.predicted_reward)
    return row.cell_factor * row.weight * (1 - row.propensity) * (miss * miss) ** 0.5


def with_strengths(
    warnings: Sequence[Finding],
    judged: Mapping[str, tuple[str, Interval]],
    margin: float,
    baseline: str | None,
    rooms: Mapping[tuple[str, str], float],
) -> list[Finding]:
    """For these verdicts and lifts. `margin` is the lift at which a verdict changes.

    `rooms` has, by candidate and guardrail, the distance from its interval to its limit.
    """
    held = {
        each.policy: each.details.get("guardrails", {}) for each in warnings if each.code == CODE
    }
    exposure = {each.policy: each.details["exposure"] for each in warnings if each.code == CODE}

    def stated(found: Finding) -> Finding:
        name = str(found.policy)
        verdict, lift = judged[name]
        reach = exposure[name] + exposure.get(baseline, 0.0)
        room = max(lift.lower - margin, margin - lift.upper, 0.0)
        strength = _strength(room, reach) if room and verdict != "cannot_tell" else None
        reversing = _strength(abs(lift.estimate - margin), reach)
        if name == baseline:
            message = f"A confounder could move the baseline {name!r} too, which is allowed for."
        elif strength is not None:
            message = (
                f"To turn the verdict on the lift of {name!r}, a hidden confounder would have "
                "to change the odds of the logged action by a factor of at least "
                f"{strength:.2f}, among rows with the same features; to reverse the estimate, "
                f"{reversing:.2f}."
            )
        elif reversing is not None:
            message = (
                f"The lift of {name!r} is in doubt even with no hidden confounder. One that "
                f"changed the odds of the logged action by a factor of {reversing:.2f}, among rows "
                "with the same features, might reverse the estimate."
            )
        else:
            message = f"No hidden confounder could move the lift of {name!r}."
        guardrails = {}
        for column, own in held[name].items():
            both = own["exposure"] + held.get(baseline, {}).get(column, {}).get("exposure", 0.0)
            turning = _strength(rooms[name, column], both) if rooms.get((name, column)) else None
            guardrails[column] = {"exposure": own["exposure"], "strength": turning}
            if turning:
                message += f" To turn the guardrail on {column!r}, a factor of {turning:.2f}."
        details: dict[str, Any] = {
            "exposure": exposure[name],
            "strength": strength,
            "reversing_strength": reversing,
        }
        details |= {"guardrails": guardrails} if guardrails else {}
        return replace(found, message=message, details=details)

    return [stated(each) if each.code == CODE else each for each in warnings]


def _strength(distance: float, exposure: float) -> float | None:
    """Solves (strength - 1 / strength) / 2 x exposure = distance."""
    return math.exp(math.asinh(distance / exposure)) if exposure > 0 else None
