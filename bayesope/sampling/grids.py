"""The posterior of a scale, on a grid: for drift, for pooling and for unexplored traffic."""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class GridPosterior:
    chance: np.ndarray  # (point,)

    @classmethod
    def of(cls, log_prior: np.ndarray, seen: np.ndarray, variance: np.ndarray) -> "GridPosterior":
        """At each point, what was `seen` is independent and normal: (point, observation)."""
        return cls.weighing(log_prior + log_normal(seen, variance).sum(-1))

    @classmethod
    def weighing(cls, log_density: np.ndarray) -> "GridPosterior":
        return cls(special.softmax(log_density))

    def at(self, uniform: np.ndarray | float) -> np.ndarray:
        """The points at those quantiles, so that equal uniforms give like draws."""
        return np.asarray(np.searchsorted(self.chance.cumsum()[:-1], uniform))


def log_normal(seen: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log density about 0, less a constant."""
    return np.asarray(-(seen**2 / variance + np.log(variance)) / 2)
