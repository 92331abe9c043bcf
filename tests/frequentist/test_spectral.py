from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesope.frequentist import baselines
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.problems import InputError
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

SOURCE = np.array([0.4, 0.3, 0.2, 0.1])
TARGET = np.array([0.1, 0.15, 0.25, 0.5])


def exact_cells(source, target, mappers=3, extra=0, seed=0):
    """The expected counts of a known model: its moments have no sampling error."""
    intents, labels = len(source), len(source) + extra
    noise = np.random.default_rng(seed).dirichlet(np.ones(labels), (mappers, intents))
    confusion = 0.6 * np.eye(intents, labels) + 0.4 * noise
    outputs = np.array(list(product(range(labels), repeat=mappers)))
    likelihood = np.prod([confusion[m][:, outputs[:, m]] for m in range(mappers)], axis=0)
    names = tuple(map(str, range(labels)))
    cells = CellStatistics(
        names[:intents],
        tuple("abcde"[:mappers]),
        names,
        outputs,
        np.full(len(outputs), NOT_AUDITED),
        1e7 * source @ likelihood,
        1e6 * target @ likelihood,
        np.zeros(len(outputs)),
    )
    return cells, confusion


@pytest.mark.parametrize(
    ("method", "mappers", "extra"),
    [("steady", m, e) for m in (2, 3, 5) for e in (0, 2)] + [("paper", 3, 0), ("paper", 4, 1)],
)
def test_exact_moments_give_the_truth(method, mappers, extra):
    cells, confusion = exact_cells(SOURCE, TARGET, mappers, extra)
    fit = estimate_spectral(cells, method)
    assert fit.route == ("two_mappers" if mappers == 2 else "three_mappers")
    np.testing.assert_allclose(fit.psi, TARGET / SOURCE, atol=1e-6)
    np.testing.assert_allclose(fit.source_share, SOURCE, atol=1e-6)
    np.testing.assert_allclose(fit.confusion, confusion, atol=1e-5)
    ratio = 10 * cells.target_count / cells.source_count
    np.testing.assert_allclose(fit.psi_given_cell, ratio, rtol=1e-3)
    assert fit.eigenvalue_gap == pytest.approx(0.25, abs=1e-6)


def test_condition_number_is_that_of_the_symmetrised_moment():
    cells, confusion = exact_cells(SOURCE, TARGET)
    fit = estimate_spectral(cells)
    last = confusion[cells.mappers.index(fit.mappers_used[-1])]
    assert fit.condition_number == pytest.approx(np.linalg.cond(last.T * SOURCE @ last))


@pytest.mark.parametrize("target", [SOURCE, [0, 0, 1, 0], [0.2, 0.15, 0.6, 0.05]])
def test_tied_ratios_and_vanished_intents_keep_their_names(target):
    fit = estimate_spectral(exact_cells(SOURCE, np.array(target))[0])
    np.testing.assert_allclose(fit.psi, target / SOURCE, atol=1e-6)


def test_hui_and_walter(make_cells):
    """Biometrics 36(1), 1980, table 1 and section 3."""
    results = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])  # of the Mantoux and Tine tests
    source, target = (results.repeat(rows, 0) for rows in ([14, 4, 9, 528], [887, 31, 37, 367]))
    fit = estimate_spectral(make_cells(source, target, 2))
    shares = [fit.source_share[1], fit.target_share[1]]
    np.testing.assert_allclose(shares, [0.0268, 0.7168], atol=5e-5)
    np.testing.assert_allclose(fit.confusion[:, 0, 1], [0.0067, 0.0159], atol=5e-5)
    np.testing.assert_allclose(fit.confusion[:, 1, 0], [0.0339, 0.0312], atol=5e-5)


def test_two_mappers_without_a_shift_say_that_moments_fail():
    fit = estimate_spectral(exact_cells(SOURCE, SOURCE, mappers=2)[0])
    assert fit.route == "likelihood" and "ratios that differ" in fit.reason
    np.testing.assert_allclose(fit.psi, 1, atol=1e-6)


