"""Small tables with a known truth, and short fits."""

import numpy as np

from bayesope.frequentist.spectral import estimate_spectral
from bayesope.options.model import SamplerSettings
from bayesope.sampling.convergence import per_quantity
from bayesope.shift.independent_sampling import sample_independent
from bayesope.statistics import ABSTAINED, NOT_RUN
from experiments.shift.tables import (
    cells_of,
    draw_independent,
    even_confusion,
    independent_cells,
    unaudited,
)

SOURCE, TARGET = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
CONFUSION = even_confusion(3, [0.85, 0.8, 0.75])
SHORT = SamplerSettings(num_warmup=45, num_samples=100, thinning=1, retries=0)


def plain_cells(seed=0, rows=5000, source=SOURCE, target=TARGET, confusion=CONFUSION):
    rng = np.random.default_rng(seed)
    return independent_cells(rng, confusion, np.array(source), np.array(target), rows)


def short_fit(cells, seed=0, **given):
    return sample_independent(cells, estimate_spectral(cells), settings=SHORT, seed=seed, **given)


def awkward_cells(rng, rows=1500):
    """Abstention, a coarse mapper, a mapper that was not run, audits and a labelled table."""
    confusion = np.zeros((3, 3, 6))
    confusion[0, :, :3] = CONFUSION[0]
    confusion[1, :, :4] = np.c_[0.9 * CONFUSION[1], np.full(3, 0.1)]
    confusion[2, :, 4:] = [[0.9, 0.1], [0.8, 0.2], [0.1, 0.9]]

    def table(share):
        outputs, intent, count = draw_independent(rng, confusion, share, rows // 4)
        outputs[:, 1] = NOT_RUN
        return [
            unaudited(draw_independent(rng, confusion, share, rows)),
            unaudited((outputs, intent, count)),
            draw_independent(rng, confusion, share, rows // 30),
        ]

    labelled = draw_independent(rng, confusion, np.array([0.05, 0.9, 0.05]), rows // 10)
    return cells_of(3, table(SOURCE), table(TARGET), [labelled], (ABSTAINED, "money", "other"))


def psi_of(draws):
    return draws.target_share / draws.source_share


def standard_errors_off(draws, truth):
    return np.abs(draws.mean((0, 1)) - truth) / draws.std((0, 1))


def monte_carlo_error(draws):
    """Of the mean of draws (chain, draw, quantity)."""
    return draws.std((0, 1)) / np.sqrt(per_quantity(draws)[1])
