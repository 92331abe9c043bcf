"""Times as warehouses write them, and the calendar periods that they fall in. All are in UTC."""

import re
from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np

from bayesope.columns.plan import Plan, Rule
from bayesope.limits import MAX_DAYS, MAX_PERIODS, check_limit
from bayesope.options.reading import DAY, PERIODS, ReadOptions
from bayesope.tables.spellings import first_value

PERIOD = "period"  # the grouping role
CLOSING = "closing"  # another, beside loggers: "True" on the last day of a period that has rows
_EARLIEST, _LATEST = -25_202 * DAY, 47_482 * DAY  # 1901 and 2100
_EPOCHS = 3.2e8, 2e9  # seconds, 1980 to 2033. Others could be digits of a date, as 2026010512 is
_WANTED = (
    "a date or time from 1901 to 2099, such as 2026-01-31 or 2026-01-31T14:05:00+01:00, or epoch "
    "seconds or milliseconds"
)
_EPOCH = re.compile(r"\d{9,}([.,]\d*)?|\d([.,]\d+)?[eE]\+?\d+")
_YEAR_LAST = re.compile(r"\s*\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})\b")
_MONDAY = 3  # days from a Monday to the first of 1970
_MOST_BY_DEFAULT = 60  # periods, unless even quarters are more


def read_time(plan: Plan, column: int, options: ReadOptions) -> None:
    plan.period = options.period or "day"
    plan.derived["time"] = seconds = _seconds(plan, column)
    time = nw.col("time")
    plan.rules.append(Rule((time >= _EARLIEST) & (time < _LATEST), (column,), _WANTED, hint=_hint))
    plan.groups[PERIOD] = "period"
    day = (seconds / DAY).floor()
    if plan.period in ("day", "week"):
        plan.derived["period"] = day if plan.period == "day" else ((day + _MONDAY) / 7).floor()
        return
    days = np.arange(_EARLIEST // DAY, _LATEST // DAY + 1)
    period = numbers(days.astype("datetime64[D]"), plan.period)
    plan.derived["day"] = day.clip(int(days[0]), int(days[-1])).cast(nw.Int64)
    plan.calendar = plan.table.small({"day": days.tolist(), "period": period.tolist()})


def _seconds(plan: Plan, column: int) -> nw.Expr:
    """Since 1970; null where the column holds no time."""
    if not _EPOCH.fullmatch(first_value(plan.table, column)):  # others are then refused
        return plan.read("stamp", column, "time")
    number, time = plan.read("stamp", column, "number"), nw.lit(None, nw.Float64)
    for scale in (1e9, 1e6, 1e3, 1.0):
        within = (number >= _EPOCHS[0] * scale) & (number < _EPOCHS[1] * scale)
        time = nw.when(within).then(number / scale).otherwise(time)
    return time


def seconds_of(plan: Plan, stamps: np.ndarray) -> np.ndarray:
    """The same, of values of the plan's field `stamp` that have left the engine."""
    frame = nw.from_dict({"stamp": stamps}, backend="pandas")
    return np.asarray(frame.select(time=plan.derived["time"])["time"].to_numpy(), float)


def _hint(value: str) -> str:
    if _YEAR_LAST.match(value):
        return "That is no date as the other rows spell theirs. Use YYYY-MM-DD throughout. "
    if re.fullmatch(r"\s*-?[\d.]+\s*", value):
        return (
            "That number is ambiguous: it is no epoch time from 1980 to 2033, and may count "
            "periods or be a spreadsheet's date. Use YYYY-MM-DD. "
        )
    return ""


def numbers(dates: Iterable[Any], period: str) -> np.ndarray:
    """Of the periods that hold those dates, counted from 1970. Weeks start on Monday."""
    days = np.asarray(dates if isinstance(dates, np.ndarray) else list(dates), "datetime64[D]")
    if period in ("day", "week"):
        return (days.astype(np.int64) + _MONDAY) // 7 if period == "week" else days.astype(np.int64)
    return days.astype("datetime64[M]").astype(np.int64) // (3 if period == "quarter" else 1)


def first_days(numbers: np.ndarray, period: str) -> np.ndarray:
    """Periods' names: the ISO date on which each starts."""
    numbers = np.asarray(numbers).astype(np.int64)
    if period in ("day", "week"):
        starts = (7 * numbers - _MONDAY if period == "week" else numbers).astype("datetime64[D]")
    else:
        starts = (numbers * (3 if period == "quarter" else 1)).astype("datetime64[M]")
    return starts.astype("datetime64[D]").astype(str).astype(object)


def made_of(period: str, parts: str) -> bool:
    return parts in (period, "day") or (period, parts) == ("quarter", "month")


def usual_period(dates: Iterable[str], held: str) -> str:
    """The finest that leaves few periods, or a coarser one that loses nothing."""
    dates = sorted(set(dates))
    possible = {each: numbers(dates, each) for each in PERIODS if made_of(each, held)}
    fine = [each for each, found in possible.items() if np.ptp(found) < _MOST_BY_DEFAULT]
    whole = [each for each, found in possible.items() if len(set(found)) == len(dates) > 2]
    return max([*(fine[:1] or possible), *whole], key=PERIODS.index)


def check_periods(found: int, period: str | None, place: str) -> None:
    """With no `period`, the table is summed by day and a period is chosen later."""
    remedy = "Choose a longer --period, or leave out the oldest rows."
    limit = MAX_PERIODS if period else MAX_DAYS
    check_limit(found, limit, f"or more {period or 'day'}s in {place}", remedy)
