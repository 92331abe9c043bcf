"""Tables as people export them: each is read rightly, or the cause is named."""

import bz2
import gzip
import json
import lzma
import shutil
import sys
import zipfile

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from sklearn.tree import DecisionTreeClassifier

import bayesope
from bayesope import InputError
from bayesope.cells import scan
from bayesope.columns.mixes import read_target_shares
from tests import worlds
from tests.cells.tables import MAPPERS, assert_same, codes, log_table, reduce, traffic

ROW = np.arange(200)
ACTION = ROW % 2
LOG = pd.DataFrame(
    {
        "row": ROW,
        "action": ACTION,
        "reward": 1.0 * (np.where(ACTION, 8, 2) > ROW % 10),
        "propensity": 0.5,
        "policy_new": np.where(ACTION, 0.9, 0.1),
    }
)
BARE = LOG.drop(columns="policy_new")
CLEAN = reduce(LOG)
VALUE = 0.9 * 0.8 + 0.1 * 0.2


def write(path, table=LOG):
    path.parent.mkdir(parents=True, exist_ok=True)
    getattr(table, f"to_{path.suffix[1:]}")(path, index=False)
    return path


def snips(reduction, policy=1):
    weight, reward = reduction.rewards.totals[:, policy, :2].sum(axis=0)
    return reward / weight


@pytest.mark.parametrize("factor", [1e-12, 1e-3, 0.5, 1e9])
def test_the_rewards_scale_only_scales_the_answer(factor):
    rng = np.random.default_rng(0)
    for log in (LOG, LOG.assign(reward=LOG.reward + rng.random(200) + 2)):
        expected = bayesope.evaluate(log).policies["new"]
        result = bayesope.evaluate(log.assign(reward=log.reward * factor))
        found = result.policies["new"]
        assert found.verdict == expected.verdict == "ship"
        for name in ("value", "lift", "is_lambda"):
            for end in ("estimate", "lower", "upper"):
                plain, scaled = (getattr(getattr(x, name), end) for x in (expected, found))
                assert scaled / factor == pytest.approx(plain, rel=1e-5)
        assert "[0, 0]" not in result.summary()


def test_the_scale_does_not_matter_under_a_shift(result):
    log, target = worlds.tables()
    scaled = bayesope.evaluate(log.assign(reward=log.reward / 1000), target)
    for name, policy in result.policies.items():
        assert vars(scaled.policies[name].lift) == pytest.approx(
            {end: x / 1000 for end, x in vars(policy.lift).items()}, rel=1e-4
        )


@pytest.mark.parametrize("propensity", [1e-10, 1e-29])
@pytest.mark.parametrize("row", [1, 9])
def test_one_tiny_propensity_is_weak_overlap(propensity, row):
    log = LOG.assign(propensity=np.where(row == ROW, propensity, 0.5))
    found = bayesope.evaluate(log)
    assert "weak_overlap" in [warning.code for warning in found.warnings]
    assert found.policies["new"].verdict == "cannot_tell"


def test_one_tiny_propensity_under_a_shift():
    log, target = worlds.tables()
    log.loc[log.reward.idxmax(), "propensity"] = 1e-10
    assert worlds.warned(bayesope.evaluate(log, target).to_dict(), "weak_overlap")


def with_gaps(spelling, together=False):
    rng = np.random.default_rng(3)
    log, target = log_table(1_000), traffic(1_000)
    for table in (log, target):
        gaps = rng.random((1_000, 1 if together else 3)) < 0.1
        table[MAPPERS] = table[MAPPERS].mask(np.broadcast_to(gaps, (1_000, 3)), spelling)
    return log.assign(intent=log.truth.where(rng.random(1_000) < 0.1, spelling)), target


@pytest.mark.parametrize(
    "spelling",
    [
        "NULL",
        r"\N",
        "NA",
        "ERROR",
        "-1",
        "#N/A",
        "No label",
        "[NULL]",
        "(not set)",
        "-999",
        "#DIV/0!",
        "Error: timeout",
    ],
)
@pytest.mark.parametrize("together", [False, True])
def test_a_spelling_of_no_label_is_a_gap(spelling, together):
    found = reduce(*with_gaps(spelling, together))
    assert_same(found, reduce(*with_gaps(None, together)))
    assert found.facts.merged_spellings == {"": [spelling]}


def test_a_gap_that_could_be_an_intent_is_named_until_the_intents_are_listed():
    log, target = with_gaps("NULL", together=True)
    log = log.drop(columns="intent")
    (warning,) = reduce(log, target).findings
    assert (warning.code, warning.details) == ("label_like_gap", {"labels": ["NULL"]})
    listed = reduce(log, target, intents="billing,delivery,returns")
    assert (listed.cells.labels[-1], codes(listed)) == ("", [])
    labels_only = reduce(with_gaps("NA")[0].drop(columns=MAPPERS), by_intent=True)
    assert codes(labels_only) == ["label_like_gap"]


