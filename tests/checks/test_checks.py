import json
from dataclasses import replace

import numpy as np
import pytest

from bayesope.checks.mappers import run_checks
from bayesope.records import encode
from bayesope.statistics import NOT_RUN
from experiments.shift.tables import cells_of, draw_independent, even_confusion, unaudited
from tests.shift.worlds import CONFUSION, SOURCE, TARGET, plain_cells, short_fit

VALUES = np.array([[0.0, 0.0, 10.0]])  # a policy's value is ten times the last share


def checked(cells, seed=0):
    checks = run_checks(cells, short_fit(cells, seed), seed=seed, intent_value=VALUES)
    json.dumps([found.details for found in checks.findings], allow_nan=False)
    assert "null" not in json.dumps(encode(checks.checks.dependence))
    return checks.checks, {found.code: found for found in checks.findings}


def tables(change_log, change_target, confusions=(CONFUSION,), rows=10_000, target=TARGET):
    """Each table is an equal mix of `confusions`, with its outputs then changed in place."""
    rng, both = np.random.default_rng(0), []
    for share, change in ((SOURCE, change_log), (np.array(target), change_target)):
        parts = [draw_independent(rng, each, share, rows // len(confusions)) for each in confusions]
        for outputs, _, _ in parts:
            change(outputs)
        both.append([unaudited(part) for part in parts])
    return cells_of(3, *both)


def unchanged(outputs):
    pass


@pytest.mark.slow
def test_sound_mappers_seldom_raise_a_warning(awkward):
    fired = sum(bool(checked(plain_cells(seed), seed)[1]) for seed in range(30))
    assert fired <= 5  # at a true rate of 5%, more happens 3 times in 1,000
    assert run_checks(*awkward, seed=0).findings == []


def test_a_dependent_pair_is_named_with_its_intent():
    easy, hard = (even_confusion(3, [0.85] * 5) for _ in range(2))
    easy[[1, 3], 2], hard[[1, 3], 2] = [0.01, 0.01, 0.98], [0.3, 0.3, 0.4]
    checks, findings = checked(tables(unchanged, unchanged, (easy, hard)))
    worst = checks.dependence.pairs[0]
    assert checks.dependence.fired
    assert (worst.mappers, worst.intents[0]) == (["b", "d"], "intent_2")
    assert min(worst.observed) > max(worst.replicated)
    assert "'b' and 'd'" in findings["mappers_dependent"].message


def test_dependence_with_a_large_shift_is_not_drift_and_the_reach_holds_the_error():
    easy, hard = even_confusion(3, [0.97] * 3), even_confusion(3, [0.45] * 3)
    target = [0.03, 0.07, 0.9]
    cells = tables(unchanged, unchanged, (easy, easy, easy, hard), 200_000, target)
    _, findings = checked(cells)
    assert set(findings) == {"mappers_dependent"}
    error = np.abs(short_fit(cells).target_share.mean((0, 1)) - target)
    reach = findings["mappers_dependent"].details
    assert 0.01 < error.max() < reach["share_move"]
    assert 10 * error[2] < reach["value_move"]


def test_a_drifted_mapper_is_named_with_its_effect():
    rng, worse = np.random.default_rng(0), CONFUSION.copy()
    worse[1, 2] = [0.45, 0.05, 0.5]
    source = unaudited(draw_independent(rng, CONFUSION, SOURCE, 20_000))
    target = unaudited(draw_independent(rng, worse, TARGET, 20_000))
    drift = checked(cells_of(3, [source], [target]))[1]["mappers_drifted"].details
    change = drift["changes"][0]
    assert (drift["mappers"][0], change["intent"], change["label"]) == ("b", "intent_2", "intent_0")
    assert change["target_rate"] > change["source_rate"] + 0.2
    assert 0 < drift["value_move"] <= 10 * drift["share_move"] + 1e-9


def test_a_mapper_that_was_not_run_has_not_drifted():
    def skip(outputs):
        outputs[:, 2] = NOT_RUN

    assert "mappers_drifted" not in checked(tables(unchanged, skip))[1]


@pytest.mark.parametrize(
    ("column", "code", "names"),
    [
        (lambda outputs: outputs[:, 0], "mappers_dependent", "'a' and 'c'"),
        (lambda outputs: 1, "mapper_uninformative", "'c'"),
        (lambda outputs: 2 - outputs[:, 2], "mapper_inverted", "'c'"),
    ],
    ids=["copy", "constant", "inverted"],
)
def test_a_broken_mapper_is_named(column, code, names):
    def change(outputs):
        outputs[:, 2] = column(outputs)

    assert names in checked(tables(change, change))[1][code].message


def test_a_guessing_mapper_is_named():
    _, findings = checked(plain_cells(confusion=even_confusion(3, [0.85, 1 / 3, 0.85])))
    assert findings["mapper_uninformative"].details["mapper"] == "b"


def test_a_class_that_the_mappers_call_something_else_is_flagged_unless_audited():
    confusion = CONFUSION.copy()
    confusion[:, 1] = [[0.8, 0.15, 0.05], [0.7, 0.2, 0.1], [0.05, 0.4, 0.55]]
    cells = plain_cells(rows=200_000, confusion=confusion)
    details = checked(cells)[1]["classes_unnamed"].details
    assert details["resembles"] == {"intent_1": "intent_0"}
    assert details["share_move"] == pytest.approx(TARGET[1], abs=0.05)

    audits = draw_independent(np.random.default_rng(1), confusion, SOURCE, 200)
    source, target = (
        (cells.outputs, cells.audited, n) for n in (cells.source_count, cells.target_count)
    )
    assert "classes_unnamed" not in checked(cells_of(3, [source, audits], [target]))[1]


@pytest.mark.parametrize("scale", [1e-3, 0.37, 1e8])
def test_any_amount_of_evidence_can_be_checked(scale):
    cells = plain_cells()
    no_target = replace(cells, source_count=scale * cells.source_count, target_count=np.zeros(27))
    checks, findings = checked(no_target)
    assert checks.drift is None
    assert set(findings) == ({"mappers_dependent"} if scale > 1 else set())
