"""The audit loop: which rows are picked, and the sheet's way there and back."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

import bayesope
from bayesope import InputError
from bayesope.cells.reduction import reduce_tables
from bayesope.checks.audits import audit_next, weak_mappers
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.options.priors import Priors
from bayesope.options.reading import ReadOptions
from bayesope.shift import audit_design
from bayesope.shift.agreement import fit_mappers
from bayesope.shift.patterns import pool_cells
from tests import worlds
from tests.cells.tables import assert_same

AWKWARD = ["007", "7a", "7A", "=1+1", "@SUM(A1)", "-2+3", "-5", "'=x", 'a"b;=c', "1-2", "配送"]
AWKWARD += ["1234567890123456789", "12e3"]


def world(rows=2_000, source=worlds.SOURCE, target=worlds.TARGET, **mappers):
    """A log with ids, its target, and the true intents by id."""
    rng = np.random.default_rng(0)
    log, intent = worlds.traffic(rng, rows, source, **mappers)
    log = log.join(worlds.decisions(rng, intent % 3)).assign(id=[f"{n:05}" for n in range(rows)])
    truth = np.array(mappers.get("names", worlds.INTENTS))[intent]
    return log, worlds.traffic(rng, rows, target, **mappers)[0], pd.Series(truth, log["id"])


LOG, TARGET, TRUTH = world()


def pick(log=LOG, target=TARGET, rows=100, **options):
    return bayesope.audit(log, target, rows=rows, row_id="id", **options)


def filled(ids):
    return pd.DataFrame({"id": list(ids), "intent": TRUTH[list(ids)].to_numpy()})


def reduced(log=LOG, target=TARGET, **options):
    return reduce_tables(log, target, options=ReadOptions(**options))


def reading_of(cells):
    return fit_mappers(cells, estimate_spectral(cells), Priors(), np.random.default_rng([0, 1]))


def test_the_sheet_depends_on_the_seed_but_not_on_rewards_order_or_partitions():
    sheet = pick()
    assert list(sheet) == ["id", "intent"] and sheet["intent"].isna().all()
    assert sheet["id"].nunique() == 100 and sheet["id"].isin(LOG["id"]).all()
    other = LOG.assign(reward=1 - LOG["reward"]).sample(frac=1, random_state=0)
    assert pick([other[:700], other[700:]]).equals(sheet)
    assert pick(seed=1)["id"].isin(sheet["id"]).mean() < 0.5


def test_rows_of_a_pattern_are_equally_likely_and_the_review_lists_the_same_cells():
    """Six intents give more cells than patterns, and the model pools the labels of a pattern."""
    source, target = np.full(6, 1 / 6), (0.6, 0.2, 0.05, 0.05, 0.05, 0.05)
    log, target, _ = world(20_000, source, target, names=list("uvwxyz"), accuracy=0.75)
    cells = reduced(log, target).cells
    reading = reading_of(cells)
    pattern = pool_cells(cells, reading.mode.confusion, reading.hidden, reading.hidden.believed)
    pattern, outputs = pattern.pattern, map(tuple, np.array(cells.labels)[cells.outputs])
    place = {key: at for at, key in enumerate(outputs)}
    cell = np.array([place[key] for key in zip(*log.filter(like="mapper_").T.values, strict=True)])
    assert len(set(pattern)) < len(place) / 3

    def counts(rows):
        ids = pick(log, target, rows)["id"].astype(int)
        return ids, np.bincount(cell[ids], minlength=len(place))

    ids, picked = counts(6_000)
    rate = (np.bincount(pattern, picked) / np.bincount(pattern, cells.source_count))[pattern]
    variance = cells.source_count * rate * (1 - rate)
    free = variance > 1
    misfit = ((picked - cells.source_count * rate)[free] ** 2 / variance[free]).sum()
    assert free.sum() > 50 and stats.chi2.sf(misfit, free.sum()) > 0.001
    assert stats.kstest(ids / 20_000, "uniform").pvalue > 0.001

    picked = counts(500)[1]
    for listed in audit_next(cells, reading, Priors()):
        expected = 500 * listed.share
        found = picked[place[tuple(listed.outputs.values())]]
        assert abs(found - expected) <= 1 + 3.3 * expected**0.5


def test_a_labels_worth_is_the_slope_of_the_linear_models_variance():
    """The oracle conditions one Gaussian over psi and all splits, with numerical derivatives."""
    rng, priors = np.random.default_rng(0), Priors()
    split, rows = rng.dirichlet(np.ones(3), 5), rng.integers(200, 2_000, 5) * 1.0
    psi, known, part = np.array([0.3, 1.0, 2.5]), rng.uniform(20, 80, 5), rows / rows.sum()
    pay, ratio = np.where(split == split.max(1, keepdims=True), 1, 0.5), split @ psi
    noise = priors.drift**2 / 4 * ratio / part + ratio**2 * (priors.least_noise**2 + 1 / rows)

    def ratios_and_parts(x):
        """Today's cells earn their logged mean, plus what psi does to their splits."""
        shifted, own = (split + x[8:].reshape(5, 3)) * (psi + x[:3]), split + x[8:].reshape(5, 3)
        seen = shifted.sum(1) + x[3:8]
        change = shifted / shifted.sum(1, keepdims=True) - own / own.sum(1, keepdims=True)
        return np.r_[seen, (part * seen) @ (change * pay)]

    steps = 1e-6 * np.eye(23)
    slopes = np.array([ratios_and_parts(x) - ratios_and_parts(-x) for x in steps]).T / 2e-6

    def variance(known):
        prior = np.diag(np.r_[psi**2, noise, np.zeros(15)])
        for at, (own, labels) in enumerate(zip(split, known, strict=True)):
            block = slice(8 + 3 * at, 11 + 3 * at)
            prior[block, block] = (np.diag(own) - np.outer(own, own)) / labels
        joint = slopes @ prior @ slopes.T
        return np.trace(
            joint[5:, 5:] - joint[5:, :5] @ np.linalg.solve(joint[:5, :5], joint[:5, 5:])
        )

    fall = [(variance(known - x) - variance(known + x)) / 0.02 for x in 0.01 * np.eye(5)]
    strata = audit_design._Strata(np.arange(5), split, known, rows, rows, np.zeros(5, bool))
    assert audit_design._worth(strata, psi, known, priors) / known**2 == pytest.approx(fall, 1e-4)


