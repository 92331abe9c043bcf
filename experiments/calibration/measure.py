"""Fit the default model to one log of the study, and keep its intervals beside the truth."""

import re
from dataclasses import asdict
from typing import Any

import numpy as np

from bayesope.cells.reduction import reduce_tables
from bayesope.columns.read_options import ReadOptions
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.priors import Priors
from bayesope.value.draws import ValueDraws
from experiments.calibration.design import Trial
from experiments.fitting import fit_posterior, warnings_of

ONE_CHAIN = SamplerSettings(num_chains=1, num_samples=500, thinning=1, retries=0)
# The default's draws do not depend on the independent model's, which feed only the checks.
_COMPARISON = SamplerSettings(num_chains=1, num_warmup=40, num_samples=100, thinning=1, retries=0)


def measure(
    trial: Trial, priors: Priors | None = None, settings: SamplerSettings | None = None
) -> dict[str, Any]:
    """The posterior of `bayesope.evaluate`, with a short run of the model shown beside it."""
    reduction = reduce_tables(trial.log, trial.target, options=ReadOptions(**trial.options))
    stages: list[str] = []
    fit = fit_posterior(
        reduction,
        estimate_spectral(reduction.cells),
        priors=priors,
        settings=settings,
        comparison=_COMPARISON,
        progress=stages.append,
    )
    retried = re.findall(r"Sampling longer: R-hat ([\d.]+|inf)", " ".join(stages))
    first = float(retried[0]) if retried else fit.convergence.r_hat
    return {
        "truth": trial.truth,
        "default": _intervals(fit.draws),
        "warnings": list(warnings_of(fit)),
        "sampler": asdict(fit.convergence) | {"retries": len(retried), "first_r_hat": first},
    }


def _intervals(draws: ValueDraws) -> dict[str, list[list[float]]]:
    """Lower limit, median and upper limit of each quantity."""
    value = draws.value
    quantities = {
        "value": value[..., 1:],
        "lift": value[..., 1:] - value[..., :1],
        "share": draws.shift.target_share,
    }
    return {
        name: np.quantile(drawn, [0.05, 0.5, 0.95], axis=(0, 1)).T.tolist()
        for name, drawn in quantities.items()
    }
