"""Statistics apply the options that they were made with, beside rows and to a target too."""

import numpy as np
import pandas as pd
import pytest

import bayesope
from tests.cells.tables import RICH, assert_same, grouped_log, reduce

LOG = grouped_log().rename(columns={"reward": "sold"})
OPTIONS = RICH | {"reward": "sold", "time": "day", "segment": "country", "per": "views"}
OPTIONS |= {"guardrail": "cost<=4", "logger": "v"}


def saved(folder, name, table, **options):
    return bayesope.reduce(table, folder / f"{name}.parquet", **options)["path"]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_raw_part_is_read_as_the_stored_one_was(as_file, tmp_path):
    rows = LOG[250:].assign(day=LOG.day.dt.as_unit("ns"))
    if as_file:
        rows.to_parquet(rows := tmp_path / "rows.parquet")
    found = reduce([saved(tmp_path, "first", LOG[:250], **OPTIONS), rows])
    assert_same(found.strata, reduce(LOG, **OPTIONS).strata)
    assert found.options.guardrail == ("cost<=4",)


def test_a_running_logger_is_recalled_only_if_every_part_names_it(tmp_path):
    first = saved(tmp_path, "first", LOG[:250], **OPTIONS, baseline="v1")
    assert reduce(first).options.baseline == "v1"
    for later in (saved(tmp_path, "second", LOG[250:], **OPTIONS, baseline="v2"), LOG[250:]):
        assert reduce([first, later]).options.baseline is None


def test_a_stored_baseline_is_kept_among_fewer_policies(tmp_path):
    found = reduce(saved(tmp_path, "log", LOG, reward="sold", baseline="old"), policies="new")
    assert (found.options.baseline, found.rewards.policies) == ("old", ("new", "old"))


def test_a_stored_log_leaves_out_the_targets_young_rewards(tmp_path):
    options = OPTIONS | {"matures": "5d"}
    target = LOG.assign(day=LOG.day + pd.Timedelta(days=30))
    found = reduce(saved(tmp_path, "log", LOG, **options), target)
    young = target.day > target.day.max() - np.timedelta64(5, "D")
    assert found.target_strata.rewards.rows.sum() == target["count"][~young].sum()
    assert found.inputs["target"].rows == target["count"].sum()


def test_a_stored_targets_guardrail_applies_to_a_raw_log(tmp_path):
    target = saved(tmp_path, "target", LOG[:250], reward="sold", guardrail="cost<=4")
    assert reduce(LOG[250:], target, reward="sold").options.guardrail == ("cost<=4",)


def test_a_stored_target_needs_no_times_unless_it_has_rewards(tmp_path):
    log = saved(tmp_path, "log", LOG, reward="sold", time="day", matures="5d")
    traffic = LOG.filter(regex="^mapper_|^count$")
    found = reduce(log, saved(tmp_path, "traffic", traffic))
    assert_same(found.cells, reduce(log, traffic).cells)
    with pytest.raises(bayesope.InputError, match="reduced without --time"):
        reduce(log, saved(tmp_path, "timeless", LOG, reward="sold"))