def test_with_no_target_a_rare_intent_gets_about_as_many_labels_as_a_common_one():
    share = TRUTH[pick(target=None, rows=300)["id"]].value_counts(normalize=True)
    assert share.min() > 0.2  # travel is a tenth of the log


def test_audited_rows_are_not_asked_for_again():
    log = LOG.assign(intent=TRUTH.where(np.arange(2_000) < 1_000).to_numpy())
    sheet = pick(log, rows=600, audits=filled(LOG["id"][1_000:1_500]))
    assert sorted(sheet["id"]) == list(LOG["id"][1_500:])
    assert [warning["code"] for warning in sheet.attrs["warnings"]] == ["few_rows_left"]


def test_a_sheet_is_the_same_as_an_intent_column(tmp_path):
    sheet = filled(LOG["id"][:300])
    sheet.loc[200:, "intent"] = None
    expected = reduced(LOG.assign(intent=sheet["intent"]))
    halves = LOG.assign(intent=sheet["intent"][:120])
    for log, audits in (([LOG[:50], LOG[50:]], sheet), (halves, [sheet[100:150], sheet[150:]])):
        found = reduced(log, row_id="id", audits=audits)
        assert_same(found.cells, expected.cells)
        assert_same(found.rewards, expected.rewards)
        assert found.roles["log"]["id"] == "row_id" and not found.findings
    stored = bayesope.reduce(LOG, tmp_path / "cells.parquet", row_id="id", audits=sheet)["path"]
    assert_same(reduced(stored).cells, expected.cells)
    for verb in (lambda: reduced(stored, row_id="id", audits=sheet), lambda: pick(stored)):
        with pytest.raises(InputError, match="cell statistics, which have no rows"):
            verb()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_awkward_ids_stay_text_there_and_back(suffix, tmp_path, command):
    log, path = LOG[: len(AWKWARD)].assign(id=AWKWARD), tmp_path / f"sheet{suffix}"
    log = log.replace("refund", "=refund")
    log.to_csv(tmp_path / "log.csv", index=False)
    flags = "--rows", len(log), "--row-id", "id", "--out", path
    status, out, error = command("audit", tmp_path / "log.csv", *flags)
    assert status == 0 and "Wrote 13 rows" in out
    assert ("will rewrite ids" in error) == (suffix == ".csv")
    if suffix == ".csv":
        header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        assert [text for text, _ in rows if text[0] in "=+-@"] == ["-5"]
        with path.open("w", encoding="utf-8-sig", newline="") as stream:
            csv.writer(stream, delimiter=";").writerows(
                [header, *([x, "Billing "] for x, _ in rows)]
            )
    else:
        book = openpyxl.load_workbook(path)
        cells = [cell for page in book for row in page for cell in row]
        assert {(c.data_type, c.number_format) for c in cells if c.value} == {("s", "@")}
        assert "=refund" in [cell.value for cell in cells]
        for cell in book.active["B"][1:]:
            cell.value = "billing"
        book.save(path)
    found = reduced(tmp_path / "log.csv", log, row_id="id", audits=path).cells
    assert found.source_count @ (found.audited == found.intents.index("billing")) == len(log)
    assert "not an empty sheet" in command("audit", tmp_path / "log.csv", *flags)[2]


