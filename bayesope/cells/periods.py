"""Tables cut into the periods that a review asks for, without the rows that are too young."""

from collections.abc import Sequence
from dataclasses import replace

import narwhals as nw
import numpy as np

from bayesope.cells import stored
from bayesope.cells.sums import TableSums, combine, text_codes
from bayesope.columns import times
from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, check_values
from bayesope.columns.read_options import ReadOptions
from bayesope.columns.times import PERIOD
from bayesope.problems import InputError
from bayesope.tables.table import Table


def latest_time(parts: Sequence[Table], options: ReadOptions) -> float:
    """In seconds since 1970, over raw and stored parts. Bad times are refused here."""
    found = [-np.inf]
    for part in parts:
        header, plan = Header(part), Plan(part)
        if not stored.is_stored(part):
            times.read_time(plan, header.require("time", options.time), options)
            check_values(plan)
        elif (column := header.find("max_time")) is not None:
            plan.read("time", column, "number")
        else:
            continue
        found += part.fetch(plan.rows().select(nw.col("time").max()))["time"].tolist()
    return float(np.nanmax(np.array(found, float)))


def matured(table: TableSums, until: float) -> TableSums:
    """Statistics without any period that has a later row."""
    names, code = text_codes(table.levels[PERIOD])
    return table.take(combine("max", table.sums.latest_time, code, len(names))[code] <= until)


def in_periods(table: TableSums, period: str) -> TableSums:
    held = table.contents.period
    if held is None or held == period:
        return table
    if not times.made_of(period, held):
        raise InputError(
            f"{table.name} was reduced by {held}, which does not make up a {period}. Give "
            f"--period {held}, or reduce the rows again without --period."
        )
    starts, code = text_codes(table.levels[PERIOD])
    levels = table.levels | {PERIOD: times.first_days(times.numbers(starts, period), period)[code]}
    return replace(table, levels=levels, contents=replace(table.contents, period=period)).compact()


def in_log_periods(tables: dict[str, TableSums]) -> dict[str, TableSums]:
    """Every table, in periods that suit the log. Any --period has had its effect already."""
    log = tables["log"]
    if log.contents.period is None:
        return tables
    period = times.usual_period(log.levels[PERIOD], log.contents.period)
    return {part: in_periods(table, period) for part, table in tables.items()}
