"""Fitted propensities, on logs whose truth is a sum that can be done by hand."""

import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesope
from bayesope import InputError
from bayesope.cells.reduction import reduce_tables
from bayesope.fitted import decisions, learners
from bayesope.fitted.propensities import Moments, find_tilt
from bayesope.options.reading import ReadOptions
from tests import worlds

ROWS = 3_000
OFFER = {"new": 0.2, "old": 0.8}  # the logger's chance of the action "offer"
CLICKS = {("new", "offer"): 0.1, ("new", "wait"): 0.2, ("old", "offer"): 0.6, ("old", "wait"): 0.7}
TRUTH = {"always": 0.35, "mostly": 0.37}  # offers hurt, though the rows that got one click more
FITTED = {"estimate_propensity": True, "features": "user"}


def confounded(rows=ROWS, offer=OFFER):
    rng = np.random.default_rng(0)
    user = pd.Series(rng.choice(list(offer), rows))
    action = np.where(rng.random(rows) < user.map(offer), "offer", "wait")
    chance = [CLICKS.get(pair, 0.5) for pair in zip(user, action, strict=True)]
    log = {"user": user, "action": action, "reward": 1.0 * (rng.random(rows) < chance)}
    log |= {"choice_always": "offer", "policy_mostly": np.where(action == "offer", 0.8, 0.2)}
    return pd.DataFrame(log)


LOG = confounded()


@pytest.fixture(scope="module", autouse=True)
def two_folds():
    """Five would take twice as long, and show nothing more."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("decisions", "learners", "propensities"):
            patch.setattr(f"bayesope.fitted.{module}.FOLDS", 2)
        yield


@pytest.fixture(scope="module")
def review(two_folds):
    return bayesope.evaluate(LOG, **FITTED)


def finding(result, code, policy=None):
    (found,) = [w for w in result.warnings if w.code == code and w.policy == policy]
    return found


def totals(log, **options):
    return reduce_tables(log, options=ReadOptions(**FITTED, **options)).rewards.totals.sum(0)


def test_values_are_those_of_stratifying_by_the_feature(review):
    means = LOG.groupby(["user", "action"]).reward.agg(["mean", "sem"]).unstack()
    share = LOG.user.value_counts(normalize=True)
    assert LOG.reward[LOG.action == "offer"].mean() > 0.45
    for name, offer in {"always": 1.0, "mostly": 0.8}.items():
        policy, value = np.array([offer, 1 - offer]), review.policies[name].value
        error = np.sqrt(share**2 @ means["sem"] ** 2 @ policy**2)
        assert value.estimate == pytest.approx(share @ means["mean"] @ policy, abs=error / 2)
        assert worlds.near(vars(value), TRUTH[name])
        assert value.upper - value.lower > 3.2 * error
        assert review.policies[name].verdict == "do_not_ship"


def test_the_assumption_and_the_strength_are_stated_everywhere(review, tmp_path):
    review.save(tmp_path)
    texts = (
        review.summary(details=True),
        *((tmp_path / n).read_text() for n in ("summary.json", "report.html")),
    )
    for text in (" ".join(str(each).split()) for each in texts):
        assert "assumes no hidden confounder" in text
        assert "would have to change the odds of the logged action" in text
    assert review.to_dict()["columns"]["log"]["user"] == "feature"


def test_the_strength_is_what_it_takes_and_follows_the_margin(review):
    """Tan's sharp bound: the heaviest odds go to the rows that clicked, as far as they balance."""
    policy, details = (
        review.policies["always"],
        finding(review, "hidden_confounder", "always").details,
    )
    strength, moved = details["strength"], 0.0
    for user, chance in OFFER.items():
        rate = CLICKS[user, "offer"]
        highest = min(strength * rate, 1 - (1 - rate) / strength)
        moved += (1 - chance) * (highest - rate) / 2
    assert 0.5 < moved / -policy.lift.upper <= 1.1
    assert 1 < strength < details["reversing_strength"]
    again = review.judge(min_lift=policy.lift.estimate)
    assert finding(again, "hidden_confounder", "always").details["strength"] is None


def test_order_counts_parts_and_engines_leave_no_trace(tmp_path):
    counted = LOG.groupby(list(LOG)).size().reset_index(name="count")
    counted[:3].to_csv(tmp_path / "first.csv", index=False)
    parts = [pl.from_dict(counted[3:5].to_dict("list")), duckdb.from_df(counted[5:].astype(object))]
    plain = totals(LOG.sample(frac=1, random_state=0))
    assert totals([*parts, tmp_path / "first.csv"]) == pytest.approx(plain, rel=1e-4, abs=1e-3)


def test_every_form_of_a_candidate_gives_the_reward_model_its_actions():
    log = LOG.drop(columns=["choice_always", "policy_mostly"])
    table = pd.DataFrame({"action": ["offer", "wait"], "policy_listed": [1.0, 0.0]})
    log = log.assign(choice_chosen="Offer", policy_spread_offer=1.0, policy_spread_wait=0.0)
    sums = reduce_tables(log, options=ReadOptions(**FITTED, policy_table=table)).rewards
    assert sums.predicted_value[0, 1:] / ROWS == pytest.approx([TRUTH["always"]] * 3, abs=0.04)
    assert np.ptp(sums.predicted_value[0, 1:]) == 0


