"""Files as people export them: each is read rightly, or the cause is named."""

import bz2
import gzip
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from bayesope import InputError
from tests.cases.tables.log import CLEAN, LOG, ROW, write
from tests.cells.tables import assert_same, log_table, reduce, traffic


def noted(notes, sep):
    lines = LOG.to_csv(index=False, sep=sep).splitlines()
    return "".join(f"{line}{sep}{notes.get(n, 'text')}\n" for n, line in enumerate(lines))


QUOTED = {
    "apostrophes": noted({11: "'hello", 50: '"a, b"', 111: "dogs'"}, ","),
    "JSON": noted({11: r'"{""a"": ""say \""hi\"", go""}"'}, ","),
    "one stray quote": noted({11: '"hello'}, "\t"),
    "text after a quote": noted({11: '"hello" she said'}, "\t"),
    "backslashes": noted({11: r'"say \"hi\", then go"', 111: r'"a \" b"'}, ","),
    "a backslash before a closing quote": noted({11: r'"C:\"', 111: r'"a, b\"'}, ","),
    "lines inside quotes": noted({11: '"one\ntwo, ""three"""'}, ","),
    "a line with as many fields as a row": noted({11: '"Hi,\nbest,wishes,from,all,at,Acme"'}, ","),
}


@pytest.mark.parametrize("form", QUOTED)
def test_quotes_lose_no_rows(form, tmp_path):
    (tmp_path / "log.txt").write_text(QUOTED[form])
    assert_same(reduce(tmp_path / "log.txt"), CLEAN)


@pytest.mark.parametrize("sep", ",\t")
def test_quotes_that_may_hide_rows_are_refused(sep, tmp_path):
    (tmp_path / "log.txt").write_text(noted({11: '"hello', 111: 'nails 5"'}, sep))
    with pytest.raises(InputError, match="100 rows if its quotes enclose lines of text, and 200"):
        reduce(tmp_path / "log.txt")


def test_a_very_long_field_hides_no_bad_value(tmp_path):
    log = LOG.assign(text=["x" * 200_000, *"y" * 199], propensity=np.where(ROW == 9, 50, 0.5))
    with pytest.raises(InputError, match=r"'propensity'.* row 10"):
        reduce(write(tmp_path / "log.csv", log))


def test_json_by_columns_is_not_one_row(tmp_path):
    traffic().to_json(tmp_path / "target.json")
    with pytest.raises(InputError, match="whole columns"):
        reduce(log_table(), tmp_path / "target.json")


@pytest.mark.parametrize("form", ["pandas", "parquet", "folder", "arrow", "polars"])
def test_a_column_in_another_case_does_not_pass_for_the_reward(form, tmp_path):
    log = pd.concat(
        [pd.DataFrame({"nested": [{"a": [1]}] * 200, "Reward": 1 - LOG.reward}), LOG], axis=1
    )
    sources = {
        "pandas": lambda: log,
        "parquet": lambda: write(tmp_path / "log.parquet", log),
        "folder": lambda: max(write(tmp_path / f"{n}.parquet", log[n::2]) for n in (0, 1)).parent,
        "arrow": lambda: pa.Table.from_pandas(log),
        "polars": lambda: pl.from_pandas(log),
    }
    assert_same(reduce(sources[form]()), CLEAN)


def test_packed_text_and_arrow_files_are_read(tmp_path):
    text = LOG.to_csv(index=False).encode()
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        (tmp_path / f"log.csv.{suffix}").write_bytes(module.compress(text))
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", text)
    LOG.to_feather(tmp_path / "log.feather")
    LOG.to_orc(tmp_path / "log.orc")
    for path in tmp_path.iterdir():
        assert_same(reduce(path), CLEAN)
    with zipfile.ZipFile(tmp_path / "log.zip", "a") as archive:
        archive.writestr("more.csv", text)
    with pytest.raises(InputError, match="zip archive"):
        reduce(tmp_path / "log.zip")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("log.dsjson", "Vowpal Wabbit"), ("log.avro", "Avro"), ("log.tar.gz", "archive")],
)
def test_other_formats_are_named(name, cause, tmp_path):
    (tmp_path / name).write_text(json.dumps({"_label_cost": -1}))
    with pytest.raises(InputError, match=cause):
        reduce(tmp_path / name)


def test_damaged_parquet_never_gives_a_traceback(tmp_path):
    whole, refused = LOG.drop(columns=["row", "action"]).to_parquet(), 0
    for start in range(0, len(whole), len(whole) // 25):
        (tmp_path / "log.parquet").write_bytes(whole[:start] + bytes(40) + whole[start + 40 :])
        try:
            reduce(tmp_path / "log.parquet")
        except InputError:
            refused += 1
    assert refused > 5
