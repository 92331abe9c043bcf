"""Whether one row's action bears on the other rows of its page, session or user.

With d = w - 1 and e a row's reward less the mean, each of these has mean 0 over such groups if rows
are drawn independently and pay independently:

    dependence  sum over pairs of d_j d_k
    crossing    sum over j, and k other than j, of d_j e_k
    pairing     sum over pairs of d_j d_k, times the sum of e

The last two are the lift that weights by row miss, to the first and to the second order.
"""

from collections.abc import Mapping
from typing import NamedTuple

import narwhals as nw
import numpy as np

from bayesope.columns.plan import Plan
from bayesope.designs.passes import MASS, grouped, overall
from bayesope.tables.table import Frame

_FEWEST_GROUPS = 40


class Means(NamedTuple):
    """Each is (..., candidate), for one group."""

    mean: np.ndarray
    error: np.ndarray

    def beyond(self, errors: float) -> np.ndarray:
        return np.asarray(np.abs(self.mean) > errors * self.error)


class Interactions(NamedTuple):
    dependence: Means
    crossing: Means  # (metric, candidate)
    pairing: Means


def interactions(
    plan: Plan, rows: Frame, key: str, residuals: Mapping[str, nw.Expr], of_rows: bool = False
) -> Interactions:
    """Sample weights are those of whole groups, unless they are `of_rows`."""
    scale = MASS / nw.col("copies") if of_rows else nw.lit(1.0)
    errors = [scale * each for each in residuals.values()]
    sums = {f"e{m}": error for m, error in enumerate(errors)}
    for n in plan.numbers:
        excess = scale * (nw.col(f"w{n}") - 1)
        sums |= {f"d{n}": excess, f"dd{n}": excess * excess}
        sums |= {f"de{n}_{m}": excess * error for m, error in enumerate(errors)}
    most = {
        "bad": nw.col("bad"),
        "copies": nw.col("copies"),
        "mass": nw.lit(1.0) if of_rows else MASS,
    }
    terms = {}
    for n in plan.numbers:
        excess = nw.col(f"d{n}")
        terms[f"a{n}"] = pairs = (excess * excess - nw.col(f"dd{n}")) / 2
        for m in range(len(errors)):
            terms[f"b{n}_{m}"] = excess * nw.col(f"e{m}") - nw.col(f"de{n}_{m}")
            terms[f"c{n}_{m}"] = pairs * nw.col(f"e{m}")
    squares = {f"{x}_2": MASS * MASS / nw.col("copies") * nw.col(x) * nw.col(x) for x in terms}
    groups = grouped(rows, [key], sums, most=most).with_columns(**terms)
    seen = overall(plan, groups, {x: MASS * nw.col(x) for x in terms} | squares)

    def means(letter: str) -> Means:
        names = [name for name in terms if name[0] == letter]
        mean, square = (np.array([seen[x + y] for x in names]) / seen["mass"] for y in ("", "_2"))
        error = np.sqrt(square / seen["mass"]) + (
            1e-9 if seen["copies"] >= _FEWEST_GROUPS else np.inf
        )
        return Means(*(each.reshape(len(plan.numbers), -1).T for each in (mean, error)))

    return Interactions(*map(means, "abc"))
