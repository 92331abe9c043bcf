"""Cells from numbered labels, and the baselines' ways to weight each cell for the shift."""

import numpy as np

from bayesope.cells.sums import group_codes
from bayesope.frequentist.arguments import Array, documented, numbers
from bayesope.frequentist.spectral import SpectralFit, choose_mappers
from bayesope.problems import InputError
from bayesope.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN, CellStatistics

_FACTOR = "(cell,) factors, for `shift` at each row's cell. NaN where the method has no answer."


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


@documented("The cells, and the (row,) cell of each source row.")
def tabulate(
    source_outputs: Array,
    target_outputs: Array,
    num_intents: int,
    *,
    source_intents: Array = None,
    target_intents: Array = None,
) -> tuple[CellStatistics, np.ndarray]:
    """Count the rows of two tables in each cell: a combination of outputs and audited intent.

    source_outputs: (row, mapper) labels in the log: an intent from 0, `num_intents` where the
        mapper abstained, or -1 where it was not run.
    target_outputs: The same in the target.
    num_intents: How many intents there are.
    source_intents: (row,) audited intents in the log, with -1 where there was no audit.
    target_intents: The same in the target.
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


@documented(_FACTOR)
def plug_in_factor(cells: CellStatistics, fit: SpectralFit) -> np.ndarray:
    """The paper's Procedure 1: psi of the label that mapper c gave, and 1 where it named none."""
    if fit.route == "none":
        return np.full(len(cells.audited), np.nan)
    if not cells.mappers:
        raise InputError("The plug-in factor needs a mapper, and these cells have none.")
    label = cells.outputs[:, (choose_mappers(cells) or [0])[-1]]
    named = (label != NOT_RUN) & (label < len(cells.intents))
    return np.where(named, fit.psi[np.where(named, label, 0)], 1.0)


def vote(cells: CellStatistics) -> np.ndarray:
    """(cell,) the intent that most mappers named, or the number of intents where none did.

    A tie goes to the mapper that agrees most with the others.
    """
    intents = len(cells.intents)
    best = choose_mappers(cells)[::-1]
    outputs = cells.outputs[:, best + [m for m in range(len(cells.mappers)) if m not in best]]
    winner, most = np.full(len(outputs), intents), np.zeros(len(outputs), int)
    for label in outputs.T:
        votes = (outputs == label[:, None]).sum(1) * ((label != NOT_RUN) & (label < intents))
        winner, most = np.where(votes > most, label, winner), np.maximum(votes, most)
    return winner


def _stratified(cells: CellStatistics, stratum: np.ndarray) -> np.ndarray:
    """Target share over source share of each cell's stratum, among strata that the log holds."""
    if not cells.target_count.any():
        return np.ones(len(stratum))
    source = np.bincount(stratum, cells.source_count)
    target = np.bincount(stratum, cells.target_count) * (source > 0)
    if not target.any():
        return np.full(len(stratum), np.nan)
    ratio = np.divide(target, source, out=np.zeros(len(source)), where=source > 0)
    return ratio[stratum] * source.sum() / target.sum()


@documented(_FACTOR)
def vote_factor(cells: CellStatistics) -> np.ndarray:
    """Target share over source share of the mappers' majority vote, if the tables share any."""
    return _stratified(cells, vote(cells))


@documented(_FACTOR)
def cell_factor(cells: CellStatistics) -> np.ndarray:
    """Target share over source share of the mappers' outputs, among those that the log saw."""
    _, stratum = group_codes(list(cells.outputs.T), len(cells.audited))
    return _stratified(cells, stratum)


def _black_box_rows(cells: CellStatistics) -> np.ndarray:
    """(table, intent) in the log and the target. NaN where the audits leave them unknown."""
    intents, votes = len(cells.intents), vote(cells)
    known = cells.audited != NOT_AUDITED
    rows = cells.source_count + cells.target_count + cells.labelled_count
    confusion = np.zeros((intents + 1, intents))
    np.add.at(confusion, (votes[known], cells.audited[known]), rows[known])
    if np.linalg.matrix_rank(confusion) < intents or not cells.target_count.any():
        return np.full((2, intents), np.nan)
    voted = [np.bincount(votes, n, intents + 1) for n in (cells.source_count, cells.target_count)]
    return np.linalg.lstsq(confusion / confusion.sum(0), np.stack(voted, 1))[0].T


def allows_black_box(cells: CellStatistics) -> bool:
    return bool((_black_box_rows(cells)[0] > 0).all())


@documented("(intent,) psi, the target share over the source share.")
def black_box_psi(cells: CellStatistics) -> np.ndarray:
    """Black-box shift estimation (Lipton, Wang and Smola, 2018).

    The black box is the mappers' vote. Its confusion matrix comes from all rows whose intent is
    known, so audits must be random within each intent. Negative shares are set to 0.
    """
    source, target = _black_box_rows(cells)
    if np.isnan(source).any():
        raise InputError(
            "Black-box shift estimation needs a target, and audited rows of every intent on which "
            "the mappers' vote tells the intents apart. Audit more rows, or add a labelled table."
        )
    if (source <= 0).any():
        raise InputError(
            f"Black-box shift estimation finds no {cells.intents[source.argmin()]!r} in the log. "
            "Audit more rows of that intent."
        )
    target = np.maximum(target, 0)
    return target / target.sum() / (source / source.sum())


@documented(_FACTOR)
def black_box_factor(cells: CellStatistics) -> np.ndarray:
    """`black_box_psi` of the audited intent where there is one, else of the vote."""
    psi = np.append(black_box_psi(cells), 1.0)
    return psi[np.where(cells.audited != NOT_AUDITED, cells.audited, vote(cells))]
