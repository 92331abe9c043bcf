"""Correlated normal draws, from covariances that may be singular."""

import numpy as np


def normals(covariance: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draws (policy, *shape) with mean 0 and that covariance between policies."""
    normal = rng.standard_normal((len(covariance), *shape))
    return np.tensordot(matrix_root(covariance), normal, 1)


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root, which gives equal policies equal noise."""
    values, vectors = np.linalg.eigh(covariance)
    values = np.where(values > 1e-12 * values[..., -1:], values, 0).clip(0)
    return np.asarray((vectors * np.sqrt(values)[..., None, :]) @ np.swapaxes(vectors, -1, -2))


def correlation(covariance: np.ndarray) -> np.ndarray:
    length = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    return np.where(np.eye(len(length)), 1.0, (covariance / length / length[:, None]).clip(-1, 1))
