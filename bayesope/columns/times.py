"""Times as warehouses write them, and the calendar periods that they fall in. All are in UTC."""

import re
from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np

from bayesope.columns.plan import Plan, Rule
from bayesope.limits import MAX_DAYS, MAX_PERIODS, check_limit
from bayesope.options.reading import DAY, PERIODS, ReadOptions
from bayesope.tables.table import Field, Table

PERIOD = "period"  # the grouping role
CLOSING = "closing"  # another, beside loggers: "True" on the last day of a period that has rows
_EARLIEST, _LATEST = -25_202 * DAY, 47_482 * DAY  # 1901 and 2100: every fourth year is a leap year
_EPOCHS = 3.2e8, 2e9  # seconds, 1980 to 2033. Others could be digits of a date, as 2026010512 is
_WANTED = (
    "a date or time from 1901 to 2099, such as 2026-01-31 or 2026-01-31T14:05:00+01:00, or epoch "
    "seconds or milliseconds"
)
_YEAR_LAST = re.compile(r"\s*\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})\b")
_MOST_BY_DEFAULT = 60  # periods, unless even quarters are more


def read_time(plan: Plan, column: int, options: ReadOptions) -> None:
    plan.period = options.period or "day"
    plan.derived["time"] = seconds(plan, column)
    time = nw.col("time")
    valid = (time >= _EARLIEST) & (time < _LATEST)
    plan.rules.append(Rule(valid, (column,), _WANTED, hint=_hint))
    plan.groups[PERIOD] = "period"
    day = (nw.when(valid).then(time).otherwise(0.0) / DAY).floor()
    plan.derived_later["period"] = _number(day, plan.period, lambda x: x.floor()).cast(nw.Int32)


def seconds(plan: Plan, column: int) -> nw.Expr:
    """Since 1970; null where the column holds no time."""
    if not _holds_numbers(plan.table, column):
        return plan.read("stamp", column, "time")
    number = plan.read("stamp", column, "number")
    time = _from_digits(number)
    for scale in (1e9, 1e6, 1e3, 1.0):
        within = (number >= _EPOCHS[0] * scale) & (number < _EPOCHS[1] * scale)
        time = nw.when(within).then(number / scale).otherwise(time)
    return time


def seconds_of(plan: Plan, stamps: np.ndarray) -> np.ndarray:
    """The same, of values of the plan's field `stamp` that have left the engine."""
    frame = nw.from_dict({"stamp": stamps}, backend="pandas")
    return np.asarray(frame.select(time=plan.derived["time"])["time"].to_numpy(), float)


def _holds_numbers(table: Table, column: int) -> bool:
    """By one value. Rows in another spelling are then refused, never misread."""
    rows = table.select({"key": Field(column, "key"), "number": Field(column, "number")})
    first = table.fetch(rows.filter(nw.col("key") != "").select("number").head(1))["number"]
    return bool(np.isfinite(first.astype(float)).any())


def _from_digits(number: nw.Expr) -> nw.Expr:
    """20260131, in years that start in March."""
    year, month = (number / 1e4).floor(), (number / 100).floor() - 100 * (number / 1e4).floor()
    day, months = number - 1e4 * year - 100 * month, 12 * (year - 1900) + month - 3

    def first_day(months: nw.Expr) -> nw.Expr:
        years = (months / 12).floor()
        return (365.25 * years).floor() + (30.6 * (months - 12 * years) + 0.5).floor() - 25_508

    valid = (number == number.floor()) & (month >= 1) & (month <= 12) & (day >= 1)
    valid = valid & (day <= first_day(months + 1) - first_day(months))
    return nw.when(valid).then((first_day(months) + day - 1) * DAY)


def _hint(value: str) -> str:
    if _YEAR_LAST.match(value):
        return "That spelling is ambiguous: the day or the month could come first. Use YYYY-MM-DD. "
    if re.fullmatch(r"\s*-?[\d.]+\s*", value):
        return (
            "That number is ambiguous: it is no epoch time from 1980 to 2033, and may count "
            "periods or be a spreadsheet's date. Use YYYY-MM-DD. "
        )
    return ""


def _number(day: Any, period: str, floor: Any) -> Any:
    """The period's place in the calendar, from days since 1970. Weeks start on Monday."""
    if period in ("day", "week"):
        return floor((day + 3) / 7) if period == "week" else day
    day = day + 25_508  # since 1 March 1900, so that a leap day ends its year
    year = floor((4 * day + 3) / 1461)
    month = 12 * (year - 70) + floor((5 * (day - floor(365.25 * year)) + 2) / 153) + 2
    return floor(month / 3) if period == "quarter" else month


def numbers(dates: Iterable[str], period: str) -> np.ndarray:
    """Of the periods that hold those ISO dates."""
    days = np.array(list(dates), "datetime64[D]").astype(float)
    return np.asarray(_number(days, period, np.floor), np.int64)


def first_days(numbers: np.ndarray, period: str) -> np.ndarray:
    """Periods' names: the ISO date on which each starts."""
    numbers = np.asarray(numbers).astype(np.int64)
    if period in ("day", "week"):
        starts = (7 * numbers - 3 if period == "week" else numbers).astype("datetime64[D]")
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
