"""`evaluate` end to end, on a world whose truth is known."""

import json
import pickle

import numpy as np
import pytest

import bayesope
from tests import worlds
from tests.worlds import INTENTS, POLICIES, SOURCE, TARGET, near, warned, width

INTERVAL = {"estimate", "lower", "upper"}


def test_the_documented_keys_are_there(result):
    summary = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert summary == result.to_dict()
    assert (summary["format_version"], summary["level"]) == (5, 0.9)
    assert set(summary["sampler"]) == {"r_hat", "ess_bulk", "ess_tail", "divergences"}
    assert list(summary["shift"]) == list(summary["independent"]["shift"]) == list(INTENTS)
    assert set(summary["shift"]["travel"]) == {
        "psi",
        "source_share",
        "target_share",
        "spectral_psi",
    }
    good = summary["policies"]["good"]
    assert set(good["value"]) == set(good["lift"]) == INTERVAL
    assert set(good["is_lambda"]) >= INTERVAL | {"lambda"}
    assert set(good["estimates"]) >= {
        "ips",
        "snips",
        "spectral_ips",
        "dm",
        "dr",
        "sndr",
        "dr_lambda",
    }
    assert summary["independent"]["policies"]["good"]["verdict"] == "ship"


def test_a_winner_on_the_log_that_loses_on_the_target_is_caught(result):
    policies = result.to_dict()["policies"]
    for name, found in policies.items():
        assert near(found["value"], worlds.true_value(POLICIES[name]))
        assert near(found["lift"], worlds.true_lift(name))
        assert near(found["on_log"]["lift"], worlds.true_lift(name, SOURCE))
    assert policies["fickle"]["on_log"]["lift"]["lower"] > 0
    assert (policies["fickle"]["verdict"], policies["good"]["verdict"]) == ("do_not_ship", "ship")
    text = " ".join(result.summary(details=True).split())
    assert "It would have won on the log's traffic, but travel grew" in text
    assert "of traffic, and it loses there" in text


def test_the_intents_parts_add_up_to_the_change(result):
    posterior = result.idata.posterior
    value = posterior["intent_value"].sel(policy="fickle")
    before = posterior["on_log_intent_value"].sel(policy="fickle") * posterior["source_share"]
    change = (value * posterior["target_share"] - before).sum("intent").mean()
    parts = result.to_dict()["policies"]["fickle"]["by_intent"].values()
    assert sum(part["value_change"] for part in parts) == pytest.approx(float(change))


def test_weights_match_the_rows(result):
    log = worlds.tables()[0]
    weight = log["policy_good"] / log["propensity"]
    assert result.to_dict()["policies"]["good"]["weights"] == pytest.approx(
        {
            "mean": weight.mean(),
            "effective_sample_size": weight.sum() ** 2 / (weight**2).sum(),
            "largest": 1.8,
        }
    )


def test_the_order_of_rows_and_columns_does_not_matter(result):
    shuffled = [table.sample(frac=1, random_state=0).iloc[:, ::-1] for table in worlds.tables()]
    found, expected = bayesope.evaluate(*shuffled).to_dict(), result.to_dict()
    for part in ("shift", "policies", "independent", "sampler", "warnings"):
        assert found[part] == expected[part]


def test_arviz_reads_the_draws(result):
    import arviz

    idata, summary = result.idata, result.to_dict()
    for group in (
        "prior",
        "posterior_predictive",
        "observed_data",
        "log_likelihood",
        "sample_stats",
    ):
        assert len(idata[group].data_vars)
    posterior = idata.posterior
    assert posterior["intent_value"].dims == ("chain", "draw", "policy", "intent")
    assert posterior["confusion"].dims == ("chain", "draw", "mapper", "intent", "label")
    assert list(posterior["policy"].values) == ["fickle", "good"]
    np.testing.assert_allclose(posterior["lift"], posterior["value"] - posterior["baseline_value"])
    limits = posterior["lift"].sel(policy="good").quantile([0.5, 0.05, 0.95])
    np.testing.assert_allclose(limits, list(summary["policies"]["good"]["lift"].values()))
    spectral = idata.constant_data["spectral_psi"].sel(intent="travel")
    assert float(spectral) == summary["shift"]["travel"]["spectral_psi"]
    table = arviz.summary(idata, var_names=["psi", "value"])
    assert "psi[travel]" in table.index
    assert table["r_hat"].astype(float).max() <= 1.01


