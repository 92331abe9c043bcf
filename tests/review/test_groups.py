import numpy as np
import pytest

from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN
from bayesope.review.groups import LIKELIHOOD_ROWS, arviz_groups
from bayesope.shift.priors import Priors
from tests.shift.worlds import plain_cells, short_fit


@pytest.fixture(scope="module")
def groups(awkward):
    return arviz_groups(*awkward, priors=Priors(source_share=20), seed=0)


def test_the_prior_group_follows_the_priors(groups):
    prior = groups["prior"]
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
    by_row = arviz_groups(cells, draws, priors=Priors(), seed=0)["log_likelihood"]["outputs"]
    given_intent = np.prod([draws.confusion[2, 7, m][:, cells.outputs[:, m]] for m in range(3)], 0)
    total = cells.source_count @ np.log(draws.source_share[2, 7] @ given_intent)
    total += cells.target_count @ np.log(draws.target_share[2, 7] @ given_intent)
    assert by_row.sizes["row"] == 200
    assert float(by_row[2, 7].sum()) == pytest.approx(total, rel=1e-5)
