"""The share of the decisions that went one way, which may change by time, logger and intent."""

from collections.abc import Sequence

import narwhals as nw

from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, Stage
from bayesope.designs.effects import log_rates, with_effects
from bayesope.designs.passes import MASS, totals, where
from bayesope.options.reading import DAY, ReadOptions
from bayesope.tables.table import Frame

_LABELS = "known_label", "guessed_label"
_HOUR = 3_600


def read_labels(plan: Plan, options: ReadOptions) -> None:
    """The intent and one mapper's label. A share may depend on them even where no shift is wanted.

    They get names of their own, since the scan may pool rare labels.
    """
    header = Header(plan.table)
    mappers = header.prefixed("mapper") if options.mappers is None else {}
    mappers = {x: plan.fields[y].column for x, y in plan.mappers.items()} or mappers
    columns = header.find(options.intent or "intent"), mappers[min(mappers)] if mappers else None
    for alias, column in zip(_LABELS, columns, strict=True):
        if column is not None:
            plan.read(alias, column, "key")
            plan.carried.append(alias)


def label_keys(plan: Plan) -> list[str]:
    return [alias for alias in _LABELS if alias in plan.fields]


def share_stage(plan: Plan, rows: Frame, ways: Sequence[nw.Expr], names: Sequence[str]) -> Stage:
    """One that adds those columns: each way's share, by whichever of the keys it moves with."""
    daily = ("logger_key",) * ("logger_key" in plan.fields) + ("date",) * bool(plan.period)
    finer = ["hour"] * bool(plan.period) + label_keys(plan)

    def dated(rows: Frame) -> Frame:
        times = {"date": (nw.col("time") / DAY).floor(), "hour": (nw.col("time") / _HOUR).floor()}
        return rows.with_columns(**times) if plan.period else rows

    terms = {name: where(way, MASS) for name, way in zip(names, ways, strict=True)}
    table = totals(plan, dated(rows), [*daily, *finer], terms)
    factors = [*[daily] * bool(daily), *zip(finer)]
    rates = log_rates(table, table[list(names)].to_numpy(), factors, unpooled=daily)

    def stage(rows: Frame) -> Frame:
        rows = with_effects(plan, dated(rows), {tuple(names): rates})
        return rows.with_columns(**{name: nw.col(name).clip(None, 0.0).exp() for name in names})

    return stage
