"""How much wider an interval must be when it is read day after day, or for many candidates."""

import math
from statistics import NormalDist

import numpy as np
from scipy import optimize

from bayesope.records import Interval, interval

FIRST_LOOKS = 100  # these share most of the error; each later doubling gets half of what is left
_FIRST_PART = 0.9
_OVERSHOOT = 0.583  # of a normal walk past a boundary, in steps
_NORMAL = NormalDist()


def widened(draws: np.ndarray, level: float, times: float) -> Interval:
    """Stretched, since a few thousand draws do not show the far tails."""
    found = interval(draws, level)
    if times == 1:
        return found
    ends = (found.estimate + times * (end - found.estimate) for end in (found.lower, found.upper))
    return Interval(found.estimate, *ends)


def widening(level: float, rivals: np.ndarray | None, look: int | None) -> float:
    """For gains (draw, candidate) that are read together, and for a sequential look."""
    critical = usual = _NORMAL.inv_cdf((1 + level) / 2)
    if rivals is not None:
        critical = max(_largest_of(rivals, level), usual)
    if look is not None:
        critical = sequential_critical(_NORMAL.cdf(-critical), look)
    return critical / usual


def _largest_of(gains: np.ndarray, level: float) -> float:
    """The standard errors that no candidate's error passes, given how alike the candidates are."""
    varying = gains[:, gains.std(0) > 0]
    if varying.shape[1] < 2:
        return 0.0
    values, vectors = np.linalg.eigh(np.corrcoef(varying.T))
    normal = np.random.default_rng(0).standard_normal((20_000, len(values)))
    errors = normal @ (vectors * np.sqrt(values.clip(0)) @ vectors.T)
    return float(np.quantile(errors.max(1), (1 + level) / 2))


def sequential_critical(error: float, look: int) -> float:
    """Standard errors at that look, so that the chance of ever passing them is `error` on one side.

    The boundary is flat, as Pocock's is, over the first looks and over each later doubling. Its
    chance of being crossed is Siegmund's (1985) approximation, for looks that add equal evidence.
    """
    stage = max(math.ceil(math.log2(max(look, 1) / FIRST_LOOKS)), 0)
    last = FIRST_LOOKS * 2**stage
    looks = np.geomspace(last / 2 if stage else 1, last, 200)
    spent = error * ((1 - _FIRST_PART) / 2**stage if stage else _FIRST_PART)

    def crossing(critical: float) -> float:
        density = np.exp(-_OVERSHOOT * critical / np.sqrt(looks))
        later = critical * _NORMAL.pdf(critical) / 2 * np.trapezoid(density, np.log(looks))
        return float(_NORMAL.cdf(-critical) + later - spent)

    return float(optimize.brentq(crossing, 0, 40))
