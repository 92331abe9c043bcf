"""A new role is one piece of code and one line that registers it."""

from dataclasses import dataclass

import numpy as np
import pytest

from bayesope.cells.reduction import reduce_tables
from bayesope.columns import roles
from bayesope.options.declaration import option
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from tests.cells.tables import assert_same, log_table, reduce


def read_hour(plan, column, options):
    plan.read_number("hour", column, 0, 23, "an hour from 0 to 23")
    plan.group_by("hour", column)


@dataclass(frozen=True, eq=False, kw_only=True)
class WithHour(ReadOptions):
    hour: str | None = option(None, "The hour of the day.")


@pytest.fixture(autouse=True)
def registered():
    roles.ROLES.insert(0, roles.Role("hour", read_hour, optional=("log", "target")))
    yield
    del roles.ROLES[0]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_new_role_is_found_read_and_reported(as_file, tmp_path):
    source = log = log_table().assign(Clock=np.arange(400) % 2)
    if as_file:
        log.to_csv(source := tmp_path / "log.csv", index=False)
    reduction = reduce_tables(source, options=WithHour(hour="clock"))
    assert reduction.roles["log"]["Clock"] == "hour"
    hours, rewards = reduction.strata.levels["hour"], reduction.strata.rewards
    assert_same(
        rewards.totals[hours.code == hours.names.index("1")], reduce(log[1::2]).rewards.totals
    )


def test_a_new_role_is_checked():
    log = log_table().assign(hour=24)
    assert reduce(log).roles["log"]["hour"] == "ignored"
    with pytest.raises(InputError, match="'hour' should hold an hour from 0 to 23"):
        reduce_tables(log, options=WithHour(hour="hour"))
    with pytest.raises(InputError, match="--hour names 'clock'"):
        reduce_tables(log, options=WithHour(hour="clock"))
