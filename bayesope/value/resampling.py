"""Sums of per-row scores, and their sampling noise.

A row's score under policy p is linear in its terms, e_p = a w_p + b w_p r + c control_p, with
slopes that are constant within an entry. So the stored sums give its total, and the stored products
give the sandwich estimate of the totals' covariance (White, 1980):

    Cov(sum e_p, sum e_q) = sum over rows of e_p e_q

With units, rows are first added up within each of the B buckets (Liang and Zeger, 1986):

    Cov(sum e_p, sum e_q) = B / (B - 1) x sum over buckets of (E_p - mean E_p) (E_q - mean E_q)
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesope.arrays import correlation, matrix_root, normals, summing
from bayesope.statistics import RewardSums

OWN = -1  # in place of a policy: the one whose score it is
_BLOCK = 4_000_000  # numbers in one (cell, policy, draw) block
_MOST_JOINT = 500  # intents times policies, for a covariance of them all

# (policy, cells) -> (intent, cell): how much each of those cells counts in each intent's sum
Loading = Callable[[int, np.ndarray], np.ndarray]
Factor = np.ndarray | float  # that broadcasts to (entry, policy)


@dataclass(frozen=True)
class Score:
    """A row's score under each policy: e = sum over terms of slope[entry, policy] x term."""

    sums: RewardSums
    slopes: dict[tuple[int, int], np.ndarray]  # by (policy or OWN, term); each (entry, policy)

    @classmethod
    def of(cls, sums: RewardSums, slopes: dict[int, Factor], policy: int = OWN) -> "Score":
        """From {term: slope}, on that `policy`'s terms. Policy 0 has w = 1, for a constant."""
        held = ((term, slope) for term, slope in slopes.items() if np.any(slope))
        return cls(sums, {(policy, t): np.broadcast_to(x, sums.totals.shape[:2]) for t, x in held})

    def __add__(self, other: "Score") -> "Score":
        both = {key: x + self.slopes[key] for key, x in other.slopes.items() if key in self.slopes}
        return Score(self.sums, self.slopes | other.slopes | both)

    def __mul__(self, factor: Factor) -> "Score":
        return Score(self.sums, {key: slope * factor for key, slope in self.slopes.items()})

    def __sub__(self, other: "Score") -> "Score":
        return self + other * -1.0

    def of_policy(self, policy: int) -> "Score":
        """With every policy's column replaced by that one's, so that a difference is a lift."""
        found = Score(self.sums, {})
        for (whose, term), slope in self.slopes.items():
            found += Score.of(self.sums, {term: slope[:, [policy]]}, policy if whose < 0 else whose)
        return found

    def total(
        self, totals: np.ndarray | None = None, entry: np.ndarray | None = None
    ) -> np.ndarray:
        """(entry, policy) the sum of e. Other `totals`, such as by bucket, each name an `entry`."""
        totals = self.sums.totals if totals is None else totals
        found = np.zeros(totals.shape[:2])
        for (whose, term), slope in self.slopes.items():
            terms = totals[:, :, term] if whose == OWN else totals[:, [whose], term]
            found += (slope if entry is None else slope[entry]) * terms
        return found

    def products(self, other: "Score", pairs: np.ndarray | None = None) -> np.ndarray:
        """(entry, pair): the sum of this score times the other, by default for the same policy."""
        sums, policies = self.sums, np.arange(self.sums.totals.shape[1])
        first, second = (policies, policies) if pairs is None else pairs.T
        place = np.zeros((len(policies),) * 2, int)
        place[tuple(sums.pairs.T)] = place[tuple(sums.pairs.T[::-1])] = np.arange(len(sums.pairs))
        found = np.zeros((len(sums.rows), len(first)))
        for (whose, term), slope in self.slopes.items():
            p, row = first if whose == OWN else 0 * first + whose, slope[:, first]
            for (partner, other_term), other_slope in other.slopes.items():
                q = second if partner == OWN else 0 * second + partner
                terms = np.where(p <= q, term, other_term), np.where(p <= q, other_term, term)
                found += row * other_slope[:, second] * sums.products[:, place[p, q], *terms]
        return found

    def squares(self) -> np.ndarray:
        """(entry, policy) the sum of e squared."""
        return np.maximum(self.products(self), 0)


