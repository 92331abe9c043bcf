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
from bayesope.designs.passes import COPIES, MASS, grouped, overall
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
    sums = {f"e{m}": error for m, error in enumerate(errors)} | {"size": nw.lit(1.0)}
    for n in plan.numbers:
        excess = scale * (nw.col(f"w{n}") - 1)
        sums |= {f"d{n}": excess, f"dd{n}": excess * excess}
        sums |= {f"de{n}_{m}": excess * error for m, error in enumerate(errors)}
    most = {
        "bad": nw.col("bad"),
        "copies": nw.col("copies"),
        "mass": nw.lit(1.0) if of_rows else MASS,
    }
    if by_unit := "unit" in plan.fields:
        most["unit"] = nw.col("unit")
    terms = {}
    for n in plan.numbers:
        excess = nw.col(f"d{n}")
        terms[f"a{n}"] = pairs = (excess * excess - nw.col(f"dd{n}")) / 2
        for m in range(len(errors)):
            terms[f"b{n}_{m}"] = excess * nw.col(f"e{m}") - nw.col(f"de{n}_{m}")
            terms[f"c{n}_{m}"] = pairs * nw.col(f"e{m}")
    groups = grouped(rows, [key], sums, most=most).with_columns(**terms)
    size, products = nw.col("size"), {x: MASS * nw.col(x) for x in terms}
    products |= {f"dd{n}": MASS * nw.col(f"dd{n}") for n in plan.numbers}
    products |= {"size": MASS * size, "pairs": MASS * size * (size - 1) / 2}
    if by_unit:  # whose groups are not independent
        sizes = {"mass": MASS, "copies": COPIES}
        groups = grouped(groups, ["unit"], products | sizes, most={"bad": nw.col("bad")})
        groups, products = groups.with_columns(copies=nw.lit(1.0)), {x: nw.col(x) for x in products}
    seen = overall(plan, groups, products | {f"{x}_2": products[x] ** 2 / COPIES for x in terms})

    def means(letter: str, least: np.ndarray | float = 0.0) -> Means:
        names = [name for name in terms if name[0] == letter]
        mean, square = (np.array([seen[x + y] for x in names]) / seen["mass"] for y in ("", "_2"))
        error = np.sqrt(np.maximum(square / seen["mass"], least))
        error += 1e-9 if seen["copies"] >= _FEWEST_GROUPS else np.inf
        return Means(*(each.reshape(len(plan.numbers), -1).T for each in (mean, error)))

    # Independent rows would give this variance, though two large weights may never have met.
    spread = np.array([seen[f"dd{n}"] for n in plan.numbers]) / seen["size"]
    expected = spread**2 * seen["pairs"] / seen["mass"] / seen["copies"]
    return Interactions(means("a", expected), means("b"), means("c"))
