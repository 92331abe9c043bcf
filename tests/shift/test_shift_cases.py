"""Shifts and mappers that trip latent class models."""

import numpy as np
import pytest

from bayesope.options.model import SamplerSettings
from bayesope.options.priors import Priors
from bayesope.problems import InputError
from bayesope.sampling.convergence import diagnose
from bayesope.shift.em import refine
from bayesope.shift.independent_sampling import sample_independent
from bayesope.shift.latent_class import Entries
from bayesope.shift.lumping import free_model, is_exact
from experiments.shift.gibbs import gibbs
from experiments.shift.tables import cells_of, draw_independent, even_confusion, unaudited
from tests.shift.worlds import (
    CONFUSION,
    SOURCE,
    TARGET,
    plain_cells,
    psi_of,
    short_fit,
    standard_errors_off,
)


def test_an_unmoved_target_gives_psi_near_one():
    part = unaudited(draw_independent(np.random.default_rng(0), CONFUSION, SOURCE, 5000))
    psi = psi_of(short_fit(cells_of(3, [part], [part])))
    np.testing.assert_allclose(np.median(psi, (0, 1)), 1, atol=0.02)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (SOURCE, [0, 1, 0]),
        (SOURCE, [0.25, 0.15, 0.6]),
        ([0.6, 0.4, 0], TARGET),
        ([0.6, 0.4, 0], [0.3, 0.7, 0]),
    ],
    ids=["one intent", "tied ratios", "absent from the log", "absent from both"],
)
def test_each_share_stays_on_its_name(source, target):
    draws = short_fit(plain_cells(source=source, target=target))
    assert np.isfinite(psi_of(draws)).all()
    np.testing.assert_allclose(draws.source_share.mean((0, 1)), source, atol=0.035)
    np.testing.assert_allclose(draws.target_share.mean((0, 1)), target, atol=0.035)


def test_a_rare_intent_is_not_floored():
    """Six intents, as in tests/value, so that the two share a compiled sampler."""
    source, target = (np.append(rare, np.full(5, (1 - rare) / 5)) for rare in (0.002, 0.01))
    cells = plain_cells(0, 50_000, source, target, even_confusion(6, [0.9] * 3))
    assert 3.5 < np.median(psi_of(short_fit(cells))[..., 0]) < 7


def test_no_chain_swaps_two_uneven_intents():
    share, confusion = [0.95, 0.05], even_confusion(2, [0.8] * 3)
    for seed in range(20):
        draws = short_fit(plain_cells(seed, 1000, share, share, confusion), seed)
        assert np.all(np.median(draws.source_share[..., 0], axis=1) > 0.7)


def test_a_handful_of_rows_gives_wide_intervals():
    rng = np.random.default_rng(0)
    source, target = (unaudited(draw_independent(rng, CONFUSION, SOURCE, n)) for n in (5, 7))
    draws = sample_independent(cells_of(3, [source], [target]), None)
    lower, upper = np.quantile(psi_of(draws), [0.05, 0.95], axis=(0, 1))
    assert np.all(upper > 8 * lower)
    assert diagnose([draws.source_share, draws.target_share], draws.sample_stats).ok


def test_a_mapper_that_never_tells_two_intents_apart():
    confusion = CONFUSION.copy()
    confusion[2] = [[0.9, 0, 0.1], [0.9, 0, 0.1], [0.1, 0, 0.9]]
    draws = short_fit(plain_cells(confusion=confusion))
    assert standard_errors_off(draws.target_share, TARGET).max() < 4


def test_two_mappers_identify_unequal_ratios():
    draws = short_fit(plain_cells(rows=20_000, confusion=CONFUSION[:2]))
    assert standard_errors_off(psi_of(draws), TARGET / SOURCE).max() < 4
    assert psi_of(draws).std((0, 1)).max() < 0.2


@pytest.mark.slow
def test_with_sixteen_mappers_most_cells_cost_nothing():
    cells = plain_cells(rows=20_000, confusion=even_confusion(3, [0.8] * 16))
    model = free_model(cells, Entries.of(cells, Priors()), refine(cells), is_exact(cells))
    assert len(model.doubtful.rows) < len(cells.outputs) / 10
    assert standard_errors_off(short_fit(cells).target_share, TARGET).max() < 4


@pytest.mark.slow
def test_thirty_intents_lumped_agree_with_the_dense_model():
    rng = np.random.default_rng(0)
    source, target = rng.dirichlet(np.full(30, 10)), rng.dirichlet(np.full(30, 2))
    errors = rng.dirichlet(np.full(30, 0.1), (3, 30))
    cells = plain_cells(0, 4000, source, target, 0.8 * np.eye(30) + 0.2 * errors)
    model = free_model(cells, Entries.of(cells, Priors()), refine(cells), is_exact(cells))
    assert model.free.size < model.entries.size / 3

    draws = sample_independent(cells, None, settings=SamplerSettings(num_samples=200, retries=0))
    dense = gibbs(cells, 0.5, Priors().confusion(cells), 800, rng)[0]
    lumped = np.stack([draws.source_share, draws.target_share], axis=2)
    gap = np.abs(lumped.mean((0, 1)) - dense.mean(0)) / dense.std(0)
    assert np.median(gap) < 0.2
    assert gap.max() < 0.8
    assert np.median(lumped.std((0, 1)) / dense.std(0)) == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(draws.confusion.sum(-1), 1)
    np.testing.assert_allclose(draws.mean_intent_given_cell.sum(1), 1)


def test_exact_sampling_of_a_huge_model_is_refused():
    share = np.full(100, 0.01)
    cells = plain_cells(0, 5000, share, share, even_confusion(100, [0.8] * 3))
    with pytest.raises(InputError, match="100 intents"):
        sample_independent(cells, None, settings=SamplerSettings(exact=True))


def test_a_repeated_odd_query_is_held_at_the_mode_when_lumping():
    share = np.full(20, 0.05)
    rng, confusion = np.random.default_rng(0), even_confusion(20, [0.97] * 3)
    usual = draw_independent(rng, confusion, share, 5000)
    odd = (np.array([[1, 2, 3]]), np.array([1]), np.array([30]))
    cells = cells_of(20, [unaudited(usual), unaudited(odd)])
    model = free_model(cells, Entries.of(cells, Priors()), refine(cells), exact=False)
    assert [1, 2, 3] not in cells.outputs[model.doubtful.cell].tolist()
    rows = model.free.concentration[:20].sum() - 20 * 0.5 + model.doubtful.rows.sum()
    assert rows == pytest.approx(5030)
