import json
from dataclasses import asdict, astuple, replace

import numpy as np
import pandas as pd
import pytest

from bayesope import frequentist as fq
from bayesope.cells.reduction import reduce_tables
from bayesope.frequentist.estimators import ESTIMATORS, Estimator, corrected_ips, on_arrays
from bayesope.frequentist.panel import frequentist_panel
from bayesope.frequentist.reported import PolicyEstimates, SpectralReport
from bayesope.frequentist.spectral import forecast
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.records import decode, encode
from experiments.simulation import simulate, synthetic_pool

TARGET = np.array([0.1, 0.2, 0.7])


def panel_of(log, target=None, lambda_=None, **options):
    reduction = reduce_tables(log, target, options=ReadOptions(**options))
    panel = frequentist_panel(reduction, fq.estimate_spectral(reduction.cells), lambda_=lambda_)
    # `encode` would hide a NaN as None, so the policies are written without it.
    json.dumps([encode(panel.shift), *map(asdict, panel.policies.values())], allow_nan=False)
    return panel


@pytest.fixture(scope="module")
def shifted():
    rng, payoff = np.random.default_rng(0), np.array([0.2, 0.5, 0.9])
    return simulate(synthetic_pool(3, 0.9), rng, 20_000, TARGET, payoff=payoff, clicks=True)


@pytest.mark.parametrize("lambda_", [0.01, 0.1, 0.5])
def test_the_panel_matches_the_peers(reference_log, expected, lambda_):
    found = panel_of(reference_log, lambda_=lambda_).policies["new"]
    ours = {"ipw": "ips", "snipw": "snips", "dm": "dm", "dr": "dr", "sndr": "sndr"}
    ours |= {"subgaussian_ipw": "is_lambda", "subgaussian_dr": "dr_lambda"}
    compared = [
        (found.estimates[ours[entry["estimator"]]], entry["value"])
        for entry in expected["obp"]
        if entry["estimator"] in ours and entry["lambda"] in (None, lambda_)
    ]
    assert len(compared) == 7
    np.testing.assert_allclose(*np.transpose(compared), atol=1e-10, rtol=0)
    assert found.is_lambda.estimate == found.estimates["is_lambda"]
    peer, interval = expected["cressie_read"][0], found.bounds.cressie_read
    assert [interval.estimate, interval.lower, interval.upper] == pytest.approx(
        [peer["estimate"], peer["intervals"][1]["lower"], peer["intervals"][1]["upper"]], abs=1e-6
    )


def test_shifted_estimates_equal_the_array_functions(shifted):
    rng = np.random.default_rng(1)
    log = shifted.log.assign(
        propensity=rng.choice([1 / 3, 0.005], 20_000, p=[0.99, 0.01]),
        predicted_reward=rng.random(20_000),
        predicted_value_own=rng.random(20_000),
    )
    found = panel_of(log, shifted.target).policies
    outputs = [
        table.filter(like="mapper_").map(lambda name: int(name[-1]))
        for table in (log, shifted.target)
    ]
    cells, cell = fq.tabulate(*outputs, 3)
    shift = fq.estimate_spectral(cells).psi_given_cell[cell]
    rows = log.policy_own / log.propensity, log.reward
    modelled = *rows, log.predicted_reward, log.predicted_value_own
    for ending, key, factor in (
        ("", "unshifted", None),
        ("_shifted", "shifted", shift / shift.mean()),
    ):
        lambda_, threshold, tau = astuple(getattr(found["own"].tuning, key))
        expected = {
            "ips": fq.ips(*rows, shift=factor),
            "snips": fq.snips(*rows, shift=factor),
            "is_tr": fq.is_tr(*rows, threshold=threshold, shift=factor),
            "is_os": fq.is_os(*rows, tau=tau, shift=factor),
            "is_lambda": fq.is_lambda_interval(*rows, shift=factor).estimate,
            "dm": fq.dm(modelled[3], shift=factor),
            "dr": fq.dr(*modelled, shift=factor),
            "sndr": fq.sndr(*modelled, shift=factor),
            "switch_dr": fq.switch_dr(*modelled, threshold=threshold, shift=factor),
            "dr_os": fq.dr_os(*modelled, tau=tau, shift=factor),
            "dr_lambda": fq.dr_lambda(*modelled, lambda_=lambda_, shift=factor),
        }
        for name, value in expected.items():
            assert found["own"].estimates[name + ending] == pytest.approx(value, abs=1e-9), name
    assert found["follower"].estimates["dr"] is None


