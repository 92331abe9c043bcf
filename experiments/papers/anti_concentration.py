"""Plain IS's error grows as 1 / sqrt(delta) in the worst case; IS-lambda's does not."""

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayesope import frequentist as fq
from experiments.papers.common import Setting, Tables, panels

ROWS, DIVERGENCE = 1000, 2.0


def _quantiles(delta: float, runs: int, rng: np.random.Generator) -> dict[str, float]:
    """Two rare outcomes pay +1 and -1, and are so rare that about 1.5 delta of logs hold one."""
    rare = 1.5 * delta / ROWS
    heavy = 1 + np.sqrt((DIVERGENCE - 1) * (1 - rare) / rare)  # so that E[w^2] = DIVERGENCE
    wins, losses, _ = rng.multinomial(ROWS, [rare / 2, rare / 2, 1 - rare], runs).T
    surplus = np.quantile(np.abs(wins - losses), 1 - delta) / ROWS  # the truth is 0
    lambda_ = fq.optimal_lambda(ROWS, DIVERGENCE, delta=delta / 2)
    return {
        "IS": heavy * surplus,
        "Polynomial bound": fq.polynomial_bound(ROWS, DIVERGENCE, delta=delta),
        "IS-lambda*": float(fq.power_mean_weights(heavy, lambda_)) * surplus,
        "Sub-Gaussian bound": fq.subgaussian_bound(ROWS, DIVERGENCE, delta=delta),
    }


def run(setting: Setting) -> Tables:
    deltas = [0.1, 0.01, 0.001] if setting.quick else [0.1, 0.01, 0.001, 0.0001]
    runs, rng = round(300 / deltas[-1]), setting.rng()
    found = [_quantiles(delta, runs, rng) for delta in tqdm(deltas, "Anti-concentration")]
    table = pd.DataFrame(found, pd.Index(deltas, name="delta"))
    figure, (axes,) = panels(1)
    for name, style in zip(table, ("C0o-", "C0--", "C1o-", "C1--"), strict=True):
        axes.loglog(table.index, table[name], style, label=name)
    axes.set(xlabel="delta", ylabel="error exceeded in delta of logs")
    axes.invert_xaxis()
    axes.legend()
    setting.save(figure, "anti-concentration")
    return {"The error that a share delta of logs reach": table}
