import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import pmean

from bayesope import frequentist as fq
from bayesope.problems import InputError

quick = settings(max_examples=60, deadline=None, derandomize=True)
lambdas = st.floats(1e-4, 1 - 1e-4)
orders = st.floats(-8, 8).filter(lambda s: abs(s) > 0.05)
WEIGHTS = np.append(0, np.geomspace(1e-6, 1e8, 57))


@quick
@given(lambdas, orders | st.sampled_from([-1.0, 0.0]))
def test_power_mean_matches_scipy(lambda_, s):
    pairs = np.column_stack([WEIGHTS[1:], np.ones(len(WEIGHTS) - 1)])
    expected = pmean(pairs, s, weights=[1 - lambda_, lambda_], axis=1)
    np.testing.assert_allclose(fq.power_mean_weights(WEIGHTS[1:], lambda_, s), expected, rtol=1e-9)


@quick
@given(lambdas, st.floats(-500, -0.05))
def test_weights_are_bounded_for_negative_orders(lambda_, s):
    corrected = fq.power_mean_weights(WEIGHTS, lambda_, s)
    assert corrected[0] == 0 and corrected.max() <= lambda_ ** (1 / s) * (1 + 1e-12)


@quick
@given(st.floats(0, 1), orders | st.sampled_from([-np.inf, -1.0, 0.0, np.inf]))
def test_equal_policies_leave_the_mean_reward(lambda_, s):
    reward = np.array([0.0, 1.0, 5.0])
    assert fq.is_lambda(np.ones(3), reward, lambda_=lambda_, s=s) == pytest.approx(2.0)


@jax.jit
def _gradients(logits, propensity, lambda_):
    def corrected(logits):
        weight = fq.plain_weights(jax.nn.softmax(logits), propensity)
        return fq.power_mean_weights(weight, lambda_)

    return jax.jacobian(corrected)(logits), jax.jacobian(jax.nn.log_softmax)(logits)


@quick
@given(st.integers(0, 2**32), lambdas)
def test_gradient_is_at_most_the_score_over_four_lambda(seed, lambda_):
    rng = np.random.default_rng(seed)
    propensity = rng.dirichlet(np.full(5, 0.5)) + 1e-5
    slope, score = map(np.abs, _gradients(rng.normal(0, 2, 5), propensity, lambda_))
    assert (slope.max(1) <= score.max(1) / (4 * lambda_) + 1e-4).all()


def test_gradient_bound_is_reached():
    slope = jax.grad(lambda log: fq.power_mean_weights(jnp.exp(log), 0.1))(np.log(9.0))
    assert float(slope) == pytest.approx(1 / 0.4, rel=1e-5)


@pytest.mark.parametrize(
    "correct",
    [
        fq.self_normalised_weights,
        lambda weight: fq.truncated_weights(weight, 2.0),
        lambda weight: fq.shrunk_weights(weight, 3.0),
        lambda weight: fq.power_mean_weights(weight, 0.3, -2.0),
        lambda weight: fq.power_mean_weights(weight, 0.3, 0.5),
    ],
)
def test_jax_gradients_match_differences(correct):
    weight, step = np.array([0.3, 1.0, 4.0]), 1e-6
    differences = [(correct(weight + step * e) - correct(weight - step * e)) for e in np.eye(3)]
    found = jax.jit(jax.jacobian(correct))(weight)
    np.testing.assert_allclose(found, np.transpose(differences) / (2 * step), atol=1e-5)


def test_lambda_one_gives_weight_one_even_at_zero():
    np.testing.assert_array_equal(fq.power_mean_weights([0, 3], 1), [1, 1])


@pytest.mark.parametrize("alpha", [1.3, 1.7, 2.0])
def test_optimal_lambda_gives_the_posters_bound(alpha):
    divergence, tail = fq.Divergence(5.0, alpha), np.log(2 / 0.1)
    inner = 2 * 5.0 ** (1 / (alpha - 1)) * tail / (3 * (alpha - 1) ** 2 * 1000)
    printed = (2 + np.sqrt(3)) * inner ** (1 - 1 / alpha)
    assert fq.subgaussian_bound(1000, divergence) == pytest.approx(printed)
    lambda_ = fq.optimal_lambda(1000, divergence, delta=0.05)
    at_lambda = fq.subgaussian_bound(1000, divergence, lambda_=lambda_)
    assert at_lambda == pytest.approx(printed) if alpha == 2 else at_lambda < printed


