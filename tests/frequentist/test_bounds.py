import numpy as np
import pytest
from scipy import stats

from bayesope import frequentist as fq
from bayesope.frequentist import guarantees
from bayesope.problems import InputError


def test_cressie_read_matches_vowpal_wabbit(reference_log, expected):
    weight, reward = reference_log.policy_new / reference_log.propensity, reference_log.reward
    for entry in expected["cressie_read"]:
        for limits in entry["intervals"]:
            found = fq.cressie_read_interval(
                weight, reward, delta=limits["alpha"], max_weight=float(entry["wmax"])
            )
            assert (found.estimate, found.lower, found.upper) == pytest.approx(
                (entry["estimate"], limits["lower"], limits["upper"]), abs=1e-6
            )


@pytest.mark.parametrize("rate", [0.002, 0.02, 0.3, 0.97])
def test_bernstein_misses_less_than_delta_by_enumeration(rate):
    rows = 300
    found = [
        fq.bernstein_interval(np.ones(rows), np.arange(rows) < clicks, max_weight=1)
        for clicks in range(rows + 1)
    ]
    chance = stats.binom.pmf(np.arange(rows + 1), rows, rate)
    assert chance @ [interval.lower > rate for interval in found] <= 0.05
    assert chance @ [interval.upper < rate for interval in found] <= 0.05
    assert not found[0].approximate and found[0].upper > 0


def test_bernstein_is_useful_at_a_rare_click_rate():
    rng = np.random.default_rng(0)
    weight = np.where(rng.random(10_000) < 0.2, 3.0, 0.5)
    reward = rng.random(10_000) < 0.004
    adaptive = fq.bernstein_interval(weight, reward, max_weight=3)
    assert 0.001 < adaptive.lower < 0.004 < adaptive.upper < 0.009
    assert fq.is_lambda_interval(weight, reward).upper > 0.07


def test_intervals_hold_with_heavy_weights():
    rng, policy = np.random.default_rng(1), np.array([0.6, 0.3, 0.1])
    logging, rates = np.array([0.02, 0.18, 0.8]), np.array([0.9, 0.5, 0.1])
    divergence, missed = fq.exact_divergence([policy], [logging]), []
    for _ in range(200):
        action = rng.choice(3, 5000, p=logging)
        rows = (policy / logging)[action], rng.random(5000) < rates[action]
        found = [
            fq.polynomial_interval(*rows, divergence=divergence),
            fq.is_lambda_interval(*rows, divergence=divergence),
            fq.bernstein_interval(*rows, max_weight=30),
            fq.cressie_read_interval(*rows, max_weight=30),
        ]
        assert not any(interval.vacuous for interval in found)
        missed.append([not f.lower <= policy @ rates <= f.upper for f in found])
    assert (np.mean(missed, 0) <= 0.1 + 3 * np.sqrt(0.09 / 200)).all()


def test_is_lambda_interval_by_hand_and_in_any_units():
    weight, reward = np.tile([0.5, 1.5], 5000), np.tile([0.2, 0.6], 5000)
    found = fq.is_lambda_interval(weight, reward, lambda_=0.02)
    tail = np.log(20)
    width = np.sqrt(2 * 1.25 * tail / 1e4) + 2 * tail / (3 * 0.02 * 1e4) + 0.02 * 1.25
    assert found.upper - found.estimate == pytest.approx(width) and found.approximate
    moved = fq.is_lambda_interval(weight, 100 + 5 * reward, lambda_=0.02, reward_range=(100, 105))
    assert moved.lower == pytest.approx(100 + 5 * found.lower)


def test_a_vacuous_interval_says_so():
    found = fq.is_lambda_interval([0.1, 1.9] * 5, [0, 1] * 5)
    assert found.vacuous and (found.lower, found.upper) == (0, 1)


@pytest.mark.parametrize(
    "interval",
    [
        fq.polynomial_interval,
        fq.is_lambda_interval,
        fq.bernstein_interval,
        fq.cressie_read_interval,
    ],
)
@pytest.mark.parametrize("weight", [0.0, 0.7])
def test_unexplored_actions_may_earn_any_reward(interval, weight):
    assert interval(np.full(5000, weight), np.zeros(5000)).upper >= 1 - weight - 1e-9


