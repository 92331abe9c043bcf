"""Times in every spelling, against pandas's calendar."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesope
from bayesope import InputError
from bayesope.columns import times
from tests.cells.tables import assert_same, reduce

STAMPS = pd.Series(pd.to_datetime(["2024-02-29 23:30", "2025-12-31 00:00", "2026-03-01 00:10"]))
IN_UTC = STAMPS.dt.tz_localize("UTC")
SECONDS = (STAMPS - pd.Timestamp(0)) // pd.Timedelta("1s")
SPELLINGS = {
    "native": STAMPS,
    "native, zoned": IN_UTC.dt.tz_convert("Asia/Kolkata"),
    "dates": STAMPS.dt.date,
    "text": STAMPS.astype(str),
    "zulu": STAMPS.dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "BigQuery": STAMPS.dt.strftime(" %Y-%m-%d %H:%M:%S UTC"),
    "offset": IN_UTC.dt.tz_convert("America/St_Johns").map(pd.Timestamp.isoformat),
    "Snowflake": IN_UTC.dt.tz_convert("Asia/Tokyo").dt.strftime("%Y-%m-%d %H:%M:%S.000 %z"),
    "PostgreSQL": (STAMPS + pd.Timedelta("2h")).dt.strftime("%Y-%m-%d %H:%M:%S+02"),
    "slashes": STAMPS.dt.strftime("%Y/%m/%d %H:%M"),
    "month first": STAMPS.dt.strftime("%m/%d/%Y %I:%M %p"),
    "day first": STAMPS.dt.strftime("%d/%m/%Y %H:%M"),
    "dots": STAMPS.dt.strftime("%d.%m.%Y"),
    "Excel": STAMPS.dt.strftime("%d-%b-%y"),
    "in words": STAMPS.dt.strftime("%A, %B %d, %Y"),
    "mail": IN_UTC.dt.tz_convert("Asia/Tokyo").dt.strftime("%a, %d %b %Y %H:%M:%S %z"),
    "SAS": STAMPS.dt.strftime("%d%b%Y").str.upper(),
    "digits": STAMPS.dt.strftime("%Y%m%d").astype(int),
    "seconds": SECONDS,
    "seconds as text": SECONDS.astype(str),
    "milliseconds": 1000.0 * SECONDS,
}


def timed(when):
    return pd.DataFrame({"when": when}).assign(reward=1, propensity=0.5, policy_new=0.5)


def days(log):
    return reduce(log, time="when", period="day").strata.levels["period"].names


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_day_in_utc(spelling, tmp_path):
    log = timed(SPELLINGS[spelling])
    log.to_csv(tmp_path / "log.csv")
    for source in (log, tmp_path / "log.csv", pl.from_pandas(log)):
        assert days(source) == ("2024-02-29", "2025-12-31", "2026-03-01")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("03/04/2026", "row 2: '03/04/2026'. That is no date as the other rows"),
        ("2026-02-30", "row 2: '2026-02-30'"),
        ("2026-01-05 25:00:00", "row 2"),
        (None, "column 'when'.*row 2: empty"),
        (46027, "'46027'. That number is ambiguous"),
        (2026010512, "That number is ambiguous"),
        (20260230, "row 2"),
    ],
)
def test_a_bad_time_is_refused_with_its_row(bad, message):
    log = timed([20260105 if isinstance(bad, int) else "2026-01-05", bad])
    for source in (log, pl.from_pandas(log)):
        with pytest.raises(InputError, match=message):
            days(source)


def test_dates_are_read_only_if_they_have_one_reading():
    early, late = timed(["03/04/2026", "03/05/2026"]), timed(["03/13/2026"])
    with pytest.raises(InputError, match=r"'when' are ambiguous.*2026-0\d-0\d could be"):
        days(early)
    assert days([early, late]) == ("2026-03-04", "2026-03-05", "2026-03-13")
    assert days(timed(["13.03.26", "14.03.26"])) == days(timed(["26/03/13", "26/03/14"]))
    assert days(timed(["05/05/2026"])) == ("2026-05-05",)
    with pytest.raises(InputError, match="'when'"):
        days(timed(["03/13/2026", "14/03/2026"]))


@pytest.mark.parametrize("period", ["day", "week", "month", "quarter"])
def test_periods_follow_the_calendar(period):
    dates = pd.date_range("1901-01-08", "2099-12-31")
    starts = dates.to_period(period[0].upper()).start_time.to_numpy("datetime64[D]").astype(str)
    numbers = times.numbers(dates.to_numpy("datetime64[D]"), period)
    assert (times.first_days(numbers, period) == starts).all()
    assert set(np.diff(numbers)) <= {0, 1}


@pytest.mark.parametrize(
    ("count", "step", "period"),
    [
        (14, "D", "day"),
        (5, "7D", "week"),
        (200, "D", "week"),
        (8, "MS", "month"),
        (900, "D", "month"),
    ],
)
def test_the_usual_period_suits_the_log(count, step, period):
    dates = pd.date_range("2026-01-01", periods=count, freq=step).strftime("%Y-%m-%d")
    assert times.usual_period(dates, "day") == period


def test_a_large_log_gets_the_period_of_a_small_one(tmp_path):
    log = timed(
        np.datetime64("2026-01-05") + np.arange(40_000) % 90 * np.timedelta64(1, "D")
    ).assign(intent=["a", "b"] * 20_000)
    large, small = (reduce(each, time="when") for each in (log, [log[:19_999], log[19_999:]]))
    assert large.strata.period == "week"
    assert_same(large.strata, small.strata)
    bayesope.reduce(log[["when", "intent"]], tmp_path / "target.csv", time="when", period="month")
    assert reduce(log, tmp_path / "target.csv", time="when").strata.period == "month"
