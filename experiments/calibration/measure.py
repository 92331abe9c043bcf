"""Review one log of the study through the public interface, which the last release shares."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import bayesope
from bayesope.sampling.convergence import Convergence
from experiments.calibration.design import POLICIES, Case
from experiments.calibration.rivals import simple_rivals

# Its Monte Carlo error is a twentieth of an interval's width.
ONE_CHAIN = bayesope.SamplerSettings(num_chains=1, num_samples=500, thinning=1, retries=0)
_ENDS = "lower", "estimate", "upper"


def review(log: pd.DataFrame, target: pd.DataFrame, in_full: bool, **options: Any) -> Any:
    """One short chain never passes for converged, which must not hold its verdicts back."""
    with nullcontext() if in_full else mock.patch.object(Convergence, "ok", True):
        settings = None if in_full else ONE_CHAIN
        return bayesope.evaluate(log, target, settings=settings, **options).to_dict()


def measure(data: Path, priors: dict[str, float], in_full: bool, **case: Any) -> dict[str, Any]:
    trial = Case(**case).draw(data)
    options = trial.options | {"priors": bayesope.Priors(**priors)}
    result = review(trial.log, trial.target, in_full, **options)
    policies = [result["policies"][name] for name in POLICIES]
    found = {name: [each[name] for each in policies] for name in ("value", "lift")}
    found["share"] = [entry["target_share"] for _, entry in sorted(result["shift"].items())]
    return {
        "truth": trial.truth,
        "intervals": {name: [[x[end] for end in _ENDS] for x in found[name]] for name in found},
        "decided": np.mean([each["verdict"] != "cannot_tell" for each in policies]),
        "warnings": [each["code"] for each in result["warnings"]],
        "rivals": simple_rivals(trial),
    }