@pytest.mark.parametrize(("rows", "divergence"), [(50, 1.0), (50, 1.02), (1000, 30.0), (5, 2.0)])
def test_tight_lambda_matches_a_dense_search(rows, divergence):
    grid, rate = np.linspace(1e-5, 1, 100_000), np.log(20) / rows
    moment = (1 - grid) * divergence + grid
    bound = 2 * rate / (3 * grid) + grid * np.sqrt((divergence - 1) * moment)
    best = grid[np.argmin(bound + np.sqrt(2 * rate * moment))]
    assert fq.tight_lambda(rows, divergence) == pytest.approx(best, rel=5e-3)


def test_empirical_lambda_has_a_closed_form_for_equal_policies():
    expected = fq.optimal_lambda(400, 1.0)
    assert fq.empirical_lambda(np.ones(400)) == pytest.approx(expected)
    with pytest.raises(InputError, match="too few rows"):
        fq.empirical_lambda([0.0] * 99 + [100.0])


@pytest.mark.parametrize("rows", [1, 500])
def test_shrinkage_tau_matches_a_dense_search(rows):
    rng = np.random.default_rng(0)
    weight, reward = rng.lognormal(-1, 1.4, 500), rng.random(500)
    taus = np.geomspace(1, 1e7, 4000)[:, None]
    shrunk = taus * weight / (weight**2 + taus)
    loss = (shrunk * reward).var(1) / rows + reward.max() ** 2 * ((weight - shrunk) ** 2).mean(1)
    found = fq.shrinkage_tau(weight, reward, per_row=rows == 1)
    assert found == pytest.approx(taus[loss.argmin(), 0], rel=0.01)


def test_divergences():
    exact = fq.exact_divergence([[0.8, 0.2]], [[0.5, 0.5]])
    assert exact.exact and exact.value == pytest.approx(1.36)
    estimated = fq.estimated_divergence([1.6, 0.4])
    assert not estimated.exact and estimated.value == pytest.approx(1.36)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: fq.power_mean_weights([-1.0], 0.1), "weight"),
        (lambda: fq.power_mean_weights([1.0], 1.5), "lambda_"),
        (lambda: fq.power_mean_weights([1.0], 0.5, np.nan), "s"),
        (lambda: fq.truncated_weights([1.0], 0), "threshold"),
        (lambda: fq.plain_weights([0.5], [0.0]), "propensity"),
        (lambda: fq.snips([0.0], [1.0]), "weight"),
        (lambda: fq.ips([1.0, 2.0], [1.0]), "reward"),
        (lambda: fq.ips([1.0], ["one"]), "reward"),
        (lambda: fq.ips([1.0], [1.0], shift=[np.nan]), "shift"),
        (lambda: fq.ips([], []), "weight"),
        (lambda: fq.dr([1.0], [1.0], [1.0], [1.0, 1.0]), "predicted_value"),
        (lambda: fq.optimal_lambda(100, 2.0, delta=1), "delta"),
        (lambda: fq.optimal_lambda(1, 1.0), "rows"),
        (lambda: fq.optimal_lambda(100, 0.5), "divergence"),
        (lambda: fq.estimated_divergence([1.0], alpha=1), "alpha"),
        (lambda: fq.exact_divergence([[0.5, 0.5]], [[1.0, 0.0]]), "policy"),
        (lambda: fq.is_lambda_interval([1.0], [2.0]), "reward_range"),
        (lambda: fq.bernstein_interval([3.0], [1.0], max_weight=2), "max_weight"),
    ],
)
def test_errors_name_the_argument(call, name):
    with pytest.raises(InputError, match=rf"^{name}\b"):
        call()
