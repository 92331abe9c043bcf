from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density

from bayesope.posterior.likelihood import observe_cells, output_log_probability
from bayesope.problems import InputError
from bayesope.results.inference_data import arviz_groups
from bayesope.shift.custom import load_model, sample_custom
from bayesope.shift.em import refine
from experiments.shift.gibbs import gibbs
from experiments.shift.tables import cells_of, draw_independent, even_confusion, unaudited
from tests.shift import worlds
from tests.shift.worlds import SHORT, SOURCE, TARGET, plain_cells, short_fit, standard_errors_off

MODELS = Path(__file__).parents[2] / "models"


def sampled(model, cells, settings=SHORT):
    return sample_custom(model, cells, refine(cells), settings, 0, lambda message: None)


@pytest.mark.slow
def test_the_dependent_pair_example_finds_what_the_independent_model_misses():
    rng, confusion = np.random.default_rng(0), even_confusion(3, [0.8] * 3)

    def table(share):
        own, copied = (draw_independent(rng, confusion, share, n) for n in (12_000, 8_000))
        copied[0][:, 1] = copied[0][:, 0]
        return [unaudited(own), unaudited(copied)]

    cells = cells_of(3, table(SOURCE), table(TARGET))
    own = sampled(load_model(MODELS / "dependent_pair.py"), cells)
    independent = short_fit(cells)
    assert standard_errors_off(own.target_share, TARGET).max() < 4
    assert standard_errors_off(independent.target_share, TARGET).max() > 5

    groups = [arviz_groups(cells, draws, seed=0) for draws in (own, independent)]
    assert "prior" not in groups[0]
    by_row = [group["log_likelihood"]["outputs"].mean(("chain", "draw")) for group in groups]
    assert np.corrcoef(*by_row)[0, 1] > 0.95  # the same rows, so that LOO can compare them


@pytest.mark.slow
def test_the_earlier_audit_example_agrees_with_gibbs_under_its_priors():
    cells = plain_cells(rows=150)
    settings = replace(SHORT, num_samples=500)
    draws = sampled(load_model(MODELS / "earlier_audit.py"), cells, settings)
    prior = 40 * even_confusion(3, [0.85, 0.85, 0.8])
    shares, confusion = gibbs(cells, 1.0, prior, 3000, np.random.default_rng(0))
    ours, theirs = draws.target_share, shares[None, :, 1]
    error = np.hypot(worlds.monte_carlo_error(ours), worlds.monte_carlo_error(theirs))
    assert np.all(np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < 4 * error)
    np.testing.assert_allclose(draws.mean_confusion, confusion, atol=0.01)
    cell, intent = np.indices((len(cells.outputs), 3)).reshape(2, -1)
    by_draw = draws.intent_given_cell(np.arange(2000), cell, intent)
    np.testing.assert_allclose(by_draw.mean(0), draws.mean_intent_given_cell.ravel(), atol=0.04)


def test_the_helpers_give_the_built_in_likelihood_on_every_kind_of_cell(awkward):
    cells, draws = awkward
    source, target, confusion = (
        x[0, 0] for x in (draws.source_share, draws.target_share, draws.confusion)
    )

    def model():
        observe_cells(cells, source, target, output_log_probability(cells, confusion).sum(0))

    with jax.enable_x64(True):
        got = float(jax.jit(lambda: log_density(model, (), {}, {})[0])())
    in_log, in_target = np.log(
        draws.cell_probability(np.array([0]), np.arange(len(cells.outputs)))
    )[:, 0]
    expected = cells.source_count @ in_log + cells.target_count @ in_target
    expected += cells.labelled_count @ (in_log - np.log(source[cells.audited]))
    assert got == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "does not exist"),
        ("def model(cells:\n", "failed to load: SyntaxError"),
        ("\nimport no_such_package\n", r"no_such_package.*line 2"),
        ("raise SystemExit(3)", "failed to load: SystemExit"),
        ("def other(cells): pass", "no function `model`"),
        ("def model(): pass", "TypeError"),
        ("def model(cells):\n    cells.rows", r"AttributeError.*rows.*line 2"),
        ("def model(cells): pass", "lacks the site 'source_share'"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    path = tmp_path / "mine.py"
    if text is not None:
        path.write_text(text)
    with pytest.raises(InputError, match=rf"mine\.py.*{message}"):
        sampled(load_model(path), plain_cells())


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda: None, "lacks the site 'intent_given_cell'"),
        (lambda: numpyro.deterministic("intent_given_cell", np.ones(3)), r"must be \(27, 3\)"),
        (lambda: numpyro.deterministic("intent_given_cell", np.ones((27, 3))), "not probabilities"),
        (lambda: numpyro.sample("coin", dist.Bernoulli(0.5)), "discrete site 'coin'"),
        (lambda: numpyro.factor("never", -np.inf), "no finite density"),
    ],
)
def test_a_bad_site_is_refused_by_name(extra, message):
    def model(cells):
        for name in ("source_share", "target_share"):
            numpyro.sample(name, dist.Dirichlet(np.ones(3)))
        extra()

    with pytest.raises(InputError, match=message):
        sampled(model, plain_cells())
