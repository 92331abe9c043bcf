"""Two reviews compared, and a canary against its prediction."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import bayesope
from experiments.routine.study import LIFT, canary_log, coin
from tests import worlds


@pytest.fixture(scope="module")
def earlier():
    return bayesope.evaluate(coin(np.random.default_rng(0)))


def canary(lift, rows=60_000, **options):
    log = canary_log(np.random.default_rng(1), lift, rows)
    return bayesope.evaluate(
        log.assign(cost=1 + log.index % 2 + (log.arm == "new")), arm="arm", **options
    )


@pytest.mark.parametrize(
    ("lift", "options", "agrees", "advice"),
    [
        (LIFT, {}, True, "ramp"),
        (LIFT, {"rows": 600}, True, "hold"),
        (LIFT, {"split": "control=0.5,new=0.5"}, True, "hold"),
        (LIFT, {"guardrail": "cost<=+5%"}, True, "roll_back"),
        (-LIFT, {}, False, "roll_back"),
        (3 * LIFT, {}, False, "ramp"),
    ],
)
def test_a_canary_gets_its_advice(earlier, lift, options, agrees, advice):
    found = bayesope.compare(earlier, canary(lift, **options))
    assert (found.agrees, found.policies["new"].advice) == (agrees, advice)
    assert found.summary().startswith("The prediction held" if agrees else "The prediction did not")


def test_the_change_is_that_of_two_independent_normals(earlier, command, tmp_path):
    later = canary(LIFT)
    earlier.save(tmp_path / "a")
    later.save(tmp_path / "b")
    status, out, _ = command("compare", tmp_path / "a", tmp_path / "b", "--json")
    assert (status, json.loads(out)) == (0, bayesope.compare(earlier, later))
    new = json.loads(out)["policies"]["new"]
    assert new["later"] == vars(later.policies["new"].lift)
    error = np.hypot(*(worlds.width(new[x]) for x in ("earlier", "later"))) / 2 / norm.ppf(0.95)
    assert worlds.width(new["change"]) == pytest.approx(2 * norm.ppf(0.97) * error, rel=0.01)
    assert new["change"]["estimate"] == new["later"]["estimate"] - new["earlier"]["estimate"]


def weekly(seed, counts, cost, **options):
    rng = np.random.default_rng(seed)
    intent = rng.choice(3, 8_000, p=worlds.SOURCE)
    log = worlds.decisions(rng, intent).assign(intent=np.array(worlds.INTENTS)[intent])
    log["cost"] = 1 + cost * (log.policy_good > 0.5) + rng.random(len(log))
    target = pd.DataFrame({"intent": worlds.INTENTS, "count": counts})
    return bayesope.evaluate(log, target, guardrail="cost<=+5%", **options)


def test_the_shares_guardrails_and_verdicts_that_changed_are_listed():
    first, same = (weekly(seed, [600, 300, 100], 0) for seed in range(2))
    found = bayesope.compare(first, same)
    assert (found.agrees, found.shares, found.guardrails, found.verdicts) == (True, {}, {}, {})
    found = bayesope.compare(first, weekly(2, [100, 300, 600], 0.5))
    assert set(found.shares) == {"billing", "travel"}
    assert found["guardrails"]["good"]["cost"]["verdicts"] == {
        "earlier": "holds",
        "later": "broken",
    }
    assert found["verdicts"]["fickle"] == {"earlier": "ship", "later": "do_not_ship"}
    assert "from holds to broken" in found.to_markdown()


def test_lifts_over_unlike_baselines_are_put_over_one():
    found = bayesope.compare(*(weekly(0, [1, 300, 600], 0, baseline=x) for x in (None, "fickle")))
    assert found.policies["good"].change.estimate == pytest.approx(0, abs=2e-3)
    assert "Both lifts are over fickle" in found.notes[0]


def test_reviews_that_cannot_be_compared_are_refused(earlier, result):
    with pytest.raises(bayesope.InputError, match="the earlier has new, and the later good"):
        bayesope.compare(earlier, result)
    with pytest.raises(bayesope.InputError, match="--lower-is-better"):
        bayesope.compare(earlier, canary(0, 500, lower_is_better=True))


def test_a_canary_under_a_looser_guardrail_is_held_however_it_is_spelt():
    log = coin(np.random.default_rng(0)).rename(columns={"policy_new": "policy_New"})
    first = bayesope.evaluate(log.assign(Cost=1), guardrail="Cost<=+5%")
    new = bayesope.compare(first, canary(LIFT, guardrail="cost<=+500%")).policies["New"]
    assert (new.advice, "Cost at most +5%" in new.reason) == ("hold", True)
