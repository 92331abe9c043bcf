"""Tilt fitted propensities until their weights have the means that true ones would have.

For any g(context, action), the mean of g / propensity at the logged action equals the mean of g
summed over the actions. A candidate is such a g, whose sum is 1. The odds against the logged action
are multiplied by exp(tilt . g), with the tilt that meets those equations: calibrated estimation
(Tan, Biometrika 107, 2020), which is a convex problem.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

_LARGEST_LOG = 30.0


class Moments(NamedTuple):
    mass: np.ndarray  # (row,)
    odds: np.ndarray  # (row,) 1 / propensity - 1
    logged: np.ndarray  # (row, moment) g at the logged action
    summed: np.ndarray  # (row, moment) g summed over the actions that the logger takes there

    def tilted(self, tilt: np.ndarray) -> np.ndarray:
        return self.odds * np.exp(np.minimum(self.logged @ tilt, _LARGEST_LOG))


def find_tilt(
    batches: Callable[[], Iterable[Moments]], is_exact: np.ndarray, rows: float
) -> np.ndarray:
    """The last moments are the candidates'. Unless one's sum `is_exact`, its weights are brought
    down to it but never up: a shortfall may be traffic that the log did not explore."""
    totals = [(b.mass.sum(), (b.mass * (1 + b.odds)) @ b.logged**2) for b in batches()]
    mass = sum(each for each, _ in totals)
    scale = np.sqrt(sum(each for _, each in totals) / mass)
    scale[scale == 0] = np.inf  # no tilt could move that moment

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        tilt, value, slope = scaled / scale, 0.0, np.zeros(len(scale))
        for batch in batches():
            odds, gap = batch.mass * batch.tilted(tilt), batch.mass @ (batch.logged - batch.summed)
            value, slope = value + odds.sum() + gap @ tilt, slope + odds @ batch.logged + gap
        ridge = 0.1 / rows  # keeps the tilt finite where the equations have no solution
        return value / mass + ridge * scaled @ scaled / 2, slope / scale / mass + ridge * scaled

    free = [(None, None)] * (len(scale) - len(is_exact))
    limits = [*free, *((None, None if each else 0.0) for each in is_exact)]
    settings = {"ftol": 1e-13, "gtol": 1e-7, "maxiter": 200}
    start = np.zeros(len(scale))
    found = minimize(loss, start, jac=True, bounds=limits, method="L-BFGS-B", options=settings)
    return np.asarray(found.x / scale)
