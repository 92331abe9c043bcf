"""A policy's mean reward by intent and by which mappers are right: a Bayesian linear model.

A cell's mean reward mixes the intents in it. This model says how to part them, which matters
because policies fail on the rows where mappers do. Its errors elsewhere cancel against the
residuals (see estimate.py). Rewards here are scaled to [0, 1].

Intents are pooled as far as the data allow, around a line in their *stakes*: the size of a reward
when there is one, E[r^2] / E[r]. Misplaced rows that earn nothing dilute an intent's mean reward,
but leave its stake alone. With 0/1 rewards every stake is 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesope.arrays import TINY
from bayesope.options.priors import Priors
from bayesope.shift.attribution import Attribution
from bayesope.value.pooling import GridPosterior

_VAGUE = 3.0  # the prior standard deviation of a free effect, over the typical reward
_ROUNDS = 3  # in which an intent's own effects of wrong mappers may join the model
_LEAST_LOG_FACTOR = 2.0  # the log Bayes factor at which one does
_SCALE_SCORES = np.linspace(-3, 4, 29)  # of the log-normal scale of the intents' effects


@dataclass(frozen=True)
class CellRewards:
    """One policy's sums, each (cell,)."""

    rows: np.ndarray
    weight: np.ndarray  # sum of w
    reward: np.ndarray  # sum of w r
    spread: np.ndarray  # sum of (w (r - its cell's crude mean)) squared
    stake: np.ndarray  # (2, cell): sums of w r^2 and of w r, on one scale


@dataclass(frozen=True)
class RewardModel:
    features: sparse.csr_array  # (entry, coefficient)
    unseen: sparse.csr_array  # (entry, intent) effects that the cells' rewards cannot reveal
    mean: np.ndarray  # (coefficient,)
    root: np.ndarray  # of the covariance that is left when the rows' sampling noise is set aside
    covariance: np.ndarray  # (coefficient, coefficient), all of it
    design: sparse.csr_array  # (cell, coefficient) the features averaged over a cell's intents
    trust: np.ndarray  # (cell,): the mean moves by covariance @ design.T @ (trust x residuals)
    level: np.ndarray  # (intent,) fitted mean reward where every mapper is right

    @property
    def unknowns(self) -> int:
        return len(self.mean) + int(self.unseen.shape[1])

    def predict(self, normal: np.ndarray | None = None) -> np.ndarray:
        """Mean rewards (entry,), or (entry, draw) from standard normals (unknown, draw)."""
        if normal is None:
            return np.asarray(np.clip(self.features @ self.mean, 0, 1))
        unseen, seen = np.split(normal[: self.unknowns], [self.unseen.shape[1]])
        rewards = self.features @ (self.mean[:, None] + self.root @ seen).astype(np.float32)
        return np.asarray(np.clip(rewards, 0, 1) + self.unseen @ unseen.astype(np.float32))


def fit_reward_model(
    attribution: Attribution, priors: Priors, sums: CellRewards, earlier: np.ndarray | None = None
) -> RewardModel:
    """Effects of wrong mappers scale with an intent's reward: the `earlier` level, if given."""
    members = attribution.matrix(attribution.probability)
    crude = crude_means(attribution, sums.weight, sums.reward)
    total_weight = sums.weight.sum() + TINY
    row_variance = sums.spread.sum() / total_weight + 1 / (total_weight + 1)
    rows = members @ sums.rows + TINY
    overall = float(np.average(crude, weights=rows)) + 1 / (total_weight + 1)

    def at_overall(values: np.ndarray) -> np.ndarray:
        return np.maximum(values / (np.average(values, weights=rows) + TINY), 0.05) * overall

    typical = at_overall(_stakes(members, sums))
    # Rewards that hardly vary leave little room for effects, however far they are from 0.
    room = min(1.0, 3 * np.sqrt(row_variance + crude.var()) / overall)
    level = room * (typical if earlier is None else at_overall(earlier))
    of_intents = _VAGUE * np.column_stack([np.diag(typical), typical, np.full(len(rows), overall)])
    features = _features(attribution, of_intents, priors.mapper_effect * level, room * overall)
    candidates = _candidates(attribution, _VAGUE * room * typical)
    averaging = attribution.by_cell @ sparse.diags_array(attribution.probability)

    noise = members.T @ ((members @ sums.spread + 20 * row_variance) / (members @ sums.weight + 20))
    # Rows count in proportion to their weights, as self-normalising needs.
    unsure = attribution.matrix(attribution.variance).T @ level**2
    missed = sums.rows * priors.cell_variety * unsure
    # One huge weight must not claim more precision than floating point can solve for.
    trust = 1 / (noise + missed + 1e-12 * (1 + sums.weight**2 / (sums.rows + 1)))

    def gram(weight: np.ndarray) -> np.ndarray:
        return (design.T @ (sparse.diags_array(weight * sums.weight) @ design)).toarray()

    for rounds_left in range(_ROUNDS, -1, -1):
        design = averaging @ features
        information, evidence = gram(trust), design.T @ (trust * sums.reward)
        prior = np.ones(len(evidence))
        prior[: len(rows)] = 1 / _own_variance(information, evidence, len(rows), priors)
        covariance = np.linalg.inv(information + np.diag(prior))
        mean = covariance @ evidence
        residual = trust * (sums.reward - sums.weight * (design @ mean))
        offered = averaging @ candidates
        joining = _standing_out(offered, design, covariance, trust * sums.weight, residual)
        if not (rounds_left and joining.any()):
            break
        features = sparse.hstack([features, candidates[:, joining]], format="csr")
        candidates = candidates[:, ~joining]
    root = covariance @ np.linalg.cholesky(gram(trust**2 * missed) + np.diag(prior))
    wrong = attribution.wrong.sum(1) / max(attribution.wrong.shape[1], 1)
    reach = priors.misplaced_effect * level[attribution.intent] * attribution.doubt * wrong
    return RewardModel(
        features.astype(np.float32),
        sparse.csr_array(attribution.by_intent.T.multiply(reach[:, None]), dtype=np.float32),
        mean,
        root,
        covariance,
        design,
        trust,
        np.maximum(of_intents @ mean[: of_intents.shape[1]], 0),
    )


