"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import hashlib
import json

import pandas as pd
import pytest

from bayesope.problems import InputError
from tests.cells.tables import MAPPERS, assert_same, codes, log_table, reduce, traffic

INTENTS = ("café", "delivery", "€ refund")
LOG, TARGET = log_table(60, intents=INTENTS), traffic(50, intents=INTENTS)[MAPPERS]
TEXT = LOG.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)


@pytest.fixture(scope="module")
def clean():
    return reduce(LOG, TARGET)


def save(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


SAME = {
    "tabs": LOG.to_csv(index=False, sep="\t"),
    "semicolons and decimal commas": LOG.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": LOG.to_csv(index=False, decimal=","),
    "byte-order mark": "\ufeff" + TEXT,
    "windows line ends": TEXT.replace("\n", "\r\n"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 9),
    "title": "My export,,,,,,,\n\nMade today, by the nightly job\n" + TEXT,
    "delimiter hint": "sep=;\n" + LOG.to_csv(index=False, sep=";"),
    "blank rows": "\n" + TEXT.replace("\n", "\n\n,,,,,,,\n", 3) + "\n\n",
    "a line of spaces": TEXT.replace("\n", "\n   \n", 2),
    "header in capitals": HEADER.upper().replace("_", " ") + "\n" + BODY,
    "spaces": TEXT.replace(",", " , "),
    "stray case in labels": TEXT.replace("delivery", "Delivery", 4),
    "index column": LOG.to_csv(),
    "true and false": LOG.astype({"reward": bool}).to_csv(index=False),
    "rows that start with #": LOG.set_axis(["#"] * 60).to_csv(),
}


@pytest.mark.parametrize("form", SAME)
def test_text_as_it_is_saved(form, clean, tmp_path):
    assert_same(reduce(save(tmp_path, SAME[form]), TARGET), clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_read_once_named(encoding, clean, tmp_path):
    path = save(tmp_path, TEXT.encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        reduce(path, TARGET)
    assert_same(reduce(path, TARGET, encoding=encoding), clean)


def test_other_formats(clean, tmp_path):
    LOG.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    LOG.to_json(tmp_path / "log.json", orient="records")
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        LOG.to_excel(book, sheet_name="Rows", index=False, startrow=2, startcol=1)
    save(tmp_path, gzip.compress(SAME["tabs"].encode()), "log.tsv.gz")
    save(tmp_path, TEXT, "it's [1]*.csv")
    for path in sorted(tmp_path.iterdir()):
        assert_same(reduce(path, TARGET), clean)


def test_folders_and_lists(clean, tmp_path):
    for day, rows in enumerate((LOG[:25], LOG[25:].astype({"reward": float}))):
        (tmp_path / "parquet" / f"day={day}").mkdir(parents=True)
        rows.to_parquet(tmp_path / "parquet" / f"day={day}" / "part.parquet", index=False)
    (tmp_path / "parquet" / "_SUCCESS").touch()
    assert_same(reduce(tmp_path / "parquet", TARGET), clean)
    parts = reduce([save(tmp_path, LOG[:25].to_csv()), LOG[25:]], TARGET)
    assert_same(parts, clean)
    terms, factor = [("new", lambda row: row.cell_factor)], range(len(clean.cells.audited))
    assert_same(parts.rows.sums(terms, factor), clean.rows.sums(terms, factor))


def test_a_mapper_that_some_files_lack_was_not_run_there(tmp_path):
    LOG[:25].drop(columns="mapper_c").to_parquet(tmp_path / "1.parquet")
    LOG[25:].to_parquet(tmp_path / "2.parquet")
    found = reduce(tmp_path, TARGET)
    expected = LOG.assign(mapper_c=LOG.mapper_c.mask(LOG.index < 25, "not_run"))
    assert_same(found, reduce(expected, TARGET))
    assert codes(found) == ["mapper_absent"]


def test_nothing_is_guessed_from_the_first_rows(tmp_path):
    rows = ["mapper_a,mapper_b,reward,propensity,policy_new", *["7,7,0,1,1"] * 30_000]
    path = save(tmp_path, "\n".join([*rows, *['007,"007",0.6,1,1'] * 5]))
    reduction = reduce(path, by_intent=True)
    assert reduction.cells.intents == ("007", "7")
    assert reduction.rewards.totals[0, 0, 1] == pytest.approx(3)
    assert reduction.inputs["log"].fingerprint[7:] == hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_json_key_may_first_appear_late(tmp_path):
    records = LOG.to_dict("records") * 400
    records[-1] = records[-1] | {"intent": "delivery"}
    cells = reduce(save(tmp_path, "\n".join(map(json.dumps, records)), "log.jsonl"), TARGET).cells
    assert cells.source_count[cells.audited >= 0].tolist() == [1]


def test_empty_rows_in_a_target_are_abstentions_only_where_mappers_abstain(clean, tmp_path):
    path = save(tmp_path, TARGET.to_csv(index=False) + ",,\n,,\n")
    assert_same(reduce(LOG, path), clean)
    abstaining = LOG.assign(mapper_a=LOG.mapper_a.mask(LOG.index < 5))
    assert reduce(abstaining, path).cells.target_count.sum() == 52


REFUSED = {
    "line 62 has more fields": TEXT + "a,b,c,d,1,1,1,1,1\n",
    "line 62 has fewer fields": TEXT + "End of report\n",
    r"'propensity'.*row 61 \(line 64\).*empty": "Title\n" + TEXT + "\nTotal,,,,30,,,\n",
    "'1,234'.*thousands": TEXT + 'a,b,c,d,"1,234",1,1,1\n',
    "'1.234'.*thousands": SAME["semicolons and decimal commas"] + "a;b;c;d;1.234;1;1;1\n",
    "'50%'": TEXT + "a,b,c,d,1,50%,1,1\n",
    "is empty": "\n",
    "no rows": HEADER,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_damaged_or_ambiguous_file_is_refused(message, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        reduce(save(tmp_path, REFUSED[message]), TARGET)
    assert "log.csv" in str(error.value)


def test_unreadable_files_are_named(tmp_path):
    long = gzip.compress(log_table(40_000).to_csv().encode(), 1)
    contents = {
        "cut.csv.gz": gzip.compress(TEXT.encode())[:-40],
        "cut late.csv.gz": long[:-4000],
        "cut.parquet": LOG.to_parquet()[:-40],
        "text.xlsx": TEXT,
        "cut.jsonl": LOG.to_json(orient="records", lines=True)[:-40],
        "late byte.csv": (TEXT + BODY * 300).encode() + b"caf\xe9,b,c,d,1,1,1,1\n",
    }
    for name, content in contents.items():
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            reduce(save(tmp_path, content, name), TARGET)
    with pytest.raises(InputError, match=r"missing\.csv: No such file"):
        reduce(tmp_path / "missing.csv")