def test_a_gap_in_any_spelling_is_named_where_mappers_share_it_by_chance():
    log, target = with_gaps("keine Angabe")
    (warning,) = reduce(log.drop(columns="intent"), target).findings
    assert (warning.code, warning.details) == ("label_like_gap", {"labels": ["keine Angabe"]})


@pytest.mark.parametrize("column", ["action", "choice_new"])
def test_a_gap_among_actions_is_named(column):
    log = BARE.assign(action=np.where(ACTION, "send", "none"), choice_new="send")
    assert codes(reduce(log)) == []
    log.loc[::7, column] = "NULL"
    (warning,) = reduce([log[:50], log[50:]]).findings
    assert (warning.code, repr(column) in warning.message) == ("label_like_gap", True)


def test_labels_in_bytes_are_text():
    log = log_table()
    encoded = log.assign(**{mapper: log[mapper].str.encode("utf-8") for mapper in MAPPERS})
    assert_same(reduce(encoded, traffic()), reduce(log, traffic()))


def test_a_real_intent_called_na_still_works():
    regions = ("APAC", "EU", "NA")
    log, target = log_table(intents=regions), traffic(intents=regions)
    for audited in (log, log.assign(intent=log.truth.where(log.index < 90))):
        listed, found = reduce(audited, target, intents=regions), reduce(audited, target)
        assert_same(found, listed)
        assert (found.cells.intents, codes(listed)) == (regions, [])


