"""A judge's scores with a few grades, the sheet that asks for more, and the plan."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesope
from experiments.evidence import judges
from tests import worlds
from tests.designs.reviews import assert_alike, codes, near, refused

OPTIONS = {"arm": "system", "proxy": "judge", "unit": "request"}


def judged(grades=60, requests=1_000, bias=(0.15, 0.15), lift=0.0, seed=0):
    """The judge adds `bias` to the new system's score, on common and on rare requests."""
    rng = np.random.default_rng(seed)
    request, is_new = np.divmod(np.arange(2 * requests), 2)
    rare = (rng.random(requests) < 0.15)[request]
    truth = rng.normal(0, 0.3, requests)[request] + rng.normal(lift * is_new, 0.2)
    log = pd.DataFrame({"id": 7 + np.arange(len(truth)), "request": request, "truth": truth})
    log["system"], log["intent"] = (
        np.where(is_new, "new", "control"),
        np.where(rare, "rare", "common"),
    )
    log["judge"] = truth + np.where(rare, *bias[::-1]) * is_new + rng.normal(0, 0.08, len(truth))
    return log.assign(reward=np.where(request < grades, truth, np.nan))


def test_the_estimate_is_the_regression_estimators():
    log = judged()
    new = bayesope.evaluate(log, arm="system", proxy="judge").policies["new"]
    own = log[log["system"] == "new"]
    graded = own.dropna()
    slope, level = np.polyfit(graded["judge"], graded["reward"], 1)
    left = (graded["reward"] - slope * graded["judge"]).var()
    error = np.sqrt(left / len(graded) + slope**2 * own["judge"].var() / len(own))
    assert new.value.estimate == pytest.approx(level + slope * own["judge"].mean(), abs=error / 2)
    assert new.value.upper - new.value.lower == pytest.approx(3.29 * error, rel=0.2)
    assert near(new.lift, 0) and new.lift.upper < 0.1


def test_with_every_row_graded_the_judge_changes_nothing():
    log = judged(1_000)
    found, plain = (bayesope.evaluate(log, **OPTIONS | {"proxy": x}) for x in ("judge", None))
    assert_alike(plain.policies["new"].lift, found.policies["new"].lift, 0.03)


def test_a_bias_in_one_intent_does_not_follow_it_into_the_target():
    log, target = (
        judged(200, bias=(0, 0.3)),
        pd.DataFrame({"intent": ["rare"] * 9 + ["common"], "count": 100}),
    )
    lift = bayesope.evaluate(log, target, **OPTIONS).policies["new"].lift
    assert near(lift, 0) and lift.upper < 0.2
    ungraded = log.assign(reward=log["reward"].where(log["intent"] == "common"))
    wider = bayesope.evaluate(ungraded, target, **OPTIONS).policies["new"].lift
    assert wider.upper - wider.lower > 2 * (lift.upper - lift.lower)


def test_grading_the_low_scores_first_biases_nothing():
    log = judged()
    chance = np.where(log["judge"] < -0.2, 0.4, 0.04)
    log["truth"] = np.abs(log["truth"])  # so that no line fits
    log["reward"] = log["truth"].where(np.random.default_rng(0).random(len(log)) < chance)
    value = bayesope.evaluate(log, **OPTIONS).policies["control"].value
    assert near(value, log["truth"].mean()) and value.upper - value.lower < 0.08


def test_an_arm_without_grades_gets_no_verdict():
    log = judged(bias=(3, 3))
    found = bayesope.evaluate(
        log.assign(reward=log["reward"].where(log["system"] != "new")), **OPTIONS
    )
    assert found.policies["new"].verdict == "cannot_tell" and "ungraded" in codes(found)
    assert found.plan()["policies"]["new"]["grades"] == 30
    refused("No row .* has a grade", log.assign(reward=np.nan), **OPTIONS)
    refused(
        "'judge' .* no gaps.*row 3:",
        log.assign(judge=log["judge"].where(log.index != 2)),
        **OPTIONS,
    )
    refused("--proxy", log, arm="system")


