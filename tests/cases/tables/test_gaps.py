"""Fields that hold no label, or several, do not become intents unnoticed."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from tests.cases.tables.log import ACTION, BARE
from tests.cells.tables import MAPPERS, assert_same, codes, log_table, reduce, traffic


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


@pytest.mark.parametrize("spelling", ["keine Angabe", "nlu_fallback"])
def test_a_label_that_mappers_share_only_by_chance_is_a_gap(spelling):
    (log, target), (clean, clean_target) = with_gaps(spelling), with_gaps(None)
    found = reduce(log.drop(columns="intent"), target)
    assert_same(found, reduce(clean.drop(columns="intent"), clean_target))
    assert found.facts.merged_spellings == {"": [spelling]}


@pytest.mark.parametrize("column", ["action", "choice_new"])
def test_a_gap_among_actions_is_named(column):
    log = BARE.assign(action=np.where(ACTION, "send", "none"), choice_new="send")
    assert codes(reduce(log)) == []
    log.loc[::7, column] = "NULL"
    (warning,) = reduce([log[:50], log[50:]]).findings
    assert (warning.code, repr(column) in warning.message) == ("label_like_gap", True)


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
