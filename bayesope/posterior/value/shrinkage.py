"""How far the reward model lets an intent differ from the others: empirical Bayes."""

import numpy as np
from scipy import sparse, special

# Intents' own effects, as shares of their typical reward: Student's t with a log-normal scale.
VAGUE, _TYPICAL_SCALE, _SCALE_SPREAD, _FREEDOM = 3.0, 0.06, 1.1, 4
_SCALE_SCORES = np.linspace(-3, 3.5, 27)
_LEAST_LOG_FACTOR = 2.0  # the log Bayes factor at which a further effect joins the model


def own_variances(information: np.ndarray, evidence: np.ndarray, intents: int) -> np.ndarray:
    """Prior variances of the first coefficients, the intents' own effects, by empirical Bayes."""
    own, rest = slice(intents), slice(intents, None)
    others = information[rest, rest] + np.eye(len(evidence) - intents)
    explained = np.linalg.solve(others, information[rest, own]).T
    precision = information[own, own] - explained @ information[rest, own]
    pull = evidence[own] - explained @ evidence[rest]

    values, vectors = np.linalg.eigh(precision)
    variances = (_TYPICAL_SCALE / VAGUE * np.exp(_SCALE_SPREAD * _SCALE_SCORES)) ** 2
    spread = 1 + np.outer(variances, values.clip(0))
    fit = variances[:, None] * (pull @ vectors) ** 2 / spread - np.log(spread)
    common = special.softmax((fit.sum(1) - _SCALE_SCORES**2) / 2) @ variances
    each = np.full(intents, common)
    for _ in range(3):  # EM for the t's scales, so that an intent that stands out is let go
        covariance = np.linalg.inv(precision + np.diag(1 / each))
        each = (_FREEDOM * common + (covariance @ pull) ** 2 + covariance.diagonal()) / (
            _FREEDOM + 1
        )
    return each


def standing_out(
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
