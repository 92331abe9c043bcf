"""Tables that were misread, or refused for no cause, each with its right outcome."""

import os
import shlex
import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

import bayesope
from bayesope import InputError
from bayesope.columns.audit_sheet import read_sheets, write_sheet
from bayesope.options.reading import ReadOptions
from tests.cases.tables.log import ACTION, BARE, CLEAN, LOG, ROW, VALUE, snips, write
from tests.cells.tables import assert_same, codes, reduce


@pytest.mark.parametrize("column", ["reward", "propensity", "policy_new"])
def test_nan_in_parquet_is_no_number(column, tmp_path):
    values = LOG[column].mask(ROW % 20 == 1).to_numpy()
    pl.DataFrame(dict(LOG.items()) | {column: values}).write_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match=f"'{column}'.*10 rows.*NaN"):
        reduce(tmp_path / "log.parquet", reward_cap=5)


@pytest.mark.parametrize("title", ['"Refund" test', '"Refund test', 'Refund, 5" test'])
def test_a_title_with_quotes_loses_no_rows(title, tmp_path):
    write(tmp_path / "1.csv", LOG[:80])
    (tmp_path / "2.csv").write_text(f"{title}\n{LOG[80:].to_csv(index=False)}")
    assert_same(reduce(tmp_path), CLEAN)


def test_a_column_called_file_index_is_no_partition(tmp_path):
    for action, rows in LOG.assign(file_index=0).groupby("action"):
        write(tmp_path / f"team={action}" / "part.parquet", rows)
    levels = reduce(tmp_path, segment="team").strata.segments["team"]
    assert levels.names == ("0", "1")


@pytest.mark.parametrize("form", ["csv", "parquet", "polars"])
def test_a_decimal_is_the_same_action_as_its_double(form, tmp_path):
    log = BARE.assign(action=np.where(ACTION, Decimal("0.20"), Decimal("0.25")), choice_new=0.2)
    source = pl.from_pandas(log) if form == "polars" else write(tmp_path / f"log.{form}", log)
    assert snips(reduce(source)) == pytest.approx(0.8)
    table = pd.DataFrame({"action": [0.2, 0.25], "policy_a": [0.9, 0.1]})
    assert snips(reduce(source, policy_table=table)) == pytest.approx(VALUE)


def test_versions_that_are_one_number_stay_apart():
    log = BARE.assign(action=np.where(ACTION, "1.10", "1.1"), choice_new="1.10")
    assert snips(reduce(log)) == pytest.approx(0.8)


def test_binary_labels_are_text(tmp_path):
    log = LOG.assign(intent=np.where(ACTION, "café", "tea"))
    binary = log.assign(intent=log.intent.str.encode("utf-8"))
    for source in (binary, write(tmp_path / "log.parquet", binary), pl.from_pandas(binary)):
        assert reduce(source, by_intent=True).cells.intents == ("café", "tea")


def test_zoned_segments_merge_across_machines(tmp_path):
    log = LOG.assign(batch=pd.to_datetime(np.where(ROW % 4 < 2, 0, 3_600), unit="s", utc=True))
    for zone, rows in (("UTC", log[:80]), ("Asia/Tokyo", log[80:])):
        paths = write(tmp_path / "rows.parquet", rows), tmp_path / "sums" / f"{zone[0]}.parquet"
        code = "import sys, bayesope; bayesope.reduce(*sys.argv[1:], segment='batch')"
        subprocess.run([sys.executable, "-c", code, *paths], env=os.environ | {"TZ": zone})
    found = reduce(tmp_path / "sums").strata
    assert found.segments["batch"].names == ("1970-01-01", "1970-01-01 01:00:00")
    assert found.rows.sum() == 200


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_of_any_precision(unit, zone, tmp_path):
    when = pa.array(1_767_571_200 + 86_400 * ACTION, pa.timestamp("s", zone))
    table = pa.Table.from_pandas(LOG).append_column("when", when.cast(pa.timestamp(unit, zone)))
    pa.parquet.write_table(table, tmp_path / "log.parquet")
    for source in (table, tmp_path / "log.parquet"):
        assert reduce(source, time="when").strata.levels["period"].names[1] == "2026-01-06"