def crude_means(attribution: Attribution, weight: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """(intent, ...) self-normalised means, with one row's worth of the overall mean added."""
    members = attribution.matrix(attribution.probability)
    overall = reward.sum(0) / (weight.sum(0) + TINY)
    return np.asarray(
        np.clip((members @ reward + overall) / ((members @ weight).clip(0) + 1), 0, 1)
    )


def _stakes(members: sparse.csr_array, sums: CellRewards) -> np.ndarray:
    """(intent,) from each intent's clearer cells, with a fifth of a typical reward added."""
    squared, plain = np.maximum(sums.stake, 0)
    overall, clear = (squared.sum() + TINY) / (plain.sum() + TINY), members.power(4)
    return np.asarray((clear @ squared + 0.2 * overall**2) / (clear @ plain + 0.2 * overall))


def _features(
    attribution: Attribution, of_intents: np.ndarray, effect: np.ndarray, overall: float
) -> sparse.csr_array:
    """(entry, coefficient), scaled for unit normal priors. Those `of_intents` come first."""
    intent = sparse.csr_array(attribution.by_intent.T, dtype=float)
    plain, wrong = intent @ sparse.csr_array(of_intents), attribution.wrong
    if not wrong.size:
        return plain
    effects = wrong * (effect[attribution.intent] * ~attribution.silent)[:, None]
    effects /= np.sqrt(wrong.shape[1])
    if attribution.silent.any():
        effects = np.c_[effects, min(_VAGUE * overall, 0.5) * attribution.silent]
    return sparse.hstack([plain, sparse.csr_array(effects)], format="csr")


def _candidates(attribution: Attribution, scale: np.ndarray) -> sparse.csr_array:
    """(entry, candidate): each intent's own effect of each mapper being wrong."""
    entry, mapper = np.nonzero(attribution.wrong)
    intent, (entries, mappers) = attribution.intent[entry], attribution.wrong.shape
    values = attribution.wrong[entry, mapper] * scale[intent]
    shape = (entries, len(scale) * mappers)
    return sparse.csr_array((values, (entry, intent * mappers + mapper)), shape)


def _own_variance(
    information: np.ndarray, evidence: np.ndarray, intents: int, priors: Priors
) -> float:
    """The prior variance of the intents' own effects, which come first, by empirical Bayes."""
    own, rest = slice(intents), slice(intents, None)
    others = information[rest, rest] + np.eye(len(evidence) - intents)
    explained = np.linalg.solve(others, information[rest, own]).T
    precision = information[own, own] - explained @ information[rest, own]
    pull = evidence[own] - explained @ evidence[rest]

    values, vectors = np.linalg.eigh(precision)
    variances = (priors.intent_effect / _VAGUE * np.exp(_SCALE_SCORES)) ** 2
    told = values > 1e-12 * max(values.max(), TINY)
    seen = pull @ vectors[:, told] / np.sqrt(values[told])
    spread = 1 + np.outer(variances, values[told])
    return float(GridPosterior.of(-(_SCALE_SCORES**2) / 2, seen, spread).chance @ variances)


def _standing_out(
    candidates: sparse.csr_array,
    design: sparse.csr_array,
    covariance: np.ndarray,
    weight: np.ndarray,
    residual: np.ndarray,
) -> np.ndarray:
    """Which columns of `candidates` (cell, candidate) best explain the cells' residuals."""
    cross = candidates.T @ (sparse.diags_array(weight) @ design)
    explained = cross.multiply(cross @ covariance).sum(1)
    spread = 1 + np.maximum(candidates.power(2).T @ weight - explained, 0)
    log_factor = ((candidates.T @ residual) ** 2 / spread - np.log(spread)) / 2
    return np.asarray(log_factor > max(_LEAST_LOG_FACTOR, log_factor.max(initial=0) / 2))