def test_whole_numbers_keep_their_type_and_match_as_floats():
    log = LOG.assign(id=np.arange(2_000))
    sheet = pick(log, rows=10)
    assert sheet["id"].dtype == np.int64
    sheet = sheet.assign(id=sheet["id"].astype(float).astype(str), intent="travel")
    cells = reduced(log, row_id="id", audits=sheet).cells
    assert cells.source_count @ (cells.audited >= 0) == 10


@pytest.mark.parametrize(
    ("ids", "intent", "change", "message"),
    [
        (["00001", "nope"], "refund", {}, "'nope', which the log lacks. Correct"),
        (["00001", "00001"], "refund", {}, "repeats the ids '00001'. Keep"),
        ([7], "refund", {}, "has '00007' for '7'. A spreadsheet"),
        (["1.23457E+18", "1.23457E+18"], "refund", {}, "repeats.*A spreadsheet"),
        (["2-Jan"], "refund", {}, "A spreadsheet.*'2-Jan'"),
        (["7"], "refund", {"id": ["7", *LOG["id"][1:]]}, "may be other rows'.*'00007' for '7'"),
        ([""], "refund", {}, "no id beside it"),
        (["00001"], "refnud", {}, "'refnud', which no mapper ever gives"),
        (["00001"], "refund", {"id": ["00001", *LOG["id"][1:]]}, "more than one row.*'00001'"),
        (["00001"], "refund", {"intent": "travel"}, "different intents for the ids '00001'"),
        (["00001"], "refund", {"count": 3}, "'00001' each stand for several rows"),
    ],
)
def test_a_bad_sheet_is_refused_by_name(ids, intent, change, message):
    with pytest.raises(InputError, match=message):
        reduced(
            LOG.assign(**change), row_id="id", audits={"id": ids, "intent": [intent] * len(ids)}
        )


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.replace({"id": {"00005": "00004"}}), {}, "more than one row.*'00004'"),
        ([LOG, LOG.copy()], {}, "more than one row"),
        (LOG.replace({"id": {"00005": " "}}), {}, "'id' is empty on some rows"),
        (LOG.drop(columns="id"), {}, "no row_id column 'id'"),
        (LOG.assign(intent=TRUTH.to_numpy()), {}, "has its intent already"),
        (LOG, {"rows": 0}, "--rows is 0"),
        (LOG, {"out": "sheet.txt"}, "should end in .xlsx or .csv"),
    ],
)
def test_a_log_that_cannot_be_audited_is_refused(log, options, message):
    with pytest.raises(InputError, match=message):
        pick(log, **options)


def test_options_that_do_nothing_say_so():
    empty = pd.DataFrame({"id": ["00001"], "intent": None})
    for target, audits in ((TARGET, empty), (TARGET, None), (None, filled(["00001"]))):
        found = reduced(target=target, row_id="id", audits=audits).findings
        assert [finding.code for finding in found] == ["option_ignored"]
    with pytest.raises(InputError, match="--row-id"):
        reduced(audits=empty)


def test_one_mapper_needs_labels_and_then_raises_no_warning():
    log, target = (table.drop(columns=["mapper_b", "mapper_c"]) for table in (LOG, TARGET))
    sheet = pick(log, target, rows=150)
    assert sheet.attrs["warnings"] == []

    def warnings(audits):
        found = reduced(log, target, row_id="id", audits=audits)
        weak = weak_mappers(found.cells, reading_of(found.cells).agreement)
        return " ".join(finding.message for finding in (*found.findings, *weak))

    labels = filled(sheet["id"])
    assert warnings(labels) == ""
    assert "5 labelled rows say little of its errors. Label 25 more" in warnings(labels[:5])
    assert "it is wrong on" in warnings(labels.assign(intent="travel"))