@pytest.fixture(scope="module")
def model(draw_rows):
    source, target = np.array([0.5, 0.5]), np.array([0.3, 0.7])

    def fit(rng, rows):
        tables = [draw_rows(rng, mix, rows, [0.95] * 3)[1] for mix in (source, target)]
        return fq.estimate_spectral(fq.tabulate(*tables, 2)[0], "paper")

    return fit, target / source


def test_theorem_3_7_holds_and_inverts_the_lemmas(model):
    fit, psi = model
    rng = np.random.default_rng(2)
    fits = [fit(rng, 100_000) for _ in range(3)]
    bound = fq.psi_error_bound(fits[0], 100_000, 100_000)
    assert not bound.vacuous and all(np.abs(f.psi - psi).max() < bound.value for f in fits)
    assert fq.rows_needed(fits[0], bound.value).value == pytest.approx(100_000, abs=1)
    assert fq.psi_error_bound(fits[0], 100, 100) == fq.Bound(np.inf, True)


def test_lemma_c2_fails_as_printed_and_holds_as_corrected():
    """Half the mass on each of two cells in one row: the error is sqrt(2) |p - 1/2|."""
    rows, delta = 1000, 0.01
    error = np.sqrt(2) * np.abs(np.arange(rows + 1) / rows - 0.5)
    chance = stats.binom.pmf(np.arange(rows + 1), rows, 0.5)
    assert chance @ (error > np.sqrt(np.log(1 / delta) / (2 * rows))) > 2 * delta
    assert chance @ (error > fq.moment_error(rows, delta=delta)) < delta


def test_lemma_c3_holds_for_any_small_errors():
    rng = np.random.default_rng(3)
    for _ in range(100):
        confusion = 0.7 * np.eye(3) + 0.3 * rng.dirichlet(np.ones(3), (3, 3))
        share = rng.dirichlet(np.full(3, 10))
        a, b, c = confusion
        exact = np.array([c.T * share @ b, a.T * share @ b, a.T * share @ c])
        noise = rng.normal(size=(3, 3, 3))
        cb, ab, ac = exact + 0.01 * noise / np.linalg.norm(noise, 2, axis=(1, 2), keepdims=True)
        error = np.linalg.norm(cb @ np.linalg.inv(ab) @ ac - c.T * share @ c, 2)
        assert error <= guarantees.symmetrised_error(guarantees.spectrum(confusion, share), 0.01)


def test_bias_and_mse_bounds_by_hand(model):
    fit = model[0](np.random.default_rng(4), 200_000)
    spread = np.sqrt(0.08) / 0.25
    bias = fq.bias_bound(fit, 0.01, max_reward=10)
    assert bias.value == pytest.approx(10 * (2 * spread * 0.05 + 0.01), rel=0.05)
    mse = fq.mse_bound(fit, 0.01, ips_variance=0.02, divergence=3)
    expected = 2 * (0.02 + 3 * ((spread**2 + 0.02 * spread) * 0.05 + 1e-4))
    assert mse.value == pytest.approx(expected, rel=0.05)
    assert not bias.vacuous and fq.bias_bound(fit, 1).vacuous


def test_theorems_need_three_mappers():
    fit = fq.estimate_spectral(fq.tabulate([[0], [1]], [[0]], 2)[0])
    with pytest.raises(InputError, match="three mappers"):
        fq.rows_needed(fit, 0.1)


@pytest.mark.parametrize("mappers", [2, 3])
def test_bootstrap_spread_matches_repeated_samples(draw_rows, mappers):
    rng, mixes = np.random.default_rng(5), ([0.5, 0.3, 0.2], [0.1, 0.3, 0.6])
    estimates = []
    for _ in range(150):
        cells = fq.tabulate(*(draw_rows(rng, m, 5000, [0.85] * mappers)[1] for m in mixes), 3)[0]
        fit = fq.estimate_spectral(cells)
        estimates.append(fit.psi)
    spread = fq.bootstrap_psi(cells, fit, seed=0).std(0)
    np.testing.assert_allclose(spread, np.std(estimates, 0), rtol=0.25)
