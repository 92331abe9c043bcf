"""Posterior predictive tests of the model's two assumptions.

Each posterior draw *completes* the tables by giving every row an intent. If the model holds, then
within an intent the mappers' outputs are independent of each other and of the table. So every
statistic here is an *excess*: the rows on which two events coincide, less what independence
predicts. Its replicate comes from dealing the same events out at random.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from bayesope.arrays import summing
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.latent_class import LABELLED, SOURCE, TARGET
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

_DRAWS = (40, 160)  # fewest and most
_WORK = 2_000_000  # numbers in the completed tables, where the fewest draws allow
_MOST_ROWS = 5e8  # NumPy's hypergeometric limit; larger tables are scaled down
_LEAST_DRIFT = 0.01  # change in a label's rate
# Multiples of the strangers' change that may show. They gather on a few intents and labels, but
# over all intents most of them get the usual label.
_ONE_LABEL, _ALL_INTENTS = 4.0, 0.5


@dataclass(frozen=True)
class Completed:
    """Rows by table, cell and intent, in several posterior draws."""

    table: np.ndarray  # (item,)
    intent: np.ndarray  # (item,)
    outputs: np.ndarray  # (item, mapper)
    rows: np.ndarray  # (item, draw)
    confusion: np.ndarray  # (mapper, intent, label) mean rows

    @property
    def usual(self) -> np.ndarray:
        """(mapper, intent): the label that the mapper gives most. Any other is a mistake."""
        return self.confusion.argmax(2)


def complete(cells: CellStatistics, shift: ShiftDraws, rng: np.random.Generator) -> Completed:
    counts = np.stack([cells.source_count, cells.target_count, cells.labelled_count])
    counts[LABELLED] *= cells.audited != NOT_AUDITED
    counts = counts * min(1.0, _MOST_ROWS / max(counts.sum(), 1))
    intents = len(cells.intents)
    source, target = (s.reshape(-1, intents) for s in (shift.source_share, shift.target_share))
    psi = target / np.maximum(source, 1e-300)

    mean = shift.mean_intent_given_cell
    tilted = mean * np.median(psi, axis=0)
    chance = np.maximum(mean, tilted / np.maximum(tilted.sum(1, keepdims=True), 1e-300))
    cell, intent = np.nonzero(chance * np.maximum(counts.sum(0), 1)[:, None] > 1e-3)
    wanted = min(int(np.clip(_WORK // max(2 * len(cell), 1), *_DRAWS)), len(source))
    draws = np.linspace(0, len(source) - 1, wanted).astype(int)
    in_log = shift.intent_given_cell(draws, cell, intent).T

    table, pair = np.nonzero(counts[:, cell] > 0)
    weight = in_log[pair]
    weight[table == TARGET] *= psi[draws].T[intent[pair[table == TARGET]]]
    groups, group = np.unique(table * len(mean) + cell[pair], return_inverse=True)
    whole = np.floor(counts.ravel()[groups, None] + rng.random((len(groups), len(draws))))
    rows = _deal(whole.astype(np.int64), group, weight, rng)

    outputs, labels = cells.outputs[cell[pair]], len(cells.labels)
    confusion = np.zeros((len(cells.mappers), intents, labels + 1))  # the last takes NOT_RUN
    for matrix, given in zip(confusion, outputs.T, strict=True):
        np.add.at(matrix, (intent[pair], given), rows.mean(1))
    return Completed(table, intent[pair], outputs, rows, confusion[..., :-1])


def _deal(
    rows: np.ndarray, group: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Multinomial draws of each group's `rows` (group, draw) over its items, sorted by group."""
    slot = np.arange(len(group)) - np.searchsorted(group, group)
    weight_left = summing(group, len(rows)) @ weight
    dealt = np.zeros(weight.shape)
    for turn in range(slot.max(initial=-1) + 1):
        item = np.flatnonzero(slot == turn)
        chance = weight[item] / np.maximum(weight_left[group[item]], 1e-300)
        dealt[item] = taken = rng.binomial(rows[group[item]], chance.clip(0, 1))
        rows[group[item]] -= taken
        weight_left[group[item]] -= weight[item]
    return dealt


@dataclass(frozen=True)
class Excess:
    """Coincidences beyond independence; every field is (stratum, draw)."""

    observed: np.ndarray
    replicated: np.ndarray
    expected: np.ndarray  # coincidences under independence
    variance: np.ndarray


