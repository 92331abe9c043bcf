"""How many of the next audits each kind of row deserves. No reward takes part.

The dependent model reads a pattern's labels as a random sample of its rows, so the patterns are the
strata. Each gets audits until one more would narrow a value no further than it would elsewhere.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesope.arrays import TINY, distinct_rows, summing
from bayesope.options.priors import Priors
from bayesope.shift.agreement import MapperFit, always_run
from bayesope.shift.patterns import pool_cells
from bayesope.statistics import NOT_AUDITED, CellStatistics

_PRIOR_ROWS = 0.5
_ROUNDS = 6
_WHEN_MISPLACED = 0.5  # of an intent's reward: policies tend to fail where the mappers do
_DOUBT_OF_PSI = 0.1  # so that labels are worth something where the mix has hardly moved


@dataclass(frozen=True)
class Allocation:
    stratum: np.ndarray  # (cell,)
    rows: np.ndarray  # (stratum,) that have no label yet
    audits: np.ndarray  # (stratum,) not yet whole numbers
    strange: np.ndarray | float = (
        0.0  # (stratum,) the part of its rows that a shift does not explain
    )


@dataclass(frozen=True)
class _Strata:
    of_cell: np.ndarray
    split: np.ndarray  # (stratum, intent) expected shares of its logged rows
    known: np.ndarray  # (stratum,) labelled rows that the split is worth, the prior's included
    source_rows: np.ndarray
    target_rows: np.ndarray
    apart: np.ndarray  # its share of the target says nothing of the intents


def allocate(
    cells: CellStatistics,
    mapper_fit: MapperFit,
    priors: Priors,
    rows: np.ndarray,
    audits: float,
    *,
    any_mix: bool,
) -> Allocation:
    """Share `audits` among the `rows` (cell,) of the log, for the target's mix or for any."""
    strata = _stratify(cells, mapper_fit, priors)
    free = np.bincount(strata.of_cell, rows * (cells.audited == NOT_AUDITED))
    if audits >= free.sum():
        return Allocation(strata.of_cell, free, free)
    part = strata.source_rows / strata.source_rows.sum()
    variance = part[:, None] ** 2 * strata.split * (1 - strata.split)
    # The strata are cells if no mapper ran on every row, and the dependent model does not apply.
    if any_mix or not len(always_run(cells)):
        worth = variance @ (part @ strata.split) ** -2.0  # of each intent's relative error
        return Allocation(strata.of_cell, free, _fill(worth, strata.known, free, audits))
    psi, given = (
        mapper_fit.mode.target_share / mapper_fit.mode.source_share,
        audits * free / free.sum(),
    )
    # Doubt about a split also widens the allowance for hidden drift, until labels remove it.
    spread = (strata.split * (psi - (strata.split @ psi)[:, None]) ** 2).sum(1)
    allowance = part**2 * spread + _DOUBT_OF_PSI**2 * variance.sum(1)
    for _ in range(_ROUNDS):
        worth = _worth(strata, psi, strata.known + given, priors)
        given = _fill(worth + allowance, strata.known, free, audits)
    return Allocation(strata.of_cell, free, given)


def allocate_in_target(
    cells: CellStatistics, mapper_fit: MapperFit, priors: Priors, rows: np.ndarray, audits: float
) -> Allocation:
    """Neyman's rule for the target's shares, with its disputed surplus as one more intent."""
    strata = _stratify(cells, mapper_fit, priors)
    free = np.bincount(strata.of_cell, rows)
    shifted = strata.split * mapper_fit.mode.target_share / mapper_fit.mode.source_share
    expected, seen = strata.source_rows * shifted.sum(1), strata.target_rows + _PRIOR_ROWS
    disputed = np.bincount(strata.of_cell, mapper_fit.hidden.dependent.sum(1)) > 0
    scale = (seen @ ~disputed + TINY) / (expected @ ~disputed + TINY)  # as if those were all known
    strange = disputed * (1 - scale * expected / seen).clip(0)
    split = np.c_[(1 - strange)[:, None] * shifted / shifted.sum(1, keepdims=True), strange]
    worth = (seen / seen.sum()) ** 2 * (1 - (split**2).sum(1))
    given = free if audits >= free.sum() else _fill(worth, 0 * free, free, audits)
    return Allocation(strata.of_cell, free, given, strange)


