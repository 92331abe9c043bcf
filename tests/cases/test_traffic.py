"""New intents, and labels that are no intents, each with its right outcome."""

import numpy as np
import pandas as pd
import pytest

import bayesope
from experiments.calibration import new_intents
from experiments.mappers.catalogue import load_pool
from experiments.simulation import draw_traffic, simulate
from tests import worlds
from tests.cells.tables import assert_same, reduce
from tests.shift.fits import BRIEF
from tests.worlds import near, warned

MAPPERS = ["mapper_a", "mapper_b", "mapper_c"]


def with_new_intent(share, agreeing=0.0, rows=6_000):
    """The mappers guess on the new rows, except that they agree on a part of them."""
    rng, (log, target) = np.random.default_rng(1), worlds.tables(rows=rows, accuracy=0.95)
    new, guesses = rng.random(rows) < share, rng.choice(worlds.INTENTS, (rows, 3))
    guesses[rng.random(rows) < agreeing] = "refund"
    target = target[MAPPERS].copy()
    target.loc[new] = guesses[new]
    return log, target, new


def test_a_new_intent_is_sized_and_its_lift_is_unknown():
    plain, found = (bayesope.evaluate(*with_new_intent(x)[:2]).to_dict() for x in (0, 0.25))
    assert (plain["policies"]["good"]["verdict"], plain["drift"].get("strange")) == ("ship", None)
    assert not plain["warnings"]
    good, strange = found["policies"]["good"], found["drift"]["strange"]
    assert good["verdict"] == "cannot_tell"
    assert "none of these" in good["next_step"]["message"]
    # Three guesses agree one time in nine, and known rows about 0.95^3 of the time.
    assert strange["least"] == pytest.approx(0.25 * (1 - 1 / 9 / 0.95**3), abs=0.035)
    assert strange["least"] < 0.25 < strange["share"]["upper"]
    assert good["lift"]["lower"] < 0.75 * worlds.true_lift("good") - 0.25 * 0.5
    assert warned(found, "traffic_strange") and not warned(found, "mappers_drifted")


def test_a_verdict_says_how_large_a_new_intent_would_reverse_it():
    result = bayesope.evaluate(*with_new_intent(0)[:2])
    for margin in (0, 0.02):
        good = result.judge(min_lift=margin).policies["good"]
        share = good.reversing_new_intent
        assert (1 - share) * good.lift.estimate - share == pytest.approx(margin)
    assert "to reverse the verdict on good" in " ".join(result.summary(details=True).split())


@pytest.mark.slow
def test_one_mapper_that_got_worse_is_no_new_intent():
    log, target, _ = with_new_intent(0)
    target.loc[::4, "mapper_b"] = np.random.default_rng(0).choice(worlds.INTENTS, 1_500)
    log, target = (x.assign(intent=x["mapper_a"].head(1)) for x in (log, target))
    found = bayesope.evaluate(log, target, settings=BRIEF).to_dict()
    assert "strange" not in found["drift"]
    assert warned(found, "mappers_drifted")[0]["details"]["mappers"] == ["b"]


@pytest.mark.parametrize("model", [pytest.param("auto", marks=pytest.mark.slow), "independent"])
def test_labels_show_a_new_intent_on_which_the_mappers_agree(model):
    log, target, new = with_new_intent(0.25, agreeing=1)
    first = np.arange(len(new)) < 400
    intent = pd.Series(np.where(new, "none of these", target["mapper_a"])).where(first)
    log = log.assign(intent=log["mapper_a"].head(1))  # so that tests of labels share a sampler
    found = bayesope.evaluate(log, target.assign(intent=intent), model=model).to_dict()
    (warning,) = warned(found, "traffic_strange")
    assert warning["details"]["share"] == pytest.approx(0.25, abs=0.07)
    assert found["policies"]["good"]["verdict"] == "cannot_tell"
    if model == "auto":
        assert near(found["drift"]["strange"]["share"], 0.25)
        assert found["drift"]["strange"]["labels"] == ["refund"]


@pytest.mark.slow
def test_a_bot_that_fails_on_a_real_new_domain_does_not_ship(shared_data):
    for domain in ("credit_cards", None):
        found = new_intents.ships(shared_data, domain, 0.25, seed=0)
        assert found["ships"] == (domain is None)
        assert (0.05 < found["least"] < 0.25) == (domain is not None)


@pytest.mark.slow
def test_real_mappers_that_fail_together_are_no_warning(shared_data):
    rng, pool = np.random.default_rng(0), load_pool("transfers", shared_data)
    world = simulate(pool, rng, 10_000, rng.dirichlet(np.full(10, 5.0)))
    found = bayesope.evaluate(world.log, world.target).to_dict()
    assert found["checks"]["dependence"]["fired"]
    assert not warned(found, "mappers_dependent")


def test_any_real_intent_may_be_called_none(shared_data):
    rng, pool = np.random.default_rng(0), load_pool("transfers", shared_data)
    log = draw_traffic(pool, rng, rng.integers(10, size=3_000))[MAPPERS]
    for named in range(10):
        target = draw_traffic(pool, rng, np.full(10_000, (named + 1) % 10))[MAPPERS]
        tables = (each.replace(str(named), "None") for each in (log, target))
        cells = reduce(*tables, with_rewards=False).cells
        assert "None" in cells.intents and len(cells.intents) == 10


@pytest.mark.parametrize("gap", ["", "ERROR"])
def test_labels_cannot_measure_a_mapper_that_failed_on_all_of_them(gap):
    log, target = worlds.tables(rows=2_000)
    labelled = log[MAPPERS].head(40).assign(intent=log["mapper_b"].head(40), mapper_a=gap)
    with pytest.raises(bayesope.InputError, match="names no intent on any labelled row"):
        reduce(log, target, labelled=labelled, mappers="mapper_a")
    among_others = reduce(log, target, labelled=labelled).cells
    assert_same(among_others, reduce(log, target, labelled=labelled.drop(columns="mapper_a")).cells)
