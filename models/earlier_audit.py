"""Priors from an earlier audit, of which only each mapper's accuracy is left.

    bayesope evaluate log.csv target.csv --model models/earlier_audit.py

If you still have the audited rows, pass them with --labelled: they also show shared errors.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesope.posterior.likelihood import CellStatistics, observe_cells, output_log_probability

ACCURACY = (0.85, 0.85, 0.80)  # in the order of `cells.mappers`, which is sorted by name
ROWS_PER_INTENT = 40  # what the audit is still worth


def model(cells: CellStatistics) -> None:
    intents, labels = len(cells.intents), len(cells.labels)
    if len(cells.mappers) != len(ACCURACY):
        raise ValueError(f"ACCURACY needs one number for each of {cells.mappers}")
    shares = dist.Dirichlet(np.ones(intents))
    source_share = numpyro.sample("source_share", shares)
    target_share = numpyro.sample("target_share", shares)

    accuracy = np.array(ACCURACY)[:, None, None]
    audit = np.where(np.eye(intents, labels), accuracy, (1 - accuracy) / (labels - 1))
    confusion = numpyro.sample("confusion", dist.Dirichlet(ROWS_PER_INTENT * audit).to_event(2))

    independent = output_log_probability(cells, confusion).sum(0)
    observe_cells(cells, source_share, target_share, independent)
