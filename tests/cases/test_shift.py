"""Mappers and targets that trip estimators of the shift, each with its right outcome."""

import json

import numpy as np
import pytest

import bayesope
from tests import worlds
from tests.worlds import INTENTS, SOURCE, TARGET, near, warned, width

PSI = np.divide(TARGET, SOURCE)


def finite(result):
    summary = result.to_dict()
    for entry in summary["shift"].values():
        assert 0 <= entry["psi"]["lower"] <= entry["psi"]["upper"] < np.inf
        assert 0 <= entry["spectral_psi"] < np.inf
    for entry in summary["policies"].values():
        assert 0 <= entry["value"]["lower"] <= entry["value"]["upper"] <= 1
    return summary


def test_a_target_identical_to_the_source():
    log, _ = worlds.tables()
    summary = finite(bayesope.evaluate(log, log.filter(like="mapper_")))
    for entry in summary["shift"].values():
        assert entry["psi"]["estimate"] == pytest.approx(1, abs=0.02)
        assert entry["spectral_psi"] == pytest.approx(1, abs=1e-6)
    for entry in summary["policies"].values():
        assert (
            abs(entry["value"]["estimate"] - entry["estimates"]["snips"])
            < width(entry["value"]) / 3
        )


@pytest.mark.parametrize(
    "target", [(0, 0, 1), (0.3, 0.15, 0.55)], ids=["one intent", "tied ratios"]
)
def test_each_ratio_lands_on_its_name(target):
    shift = finite(bayesope.estimate_shift(*worlds.tables(target=target)))["shift"]
    for intent, psi in zip(INTENTS, np.divide(target, SOURCE), strict=True):
        assert shift[intent]["psi"]["estimate"] == pytest.approx(psi, rel=0.2, abs=0.03)
        assert shift[intent]["spectral_psi"] == pytest.approx(psi, rel=0.2, abs=0.03)


@pytest.mark.parametrize("model", ["auto", "independent"])
def test_an_intent_that_the_log_lacks(model):
    tables = worlds.tables(source=(0.6, 0.4, 0), target=(0.4, 0.3, 0.3))
    summary = finite(bayesope.evaluate(*tables, model=model))
    (warning,) = warned(summary, "intent_unsupported")
    assert "travel" in warning["message"]
    assert warning["details"]["share"] == pytest.approx(0.3, abs=0.04)
    for policy in summary["policies"].values():
        assert width(policy["value"]) >= 0.8 * 0.3
        assert policy["verdict"] == "cannot_tell"


@pytest.mark.slow
def test_a_rare_intent_is_not_floored():
    source, target = [0.002, *[0.998 / 9] * 9], [0.01, *[0.11] * 9]
    tables = worlds.tables(rows=50_000, source=source, target=target, names=list("abcdefghij"))
    shift = finite(bayesope.estimate_shift(*tables, model="independent"))["shift"]
    assert 3.5 < shift["a"]["psi"]["estimate"] < 7


@pytest.mark.slow
def test_no_chain_swaps_the_names():
    for seed in range(20):
        tables = worlds.tables(
            seed, source=(0.95, 0.05), target=(0.9, 0.1), names=("common", "rare"), accuracy=0.8
        )
        result = bayesope.estimate_shift(*tables, seed=seed, model="independent")
        assert (result._draws.source_share[..., 0].mean(axis=1) > 0.9).all()


@pytest.mark.parametrize(
    "names",
    [("water", "desert", "NA"), (10, 20, 30), (-2, 0, 2), ("007", "7", "None"), (True, False, "T")],
    ids=str,
)
def test_any_labels_give_the_same_answer(names, result, command, tmp_path):
    paths = tmp_path / "log.csv", tmp_path / "target.csv"
    for table, path in zip(worlds.tables(names=names), paths, strict=True):
        table.to_csv(path, index=False)
    found = json.loads(command("evaluate", *paths, "--model", "independent", "--json")[1])
    plain = result.to_dict()["independent"]
    assert set(found["shift"]) == set(map(str, names))
    pairs = [
        (found["shift"][str(name)]["psi"], plain["shift"][intent]["psi"])
        for name, intent in zip(names, INTENTS, strict=True)
    ]
    for one, other in [
        *pairs,
        (found["policies"]["good"]["value"], plain["policies"]["good"]["value"]),
    ]:
        assert one["estimate"] == pytest.approx(other["estimate"], abs=0.1 * width(other))


def test_a_column_with_gaps_has_the_same_intents():
    log, target = (table.infer_objects() for table in worlds.tables(names=(1, 2, 3)))
    for table in (log, target):
        table["mapper_a"] = table["mapper_a"].where(table.index % 50 > 0)
    assert log["mapper_a"].dtype == float
    shift = finite(bayesope.estimate_shift(log, target, model="independent"))["shift"]
    assert list(shift) == ["1", "2", "3"]
    assert all(near(entry["psi"], psi) for entry, psi in zip(shift.values(), PSI, strict=True))


@pytest.mark.parametrize(
    "labels", [dict(zip(INTENTS, "xyz", strict=True)), {"refund": "billing"}], ids=["own", "merged"]
)
def test_a_mapper_with_other_labels(labels):
    tables = [table.replace({"mapper_c": labels}) for table in worlds.tables()]
    shift = finite(bayesope.estimate_shift(*tables, model="independent"))["shift"]
    assert all(near(shift[intent]["psi"], psi) for intent, psi in zip(INTENTS, PSI, strict=True))


@pytest.mark.parametrize(
    "column",
    [
        pytest.param(lambda table: table["mapper_a"], marks=pytest.mark.slow),
        lambda table: "billing",
        lambda table: table["mapper_odd"].map(dict(zip(INTENTS, np.roll(INTENTS, 1), strict=True))),
    ],
    ids=["identical", "constant", "inverted"],
)
def test_a_useless_mapper_is_named(column):
    tables = [table.rename(columns={"mapper_c": "mapper_odd"}) for table in worlds.tables()]
    summary = finite(bayesope.evaluate(*(table.assign(mapper_odd=column) for table in tables)))
    assert any("odd" in warning["message"] for warning in summary["warnings"])


def test_a_mapper_column_of_user_ids():
    tables = [
        table.assign(mapper_user=[f"u{row}" for row in table.index]) for table in worlds.tables()
    ]
    with pytest.raises(bayesope.InputError, match=r"user.*limit"):
        bayesope.evaluate(*tables)


def test_five_log_rows_and_seven_target_rows():
    log, target = worlds.tables()
    summary = finite(bayesope.evaluate(log[:5], target[:7]))
    for policy in summary["policies"].values():
        assert width(policy["value"]) > 0.4
        assert policy["verdict"] == "cannot_tell"


@pytest.mark.slow
def test_thirty_intents_in_shuffled_order():
    rng = np.random.default_rng(0)
    names, target = [f"i{number}" for number in rng.permutation(30)], np.arange(1, 31) / 465
    tables = worlds.tables(rows=30_000, source=[1 / 30] * 30, target=target, names=names)
    brief = bayesope.SamplerSettings(num_chains=2, num_warmup=60, num_samples=60, retries=0)
    shift = finite(bayesope.estimate_shift(*tables, model="independent", settings=brief))["shift"]
    for name, psi in zip(names, 30 * target, strict=True):
        error = 4 * psi * np.sqrt((1 + 1 / psi) / 1_000) * 1.3  # counting noise, and the mappers'
        assert shift[name]["psi"]["estimate"] == pytest.approx(psi, abs=error)
        assert shift[name]["spectral_psi"] == pytest.approx(psi, abs=error)
