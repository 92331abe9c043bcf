"""Passes that sum a table's rows in its engine before the scan, and joins that use the sums."""

from collections.abc import Mapping, Sequence

import narwhals as nw
import numpy as np
import pandas as pd

from bayesope.columns.plan import Plan, is_given, refuse_bad_rows
from bayesope.limits import check_limit
from bayesope.names import column_key
from bayesope.options.reading import REWARD
from bayesope.statistics import rounded
from bayesope.tables.table import Frame

Terms = Mapping[str, nw.Expr]
NONE: Terms = {}
MASS, COPIES = nw.col("mass"), nw.col("copies")  # count x sample weight, and count
_MOST_GROUPS = 2_000_000


def grouped(
    rows: Frame, keys: Sequence[str], sums: Terms = NONE, least: Terms = NONE, most: Terms = NONE
) -> Frame:
    """Terms are made before the group-by, since some engines take only plain columns in it."""
    kinds = {"sum": sums, "min": least, "max": most}
    terms = {f"of_{name}": term for each in kinds.values() for name, term in each.items()}
    merged = [getattr(nw.col(f"of_{x}"), how)().alias(x) for how in kinds for x in kinds[how]]
    return rows.with_columns(**terms).group_by(*keys).agg(*merged)


def totals(
    plan: Plan,
    rows: Frame,
    keys: Sequence[str] = (),
    sums: Terms = NONE,
    least: Terms = NONE,
    most: Terms = NONE,
) -> pd.DataFrame:
    """A row for each value of the keys, with its `mass` and `copies`. Bad rows are refused."""
    sums = {"mass": MASS, "copies": COPIES} | {x: y.cast(nw.Float64) for x, y in sums.items()}
    merged = grouped(
        rows.with_columns(whole=nw.lit(0)),
        keys or ["whole"],
        sums,
        least,
        {"bad": nw.col("bad"), **most},
    )
    found = pd.DataFrame(plan.table.fetch(merged.head(_MOST_GROUPS + 1)))
    if found["bad"].any():
        refuse_bad_rows(plan)
    what = f"or more groups of rows in {plan.table.name}"
    check_limit(len(found), _MOST_GROUPS, what, "Use fewer segments, or coarser labels.")
    found[list(sums)] = rounded(np.nan_to_num(found[list(sums)].to_numpy(float)))
    return found.sort_values(list(keys), ignore_index=True) if keys else found


def overall(
    plan: Plan, rows: Frame, sums: Terms = NONE, least: Terms = NONE, most: Terms = NONE
) -> dict[str, float]:
    found = totals(plan, rows, (), sums, least, most)
    return {name: float(found[name].sum()) for name in found}


def joined(plan: Plan, rows: Frame, table: pd.DataFrame, keys: Sequence[str]) -> Frame:
    """With the table's other columns, which are null where it lacks the keys."""
    small = plan.table.small({name: table[name].tolist() for name in table})
    return rows.join(small, on=list(keys), how="left")


def residuals(plan: Plan, rows: Frame) -> dict[str, nw.Expr]:
    """By metric, less its mean. Under --per the reward's is (r - R k) / D, as in ratios.py."""
    aliases = dict(zip([REWARD, *map(column_key, plan.metrics)], plan.outcomes, strict=True))
    terms = {alias: MASS * nw.col(alias) for alias in plan.outcomes}
    terms |= {"r": where(is_given("reward"), terms["r"]), "graded": where(is_given("reward"), MASS)}
    sums = overall(plan, rows, terms)
    graded = sums["mass"] if plan.is_gathered else sums["graded"] or sums["mass"]
    means = {
        metric: sums[x] / (graded if x == "r" else sums["mass"]) for metric, x in aliases.items()
    }
    found = {metric: nw.col(alias) - means[metric] for metric, alias in aliases.items()}
    if not plan.is_gathered:  # a row without a grade says nothing
        found[REWARD] = where(is_given("reward"), found[REWARD]) * (sums["mass"] / graded)
    if plan.per and (mean := means[per := column_key(plan.per)]):
        found[REWARD] = (found[REWARD] - means[REWARD] / mean * found[per]) / mean
    return found


def where(condition: nw.Expr, value: nw.Expr | float = 1.0) -> nw.Expr:
    """0 elsewhere, even if the value is null or NaN there."""
    return nw.when(condition).then(value).otherwise(0.0)
