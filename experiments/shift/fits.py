"""Coverage, convergence, the checks' error rates, and the cost of lumping."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesope.checks.mappers import run_checks
from bayesope.options.model import SamplerSettings
from bayesope.options.priors import Priors
from bayesope.sampling.convergence import diagnose
from bayesope.shift.independent_sampling import sample_independent
from bayesope.statistics import CellStatistics
from experiments.journal import resume
from experiments.mappers.catalogue import RECIPES, load_pool
from experiments.mappers.pool import Pool
from experiments.shift.gibbs import gibbs
from experiments.shift.tables import (
    cells_of,
    confusion_of,
    draw_from_pool,
    independent_cells,
    pool_cells,
    unaudited,
)

ALPHAS = (0.1, 1.0, 10.0)
SHORT = SamplerSettings(num_chains=2, num_warmup=60, num_samples=150, thinning=1, retries=0)
MANY_INTENTS = ("banking77", "clinc150")
REAL = ("mnist_whole", "mnist_bands", "clinc_tfidf", "cifar10n", "letter", "cards_few_shot")
DRIFTED_ROWS = 0.1  # of the target's


class Studies:
    def __init__(self, data: Path, state: Path) -> None:
        self.data, self.state = data, state

    def coverage(self) -> pd.DataFrame:
        """Independent mappers: coverage of 90% intervals for psi, and the checks' false alarms."""
        jobs = _jobs(["independent"], (2_000, 20_000), range(102))
        runs = resume(self.state / "coverage.jsonl", self._short_fit, jobs)
        runs["warned"] = runs["warnings"].map(bool)
        table = runs.groupby(["rows", "alpha"]).apply(_coverage)
        table.loc[("all", "all"), :] = _coverage(runs)
        return table

    def checks(self) -> pd.DataFrame:
        """Real mappers: share of runs in which each check fires, without and with drift."""
        jobs = _jobs(["mnist_whole"], (20_000,), range(102, 120))
        jobs += _jobs(REAL, (2_000, 20_000, 200_000), range(99, 102))
        steady = resume(self.state / "checks.jsonl", self._short_fit, jobs)
        jobs = _jobs(["independent", *REAL[:3]], (2_000, 20_000), range(99, 102))
        jobs = [job | {"drift": DRIFTED_ROWS} for job in jobs]
        drifted = resume(self.state / "checks.jsonl", self._short_fit, jobs)
        runs = pd.concat([steady.assign(drift=0.0), drifted])
        runs["error within reach"] = runs["error"] <= runs["reach"]
        rates = ["dependent", "drifted", "error within reach"]
        groups = runs.groupby(["drift", "rows"])
        table = groups[rates].mean()
        whole = runs.query("pool == 'mnist_whole' and rows == 20000 and drift == 0")
        table.loc[(0.0, "20000, mnist_whole"), :] = whole[rates].mean()
        return table.assign(runs=[*groups.size(), len(whole)])

    def convergence(self) -> pd.DataFrame:
        """Default settings on every pool of about ten intents, each at two sizes."""
        pools = [name for name in RECIPES if name not in MANY_INTENTS]
        sizes = (2_000, 20_000, 200_000, 10**8)
        jobs = [
            {"pool": pool, "rows": rows, "alpha": ALPHAS[seed % 3], "seed": seed}
            for (first, pool), (second, rows) in product(enumerate(pools), enumerate(sizes))
            for seed in [4 * first + second]
            if (first + second) % 2 == 0
        ]
        runs = resume(self.state / "convergence.jsonl", self._full_fit, jobs)
        return runs.groupby("rows").agg(
            runs=("ok", "size"),
            converged=("ok", "sum"),
            extended=("extended", "sum"),
            r_hat=("r_hat", "max"),
            ess_bulk=("ess_bulk", "min"),
            divergences=("divergences", "sum"),
        )

    def lumping(self) -> pd.DataFrame:
        """Target shares of the lumped model against the dense one, sampled by Gibbs."""
        jobs = [
            {"pool": "independent", "rows": 20_000, "independent": True, "sweeps": 4_000},
            {"pool": "clinc_tfidf", "rows": 20_000, "independent": False, "sweeps": 4_000},
            {"pool": "banking77", "rows": 50_000, "independent": True, "sweeps": 1_000},
            {"pool": "banking77", "rows": 50_000, "independent": False, "sweeps": 2_000},
        ]
        runs = resume(self.state / "lumping.jsonl", self._against_gibbs, jobs)
        return runs.set_index(["pool", "independent"])

    def _short_fit(
        self, pool: str, rows: int, alpha: float, seed: int, drift: float = 0.0
    ) -> dict[str, Any]:
        cells, source, target = self._draw(pool, rows, alpha, seed, drift)
        draws = sample_independent(cells, None, settings=SHORT, seed=seed)
        lower, upper = np.quantile(draws.target_share / draws.source_share, [0.05, 0.95], (0, 1))
        covered = ((lower <= target / source) & (target / source <= upper))[target > 0.02]
        report = run_checks(cells, draws, seed=seed)
        dependence, drift_check = report.checks.dependence, report.checks.drift
        assert dependence is not None and drift_check is not None
        return {
            "covered": covered.sum(),
            "intervals": len(covered),
            "dependent": dependence.fired,
            "drifted": drift_check.fired,
            "warnings": [finding.code for finding in report.findings],
            "error": np.abs(draws.target_share.mean((0, 1)) - target).max(),
            "reach": dependence.share_move,
        }

    def _full_fit(self, pool: str, rows: int, alpha: float, seed: int) -> dict[str, Any]:
        stages: list[str] = []
        cells = self._draw(pool, rows, alpha, seed)[0]
        draws = sample_independent(cells, None, seed=seed, progress=stages.append)
        result = diagnose([draws.source_share, draws.target_share], draws.sample_stats)
        return {**vars(result), "ok": result.ok, "extended": "longer" in stages[-1]}

    def _against_gibbs(
        self, pool: str, rows: int, independent: bool, sweeps: int
    ) -> dict[str, Any]:
        rng, items, priors = np.random.default_rng(0), load_pool(pool, self.data), Priors()
        shares = _shares(rng, len(items.intents), 1.0, skewed=False)
        cells = pool_cells(rng, items, *shares, rows)
        if independent:
            cells = independent_cells(rng, confusion_of(items), *shares, rows)
        lumped = sample_independent(cells, None, settings=SamplerSettings(exact=False)).target_share
        dense = gibbs(cells, priors.target_share, priors.confusion(cells), sweeps, rng)[0][:, 1]
        gap = np.abs(lumped.mean((0, 1)) - dense.mean(0)) / dense.std(0)
        width = lumped.std((0, 1)) / dense.std(0)
        return {
            "cells": len(cells.outputs),
            "median gap": np.median(gap),
            "largest gap": gap.max(),
            "median width": np.median(width),
            "least width": width.min(),
        }

    def _draw(
        self, pool: str, rows: int, alpha: float, seed: int, drift: float = 0.0
    ) -> tuple[CellStatistics, np.ndarray, np.ndarray]:
        rng, items = np.random.default_rng([seed, rows]), load_pool(pool, self.data)
        source, target = _shares(rng, len(items.intents), alpha, skewed=seed % 2 == 1)
        log = unaudited(draw_from_pool(rng, items, source, rows))
        today = unaudited(draw_from_pool(rng, _drifted(rng, items, drift), target, rows))
        return cells_of(len(source), [log], [today]), source, target


