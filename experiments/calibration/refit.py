"""Choose the default's constants on logs that the study does not report, with each fold left out.

Each constant goes a step up and a step down. It takes the better step, if that lowers the interval
scores of shares and values by more than Monte Carlo noise would.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesope import Priors, SamplerSettings
from bayesope.cells.reduction import reduce_tables
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.inference import value_policies
from bayesope.options.model import ModelOptions
from bayesope.options.reading import ReadOptions
from bayesope.sampling.convergence import Run
from bayesope.shift import dependent_sampling
from bayesope.shift.agreement import fit_mappers
from bayesope.value.posterior import Shifts
from experiments.calibration.design import TUNING_SEED, Case, cases
from experiments.calibration.drift import UNSEEN
from experiments.calibration.report import scored

# Without labels in the target, NUTS never sees these, so one run serves all their steps.
AFTER_SAMPLING = "impure_misfit", "split_drift", "hidden_drift", "misplaced_effect"
STEP, _LEAST_GAIN = 1.25, 0.01
_SHORT = SamplerSettings(num_chains=1, num_warmup=50, num_samples=300, thinning=1, retries=0)


def tuning_jobs(names: Sequence[str]) -> list[dict[str, Any]]:
    """Every other shift of each family, and the pure ones of the smaller sizes."""
    tuned = (x for x in cases(TUNING_SEED) if x.fold != UNSEEN and x.rows <= 20_000)
    return [{"names": [*names], **asdict(x)} for x in tuned if x.rows or x.number % 2 == 0]


def steps(data: Path, names: Sequence[str], **fields: Any) -> dict[str, Any]:
    """The interval scores of the shipped constants, and of each step from them."""
    case = Case(**fields)
    trial, shipped = case.draw(data), Priors()
    reduction = reduce_tables(trial.log, trial.target, options=ReadOptions(**trial.options))
    cells, start = reduction.cells, estimate_spectral(reduction.cells)
    found: list[dict[str, Any]] = []
    for name, factor in [(names[0], 1), *((x, y) for x in names for y in (STEP, 1 / STEP))]:
        priors = replace(shipped, **{name: factor * getattr(shipped, name)})
        rng = np.random.default_rng(0)
        if not found or not set(names) <= set(AFTER_SAMPLING):
            reading = fit_mappers(cells, start, priors, rng)
            peak = dependent_sampling.around_peak(
                dependent_sampling.pose(cells, reading, priors, None)[0]
            )
            run = dependent_sampling.warm_chains(peak, _SHORT, rng, lambda stage: None)[0].run(
                0.9, 1, None
            )
        problem, pooling = dependent_sampling.pose(cells, reading, priors, None)
        rng = np.random.default_rng(1)
        drawn = dependent_sampling.complete(cells, pooling, problem, rng, run.parameters)
        shift = dependent_sampling.shift_draws(
            cells, reading, pooling, problem, Run(drawn, run.statistics), priors, rng
        )
        valued = value_policies(reduction, Shifts(shift, shift, None), ModelOptions(priors=priors))
        value = valued.draws.value[..., 1:]
        for quantity, draws in (("share", shift.target_share), ("value", value)):
            limits = np.quantile(draws, [0.05, 0.5, 0.95], (0, 1)).T
            score = scored(quantity, limits, trial.truth[quantity])["score"]
            found.append({"name": name, "factor": factor, "quantity": quantity, "score": score})
    return {"fold": case.fold, "scores": found}


def choose(done: pd.DataFrame) -> dict[str, dict[str, float]]:
    """The changed constants, by the fold left out. UNSEEN's are those to ship."""
    scores = pd.DataFrame(
        {"fold": log.fold, "pure": log.rows > 0, "data_set": log.data_set, **each}
        for log in done.itertuples()
        for each in log.scores
    )
    keys, chosen = ["pure", "data_set", "quantity"], {}
    for fold in [*scores["fold"].unique(), UNSEEN]:
        others = scores[scores["fold"] != fold]
        shipped = others[others["factor"] == 1].groupby(keys)["score"].mean()
        ratio = others.groupby([*keys, "name", "factor"])["score"].mean() / shipped
        # Pure and real shifts count half each, and so do shares and values.
        by_kind = ratio.map(np.log).groupby(["pure", "name", "factor"]).mean()
        change = by_kind.groupby(["name", "factor"]).mean()
        best = change[change < -_LEAST_GAIN].groupby("name").idxmin()
        chosen[fold] = {name: round(getattr(Priors, name) * factor, 4) for name, factor in best}
    return chosen