def test_what_if_gives_the_value_of_another_mix(result):
    found = result.what_if({"billing": 0.5, "refund": 0.5})["policies"]["fickle"]
    assert near(found["lift"], worlds.true_lift("fickle", (0.5, 0.5, 0)))
    assert found["verdict"] == "ship"
    alone = result.what_if({"travel": 1})["policies"]["good"]["value"]
    assert alone == pytest.approx(
        result.to_dict()["policies"]["good"]["by_intent"]["travel"]["value"]
    )


@pytest.mark.parametrize(
    ("shares", "named"),
    [({"billing": 0.5}, "0.5"), ({"parking": 1}, "parking"), ({"billing": 2, "refund": -1}, "-1")],
)
def test_what_if_names_bad_shares(result, shares, named):
    with pytest.raises(bayesope.InputError, match=named):
        result.what_if(shares)


def test_a_baseline_candidate_and_costs():
    summary = bayesope.evaluate(
        *worlds.tables(), baseline="policy_good", lower_is_better=True
    ).to_dict()
    fickle, good = summary["policies"].values()
    assert near(fickle["lift"], worlds.true_lift("fickle") - worlds.true_lift("good"))
    assert (fickle["verdict"], fickle["prob_better"]) == ("ship", 1)
    assert (good["lift"]["upper"], good["verdict"], good["next_step"]) == (0, "cannot_tell", None)


@pytest.mark.parametrize("trusted_labels", [False, True])
def test_forecasts_need_no_target(trusted_labels):
    log, _ = worlds.tables(rows=12_000, accuracy=1 if trusted_labels else 0.96)
    if trusted_labels:
        log = log.rename(columns={"mapper_a": "intent"}).drop(columns=["mapper_b", "mapper_c"])
    mixes = {"summer": TARGET, "winter": SOURCE}
    stated = {name: dict(zip(INTENTS, mix, strict=True)) for name, mix in mixes.items()}
    result = bayesope.evaluate(log, target_shares=stated)
    summary = result.to_dict()
    for name, verdict in (("summer", "do_not_ship"), ("winter", "ship")):
        found = summary["forecasts"][name]["policies"]["fickle"]
        assert near(found["lift"], worlds.true_lift("fickle", mixes[name]))
        assert found["verdict"] == verdict
    fickle = summary["policies"]["fickle"]
    assert fickle["value"] == summary["forecasts"]["summer"]["policies"]["fickle"]["value"]
    assert fickle["estimates"]["snips_shifted"] == pytest.approx(
        fickle["value"]["estimate"], abs=0.05
    )
    assert near(summary["shift"]["travel"]["psi"], 6)
    assert "winter" in result.summary(details=True)


def test_a_forecast_of_an_intent_that_the_log_lacks():
    log = worlds.plain_log().assign(intent=["billing"] * 1_999 + ["travel"])
    shares = {"billing": 0.6, "travel": 0.4}
    summary = bayesope.evaluate(log, target_shares=shares).to_dict()
    (warning,) = warned(summary, "intent_unsupported")
    assert warning["details"]["share"] == pytest.approx(0.4)
    assert width(summary["policies"]["good"]["value"]) > 0.8 * 0.4
    assert summary["policies"]["good"]["verdict"] == "cannot_tell"


def test_data_given_as_an_option_stays_out_of_the_result():
    log = worlds.plain_log()
    result = bayesope.evaluate(log, policies={"new": log["policy_good"].tolist()})
    assert result.to_dict()["provenance"]["options"] == {"seed": 0, "policies": {"new": "<list>"}}


