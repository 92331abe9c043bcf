"""What the mappers' agreement says of errors that the independent model misses, and where.

Two kinds are added to the believed P(intent | cell), as odds:

- *Dependence.* Mappers that fail on the same rows are worth about one. The geometric mean of their
  likelihoods says so, and gives a lone dissenter its real chance.
- *Shared error.* All mappers take a row for another intent. It leaves no trace in their outputs,
  and is spread over pairs of intents as their own errors are.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

import numpy as np
from scipy import special

from bayesope.arrays import TINY, distinct_rows
from bayesope.options.priors import Priors
from bayesope.shift.draws import right_labels
from bayesope.shift.em import Estimate, Start, refine
from bayesope.shift.latent_class import Likelihood
from bayesope.statistics import ABSTAINED, NOT_RUN, CellStatistics

_UNKNOWN_DISAGREEMENT = 0.25  # assumed when no two mappers name intents on the same rows
_OWN_LABELS = 0.05  # of the rows; fewer are strays
_ROWS_FOR_MISFIT = 20_000  # a table; more would not change the answer
_REPLICATES = 3


@dataclass(frozen=True)
class Agreement:
    disagreement: float  # how often two mappers name different intents on a logged row
    bias: float  # total variation between a mapper's use of the labels and the mappers' mean use
    dependence: float  # 0 when the data rule out dependence; 1 when they show it or cannot tell


@dataclass(frozen=True)
class HiddenError:
    """Each array is (cell, intent)."""

    believed: np.ndarray  # the independent model's probability, before any audit of the cell
    dependent: np.ndarray  # odds added for each unit of dependence; 0 where the mappers agree
    shared: np.ndarray  # odds added for each unit of shared error
    votes: np.ndarray  # the share of the mappers' answers that name the intent

    def typical(self, dependence: float, shared: float) -> np.ndarray:
        """P(intent | cell) at those odds."""
        odds = self.believed + dependence * self.dependent + shared * self.shared
        return np.asarray(odds / odds.sum(1, keepdims=True))


@dataclass(frozen=True)
class MapperFit:
    """What the independent model's mode makes of the cells."""

    mode: Estimate
    agreement: Agreement
    hidden: HiddenError

    def dependence_odds(self, priors: Priors) -> float:
        """The prior's median: lower as far as the independent model's good fit rules it out."""
        shown = max(self.agreement.dependence, 1e-3)
        return float(priors.dependence * np.sqrt(self.agreement.disagreement) * shown)

    def shared_odds(self, priors: Priors, given: float | None) -> float:
        """The prior's median. `given` is the user's own, as a share of rows."""
        if given is not None:
            return float(given / (1 - given))
        gain = priors.shared_gain * self.agreement.disagreement
        return priors.shared_floor + gain * self.dependence_odds(priors) ** 2


def fit_mappers(
    cells: CellStatistics, spectral: Start | None, priors: Priors, rng: np.random.Generator
) -> MapperFit:
    """Rows on which every mapper abstained say nothing of the confusions, and take no part."""
    silent = silent_cells(cells)
    heard = replace(
        cells,
        outputs=np.where(silent[:, None], NOT_RUN, cells.outputs),
        source_count=cells.source_count * ~silent,
        target_count=cells.target_count * ~silent,
    )
    mode = refine(heard, spectral, priors)
    agreement = measure_agreement(heard, mode, priors.typical_misfit, rng)
    mapper_fit = MapperFit(mode, agreement, hidden := hidden_error(heard, mode))
    # The floor is conjecture, so it is spread by the intents' shares, and spares a rare label.
    floor = priors.shared_floor / mapper_fit.shared_odds(priors, None)
    shared = (1 - floor) * hidden.shared + floor * mode.source_share
    return replace(mapper_fit, hidden=replace(hidden, shared=shared))


def measure_agreement(
    cells: CellStatistics, mode: Estimate, typical_misfit: float, rng: np.random.Generator
) -> Agreement:
    disagreement = _disagreement(cells)
    # Two intents leave the independent model nothing to misfit, and past ten it grows no further.
    room = (min(len(cells.intents), 10) - 2) / 8
    typical = typical_misfit * room**1.5 * disagreement
    dependence = _dependence(cells, mode, typical, rng)
    return Agreement(disagreement, _bias(cells, disagreement), dependence)


def hidden_error(cells: CellStatistics, mode: Estimate) -> HiddenError:
    """One unit adds odds of 1 on average: to the disputed logged rows, or to all of them."""
    share, confusion, intents = mode.source_share, mode.confusion, len(cells.intents)
    likelihood = log_likelihood(cells.outputs, confusion)
    believed = special.softmax(np.log(share) + likelihood, axis=1)
    best, right = believed.argmax(1), right_labels(confusion)

    # Abstentions and stray labels are no intent's right label, so they dispute nothing.
    answered = np.column_stack(list(map(np.isin, cells.outputs.T, right)))
    voices = np.maximum(answered.sum(1, keepdims=True), 2)
    dependent = special.softmax(np.log(share) + likelihood / voices, axis=1)
    dependent[np.arange(len(best)), best] = 0
    wrong = (cells.outputs != right.T[best]) & (cells.outputs != NOT_RUN)
    rows = (cells.source_count + 1e-9) * (wrong & answered).any(1)
    dependent *= wrong.any(1, keepdims=True) * rows.sum() / (rows @ dependent.sum(1) + TINY)

    errors = share[:, None] * (confusion[:, :, :intents].mean(0) + 1e-9) * (1 - np.eye(intents))
    shared = (believed / share) @ errors.T / errors.sum()

    votes = 1e-6 * believed
    for given, labels in zip(cells.outputs.T, right, strict=True):
        named = (np.arange(-1, len(cells.labels))[:, None] == labels) * share  # several, if coarse
        votes += (named / (named.sum(1, keepdims=True) + TINY))[given + 1]
    return HiddenError(believed, dependent, shared, votes / votes.sum(1, keepdims=True))


