"""The linear algebra of the spectral estimator, on co-occurrence matrices of mappers' labels.

With conditionally independent mappers a and b, M_ab = C_a diag(share) C_b^T. Every route ends in
*loadings*: a (label, intent) matrix per mapper that undoes its confusion, so that the product of
two mappers' loadings at a row's labels has mean [intent = k] / source share of k.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from bayesope.statistics import NOT_RUN

BLOCK_ENTRIES = 2_000_000  # the largest (cell, intent) array held at once
_RANK_TOLERANCE = 1e-10
_MOST_POWER_STEPS = 30


class Unidentified(Exception):
    """The moments cannot give an answer; the message says why."""


@dataclass(frozen=True)
class Whitening:
    """Lemmas 3.5 and 3.6: three mappers' labels as vectors of one whitened space."""

    views: np.ndarray  # (3, label, dimension); the last is W itself
    symmetrised: np.ndarray  # (label, label) M_S = C_c diag(share) C_c^T
    condition_number: float


def blocks(cells: int, intents: int) -> Iterator[slice]:
    step = max(1, BLOCK_ENTRIES // intents)
    return (slice(start, start + step) for start in range(0, cells, step))


def co_occurrence(
    first: np.ndarray, second: np.ndarray, count: np.ndarray, labels: int
) -> np.ndarray:
    """Equations 11 and 12, over the cells that both mappers saw."""
    seen = (first != NOT_RUN) & (second != NOT_RUN)
    total = count[seen].sum()
    if total <= 0:
        raise Unidentified("the mappers were not run on the same rows")
    pairs = first[seen].astype(np.int64) * labels + second[seen]
    return np.bincount(pairs, count[seen], labels * labels).reshape(labels, labels) / total


def pair_moments(outputs: np.ndarray, count: np.ndarray, labels: int) -> list[np.ndarray]:
    """M_ab, M_ac and M_bc of three mappers."""
    return [co_occurrence(a, b, count, labels) for a, b in combinations(outputs.T, 2)]


def label_totals(output: np.ndarray, count: np.ndarray, labels: int) -> sparse.csc_array:
    """(label, cell): multiplies a (cell, intent) array into its totals by one mapper's label."""
    entries = (count * (output != NOT_RUN), np.maximum(output, 0), np.arange(len(output) + 1))
    return sparse.csc_array(entries, shape=(labels, len(output)))


def _inverse_root(marginal: np.ndarray) -> np.ndarray:
    return np.divide(1, np.sqrt(np.abs(marginal)), out=np.zeros(len(marginal)), where=marginal > 0)


def _half_inverses(moment: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Left and right with left^T M right = I, on at most `rank` directions, and M's conditioning.

    Scaling by the marginals first keeps a rare intent from ranking below a common label's noise.
    """
    rows, columns = _inverse_root(moment.sum(1)), _inverse_root(moment.sum(0))
    left, singular, right = np.linalg.svd(rows[:, None] * moment * columns)
    kept = min(rank, int((singular > _RANK_TOLERANCE).sum()))
    root = np.sqrt(singular[:kept])
    plain = np.linalg.svd(moment, compute_uv=False)
    return (
        rows[:, None] * left[:, :kept] / root,
        columns[:, None] * right[:kept].T / root,
        float(plain[0] / plain[kept - 1]),
    )


def _pseudo_inverse(moment: np.ndarray, rank: int) -> np.ndarray:
    left, right, _ = _half_inverses(moment, rank)
    return right @ left.T


def symmetrise(moments: list[np.ndarray], intents: int) -> np.ndarray:
    """Lemma 3.5: M_cb pinv(M_ab) M_ac, averaged with its transpose against sampling noise."""
    ab, ac, bc = moments
    product = bc.T @ _pseudo_inverse(ab, intents) @ ac
    return (product + product.T) / 2


def _check_rank(rank: int, intents: int) -> None:
    if rank < intents:
        raise Unidentified(f"the log's moments tell only {rank} of the {intents} intents apart")


def whiten(moments: list[np.ndarray], intents: int) -> Whitening:
    ab, ac, bc = moments
    symmetrised = symmetrise(moments, intents)
    scale = _inverse_root(ac.sum(0))
    values, vectors = np.linalg.eigh(scale[:, None] * symmetrised * scale)
    values, vectors = values[-intents:], vectors[:, -intents:]
    _check_rank(int((values > _RANK_TOLERANCE).sum()), intents)
    whitener = scale[:, None] * vectors / np.sqrt(values)
    inverse = _pseudo_inverse(ab, intents)
    views = np.stack([inverse.T @ bc @ whitener, inverse @ ac @ whitener, whitener])
    plain = np.linalg.eigvalsh(symmetrised)
    return Whitening(views, symmetrised, float(plain[-1] / plain[-intents]))


def _nearest_rotation(columns: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300))
    return left @ right


def third_moment_loadings(views: np.ndarray, outputs: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Rotate the whitened space onto the intents by the tensor power method, all at once.

    The tensor is applied cell by cell and never formed. Unlike the eigenvectors of the target's
    moments, its components do not depend on the shift, so tied ratios do no harm.
    """
    labels, intents = views.shape[1:]
    parts = [
        (outputs[part], label_totals(outputs[part, 2], count[part], labels))
        for part in blocks(len(count), intents)
    ]
    rotation = _nearest_rotation(views[2, :intents].T)
    for _ in range(_MOST_POWER_STEPS):
        first, second = views[:2] @ rotation
        columns = sum(totals @ (first[seen[:, 0]] * second[seen[:, 1]]) for seen, totals in parts)
        previous, rotation = rotation, _nearest_rotation(views[2].T @ columns)
        if np.abs(rotation - previous).max() < 1e-6:
            break
    return views @ rotation


def two_mapper_loadings(
    source: np.ndarray, target: np.ndarray, intents: int
) -> tuple[np.ndarray, float]:
    """Hui and Walter (1980): the eigenvectors of M_T inv(M_S), and the conditioning of M_S."""
    left, right, condition_number = _half_inverses(source, intents)
    _check_rank(left.shape[1], intents)
    values, vectors = np.linalg.eig(left.T @ target @ right)
    if np.iscomplexobj(values) and np.abs(values.imag).max() > 0:
        raise Unidentified("two mappers need ratios that differ, and some are too close")
    if np.diff(np.sort(values.real)).min() < 1e-8:
        raise Unidentified("two mappers need ratios that differ, and some are tied")
    vectors = vectors.real
    return np.stack([left @ np.linalg.inv(vectors).T, right @ vectors]), condition_number


def pair_scores(loadings: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """(cell, intent): the mean product of loadings over the pairs of mappers that saw the cell."""
    seen = outputs != NOT_RUN
    loaded = [table[outputs[:, m]] * seen[:, m, None] for m, table in enumerate(loadings)]
    run = seen.sum(1, keepdims=True)
    products = [first * second for first, second in combinations(loaded, 2)]
    return sum(products[1:], products[0]) / np.maximum(run * (run - 1) / 2, 1)