@pytest.mark.parametrize("engine", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("join", ["|".join, ", ".join, list])
def test_several_tags_in_a_field_are_named_and_are_no_intents(join, engine):
    rng, log = np.random.default_rng(0), log_table(2_000)
    for mapper in MAPPERS:
        pairs = zip(log[mapper], rng.permutation(log.truth), rng.random(2_000) < 0.2, strict=True)
        log[mapper] = [join(list(dict.fromkeys([a, b] if two else [a]))) for a, b, two in pairs]
    found = reduce(engine(log), by_intent=True)
    assert len(found.cells.intents) == 3
    assert "labels_multiple" in codes(found)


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


def noted(notes, sep):
    lines = LOG.to_csv(index=False, sep=sep).splitlines()
    return "".join(f"{line}{sep}{notes.get(n, 'text')}\n" for n, line in enumerate(lines))


QUOTED = {
    "stray quotes in TSV": noted({11: '"hello', 111: 'nails 5"'}, "\t"),
    "stray quotes in CSV": noted({11: '"hello', 111: 'nails 5"'}, ","),
    "one stray quote": noted({11: '"hello'}, "\t"),
    "text after a quote": noted({11: '"hello" she said'}, "\t"),
    "backslashes": noted({11: r'"say \"hi\", then go"', 111: r'"a \" b"'}, ","),
    "a backslash before a closing quote": noted({11: r'"C:\"', 111: r'"a, b\"'}, ","),
    "lines inside quotes": noted({11: '"one\ntwo, ""three"""'}, ","),
    "a line with as many fields as a row": noted(
        {11: '"Hello\nbest,wishes,from,all,at,Acme"'}, ","
    ),
}


@pytest.mark.parametrize("form", QUOTED)
def test_quotes_lose_no_rows(form, tmp_path):
    (tmp_path / "log.txt").write_text(QUOTED[form])
    assert_same(reduce(tmp_path / "log.txt"), CLEAN)


def test_lines_in_quotes_are_rows_only_if_they_look_like_rows(tmp_path):
    target, path = traffic()[MAPPERS].assign(text="hello"), tmp_path / "target.csv"
    expected = reduce(log_table(), target)
    target.loc[5, "text"] = "Hello\nThanks, John, Support, Acme"
    assert_same(reduce(log_table(), write(path, target)), expected)
    target.loc[5, "text"] = "Hello\nbilling, John, Support, Acme"
    with pytest.raises(InputError, match="if its quotes enclose lines"):
        reduce(log_table(), write(path, target))


def test_a_very_long_field_hides_no_bad_value(tmp_path):
    log = LOG.assign(text=["x" * 200_000, *"y" * 199], propensity=np.where(ROW == 9, 50, 0.5))
    with pytest.raises(InputError, match=r"'propensity'.* row 10"):
        reduce(write(tmp_path / "log.csv", log))


def test_json_by_columns_is_not_one_row(tmp_path):
    traffic().to_json(tmp_path / "target.json")
    with pytest.raises(InputError, match="whole columns"):
        reduce(log_table(), tmp_path / "target.json")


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


@pytest.mark.parametrize("sure", [1.0, 0.9])
def test_policies_named_after_the_actions_stay_apart(sure):
    log = BARE.assign(action=np.where(ACTION, "b", "a"))
    on_b = np.where(ACTION, sure, 1 - sure)
    found = reduce(log.assign(policy_always_a=1 - on_b, policy_always_b=on_b))
    assert found.rewards.policies == ("always_a", "always_b")
    assert snips(found, 2) == pytest.approx(sure * 0.8 + (1 - sure) * 0.2)
    assert_same(reduce(log.assign(policy_new_a=0.1, policy_new_b=0.9)), CLEAN)


def test_an_index_aligns():
    chances = pd.DataFrame({0: 1 - LOG.row / 200, 1: LOG.row / 200})
    log = BARE.sort_values("reward")
    assert_same(reduce(log, policies={"new": LOG.policy_new}), CLEAN)
    assert_same(reduce(log.to_dict("series"), policies={"new": LOG.policy_new}), CLEAN)
    assert_same(reduce(log, policies={"new": lambda rows: LOG.policy_new[::-1]}), CLEAN)
    assert_same(
        reduce(log, policies={"new": lambda x: x.to_numpy()}, contexts=LOG.policy_new), CLEAN
    )
    assert_same(reduce(log, policies={"new": chances}), reduce(BARE, policies={"new": chances}))
    assert_same(reduce(log[50:], policies={"new": LOG.policy_new}), reduce(LOG.loc[log.index[50:]]))
    afresh = pd.Series(LOG.policy_new.to_numpy())
    assert_same(reduce(BARE.set_axis(ROW + 1_000), policies={"new": afresh}), CLEAN)
    with pytest.raises(InputError, match="index of Policy 'new'"):
        reduce(log, policies={"new": LOG.policy_new.set_axis(ROW + 1)})


def test_a_classifiers_methods_mean_what_they_do_in_scikit_learn():
    log, chosen = BARE.assign(x=ROW // 100), ROW // 100
    tree = DecisionTreeClassifier().fit(log[["x"]], chosen * 1.0)
    expected = reduce(BARE.assign(choice_new=chosen))
    assert_same(reduce(log, policies={"new": tree.predict}), expected)
    tree.fit(log[["x"]], chosen + 1)
    assert_same(
        reduce(log.eval("action = action + 1"), policies={"new": tree.predict_proba}), expected
    )


def test_a_dictionary_of_probabilities_for_each_row():
    records = [{1: 0.9, 0: 0.1}] * 200
    arrays = pd.Series([np.array([0.1, 0.9])] * 200)
    for policy in (records, pd.Series(records), lambda rows: records, arrays):
        assert_same(reduce(BARE, policies={"new": policy}), CLEAN)
    assert snips(reduce(BARE, policies=records)) == pytest.approx(VALUE)
    assert snips(reduce(BARE, policies=[{1: 1.0}] * 200)) == pytest.approx(0.8)
    with pytest.raises(InputError, match="sum to 1"):
        reduce(BARE, policies=[{1: 1.0, 0: np.nan}] * 200)


def test_value_counts_give_shares_and_tables():
    target = traffic()
    expected = target.truth.value_counts(normalize=True).sort_index()
    for counts in (
        target.truth.value_counts(),
        target.truth.value_counts(normalize=True),
        target[["truth"]].value_counts(),
        target.truth.value_counts().reset_index(),
        pl.from_pandas(target)["truth"].value_counts(),
    ):
        (shares,) = read_target_shares(counts, list(expected.index)).values()
        assert shares == pytest.approx(expected.to_numpy())
    assert_same(reduce(log_table(), target.value_counts(MAPPERS)), reduce(log_table(), target))


def test_polars_with_a_classifier_needs_no_pyarrow(monkeypatch):
    log = pl.from_pandas(BARE)
    monkeypatch.setattr(pl.DataFrame, "to_pandas", None)
    found = reduce(log, policies={"new": lambda rows: np.where(rows["action"], 0.9, 0.1)})
    assert_same(found, CLEAN)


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


def test_an_engines_types_are_read_or_refused(tmp_path):
    arrow = pa.Table.from_pandas(LOG.assign(extra=np.float16(1), propensity=np.float16(0.5)))
    assert_same(reduce(arrow), CLEAN)
    assert_same(
        reduce(
            pyarrow.dataset.dataset(
                arrow.drop_columns("propensity").append_column(
                    "propensity", pa.array(LOG.propensity)
                )
            )
        ),
        CLEAN,
    )
    frame = pl.from_pandas(LOG)
    odd = (
        pl.duration(seconds=1),
        pl.lit(b"\xff"),
        pl.date(2026, 1, 1),
        pl.struct("row"),
        pl.concat_list("row"),
    )
    for reward in odd:
        table = frame.with_columns(reward=reward)
        for source in (table, table.to_arrow(), table.to_pandas()):
            with pytest.raises(InputError):
                reduce(source)
    with pytest.raises(InputError, match="Polars cannot read"):
        reduce(pl.scan_parquet(tmp_path / "missing.parquet"))
    with duckdb.connect() as connection:
        closed = connection.from_df(LOG)
    with pytest.raises(InputError, match="closed"):
        reduce(closed)


def test_a_switch_in_words_is_not_taken_for_its_opposite():
    with pytest.raises(InputError, match="True or False"):
        bayesope.evaluate(LOG, lower_is_better="false")
