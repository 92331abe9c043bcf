"""The default model's draws alone: a review also fits the independent model, for its checks."""

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.options.priors import Priors
from bayesope.shift.agreement import fit_mappers
from bayesope.shift.dependent_sampling import sample_dependent
from bayesope.shift.draws import ShiftDraws
from experiments.calibration.measure import ONE_CHAIN


def default_shift(reduction: Reduction) -> ShiftDraws:
    """One chain, with the draws that a review at seed 0 would take."""
    cells, priors, rng = reduction.cells, Priors(), np.random.default_rng([0, 1])
    reading = fit_mappers(cells, estimate_spectral(cells), priors, rng)
    return sample_dependent(cells, reading, priors, None, ONE_CHAIN, rng, lambda stage: None)
