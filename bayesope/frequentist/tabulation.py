"""Cell statistics from arrays of labels that are already numbered."""

import numpy as np

from bayesope.cells.statistics import ABSTAINED, NOT_AUDITED, CellStatistics
from bayesope.cells.sums import group_codes
from bayesope.frequentist.arguments import Array, numbers
from bayesope.problems import InputError


def _labels(name: str, values: Array, dimensions: int, largest: int) -> np.ndarray:
    array = numbers(name, values)
    if array.ndim != dimensions or (array % 1 != 0).any() or not np.all(array >= -1):
        shape = "(row, mapper)" if dimensions == 2 else "(row,)"
        raise InputError(f"{name} must be a {shape} array of whole numbers from -1 up.")
    if array.max(initial=0) > largest:
        raise InputError(f"{name} holds {array.max():g}, but num_intents allows only {largest}.")
    return array.astype(np.int64)


def _table(name: str, outputs: Array, intents: Array, num_intents: int) -> np.ndarray:
    outputs = _labels(f"{name}_outputs", outputs, 2, num_intents)
    if intents is None:
        intents = np.full(len(outputs), NOT_AUDITED)
    intents = _labels(f"{name}_intents", intents, 1, num_intents - 1)
    if len(intents) != len(outputs) or not len(outputs):
        raise InputError(
            f"{name}_outputs has {len(outputs)} rows and {name}_intents {len(intents)}; "
            "they must be the same rows, and at least one."
        )
    return np.column_stack([outputs, intents])


def tabulate(
    source_outputs: Array,
    target_outputs: Array,
    num_intents: int,
    *,
    source_intents: Array = None,
    target_intents: Array = None,
) -> tuple[CellStatistics, np.ndarray]:
    """The cells of two tables, and the cell of each source row.

    Outputs are (row, mapper): an intent from 0, `num_intents` where the mapper abstained, or -1
    where it was not run. Audited intents are (row,), with -1 where there was no audit.
    """
    source = _table("source", source_outputs, source_intents, num_intents)
    target = _table("target", target_outputs, target_intents, num_intents)
    if source.shape[1] != target.shape[1]:
        raise InputError("source_outputs and target_outputs must have the same mappers.")
    rows = np.concatenate([source, target])
    first, cell = group_codes(list(rows.T), len(rows))
    keys, intents = rows[first], tuple(map(str, range(num_intents)))
    cells = CellStatistics(
        intents=intents,
        mappers=tuple(map(str, range(source.shape[1] - 1))),
        labels=(*intents, ABSTAINED) if (keys == num_intents).any() else intents,
        outputs=keys[:, :-1],
        audited=keys[:, -1],
        source_count=np.bincount(cell[: len(source)], minlength=len(keys)).astype(float),
        target_count=np.bincount(cell[len(source) :], minlength=len(keys)).astype(float),
        labelled_count=np.zeros(len(keys)),
    )
    return cells, cell[: len(source)]