def test_judges_serve_a_log_with_propensities_and_an_eval_set():
    log, rng = worlds.plain_log(), np.random.default_rng(0)
    whole = bayesope.evaluate(log).policies["good"].lift
    log["judge"] = log["reward"] + rng.normal(0, 0.2, len(log))
    log["reward"] = log["reward"].where(rng.random(len(log)) < 0.2)
    assert_alike(whole, bayesope.evaluate(log, proxy="judge").policies["good"].lift, 0.5)
    long = judged(lift=0.1)
    wide = long.pivot(index="request", columns="system", values=["judge", "reward"])
    wide.columns = wide.columns.map("_".join)
    found = bayesope.evaluate(wide, proxy="judge").policies["new"].lift
    assert_alike(bayesope.evaluate(long, **OPTIONS).policies["new"].lift, found, 0.25)


def test_the_sheet_asks_for_the_same_requests_and_its_grades_count(command, tmp_path):
    log, path = judged(0, lift=0.1), tmp_path / "sheet.xlsx"
    log.drop(columns="reward").to_csv(tmp_path / "log.csv", index=False)
    flags = tmp_path / "log.csv", "--arm=system", "--proxy=judge", "--unit=request", "--row-id=id"
    assert command("audit", *flags, "--grades", "--rows=100", "--out", path)[0] == 0
    book, truth, ids = openpyxl.load_workbook(path), log.set_index("id"), []
    for row_id, grade in book.active.iter_rows(min_row=2):
        ids.append(int(row_id.value))
        grade.value = truth["truth"][ids[-1]]
    book.save(path)
    assert truth["request"][ids].value_counts().tolist() == [2] * 50
    found = bayesope.evaluate(tmp_path / "log.csv", row_id="id", audits=path, **OPTIONS)
    inline = bayesope.evaluate(
        log.assign(reward=log["truth"].where(log["id"].isin(ids))), **OPTIONS
    )
    assert_alike(inline.policies["new"].lift, found.policies["new"].lift, 1e-6)
    assert found.warnings == []
    further = bayesope.audit(
        tmp_path / "log.csv", rows=20, grades=True, row_id="id", audits=path, **OPTIONS
    )
    assert not set(further["id"]) & set(ids)
    assert (
        "not an empty sheet" in command("audit", *flags, "--grades", "--rows=9", "--out", path)[2]
    )


def test_the_sheet_follows_the_target_and_fills_up_the_arm_that_lacks_grades():
    log = judged(40)
    log.loc[log["system"] == "new", "reward"] = np.nan
    target = pd.DataFrame({"intent": ["rare", "common"], "count": [800, 200]})
    ids = bayesope.audit(log, target, rows=140, grades=True, row_id="id", **OPTIONS)["id"]
    picked = log.set_index("id").loc[ids]
    assert picked["system"].value_counts().to_dict() == {"new": 90, "control": 50}
    assert (picked["intent"] == "rare").mean() > 0.55


def test_the_planned_grades_narrow_the_lift_as_planned():
    log = judged(15, 20_000, lift=0.035, seed=2)
    found = bayesope.evaluate(log, **OPTIONS)
    needs = found.plan()["policies"]["new"]
    assert needs["next_step"]["remedy"] == "grades" and needs["log_rows"] is None
    more = log.assign(reward=log["truth"].where(log.index < 30 + needs["grades"]))
    assert bayesope.evaluate(more, **OPTIONS).policies["new"].verdict == "ship"


@pytest.mark.slow
def test_skewed_grades_cover(shared_data):
    found = pd.DataFrame(
        judges.measure(shared_data, "bayesope", "wmt23_zhen", 30, x, False) for x in range(40)
    )
    assert (found.filter(like="cover").mean() > 0.9 - 3 * 0.03).all()
