"""Passes over a table in its engine: one to validate and sum it, further ones over a log."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any

import narwhals as nw
import numpy as np

from bayesope.cells.statistics import Row, Term
from bayesope.cells.sums import (
    BUCKETS,
    RARE,
    ROWS,
    TableSums,
    group_codes,
    policy_pairs,
    rounded,
    sum_names,
    text_codes,
)
from bayesope.columns.options import ReadOptions
from bayesope.columns.plan import Plan, check_values
from bayesope.limits import MAX_CELLS, MAX_INTENTS, MAX_SUMS, too_many_cells, too_many_labels
from bayesope.problems import InputError
from bayesope.tables.names import tidy
from bayesope.tables.table import HASH_DIGITS, NO_INTEGER, Field, Frame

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


_FIRST_LOOK = 100_000  # rows
_SETTLED = 0.005  # a share of rows that are alone in their cell, below which new cells are few
_FEW_CELLS = 10_000
_MOST_KEPT = 3 * MAX_INTENTS  # labels of one column
_EXAMPLES = 20


def fits(plan: Plan, most_cells: int, protected: Iterable[str]) -> bool:
    """Whether the cells may be within the limit, judging by ever more of the first rows.

    On the way, a column of ids is refused, and the plan is made to pool one-off labels in the
    engine, all but those that are `protected`.
    """
    if plan.table.is_small or not plan.label_keys:
        return True
    size = _FIRST_LOOK
    rows, cells, alone = _census(plan, size)
    if cells > _FEW_CELLS or (rows == size and alone > _SETTLED * rows):
        pooled = [_pool(plan, alias, rows == size, protected) for alias in plan.label_keys]
        rows, cells, alone = _census(plan, size) if any(pooled) else (rows, cells, alone)
    while cells <= most_cells and rows == size and alone > _SETTLED * rows:
        size *= 4
        rows, cells, alone = _census(plan, size)
    return cells <= most_cells


def _counts(frame: Frame, keys: list[str]) -> Frame:
    return frame.group_by(*keys).agg(nw.len().alias("uses"))


def _census(plan: Plan, size: int) -> tuple[float, float, float]:
    """Rows, cells, and rows alone in their cell, among the first rows."""
    counts = _counts(plan.rows().select(plan.label_keys).head(size), plan.label_keys)
    totals = counts.select(rows="uses", cells=nw.lit(1), alone=nw.col("uses") == 1)
    found = plan.table.fetch(totals.select(nw.all().cast(nw.Float64)).select(nw.all().sum()))
    return found["rows"][0], found["cells"][0], found["alone"][0]


def _pool(plan: Plan, alias: str, is_long: bool, protected: Iterable[str]) -> bool:
    table, column = plan.table, plan.fields[alias].column
    labels = table.select({alias: Field(column, "text")})
    first = _counts(labels.head(_FIRST_LOOK), [alias]).select("uses").sort("uses", descending=True)
    uses = table.fetch(first)["uses"]
    if uses[MAX_INTENTS:].sum() > 0.5 * uses.sum():
        raise too_many_labels(table.columns[column], table.name)
    if not is_long or alias == "audited" or len(uses) <= MAX_INTENTS or (uses == 1).sum() < 200:
        return False
    counts = _counts(labels, [alias]).sort("uses", alias, descending=[True, False])
    top = table.fetch(counts.head(_MOST_KEPT))
    kept = [*top[alias][: (top["uses"] > 2).sum() + _EXAMPLES].tolist(), "", *protected]
    label = plan.read(alias, column, "text")
    plan.derived[alias] = nw.when(label.is_in(kept)).then(label).otherwise(nw.lit(RARE))
    return True


@dataclass(frozen=True)
class LogPart:
    plan: Plan
    keys: dict[str, np.ndarray]  # each group's labels as the engine holds them
    cell: np.ndarray  # (group,)


@dataclass(frozen=True)
class EngineRows:
    """`LoggedRows` over the partitions of a log."""

    parts: Sequence[LogPart]

    def sums(self, terms: Sequence[tuple[str, Term]], cell_factor: np.ndarray) -> np.ndarray:
        if not terms:
            return np.zeros(0)
        factor = np.asarray(cell_factor, dtype=float)
        return rounded(np.sum([_sums(part, terms, factor) for part in self.parts], axis=0), 42)


def _sums(part: LogPart, terms: Sequence[tuple[str, Term]], factor: np.ndarray) -> np.ndarray:
    plan = part.plan
    frame = _with_cell_factor(part, factor[part.cell]).with_columns(**plan.factors())
    values = {}
    for number, (candidate, term) in enumerate(terms):
        value = term(_row(plan, plan.policies.index(candidate) + 1))
        value = value.cast(nw.Float64) if isinstance(value, nw.Expr) else nw.lit(float(value))
        for alias in ("n", "s"):
            value = value * nw.col(alias) if alias in plan.fields else value
        values[f"term{number}"] = value
    totals = frame.with_columns(**values).select(nw.col(*values).sum())
    return np.array([column[0] for column in plan.table.fetch(totals).values()], dtype=float)


def _row(plan: Plan, policy: int) -> Row:
    modelled = policy in plan.modelled
    return Row(
        weight=nw.col(f"w{policy}"),
        reward=nw.col("r"),
        cell_factor=nw.col("cell_factor"),
        sample_weight=nw.col("s") if "s" in plan.fields else nw.lit(1.0),
        predicted_reward=nw.col("predicted") if modelled else None,
        predicted_value=nw.col(f"v{policy}") if modelled else None,
        indicator=_indicator,
    )


def _indicator(comparison: Any) -> nw.Expr:
    return comparison.cast(nw.Float64)


def _with_cell_factor(part: LogPart, factor: np.ndarray) -> Frame:
    rows = part.plan.rows()
    if (factor == factor[0]).all():
        return rows.with_columns(cell_factor=nw.lit(float(factor[0])))
    # With units, a cell has a group for each bucket.
    first, _ = group_codes([text_codes(keys)[1] for keys in part.keys.values()], len(factor))
    columns = {alias: keys[first].tolist() for alias, keys in part.keys.items()}
    lookup = part.plan.table.small(columns | {"cell_factor": factor[first].tolist()})
    return rows.join(lookup, on=list(part.keys), how="left")


def largest_weighted_rewards(parts: Sequence[LogPart], policy: int, most: int) -> np.ndarray:
    """The largest values of |s w r| over the rows, in falling order."""
    found = []
    for plan in (part.plan for part in parts):
        factors = plan.factors()
        size = factors["r"] * factors.get("s", 1.0) * factors.get(f"w{policy}", 1.0)
        frame = plan.rows().with_columns(size=size.abs(), copies=factors.get("n", nw.lit(1.0)))
        top = plan.table.fetch(frame.select("size", "copies").top_k(most, by="size"))
        found.append(np.repeat(top["size"], np.minimum(top["copies"], most).astype(int)))
    return np.sort(np.concatenate(found))[::-1][:most]
