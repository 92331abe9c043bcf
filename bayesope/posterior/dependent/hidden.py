"""Where errors that the independent model misses are likely to lie, cell by cell.

Two kinds are added to the believed P(intent | cell), as odds:

- *Dependence.* Mappers that fail on the same rows are worth fewer independent ones. Raising their
  joint likelihood to a power below 1 says so, and gives a lone dissenter its real chance.
- *Shared error.* All mappers take a row for another intent. It leaves no trace in their outputs,
  and is spread over pairs of intents as their own confusions are.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesope.data.cells import NOT_RUN, CellStatistics
from bayesope.posterior.arrays import TINY
from bayesope.posterior.sampling.draws import ShiftDraws, right_labels

_EVENLY = 0.2  # the part of hidden error that ignores the confusions seen
_SHARE_POWER = 1.2  # rare intents hide less than their confusions suggest
_WORTH = 1.2  # independent mappers that the real ones are typically worth together
_MOST_POWER = 0.7  # on the likelihood, when few mappers answered


@dataclass(frozen=True)
class HiddenError:
    """Each array is (cell, intent)."""

    believed: np.ndarray  # the independent model's probability, before any audit of the cell
    dependent: np.ndarray  # odds added for each unit of dependence; 0 where the mappers agree
    shared: np.ndarray  # odds added for each unit of shared error


def hidden_error(cells: CellStatistics, shift: ShiftDraws) -> HiddenError:
    """One unit adds odds of 1 on average: to the disputed logged rows, or to all of them."""
    share = shift.source_share.mean((0, 1)) + 1e-12
    confusion = shift.mean_confusion
    believed = special.softmax(np.log(share) + log_likelihood(cells.outputs, confusion), axis=1)
    best = believed.argmax(1, keepdims=True)

    right = right_labels(confusion)
    # Abstentions and stray labels are no intent's right label, so they dispute nothing.
    answered = np.column_stack(list(map(np.isin, cells.outputs.T, right)))
    power = np.minimum(_WORTH / np.maximum(answered.sum(1, keepdims=True), 1), _MOST_POWER)
    tempered = _SHARE_POWER * np.log(share) + power * log_likelihood(
        cells.outputs, _smoothed(confusion, share)
    )
    odds = np.exp(np.minimum(tempered - np.take_along_axis(tempered, best, 1), 1))
    dependent = np.maximum(odds * believed.max(1, keepdims=True) - believed, 0)
    wrong = (cells.outputs != right.T[best[:, 0]]) & (cells.outputs != NOT_RUN)
    rows = (cells.source_count + 1e-9) * (wrong & answered).any(1)
    dependent *= wrong.any(1, keepdims=True) * rows.sum() / (rows @ dependent.sum(1) + TINY)
    return HiddenError(believed, dependent, (believed / share) @ _mistaken_for(confusion, share).T)


def log_likelihood(outputs: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    total = np.zeros((len(outputs), confusion.shape[1]))
    for matrix, given in zip(confusion, outputs.T, strict=True):
        ran = given != NOT_RUN
        total[ran] += np.log(matrix.T + 1e-12)[given[ran]]
    return total


def _smoothed(confusion: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Each mapper's errors, with a part replaced by errors that any of them might make."""
    intents = len(share)
    leaks = _mistaken_for(confusion, share) / share[:, None]
    errors = confusion[:, :, :intents] * (1 - np.eye(intents))
    rate = errors.sum(2) @ share
    smooth = confusion.copy()
    smooth[:, :, :intents] += 0.4 * (rate[:, None, None] * leaks - errors)
    return smooth


def _mistaken_for(confusion: np.ndarray, share: np.ndarray) -> np.ndarray:
    """(intent, label): shares of all misplaced rows. Confusions mostly run both ways."""
    intents = len(share)
    other = 1 - np.eye(intents)
    seen = confusion[:, :, :intents].mean(0) * other
    seen = share[:, None] * (0.7 * seen + 0.3 * seen.T)
    even = share[:, None] * other
    return np.asarray((1 - _EVENLY) * seen / (seen.sum() + TINY) + _EVENLY * even / even.sum())
