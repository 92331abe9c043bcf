"""The default model's first stage: the mappers' confusions, and what they say of hidden error."""

from dataclasses import dataclass, replace

import numpy as np

from bayesope.data.cells import NOT_RUN, CellStatistics
from bayesope.posterior.dependent.agreement import Agreement, measure_agreement
from bayesope.posterior.dependent.hidden import HiddenError, hidden_error
from bayesope.posterior.dependent.patterns import silent_cells
from bayesope.posterior.independent.start import Estimate, Start, refine
from bayesope.posterior.priors import Priors


@dataclass(frozen=True)
class Reading:
    """What the independent model's mode makes of the cells."""

    mode: Estimate
    agreement: Agreement
    hidden: HiddenError

    def dependence_odds(self, priors: Priors) -> float:
        """The prior's median: lower as far as the independent model's good fit rules it out."""
        return max(priors.dependence * self.agreement.dependence, 1e-3)

    def shared_odds(self, priors: Priors, given: float | None) -> float:
        """The prior's median, with the floor. `given` is the user's own, as a share of rows."""
        if given is not None:
            return float(given / (1 - given))
        gain = priors.shared_gain * self.agreement.disagreement
        return priors.shared_floor + gain * self.dependence_odds(priors) ** 2


def read_cells(
    cells: CellStatistics, spectral: Start | None, priors: Priors, rng: np.random.Generator
) -> Reading:
    """Rows on which every mapper abstained say nothing of the confusions, and take no part."""
    silent = silent_cells(cells)
    heard = replace(
        cells,
        outputs=np.where(silent[:, None], NOT_RUN, cells.outputs),
        source_count=cells.source_count * ~silent,
        target_count=cells.target_count * ~silent,
    )
    mode = refine(heard, spectral, priors)
    agreement = measure_agreement(heard, mode, priors.typical_misfit, rng)
    return Reading(mode, agreement, hidden_error(heard, mode, priors))
