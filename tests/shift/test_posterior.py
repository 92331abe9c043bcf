"""The sampler against independent answers."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesope.options.model import SamplerSettings
from bayesope.options.priors import Priors
from bayesope.problems import InputError
from bayesope.sampling import nuts
from bayesope.sampling.convergence import diagnose
from bayesope.shift.em import Estimate, refine
from bayesope.shift.independent_sampling import sample_independent
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics
from experiments.shift import ranks
from experiments.shift.gibbs import gibbs
from experiments.shift.tables import cells_of, draw_independent, even_confusion, unaudited
from tests.shift import worlds
from tests.shift.worlds import (
    CONFUSION,
    SHORT,
    SOURCE,
    TARGET,
    plain_cells,
    psi_of,
    short_fit,
    standard_errors_off,
)

# Hui and Walter (1980), Biometrics 36(1), table 1 and section 3: two tests for tuberculosis.
HUI_WALTER = CellStatistics(
    ("negative", "positive"),
    ("mantoux", "tine"),
    ("negative", "positive"),
    np.array([[0, 0], [0, 1], [1, 0], [1, 1]]),
    np.full(4, NOT_AUDITED),
    np.array([528.0, 9, 4, 14]),
    np.array([367.0, 37, 31, 887]),
    np.zeros(4),
)
PUBLISHED = np.array([0.0268, 0.7168, 0.0067, 0.0159, 0.0339, 0.0312])
PUBLISHED_ERROR = np.array([0.0071, 0.0128, 0.0038, 0.0056, 0.0069, 0.0062])


def prevalences_and_error_rates(fit):
    parts = [fit.source_share[..., 1:], fit.target_share[..., 1:]]
    return np.concatenate([*parts, fit.confusion[..., 0, 1], fit.confusion[..., 1, 0]], axis=-1)


def test_the_posterior_agrees_with_hui_and_walter():
    draws = prevalences_and_error_rates(sample_independent(HUI_WALTER, None))
    assert np.all(np.abs(np.median(draws, (0, 1)) - PUBLISHED) < 0.3 * PUBLISHED_ERROR)
    np.testing.assert_allclose(draws.std((0, 1)), PUBLISHED_ERROR, rtol=0.15)


def test_em_without_a_prior_gives_hui_and_walters_estimates():
    mode = refine(HUI_WALTER, None, Priors(1e-6, 1e-6, 5e-6, 2e-6))
    np.testing.assert_allclose(prevalences_and_error_rates(mode), PUBLISHED, atol=1e-4)


def test_the_posterior_agrees_with_gibbs_on_every_kind_of_cell(awkward):
    cells, draws = awkward
    rng = np.random.default_rng(1)
    shares, confusion = gibbs(cells, 0.5, Priors().confusion(cells), 8000, rng)
    theirs = shares.reshape(1, -1, 6)
    ours = np.concatenate([draws.source_share, draws.target_share], axis=-1)
    error = np.hypot(worlds.monte_carlo_error(ours), worlds.monte_carlo_error(theirs))
    assert np.all(np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < 4 * error)
    np.testing.assert_allclose(ours.std((0, 1)), theirs.std((0, 1)), rtol=0.12)
    assert np.all(np.abs(draws.mean_confusion - confusion) <= 0.25 * draws.confusion.std((0, 1)))
    assert diagnose([ours], draws.sample_stats).ok


def test_intent_given_cell_is_bayes_rule_in_each_draw(awkward):
    cells, draws = awkward
    cell, intent = np.indices((len(cells.outputs), 3)).reshape(2, -1)[:, ::-1]
    got = draws.intent_given_cell(np.array([503]), cell, intent)[0, ::-1].reshape(-1, 3)
    known = cells.audited != NOT_AUDITED
    expected = np.tile(draws.source_share[1, 3], (len(cells.outputs), 1))
    for matrix, given in zip(draws.confusion[1, 3], cells.outputs.T, strict=True):
        expected[given != NOT_RUN] *= matrix.T[given[given != NOT_RUN]]
    expected /= expected.sum(1, keepdims=True)
    expected[known] = np.eye(3)[cells.audited[known]]
    np.testing.assert_allclose(got, expected, atol=1e-12)
    np.testing.assert_allclose(draws.mean_intent_given_cell.sum(1), 1)


@pytest.mark.slow
def test_ranks_of_truths_from_the_prior_are_uniform():
    table = pd.DataFrame([ranks.ranks_of_truth(3, 500, seed) for seed in range(40)])
    for _, column in table.items():
        assert stats.kstest((column + 0.5) / 100, "uniform").pvalue > 0.001


def test_known_intents_give_the_dirichlet_posterior():
    rows = np.array([30.0, 0, 10])
    part = (np.zeros((3, 0), int), np.arange(3), rows)
    draws = sample_independent(cells_of(3, [part]), None, priors=Priors(source_share=2))
    exact = stats.beta(32, 14)
    assert stats.kstest(draws.source_share[..., 0].ravel(), exact.cdf).pvalue > 0.001
    np.testing.assert_array_equal(draws.target_share, draws.source_share)
    np.testing.assert_array_equal(draws.mean_intent_given_cell, np.eye(3))


def test_one_intent_and_no_mappers():
    cells = cells_of(1, [unaudited((np.zeros((1, 0), int), np.zeros(1, int), np.array([9.0])))])
    draws = sample_independent(cells, None)
    assert np.all(psi_of(draws) == 1)
    assert diagnose([draws.source_share], draws.sample_stats).ok


def test_a_labelled_table_teaches_the_confusion_and_not_the_shares():
    rng = np.random.default_rng(0)
    one = CONFUSION[2:]
    source, target = (unaudited(draw_independent(rng, one, s, 20_000)) for s in (SOURCE, TARGET))
    labelled = draw_independent(rng, one, np.array([0.1, 0.8, 0.1]), 50_000)
    draws = short_fit(cells_of(3, [source], [target], [labelled]))
    assert standard_errors_off(draws.source_share, SOURCE).max() < 4
    assert standard_errors_off(draws.target_share, TARGET).max() < 4
    assert draws.target_share.std((0, 1)).max() < 0.015


def test_rows_that_no_mapper_saw_change_nothing():
    cells = plain_cells()
    blank = replace(
        cells,
        outputs=np.vstack([np.full(3, NOT_RUN), cells.outputs]),
        audited=np.append(NOT_AUDITED, cells.audited),
        source_count=np.append(9000, cells.source_count),
        target_count=np.append(0, cells.target_count),
        labelled_count=np.append(0, cells.labelled_count),
    )
    with_blank, without = (sample_independent(c, None, settings=SHORT) for c in (blank, cells))
    np.testing.assert_allclose(with_blank.target_share, without.target_share, atol=1e-6)
    mean = with_blank.source_share.mean((0, 1))
    np.testing.assert_allclose(with_blank.mean_intent_given_cell[0], mean, atol=1e-3)


def test_a_hundred_million_rows_converge_on_the_truth():
    draws = sample_independent(plain_cells(rows=10**8), None)
    assert diagnose([psi_of(draws)], draws.sample_stats).ok
    assert standard_errors_off(psi_of(draws), TARGET / SOURCE).max() < 4
    assert psi_of(draws).std((0, 1)).max() < 1e-3
    assert not jax.config.jax_enable_x64


def test_one_seed_gives_one_answer(monkeypatch):
    monkeypatch.setattr(nuts, "advance", nuts.advance.__wrapped__)  # nothing is remembered
    first, again, other = (short_fit(plain_cells(), seed).target_share for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_poor_run_samples_longer():
    cells, stages = plain_cells(confusion=even_confusion(3, [0.55] * 3), rows=1000), []
    settings = SamplerSettings(num_samples=200, thinning=1, retries=0)
    poor = sample_independent(cells, None, settings=settings)
    longer = sample_independent(
        cells, None, settings=replace(settings, retries=4), progress=stages.append
    )
    before, after = (diagnose([d.source_share, d.target_share]) for d in (poor, longer))
    assert not before.ok
    assert any("longer" in stage for stage in stages)
    assert after.ess_bulk > 1.5 * before.ess_bulk
    assert longer.target_share.shape == poor.target_share.shape


def test_divergences_are_counted_and_cured_by_smaller_steps(monkeypatch):
    advance = nuts.advance

    def reckless(density, chain, plan, *noise):
        if not plan.adapt and plan.target_accept_prob < 0.9:
            chain = chain._replace(step_size=np.array(30.0))
        return advance(density, chain, plan, *noise)

    monkeypatch.setattr(nuts, "advance", reckless)
    first, retried = (
        sample_independent(plain_cells(), None, settings=replace(SHORT, retries=retries))
        for retries in (0, 1)
    )
    assert first.sample_stats["diverging"].sum() > 100
    assert retried.sample_stats["diverging"].sum() == 0
    assert standard_errors_off(retried.target_share, TARGET).max() < 4


def test_a_start_with_swapped_classes_does_not_swap_the_names():
    order = [1, 2, 0]
    start = Estimate(SOURCE[order], TARGET[order], CONFUSION[:, order], np.zeros(0), 0.0)
    np.testing.assert_allclose(refine(plain_cells(), start).target_share, TARGET, atol=0.04)


def test_the_prior_weight_of_errors_does_not_grow_with_the_intents():
    for intents in (3, 30):
        share = np.full(intents, 1 / intents)
        cells = plain_cells(0, 3000, share, share, even_confusion(intents, [0.9] * 3))
        np.testing.assert_allclose(Priors().confusion(cells).sum(2), 7)


def test_a_mapper_has_only_its_own_labels(awkward):
    prior = Priors().confusion(awkward[0])
    assert (prior > 0).all(1).tolist() == [
        [True, True, True, False, False, False],
        [True, True, True, True, False, False],
        [False, False, False, False, True, True],
    ]


@pytest.mark.parametrize(
    ("record", "name", "value"),
    [
        (Priors, "right_label", 0),
        (Priors, "source_share", float("nan")),
        (Priors, "wrong_labels", "2"),
        (SamplerSettings, "num_chains", 0),
        (SamplerSettings, "num_samples", 100.5),
        (SamplerSettings, "max_tree_depth", 40),
        (SamplerSettings, "target_accept_prob", 80),
    ],
)
def test_bad_settings_are_refused_by_name(record, name, value):
    with pytest.raises(InputError, match=name):
        record(**{name: value})
