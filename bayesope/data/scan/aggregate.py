"""The one expression that validates a table and reduces it to sums, in any engine."""

from functools import reduce
from operator import mul

import narwhals as nw
import numpy as np

from bayesope.data.engines.table import HASH_DIGITS, NO_INTEGER, Frame
from bayesope.data.limits import MAX_CELLS, MAX_SUMS, too_many_cells
from bayesope.data.names import tidy
from bayesope.data.options import ReadOptions
from bayesope.data.scan.bad_values import check_values
from bayesope.data.scan.guard import fits
from bayesope.data.scan.plan import Plan
from bayesope.data.sums import BUCKETS, ROWS, TableSums, policy_pairs, sum_names
from bayesope.problems import InputError

_FEWER_BUCKETS = 64  # where the cells are too many for BUCKETS; it divides that, so parts merge


def aggregate(plan: Plan, options: ReadOptions) -> tuple[TableSums, dict[str, np.ndarray]]:
    """The sums, and each group's labels as the engine holds them."""
    values = _values(plan, options.baseline)
    most_groups = MAX_SUMS // len(values)
    most_cells = min(MAX_CELLS, most_groups)
    if not fits(plan, most_cells, [options.not_run, *map(tidy, options.intents or ())]):
        raise _too_large(plan, most_cells)
    most = most_groups if "unit" in plan.fields else most_cells
    for buckets in (BUCKETS, _FEWER_BUCKETS) if "unit" in plan.fields else (BUCKETS,):
        found = plan.table.fetch(_grouped(plan, values, buckets).head(most + 1))
        if len(found[ROWS]) <= most:
            break
        found.clear()
    else:
        raise _too_large(plan, most)
    if found.pop("bad", np.zeros(1)).any():
        check_values(plan)
        raise InputError(f"{plan.table.name} changed while it was being read. Try again.")
    keys = {alias: found[alias] for alias in plan.label_keys}
    sums = TableSums(
        name=plan.table.name,
        labels={name: label_texts(keys[alias]) for name, alias in plan.mappers.items()},
        audited=label_texts(keys["audited"]) if "audited" in keys else None,
        bucket=found["bucket"].astype(np.int64) if "unit" in plan.fields else None,
        columns={name: np.asarray(found[name], dtype=float) for name in values},
        policies=plan.policies,
        reward_cap=plan.reward_cap if "reward" in plan.fields else None,
        buckets=buckets,
    )
    return sums, keys


def _too_large(plan: Plan, most: int) -> InputError:
    if most == MAX_CELLS:
        return too_many_cells(plan.table.name)
    groups = "cells, counted once in each bucket of units" if "unit" in plan.fields else "cells"
    return InputError(
        f"There are over {most:,} distinct {groups} in {plan.table.name}, which with "
        f"{len(plan.policies)} policies passes the limit of {MAX_SUMS:,} sums. Review fewer "
        "policies at a time (--policies), or use fewer mappers (--mappers)."
    )


def _values(plan: Plan, baseline: str | None) -> dict[str, nw.Expr]:
    """What a row brings to each column of the sums, in terms of its factors and side terms."""
    pairs = policy_pairs(plan.policies, baseline) if "reward" in plan.fields else []
    counted = ["n"] if "n" in plan.fields else []
    sums = {
        name: _product(counted + ([] if name == ROWS else name.split("_")[1:]))
        for name in sum_names(pairs, plan.modelled, "s" in plan.fields)
    }
    return sums | _extremes(plan) | {name: nw.col(name) for name in _side_terms(plan)}


def _grouped(plan: Plan, values: dict[str, nw.Expr], buckets: int) -> Frame:
    keys = {alias: nw.col(alias) for alias in plan.label_keys}
    if "unit" in plan.fields:
        keys["bucket"] = nw.col("unit") % buckets
    keys = keys or {"whole": nw.lit(0)}
    checks = {"bad": any_rule_broken(plan)} if plan.rules else {}
    # Products are made before the group-by, since some engines take only plain columns in it.
    return (
        plan.rows()
        .with_columns(**keys, **plan.factors(), **_side_terms(plan), **checks)
        .with_columns(**values)
        .group_by(*keys)
        .agg(*map(merged, [*values, *checks]))
    )


def _product(factors: list[str]) -> nw.Expr:
    return reduce(mul, map(nw.col, factors)) if factors else nw.lit(1.0)


def merged(name: str) -> nw.Expr:
    if name.startswith("min_"):
        return nw.col(name).min()
    return nw.col(name).max() if name.startswith("max_") else nw.col(name).sum()


def any_rule_broken(plan: Plan) -> nw.Expr:
    holds = nw.all_horizontal((rule.holds for rule in plan.rules), ignore_nulls=False)
    return nw.when(holds).then(nw.lit(0.0)).otherwise(nw.lit(1.0))


def _extremes(plan: Plan) -> dict[str, nw.Expr]:
    if "reward" not in plan.fields:
        return {}
    found = {"min_r": nw.col("r"), "max_r": nw.col("r")}
    weight = ["s"] if "s" in plan.fields else []
    for policy in range(0 if weight else 1, len(plan.policies) + 1):
        factors = weight + ([f"w{policy}"] if policy else [])
        found[f"max_w{policy}"] = _product(factors)
        found[f"max_abs_w{policy}_r"] = _product([*factors, "r"]).abs()
    return found


def _side_terms(plan: Plan) -> dict[str, nw.Expr]:
    """What is kept of a row besides products of its factors."""
    found = {}
    if "propensity" in plan.fields:
        found["min_propensity"] = nw.col("propensity")
    if "unit" in plan.fields:
        found["min_unit_hash"] = nw.col("unit").cast(nw.Float64) / 16.0**HASH_DIGITS
    if "reward" in plan.fields and plan.reward_cap is not None:
        excess = (nw.col("reward") - plan.reward_cap).clip(0.0, None)
        count, weight = (_product([name] if name in plan.fields else []) for name in "ns")
        found["capped_rows"] = count * (excess > 0).cast(nw.Float64)
        found["capped_amount"] = count * weight * excess
    return found


def label_texts(values: np.ndarray) -> np.ndarray:
    listed = values.tolist()
    texts = {value: "" if value == NO_INTEGER else tidy(value) for value in set(listed)}
    return np.array([texts[value] for value in listed], dtype=object)
