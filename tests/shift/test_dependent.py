"""The default model, on mappers that share a known part of their errors."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import special, stats

from bayesope.cells.reduction import reduce_tables
from bayesope.checks.audits import weak_mappers
from bayesope.options.priors import Priors
from bayesope.options.reading import ReadOptions
from bayesope.shift.agreement import fit_mappers
from bayesope.shift.dependent_model import log_negative_binomial, log_rising
from bayesope.summaries.uncertainty import sensitivity, shared_error
from experiments.mappers.pool import Pool
from experiments.simulation import simulate, synthetic_pool
from tests.fitting import fit_posterior, warnings_of
from tests.shift.fits import BRIEF, reduction_of

TARGET = np.array([0.1, 0.15, 0.75])


def ambiguous_pool(intents=3):
    """Each item has its own distribution of labels, from which truth and mappers all draw."""
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(intents, 0.25 / intents), 60_000)
    truth, *outputs = rng.multinomial(1, chances, (4, len(chances))).argmax(-1)
    return Pool(np.arange(intents), truth, np.stack(outputs, 1), 0.9 * chances + 0.1 / intents)


def fitted(pool, audited=0, **options):
    world = simulate(pool, np.random.default_rng(1), 100_000, TARGET, audited=audited)
    if audited:  # with a label in each table, all tests of labels share one compiled sampler
        world.target["intent"] = world.target["truth"].head(1)
    reduction = reduce_tables(world.log, world.target, options=ReadOptions())
    return world, fit_posterior(reduction, None, **options)


def width(draws):
    return np.ptp(np.quantile(draws, [0.05, 0.95]))


def errors(draws, truth):
    return abs(np.median(draws) - truth) / draws.std()


@pytest.fixture(scope="module")
def unlabelled():
    return fitted(ambiguous_pool())


def test_log_rising_against_scipy():
    start, steps = np.meshgrid(np.geomspace(1e-6, 1e7, 27), [0, 0.5, 1, 7, 1e4])
    with jax.enable_x64(True):
        ours = np.asarray(jax.jit(log_rising)(start, steps))
    exact = special.gammaln(start + steps) - special.gammaln(start)
    np.testing.assert_allclose(ours, exact, atol=1e-4)


def test_negative_binomial_against_scipy():
    shape, rate, rows = np.array([0.3, 4, 900]), np.array([0.01, 2, 0.1]), np.array([0, 3, 9_100])
    with jax.enable_x64(True):
        ours = np.asarray(jax.jit(log_negative_binomial)(rows, shape, shape / rate))
    ours = ours - special.gammaln(rows + 1)
    np.testing.assert_allclose(ours, stats.nbinom(shape, rate / (1 + rate)).logpmf(rows), atol=3e-4)


def test_the_default_holds_the_truth_that_the_independent_model_misses(unlabelled):
    world, fit = unlabelled
    assert fit.convergence.ok
    assert errors(fit.independent.shift.target_share[..., 2], TARGET[2]) > 6
    assert errors(fit.draws.shift.target_share[..., 2], TARGET[2]) < 2.5
    assert errors(fit.draws.value[..., 1], world.value("follower")) < 2.5


def test_variances_add_up_and_blame_shared_error(unlabelled):
    _, fit = unlabelled
    parts = sensitivity(fit.reduction.cells, fit.valuations, 1, 0).value_variance
    assert parts.total == pytest.approx(fit.draws.value[..., 1].var())
    assert max(vars(parts).values()) == parts.shared_error


def test_labels_narrow_the_posterior_and_override_a_wrong_prior(unlabelled):
    world, fit = fitted(ambiguous_pool(), audited=10_000, shared_error=0.3)
    assert width(fit.draws.value[..., 1]) < width(unlabelled[1].draws.value[..., 1]) / 2
    assert errors(fit.draws.value[..., 1], world.value("follower")) < 3.5
    assert errors(fit.draws.shift.target_share[..., 2], TARGET[2]) < 3.5


@pytest.mark.slow
def test_labels_in_the_target_measure_a_drift_of_shares_that_the_mappers_miss():
    rng = np.random.default_rng(1)
    world = simulate(ambiguous_pool(), rng, 100_000, TARGET, audited=10_000)
    truth = world.target["truth"].where(rng.random(100_000) > 0.1, "0")  # unseen by the mappers
    world.target["intent"] = truth.head(3_000)
    fit = fit_posterior(reduce_tables(world.log, world.target, options=ReadOptions()), None)
    assert errors(fit.draws.shift.target_share[..., 0], (truth == "0").mean()) < 3.5
    assert np.median(fit.draws.shift.parameters["hidden_scale"]) < 0.05


def test_the_prior_keeps_its_floor_and_can_be_set():
    fits = [
        fitted(synthetic_pool(), shared_error=rate, settings=BRIEF)[1] for rate in (0, None, 0.1)
    ]
    floor = Priors().shared_floor
    usual, given = (shared_error(fit.shifts, 0.9).prior_median for fit in fits[1:])
    assert floor * 0.99 <= usual < 5 * floor  # three intents can hide some dependence
    assert given == pytest.approx(0.1)
    widths = [width(fit.draws.shift.target_share[..., 2]) for fit in fits]
    assert widths[0] < min(widths[1:]) / 2
    np.testing.assert_array_equal(fits[0].independent.value, fits[2].independent.value)


def cells_of(pool):
    intents, rng = len(pool.intents), np.random.default_rng(0)
    world = simulate(pool, rng, 20_000, rng.dirichlet(np.ones(intents)))
    return reduction_of(world).cells


def agreement_of(cells):
    return fit_mappers(cells, None, Priors(), np.random.default_rng(0)).agreement


def test_dependence_shows_only_where_there_is_some():
    pool = ambiguous_pool(6)
    found = [
        agreement_of(cells) for cells in map(cells_of, (pool, replace(pool, independent=True)))
    ]
    assert found[0].dependence > 0.8
    assert found[1].dependence < 0.3
    # Two draws from Dirichlet chances of total concentration a differ with (1 - 1/K) a / (1 + a).
    assert found[0].disagreement == pytest.approx(5 / 6 * 0.25 / 1.25, abs=0.01)


def audit_findings(pool):
    cells = cells_of(pool)
    return weak_mappers(cells, agreement_of(cells))


def test_a_mapper_that_shuns_a_label_calls_for_an_audit():
    pool = synthetic_pool()
    assert audit_findings(pool) == []
    outputs = pool.outputs.copy()
    outputs[(outputs[:, 1] == 2) & (np.arange(len(outputs)) % 6 > 0), 1] = 0
    (finding,) = audit_findings(replace(pool, outputs=outputs))
    assert "'intent_2'" in finding.message
    assert "'b'" in finding.message


def test_mappers_that_each_lean_their_own_way_call_for_an_audit():
    pool = synthetic_pool(accuracy=0.95)
    leaning = np.arange(len(pool.truth))[:, None] % 5 == 0
    # A fifth of each mapper's rows get its own label: 2/3 of that fifth exceeds the mean use.
    (finding,) = audit_findings(replace(pool, outputs=np.where(leaning, [0, 1, 2], pool.outputs)))
    assert "mean mix by 13%" in finding.message


def test_shared_errors_do_not_pass_for_an_intent_that_the_log_lacks():
    pool = synthetic_pool()
    rng = np.random.default_rng(0)
    world = simulate(pool, rng, 10_000, np.array([0.3, 0.3, 0.4]), np.array([0.5, 0.5, 0]))
    world.log.loc[rng.random(10_000) < 0.01, ["mapper_a", "mapper_b", "mapper_c"]] = "intent_2"
    fit = fit_posterior(reduce_tables(world.log, world.target, options=ReadOptions()), None)
    finding = warnings_of(fit)["intent_unsupported"]
    assert finding.details["intents"] == ["intent_2"]
    assert width(fit.draws.value[..., 1]) > 0.8 * 0.4 * 2


def test_abstaining_or_coarse_mappers_are_not_taken_for_weak_or_dependent_ones():
    rng = np.random.default_rng(0)
    world = simulate(synthetic_pool(accuracy=0.95), rng, 20_000, TARGET)
    for table in (world.log, world.target):
        table.loc[rng.random(len(table)) < 0.7, "mapper_b"] = None
        table["mapper_c"] = table["mapper_c"].replace(["intent_1", "intent_2"], "one_or_two")
    fit = fit_posterior(reduce_tables(world.log, world.target, options=ReadOptions()), None)
    assert "audit_needed" not in warnings_of(fit)
    assert errors(fit.draws.shift.target_share[..., 2], TARGET[2]) < 3
