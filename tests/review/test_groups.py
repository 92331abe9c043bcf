import numpy as np
import pytest
from scipy import stats

import bayesope
from bayesope.options.priors import Priors
from bayesope.results.inference_data import LIKELIHOOD_ROWS, arviz_groups
from bayesope.statistics import NOT_AUDITED, NOT_RUN
from tests import worlds
from tests.shift.worlds import plain_cells, short_fit


@pytest.fixture(scope="module")
def groups(awkward):
    return arviz_groups(*awkward, seed=0)


def test_the_prior_group_follows_the_priors():
    cells = plain_cells(rows=100)
    prior = arviz_groups(cells, short_fit(cells, priors=Priors(source_share=20)), seed=0)["prior"]
    assert float(prior["source_share"].std()) == pytest.approx(np.sqrt(2 / 9 / 61), rel=0.1)
    right = prior["confusion"].sel(mapper="a", intent="intent_1", label="intent_1")
    assert float(right.mean()) == pytest.approx(5 / 7, abs=0.03)


def test_replicated_counts_surround_the_observed_ones(groups):
    for name, observed in groups["observed_data"].items():
        again = groups["posterior_predictive"][name]
        score = (observed - again.mean(("chain", "draw"))) / np.sqrt(
            again.var(("chain", "draw")) + 1
        )
        assert float(np.abs(score).max()) < 4
    assert groups["observed_data"].indexes["cell"].is_unique
    assert groups["log_likelihood"].sizes["row"] == LIKELIHOOD_ROWS


def test_cell_probabilities_add_up(awkward):
    cells, draws = awkward
    complete = (cells.outputs != NOT_RUN).all(1) & (cells.audited == NOT_AUDITED)
    assert complete.sum() == 3 * 4 * 2
    np.testing.assert_allclose(
        draws.cell_probability(np.arange(5), np.flatnonzero(complete)).sum(2), 1
    )


def test_the_log_likelihood_has_one_term_for_each_row_of_a_small_table():
    cells = plain_cells(rows=100)
    draws = short_fit(cells)
    by_row = arviz_groups(cells, draws, seed=0)["log_likelihood"]["outputs"]
    given_intent = np.prod([draws.confusion[2, 7, m][:, cells.outputs[:, m]] for m in range(3)], 0)
    total = cells.source_count @ np.log(draws.source_share[2, 7] @ given_intent)
    total += cells.target_count @ np.log(draws.target_share[2, 7] @ given_intent)
    assert by_row.sizes["row"] == 200
    assert float(by_row[2, 7].sum()) == pytest.approx(total, rel=1e-5)


def test_the_default_has_groups_of_its_own():
    log, target = worlds.tables()
    data, priors = bayesope.evaluate(log, target).idata, Priors()
    drift = stats.lognorm(priors.drift_spread, scale=priors.drift)
    assert stats.kstest(data["prior"]["drift"].values.ravel(), drift.cdf).pvalue > 0.001
    assert data["prior"]["target_share"].values.mean((0, 1)) == pytest.approx(1 / 3, abs=0.04)

    # Hidden error puts its mappers' accuracy at or below the 90% that they have.
    right = np.diagonal(data["posterior"]["confusion"].values, axis1=3, axis2=4).mean((2, 3))
    assert 0.8 < np.median(right) < 0.905 < np.quantile(right, 0.99) + 0.02
    assert right.std() > 0.005  # the paper's model is surer: sqrt(0.9 x 0.1 / 36,000) is 0.002

    # With few cells it is saturated, so a row's log-likelihood averages minus the entropy.
    shares = [x.filter(like="mapper_").value_counts(normalize=True) for x in (log, target)]
    by_row = data["log_likelihood"]["outputs"].values.mean((0, 1))
    error = by_row.std() / np.sqrt(LIKELIHOOD_ROWS)
    assert by_row.mean() == pytest.approx(-np.mean(list(map(stats.entropy, shares))), abs=4 * error)
    again = data["posterior_predictive"]["target_count"].values
    gaps = again.mean((0, 1)) - data["observed_data"]["target_count"].values
    assert np.abs(gaps / again.std((0, 1))).max() < 3
