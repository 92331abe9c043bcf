"""The sampling noise of the cells' sums: by row, or by bucket of units when rows repeat.

A row's *score* under a policy is a linear function of its terms. An intent's sum weighs each
cell's total score by a loading. Everything that needs the noise of such a sum asks here.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesope.data.cells import WEIGHT, RewardSums, UnitSums

_BLOCK = 4_000_000  # numbers in one (cell, policy, draw) block


@dataclass(frozen=True)
class Score:
    """A row scores `slope . terms + constant`."""

    slope: np.ndarray  # (cell, policy, term)
    constant: np.ndarray  # (cell, policy)

    @classmethod
    def of(
        cls,
        sums: RewardSums,
        slopes: dict[int, np.ndarray | float],
        constant: np.ndarray | float = 0.0,
    ) -> "Score":
        slope = np.zeros(sums.totals.shape)
        for term, value in slopes.items():
            if term < slope.shape[-1]:
                slope[..., term] = value
        return cls(slope, np.broadcast_to(constant, slope.shape[:2]))

    def total(self, totals: np.ndarray, cell: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(cell, policy), from totals whose rows belong to the given cells."""
        return (self.slope[cell] * totals).sum(-1) + self.constant[cell] * totals[:, :1, WEIGHT]


def squares(sums: RewardSums, score: Score) -> np.ndarray:
    """(cell, policy): the sum of the rows' squared scores."""
    policies = np.arange(sums.totals.shape[1])
    return np.maximum(_products(sums, score, slice(None), policies, policies), 0)


def variance(sums: RewardSums, score: Score, loading: sparse.csr_array) -> np.ndarray:
    """(intent, policy): the variance of `loading @ score.total`."""
    if sums.units is None:
        return np.asarray(loading.power(2) @ squares(sums, score))
    return np.asarray((_bucket_deviations(sums.units, score, loading) ** 2).sum(-1))


def draw_noise(
    sums: RewardSums, score: Score, loading: sparse.csr_array, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """(intent, policy, draw): deviations of `loading @ score.total`, joint over all three axes."""
    if sums.units is not None:
        deviations = _bucket_deviations(sums.units, score, loading)
        buckets = deviations.shape[-1]
        freedom = max(buckets - 1, 1)  # few buckets make Student's t
        tails = np.sqrt(freedom / rng.chisquare(freedom, draws))
        return np.asarray(deviations @ (rng.standard_normal((buckets, draws)) * tails))
    policies = sums.totals.shape[1]
    noise = np.zeros((loading.shape[0], policies * draws))
    by_cell = loading.tocsc()
    for cell in _blocks(np.flatnonzero(sums.rows), policies * draws):
        normal = rng.standard_normal((len(cell), policies, draws), np.float32)
        deviations = matrix_root(_covariance(sums, score, cell)).astype(np.float32) @ normal
        noise += by_cell[:, cell] @ deviations.reshape(len(cell), -1)
    return noise.reshape(-1, policies, draws)


def similarity(sums: RewardSums) -> np.ndarray:
    """(policy, policy): the cosine between the policies' weights; 1 for equal policies."""
    policies = sums.totals.shape[1]
    gram = np.zeros((1, policies, policies))
    first, second = sums.pairs.T
    gram[0, first, second] = gram[0, second, first] = sums.products[..., WEIGHT, WEIGHT].sum(0)
    gram = _completed(gram, sums.pairs)[0]
    length = np.sqrt(np.diag(gram)) + 1e-150
    cosine = gram / np.outer(length, length)
    np.fill_diagonal(cosine, 1)
    return np.asarray(np.clip(cosine, 0, 1))


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root, which gives equal policies equal noise."""
    values, vectors = np.linalg.eigh(covariance)
    values = np.where(values > 1e-12 * values[..., -1:], values, 0).clip(0)
    return np.asarray((vectors * np.sqrt(values)[..., None, :]) @ np.swapaxes(vectors, -1, -2))


def _blocks(cells: np.ndarray, numbers_per_cell: int) -> Iterator[np.ndarray]:
    step = max(_BLOCK // numbers_per_cell, 1)
    return (cells[at : at + step] for at in range(0, len(cells), step))


def _products(
    sums: RewardSums, score: Score, cell: np.ndarray | slice, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """(cell, pair): the sum over rows of one policy's score times another's."""
    place = np.zeros((sums.totals.shape[1],) * 2, int)
    place[tuple(sums.pairs.T)] = np.arange(len(sums.pairs))
    products, slope, constant = sums.products[cell], score.slope[cell], score.constant[cell]
    # The logging policy's weight is 1, so its products are the sums that a constant needs.
    plain = (products[:, place[0], WEIGHT] * slope).sum(-1)
    count = products[:, place[0, :1], WEIGHT, WEIGHT]
    both = products[:, place[first, second]]
    return np.asarray(
        np.einsum("cpi,cpij,cpj->cp", slope[:, first], both, slope[:, second])
        + constant[:, first] * (plain[:, second] + constant[:, second] * count)
        + constant[:, second] * plain[:, first]
    )


def _covariance(sums: RewardSums, score: Score, cell: np.ndarray) -> np.ndarray:
    first, second = sums.pairs.T
    covariance = np.zeros((len(cell), *(sums.totals.shape[1],) * 2))
    known = _products(sums, score, cell, first, second)
    covariance[:, first, second] = covariance[:, second, first] = known
    return _completed(covariance, sums.pairs)


def _completed(covariance: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Fill in pairs that were not summed: independent, given the policies paired with all."""
    known = np.zeros(covariance.shape[1:], bool)
    known[tuple(pairs.T)] = known[tuple(pairs.T[::-1])] = True
    if known.all():
        return covariance
    anchors = np.flatnonzero(known.all(1))
    across = covariance[:, :, anchors]
    inverse = np.linalg.pinv(across[:, anchors], rcond=1e-10, hermitian=True)
    return np.where(known, covariance, across @ inverse @ np.swapaxes(across, 1, 2))


def _bucket_deviations(units: UnitSums, score: Score, loading: sparse.csr_array) -> np.ndarray:
    """(intent, policy, bucket): each bucket's part of the sum, less the mean part."""
    buckets = int(units.bucket.max()) + 1
    shape = (loading.shape[1], buckets)
    parts = np.stack(
        [
            (loading @ sparse.csr_array((column, (units.cell, units.bucket)), shape)).toarray()
            for column in score.total(units.totals, units.cell).T
        ],
        axis=1,
    )
    return np.asarray(
        (parts - parts.mean(-1, keepdims=True)) * np.sqrt(buckets / max(buckets - 1, 1))
    )
