"""The default model's draws alone: a review also fits the independent model, for its checks."""

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.shift.agreement import read_cells
from bayesope.shift.dependent import sample_dependent
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.priors import Priors
from experiments.calibration.measure import ONE_CHAIN


def default_shift(reduction: Reduction) -> ShiftDraws:
    """One chain, with the draws that a review at seed 0 would take."""
    cells, priors, rng = reduction.cells, Priors(), np.random.default_rng([0, 1])
    reading = read_cells(cells, estimate_spectral(cells), priors, rng)
    return sample_dependent(cells, reading, priors, None, ONE_CHAIN, rng, lambda stage: None)
