"""Review one log of the study through the public interface, which the last release shares."""

from pathlib import Path
from typing import Any

import numpy as np

import bayesope
from experiments.calibration.design import POLICIES, Case
from experiments.calibration.rivals import simple_rivals
from experiments.reviewing import intervals_of, review


def measure(data: Path, priors: dict[str, float], in_full: bool, **case: Any) -> dict[str, Any]:
    trial = Case(**case).draw(data)
    options = trial.options | {"priors": bayesope.Priors(**priors)}
    result = review(trial.log, trial.target, in_full, **options)
    policies = [result["policies"][name] for name in POLICIES]
    return {
        "truth": trial.truth,
        "intervals": intervals_of(result, POLICIES),
        "decided": np.mean([each["verdict"] != "cannot_tell" for each in policies]),
        "warnings": [each["code"] for each in result["warnings"]],
        "rivals": simple_rivals(trial),
    }