def always_run(cells: CellStatistics) -> np.ndarray:
    """The mappers that saw every row of the log and the target."""
    seen = cells.source_count + cells.target_count > 0
    return np.flatnonzero((cells.outputs[seen] != NOT_RUN).all(0))


def silent_cells(cells: CellStatistics) -> np.ndarray:
    """(cell,): some mapper saw the row, and none gave an answer."""
    abstained = np.append(np.equal(cells.labels, ABSTAINED), False)[cells.outputs]
    return np.asarray(abstained.any(1) & (abstained | (cells.outputs < 0)).all(1))


def label_use(cells: CellStatistics) -> np.ndarray:
    """(mapper, intent): the share of its logged answers that name each intent.

    NaN for a mapper with a label set of its own: in place of some intents, it gives other labels
    or abstains.
    """
    intents = len(cells.intents)
    rows = np.zeros((len(cells.mappers), intents))
    for mapper, given in enumerate(cells.outputs.T):
        named = (given >= 0) & (given < intents)
        counts = np.bincount(given[named], cells.source_count[named], intents)
        own = cells.source_count @ (given >= intents)
        if counts.all() or own < _OWN_LABELS * cells.source_count.sum():
            rows[mapper] = counts
    total = rows.sum(1, keepdims=True)
    return np.divide(rows, total, out=np.full(rows.shape, np.nan), where=total > 0)


def log_likelihood(outputs: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """(cell, intent), with no output quite impossible."""
    return Likelihood(confusion + 1e-12).log(outputs)


def _disagreement(cells: CellStatistics) -> float:
    named = (cells.outputs >= 0) & (cells.outputs < len(cells.intents))
    differ = compared = 0.0
    for first, second in combinations(range(len(cells.mappers)), 2):
        rows = cells.source_count * (named[:, first] & named[:, second])
        differ += rows @ (cells.outputs[:, first] != cells.outputs[:, second])
        compared += rows.sum()
    return float((differ + 10 * _UNKNOWN_DISAGREEMENT) / (compared + 10))


def _bias(cells: CellStatistics, disagreement: float) -> float:
    use = label_use(cells)
    use = use[~np.isnan(use).any(1)]
    if len(use) < 2:
        return 0.0
    seen = np.abs(use - use.mean(0)).sum(1).mean() / 2
    variance = disagreement * (1 - 1 / len(use)) * use.mean(0) / cells.source_count.sum()
    chance = 0.4 * np.sqrt(variance).sum()
    return float(np.sqrt(max(seen**2 - chance**2, 0)))


def _dependence(
    cells: CellStatistics, mode: Estimate, typical: float, rng: np.random.Generator
) -> float:
    """An upper limit on the independent model's misfit, as a share of the `typical` one."""
    mappers = always_run(cells)
    if len(mappers) < 3 or typical <= 0:  # the model would fit any table
        return 1.0
    confusion = mode.confusion[mappers]
    likelihood = Likelihood(confusion)
    excess = variance = kept = total = 0.0
    expected = np.zeros(confusion.shape)
    for count, share in (
        (cells.source_count, mode.source_share),
        (cells.target_count, mode.target_share),
    ):
        if count.sum() < 1:
            continue
        rows = int(min(count.sum(), _ROWS_FOR_MISFIT))
        observed = _deviance(cells.outputs[:, mappers], _thin(count, rows, rng), share, likelihood)
        replicated = [
            _deviance(_simulate(share, confusion, rows, rng), np.ones(rows), share, likelihood)
            for _ in range(_REPLICATES)
        ]
        deviance, seen_cells = np.mean(replicated, axis=0)
        excess, variance = excess + observed[0] - deviance, variance + 2.5 * seen_cells
        kept, total = kept + rows, total + count.sum()
        expected += count.sum() * share[:, None] * confusion
    # The fit has absorbed one unit of deviance for each confusion entry that the rows pin down.
    excess += (expected / (expected + 1)).sum() * kept / total
    return float(np.clip((max(excess, 0) + 1.5 * np.sqrt(variance)) / (2 * kept * typical), 0, 1))


def _thin(count: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    keep, whole = rows / count.sum(), np.floor(count)
    return np.asarray(rng.binomial(whole.astype(np.int64), keep) + (count - whole) * keep)


def _simulate(
    share: np.ndarray, confusion: np.ndarray, rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Outputs (row, mapper) of independent mappers."""
    intent = rng.choice(len(share), rows, p=share / share.sum())
    labels = confusion.shape[-1]
    # Laid end to end, the intents' distribution functions need one search for all rows.
    places = [
        np.searchsorted(matrix.cumsum(), intent + rng.random(rows)) - intent * labels
        for matrix in confusion
    ]
    return np.clip(np.stack(places, 1), 0, labels - 1)


def _deviance(
    outputs: np.ndarray, count: np.ndarray, share: np.ndarray, likelihood: Likelihood
) -> tuple[float, int]:
    """Twice the log-likelihood ratio against the saturated model, and the distinct outputs."""
    first, place = distinct_rows(outputs[count > 0])
    outputs, count = outputs[count > 0][first], np.bincount(place, count[count > 0])
    joint = reduce(np.multiply, likelihood.factors(outputs), share)
    return float(2 * count @ np.log(count / (count.sum() * joint.sum(1) + 1e-300))), len(count)
