"""The typed side of a result says what its JSON says."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import bayesope
from bayesope.results import storage
from tests import worlds

STORED = sorted(Path(__file__).parents[1].glob("promises/answers/*.json"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_json_goes_to_records_and_back_unchanged(path):
    summary = json.loads(path.read_bytes()) | {"format_version": storage.FORMAT_VERSION}
    summary["provenance"] |= {"versions": {}, "command": None}
    assert storage.as_json(storage.from_json(summary)) == summary


def test_records_have_the_names_of_the_json(result):
    summary = result.to_dict()
    assert result.policies["good"].lift.lower == summary["policies"]["good"]["lift"]["lower"]
    assert (
        result.policies["good"].is_lambda.lambda_
        == summary["policies"]["good"]["is_lambda"]["lambda"]
    )
    assert result.shift["travel"].psi.upper == summary["shift"]["travel"]["psi"]["upper"]
    assert [vars(found) for found in result.warnings] == summary["warnings"]


def test_frames(result):
    frame, good = result.to_frame(), result.policies["good"]
    assert list(frame.index) == list(result.policies)
    assert frame.loc["good", ["verdict", "lift", "lift_lower", "value_upper"]].tolist() == [
        "ship",
        good.lift.estimate,
        good.lift.lower,
        good.value.upper,
    ]
    assert result.to_frame("shift").loc["travel", "psi"] == result.shift["travel"].psi.estimate
    assert result.to_frame("estimates").loc["good", "snips"] == good.estimates["snips"]
    by_intent = result.to_frame("by_intent")
    assert by_intent.loc[("good", "travel"), "lift_change"] == good.by_intent["travel"].lift_change
    assert result.to_frame("warnings")["code"].tolist() == [each.code for each in result.warnings]
    assert result.to_frame("forecasts").empty
    with pytest.raises(bayesope.InputError, match="policies, shift"):
        result.to_frame("shifts")


def test_judging_again_gives_what_a_new_run_would(result):
    before, criteria = result.to_dict(), {"min_lift": 0.3, "level": 0.8}
    judged = result.judge(**criteria).to_dict()
    rerun = bayesope.evaluate(*worlds.tables(), **criteria).to_dict()
    assert judged["policies"]["good"]["verdict"] == "do_not_ship"
    for part in ("level", "criteria", "shift", "logging_policy", "independent", "provenance"):
        assert judged[part] == rerun[part]
    for key in ("value", "lift", "reason", "next_step", "by_intent", "weights", "sensitivity"):
        assert judged["policies"]["good"][key] == rerun["policies"]["good"][key]
    assert result.judge().to_dict() == result.to_dict() == before


def test_a_new_level_says_which_intervals_kept_the_old(result, saved, tmp_path):
    bayesope.load(saved).judge(level=0.5).save(tmp_path)
    judged = pickle.loads(pickle.dumps(bayesope.load(tmp_path)))
    lift = np.asarray(judged.idata["posterior"]["lift"].sel(policy="good"))
    assert judged.policies["good"].lift.lower == pytest.approx(np.quantile(lift, 0.25))
    assert judged.policies["good"].is_lambda == result.policies["good"].is_lambda
    assert "are at 90%" in " ".join(judged.summary(details=True).split())
    assert "fitted_level" not in judged.judge(level=0.9).to_dict()


@pytest.mark.parametrize("criteria", [{"level": 90}, {"min_lift": "high"}, {"min_lift": np.nan}])
def test_bad_criteria_are_refused(result, criteria):
    with pytest.raises(bayesope.InputError, match=next(iter(criteria))):
        result.judge(**criteria)


def test_only_storage_reads_the_json_by_key():
    package = Path(bayesope.__file__).parent
    by_key = re.compile(r"(summary|review|to_dict\(\))(\[[\"']|\.get\()")
    readers = {
        path.name for path in package.rglob("*.py") if by_key.search(path.read_text("utf-8"))
    }
    assert readers == {"storage.py"}
