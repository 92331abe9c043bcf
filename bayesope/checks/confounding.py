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

from bayesope.cells.reduction import Reduction
from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, Row
from bayesope.problems import Finding
from bayesope.records import Interval
from bayesope.sampling.arrays import TINY
from bayesope.shift.draws import ShiftDraws, mean_psi

CODE = "hidden_confounder"


def exposures(reduction: Reduction, shift: ShiftDraws, mix: np.ndarray | None) -> list[Finding]:
    """For each candidate, on the target's or a stated mix. `with_strengths` words them."""
    sums, rows = reduction.rewards, reduction.rows
    if sums is None or rows is None or not reduction.propensity_errors:
        return []
    psi = mean_psi(shift) if mix is None else mix / shift.source_share.mean((0, 1))
    factor = np.asarray(shift.mean_intent_given_cell @ psi)
    # A ratio R = reward / per moves as the mean of (reward - R per) / mean per does.
    scale = np.full(len(sums.policies), factor @ sums.totals[:, 0, WEIGHT])
    ratios = np.zeros(len(scale))
    if reduction.strata and reduction.strata.per:
        scale = rows.sums([(name, _weighted_per) for name in sums.policies], factor) + TINY
        ratios = factor @ sums.totals[:, 1:, WEIGHTED_REWARD] / scale
    terms = [
        (n, partial(_exposure, r)) for n, r in zip(sums.policies, ratios.tolist(), strict=True)
    ]
    found = zip(sums.policies, (rows.sums(terms, factor) / scale).tolist(), strict=True)
    return [Finding(CODE, "", name, {"exposure": exposure}) for name, exposure in found]


def _weighted_per(row: Row) -> Any:
    return row.cell_factor * row.weight * row.per


def _exposure(ratio: float, row: Row) -> Any:
    expected = row.predicted_reward if row.per is None else ratio * row.per
    miss = row.reward - (0.0 if expected is None else expected)
    return row.cell_factor * row.weight * (1 - row.propensity) * (miss * miss) ** 0.5


def with_strengths(
    warnings: Sequence[Finding],
    judged: Mapping[str, tuple[str, Interval]],
    margin: float,
    baseline: str | None,
) -> list[Finding]:
    """For these verdicts and lifts. `margin` is the lift at which a verdict changes."""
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
        details = {
            "exposure": exposure[name],
            "strength": strength,
            "reversing_strength": reversing,
        }
        return replace(found, message=message, details=details)

    return [stated(each) if each.code == CODE else each for each in warnings]


def _strength(distance: float, exposure: float) -> float | None:
    """Solves (strength - 1 / strength) / 2 x exposure = distance."""
    return math.exp(math.asinh(distance / exposure)) if exposure > 0 else None
