"""The share of the decisions that went one way, which may change by day and by logger."""

from collections.abc import Sequence

import narwhals as nw
import pandas as pd

from bayesope.columns.plan import Plan, Stage
from bayesope.designs.effects import log_rates, with_effects
from bayesope.designs.passes import MASS, totals, where
from bayesope.options.reading import DAY
from bayesope.tables.table import Frame


def share_stage(plan: Plan, rows: Frame, ways: Sequence[nw.Expr], names: Sequence[str]) -> Stage:
    """One that adds those columns: each way's share of the whole or, if it moved, of the day."""
    keys = ("logger_key",) * ("logger_key" in plan.fields) + ("date",) * bool(plan.period)

    def dated(rows: Frame) -> Frame:
        return rows.with_columns(date=(nw.col("time") / DAY).floor()) if plan.period else rows

    terms = {name: where(way, MASS) for name, way in zip(names, ways, strict=True)}
    table: pd.DataFrame = totals(plan, dated(rows), keys, terms)
    rates = log_rates(table, table[list(names)].to_numpy(), [keys] * bool(keys), pool=False)

    def stage(rows: Frame) -> Frame:
        rows = with_effects(plan, dated(rows), {tuple(names): rates})
        return rows.with_columns(**{name: nw.col(name).exp() for name in names})

    return stage
