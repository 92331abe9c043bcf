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
import pandas as pd

from bayesope.columns.plan import Plan, Stage
from bayesope.designs.design import DesignFacts
from bayesope.designs.effects import (
    Effects,
    by_level,
    levels_of,
    log_rates,
    mean_effects,
    with_effects,
)
from bayesope.designs.passes import COPIES, MASS, overall, totals, where
from bayesope.designs.shares import label_keys
from bayesope.options.reading import REWARD
from bayesope.problems import Finding
from bayesope.tables.table import Frame

_PRIOR_GRADES = 50  # at which an arm's own variance counts as much as that of all arms
_LEAST_VARIANCE = 0.5  # of a grade as far off as the range is wide, among all of them
_NOTABLE = 0.03  # of the rows
_BANDS = 2  # standard deviations each way, in which a judge's curve has its own effects
_SKEW = 12.0  # over the degrees of freedom, widens as Student's t would with heavy tails


class Slot(NamedTuple):
    """The stage adds `name`, and `name_g`, `name_u` and `name_e`: see `RewardSums.graded`."""

    name: str
    graded: nw.Expr
    reward: nw.Expr
    guess: nw.Expr


def grading_keys(plan: Plan) -> list[str]:
    """Those known before any grade."""
    return [*plan.groups.values(), *label_keys(plan)]


class Reach(NamedTuple):
    """How far apart two grades can be."""

    width: float
    is_bound: bool  # and not just what was seen

    @classmethod
    def of(cls, least: float, most: float, stated: tuple[float, float] | None = None) -> "Reach":
        if stated or 0 <= least <= most <= 1:
            return cls(float(np.ptp(stated or (0, 1))), True)
        return cls(most - least or abs(most), least == most)


class Completion(NamedTuple):
    stage: Stage
    grades: np.ndarray  # (slot,)
    unseen: np.ndarray  # (slot,) the share of the rows that are of kinds with no grades


def completion(
    plan: Plan, slots: Sequence[Slot], keys: Sequence[str], reach: Reach, arm: str | None = None
) -> Completion:
    """`arm` may be any action's key."""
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
    levels, code = levels_of(table.assign(all=0), (arm or "all",))
    far = _LEAST_VARIANCE * reach.width**2
    least = far * reach.is_bound * len(slots) * (len(levels) if exact else 1)  # as Jeffreys' prior
    common = max(squares.sum() + far / (grades.sum() + 1) ** 0.5, least) / (grades.sum() + 1)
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

    uneven = [tuple(each) for each, _ in rates.tables if arm not in each or exact]
    return Completion(stage, grades.sum(0), _unseen(table, grades, uneven))


def _unseen(
    table: pd.DataFrame, grades: np.ndarray, factors: Sequence[tuple[str, ...]]
) -> np.ndarray:
    """By the factor that has most. Levels with one grade show how many have none by chance, as in
    Good and Turing's estimate. An arm with none at all is left to its own warning."""
    mass, found = table["mass"].to_numpy(), np.zeros(grades.shape[1])
    if "arm" in table:
        arm = levels_of(table, ("arm",))[1]
        mass = mass * (by_level(grades, arm).sum(1) > 0)[arm]
    for keys in factors:
        code = levels_of(table, keys)[1]
        share, counts = np.bincount(code, mass) / mass.sum(), by_level(grades, code)
        found = np.maximum(found, share @ (counts == 0) - 2 * share @ (counts == 1))
    return found


def allow_for_unseen(facts: DesignFacts, shares: dict[str, float], spread: float) -> list[Finding]:
    """By policy. Its reward on those rows may be off by as much as grades `spread`."""
    if not (shares := {name: each for name, each in shares.items() if each > _NOTABLE}):
        return []
    allowed = facts.allowances.setdefault(REWARD, {})
    allowed |= {x: float(np.hypot(allowed.get(x, 0.0), y * spread)) for x, y in shares.items()}
    message = (
        f"About {max(shares.values()):.0%} of the rows are of a period, intent, segment or judge's "
        "score that has no true rewards, and the intervals allow for that. Grade some of every "
        "kind, as `bayesope audit --grades` does."
    )
    return [Finding("grades_uneven", message, details={"shares": shares})]


def band(plan: Plan, score: nw.Expr) -> nw.Expr:
    """The nearest whole number of standard deviations from its mean, up to a few."""
    seen = overall(plan, plan.decided(), {"one": MASS * score, "two": MASS * score * score})
    mean = seen["one"] / seen["mass"]
    spread = max(seen["two"] / seen["mass"] - mean**2, 1e-9 * mean**2, 1e-300) ** 0.5
    return ((score - mean) / spread + 0.5).clip(-_BANDS, _BANDS).floor()
