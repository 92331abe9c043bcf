"""The sampling noise of the cells' sums, by row or by bucket of units, and Beta draws from it.

A row's *score* under a policy is a linear function of its terms. An intent's sum weighs each
cell's total score by a loading. Everything that needs the noise of such a sum asks here.

A normal interval fails for rare clicks and can leave the range. With 0/1 rewards, equal weights
and one intent, the Beta draws are the Jeffreys posterior. Without rows they are Beta(1/2, 1/2).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from bayesope.cells.statistics import WEIGHT, RewardSums, UnitSums
from bayesope.cells.sums import group_codes
from bayesope.sampling.arrays import TINY, summing

_BLOCK = 4_000_000  # numbers in one (cell, policy, draw) block
_MOST_JOINT = 500  # intents times policies, for a covariance of them all
_JEFFREYS = 0.5
_MOST_SHIFT = 0.25  # standard errors by which an intent may move to offset others' priors
_KNOTS = np.linspace(-4.5, 4.5, 37)  # normal scores at which quantiles are worked out

# (policy, cells) -> (intent, cell): how much each of those cells counts in each intent's sum
Loading = Callable[[int, np.ndarray], np.ndarray]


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
        slope: np.ndarray = np.zeros(sums.totals.shape)
        for term, value in slopes.items():
            if term < slope.shape[-1]:
                slope[..., term] = value
        return cls(slope, np.broadcast_to(constant, slope.shape[:2]))

    def __add__(self, other: "Score") -> "Score":
        return Score(self.slope + other.slope, self.constant + other.constant)

    def times(self, factor: np.ndarray | float) -> "Score":
        """Scaled by one number, or by one for each policy."""
        return Score(self.slope * np.asarray(factor)[..., None], self.constant * factor)

    def total(self, totals: np.ndarray, cell: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(cell, policy), from totals whose rows belong to the given cells."""
        return (self.slope[cell] * totals).sum(-1) + self.constant[cell] * totals[:, :1, WEIGHT]


def products(sums: RewardSums, first: Score, second: Score) -> np.ndarray:
    """(cell, policy): the sum over rows of one score times the other."""
    policies = np.arange(sums.totals.shape[1])
    return _products(sums, slice(None), (first, policies), (second, policies))


def products_with_logging(sums: RewardSums, first: Score, second: Score) -> np.ndarray:
    """(cell, policy): the same, with the second score always the logging policy's."""
    policies = np.arange(sums.totals.shape[1])
    return _products(sums, slice(None), (second, 0 * policies), (first, policies))


def squares(sums: RewardSums, score: Score) -> np.ndarray:
    return np.maximum(products(sums, score, score), 0)


def shared_loading(matrix: sparse.csr_array) -> Loading:
    """The same (intent, cell) matrix for every policy."""
    by_cell = matrix.tocsc()
    return lambda policy, cell: by_cell[:, cell].toarray()


def variance(sums: RewardSums, score: Score, loading: Loading) -> np.ndarray:
    """(intent, policy): the variance of the intents' sums."""
    if sums.units is not None:
        return np.asarray((_bucket_deviations(sums, sums.units, score, loading) ** 2).sum(-1))
    squared = squares(sums, score).T
    by_block = [
        [loading(policy, cell) ** 2 @ row[cell] for policy, row in enumerate(squared)]
        for cell in _blocks(sums)
    ]
    return np.sum(by_block, axis=0).T