def test_an_intent_missing_from_the_log(make_cells, draw_rows):
    rng = np.random.default_rng(0)
    source = draw_rows(rng, [0.5, 0.5, 0], 20_000, [0.9] * 3)[1]
    target = draw_rows(rng, [0.4, 0.3, 0.3], 20_000, [0.9] * 3)[1]
    fit = estimate_spectral(make_cells(source, target, 3))
    assert fit.route == "likelihood" and fit.reason
    np.testing.assert_allclose(fit.target_share, [0.4, 0.3, 0.3], atol=0.02)
    assert fit.source_share[2] < 0.002


def test_paper_method_says_when_it_has_no_answer():
    fit = estimate_spectral(exact_cells(SOURCE, TARGET, mappers=2)[0], "paper")
    assert fit.route == "none" and "three mappers" in fit.reason and np.isnan(fit.psi).all()
    with pytest.raises(InputError, match="method"):
        estimate_spectral(exact_cells(SOURCE, TARGET)[0], "best")


def test_an_inverted_mapper_is_outvoted():
    cells, _ = exact_cells(SOURCE, TARGET)
    outputs = cells.outputs.copy()
    outputs[:, 0] = 3 - outputs[:, 0]
    fit = estimate_spectral(replace(cells, outputs=outputs))
    np.testing.assert_allclose(fit.psi, TARGET / SOURCE, atol=1e-6)


def test_copies_and_constants_are_passed_over():
    cells, _ = exact_cells(SOURCE, TARGET)
    outputs = np.column_stack([cells.outputs[:, 0], cells.outputs, 0 * cells.audited])
    fit = estimate_spectral(replace(cells, outputs=outputs, mappers=tuple("abcde")))
    assert set(fit.mappers_used) == {"a", "c", "d"}
    np.testing.assert_allclose(fit.psi, TARGET / SOURCE, atol=1e-6)


@pytest.mark.parametrize("stray", ["", "other"])
def test_stray_outputs_do_not_make_a_coarse_mapper_fine(make_cells, draw_rows, stray):
    rng = np.random.default_rng(5)
    tables = [draw_rows(rng, mix, 100_000, [0.85] * 3)[1] for mix in (SOURCE, TARGET, SOURCE)]
    for outputs in tables:
        outputs[outputs[:, 2] < 2, 2] = 4
        outputs[rng.random(outputs.shape) < 0.05] = 5
    source, target, unmoved = tables
    fit = estimate_spectral(make_cells(source, target, 4, extra=["either", stray]))
    assert fit.route == "two_mappers" and "m02" not in fit.mappers_used
    np.testing.assert_allclose(fit.psi, TARGET / SOURCE, rtol=0.06)
    tied = estimate_spectral(make_cells(source, unmoved, 4, extra=["either", stray]))
    assert tied.route == "likelihood" and "'m02'" in tied.reason


def test_a_mapper_run_at_different_rates_is_no_shift(make_cells, draw_rows):
    rng = np.random.default_rng(1)
    source, target = (draw_rows(rng, mix, 100_000, [0.85] * 3)[1] for mix in (SOURCE, TARGET))
    source[rng.random(len(source)) < 0.5, 0] = NOT_RUN
    target[:, 0] = NOT_RUN
    fit = estimate_spectral(make_cells(source, target, 4))
    assert fit.route == "three_mappers"
    np.testing.assert_allclose(fit.psi, TARGET / SOURCE, rtol=0.06)


