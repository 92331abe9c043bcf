"""A reward that only some rows have becomes one that all have, with the same mean.

With f a guess at the reward, G whether the row was graded, and q the chance of that,

    y = f + G (r - f) / q

(Robins, Rotnitzky and Zhao, 1994; with a judge for f, Angelopoulos, Duchi and Zrnic, 2023). f gets
pooled effects of the arm, the intent and the other keys, and q may differ by the same keys. A few
grades say little about their own variance, so each row also carries what grading should add to
y squared, s^2 (1 / q - 1), beside what it did add. The valuation pools the two.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import narwhals as nw
import numpy as np

from bayesope.columns.plan import Plan, Stage
from bayesope.designs.effects import (
    Effects,
    by_level,
    levels_of,
    log_rates,
    mean_effects,
    with_effects,
)
from bayesope.designs.passes import COPIES, MASS, totals, where
from bayesope.tables.table import Frame

_PRIOR_GRADES = 50  # at which an arm's own variance counts as much as that of all arms
_LEAST_VARIANCE = 0.5  # of a grade as far off as the range is wide, among all of them
_SKEW = 12.0  # over the degrees of freedom, widens as Student's t would with heavy tails


class Slot(NamedTuple):
    """The stage adds `name`, and `name_g`, `name_u` and `name_e`: see `RewardSums.graded`."""

    name: str
    graded: nw.Expr
    reward: nw.Expr
    guess: nw.Expr


def grading_keys(plan: Plan) -> list[str]:
    """Those known before any grade: the groups, and the intent or one mapper's label."""
    return [*plan.groups.values(), *["label"] * ("label" in plan.fields)]


def read_label(plan: Plan) -> None:
    """Under a name of its own, since the scan may pool rare labels."""
    for alias in plan.label_keys[:1]:
        plan.read("label", plan.fields[alias].column, "key")
        plan.carried.append("label")


def completion(
    plan: Plan, slots: Sequence[Slot], keys: Sequence[str], width: float, arm: str | None = None
) -> tuple[Stage, np.ndarray]:
    """With each slot's grades. `width` is that of their range; `arm` may be any action's key."""
    sums: dict[str, nw.Expr] = {}
    for slot in slots:
        error = slot.reward - slot.guess
        terms = COPIES, MASS, MASS * error, MASS * error * error
        sums |= {f"{slot.name}_{at}": where(slot.graded, x) for at, x in enumerate(terms)}
    arms = [arm] if arm else []
    table = totals(plan, plan.decided(), [*arms, *keys], sums)
    grades, *moments = table[list(sums)].to_numpy().reshape(len(table), -1, 4).transpose(2, 0, 1)
    factors = [*zip(arms), *zip(keys), *product(arms, keys)]
    exact = ("arm",) if arm == "arm" else ()
    rates = log_rates(table, moments[0], factors, exact)
    in_rows = np.array(moments) * grades.sum(0) / moments[0].sum(0).clip(1e-300)
    effects, squares, used = mean_effects(table, in_rows, factors, exact)

    freedom = max(grades.sum() - used.sum() - 1, 1.0)
    stretch = np.sqrt(grades.sum() / freedom * (1 + _SKEW / freedom))
    squares *= stretch**2
    common = (squares.sum() + _LEAST_VARIANCE * width**2 / (grades.sum() + 1) ** 0.5) / (
        grades.sum() + 1
    )
    levels, code = levels_of(table.assign(all=0), (arm or "all",))
    own = (by_level(squares, code) + _PRIOR_GRADES * common) / (
        by_level(grades, code) + _PRIOR_GRADES
    )
    variances = Effects(0 * own[0], [(levels, own)]) if arm else Effects(own[0])

    def stage(rows: Frame) -> Frame:
        fitted = {"rate": rates, "bias": effects, "variance": variances}
        named = {tuple(f"{slot.name}_{x}" for slot in slots): each for x, each in fitted.items()}
        rows = with_effects(plan, rows, named)
        found = {}
        for name, graded, reward, guess in slots:
            chance = nw.col(f"{name}_rate").clip(None, 0.0).exp()
            guess = guess + nw.col(f"{name}_bias")
            jump = where(graded, (reward - guess) * (1 + (1 / chance - 1) * float(stretch)))
            found[name], found[f"{name}_g"] = guess + jump, where(graded)
            found[f"{name}_u"] = nw.col(f"{name}_variance") * (1 / chance - 1)
            found[f"{name}_e"] = jump * jump * (1 - chance)
        return rows.with_columns(**found)

    return stage, grades.sum(0)
