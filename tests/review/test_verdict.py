"""Verdicts, doubts and advice on normal draws, where every answer has a closed form."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from bayesope.decision import verdict as verdicts
from bayesope.decision.conclusions import review_mix
from bayesope.problems import Finding
from bayesope.records import Interval
from bayesope.results.draws import NamedDraws
from bayesope.results.summary import Criteria, Logged, RewardRange, Rows
from bayesope.summaries.uncertainty import Sensitivity, SharedError, Variances, WeightSummary

SD = 0.01
NORMAL = norm.ppf((np.arange(4_000) + 0.5) / 4_000).reshape(4, -1, 1)
Z = norm.ppf(0.95)


def draws_of(unexplored=0.0, source=(0.5, 0.5), target=(0.5, 0.5), **lifts):
    """The logging policy earns 0.4. Each lift, one number or one an intent, has deviation SD."""
    value = [0.4 + np.zeros((4, 1_000, 2))]
    value += [value[0] + lift + SD * NORMAL for lift in lifts.values()]
    shares = [np.broadcast_to(share, (4, 1_000, 2)) for share in (source, target)]
    gaps = np.vstack([np.zeros(2), np.full((len(lifts), 2), unexplored)])
    return NamedDraws(("a", "b"), tuple(lifts), *shares, np.stack(value, axis=2), gaps)


def judge(draws, level, criteria, doubts):
    unset = dict.fromkeys(["history", "per", "reward_range"])
    fit = SimpleNamespace(
        level=level, criteria=criteria, warnings=[], has_logging_policy=True, **unset
    )
    return verdicts.judge(verdicts.Contest(fit, draws), doubts)


def review(draws, *codes, details=None, mean=1.0, variance=None, **criteria):
    variance = {"rewards": 0, "source_shift": 0, "target_shift": 0, "shared_error": 0} | (
        variance or {"rewards": SD**2}
    )
    parts, rate = Variances(**variance), Interval(0.05, 0.01, 0.1)
    support = SimpleNamespace(
        weights=WeightSummary(mean, 1e4, 2), sensitivity=Sensitivity(parts, parts, 0)
    )
    fit = SimpleNamespace(
        level=0.9,
        criteria=Criteria(**criteria),
        has_shift=True,
        has_logging_policy=True,
        graded_rows=0,
        facts=SimpleNamespace(design=None),
        history=None,
        per=None,
        drift=None,
        row_spread=0.5,
        inputs={"log": SimpleNamespace(rows=10_000), "target": SimpleNamespace(rows=5_000)},
        rows=Rows(10_000, 5_000, 0),
        reward_range=RewardRange(0, 1, "unit"),
        shared_error=SharedError(rate, rate, 0.05),
        logging_policy=Logged(mean_reward=0.4),
        policies=dict.fromkeys(draws.policies, support),
        warnings=[Finding(code, "", details=details or {}) for code in codes],
    )
    return review_mix(fit, draws).policies["new"]


def test_probabilities_and_loss_match_the_normal_distribution():
    found = judge(draws_of(new=0.005), 0.9, Criteria(), {})["new"]
    expected = {"estimate": 0.005, "lower": 0.005 - Z * SD, "upper": 0.005 + Z * SD}
    assert vars(found.lift) == pytest.approx(expected, abs=2e-5)
    assert found.relative_lift.estimate == pytest.approx(0.005 / 0.4)
    assert found.prob_better == found.prob_best == pytest.approx(norm.cdf(0.5), abs=1e-3)
    loss = SD * norm.pdf(0.5) - 0.005 * norm.cdf(-0.5)
    assert found.expected_loss == pytest.approx(loss, rel=1e-3)


@pytest.mark.parametrize(
    ("lift", "criteria", "verdict"),
    [
        (0.017, {}, "ship"),
        (0.016, {}, "cannot_tell"),
        (-0.016, {}, "cannot_tell"),
        (-0.017, {}, "do_not_ship"),
        (0.017, {"level": 0.95}, "cannot_tell"),
        (0.05, {"min_lift": 0.03}, "ship"),
        (0.05, {"min_lift": 0.04}, "cannot_tell"),
        (0.05, {"min_lift": 0.07}, "do_not_ship"),
        (0.0, {"min_lift": -0.02}, "ship"),
        (-0.05, {"lower_is_better": True}, "ship"),
        (0.05, {"lower_is_better": True}, "do_not_ship"),
        (-0.05, {"lower_is_better": True, "min_lift": 0.07}, "do_not_ship"),
    ],
)
def test_the_verdict_follows_the_limits(lift, criteria, verdict):
    criteria = dict(criteria)
    found = judge(draws_of(new=lift), criteria.pop("level", 0.9), Criteria(**criteria), {})["new"]
    assert found.verdict == verdict
    assert found.lift.estimate == pytest.approx(lift, abs=1e-9)


def test_lifts_are_paired_and_ties_count_half():
    found = judge(draws_of(old=0.1, twin=0.1, new=0.101), 0.9, Criteria(baseline="old"), {})
    assert found["new"].verdict == "ship"  # by a tenth of either value's deviation
    assert found["new"].prob_best == 1
    assert (found["twin"].prob_better, found["twin"].verdict) == (0.5, "cannot_tell")
    tied = judge(draws_of(old=0.1, twin=0.1), 0.9, Criteria(), {})
    assert tied["old"].prob_best == tied["twin"].prob_best == 0.5


def test_no_relative_lift_against_a_value_that_could_be_zero():
    found = judge(draws_of(old=-0.4, new=0.1), 0.9, Criteria(baseline="old"), {})
    assert found["new"].relative_lift is None


@pytest.mark.parametrize(("sign", "clear"), [(1, "ship"), (-1, "do_not_ship")])
@pytest.mark.parametrize(
    ("code", "in_draws", "in_summary"),
    [
        ("weights_off", {"unexplored": 0.1}, {}),
        ("weights_off", {}, {"mean": 1.05}),
        ("weak_overlap", {}, {"details": {"largest_weight_share": 0.05}}),
        ("intent_unsupported", {"source": (1 - 1e-5, 1e-5), "target": (0.95, 0.05)}, {}),
    ],
)
def test_a_doubt_holds_back_only_a_verdict_that_it_could_reverse(
    code, in_draws, in_summary, sign, clear
):
    held = review(draws_of(new=sign * 0.04, **in_draws), code, **in_summary)
    assert (held.verdict, held.held_back_by) == ("cannot_tell", [code])
    assert held.next_step.message
    assert review(draws_of(new=sign * 0.2, **in_draws), code, **in_summary).verdict == clear


def test_poor_convergence_holds_back_any_lift():
    found = review(draws_of(new=0.5), "not_converged")
    assert (found.verdict, found.next_step.remedy) == ("cannot_tell", "sampling")


def test_weak_mappers_matter_only_when_the_mix_does():
    wins_everywhere, wins_on_average = draws_of(new=(0.05, 0.4)), draws_of(new=(-0.1, 0.4))
    assert review(wins_everywhere, "audit_needed").verdict == "ship"
    assert review(wins_on_average).verdict == "ship"
    held = review(wins_on_average, "audit_needed")
    assert (held.verdict, held.next_step.remedy) == ("cannot_tell", "audit")


@pytest.mark.parametrize(("moved", "verdict"), [(0.1, "ship"), (0.3, "cannot_tell")])
def test_a_drifted_mapper_matters_as_far_as_it_moves_the_mix(moved, verdict):
    found = review(draws_of(new=(-0.1, 0.4)), "mappers_drifted", details={"share_move": moved})
    assert found.verdict == verdict


@pytest.mark.parametrize("score", [0, 1, 1.6])
def test_the_rows_advised_settle_four_in_five_of_the_lifts_that_it_may_be(score):
    step, rng = review(draws_of(new=score * SD)).next_step, np.random.default_rng(0)
    assert step.remedy == "log_rows"
    times, lifts = step.rows / 10_000, rng.normal(score, 1, 100_000)
    pooled = (score + times * rng.normal(lifts, times**-0.5)) / (1 + times)
    assert np.mean(np.abs(pooled) * np.sqrt(1 + times) > Z) == pytest.approx(0.8, abs=0.015)


def test_the_advice_follows_the_largest_source_of_variance():
    def advice(lift, **parts):
        variance = {source: part * SD**2 for source, part in parts.items()}
        return review(draws_of(new=(-0.1, 0.1 + 2 * lift)), variance=variance).next_step

    assert advice(0.015, rewards=0.1, shared_error=0.9).remedy == "audit"
    assert "together would" in advice(0.01, rewards=0.5, shared_error=0.5).message
    unseen, partly, lasting = (
        advice(0.005, rewards=0.1, drift=0.9, measured_drift=part) for part in (0, 0.4, 0.9)
    )
    assert unseen.rows and "80% of the time: the largest doubt is drift that" in unseen.message
    assert partly.rows and "and no number over" in partly.message
    assert lasting.rows is None and lasting.message.startswith("No number")
    assert review(draws_of(new=0.1)).next_step is None


def test_each_intents_part_in_the_change():
    found = review(draws_of(new=(0.2, -0.2), source=(0.75, 0.25), target=(0.25, 0.75)))
    assert found.on_log.lift.estimate == pytest.approx(0.1)
    assert found.by_intent["a"].value_change == pytest.approx(-0.5 * (0.6 - 0.5))
    assert found.by_intent["b"].value_change == pytest.approx(0.5 * (0.2 - 0.5))