def test_a_review_of_one_mapper_claims_no_check_that_takes_two():
    log = LOG[["mapper_a"]].assign(intent=TRUTH.to_numpy())
    found = bayesope.estimate_shift(log[:1_000], log[1_000:]).record
    assert found.checks.dependence is None and found.warnings == []


def with_a_new_intent(rows=2_000, share=0.2):
    """A target with ids that overlap the log's, on part of which the mappers guess."""
    rng = np.random.default_rng(4)
    target, intent = worlds.traffic(rng, rows, worlds.TARGET)
    new, guesses = rng.random(rows) < share, rng.choice(worlds.INTENTS, (rows, 3))
    target.loc[new] = guesses[new]
    truth = np.where(new, "None of these", np.array(worlds.INTENTS)[intent])
    return target.assign(id=[f"{n:05}" for n in range(rows)]), truth


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_the_targets_rows_are_picked_strange_first_and_come_back(ending, tmp_path):
    (target, truth), path = with_a_new_intent(), tmp_path / f"sheet.{ending}"
    sheet = pick(target=target, rows=400, out=path)
    assert sheet["table"].value_counts().to_dict() == {"log": 200, "target": 200}
    today = truth[sheet.query("table == 'target'")["id"].astype(int)] == "None of these"
    assert today[:50].mean() > 0.4 > today[-50:].mean()
    assert pick(target=target, rows=400, out=path).equals(sheet)  # an empty sheet is replaced

    back = (
        pd.read_csv(path, dtype=str)
        if ending == "csv"
        else pd.read_excel(path, dtype=str, engine="openpyxl")
    )
    in_log, ids = back["table"] == "log", back["id"]
    back["intent"] = np.where(in_log, TRUTH[ids], truth[ids.astype(int)])
    cells = reduced(target=target, row_id="id", audits=back).cells
    labelled = cells.audited >= 0
    assert cells.intents == worlds.INTENTS
    assert cells.source_count @ labelled == 200
    assert cells.strange_count.sum(1).tolist() == [0, today.sum()]
    assert cells.target_count @ labelled == 200 - today.sum()

    again = pick(target=target, rows=3_600, audits=back)
    assert len(again) == 3_600 and again.merge(back, on=["id", "table"]).empty

    with pytest.raises(InputError, match="could be either"):
        bayesope.reduce(target, tmp_path / "today.parquet", row_id="id", audits=back)
    own = {"row_id": "id", "audits": back[~in_log]}
    path = bayesope.reduce(target, tmp_path / "today.parquet", **own)["path"]
    stored = bayesope.reduce(LOG, tmp_path / "log.parquet")["path"]
    assert reduced(stored, target, **own).cells.strange_count.sum() == today.sum()
    log_rows = back[in_log].drop(columns="table")
    assert_same(reduced(target=path, row_id="id", audits=log_rows).cells, cells)


def test_a_target_whose_ids_do_not_name_its_rows_gives_none():
    for target in (TARGET.assign(id="7"), with_a_new_intent()[0].assign(count=2)):
        assert pick(target=target).columns.tolist() == ["id", "intent"]


def test_the_sheet_labels_a_target_that_lacks_the_logs_intent_column():
    target, log = with_a_new_intent()[0], LOG.assign(truth=TRUTH.where(TRUTH.index < "00010").array)
    target.loc[0, "mapper_a"] = "none of these"  # a stray output is no class of the mappers'
    sheet = pd.DataFrame({"id": ["00001", "00002"], "intent": ["travel", "none of these"]})
    cells = reduced(
        log, target, intent="truth", row_id="id", audits=sheet.assign(table="target")
    ).cells
    assert (cells.target_count @ (cells.audited >= 0), cells.strange_count.sum()) == (1, 1)


def test_a_sheet_names_only_the_log_or_the_target():
    with pytest.raises(InputError, match="'table' holds 'today'"):
        reduced(row_id="id", audits=filled(["00001"]).assign(table="today"))
    with pytest.raises(InputError, match="which the target lacks"):
        sheet = filled(["01999"]).assign(table="target")
        reduced(target=with_a_new_intent(1_000)[0], row_id="id", audits=sheet)
