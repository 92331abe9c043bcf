"""Nothing is decided from the first rows."""

import numpy as np
import pandas as pd
import pytest

from bayesope.cells import scan
from tests.cells.tables import assert_same, log_table, reduce


@pytest.mark.parametrize("column", ["choice_new", "policy_new"])
def test_a_sorted_log_is_read_as_a_shuffled_one(column):
    arms = np.repeat(["control", "treatment"], 2_500)
    log = pd.DataFrame({"action": arms, "reward": np.arange(5_000) % 2, "propensity": 0.5})
    log[column] = "treatment"
    expected = reduce(log.sample(frac=1, random_state=0))
    assert expected.rewards.totals[0, 1, 0] == 5_000
    assert_same(reduce(log), expected)
    assert_same(reduce([log[:2_500], log[2_500:]]), expected)


def test_late_rows_settle_a_policys_form():
    log = pd.DataFrame({"action": np.repeat([0, 1, 2], 2_000), "reward": 1, "propensity": 1 / 3})
    found = reduce(log.assign(policy_new=np.repeat([1, 1, 2], 2_000)))
    assert_same(found, reduce(log.assign(policy_new=np.repeat([0.0, 1, 1], 2_000))))


def test_late_rows_settle_a_files_form(tmp_path):
    log = pd.DataFrame({"reward": np.arange(60_000) % 2, "propensity": 1, "policy_new": 1})
    text = log.to_csv(index=False, sep=";") + "1;0,5;0,25\r\n   \n;;\n"
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert reduce(tmp_path / "log.csv").rewards.totals[0, 1, 1] == 30_000.5


def test_one_off_labels_are_pooled_wherever_they_lie(monkeypatch):
    for name, rows in (("_FIRST_LOOK", 2_000), ("MAX_CELLS", 2_000), ("_FEW_CELLS", 200)):
        monkeypatch.setattr(scan, name, rows)
    log = log_table(40_000)
    log.loc[:2_499, "mapper_a"] = [f"stray {n}" for n in range(2_500)]
    orders = log, log[::-1], log.sample(frac=1, random_state=0)
    first, *others = (reduce(each, by_intent=True) for each in orders)
    for other in others:
        assert_same(other, first)
