"""What the sampler is given: the model's free entries, and the rows whose intent is in doubt.

Rows with one explanation only add to the Dirichlet concentrations, which is exact. Large tables
are cut further, so that the cost follows the cells observed: implausible explanations are dropped,
and in each row of a confusion matrix the rare errors are lumped into one free entry.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesope.problems import InputError
from bayesope.shift.em import Estimate
from bayesope.shift.latent_class import (
    Entries,
    Explanations,
    explain,
    plausible_intents,
    possible_intents,
)
from bayesope.statistics import CellStatistics

_EXACT_INTENTS = 16
_EXACT_WORK = 300_000  # cells x intents x mappers
_MOST_EXACT_PRODUCTS = 10**8  # cells x (intents x mappers)^2, for the observed information
_IMPLAUSIBLE = 1e-3  # of the probability of a cell's likeliest intent
_RARE = 2.0  # expected rows
_LEAST_CONCENTRATION = 0.3
_FAINT_ROWS, _FAINT_SHARE = 0.1, 5e-4  # held by an explanation: in rows, and of its intent's rows
_CROWD = 3.0  # rows; fewer change their intent often enough
_FEEDBACK = 1.1  # elasticity of an explanation's probability in its own rows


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
    simplex = np.empty(len(mass), int)
    simplex[owner] = entries.simplex

    full = explain(cells, entries, allowed)
    responsibility, _ = full.weigh(entries.normalise(mode.mass))
    settled = np.zeros(len(responsibility), bool)
    if not exact:
        prior = np.maximum(prior, _LEAST_CONCENTRATION)
        settled = _faint_or_self_made(full, responsibility, mode.mass)
    settled |= (np.bincount(full.group, ~settled) == 1)[full.group]
    explanations = replace(
        full,
        size=len(mass),
        factors=np.append(owner, len(mass))[full.factors],
        offset=np.log(np.append(part, 1)[full.factors]).sum(1),
    )
    free = Entries(entries.shape, prior + explanations.counts(settled * responsibility), simplex)
    mass = prior + explanations.counts(responsibility)
    rows = full.rows * (1 - np.bincount(full.group, settled * responsibility))
    doubtful = replace(explanations, rows=rows).only(~settled)
    return FreeModel(entries, owner, part, allowed, exact, free, doubtful, mass)


def is_exact(cells: CellStatistics, wanted: bool | None = None) -> bool:
    """Whether to sample with no approximation: as `wanted`, or else if that is quick."""
    intents = len(cells.intents)
    work = intents * cells.outputs.size
    if wanted is None:
        return intents <= _EXACT_INTENTS and work <= _EXACT_WORK
    if wanted and work * intents * len(cells.mappers) > _MOST_EXACT_PRODUCTS:
        raise InputError(
            f"{intents} intents in {len(cells.outputs):,} cells are too many for exact sampling, "
            "which would take gigabytes. Leave `exact` unset."
        )
    return wanted


def _faint_or_self_made(
    full: Explanations, responsibility: np.ndarray, mass: np.ndarray
) -> np.ndarray:
    """(explanation,) mask of those whose rows stay as the mode has them.

    Faint ones hold too little to matter to their intent's share. Self-made ones are most of the
    evidence for their own errors, as with one query repeated many times: such a cell supports
    whichever intent it is given, and NUTS crosses between those modes too seldom to weigh them.
    """
    cell, held = full.cell[full.group], responsibility * full.rows[full.group]
    masses = np.append(mass, np.inf)[full.factors]
    faint = held < np.minimum(_FAINT_ROWS, _FAINT_SHARE * masses[:, 0])
    pair = np.unique(cell * (full.intent.max(initial=0) + 1) + full.intent, return_inverse=True)[1]
    in_both_tables = np.bincount(pair, held)[pair]
    feedback = held / masses[:, 0] + in_both_tables * (1 / masses[:, 1:]).sum(1)
    return faint | np.isin(cell, cell[(feedback > _FEEDBACK) & (in_both_tables >= _CROWD)])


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
