import numpy as np
import pytest

from bayesope.posterior.independent.sampler import sample_shift
from tests.sampler.worlds import awkward_cells


@pytest.fixture(scope="session")
def awkward():
    """Cells of every kind, and their fit with the default settings."""
    cells = awkward_cells(np.random.default_rng(0))
    return cells, sample_shift(cells, None)