def test_the_verdict_is_shown_with_drift_in_rewards_allowed_for(tmp_path):
    rng = np.random.default_rng(3)
    target, intent = worlds.traffic(rng, 6_000, TARGET)
    target["reward"] = worlds.decisions(rng, intent, 0.6 * np.array(worlds.CLICK_RATE))["reward"]
    result = bayesope.evaluate(worlds.tables()[0], target)
    summary = result.to_dict()
    assert warned(summary, "reward_drifted")
    drifted = summary["policies"]["good"]["with_drift"]
    assert near(drifted["value"], 0.6 * worlds.true_value(POLICIES["good"]))
    assert "With the drift in rewards allowed for" in result.summary(details=True)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.what_if({"travel": 1}) == result.what_if({"travel": 1})


def test_the_rows_advised_would_settle_an_open_verdict():
    def review(rows, **options):
        log = worlds.plain_log(rows=rows)
        return bayesope.evaluate(log, **options).to_dict()["policies"]["good"]

    lift = review(2_000)["lift"]
    distance = width(lift) / 4
    step = review(2_000, min_lift=lift["estimate"] - distance)["next_step"]
    assert step["remedy"] == "log_rows"
    deviation = width(review(2_000 + step["rows"])["lift"]) / (2 * 1.645)
    before = width(lift) / (2 * 1.645)
    estimates = np.random.default_rng(0).normal(distance, np.sqrt(before**2 - deviation**2), 10_000)
    assert np.mean(np.abs(estimates) > 1.645 * deviation) == pytest.approx(0.8, abs=0.04)


def test_without_a_target_there_is_no_shift(tmp_path):
    result = bayesope.evaluate(worlds.plain_log())
    summary = result.to_dict()
    assert summary["shift"] == {}
    assert near(summary["policies"]["good"]["value"], worlds.true_value(0.9, (1, 0, 0)))
    with pytest.raises(bayesope.InputError, match="give a target"):
        result.plot_psi()
    result.save(tmp_path)
    assert bayesope.load(tmp_path).summary(details=True) == result.summary(details=True)


def test_the_shift_alone(tmp_path):
    result = bayesope.estimate_shift(*(table.filter(like="mapper_") for table in worlds.tables()))
    assert result.to_dict()["policies"] == {}
    assert near(result.to_dict()["shift"]["travel"]["psi"], 6)
    result.save(tmp_path)
    assert bayesope.load(tmp_path).summary(details=True) == result.summary(details=True)


def test_priors_and_settings_reach_the_sampler():
    priors, settings = bayesope.Priors(target_share=1e6), bayesope.SamplerSettings(num_chains=2)
    result = bayesope.evaluate(
        *worlds.tables(), model="independent", priors=priors, settings=settings
    )
    summary = result.to_dict()
    assert summary["model"] == "independent"
    assert "independent" not in summary
    assert summary["shift"]["travel"]["target_share"]["estimate"] == pytest.approx(1 / 3, abs=0.01)
    assert result._draws.source_share.shape[0] == 2


def test_more_shared_error_widens_the_shares(result):
    wider = bayesope.estimate_shift(*worlds.tables(), shared_error=0.2).to_dict()["shift"]["travel"]
    assert width(wider["target_share"]) > width(result.to_dict()["shift"]["travel"]["target_share"])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"level": 90}, "--level is 90"),
        ({"level": float("nan")}, "--level"),
        ({"seed": -1}, "--seed"),
        ({"seed": 0.5}, "--seed"),
        ({"min_lift": float("inf")}, "--min-lift"),
        ({"lambda_": 2}, "--lambda"),
        ({"shared_error": 0.9}, "--shared-error"),
        ({"model": "indep"}, "auto, independent"),
        ({"priors": {"right_label": 2}}, "Priors"),
        ({"baseline": "best"}, "'fickle', 'good'"),
        ({"polices": "good"}, "Did you mean policies"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(bayesope.InputError, match=named):
        bayesope.evaluate(worlds.plain_log(), **options)
