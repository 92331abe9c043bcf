"""Which intents each cell's rows may belong to, and which mappers would then be wrong."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesope.data.cells import NOT_RUN, CellStatistics
from bayesope.posterior.arrays import TINY, summing
from bayesope.posterior.sampling.draws import ShiftDraws, mean_in_target, right_labels

# An entry is dropped when it is a small part of both its cell and its intent.
# What is dropped biases the value, so that part shrinks as the rows grow: to about half a row.
_LEAST_OF_CELL, _LEAST_OF_INTENT, _LEAST_ROWS = 0.05, (1e-5, 3e-4), 0.5
_DRAWS_FOR_VARIANCE = 50


@dataclass(frozen=True)
class Attribution:
    """The plausible (cell, intent) pairs, called entries."""

    cell: np.ndarray  # (entry,)
    intent: np.ndarray  # (entry,)
    probability: np.ndarray  # (entry,) posterior mean of P(intent | cell) in the log
    variance: np.ndarray  # (entry,) and its posterior variance
    doubt: np.ndarray  # (entry,) from 0 to 1: how far these rows are only conjectured
    wrong: np.ndarray  # (entry, mapper) 1 or 0; the mapper's error rate where it was not run
    silent: np.ndarray  # (entry,) every mapper abstained, and the model takes that as a kind of row
    by_cell: sparse.csr_array  # (cell, entry) adds entries up
    by_intent: sparse.csr_array  # (intent, entry)

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """Values of the entries as (intent, cell)."""
        shape = (self.by_intent.shape[0], self.by_cell.shape[0])
        return sparse.csr_array((values, (self.intent, self.cell)), shape=shape)

    def normalised(self, values: np.ndarray) -> np.ndarray:
        """Values (entry, ...) scaled to sum to 1 in each cell."""
        return values / (self.by_cell @ values + TINY)[self.cell]


def attribute(cells: CellStatistics, shift: ShiftDraws) -> Attribution:
    in_log, in_target = shift.mean_intent_given_cell, mean_in_target(shift)
    rows = cells.source_count[:, None] * in_log + cells.target_count[:, None] * in_target
    of_intent = np.clip(_LEAST_ROWS, *np.outer(_LEAST_OF_INTENT, rows.sum(0)))
    least = np.minimum(_LEAST_OF_CELL * rows.sum(1, keepdims=True), of_intent)
    cell, intent = np.nonzero(
        ((rows >= least) & (rows > 0)) | (rows == rows.max(1, keepdims=True)) & (in_log > 0)
    )
    probability = in_log[cell, intent]
    draws = np.arange(np.prod(shift.source_share.shape[:2]))
    outputs = cells.outputs[cell]
    expected = right_labels(shift.mean_confusion)
    accuracy = np.take_along_axis(shift.mean_confusion, expected[..., None], -1)[..., 0]
    probability = probability / np.bincount(cell, probability)[cell]
    spaced = draws[:: len(draws) // _DRAWS_FOR_VARIANCE + 1]
    variance = shift.intent_given_cell(spaced, cell, intent).var(0)
    return Attribution(
        cell=cell,
        intent=intent,
        probability=probability,
        variance=variance,
        doubt=np.minimum(np.sqrt(variance) / probability, 1),
        wrong=np.where(outputs == NOT_RUN, 1 - accuracy.T[intent], outputs != expected.T[intent]),
        silent=shift.drift.silent[cell] if shift.drift else np.zeros(len(cell), bool),
        by_cell=summing(cell, len(in_log)),
        by_intent=summing(intent, len(cells.intents)),
    )
