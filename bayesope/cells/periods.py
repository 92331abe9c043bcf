"""Tables cut into the periods that a review asks for, without the rows that are too young."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import narwhals as nw
import numpy as np

from bayesope.cells import stored
from bayesope.cells.input_summary import Maturity
from bayesope.cells.sums import ROWS, TableSums, combine, text_codes
from bayesope.columns import times
from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, Request, check_values
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import CLOSING, PERIOD
from bayesope.names import tidy
from bayesope.options.reading import DAY, PERIODS, ReadOptions, duration
from bayesope.problems import InputError
from bayesope.tables.table import Table

_FEW, _MONTHS_AWAY = 0.005, 3  # of the rows; and beyond twice the span of all the others


def maturity_of(
    parts: Sequence[Table], options: ReadOptions, earlier: Maturity | None
) -> tuple[Maturity, float]:
    """With its `until` in seconds since 1970. `earlier` is that of parts that were cut already."""
    plans = [plan for part in parts if (plan := _timed(part, options))]
    for plan in filter(lambda each: each.rules, plans):
        check_values(plan)
    last = nw.when(nw.col("time").is_finite()).then(nw.col("time")).max().alias("time")
    ends = [x.table.fetch(x.rows().select(last))["time"].tolist() for x in plans]
    latest = float(np.nanmax(np.array([[-np.inf], *ends], float)))
    uses: Counter[str] = Counter()
    if earlier and earlier.latest >= _iso(latest):
        latest = float(np.datetime64(earlier.latest, "s").astype(float))
        uses.update(filter(None, [earlier.logger]))
    for plan in (each for each in plans if LOGGER in each.fields and np.isfinite(latest)):
        closing = plan.rows().filter(nw.col("time") >= latest // DAY * DAY)
        rows = nw.col("rows").sum() if "rows" in plan.fields else nw.len().alias("rows")
        found = plan.table.fetch(closing.group_by(LOGGER).agg(rows))
        uses.update(dict(zip(map(tidy, found[LOGGER]), found["rows"].tolist(), strict=True)))
    until = latest - duration(str(options.matures))
    return Maturity(
        _iso(latest), _iso(until), max(sorted(uses), key=uses.__getitem__, default=None)
    ), until


def period_ahead(parts: Sequence[Table], request: Request, maturity: Maturity | None) -> str:
    """The period that would be chosen later, from the times alone.

    A large log is summed twice as quickly by that as by day, since its sums fit the processor's
    cache.
    """
    days: Counter[float] = Counter()
    for plan in filter(None, (_timed(part, request.options) for part in parts)):
        rows, time = plan.rows().filter(plan.rules[0].holds), nw.col("time")
        rows = rows if request.until is None else rows.filter(time <= request.until)
        count = nw.col("rows").sum() if "rows" in plan.fields else nw.len().alias("rows")
        found = plan.table.fetch(rows.group_by("period").agg(count))
        days.update(dict(zip(found["period"].tolist(), found["rows"].tolist(), strict=True)))
    if not (filled := sorted(+days)):
        return "day"  # the scan then says what is wrong
    starts = times.first_days(np.array(filled), "day").tolist()
    _refuse_strays(parts[0].name, starts, np.array([days[day] for day in filled]), maturity)
    times.check_periods(len(starts), None, parts[0].name)
    return times.usual_period(starts, "day")


def _timed(part: Table, options: ReadOptions) -> Plan | None:
    """For the time, and any logger and count, of a raw or stored part."""
    header, plan, names = Header(part), Plan(part), (options.logger, options.count or "count")
    if not stored.is_stored(part):
        times.read_time(plan, header.require("time", options.time), options)
    elif (column := header.find("max_time")) is not None:
        plan.read("time", column, "number")
        names = "by_logger", ROWS
    else:
        return None
    if names[0] and (column := header.find(names[0])) is not None:
        plan.read(LOGGER, column, "text")
    if (column := header.find(names[1])) is not None:
        plan.read("rows", column, "number")
    return plan


def _iso(seconds: float) -> str:
    return str(np.datetime64(int(seconds) if abs(seconds) < 1e15 else "NaT", "s"))


def matured(table: TableSums, until: float) -> TableSums:
    """Statistics without any period that has a later row."""
    if PERIOD not in table.levels:
        raise InputError(f"{table.name} has no times for --matures. Reduce its rows with --time.")
    names, code = text_codes(table.levels[PERIOD])
    return table.take(combine("max", table.sums.latest_time, code, len(names))[code] <= until)


def why_immature(target: TableSums, options: ReadOptions) -> str:
    """Nothing, if some of its days are older than --matures."""
    if PERIOD not in target.levels:
        return "It has no times, which --matures needs."
    until = target.sums.latest_time.max() - duration(str(options.matures))
    return "" if len(matured(target, until)) else "None of its days is older than --matures."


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


def in_log_periods(
    tables: dict[str, TableSums], period: str | None, maturity: Maturity | None
) -> dict[str, TableSums]:
    """Every table in that period, or in one that suits the log."""
    log = tables["log"]
    if log.contents.period is None:
        return tables
    starts, code = text_codes(log.levels[PERIOD])
    _refuse_strays(log.name, starts, np.bincount(code, log.sums.rows), maturity)
    held = max(filter(None, (each.contents.period for each in tables.values())), key=PERIODS.index)
    period = period or times.usual_period(log.levels[PERIOD], held)
    numbers = times.numbers(starts, period)
    times.check_periods(len(set(numbers)), period, log.name)
    if LOGGER in log.levels:
        closing = np.append(np.diff(numbers) > 0, True).astype(str).astype(object)
        tables = tables | {"log": replace(log, levels=log.levels | {CLOSING: closing[code]})}
    return {part: in_periods(table, period) for part, table in tables.items()}


def _refuse_strays(
    name: str, starts: Sequence[str], rows: np.ndarray, maturity: Maturity | None
) -> None:
    """A few dates far from all others would decide the period, or what counts as young."""
    rows = rows.cumsum()
    ends = [starts[at] for at in rows.searchsorted(np.array([_FEW, 1 - _FEW]) * rows[-1])]
    first, last, *extremes = times.numbers([*ends, starts[0], starts[-1]], "day")
    far = 2 * (last - first) + _MONTHS_AWAY * 31
    strays = [starts[0]] * bool(first - extremes[0] > far) + [starts[-1]] * bool(
        extremes[1] - last > far
    )
    if maturity and times.numbers([maturity.until[:10]], "day")[0] - last > far:
        strays.append(maturity.latest[:10])
    if strays:
        raise InputError(
            f"Nearly all of {name} lies between {ends[0]} and {ends[1]}, but a few rows have "
            f"times as far off as {strays[0]}. Correct or remove those rows."
        )
