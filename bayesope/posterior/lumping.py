"""What the sampler is given: the model's free entries, and the rows whose intent is in doubt.

Rows with one explanation only add to the Dirichlet concentrations, which is exact. Large tables
are cut further, so that the cost follows the cells observed: implausible explanations are dropped,
and in each row of a confusion matrix the rare errors are lumped into one free entry.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesope.data.cells import CellStatistics
from bayesope.posterior.explanations import (
    Entries,
    Explanations,
    explain,
    plausible_intents,
    possible_intents,
)
from bayesope.posterior.start import Estimate

_EXACT_INTENTS = 16
_EXACT_WORK = 300_000  # cells x intents x mappers
_IMPLAUSIBLE = 1e-3  # of the probability of a cell's likeliest intent
_RARE = 2.0  # expected rows
_LEAST_CONCENTRATION = 0.3


@dataclass(frozen=True)
class FreeModel:
    """An entry of the full model is `part` times the free entry that is its `owner`."""

    entries: Entries
    owner: np.ndarray  # (entry,)
    part: np.ndarray  # (entry,) 1, a fraction in a lump, or 0 for a label that a mapper lacks
    allowed: np.ndarray  # (cell, intent)
    exact: bool
    free: Entries  # its concentrations include the rows whose intent is settled
    doubtful: Explanations  # over the free entries
    mass: np.ndarray  # (free entry,) concentration plus expected doubtful rows, at the mode


def is_small(cells: CellStatistics) -> bool:
    """Whether the model is quick enough to sample with no approximation."""
    intents = len(cells.intents)
    return intents <= _EXACT_INTENTS and intents * cells.outputs.size <= _EXACT_WORK


def free_model(cells: CellStatistics, entries: Entries, mode: Estimate, exact: bool) -> FreeModel:
    allowed = possible_intents(cells)
    lumped = np.zeros(entries.size, bool)
    if not exact:
        share = mode.source_share + mode.target_share
        allowed = plausible_intents(cells, share, mode.confusion, _IMPLAUSIBLE)
        rare = (mode.mass - entries.concentration < _RARE) & (entries.concentration < 1)
        lumped = rare & (entries.simplex >= 2)
    owner = _owners(entries, lumped)
    mass = np.bincount(owner, mode.mass)
    part = mode.mass / mass[owner]
    prior = np.bincount(owner, entries.concentration)
    if not exact:
        prior = np.maximum(prior, _LEAST_CONCENTRATION)

    full = explain(cells, entries, allowed)
    explanations = replace(
        full,
        size=len(mass),
        factors=np.append(owner, len(mass))[full.factors],
        offset=np.log(np.append(part, 1)[full.factors]).sum(1),
    )
    settled = (np.bincount(full.group) == 1)[full.group]
    simplex = np.empty(len(mass), int)
    simplex[owner] = entries.simplex
    free = Entries(entries.shape, prior + explanations.counts(settled), simplex)
    doubtful = explanations.only(~settled)
    mass = free.concentration + doubtful.counts(doubtful.weigh(free.normalise(mass))[0])
    return FreeModel(entries, owner, part, allowed, exact, free, doubtful, mass)


def _owners(entries: Entries, lumped: np.ndarray) -> np.ndarray:
    """Number the free entries. A label that a mapper lacks is a part, of size 0, of another."""
    index = np.arange(entries.size)
    lacking = entries.concentration == 0
    leader = index.copy()
    for members, candidates in ((lumped, lumped & ~lacking), (lacking, ~lacking)):
        first = np.full(entries.simplex[-1] + 1, entries.size)
        np.minimum.at(first, entries.simplex[candidates], leader[candidates])
        leader[members] = first[entries.simplex[members]]
    return np.unique(leader, return_inverse=True)[1]
