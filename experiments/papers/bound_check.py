"""How often each bound fails in simulation, and the counter-examples where one does."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import binom
from tqdm import tqdm

from bayesope import frequentist as fq
from bayesope.frequentist import guarantees, moments
from bayesope.statistics import NOT_AUDITED, CellStatistics
from experiments.papers.common import Setting, Tables

DELTA = 0.1


@dataclass(frozen=True)
class Bandit:
    """One context. Each list has an entry per action."""

    logging: list[float]
    policy: list[float]
    click_rate: list[float]
    rows: int


BANDITS = {
    "Mild weights": Bandit([0.5, 0.3, 0.2], [0.3, 0.3, 0.4], [0.2, 0.5, 0.7], 2000),
    "Heavy weights": Bandit([0.01, 0.19, 0.8], [0.5, 0.3, 0.2], [0.9, 0.5, 0.1], 5000),
    "0.4% clicks": Bandit([0.2, 0.8], [0.6, 0.4], [0.004, 0.004], 10_000),
    "An unseen action": Bandit([0.00002, 0.99998], [0.005, 0.995], [1.0, 0.004], 10_000),
}


def _intervals(bandit: Bandit) -> dict[str, Callable[..., fq.Interval]]:
    largest = float(np.max(np.divide(bandit.policy, bandit.logging)))
    second, lower = (
        fq.exact_divergence([bandit.policy], [bandit.logging], alpha=a) for a in (2, 1.5)
    )
    return {
        "Polynomial": lambda *rows: fq.polynomial_interval(*rows, divergence=second),
        "Polynomial, alpha 1.5": lambda *rows: fq.polynomial_interval(*rows, divergence=lower),
        "Sub-Gaussian": lambda *rows: fq.is_lambda_interval(*rows, divergence=second),
        "Sub-Gaussian, alpha 1.5": lambda *rows: fq.is_lambda_interval(*rows, divergence=lower),
        "Sub-Gaussian, I_2 estimated": fq.is_lambda_interval,
        "Bernstein": lambda *rows: fq.bernstein_interval(*rows, max_weight=largest),
        "Bernstein, largest weight observed": fq.bernstein_interval,
        "Cressie-Read": lambda *rows: fq.cressie_read_interval(*rows, max_weight=largest),
        "Cressie-Read, no largest weight": fq.cressie_read_interval,
    }


def _interval_misses(bandit: Bandit, runs: int, rng: np.random.Generator) -> pd.Series:
    intervals, truth, found = _intervals(bandit), np.dot(bandit.policy, bandit.click_rate), []
    for _ in range(runs):
        action = np.repeat(
            np.arange(len(bandit.policy)), rng.multinomial(bandit.rows, bandit.logging)
        )
        weight = np.divide(bandit.policy, bandit.logging)[action]
        reward = rng.random(bandit.rows) < np.array(bandit.click_rate)[action]
        limits = [interval(weight, reward) for interval in intervals.values()]
        found.append([(not f.lower <= truth <= f.upper, f.upper - f.lower) for f in limits])
    cells = [f"{missed:.1%} ({width:.2g})" for missed, width in np.mean(found, 0)]
    return pd.Series(cells, pd.Index(intervals, name="Interval"))


@dataclass(frozen=True)
class Mappers:
    """Three independent mappers, all with the same accuracy."""

    source: np.ndarray
    target: np.ndarray
    accuracy: float
    rows: int

    @property
    def confusion(self) -> np.ndarray:
        stray = (1 - self.accuracy) / (len(self.source) - 1)
        return stray + (self.accuracy - stray) * np.eye(len(self.source))

    def cells(self, rng: np.random.Generator | None) -> CellStatistics:
        """Drawn at random, or with the expected counts."""
        names = tuple(map(str, range(len(self.source))))
        outputs = np.array(list(product(range(len(names)), repeat=3)))
        chances = np.array([self.source, self.target]) @ self.confusion[:, outputs].prod(2)
        source, target = (
            self.rows * chances if rng is None else 1.0 * rng.multinomial(self.rows, chances)
        )
        unaudited = np.full(len(outputs), NOT_AUDITED)
        return CellStatistics(
            names, tuple("abc"), names, outputs, unaudited, source, target, 0 * source
        )


MODELS = {
    "2 intents, 95%, 100,000 rows": Mappers(np.full(2, 0.5), np.array([0.3, 0.7]), 0.95, 100_000),
    "10 intents, 90%, 20,000 rows": Mappers(np.full(10, 0.1), np.arange(1, 11) / 55, 0.9, 20_000),
}


def _moments(cells: CellStatistics, fit: fq.SpectralFit) -> np.ndarray:
    """(table, matrix): M_ab, M_ac, M_bc and the symmetrised M."""
    size, counts = len(cells.intents), (cells.source_count, cells.target_count)
    outputs = cells.outputs[:, [cells.mappers.index(name) for name in fit.mappers_used]]
    pairs = [moments.pair_moments(outputs, count, size) for count in counts]
    return np.array([[*three, moments.symmetrise(three, size)] for three in pairs])


def _theorem_trial(model: Mappers, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
    """(error, bound) by result. A right guess pays 1, and the policy is the logging policy."""
    cells, psi = model.cells(rng), model.target / model.source
    fit, paper = (fq.estimate_spectral(cells, method) for method in ("steady", "paper"))
    errors = np.linalg.norm(_moments(cells, fit) - _moments(model.cells(None), fit), 2, axis=(2, 3))
    confusion = np.stack([model.confusion] * 3)
    source, target = (guarantees.spectrum(confusion, mix) for mix in (model.source, model.target))
    psi_error, reward = np.abs(paper.psi - psi).max(), np.linspace(0, 1, len(psi))
    bias = abs((model.source * reward) @ (model.confusion @ paper.psi - psi))
    joint = model.source[:, None] * model.confusion  # (intent, label)
    terms = reward[:, None] * paper.psi
    variance = ((joint * terms**2).sum() - (joint * terms).sum() ** 2) / model.rows
    ideal = (model.source @ (psi * reward) ** 2 - (model.target @ reward) ** 2) / model.rows
    return {
        "Lemma C.1": (psi_error, guarantees.eigenvalue_error(source, target, *errors[:, 3])),
        "Lemma C.2": (errors[0, 0], fq.moment_error(model.rows, delta=DELTA)),
        "Lemma C.3": (errors[0, 3], guarantees.symmetrised_error(source, errors[0, :3].max())),
        "Theorem 3.7": (psi_error, fq.psi_error_bound(fit, model.rows, model.rows).value),
        "Theorem 4.1": (bias, fq.bias_bound(fit, psi_error).value),
        "Theorem 4.2": (
            bias**2 + variance,
            fq.mse_bound(fit, psi_error, ips_variance=ideal, divergence=1).value,
        ),
    }


def _theorem_misses(model: Mappers, runs: int, rng: np.random.Generator) -> pd.Series:
    trials = [_theorem_trial(model, rng) for _ in range(runs)]
    error, bound = np.transpose([list(trial.values()) for trial in trials])
    cells = [
        f"{np.mean(own > limit):.1%} ({np.median(own):.2g} against {np.median(limit):.2g})"
        for own, limit in zip(error, bound, strict=True)
    ]
    needed = fq.rows_needed(fq.estimate_spectral(model.cells(None)), 0.1, delta=DELTA).value
    names = pd.Index([*trials[0], "Rows for an error of 0.1"], name="Result")
    return pd.Series([*cells, f"{needed:.2g}"], names)


def counter_examples() -> pd.DataFrame:
    """Exact, with no simulation."""
    rows, delta = 1000, 0.01
    counts = np.arange(rows + 1)  # two equally likely cells in one row of M
    printed = np.sqrt(np.log(1 / delta) / (2 * rows))
    missed = binom.pmf(counts, rows, 0.5) @ (np.sqrt(2) * np.abs(counts / rows - 0.5) > printed)
    # One row, reward 1. Where mapper c errs, on 0.1% of rows, the policy is certain of an action
    # logged once in 10,000; elsewhere it is the logging policy. Intent 0 is gone from the target
    # and only it pays, so the true weights have no variance at all.
    wrong, rare = 0.001, 1e-4
    fit = fq.estimate_spectral(Mappers(np.full(2, 0.5), np.eye(2)[1], 1 - wrong, 10**9).cells(None))
    bound = fq.mse_bound(fit, 0, ips_variance=0, divergence=1 - wrong + wrong / rare).value
    found = {
        "Lemma C.2 as printed: share of samples outside it": (missed, delta),
        "Theorem 4.2: mean squared error": (0.5 * wrong * fit.psi[1] ** 2 / rare, bound),
    }
    return pd.DataFrame(found, ["Actual", "Claimed"]).T.rename_axis("Counter-example")


def run(setting: Setting) -> Tables:
    runs, rng = 20 if setting.quick else 1000, setting.rng()
    intervals = {n: _interval_misses(b, runs, rng) for n, b in tqdm(BANDITS.items(), "Intervals")}
    theorems = {n: _theorem_misses(m, runs, rng) for n, m in tqdm(MODELS.items(), "Theorems")}
    return {
        f"Misses at delta {DELTA} (mean width)": pd.DataFrame(intervals),
        "Violations (median error against median bound)": pd.DataFrame(theorems),
        "Counter-examples": counter_examples(),
    }
