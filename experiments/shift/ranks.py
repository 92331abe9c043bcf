"""Simulation-based calibration (Talts and others, 2018) of the independent model.

Truths are drawn from the prior. If the sampler is right, their ranks among its draws are uniform.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import chisquare

from bayesope.options.model import SamplerSettings
from bayesope.options.priors import Priors
from bayesope.shift.independent_sampling import sample_independent
from experiments.journal import resume
from experiments.shift.tables import independent_cells

DRAWS = 99  # so that there are 100 ranks
BINS = 10
SETTINGS = SamplerSettings(num_chains=3, num_warmup=60, num_samples=33, thinning=6, retries=0)


def ranks_of_truth(intents: int, rows: int, seed: int) -> dict[str, int]:
    """One rank for each kind of quantity, so that ranks are independent between seeds."""
    rng, priors = np.random.default_rng([intents, rows, seed]), Priors()
    source = rng.dirichlet(np.full(intents, priors.source_share))
    target = rng.dirichlet(np.full(intents, priors.target_share))
    prior = np.where(np.eye(intents), priors.right_label, priors.wrong_labels / (intents - 1))
    confusion = np.array([[rng.dirichlet(row) for row in prior] for _ in range(3)])
    cells = independent_cells(rng, confusion, source, target, rows)
    draws = sample_independent(cells, None, priors=priors, settings=SETTINGS, seed=seed)
    assert draws.confusion is not None
    pairs = {
        "source share": (source[0], draws.source_share[..., 0]),
        "target share": (target[1], draws.target_share[..., 1]),
        "psi": (target[2] / source[2], draws.target_share[..., 2] / draws.source_share[..., 2]),
        "right label": (confusion[0, 0, 0], draws.confusion[..., 0, 0, 0]),
        "wrong label": (confusion[1, 1, 2], draws.confusion[..., 1, 1, 2]),
    }
    return {name: int((drawn < truth).sum()) for name, (truth, drawn) in pairs.items()}


def uniformity(ranks: pd.Series) -> float:
    """The p-value of a chi-squared test on the histogram of ranks."""
    return float(chisquare(np.bincount(ranks * BINS // (DRAWS + 1), minlength=BINS)).pvalue)


def study(runs: int, state: Path) -> pd.DataFrame:
    jobs = [
        {"intents": intents, "rows": rows, "seed": seed}
        for intents, rows in [(3, 500), (10, 5000)]
        for seed in range(runs)
    ]
    ranks = resume(state, ranks_of_truth, jobs).drop(columns="seed")
    return ranks.groupby(["intents", "rows"]).agg(uniformity)
