"""The one expression that validates a table and reduces it to sums, in any engine."""

from functools import reduce
from operator import and_, mul

import narwhals as nw
import numpy as np

from bayesope.data.bad_values import refuse_bad_values
from bayesope.data.engines.table import HASH_DIGITS, NO_INTEGER, Frame
from bayesope.data.limits import MAX_CELLS, MAX_SUMS, too_many_cells
from bayesope.data.names import tidy
from bayesope.data.plan import Plan
from bayesope.data.sums import BUCKETS, ROWS, TableSums, policy_pairs, sum_names
from bayesope.problems import InputError


def aggregate(plan: Plan, baseline: str | None) -> tuple[TableSums, dict[str, np.ndarray]]:
    """The sums, and each group's labels as the engine holds them."""
    frame, names = _grouped(plan, baseline)
    most = MAX_SUMS // len(names) if "unit" in plan.fields else cell_limit(plan, baseline)
    found = plan.table.fetch(frame.head(most + 1))
    if found.pop("bad", np.zeros(1)).any():
        refuse_bad_values(plan)
    if len(found[ROWS]) > most:
        raise too_many_cells(plan.table.name) if most == MAX_CELLS else too_many_sums(plan, most)
    keys = {alias: found[alias] for alias in plan.label_keys}
    sums = TableSums(
        name=plan.table.name,
        labels={name: _texts(keys[alias]) for name, alias in plan.mappers.items()},
        audited=_texts(keys["audited"]) if "audited" in keys else None,
        bucket=found["bucket"].astype(np.int64) if "unit" in plan.fields else None,
        columns={name: np.asarray(found[name], dtype=float) for name in names},
        policies=plan.policies,
        reward_cap=plan.reward_cap if "reward" in plan.fields else None,
    )
    return sums, keys


def cell_limit(plan: Plan, baseline: str | None) -> int:
    return min(MAX_CELLS, MAX_SUMS // len(_sum_names(plan, baseline)))


def too_many_sums(plan: Plan, most: int) -> InputError:
    groups = "pairs of a cell and a bucket of units" if "unit" in plan.fields else "cells"
    return InputError(
        f"{plan.table.name} has over {most:,} distinct {groups}, which with "
        f"{len(plan.policies)} policies passes the limit of {MAX_SUMS:,} sums. Review fewer "
        "policies at a time (--policies), or use fewer mappers (--mappers)."
    )


def _sum_names(plan: Plan, baseline: str | None) -> list[str]:
    pairs = policy_pairs(plan.policies, baseline) if "reward" in plan.fields else []
    return sum_names(pairs, plan.modelled, "s" in plan.fields)


def _grouped(plan: Plan, baseline: str | None) -> tuple[Frame, list[str]]:
    keys = {alias: nw.col(alias) for alias in plan.label_keys}
    if "unit" in plan.fields:
        keys["bucket"] = nw.col("unit") % BUCKETS
    keys = keys or {"whole": nw.lit(0)}
    checks = {"bad": _any_rule_broken(plan)} if plan.rules else {}
    first = plan.factors() | _side_terms(plan) | checks
    counted = ["n"] if "n" in plan.fields else []
    values = {
        name: _product(counted + ([] if name == ROWS else name.split("_")[1:]))
        for name in _sum_names(plan, baseline)
    }
    values |= _extremes(plan) | {name: nw.col(name) for name in _side_terms(plan)}
    # Products are made before the group-by, since some engines take only plain columns in it.
    frame = plan.rows().with_columns(**keys).select(*keys, **first)
    frame = frame.with_columns(**values).group_by(*keys).agg(*map(_merged, [*values, *checks]))
    return frame, list(values)


def _product(factors: list[str]) -> nw.Expr:
    return reduce(mul, map(nw.col, factors)) if factors else nw.lit(1.0)


def _merged(name: str) -> nw.Expr:
    if name.startswith("min_"):
        return nw.col(name).min()
    return nw.col(name).max() if name.startswith("max_") else nw.col(name).sum()


def _any_rule_broken(plan: Plan) -> nw.Expr:
    holds = reduce(and_, (rule.holds for rule in plan.rules))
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


def _texts(values: np.ndarray) -> np.ndarray:
    listed = values.tolist()
    texts = {value: "" if value == NO_INTEGER else tidy(value) for value in set(listed)}
    return np.array([texts[value] for value in listed], dtype=object)
