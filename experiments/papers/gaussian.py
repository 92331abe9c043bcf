"""The poster's Gaussian table: as its authors ran it, as captioned, and with a non-zero truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm
from tqdm import tqdm

from bayesope import frequentist as fq
from bayesope.frequentist.weights import shrink, shrinkage_loss
from experiments.papers.common import Setting, Tables

SIZES = (10, 20, 50, 100, 200, 500, 1000)
DELTA, MEAN, VARIANCE = 0.1, 0.5, 1.9
DIVERGENCE = np.exp(MEAN**2 / (2 - VARIANCE)) / np.sqrt(VARIANCE * (2 - VARIANCE))  # 27.95
PUBLISHED_RUNS = 60
PUBLISHED = pd.DataFrame.from_dict(
    {
        "IS": [27.43, 15.70, 10.89, 9.26, 12.41, 9.42, 5.84],
        "SN-IS": [23.89, 15.62, 10.96, 9.53, 8.82, 7.48, 5.14],
        "IS-TR": [23.47, 14.03, 10.32, 8.89, 7.68, 6.21, 4.22],
        "IS-OS": [19.25, 10.93, 8.37, 7.06, 8.69, 6.65, 3.97],
        "IS-lambda*": [21.75, 13.17, 9.26, 7.76, 6.53, 5.29, 3.52],
    },
    orient="index",
    columns=list(SIZES),
).rename_axis("Estimator")


@dataclass(frozen=True)
class Problem:
    """Logging is N(0, 1) and the target N(MEAN, deviation^2)."""

    deviation: float
    reward: Callable[[np.ndarray], np.ndarray]
    truth: float
    lambda_scale: float = 1.0


def _wave(points: np.ndarray) -> np.ndarray:
    return 100 * np.cos(2 * np.pi * points)  # its mean under either target is below 1e-14


AS_RUN = Problem(VARIANCE, _wave, 0.0, lambda_scale=2**-0.5)
AS_CAPTIONED = Problem(VARIANCE**0.5, _wave, 0.0)
STEP = Problem(VARIANCE**0.5, lambda y: 100.0 * (y > 1), 100 * norm.sf(1, MEAN, VARIANCE**0.5))


def _best_tau(weight: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """(run, 1) `shrinkage_tau(per_row=True)` of all runs, by halving a step in its logarithm."""
    grid = weight.max(1, keepdims=True) ** 2 * np.exp(np.arange(-4.0, 10, 2))
    for step in (1, 0.5, 0.25, 0.125, 0):
        losses = [shrinkage_loss(weight, reward, tau[:, None]) for tau in grid.T]
        best = grid[np.arange(len(grid)), np.argmin(losses, 0), None]
        grid = best * np.exp([-step, 0, step])
    return best


def _errors(problem: Problem, rows: int, runs: int, rng: np.random.Generator) -> np.ndarray:
    """(estimator, run), in the order of PUBLISHED."""
    points = rng.normal(size=(runs, rows))
    weight = fq.plain_weights(norm.pdf(points, MEAN, problem.deviation), norm.pdf(points))
    reward, lambda_ = problem.reward(points), fq.optimal_lambda(rows, DIVERGENCE, delta=DELTA)
    corrected = [
        weight,
        fq.self_normalised_weights(weight),
        fq.truncated_weights(weight, 1 / lambda_),
        shrink(weight, _best_tau(weight, reward)),
        fq.power_mean_weights(weight, problem.lambda_scale * lambda_),
    ]
    return np.array([(weights * reward).mean(1) for weights in corrected]) - problem.truth


def errors(problem: Problem, runs: int, rng: np.random.Generator) -> np.ndarray:
    """(estimator, size, run)."""
    batches = range(runs // 100)
    by_size = [
        np.hstack([_errors(problem, rows, 100, rng) for _ in batches])
        for rows in tqdm(SIZES, "Gaussian table")
    ]
    return np.stack(by_size, axis=1)


def _table(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values, PUBLISHED.index, PUBLISHED.columns)


def run(setting: Setting) -> Tables:
    runs = 500 if setting.quick else 10_000
    as_run = np.abs(errors(AS_RUN, runs, setting.rng(0)))
    ours, spread = _table(as_run.mean(2)), _table(as_run.std(2)) / np.sqrt(PUBLISHED_RUNS)
    captioned, step = (errors(p, runs, setting.rng(1)) ** 2 for p in (AS_CAPTIONED, STEP))
    return {
        "As run: mean absolute error, ours (the poster's)": ours.map("{:.2f}".format)
        + PUBLISHED.map(" ({:.2f})".format),
        "As run: the poster minus ours, in sd / sqrt(60)": ((PUBLISHED - ours) / spread).round(2),
        "As captioned: mean squared error": _table(captioned.mean(2)),
        f"A truth of {STEP.truth:.1f}: mean squared error": _table(step.mean(2)),
    }
