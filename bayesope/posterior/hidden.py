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
from bayesope.posterior.draws import ShiftDraws

_EVENLY = 0.12  # the part of hidden error that ignores the confusions seen
_STEP = 1.7  # the dependence rate is fitted as a power law from this factor below to this above
_CELLS_FOR_RATE = 3_000


@dataclass(frozen=True)
class HiddenError:
    """Each array is (cell, intent)."""

    believed: np.ndarray  # the independent model's probability, before any audit of the cell
    less_dependent: np.ndarray  # odds added by dependence, at the given rate over `_STEP`
    more_dependent: np.ndarray  # and at the rate times `_STEP`
    shared: np.ndarray  # odds added for each unit of shared error


def power_law(less: np.ndarray, more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Odds at the given rate, and the exponent with which they follow the rate."""
    exponent = np.log((more + 1e-12) / (less + 1e-12)) / (2 * np.log(_STEP))
    return np.sqrt(less * more), np.clip(exponent, 0.3, 2.0)


def hidden_error(cells: CellStatistics, shift: ShiftDraws, dependence_rate: float) -> HiddenError:
    """`dependence_rate` is the share of logged rows that dependence moves to another intent."""
    share = shift.source_share.mean((0, 1)) + 1e-12
    confusion = shift.mean_confusion
    likelihood = log_likelihood(cells.outputs, confusion)
    believed = special.softmax(np.log(share) + likelihood, axis=1)
    smooth = log_likelihood(cells.outputs, _smoothed(confusion, share))
    ran = np.maximum((cells.outputs != NOT_RUN).sum(1, keepdims=True), 1)

    def added(power: float, rows: np.ndarray | slice) -> np.ndarray:
        own = np.minimum(power * len(cells.mappers) / ran[rows], 1)
        logs = np.log(share) + own * (own * likelihood[rows] + (1 - own) * smooth[rows])
        best = believed[rows].argmax(1, keepdims=True)
        odds = np.exp(np.minimum(logs - np.take_along_axis(logs, best, 1), 5))
        return np.asarray(
            np.maximum(odds * believed[rows].max(1, keepdims=True) - believed[rows], 0)
        )

    # Evenly spaced logged rows stand for the log.
    cumulative = np.cumsum(cells.source_count)
    spaced = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], _CELLS_FOR_RATE + 2)[1:-1])
    sample, weight = np.unique(spaced, return_counts=True)

    def odds_at(rate: float) -> np.ndarray:
        low, high = 0.02, 1.0
        for _ in range(14):
            power = (low + high) / 2
            odds = added(power, sample).sum(1)
            too_much = np.average(odds, weights=weight) > rate
            low, high = (power, high) if too_much else (low, power)
        return added((low + high) / 2, slice(None))

    return HiddenError(
        believed=believed,
        less_dependent=odds_at(dependence_rate / _STEP),
        more_dependent=odds_at(dependence_rate * _STEP),
        shared=(believed / share) @ _mistaken_for(confusion, share).T,
    )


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
    return np.asarray((1 - _EVENLY) * seen / (seen.sum() + 1e-30) + _EVENLY * even / even.sum())