def test_bounds_under_shift_hold_the_truth_and_say_what_they_assume(shifted):
    panel = panel_of(shifted.log, shifted.target)
    own, truth = panel.policies["own"], shifted.value("own")
    for interval in (own.is_lambda, own.bounds.bernstein, own.bounds.polynomial):
        assert interval.lower < truth < interval.upper and not interval.vacuous
        assert interval.approximate and "mappers' errors" in " ".join(interval.assumes)
    errors = {name: abs(own.estimates[name] - truth) for name in ("ips", "ips_shifted")}
    assert errors["ips_shifted"] < 0.03 < 0.1 < errors["ips"]
    for interval, psi in zip(panel.shift.intents.values(), 3 * TARGET, strict=True):
        assert abs(interval.estimate - psi) < interval.upper - interval.lower < 0.15
    assert not panel.findings


def test_a_small_target_widens_the_bound(shifted):
    widths = [
        found.upper - found.lower
        for rows in (20_000, 50)
        for found in [panel_of(shifted.log, shifted.target[:rows]).policies["own"].is_lambda]
    ]
    assert widths[1] > widths[0] + 0.03


def test_one_pass_over_rows_and_none_without_them(shifted):
    reduction = reduce_tables(shifted.log, shifted.target, options=ReadOptions())
    fit, passes = fq.estimate_spectral(reduction.cells), []

    class Counted:
        def sums(self, terms, cell_factor):
            passes.append(len(terms))
            return reduction.rows.sums(terms, cell_factor)

    whole = frequentist_panel(replace(reduction, rows=Counted()), fit).policies["own"]
    saved = frequentist_panel(replace(reduction, rows=None), fit).policies["own"]
    assert len(passes) == 1 and saved.bounds == whole.bounds
    assert encode(saved)["is_lambda"]["estimate"] is None and saved.estimates["is_tr"] is None
    assert frequentist_panel(replace(reduction, rewards=None), fit).policies == {}


def test_a_forecast_reweights_to_the_stated_mix(shifted):
    reduction = reduce_tables(shifted.log, options=ReadOptions(by_intent=True))
    fit = forecast(reduction.cells, fq.estimate_spectral(reduction.cells), TARGET)
    found = frequentist_panel(reduction, fit).policies["own"].estimates
    assert found["snips_shifted"] == pytest.approx(shifted.value("own"), abs=0.03)


def test_lambda_rules(reference_log):
    weight = reference_log.policy_new / reference_log.propensity
    divergence = fq.estimated_divergence(weight)
    for rule, expected in [
        (None, fq.optimal_lambda(400, divergence)),
        ("tight", fq.tight_lambda(400, divergence)),
        ("empirical", fq.empirical_lambda(weight)),
    ]:
        found = panel_of(reference_log, lambda_=rule).policies["new"].is_lambda
        assert found.lambda_ == pytest.approx(expected, rel=0.02)
    assert panel_of(reference_log, lambda_=0).policies["new"].is_lambda.vacuous
    for bad in ("best", 1.5, np.nan):
        with pytest.raises(InputError, match="lambda"):
            panel_of(reference_log, lambda_=bad)


def test_adding_to_every_reward_moves_the_bounds(shifted):
    plain = panel_of(shifted.log, shifted.target).policies["own"]
    log = shifted.log.assign(reward=shifted.log.reward + 100)
    moved = panel_of(log, shifted.target, reward_range=(100, 101)).policies["own"]
    for name in ("polynomial", "bernstein", "cressie_read"):
        before, after = (getattr(found.bounds, name).upper for found in (plain, moved))
        assert after == pytest.approx(before + 100)
    assert moved.is_lambda.lower == pytest.approx(plain.is_lambda.lower + 100)


def width(panel):
    interval = panel.policies["own"].bounds.bernstein
    return interval.upper - interval.lower


