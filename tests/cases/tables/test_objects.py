"""Policies, frames and other Python values mean what their users take them to mean."""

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
from bayesope.columns.mixes import read_target_shares
from tests.cases.tables.log import ACTION, BARE, CLEAN, LOG, ROW, VALUE, snips
from tests.cells.tables import MAPPERS, assert_same, log_table, reduce, traffic


def test_labels_in_bytes_are_text():
    log = log_table()
    encoded = log.assign(**{mapper: log[mapper].str.encode("utf-8") for mapper in MAPPERS})
    assert_same(reduce(encoded, traffic()), reduce(log, traffic()))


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
