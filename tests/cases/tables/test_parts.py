"""In a folder or list of parts, every row counts once."""

import shutil
import sys

import numpy as np
import pytest

import bayesope
from bayesope import InputError
from tests.cases.tables.log import CLEAN, LOG, write
from tests.cells.tables import assert_same, codes, log_table, reduce


def test_a_delta_table_is_its_latest_version(tmp_path, monkeypatch):
    deltalake = pytest.importorskip("deltalake", reason="needs the `delta` extra")
    deltalake.write_deltalake(tmp_path / "lake", LOG.assign(reward=0.0))
    deltalake.write_deltalake(tmp_path / "lake", LOG, mode="overwrite")
    assert_same(reduce(tmp_path / "lake"), CLEAN)
    assert_same(reduce(tmp_path), CLEAN)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"Delta Lake.*bayesope\[delta\]"):
        reduce(tmp_path)


@pytest.mark.parametrize(
    ("mark", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_a_folder_with_a_log_is_not_read_as_its_files(mark, name, tmp_path):
    write(tmp_path / "data" / "part.parquet")
    (tmp_path / mark).parent.mkdir()
    (tmp_path / mark).write_text("{}")
    with pytest.raises(InputError, match=name):
        reduce(tmp_path)
    with pytest.raises(InputError, match="is a partition of"):
        reduce(write(tmp_path / "day=1" / "hour=2" / "part.parquet").parent)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_only_folders_under_the_path_give_columns_and_only_missing_ones(suffix, tmp_path):
    above = tmp_path / "count=7"
    assert_same(reduce(write(above / "a" / "reward=1" / f"log.{suffix}")), CLEAN)
    assert_same(reduce(above / "a"), CLEAN)
    for reward, rows in LOG.groupby("reward"):
        write(above / "b" / f"reward={reward}" / f"part.{suffix}", rows.drop(columns="reward"))
    assert_same(reduce(above / "b"), CLEAN)


def test_links_are_followed_and_each_file_is_read_once(tmp_path):
    folder, first = tmp_path / "log", write(tmp_path / "log" / "day1.csv", LOG[:70])
    (folder / "latest.csv").symlink_to(first)
    (folder / "same.csv").hardlink_to(first)
    (folder / "older").symlink_to(write(tmp_path / "far" / "day0.parquet", LOG[70:]).parent)
    (folder / "loop").symlink_to(folder)
    for source in (folder, [folder, first], [first, folder]):
        assert_same(reduce(source), CLEAN)
    (folder / "day2.csv").symlink_to(tmp_path / "gone.csv")
    with pytest.raises(InputError, match=r"day2\.csv: it is a broken link"):
        reduce(folder)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_copies_are_refused(suffix, tmp_path):
    first = write(tmp_path / f"log.{suffix}")
    for number in range(2):  # empty parts are alike, and harmless
        write(tmp_path / f"empty{number}.{suffix}", LOG[:0])
    assert_same(reduce(tmp_path), CLEAN)
    makers = {
        f"log (1).{suffix}": lambda path: shutil.copy(first, path),
        "log.jsonl": lambda path: LOG.to_json(path, orient="records", lines=True),
        "cells.parquet": lambda path: bayesope.reduce(first, path),
    }
    for name, make in makers.items():
        make(tmp_path / name)
        with pytest.raises(InputError, match="would count twice"):
            reduce(tmp_path)
        (tmp_path / name).unlink()


def test_the_same_rows_in_another_order_are_a_copy():
    log = log_table(3_000).assign(intent=lambda log: log.truth)
    with pytest.raises(InputError, match="part 2 of the log is a copy of part 1"):
        reduce([log, log[::-1]], by_intent=True)


def test_parts_with_few_sums_that_are_all_the_same_are_named(tmp_path):
    log = LOG.assign(reward=np.random.default_rng(0).random(200))
    copies = [write(tmp_path / "csv" / "log.csv", log), write(tmp_path / "log.parquet", log)]
    assert codes(reduce(copies)) == codes(reduce([log, log.copy()])) == ["parts_alike"]
    assert codes(reduce([log[:100], log[100:]])) == []


def test_merged_statistics_beside_their_parts_are_named(tmp_path):
    for number, part in enumerate((LOG[:70], LOG[70:])):
        assert bayesope.reduce(part, tmp_path / f"{number}.parquet")["warnings"] == []
    (warning,) = bayesope.reduce(tmp_path, tmp_path / "all.parquet")["warnings"]
    assert warning["code"] == "parts_alike"


def test_parts_keep_their_own_types_and_must_all_be_counted(tmp_path):
    write(tmp_path / "1.parquet", LOG[:100].assign(n=1).astype({"reward": bool}))
    write(tmp_path / "2.parquet", LOG[100:].astype({"reward": str}).iloc[:, ::-1])
    assert_same(reduce(tmp_path), CLEAN)
    with pytest.raises(InputError, match=r"2\.parquet lacks the column 'n'"):
        reduce(tmp_path, count="n")