def group_covariance(
    sums: RewardSums, score: Score, group: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """(group, policy, policy) of each group's sum of factor x score, whose mean must be near 0."""
    size, (first, second) = group.max() + 1, sums.pairs.T
    if (units := sums.units) is not None:
        totals = score.total(units.totals, units.cell) * factor[units.cell, None]
        earliest, place = group_codes([group[units.cell], units.bucket], len(units.cell))
        by_bucket, owner = summing(place, len(earliest)) @ totals, group[units.cell][earliest]
        parts = np.split(by_bucket, np.searchsorted(owner, np.arange(1, size)))
        return np.stack([part.T @ part for part in parts])
    known = _products(sums, slice(None), (score, first), (score, second)) * factor[:, None] ** 2
    covariance = np.zeros((size, *(sums.totals.shape[1],) * 2))
    covariance[:, first, second] = covariance[:, second, first] = summing(group, size) @ known
    return _completed(covariance, sums.pairs)


def draw_noise(
    sums: RewardSums, score: Score, loading: Loading, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """(intent, policy, draw): deviations of the intents' sums, joint over all three axes."""
    if sums.units is not None:
        deviations = _bucket_deviations(sums, sums.units, score, loading)
        buckets = deviations.shape[-1]
        freedom = max(buckets - 1, 1)  # few buckets make Student's t
        tails = np.sqrt(freedom / rng.chisquare(freedom, draws))
        return np.asarray(deviations @ (rng.standard_normal((buckets, draws)) * tails))
    policies, intents = sums.totals.shape[1], len(loading(0, np.arange(1)))
    if intents < np.count_nonzero(sums.rows) and intents * policies <= _MOST_JOINT:
        joint = _joint_covariance(sums, score, loading, intents)  # cheaper than drawing each cell
        spread = np.sqrt(joint.diagonal().clip(0))
        normal = normals(joint / (np.outer(spread, spread) + 1e-300), (draws,), rng)
        return np.asarray(spread[:, None] * normal).reshape(intents, policies, draws)
    noise = np.zeros((intents, policies, draws))
    # Each block passes over all of `noise`, so it should not be much smaller.
    for cell in _blocks(sums, max(_BLOCK // (policies * draws), intents // 2, 1)):
        normal = rng.standard_normal((len(cell), policies, draws), np.float32)
        deviations = matrix_root(_covariance(sums, score, cell)).astype(np.float32) @ normal
        for policy in range(policies):
            noise[:, policy] += loading(policy, cell) @ deviations[:, policy]
    return noise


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


def normals(similarity: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Standard normals (policy, *shape) with the given correlation between policies."""
    normal = rng.standard_normal((len(similarity), *shape))
    return np.tensordot(matrix_root(similarity), normal, 1)


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root, which gives equal policies equal noise."""
    values, vectors = np.linalg.eigh(covariance)
    values = np.where(values > 1e-12 * values[..., -1:], values, 0).clip(0)
    return np.asarray((vectors * np.sqrt(values)[..., None, :]) @ np.swapaxes(vectors, -1, -2))


def beta_shapes(
    mean: np.ndarray, variance: np.ndarray, rows: np.ndarray, mixes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The two shapes, from each (intent, policy)'s mean, its variance and its effective rows.

    Priors that pull many intents the same way would add up to a bias in the values of the `mixes`
    (mix, intent), of which the last is the target. Intents with noisy rewards move back a little
    to offset it. Where that is not enough, the intents share one half row, by their parts in it.
    """
    known = rows / (rows + 1)

    def pulled(prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        high, low = _shapes(mean, variance, rows, prior)
        return high, low, mixes[..., None] * known * (high / (high + low) - mean)

    pulls = pulled(np.full(mean.shape, _JEFFREYS))[2]
    sizes, net = np.abs(pulls) + TINY, np.abs(pulls.sum(1)) + TINY
    slack = _MOST_SHIFT * known * np.minimum(np.sqrt(variance), np.minimum(mean, 1 - mean))
    parts = sizes / net[:, None]
    kept = np.maximum(parts.max(0), parts.max(1).min(0)) + (mixes @ slack / net).min(0)
    high, low, pulls = pulled(_JEFFREYS * (1 - known * (1 - kept.clip(max=1))))
    left, allowed = pulls[-1].sum(0), sizes[-1].max(0)
    excess = (left - left.clip(-allowed, allowed)) / (mixes[-1] @ slack + TINY)
    moved = np.clip(excess.clip(-1, 1) * slack * (high + low), -low / 2, high / 2)
    return high - moved, low + moved


def beta_variance(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    total = high + low
    return np.asarray(high * low / (total**2 * (total + 1)))


def beta_draws(high: np.ndarray, low: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Quantiles at the normal scores (intent, policy, draw), which keeps their dependence."""
    knots = special.betaincinv(high[..., None], low[..., None], special.ndtr(_KNOTS))
    draws = np.empty(normal.shape)
    for index in np.ndindex(high.shape):
        draws[index] = np.interp(normal[index], _KNOTS, knots[index])
    return draws


def _blocks(sums: RewardSums, step: int = 4_000) -> Iterator[np.ndarray]:
    cells = np.flatnonzero(sums.rows)
    return (cells[at : at + step] for at in range(0, len(cells), step))


def _products(
    sums: RewardSums,
    cell: np.ndarray | slice,
    first: tuple[Score, np.ndarray],
    second: tuple[Score, np.ndarray],
) -> np.ndarray:
    """(cell, pair): the sum over rows of one policy's score times a later policy's."""
    place = np.zeros((sums.totals.shape[1],) * 2, int)
    place[tuple(sums.pairs.T)] = np.arange(len(sums.pairs))
    table = sums.products[cell]

    def parts(score: Score, policies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        slope = score.slope[cell][:, policies]
        # The logging policy's weight is 1, so its products are the sums that a constant needs.
        plain = (table[:, place[0, policies], WEIGHT] * slope).sum(-1)
        return slope, score.constant[cell][:, policies], plain

    slope, constant, plain = parts(*first)
    other_slope, other_constant, other_plain = parts(*second)
    both, count = table[:, place[first[1], second[1]]], table[:, place[0, :1], WEIGHT, WEIGHT]
    return np.asarray(
        np.einsum("cpi,cpij,cpj->cp", slope, both, other_slope)
        + constant * (other_plain + other_constant * count)
        + other_constant * plain
    )


def _covariance(sums: RewardSums, score: Score, cell: np.ndarray) -> np.ndarray:
    first, second = sums.pairs.T
    covariance = np.zeros((len(cell), *(sums.totals.shape[1],) * 2))
    known = _products(sums, cell, (score, first), (score, second))
    covariance[:, first, second] = covariance[:, second, first] = known
    return _completed(covariance, sums.pairs)


def _joint_covariance(sums: RewardSums, score: Score, loading: Loading, intents: int) -> np.ndarray:
    """Of the intents' sums, with (intent, policy) flattened on both axes."""
    policies = sums.totals.shape[1]
    joint = np.zeros((intents, policies, intents * policies))
    for cell in _blocks(sums):
        loadings = np.stack([loading(policy, cell) for policy in range(policies)], axis=1)
        for policy, with_all in enumerate(_covariance(sums, score, cell).transpose(1, 2, 0)):
            joint[:, policy] += loadings[:, policy] @ (loadings * with_all).reshape(-1, len(cell)).T
    return joint.reshape(intents * policies, -1)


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


def _bucket_deviations(
    sums: RewardSums, units: UnitSums, score: Score, loading: Loading
) -> np.ndarray:
    """(intent, policy, bucket): each bucket's part of the sum, less the mean part."""
    buckets = int(units.bucket.max()) + 1
    parts = []
    for policy, totals in enumerate(score.total(units.totals, units.cell).T):
        table = sparse.csr_array((totals, (units.cell, units.bucket)), (len(sums.rows), buckets))
        parts.append(sum(loading(policy, cell) @ table[cell] for cell in _blocks(sums)))
    stacked = np.stack(parts, axis=1)
    deviations = stacked - stacked.mean(-1, keepdims=True)
    return np.asarray(deviations * np.sqrt(buckets / max(buckets - 1, 1)))


def _shapes(
    mean: np.ndarray, variance: np.ndarray, rows: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`prior` is the rows added at each end of the range."""
    # Dispersion is the variance relative to that of 0/1 rewards. Sparse intents borrow it.
    seen, most = variance * rows**2, rows * mean * (1 - mean)
    overall = (seen.sum(0) + _JEFFREYS) / (most.sum(0) + _JEFFREYS)
    dispersion = (seen + _JEFFREYS * overall) / (most + _JEFFREYS)
    # However alike the rows were, the next one may lie at an end of the range.
    trials = np.minimum(rows / dispersion, rows * (rows + 1))
    # Noise from parting mixed cells lowers `trials`, but must not add weight to the prior's mean.
    evidence = np.maximum(trials, rows)
    high, low = mean * evidence + prior, (1 - mean) * evidence + prior

    # Half a click for each intent would inflate a rare rate. So intents also get the misses that
    # go with it at the overall rate, but never enough to move them by half a standard deviation.
    rate = ((mean * evidence).sum(0) + _JEFFREYS) / (evidence.sum(0) + 1)
    rare = np.minimum(rate, 1 - rate)
    pull = prior * evidence / np.sqrt(np.where(rate < 0.5, high, low))
    others = 1 - evidence / (evidence.sum(0) + TINY)
    misses = others * np.minimum(prior * (1 - 2 * rare) / rare, pull)
    loosened = (trials + 1) / (evidence + 1)
    return loosened * (high + misses * (rate >= 0.5)), loosened * (low + misses * (rate < 0.5))
