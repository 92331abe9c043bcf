"""Where the chains start: the spectral estimate, refined by EM. NumPy only."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayesope.options.priors import Priors
from bayesope.shift.latent_class import (
    Entries,
    Explanations,
    explain,
    plausible_intents,
    possible_intents,
    safe_log,
)
from bayesope.statistics import CellStatistics

_ALL_INTENTS_UP_TO = 400_000  # cells x intents x mappers; past it, EM skips implausible intents
_IMPLAUSIBLE = 1e-4  # of the probability of a cell's likeliest intent
_TOLERANCE = 2e-3  # of a step, in standard errors
_MAX_CYCLES = 300


class Start(Protocol):
    """What EM needs of a first estimate. The spectral fit is one, and so is `Estimate`."""

    @property
    def source_share(self) -> np.ndarray: ...
    @property
    def target_share(self) -> np.ndarray: ...
    @property
    def confusion(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Estimate:
    """The posterior mode in log coordinates: expected rows plus the prior's, normalised."""

    source_share: np.ndarray  # (intent,)
    target_share: np.ndarray  # (intent,); the source's when there is no target
    confusion: np.ndarray  # (mapper, intent, label)
    mass: np.ndarray  # (entry,) the same, flat and not normalised: Dirichlet concentrations
    log_density: float


def refine(
    cells: CellStatistics, start: Start | None = None, priors: Priors | None = None
) -> Estimate:
    """EM from `start`, and from the prior's mean, which amounts to a vote of the mappers.

    Of the two modes, the one in which more classes keep their names wins, then the higher.
    """
    entries = Entries.of(cells, priors or Priors())
    vote = entries.normalise(entries.concentration)
    firsts = [vote]
    if start is not None:
        flat = np.concatenate([start.source_share, start.target_share, start.confusion.ravel()])
        flat = np.nan_to_num(flat).clip(0, 1) * (entries.concentration > 0)
        firsts.insert(0, entries.normalise(flat + 0.02 * vote))  # EM never leaves a zero
    modes = [_climb(cells, entries, first) for first in firsts]
    return min(modes, key=lambda mode: (len(unnamed_classes(mode.confusion)), -mode.log_density))


def unnamed_classes(confusion: np.ndarray) -> np.ndarray:
    """The classes to which the mappers, on average, give another intent's label more often."""
    intents = confusion.shape[1]
    votes = confusion[:, :, :intents].sum(0)
    return np.flatnonzero(votes.diagonal() < votes.max(1))


def _climb(cells: CellStatistics, entries: Entries, probability: np.ndarray) -> Estimate:
    if np.prod(entries.shape[:2]) * len(cells.outputs) <= _ALL_INTENTS_UP_TO:
        explanations = explain(cells, entries, possible_intents(cells))
        mass, height = accelerated_em(entries, explanations, probability, _MAX_CYCLES)
    else:
        for cycles in (2, 10, _MAX_CYCLES // 5):
            source, target, confusion = entries.split(probability)
            allowed = plausible_intents(cells, source + target, confusion, _IMPLAUSIBLE)
            mass, height = accelerated_em(
                entries, explain(cells, entries, allowed), probability, cycles
            )
            probability = entries.normalise(mass)
    source, target, confusion = entries.split(entries.normalise(mass))
    return Estimate(source, target if cells.target_count.any() else source, confusion, mass, height)


def accelerated_em(
    entries: Entries, explanations: Explanations, probability: np.ndarray, cycles: int
) -> tuple[np.ndarray, float]:
    """Mass and log density at a mode, by SQUAREM (Varadhan and Roland, 2008) on root masses."""

    def step(root: np.ndarray) -> tuple[np.ndarray, float]:
        probability = entries.normalise(root**2)
        responsibility, likelihood = explanations.weigh(probability)
        height = likelihood + entries.concentration @ safe_log(probability)
        return np.sqrt(entries.concentration + explanations.counts(responsibility)), height

    root, height = step(np.sqrt(probability))
    longest = 4.0
    for _ in range(cycles):
        once, _ = step(root)
        twice, height = step(once)
        slope, bend = once - root, twice - 2 * once + root
        if np.abs(slope).max() < _TOLERANCE / 2:
            return twice**2, height
        length = np.clip(np.sqrt(slope @ slope / (bend @ bend + 1e-300)), 1, longest)
        leap = np.maximum(root + 2 * length * slope + length**2 * bend, twice / 4)
        landed, leap_height = step(leap)
        if leap_height >= height:
            root, longest = landed, max(longest, 4 * length)
        else:
            root, longest = twice, max(length / 4, 1)
    return root**2, height
