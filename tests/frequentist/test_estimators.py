import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from bayesope import frequentist as fq
from bayesope.frequentist.kernel_matching import gaussian_kernel, solve_matching
from bayesope.problems import InputError


def estimators(weight, reward, predicted_reward, predicted_value, shift=None):
    """By Open Bandit Pipeline's names, as functions of its `lambda`."""
    rows = weight, reward, predicted_reward, predicted_value
    return {
        "ipw": lambda _: fq.ips(*rows[:2], shift=shift),
        "snipw": lambda _: fq.snips(*rows[:2], shift=shift),
        "clipped_ipw": lambda x: fq.is_tr(*rows[:2], threshold=x, shift=shift),
        "dm": lambda _: fq.dm(predicted_value, shift=shift),
        "dr": lambda _: fq.dr(*rows, shift=shift),
        "sndr": lambda _: fq.sndr(*rows, shift=shift),
        "switch_dr": lambda x: fq.switch_dr(*rows, threshold=x, shift=shift),
        "dros": lambda x: fq.dr_os(*rows, tau=x, shift=shift),
        "subgaussian_ipw": lambda x: fq.is_lambda(*rows[:2], lambda_=x, shift=shift),
        "subgaussian_dr": lambda x: fq.dr_lambda(*rows, lambda_=x, shift=shift),
    }


def test_open_bandit_pipelines_values(reference_log, expected):
    log = reference_log
    weight = fq.plain_weights(log.policy_new, log.propensity)
    ours = estimators(weight, log.reward, log.predicted_reward, log.predicted_value_new)
    assert len(expected["obp"]) == 17
    for entry in expected["obp"]:
        assert ours[entry["estimator"]](entry["lambda"]) == pytest.approx(entry["value"], abs=1e-10)


def test_is_os_by_hand():
    assert fq.is_os([2.0, 4.0], [1.0, 3.0], tau=4) == pytest.approx((1 + 0.8 * 3) / 2)


def test_estimators_behave_as_ordinary_functions():
    assert fq.is_tr(reward=[1.0], threshold=2, weight=[3.0]) == 2
    assert pickle.loads(pickle.dumps(fq.dr_os)) is fq.dr_os
    assert jax.grad(lambda w: fq.snips(w, np.array([1.0, 0.0])))(np.ones(2))[0] == 0.25
    with pytest.raises(TypeError, match="threshold"):
        fq.is_tr([1.0], [1.0])
    with pytest.raises(InputError, match=r"^tau"):
        fq.is_os([1.0], [1.0], tau=0)


def test_shifted_estimators_reach_the_targets_value():
    """Every (intent, action) once, under uniform logging: the sample is the population."""
    policy, reward = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[1.0, 0.0], [0.2, 0.6]])
    shift, value = np.repeat([0.4, 1.6], 2), (policy * reward).sum(1)
    ours = estimators(2 * policy.ravel(), reward.ravel(), reward.ravel(), value.repeat(2), shift)
    for name, estimate in ours.items():
        uncorrected = 0 if name.startswith("subgaussian") else 1e12
        assert estimate(uncorrected) == pytest.approx(value @ [0.2, 0.8]), name


def test_cross_fitting_never_predicts_a_row_from_itself_or_its_unit():
    rng = np.random.default_rng(0)
    contexts, noise = rng.normal(size=(400, 1)).repeat(2, 0), rng.normal(size=400).repeat(2)
    arguments = KNeighborsRegressor(1), contexts, np.zeros(800), noise
    by_unit = fq.cross_fit_rewards(*arguments, unit=np.arange(400).repeat(2))
    assert not (by_unit.predicted_reward == noise).any()
    assert (fq.cross_fit_rewards(*arguments).predicted_reward == noise).mean() > 0.5


