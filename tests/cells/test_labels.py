"""Which labels are intents, and what is said about mappers that look wrong."""

import numpy as np
import pandas as pd
import pytest

from bayesope.problems import InputError
from bayesope.statistics import NOT_RUN
from tests.cells.tables import INTENTS, MAPPERS, assert_same, codes, reduce, traffic

FINE = ("cards", "fees", "login", "outage")
COARSE = {"cards": "money", "fees": "money", "login": "tech", "outage": "tech"}


def shift(source, target=None, **options):
    return reduce(source, source if target is None else target, with_rewards=False, **options)


def message(reduction, code):
    return " ".join(finding.message for finding in reduction.findings if finding.code == code)


def with_junk(table, strings, seed=0):
    """2% of each mapper's labels replaced by `strings(row)`."""
    rng = np.random.default_rng(seed)
    junk = pd.Series([strings(row) for row in range(len(table))])
    return table.assign(**{m: table[m].mask(rng.random(len(table)) < 0.02, junk) for m in MAPPERS})


@pytest.mark.parametrize(
    "intents",
    [
        ["desert", "water"],
        [10, 20, 30],
        [-1, -2, 0, 1, 2],
        [False, True],
        ["007", "7"],
        ["1.1", "1.10"],
        ["NA", "None", "nan", "null"],
        ["billing", "other", "tech"],
    ],
)
def test_any_labels(intents, tmp_path):
    table = traffic(intents=intents)
    table.to_csv(tmp_path / "table.csv", index=False)
    found = shift(table, tmp_path / "table.csv")
    plain = shift(traffic(intents=list("abcde")[: len(intents)])).cells
    assert found.cells.intents == tuple(map(str, intents))
    assert_same(found.cells.outputs, plain.outputs)
    assert_same(found.cells.source_count, plain.source_count)
    assert_same(found.cells.target_count, plain.source_count)
    assert codes(found) == ["label_like_gap"] * bool({-1, "NA"} & set(intents))
    assert shift(table, intents=intents).findings == ()


def test_a_column_with_gaps_keeps_its_intents(tmp_path):
    table = traffic(intents=[1, 2, 3])
    table["mapper_a"] = table.mapper_a.astype(float).mask(table.index < 10)
    table.to_csv(tmp_path / "table.csv", index=False)
    cells = shift(table, tmp_path / "table.csv").cells
    assert (cells.intents, cells.labels) == (("1", "2", "3"), ("1", "2", "3", ""))
    assert cells.target_count[cells.outputs[:, 0] == 3].sum() == 10


def test_case_is_stray_unless_the_intents_say_otherwise():
    table = traffic(intents=["A", "a", "b"])
    assert len(shift(table).cells.intents) == 2
    assert "'A'" in message(shift(table), "labels_merged")
    assert shift(table, intents="a,A,b").cells.intents == ("A", "a", "b")


def test_intents_seen_in_one_table_or_on_few_rows_are_kept():
    source = traffic(20_000, truth=np.r_[np.zeros(19_960, int), np.ones(40, int)])
    source = source[~(source[MAPPERS] == "returns").any(axis=1)]
    assert shift(source, traffic(200)).cells.intents == INTENTS
    assert shift(traffic(5), traffic(7, seed=2)).cells.intents == INTENTS


@pytest.mark.parametrize("coarse", ["c", "cd"])
def test_coarse_labels_are_outputs_but_not_intents(coarse):
    table = traffic(2000, intents=FINE).assign(mapper_d=lambda table: table.truth)
    table = table.assign(**{f"mapper_{m}": table[f"mapper_{m}"].map(COARSE) for m in coarse})
    found = shift(table)
    assert found.cells.labels == (*FINE, "money", "tech")
    assert found.cells.intents == FINE
    assert "'c' gives" in message(found, "mapper_labels")
    stated = shift(table, intents=FINE)
    assert_same(stated, found)
    assert stated.findings == ()


@pytest.mark.parametrize(
    "strings",
    [
        lambda row: f"junk {row}",
        lambda row: ["??", "oops", "x/y"][row % 3],
        lambda row: f"junk {row % 400}",
        lambda row: "Other",
    ],
)
def test_junk_is_pooled_and_listed(strings):
    table = with_junk(traffic(20_000), strings)
    found = shift(table, with_junk(traffic(20_000, seed=2), strings, seed=1))
    assert found.cells.labels == (*INTENTS, "other")
    pooled = found.cells.source_count @ (found.cells.outputs == 3)
    assert pooled.tolist() == (~table[MAPPERS].isin(INTENTS)).sum().tolist()
    assert found.facts.pooled_labels.share == pytest.approx(0.02, abs=0.002)
    assert found.facts.pooled_labels.labels[0] in message(found, "labels_pooled")


def test_one_offs_in_a_long_table_are_pooled_in_the_engine():
    table = with_junk(traffic(110_000), lambda row: f"junk {row}")
    table = table.assign(reward=1, propensity=1, policy_new=1)
    found = reduce(table, by_intent=True)
    cleaned = table.assign(**{m: table[m].where(table[m].isin(INTENTS), "other") for m in MAPPERS})
    assert_same(found, reduce(cleaned, by_intent=True, intents=INTENTS))
    assert len(found.rows.parts[0].cell) < 200
    factor = np.arange(len(found.cells.audited))
    total = found.rows.sums([("new", lambda row: row.cell_factor)], factor)
    assert total == factor @ found.cells.source_count