@pytest.mark.parametrize(("mappers", "audit_rate"), [(0, 1.0), (3, 1.0), (0, 0.2), (1, 0.2)])
def test_audited_rows_stand_in_for_mappers(make_cells, draw_rows, mappers, audit_rate):
    rng = np.random.default_rng(2)
    truths, outputs = zip(
        *(draw_rows(rng, mix, 50_000, [0.7] * mappers) for mix in (SOURCE, TARGET)), strict=True
    )
    audits = [np.where(rng.random(len(t)) < audit_rate, t, NOT_AUDITED) for t in truths]
    fit = estimate_spectral(make_cells(*outputs, 4, audited=audits))
    ratio = np.bincount(truths[1]) / np.bincount(truths[0])
    assert fit.route == ("labels" if audit_rate == 1 else "likelihood")
    np.testing.assert_allclose(fit.psi, ratio, rtol=1e-9 if audit_rate == 1 else 0.12)


def test_three_hundred_intents(make_cells, draw_rows):
    rng = np.random.default_rng(3)
    target_share = rng.dirichlet(np.ones(300))
    source = draw_rows(rng, np.full(300, 1 / 300), 30_000, [0.9] * 3)[1]
    target = draw_rows(rng, target_share, 30_000, [0.9] * 3)[1]
    fit = estimate_spectral(make_cells(source, target, 300))
    assert fit.route == "three_mappers"
    assert np.abs(fit.target_share - target_share).sum() < 0.12  # counting alone gives 0.07


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(0, 4), st.sampled_from([1, 5, 60]))
def test_any_cells_give_a_finite_answer(make_cells, seed, intents, mappers, rows):
    rng = np.random.default_rng(seed)
    sizes = rows, rng.choice([0, 1, 7, 60])
    tables = [rng.integers(-rng.integers(2), intents + 1, (n, mappers)) for n in sizes]
    audits = [np.where(rng.random(n) < 0.2, rng.integers(intents, size=n), -1) for n in sizes]
    cells = make_cells(*tables, intents, extra=[""], audited=audits)
    fit = estimate_spectral(cells)
    for array in (fit.psi, fit.psi_given_cell, fit.confusion):
        assert np.isfinite(array).all() and (array >= 0).all()
    np.testing.assert_allclose([fit.source_share.sum(), fit.target_share.sum()], 1)
    np.testing.assert_allclose(fit.confusion.sum(-1), 1)
    assert (fit.reason is not None) == (fit.route == "likelihood")
    paper = estimate_spectral(cells, "paper")
    assert np.isfinite(paper.psi).all() or paper.reason


def test_stratified_factors_by_hand(make_cells):
    source = np.array([[0, 0, 0]] * 2 + [[0, 0, 1]] * 2 + [[1, 1, 1]] * 4)
    target = np.array([[0, 0, 0]] * 1 + [[1, 1, 1]] * 2 + [[1, 1, 0]] * 1)
    cells = make_cells(source, target, 2)  # cells 000, 001, 110, 111
    np.testing.assert_allclose(baselines.vote_factor(cells), [0.5, 0.5, 1.5, 1.5])
    np.testing.assert_allclose(baselines.cell_factor(cells), [4 / 3, 0, 0, 4 / 3])


def test_plug_in_factor_reads_mapper_c():
    cells, _ = exact_cells(SOURCE, TARGET, extra=1)
    fit = estimate_spectral(cells, "paper")
    label = cells.outputs[:, cells.mappers.index(fit.mappers_used[-1])]
    expected = np.append(TARGET / SOURCE, 1)[label]
    np.testing.assert_allclose(baselines.plug_in_factor(cells, fit), expected, atol=1e-6)


def test_black_box_shift_holds_for_identical_mappers(make_cells, draw_rows):
    rng = np.random.default_rng(4)
    (truth, source), (_, target) = (draw_rows(rng, m, 100_000, [0.8]) for m in (SOURCE, TARGET))
    tables = np.repeat(source, 3, 1), np.repeat(target, 3, 1), 4
    audit = np.where(np.arange(len(truth)) < 50_000, truth, NOT_AUDITED)
    psi = baselines.black_box_psi(make_cells(*tables, audited=(audit, None)))
    np.testing.assert_allclose(psi, TARGET / SOURCE, rtol=0.08)
    with pytest.raises(InputError, match="audited rows"):
        baselines.black_box_psi(make_cells(*tables))