def test_repeated_rows_of_one_unit_add_no_evidence(shifted):
    once = shifted.log[:2000].assign(user=np.arange(2000))
    repeated = pd.concat([once] * 9)
    assert width(panel_of(repeated, unit="user")) == pytest.approx(width(panel_of(once)), rel=0.15)
    assert width(panel_of(repeated)) == pytest.approx(width(panel_of(once)) / 3, rel=0.15)


def test_sample_weights_add_no_evidence_but_counts_do(shifted):
    log = shifted.log[:2000].assign(times=9)
    weighted, counted = panel_of(log, sample_weight="times"), panel_of(log, count="times")
    assert width(weighted) == pytest.approx(width(panel_of(log)))
    assert width(counted) == pytest.approx(width(weighted) / 3, rel=0.1)


def test_a_doubly_robust_estimate_out_of_range_is_flagged_not_clipped():
    log = pd.DataFrame(
        {"reward": [1, 1], "propensity": [0.1, 0.9], "policy_new": [0.9, 0.1]}
    ).assign(predicted_reward=0.5, predicted_value_new=0.5)
    panel = panel_of(log)
    assert panel.policies["new"].estimates["dr"] == pytest.approx(0.5 + (9 + 1 / 9) / 4)
    assert [(c.code, c.policy) for c in panel.findings] == [("estimate_out_of_range", "new")]


def test_the_panel_says_where_moments_fail(shifted):
    panel = panel_of(shifted.log[shifted.log.truth != "intent_2"], shifted.target)
    assert panel.shift.route == "likelihood" and panel.shift.reason
    assert [finding.code for finding in panel.findings] == ["spectral_unidentified"]
    bound = panel.policies["own"].is_lambda
    assert bound.lower < shifted.value("own") < bound.upper


@pytest.mark.parametrize(
    "change", [{"policy_own": 0.0}, {"reward": 0.0}, {"reward": 7.0}, {"propensity": 1.0}, {}]
)
@pytest.mark.parametrize("rows", [1, 5, 500])
def test_degenerate_logs_give_strict_json(shifted, change, rows):
    log, intents = shifted.log[:rows].assign(**change), ["intent_0", "intent_1", "intent_2"]
    found = panel_of(log, shifted.target[:7], intents=intents).policies["own"].is_lambda
    assert found.lower <= found.upper


def test_audited_rows_bring_the_black_box_estimate(shifted):
    log = shifted.log.assign(intent=shifted.log.truth.where(shifted.log.index < 3000))
    found = panel_of(log, shifted.target).policies["own"].estimates
    for name in ("black_box", "vote_stratified", "cell_stratified", "spectral_ips_paper"):
        assert found[name] == pytest.approx(shifted.value("own"), abs=0.06), name


def test_one_registration_adds_an_estimator_to_the_panel_and_to_arrays(shifted, monkeypatch):
    def dropped(row, by):
        return row.weight * row.indicator(row.weight <= by.threshold)

    monkeypatch.setitem(ESTIMATORS, "is_drop", corrected_ips(dropped))
    monkeypatch.setitem(ESTIMATORS, "half", Estimator(lambda means: means.value / 2))
    log = shifted.log.copy()
    log.loc[(log.policy_own * log.reward).idxmax(), "propensity"] = 1e-3
    found = panel_of(log, shifted.target).policies["own"]
    weight, threshold = log.policy_own / log.propensity, found.tuning.unshifted.threshold
    by_hand = (weight * (weight <= threshold) * log.reward).mean()
    assert found.estimates["is_drop"] == pytest.approx(by_hand) != found.estimates["ips"]
    assert found.estimates["is_drop_shifted"] == pytest.approx(shifted.value("own"), abs=0.03)
    assert found.estimates["half_shifted"] == found.estimates["ips_shifted"] / 2
    is_drop = on_arrays("is_drop", "IPS without the largest weights.", "threshold")
    assert is_drop(weight, log.reward, threshold=threshold) == pytest.approx(by_hand)


def test_the_records_are_read_back_from_their_json(shifted):
    panel = panel_of(shifted.log, shifted.target)
    assert decode(encode(panel.shift), SpectralReport) == panel.shift
    assert decode(encode(panel.policies), dict[str, PolicyEstimates]) == panel.policies
    assert encode(SpectralReport()) == {}