class Noise:
    """The sampling noise of a score's totals by group. The score's mean must be near 0."""

    def __init__(self, score: Score, group: np.ndarray, size: int) -> None:
        self._score, self._group, self._by_group = score, group, summing(group, size)
        self._units, self._pairs, self._used = score.sums.units, score.sums.pairs, np.unique(group)

    def by_group(self) -> np.ndarray:
        """(group, policy) variances."""
        if self._units is None:
            return np.asarray(self._by_group @ self._score.squares())
        return np.column_stack([each.power(2).sum(1) for each in self._by_bucket])

    def covariance(self) -> np.ndarray:
        """(policy, policy) of the total over all groups."""
        if self._units is None:
            return np.asarray(_square(self._products.sum(0, keepdims=True), self._pairs)[0])
        totals = np.array([each.sum(0) for each in self._by_bucket])
        return np.asarray(totals @ totals.T)

    def variance(self, loading: Loading) -> np.ndarray:
        """(intent, policy) Var of the sum over groups g of loading[intent, g] x total[g]."""
        if self._units is not None:
            return np.asarray((self._deviations(loading) ** 2).sum(-1))
        squares = list(enumerate(self.by_group().T))
        parts = [[loading(p, at) ** 2 @ each[at] for p, each in squares] for at in self._blocks()]
        return np.sum(parts, axis=0).T

    def draws(
        self, loading: Loading, draws: int, rng: np.random.Generator, of_units: list[int]
    ) -> np.ndarray:
        """(intent, policy, draw) normal errors of those sums, with their joint covariance."""
        if self._units is not None:
            deviations = self._deviations(loading)
            return np.asarray(deviations @ resampled_units(deviations.shape[-1], draws, of_units))
        policies, intents = self._pairs.max() + 1, len(loading(0, np.arange(1)))
        if intents < len(self._used) and intents * policies <= _MOST_JOINT:  # then cheaper
            joint = self._joint_covariance(loading, intents, policies)
            spread = np.sqrt(joint.diagonal().clip(0))
            normal = normals(correlation(joint), (draws,), rng)
            return np.asarray(spread[:, None] * normal).reshape(intents, policies, draws)
        noise = np.zeros((intents, policies, draws))
        # Each block passes over all of `noise`, so it should not be much smaller.
        for at in self._blocks(max(_BLOCK // (policies * draws), intents // 2, 1)):
            normal = rng.standard_normal((len(at), policies, draws), np.float32)
            root = matrix_root(_square(self._products[at], self._pairs))
            for policy, deviations in enumerate((root.astype(np.float32) @ normal).swapaxes(0, 1)):
                noise[:, policy] += loading(policy, at) @ deviations
        return noise

    @cached_property
    def _products(self) -> np.ndarray:
        return np.asarray(self._by_group @ self._score.products(self._score, self._pairs))

    @cached_property
    def _by_bucket(self) -> list[sparse.csr_array]:
        """For each policy, (group, bucket) totals."""
        units = self._units
        assert units is not None
        places = self._group[units.cell], units.bucket
        shape = self._by_group.shape[0], units.bucket.max() + 1
        totals = self._score.total(units.totals, units.cell)
        return [sparse.csr_array((each, places), shape) for each in totals.T]

    def _blocks(self, step: int = 4_000) -> Iterator[np.ndarray]:
        return (self._used[at : at + step] for at in range(0, len(self._used), step))

    def _deviations(self, loading: Loading) -> np.ndarray:
        """(intent, policy, bucket) (E - mean E) sqrt(B / (B - 1)), with E a bucket's part."""
        tables = enumerate(self._by_bucket)
        summed = [sum(loading(p, at) @ x[at] for at in self._blocks()) for p, x in tables]
        parts = np.stack(summed, axis=1)
        buckets = parts.shape[-1]
        return (parts - parts.mean(-1, keepdims=True)) * np.sqrt(buckets / max(buckets - 1, 1))

    def _joint_covariance(self, loading: Loading, intents: int, policies: int) -> np.ndarray:
        """With (intent, policy) flattened on both axes."""
        joint = np.zeros((intents, policies, intents * policies))
        for at in self._blocks():
            loadings = np.stack([loading(policy, at) for policy in range(policies)], axis=1)
            for p, row in enumerate(_square(self._products[at], self._pairs).transpose(1, 2, 0)):
                joint[:, p] += loadings[:, p] @ (loadings * row).reshape(-1, len(at)).T
        return joint.reshape(intents * policies, -1)


def resampled_units(buckets: int, draws: int, seed: list[int]) -> np.ndarray:
    """(bucket, draw) multipliers of a wild cluster bootstrap, the same for every metric.

    Each is N(0, 1) sqrt(f / chi-squared(f)) with f = B - 1, so that a sum is Student's t on f
    degrees of freedom (Cameron, Gelbach and Miller, 2008).
    """
    rng, freedom = np.random.default_rng(seed), max(buckets - 1, 1)
    return rng.standard_normal((buckets, draws)) * np.sqrt(freedom / rng.chisquare(freedom, draws))


def similarity(weight: Score) -> np.ndarray:
    """(policy, policy): the cosine between the policies' weights; 1 for equal policies."""
    gram = weight.products(weight, weight.sums.pairs).sum(0, keepdims=True)
    return correlation(_square(gram, weight.sums.pairs)[0]).clip(0, 1)


def _square(products: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(group, policy, policy) from the products of `pairs`.

    Past eight candidates only pairs with an anchor A, the logger or the baseline, are summed. Other
    policies are taken as independent given those: C[p, q] = C[p, A] inv(C[A, A]) C[A, q].
    """
    covariance = np.zeros((len(products), *(pairs.max() + 1,) * 2))
    covariance[:, *pairs.T] = covariance[:, *pairs.T[::-1]] = products
    known = np.zeros(covariance.shape[1:], bool)
    known[tuple(pairs.T)] = known[tuple(pairs.T[::-1])] = True
    if known.all():
        return covariance
    anchors = np.flatnonzero(known.all(1))
    across = covariance[:, :, anchors]
    inverse = np.linalg.pinv(across[:, anchors], rcond=1e-10, hermitian=True)
    return np.where(known, covariance, across @ inverse @ np.swapaxes(across, 1, 2))