def test_cross_fitted_classifier_recovers_the_click_rates():
    rng = np.random.default_rng(1)
    contexts, action = rng.normal(size=(9000, 1)), rng.integers(2, size=9000)
    rates = 1 / (1 + np.exp(-contexts * [1.0, -2.0]))
    reward = rng.random(9000) < rates[np.arange(9000), action]
    found = fq.cross_fit_rewards(LogisticRegression(), contexts, action, reward)
    assert np.abs(found.by_action - rates).mean() < 0.02
    np.testing.assert_allclose(found.predicted_value(np.eye(2)[action]), found.predicted_reward)
    with pytest.raises(InputError, match="contexts"):
        fq.cross_fit_rewards(LogisticRegression(), contexts[1:], action, reward)


@pytest.mark.parametrize(("max_weight", "slack"), [(20, 0.5), (2, 0.01), (3, 0.0)])
def test_kernel_matching_solves_its_quadratic_programme(max_weight, slack):
    rng = np.random.default_rng(2)
    source, target = rng.normal(size=(40, 2)), rng.normal(1.2, 1, size=(60, 2))
    kernel = gaussian_kernel(source, source, 0.7)
    pull = 40 * gaussian_kernel(source, target, 0.7).mean(1)

    def objective(weights):
        return weights @ kernel @ weights / 2 - pull @ weights, kernel @ weights - pull

    mean = LinearConstraint(np.full(40, 1 / 40), 1 - slack, 1 + slack)
    limits = {"bounds": [(0, max_weight)] * 40, "constraints": mean}
    best = minimize(objective, np.ones(40), jac=True, method="SLSQP", tol=1e-10, **limits)
    found = solve_matching(kernel, pull[:, None], max_weight, slack)[:, 0]
    assert objective(found)[0] == pytest.approx(best.fun, abs=1e-5 * 40**2 / 2)
    assert 0 <= found.min() <= found.max() <= max_weight and abs(found.mean() - 1) <= slack + 1e-9


def test_kernel_matching_recovers_a_change_of_mix():
    rng = np.random.default_rng(3)
    groups = np.arange(400) % 2, (np.arange(500) % 5 > 0).astype(int)
    source, target = (rng.normal(size=(len(g), 5)) + 4 * g[:, None] for g in groups)
    weights = fq.kernel_mean_matching(source, target, components=2)
    assert weights @ groups[0] / weights.sum() == pytest.approx(0.8, abs=0.02)


def test_tabulate_counts_rows_and_places_them():
    cells, cell = fq.tabulate([[1, 2], [0, -1], [1, 2]], [[0, 0]], 2, source_intents=[-1, 0, -1])
    np.testing.assert_array_equal(cells.outputs[cell], [[1, 2], [0, -1], [1, 2]])
    assert cells.labels == ("0", "1", "") and cells.audited.tolist() == [0, -1, -1]
    assert cells.source_count.tolist() == [1, 0, 2] and cells.target_count.tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="source_outputs"):
        fq.tabulate([[3]], [[0]], 2)


def test_every_public_name_is_documented_and_loads_without_jax():
    script = (
        "import sys, bayesope.frequentist.panel; from bayesope.frequentist import *; "
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join((docs / page).read_text("utf-8") for page in ("estimators.md", "learning.md"))
    assert [name for name in fq.__all__ if not re.search(rf"\b{name}\b", manual)] == []


@pytest.mark.parametrize("name", fq.__all__)
def test_docstrings_describe_every_parameter_and_the_result(name):
    public = getattr(fq, name)
    members = vars(public).items() if inspect.isclass(public) else ()
    for each in [public, *(m for n, m in members if inspect.isfunction(m) and n[0] != "_")]:
        summary, sections = inspect.getdoc(each).split("\n\nParameters\n----------\n")
        parameters, _, result = sections.partition("\n\nReturns\n-------\n")
        expected = [p for p in inspect.signature(each).parameters if p != "self"]
        assert summary and re.findall(r"^(\w+)\n    \S", parameters, re.MULTILINE) == expected
        assert inspect.isclass(each) or re.fullmatch(r"\w+\n    \S.*", result)
