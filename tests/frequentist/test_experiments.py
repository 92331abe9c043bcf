"""The quick setting of each experiment, which needs no data."""

import numpy as np
import pytest

from experiments.__main__ import main
from experiments.papers import study as papers
from experiments.papers.common import Setting


@pytest.fixture
def quick(tmp_path):
    return Setting(quick=True, data=tmp_path / "no data", out=tmp_path)


def test_the_posters_table_is_within_three_standard_errors(quick):
    _, distance, captioned, _ = papers.gaussian.run(quick).values()
    assert distance.shape == (5, 7) and (distance.abs() < 3).all(axis=None)
    assert (captioned > 2 * papers.gaussian.PUBLISHED).all(axis=None)


def test_plain_is_errs_at_the_polynomial_rate(quick):
    (table,) = papers.anti_concentration.run(quick).values()
    assert (table["IS"] / table["Polynomial bound"]).between(0.5, 1).all()
    assert (table["IS-lambda*"] < table["Sub-Gaussian bound"]).all()
    assert table["IS"].iloc[-1] > table["Sub-Gaussian bound"].iloc[-1]
    assert (quick.out / "anti-concentration.png").exists()


def test_doubly_robust_beats_the_direct_method(quick):
    (table,) = papers.uci_bandits.run(quick).values()
    assert table.loc["DR", "Median"] < table.loc["DM", "Median"]


@pytest.mark.slow
def test_every_learner_beats_chance(quick):
    (table,) = papers.learning_curves.curves(quick).values()
    assert all(float(cell.split()[0]) > 0.3 for cell in table.loc["digits"])


@pytest.mark.slow
def test_learning_for_the_target_beats_learning_blind(quick):
    (table,) = papers.learning_curves.under_shift(quick).values()
    assert (table["Gain"] > 0).all()


def test_the_theorems_hold_and_the_counter_examples_stand(quick):
    _, theorems, counter_examples = papers.bound_check.run(quick).values()
    assert all(cell.startswith("0.0%") for cell in theorems[:-1].to_numpy().ravel())
    assert (counter_examples["Actual"] > 3 * counter_examples["Claimed"]).all()


@pytest.mark.slow
def test_the_spectral_study_covers(quick):
    _, coverage = papers.spectral_study.run(quick).values()
    assert coverage.loc["synthetic", "IS-lambda"] == 1


@pytest.mark.slow
def test_the_posterior_beats_unweighted_ips_on_digits(quick):
    *_, single = papers.mnist.run(quick).values()
    errors = single.map(lambda cell: float(cell.split()[0]))
    assert (errors["Posterior"] < errors["IPS"] / 2).all()
    assert np.isfinite(errors).all(axis=None) and len(list(quick.out.glob("*.png"))) == 2


def test_the_command_prints_tables(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["experiments", "papers", "uci_bandits", "--quick"])
    main()
    assert "| DR |" in capsys.readouterr().out