def _stratify(cells: CellStatistics, mapper_fit: MapperFit, priors: Priors) -> _Strata:
    """With the splits that the dependent model expects at its priors' medians, and then labels."""
    hidden, odds = (
        mapper_fit.hidden,
        (mapper_fit.dependence_odds(priors), mapper_fit.shared_odds(priors, None)),
    )
    typical = hidden.typical(*odds)
    misplaced = odds[0] * hidden.dependent.sum(1) + odds[1] * hidden.shared.sum(1)
    if len(always_run(cells)):
        pooling = pool_cells(cells, mapper_fit.mode.confusion, hidden, typical)
        stratum, apart = pooling.pattern, pooling.patterns.silent[pooling.patterns.real]
    else:
        stratum = distinct_rows(cells.outputs)[1]
        apart = np.zeros(stratum.max() + 1, bool)
    total = summing(stratum, len(apart)).astype(float)
    weight = cells.source_count + 1e-9
    mean = total.multiply(weight / (total @ weight)[stratum]).tocsr()
    # The variance that is left comes most from the cases in which the prior turns out to be loose.
    doubt = 3 * priors.error_spread**2  # of the firmness, the shared error and the leak
    prior_rows = priors.firmness * np.exp(-doubt) / (mean @ (misplaced / (1 + misplaced)))
    labelled = np.equal.outer(cells.audited, np.arange(len(cells.intents)))
    seen = prior_rows[:, None] * (mean @ typical)
    seen += total @ (labelled * (cells.source_count + cells.labelled_count)[:, None])
    known = seen.sum(1)
    source, target = total @ cells.source_count, total @ cells.target_count
    return _Strata(stratum, seen / known[:, None], known, source + _PRIOR_ROWS, target, apart)


def _worth(strata: _Strata, psi: np.ndarray, known: np.ndarray, priors: Priors) -> np.ndarray:
    """(stratum,) the variance of what one label adds to a value, in the model made linear.

    A value depends on a stratum's split directly, and through psi, which the target's count in
    every stratum helps to fix. Rewards are unknown, so the variances of all intents' parts in the
    value are added up: those parts are the last axis of `earned` and what follows from it.
    """
    split, rows = strata.split, strata.source_rows[:, None]
    part, ratio = rows / rows.sum(), (split @ psi)[:, None]
    excess = psi - ratio
    squares = split * excess**2
    spread = squares.sum(1, keepdims=True)
    # The error of a stratum's ratio of shares, target over log, apart from its split's.
    noise = (priors.drift / 2) ** 2 * ratio / part + ratio**2 * (priors.least_noise**2 + 1 / rows)
    noise[strata.apart] = 1 / TINY**0.5
    precision = 1 / (spread / known[:, None] + noise)

    pay = np.where(split == split.max(1, keepdims=True), 1, _WHEN_MISPLACED)
    earned, moved = split * pay, part * split * pay * excess
    # The value's covariance with each ratio given psi, and then its slope in psi given the ratios.
    covariance = part * (squares * pay - spread * earned) / known[:, None] + noise * moved / ratio
    slope = np.diag(part[:, 0] @ earned) - split.T @ (part * earned + precision * covariance)
    information = split.T @ (precision * split) + np.diag(psi**-2.0)
    gain = precision * (split @ np.linalg.solve(information, slope) + covariance)
    # A label i moves the value by excess[i] x (part x pay[i] in that intent - offset).
    offset = part * earned + gain
    second = squares * part * pay * (part * pay - 2 * offset) + spread * offset**2
    return np.asarray(np.maximum((second - moved**2).sum(1), 0))


def _fill(worth: np.ndarray, known: np.ndarray, free: np.ndarray, audits: float) -> np.ndarray:
    """The audits (stratum,) that make the sum of worth / (known + audits) least."""

    def at(level: float) -> np.ndarray:
        return np.asarray(np.clip(np.exp(level) * np.sqrt(worth + TINY) - known, 0, free))

    return at(optimize.brentq(lambda level: at(level).sum() - audits, -100, 100))
