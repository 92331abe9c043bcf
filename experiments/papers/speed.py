"""CPU seconds for every correction, estimator and bound on a million rows."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayesope import frequentist as fq
from experiments.papers.bound_check import MODELS
from experiments.papers.common import Setting, Tables, command


def _groups(rows: int, rng: np.random.Generator) -> dict[str, Callable[[], object]]:
    weight, shift = rng.lognormal(-0.5, 1, (2, rows))
    plain = weight, 1.0 * (rng.random(rows) < 0.1)
    modelled = *plain, *rng.random((2, rows))
    divergence = fq.estimated_divergence(weight)
    fit = fq.estimate_spectral(list(MODELS.values())[-1].cells(rng))

    def estimators(factor: np.ndarray | None) -> list[float]:
        return [
            fq.ips(*plain, shift=factor),
            fq.snips(*plain, shift=factor),
            fq.is_tr(*plain, threshold=10, shift=factor),
            fq.is_os(*plain, tau=100, shift=factor),
            fq.is_lambda(*plain, lambda_=0.01, shift=factor),
            fq.dm(modelled[3], shift=factor),
            fq.dr(*modelled, shift=factor),
            fq.sndr(*modelled, shift=factor),
            fq.switch_dr(*modelled, threshold=10, shift=factor),
            fq.dr_os(*modelled, tau=100, shift=factor),
            fq.dr_lambda(*modelled, lambda_=0.01, shift=factor),
        ]

    return {
        "Choosing lambda three ways, and tau": lambda: (
            fq.optimal_lambda(rows, fq.estimated_divergence(weight)),
            fq.tight_lambda(rows, divergence),
            fq.empirical_lambda(weight),
            fq.shrinkage_tau(*plain),
        ),
        "11 estimators, with and without a shift": lambda: (estimators(None), estimators(shift)),
        "4 intervals and the theorems": lambda: (
            fq.polynomial_interval(*plain),
            fq.is_lambda_interval(*plain),
            fq.bernstein_interval(*plain),
            fq.cressie_read_interval(*plain),
            fq.rows_needed(fit, 0.1),
            fq.bias_bound(fit, 0.1),
            fq.mse_bound(fit, 0.1, ips_variance=0.01, divergence=divergence.value),
        ),
    }


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def run(setting: Setting) -> Tables:
    rows = 10_000 if setting.quick else 1_000_000
    groups = _groups(rows, setting.rng())
    best = {name: min(_seconds(groups[name]) for _ in range(3)) for name in tqdm(groups, "Speed")}
    seconds = pd.Series(best | {"All": sum(best.values())}, name="Seconds")
    return {f"On {rows:,} rows, best of three": seconds.rename_axis("Work").to_frame()}


if __name__ == "__main__":
    command(__doc__, run)
