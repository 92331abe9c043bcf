"""Review through the public interface, which the last release shares, and score the intervals."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import bayesope
from bayesope.records import Interval
from bayesope.sampling.convergence import Convergence

# Its Monte Carlo error is a twentieth of an interval's width.
ONE_CHAIN = bayesope.SamplerSettings(num_chains=1, num_samples=500, thinning=1, retries=0)


def holds(interval: Interval, truth: float) -> bool:
    return bool(interval.lower <= truth <= interval.upper)


def width(interval: Interval) -> float:
    return interval.upper - interval.lower


def ends(intervals: Iterable[Mapping[str, float]]) -> np.ndarray:
    """(interval, 3): lower, estimate and upper."""
    return np.array([[each[end] for end in ("lower", "estimate", "upper")] for each in intervals])


def intervals_of(result: Mapping[str, Any], policies: Iterable[str]) -> dict[str, np.ndarray]:
    """The `ends` of those candidates' values and lifts, and of the target's shares by name."""
    found = {x: ends(result["policies"][name][x] for name in policies) for x in ("value", "lift")}
    return found | {"share": ends(x["target_share"] for _, x in sorted(result["shift"].items()))}


def review(log: pd.DataFrame, target: pd.DataFrame, in_full: bool = False, **options: Any) -> Any:
    """One short chain never passes for converged, which must not hold its verdicts back."""
    with nullcontext() if in_full else mock.patch.object(Convergence, "ok", True):
        settings = None if in_full else ONE_CHAIN
        return bayesope.evaluate(log, target, settings=settings, **options).to_dict()
