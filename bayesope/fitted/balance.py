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


def find_tilt(batches: Callable[[], Iterable[Moments]], candidates: int, rows: float) -> np.ndarray:
    """The last moments are the candidates'. Their weights are brought down to their means, but
    never up: a shortfall may be traffic that the log did not explore, which must stay in view."""
    totals = [(b.mass.sum(), (b.mass * (1 + b.odds)) @ b.logged**2) for b in batches()]
    mass = sum(each for each, _ in totals)
    scale = np.sqrt(sum(each for _, each in totals) / mass) + 1e-9

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        tilt, value, slope = scaled / scale, 0.0, np.zeros(len(scale))
        for batch in batches():
            odds, gap = batch.mass * batch.tilted(tilt), batch.mass @ (batch.logged - batch.summed)
            value, slope = value + odds.sum() + gap @ tilt, slope + odds @ batch.logged + gap
        ridge = 0.1 / rows  # keeps the tilt finite where the equations have no solution
        return value / mass + ridge * scaled @ scaled / 2, slope / scale / mass + ridge * scaled

    bounds = [(None, None)] * (len(scale) - candidates) + [(None, 0.0)] * candidates
    settings = {"ftol": 1e-13, "gtol": 1e-7, "maxiter": 200}
    found = minimize(loss, 0 * scale, jac=True, bounds=bounds, method="L-BFGS-B", options=settings)
    return np.asarray(found.x / scale)
