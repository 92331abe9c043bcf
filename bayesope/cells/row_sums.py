"""Further passes over rows that were scanned, with a number for each row's cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import narwhals as nw
import numpy as np

from bayesope.cells import sums
from bayesope.cells.scan import Columns
from bayesope.columns.plan import Plan
from bayesope.names import column_key
from bayesope.statistics import Row, Term, rounded
from bayesope.tables.table import Frame


@dataclass(frozen=True)
class LogPart:
    plan: Plan
    keys: Columns  # each entry's labels as the engine holds them
    cell: np.ndarray  # (entry,); -1 for rows that were dropped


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
    frame = with_cell_factor(part, plan.decisions(), factor[part.cell])
    values = {}
    for number, (candidate, term) in enumerate(terms):
        policy = plan.policies.index(candidate) + 1
        weight, reward = nw.col(f"w{policy}"), nw.col("r")
        if plan.own_rewards:
            reward = nw.when(weight != 0).then(nw.col(f"y{policy}") / weight).otherwise(0.0)
        row = Row(
            weight=weight,
            reward=reward,
            cell_factor=nw.col("cell_factor"),
            sample_weight=nw.col("s") if "s" in plan.fields else nw.lit(1.0),
            predicted_reward=nw.col("predicted") if policy in plan.modelled else None,
            predicted_value=nw.col(f"v{policy}") if policy in plan.modelled else None,
            indicator=lambda comparison: comparison.cast(nw.Float64),
            signed=plan.is_gathered,
            propensity=nw.col("propensity"),
            metrics={column_key(name): nw.col(f"k{n}") for n, name in enumerate(plan.metrics, 1)},
        )
        value = term(row)
        value = value.cast(nw.Float64) if isinstance(value, nw.Expr) else nw.lit(float(value))
        for alias in ("n", "s"):
            value = value * nw.col(alias) if alias in plan.fields else value
        values[f"term{number}"] = value
    totals = frame.with_columns(**values).select(nw.col(*values).sum())
    return np.array([column[0] for column in plan.table.fetch(totals).values()], dtype=float)


def with_cell_factor(part: LogPart, rows: Frame, factor: np.ndarray) -> Frame:
    """The rows, with `factor` (entry,) as the column `cell_factor`."""
    factor = factor.astype(float)
    if (factor == factor[0]).all():
        return rows.with_columns(cell_factor=nw.lit(float(factor[0])))
    # A cell has an entry for each bucket of units and each level of a group.
    codes = [sums.text_codes(keys)[1] for keys in part.keys.values()]
    first, _ = sums.group_codes(codes, len(factor))
    columns = {alias: keys[first].tolist() for alias, keys in part.keys.items()}
    lookup = part.plan.table.small(columns | {"cell_factor": factor[first].tolist()})
    return rows.join(lookup, on=list(part.keys), how="left")


def largest_weighted_rewards(parts: Sequence[LogPart], policy: int, most: int) -> np.ndarray:
    """The largest values of |s w r| over the rows, in falling order."""
    found = []
    for plan in (part.plan for part in parts):
        size = nw.col(f"size{policy}") * (nw.col("s") if "s" in plan.fields else 1.0)
        frame = plan.decisions().with_columns(size=size)
        top = plan.table.fetch(
            frame.select("size", "copies").sort("size", descending=True).head(most)
        )
        found.append(np.repeat(top["size"], np.minimum(top["copies"], most).astype(int)))
    return np.sort(np.concatenate(found))[::-1][:most]
