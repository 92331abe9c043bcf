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
from bayesope.posterior.independent.start import Estimate
from bayesope.posterior.priors import Priors
from bayesope.posterior.sampling.draws import right_labels


@dataclass(frozen=True)
class HiddenError:
    """Each array is (cell, intent)."""

    believed: np.ndarray  # the independent model's probability, before any audit of the cell
    dependent: np.ndarray  # odds added for each unit of dependence; 0 where the mappers agree
    shared: np.ndarray  # odds added for each unit of shared error
    anywhere: np.ndarray  # (intent,) and for each unit of its floor

    def odds(self, dependence: float, shared: float, floor: float) -> np.ndarray:
        hidden = dependence * self.dependent + shared * self.shared + floor * self.anywhere
        return self.believed + hidden


def hidden_error(cells: CellStatistics, mode: Estimate, priors: Priors) -> HiddenError:
    """One unit adds odds of 1 on average: to the disputed logged rows, or to all of them."""
    share, confusion = mode.source_share, mode.confusion
    likelihood = log_likelihood(cells.outputs, confusion)
    believed = special.softmax(np.log(share) + likelihood, axis=1)
    best = believed.argmax(1)
    leaks = _mistaken_for(confusion, share, priors.evenly)

    right = right_labels(confusion)
    # Abstentions and stray labels are no intent's right label, so they dispute nothing.
    answered = np.column_stack(list(map(np.isin, cells.outputs.T, right)))
    power = priors.worth / np.maximum(answered.sum(1, keepdims=True), 2)
    smoothed = log_likelihood(cells.outputs, _smoothed(confusion, share, leaks, priors.evenly))
    tempered = special.softmax(np.log(share) + power * smoothed, axis=1)
    dependent = tempered * (best[:, None] != np.arange(len(share)))
    wrong = (cells.outputs != right.T[best]) & (cells.outputs != NOT_RUN)
    rows = (cells.source_count + 1e-9) * (wrong & answered).any(1)
    dependent *= wrong.any(1, keepdims=True) * rows.sum() / (rows @ dependent.sum(1) + TINY)
    return HiddenError(believed, dependent, (believed / share) @ leaks.T, share)


def log_likelihood(outputs: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    total = np.zeros((len(outputs), confusion.shape[1]))
    for matrix, given in zip(confusion, outputs.T, strict=True):
        ran = given != NOT_RUN
        total[ran] += np.log(matrix.T + 1e-12)[given[ran]]
    return total


def _smoothed(
    confusion: np.ndarray, share: np.ndarray, leaks: np.ndarray, part: float
) -> np.ndarray:
    """Each mapper's errors, with a part replaced by errors that any of them might make."""
    intents = len(share)
    errors = confusion[:, :, :intents] * (1 - np.eye(intents))
    usual = (errors.sum(2) @ share)[:, None, None] * leaks / share[:, None]
    smooth = confusion.copy()
    smooth[:, :, :intents] += part * (usual - errors)
    return smooth


def _mistaken_for(confusion: np.ndarray, share: np.ndarray, evenly: float) -> np.ndarray:
    """(intent, label): shares of all misplaced rows. Confusions run both ways."""
    intents = len(share)
    seen = confusion[:, :, :intents].mean(0)
    other = share[:, None] * (1 - np.eye(intents))
    seen = other * (seen + seen.T)
    return np.asarray((1 - evenly) * seen / (seen.sum() + TINY) + evenly * other / other.sum())