def _excess(
    both: np.ndarray, one: np.ndarray, other: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> Excess:
    size = np.maximum(rows, 1)
    expected = one * other / size
    variance = expected * (1 - one / size) * (rows - other) / np.maximum(rows - 1, 1)
    again, open_ = expected.copy(), variance > 0
    again[open_] = rng.hypergeometric(*(n[open_].astype(int) for n in (one, rows - one, other)))
    return Excess(both - expected, again - expected, expected, variance)


@dataclass(frozen=True)
class PairTest:
    """Do two mappers make mistakes together, or the same mistakes, more often than by chance?"""

    mappers: tuple[int, int]
    statistic: str  # "both_wrong" or "same_mistake"
    observed: np.ndarray  # (draw,) rows
    replicated: np.ndarray  # (draw,)
    score: float  # standard errors
    intent_score: np.ndarray  # (intent,)

    @property
    def p_value(self) -> float:
        """Two-sided."""
        return float(2 * ndtr(-abs(self.score)))


def pair_tests(completed: Completed, rng: np.random.Generator) -> list[PairTest]:
    """Tables are separate strata, so that drift does not pass for dependence."""
    mappers, intents, labels = completed.confusion.shape
    rows, outputs = completed.rows, completed.outputs
    stratum, strata = completed.table * intents + completed.intent, 3 * intents
    mistaken = outputs != completed.usual.T[completed.intent]
    tests = []
    for pair in combinations(range(mappers), 2):
        ran = (outputs[:, pair] != NOT_RUN).all(1)
        first, second = (ran & mistaken[:, mapper] for mapper in pair)
        masks = (first & second, first, second, ran)
        both, one, other, total = (summing(stratum, strata, mask) @ rows for mask in masks)
        excess = _excess(both, one, other, total, rng)
        tests.append(_pair_test(pair, "both_wrong", excess, np.arange(strata) % intents, intents))

        codes = [stratum * labels + outputs[:, mapper] for mapper in pair]
        shared = np.intersect1d(codes[0][first], codes[1][second])
        both, one, other = (
            summing(np.searchsorted(shared, code), len(shared), mask & np.isin(code, shared)) @ rows
            for code, mask in [
                (codes[0], first & (codes[0] == codes[1])),
                (codes[0], first),
                (codes[1], second),
            ]
        )
        excess = _excess(both, one, other, total[shared // labels], rng)
        tests.append(_pair_test(pair, "same_mistake", excess, shared // labels % intents, intents))
    return tests


def _pair_test(
    pair: tuple[int, int], statistic: str, excess: Excess, intent: np.ndarray, intents: int
) -> PairTest:
    """Score the posterior mean of the excess, in standard deviations of the replicates.

    The fit absorbs part of any excess. Setting single draws against their replicates would count
    that part's noise twice, and the test would have little power.
    """
    sums = np.vstack([summing(intent, intents).toarray(), np.ones(len(intent))])
    observed, variance = sums @ excess.observed, sums @ excess.variance.mean(1)
    mean = observed.mean(1)
    # Small counts are whole and skewed: discount a row, and add one to the variance.
    score = np.sign(mean) * np.maximum(np.abs(mean) - 1, 0) / np.sqrt(variance + 1)
    expected = excess.expected.sum(0)
    replicated = expected + excess.replicated.sum(0)
    return PairTest(pair, statistic, expected + observed[-1], replicated, score[-1], score[:-1])


@dataclass(frozen=True)
class DriftTest:
    """Does a mapper label an intent's rows differently in the target than in the log?"""

    mapper: int
    observed: np.ndarray  # (draw,) the largest score, beyond what dependence could explain
    replicated: np.ndarray  # (draw,)
    score: float  # of the posterior mean
    usual_rate: tuple[float, float]  # of its usual labels in log and target, on one mix of intents
    changes: list[tuple[int, int, float, float]]  # intent, label, rate in the log, in the target


def drift_tests(
    completed: Completed, strangers: np.ndarray, rng: np.random.Generator
) -> list[DriftTest]:
    """`strangers` is `impact.stranger_changes`: what they could explain does not count as drift."""
    return [
        _drift_test(completed, mapper, strangers, rng) for mapper in range(len(completed.confusion))
    ]


def _drift_test(
    completed: Completed, mapper: int, strangers: np.ndarray, rng: np.random.Generator
) -> DriftTest:
    _, intents, labels = completed.confusion.shape
    given = completed.outputs[:, mapper]
    masks = [(given != NOT_RUN) & (completed.table == table) for table in (SOURCE, TARGET)]
    codes, event = np.unique(completed.intent * labels + given.clip(0), return_inverse=True)
    intent, label = np.divmod(codes, labels)
    in_log, in_target = (summing(event, len(codes), mask) @ completed.rows for mask in masks)
    log, target = ((summing(intent, intents) @ rows)[intent] for rows in (in_log, in_target))
    excess = _excess(in_target, in_log + in_target, target, log + target, rng)
    overlap = (log * target / np.maximum(log + target, 1)).mean(1)  # excess = overlap x change
    usual = label == completed.usual[mapper, intent]

    def with_total(values: np.ndarray) -> np.ndarray:
        """Append the sum over each intent's usual label."""
        return np.concatenate([values, values[usual].sum(0, keepdims=True)])

    error = np.sqrt(with_total(excess.variance.mean(1)) + 1)[:, None]
    # More strangers lower the rate of the usual label and raise the others'.
    rise, fall = (
        _LEAST_DRIFT * with_total(overlap)
        + np.append(
            _ONE_LABEL * overlap * np.where(usual, fewer[intent], more[intent]),
            _ALL_INTENTS * (overlap * fewer[intent])[usual].sum(),
        )
        for more, fewer in (strangers, strangers[::-1])
    )

    def scored(values: np.ndarray) -> np.ndarray:
        return np.maximum(values - rise[:, None], -values - fall[:, None]) / error

    observed = with_total(excess.observed)
    score = scored(observed.mean(1, keepdims=True))[:, 0]
    rates = [
        n.mean(1) / np.maximum(m.mean(1), 1e-9) for n, m in [(in_log, log), (in_target, target)]
    ]
    before, after = (
        overlap[usual] @ rate[usual] / max(overlap[usual].sum(), 1e-9) for rate in rates
    )
    worst = [at for at in np.argsort(-score[:-1])[:3] if score[at] > 3]
    return DriftTest(
        mapper,
        scored(observed).max(0).clip(0),
        (np.abs(with_total(excess.replicated)) / error).max(0),
        max(float(score.max()), 0.0),
        (float(before), float(after)),
        [(intent[at], label[at], rates[0][at], rates[1][at]) for at in worst],
    )
