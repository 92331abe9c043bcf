"""Other ways to weight a cell of the log for the shift. Each returns one factor per cell."""

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.cells.sums import group_codes
from bayesope.frequentist.spectral import SpectralFit, choose_mappers
from bayesope.problems import InputError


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


def vote_factor(cells: CellStatistics) -> np.ndarray:
    """Stratify by the mappers' majority vote. NaN if the tables share no stratum."""
    return _stratified(cells, vote(cells))


def cell_factor(cells: CellStatistics) -> np.ndarray:
    """Stratify by the mappers' outputs, with no model. NaN if the tables share no stratum.

    Target rows whose outputs the log never saw are left out.
    """
    _, stratum = group_codes(list(cells.outputs.T), len(cells.audited))
    return _stratified(cells, stratum)


def black_box_psi(cells: CellStatistics) -> np.ndarray:
    """(intent,) psi by black-box shift estimation (Lipton, Wang and Smola, 2018).

    The black box is the mappers' vote. Its confusion matrix comes from all rows whose intent is
    known, so audits must be random within each intent. Negative shares are set to 0.
    """
    intents, votes = len(cells.intents), vote(cells)
    known = cells.audited != NOT_AUDITED
    rows = cells.source_count + cells.target_count + cells.labelled_count
    confusion = np.zeros((intents + 1, intents))
    np.add.at(confusion, (votes[known], cells.audited[known]), rows[known])
    if np.linalg.matrix_rank(confusion) < intents or not cells.target_count.any():
        raise InputError(
            "Black-box shift estimation needs a target, and audited rows of every intent on which "
            "the mappers' vote tells the intents apart. Audit more rows, or add a labelled table."
        )
    voted = [np.bincount(votes, n, intents + 1) for n in (cells.source_count, cells.target_count)]
    source, target = np.linalg.lstsq(confusion / confusion.sum(0), np.stack(voted, 1))[0].T
    if (source <= 0).any():
        raise InputError(
            f"Black-box shift estimation finds no {cells.intents[source.argmin()]!r} in the log. "
            "Audit more rows of that intent."
        )
    target = np.maximum(target, 0)
    return target / target.sum() / (source / source.sum())


def black_box_factor(cells: CellStatistics) -> np.ndarray:
    """`black_box_psi` of the audited intent where there is one, else of the vote."""
    psi = np.append(black_box_psi(cells), 1.0)
    return psi[np.where(cells.audited != NOT_AUDITED, cells.audited, vote(cells))]