def test_mappers_that_look_wrong_are_named():
    table = traffic(1000)
    assert "'a' and 'c'" in message(
        shift(table.assign(mapper_c=table.mapper_a)), "mappers_identical"
    )
    assert "'c' gives 'billing'" in message(
        shift(table.assign(mapper_c="billing")), "mapper_constant"
    )
    assert "'c' gives no label" in message(shift(table.assign(mapper_c=None)), "mapper_constant")
    own = shift(table.assign(mapper_c=table.mapper_c.str[:3]))
    assert all(part in message(own, "mapper_labels") for part in ("'c'", "'bil'", "'billing'"))
    merged = shift(table.replace({"mapper_c": {"returns": "billing"}}))
    assert "'c' never gives 'returns'" in message(merged, "mapper_labels")
    with pytest.raises(InputError, match=r"'a' gives 'billing'.*'b' gives 'bil'.*--label-map"):
        shift(table.assign(mapper_b=table.mapper_b.str[:3]), mappers="a,b")


def test_not_run_differs_from_abstained():
    table = traffic()
    table.loc[:9, "mapper_c"], table.loc[10:14, "mapper_c"] = "Not run", None
    for options, not_run, labels in [({}, 10, ("",)), ({"not_run": ""}, 5, ("Not run",))]:
        cells = shift(table, **options).cells
        assert cells.source_count[cells.outputs[:, 2] == NOT_RUN].sum() == not_run
        assert cells.labels[3:] == labels
    found = shift(traffic(), traffic().drop(columns="mapper_c"))
    assert ((found.cells.outputs[:, 2] == NOT_RUN) == (found.cells.target_count > 0)).all()
    assert codes(found) == ["mapper_absent"]
    assert_same(shift(traffic(), traffic().assign(mapper_c=None)), found)
    with pytest.raises(InputError, match="No mapper has labels in both"):
        shift(traffic(), traffic().add_suffix("2"))


def test_one_trusted_label_column():
    table = traffic()[["truth"]]
    cells = shift(table, intent="truth").cells
    assert (cells.intents, cells.mappers, cells.audited.tolist()) == (INTENTS, (), [0, 1, 2])
    assert cells.source_count.tolist() == table.truth.value_counts().sort_index().tolist()


def test_a_target_may_have_labels_in_place_of_mappers():
    cells = shift(traffic(), pd.DataFrame({"intent": ["billing"] * 5})).cells
    assert cells.target_count[cells.audited == 0].tolist() == [5]


def test_a_total_under_counts_is_refused():
    counts = traffic().value_counts(MAPPERS).reset_index()
    with pytest.raises(InputError, match=r"'Total'.*Remove it"):
        shift(pd.concat([counts, pd.DataFrame({"mapper_a": ["Total"], "count": 300})]))


def test_an_audited_label_that_no_mapper_uses():
    table = traffic().assign(intent=["fraud"] * 3 + [None] * 297)
    with pytest.raises(InputError, match=r"'fraud'.*no mapper.*--intents"):
        shift(table)
    with pytest.raises(InputError, match=r"'fraud'.*--intents does not list"):
        shift(table, intents=INTENTS)
    cells = shift(table, intents=[*INTENTS, "fraud"]).cells
    assert cells.source_count[cells.audited == cells.intents.index("fraud")].sum() == 3
    with pytest.raises(InputError, match="--intents lists 'retruns'"):
        shift(traffic(), intents="billing,delivery,retruns")


def test_a_label_map_in_every_form(tmp_path):
    renamed = traffic().replace({"mapper_c": {"billing": "PAY", "returns": 4}})
    (tmp_path / "map.csv").write_text("Our map\nto;from\nbilling;pay\nreturns;4\n")
    (tmp_path / "map.json").write_text('{"pay": "billing", "4": "returns"}')
    frame = pd.DataFrame({"mapper": "c", "label": ["PAY", 4.0], "intent": ["billing", "returns"]})
    plain = {"PAY": "billing", 4: "returns"}
    for label_map in (plain, {"mapper_c": plain}, frame, *tmp_path.iterdir()):
        assert_same(shift(renamed, label_map=label_map), shift(traffic()))


@pytest.mark.parametrize(
    ("label_map", "error"),
    [
        ({"biling": "billing"}, "renames 'biling'"),
        ({"z": {"billing": "returns"}}, "mappers 'z'"),
        ({"billing": "returns", "Billing": "delivery"}, "to both"),
        ({"billing": "payments"}, "'payments'.*--intents"),
        (pd.DataFrame({"billing": ["delivery"], "returns": ["returns"]}), "header `from,to`"),
    ],
)
def test_a_bad_label_map(label_map, error):
    with pytest.raises(InputError, match=error):
        shift(traffic(), label_map=label_map, intents=INTENTS)