def _jobs(pools: Any, sizes: Any, seeds: Any) -> list[dict[str, Any]]:
    return [
        {"pool": pool, "rows": rows, "alpha": ALPHAS[seed % 3], "seed": seed}
        for seed, pool, rows in product(seeds, pools, sizes)
    ]


def _shares(
    rng: np.random.Generator, intents: int, alpha: float, skewed: bool
) -> tuple[np.ndarray, np.ndarray]:
    source = rng.permutation(np.geomspace(1, 10 if skewed else 1, intents))
    return source / source.sum(), rng.dirichlet(np.full(intents, alpha))


def _drifted(rng: np.random.Generator, pool: Pool, part: float) -> Pool:
    """The first mapper guesses on a part of the items."""
    outputs = pool.outputs.copy()
    guessed = rng.random(len(outputs)) < part
    outputs[guessed, 0] = rng.integers(len(pool.intents), size=guessed.sum())
    return replace(pool, outputs=outputs)


def _coverage(runs: pd.DataFrame) -> pd.Series:
    rate = runs["covered"].sum() / runs["intervals"].sum()
    error = np.sqrt(((runs["covered"] - rate * runs["intervals"]) ** 2).sum())
    alarms = runs[["dependent", "drifted", "warned"]].mean()
    return pd.Series(
        {"runs": len(runs), "coverage": rate, "s.e.": error / runs["intervals"].sum(), **alarms}
    )