def test_a_large_log_is_sampled_and_streamed_with_its_weights(monkeypatch):
    """Three in four of the rows that waited were not exported."""
    monkeypatch.setattr(decisions, "MOST_SAMPLED", 600)
    monkeypatch.setattr(decisions, "_ROWS_AT_ONCE", 700)
    log = LOG[(LOG.action == "offer") | (LOG.index % 4 == 0)]
    log = log.assign(kept=np.where(log.action == "offer", 1, 4))
    found = bayesope.evaluate(log, **FITTED, sample_weight="kept")
    assert abs(finding(found, "propensities_estimated").details["rows_fitted_on"] - 600) <= 8
    assert worlds.near(vars(found.policies["always"].value), TRUTH["always"])
    assert found.policies["always"].weights.mean == pytest.approx(1, abs=0.02)


def test_a_unit_stays_in_one_fold_and_other_columns_pass_through(monkeypatch):
    seen, fit = [], learners.CrossFit.__init__
    monkeypatch.setattr(
        learners.CrossFit, "__init__", lambda *given: seen.append(given[1]) or fit(*given)
    )
    log = LOG.assign(person=LOG.index % 90, cost=2 * LOG.reward, land=LOG.user.str[0])
    log = log.assign(day=pd.Timestamp("2024-03-01") + pd.to_timedelta(LOG.index // 90 % 3, "D"))
    found = bayesope.evaluate(
        log.assign(number=log.person),
        estimate_propensity=True,
        features="user,number",
        unit="person",
        time="day",
        matures="1d",
        segment="land",
        guardrail="cost<=+1%",
    )
    folds = pd.Series(seen[0].fold).groupby(seen[0].contexts[:, 2]).nunique()
    assert (len(folds), folds.max()) == (90, 1)
    policy = found.to_dict()["policies"]["always"]
    assert worlds.near(policy["by_segment"]["land"]["o"]["value"], CLICKS["old", "offer"])
    assert worlds.near(policy["guardrails"]["cost"]["lift"], 2 * (0.35 - 0.4))


def test_decided_rows_and_a_rare_action_are_named():
    log = confounded(offer=OFFER | {"banned": 0.0}).assign(noise=lambda rows: rows.index % 3)
    log.loc[log.index[log.user == "old"][0], "action"] = "phone"
    found = bayesope.evaluate(log, estimate_propensity=True, features="noise,user")
    decided = finding(found, "action_decided").details
    assert decided == {"features": ["user"], "share": pytest.approx((log.user == "banned").mean())}
    assert finding(found, "action_rare").details == {"actions": {"phone": 1}}
    assert worlds.width(vars(found.policies["always"].value)) > 0.3


def test_balancing_finds_true_propensities_that_it_can_reach():
    chance, policy = np.array([0.8, 0.2]), np.array([0.95, 0.05])
    logged = np.column_stack([np.ones(2), policy])
    for odds in ([1.0, 9.0], [2.0, 2.0]):
        batch = Moments(chance, np.array(odds), logged, np.tile([2.0, 1.0], (2, 1)))
        tilt = find_tilt(lambda: [batch], np.array([False]), 1e9)  # noqa: B023
        assert 1 / (1 + batch.tilted(tilt)) == pytest.approx(chance, abs=1e-4)


@pytest.mark.parametrize(
    ("log", "options", "said"),
    [
        (LOG, {"estimate_propensity": False, "features": None}, "--estimate-propensity --features"),
        (LOG, {"features": None}, "needs features"),
        (LOG, {"features": "usr"}, "no feature column 'usr'"),
        (LOG, {"features": "user,reward"}, "'reward', which is the reward"),
        (LOG, {"features": "policy_mostly"}, "a probability of the logged action"),
        (LOG, {"propensity": "user"}, "Leave one out"),
        (LOG.drop(columns=["action", "choice_always"]), {}, "no action column"),
        (LOG[:50], {}, "at least 100"),
        (LOG[LOG.action == "offer"], {}, "'offer' on"),
        (LOG.assign(user=[f"u{n}" for n in LOG.index]), {}, "values of 'user'"),
        (LOG.assign(user=[1] * 9 + ["x"] + [2] * (ROWS - 10)), {}, "row 10: 'x'"),
        (LOG.assign(copy=LOG.action), {"features": "user,copy"}, "'copy' decide the action"),
    ],
)
def test_bad_input_is_named(log, options, said):
    with pytest.raises(InputError, match=said):
        bayesope.evaluate(log, **FITTED | options)


def test_stored_statistics_and_a_missing_extra_say_what_to_do(tmp_path, monkeypatch):
    stored = bayesope.reduce(LOG.assign(propensity=0.5), tmp_path / "log.parquet")["path"]
    with pytest.raises(InputError, match="needs the rows"):
        bayesope.evaluate(stored, **FITTED)
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(InputError, match=r"pip install 'bayesope\[fitted\]'"):
        bayesope.evaluate(LOG, **FITTED)


def test_a_guardrail_gets_a_confounders_strength_too():
    log = LOG.assign(cost=2 * LOG.reward)
    found = bayesope.evaluate(log, estimate_propensity=True, features="user", guardrail="cost<=9")
    details = worlds.warned(found.to_dict(), "hidden_confounder")[0]["details"]
    cost = details["guardrails"]["cost"]
    room = 9 - next(iter(found.policies.values())).guardrails["cost"].value.upper
    assert (cost["strength"] - 1 / cost["strength"]) / 2 * cost["exposure"] == pytest.approx(
        room, rel=0.01
    )
