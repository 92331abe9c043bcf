"""Traffic of no known intent, which shows as disagreement that no mix of the known ones explains.

If mappers agree on a share `expected` of known traffic and on `seen` of the target, then at least
1 - seen / expected of the target is strange. It is more as far as they also agree on strange rows.
"""

import numpy as np
from scipy import special

from bayesope.arrays import TINY
from bayesope.shift.agreement import always_run
from bayesope.shift.dependent_model import PRIOR_ROWS
from bayesope.shift.draws import Strange, right_labels
from bayesope.shift.patterns import Pooling
from bayesope.statistics import NOT_AUDITED, CellStatistics

_SURELY = 0.05  # the quantile that counts as "at least"


def find_strange(
    cells: CellStatistics,
    pooling: Pooling,
    confusion: np.ndarray,
    in_log: np.ndarray,
    usual: np.ndarray,
    mix: np.ndarray,
    least_excess: float,
    rng: np.random.Generator,
) -> Strange | None:
    """`in_log` is P(intent | cell), `usual` masks the cells that a shift should explain, and `mix`
    (chain, draw, intent) is in proportion to the shares that explain them best."""
    shape, mix = mix.shape[:2], np.concatenate(mix)
    agreed = _agreement(cells, confusion)
    logged, today = in_log * (cells.source_count * usual)[:, None], cells.target_count * usual
    mix = mix / mix.sum(1, keepdims=True)
    rates = _rate(agreed @ logged, logged.sum(0), len(mix), rng)
    expected = np.einsum("dki,di->dk", rates, mix)
    seen = _rate(agreed @ today, today.sum(), len(mix), rng)
    excess = np.quantile(special.logit(expected) - special.logit(seen), _SURELY, axis=0)
    shown = len(always_run(cells)) > 1 and excess.min() > least_excess
    expected, seen = expected[:, 0], seen[:, 0]
    floor = shown * (1 - seen / expected).clip(0)
    # How often they agree on strange rows is uniform, over all that the target allows.
    share = floor / (1 - rng.random(len(mix)) * (1 - floor))
    least = float(np.quantile(floor, _SURELY))
    surplus = today - logged @ (mix.mean(0) / (logged.sum(0) + TINY)) * today.sum() * (1 - least)
    if (cells.target_count @ (cells.audited != NOT_AUDITED)) or cells.strange_count is not None:
        parts = np.array([seen, 1 - seen])
        within = 1 - (1 - share) * np.array([expected, 1 - expected]) / parts
        share = _after_labels(cells, pooling, agreed[0], shown * within.clip(0, 1), rng)
        least = float(np.quantile(share, _SURELY))
    if cells.strange_count is not None and cells.strange_count[1].any():
        surplus = cells.strange_count[1]
    if not share.any():
        return None
    by_intent = np.bincount(pooling.patterns.intent[pooling.pattern, 0], surplus)
    taken = [at for at in np.argsort(-by_intent)[:3] if by_intent[at] > by_intent.max() / 2]
    names = tuple(cells.intents[at] for at in taken)
    return Strange(share.reshape(shape), least, names, (expected.mean(), seen.mean()))


def _agreement(cells: CellStatistics, confusion: np.ndarray) -> np.ndarray:
    """(kind, cell): whether all mappers name one intent; then all but each, if two are left.

    Strange rows divide every set of mappers, unlike one mapper that got worse.
    """
    mappers = always_run(cells)
    names = [cells.outputs[:, [at]] == right_labels(confusion)[at] for at in mappers]
    votes = np.sum(names, axis=0, dtype=np.int8)
    others = [(votes - each).max(1) == len(names) - 1 for each in names if len(names) > 2]
    return np.array([votes.max(1) == len(names), *others])


def _rate(hits: np.ndarray, rows: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    shapes = hits + PRIOR_ROWS, np.maximum(rows - hits, 0) + PRIOR_ROWS
    return rng.beta(*shapes, (draws, *hits.shape)).clip(1e-12, 1 - 1e-12)


def _after_labels(
    cells: CellStatistics,
    pooling: Pooling,
    agreed: np.ndarray,
    within: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(draw,) the target's strange share beyond the log's.

    `within` (2, draw) is the strange part of the agreed rows and of the others, and is worth one
    label in each. Labels are a fair sample of their pattern.
    """
    strange = np.zeros((2, len(agreed))) if cells.strange_count is None else cells.strange_count
    shares = []
    for rows, none, prior in zip(
        (cells.source_count, cells.target_count), strange, (0 * within, within), strict=True
    ):
        labelled = rows * (cells.audited != NOT_AUDITED) + none
        totals = [np.bincount(pooling.pattern, each) for each in (rows, labelled)]
        weight, share = (totals[0] / (totals[1] + TINY))[pooling.pattern], np.zeros(within.shape[1])
        for kind, part in zip((agreed, ~agreed), prior, strict=True):
            mass, squares = (labelled * kind) @ weight, (labelled * kind) @ weight**2
            hits, worth = np.array([(none * kind) @ weight, mass]) * mass / (squares + TINY)
            if worth:
                shapes = hits + part, np.maximum(worth - hits, 0) + 1 - part
                part = rng.beta(shapes[0] + TINY, shapes[1] + TINY) * (shapes[0] > 0)
            share += part * (rows @ kind) / rows.sum()
        shares.append(share)
    return np.asarray((shares[1] - shares[0]).clip(0))