@pytest.mark.parametrize(
    ("texts", "total"),
    [
        (["1,234.50", "1,000", "7"], 2241.5),
        (["1.234,50", "1.000", "7"], 2241.5),
        (["1,234,567", "1,000"], 1_235_567),
        (["12,34,567.5", "1'000"], 1_235_567.5),
        (["0,5", "1,234"], 1.734),
        (["1.234", "2"], 3.234),
        (["USD 1,000.5", "(USD 2)"], 998.5),
        (["1.000,5-", "2"], -998.5),
        (["1,234", "2"], None),
        (["0,5", "0.5"], None),
        (["$1", "€2"], None),
        (["5%", "0.5"], None),
        (["1,23,4.5", "2"], None),
    ],
)
def test_a_number_is_read_if_its_column_has_one_reading(texts, total, tmp_path):
    log = pd.DataFrame({"reward": texts}).assign(propensity=0.5, policy_new=0.5)
    parts = [write(tmp_path / f"{at}.csv", log[at : at + 1]) for at in range(len(log))]
    for source in (write(tmp_path / "log.csv", log), pl.from_pandas(log), *[parts] * bool(total)):
        if total is None:
            with pytest.raises(InputError, match="'reward'"):
                reduce(source)
        else:
            assert reduce(source).rewards.totals[0, 0, 1] == pytest.approx(total)


@pytest.mark.slow
def test_propensities_of_many_actions_are_fitted():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"action": rng.integers(70, size=1_400), "feature_x": rng.random(1_400)})
    log = log.assign(reward=rng.integers(2, size=1_400), policy_even=1 / 70)
    assert snips(reduce(log, estimate_propensity=True)) == pytest.approx(0.5, abs=0.08)


def test_a_dataset_keeps_its_filter(tmp_path):
    log = pd.concat([LOG.assign(kept=True), LOG.assign(kept=False, reward=0.0)])
    dataset = pa.dataset.dataset(write(tmp_path / "log.parquet", log))
    assert_same(reduce(dataset.filter(pa.dataset.field("kept"))), CLEAN)


def test_empty_parts_are_passed_over(tmp_path):
    for name in ("part-0.json", "part-2.json"):
        (tmp_path / name).touch()
    LOG.to_json(tmp_path / "part-1.json", orient="records", lines=True)
    assert_same(reduce(tmp_path), CLEAN)


def test_a_long_line_is_read_up_to_a_limit(tmp_path):
    assert_same(
        reduce(write(tmp_path / "a.csv", LOG.assign(t=["x" * 2_500_000, *"y" * 199]))), CLEAN
    )
    with pytest.raises(InputError, match="limit of 16,000,000 bytes"):
        reduce(write(tmp_path / "b.csv", LOG.assign(t=["x" * 17_000_000, *"y" * 199])))


def test_ids_come_back_from_a_workbook(tmp_path):
    ids, path = ["tile_x1000_y0", "_x005F_x0041_", "two  spaces"], tmp_path / "sheet.xlsx"
    write_sheet(path, "id", ids, [], ["a", "b"], "utf-8")
    assert read_sheets(ReadOptions(audits=path, row_id="id"))["log"].ids == ids


def test_a_failed_write_leaves_no_sheet(tmp_path, monkeypatch):
    def fill_the_disk(book, path):
        path.write_bytes(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(openpyxl.Workbook, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_sheet(tmp_path / "sheet.xlsx", "id", ["1"], [], ["a"], "utf-8")
    assert list(tmp_path.iterdir()) == []


def test_a_name_keeps_its_sign():
    log = LOG.assign(**{"policy_-5%": 0.5, "policy_+5%": 0.5, "policy_5%": 0.5, "policy - x": 0.5})
    assert reduce(log).rewards.policies == ("+5%", "-5%", "5%", "new", "x")


def test_the_printed_command_runs_whatever_the_names(tmp_path, command):
    log = write(tmp_path / "log.csv", LOG.assign(**{"policy_cheap, fast": 0.5, "-x": 0.5}))
    result = bayesope.evaluate(log, policies=["-x", "cheap, fast"], baseline="-x")
    printed = result.judge(min_lift="1%").record.provenance.command
    status, out, _ = command(*shlex.split(printed)[1:])
    assert (status, "cheap, fast: " in out) == (0, True)


def test_a_policy_table_serves_the_targets_decisions():
    table = pd.DataFrame({"action": [0, 1], "policy_new": [0.1, 0.9]})
    found = reduce(BARE, BARE.eval("reward = 1 - reward"), policy_table=table)
    assert (codes(found), found.target_strata.rewards.policies) == ([], ("new",))


def test_stored_statistics_cannot_be_capped_again(tmp_path):
    bayesope.reduce(LOG, tmp_path / "first.parquet")
    with pytest.raises(InputError, match=r"reduced without --reward-cap 0\.5"):
        bayesope.reduce(tmp_path / "first.parquet", tmp_path / "second.parquet", reward_cap=0.5)


def test_a_bad_value_in_the_targets_decisions_is_refused():
    with pytest.raises(InputError, match=r"the target, column 'propensity'.*row 1"):
        reduce(LOG, LOG.assign(propensity=50))
