"""Sampling until the chains converge, by R-hat and effective sizes (Vehtari and others, 2021).

The estimators are NumPyro's, applied to ranks as ArviZ applies its own. Every run needs them, and
importing ArviZ takes as long as sampling.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import special

from bayesope.options.model import SamplerSettings

MAX_R_HAT = 1.01
MIN_ESS = 400
_BLOCK = 128  # quantities at a time


@dataclass(frozen=True)
class Convergence:
    """The worst value of each diagnostic over all quantities."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int

    @property
    def ess(self) -> float:
        return min(self.ess_bulk, self.ess_tail)

    @property
    def ok(self) -> bool:
        return self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS and self.divergences == 0


class Run(NamedTuple):
    parameters: Any  # (chain, draw, coordinate), or a dictionary of arrays (chain, draw, ...)
    statistics: dict[str, np.ndarray]  # (chain, draw), under ArviZ's names


class Sampler(Protocol):
    def run(self, accept: float, thinning: int, poor: tuple[Run, Convergence] | None) -> Run:
        """Sample at that target acceptance rate. On a retry, `poor` is the run that failed."""

    def lengthening(self, found: Convergence) -> int:
        """The factor on the thinning after a run with these faults."""


@dataclass(frozen=True)
class Completing:
    """A `Sampler` of what `complete` derives from another's positions, by name."""

    sampler: Sampler
    complete: Callable[[np.ndarray], dict[str, np.ndarray]]

    def run(self, accept: float, thinning: int, poor: tuple[Run, Convergence] | None) -> Run:
        if poor:
            (drawn, statistics), found = poor
            poor = Run(drawn["position"], statistics), found
        positions, statistics = self.sampler.run(accept, thinning, poor)
        return Run(self.complete(positions) | {"position": positions}, statistics)

    def lengthening(self, found: Convergence) -> int:
        return self.sampler.lengthening(found)


def sample_until_converged(
    sampler: Sampler,
    settings: SamplerSettings,
    watched: Callable[[Any], Sequence[np.ndarray]],
    progress: Callable[[str], None],
) -> Run:
    """Retry with smaller steps or longer chains. `watched` picks what must converge."""
    accept, thinning = float(settings.target_accept_prob), settings.thinning
    most_thinning = thinning * 2**settings.retries
    run = sampler.run(accept, thinning, None)
    for _ in range(settings.retries):
        found = diagnose(watched(run.parameters), run.statistics)
        if found.ok or (thinning == most_thinning and not found.divergences):
            break
        progress(f"Sampling longer: R-hat {found.r_hat:.3f}, {found.divergences} divergences")
        accept = 1 - (1 - accept) / 4 if found.divergences else accept
        thinning = min(thinning * sampler.lengthening(found), most_thinning)
        run = sampler.run(accept, thinning, (run, found))
    return run


def diagnose(
    arrays: Sequence[np.ndarray], sample_stats: Mapping[str, np.ndarray] | None = None
) -> Convergence:
    """Diagnose arrays of shape (chain, draw, ...). A constant quantity counts as converged."""
    draws = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)
    divergences = int(np.sum((sample_stats or {}).get("diverging", 0)))
    if not np.isfinite(draws).all():
        return Convergence(float("inf"), 0.0, 0.0, divergences)
    varying = np.ptp(draws, axis=(0, 1)) > 1e-12 * np.abs(draws).max((0, 1))
    draws = draws[:, :, varying]
    if draws.size == 0:
        total = float(draws.shape[0] * draws.shape[1])
        return Convergence(1.0, total, total, divergences)
    blocks = np.array_split(draws, 1 + draws.shape[2] // _BLOCK, axis=2)
    r_hat, bulk, tail = np.concatenate([per_quantity(block) for block in blocks], axis=1)
    return Convergence(float(r_hat.max()), float(bulk.min()), float(tail.min()), divergences)


def per_quantity(draws: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS (3, quantity) of draws (chain, draw, quantity)."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin  # loads JAX

    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=(0, 1))
    bulk, folded = _normal_scores(draws), _normal_scores(np.abs(draws - median))
    total = draws[..., 0].size
    with np.errstate(divide="ignore", invalid="ignore"):  # a chain may be stuck, a tail constant
        r_hat = np.fmax(split_gelman_rubin(bulk), split_gelman_rubin(folded))
        sizes = [effective_sample_size(1.0 * each) for each in (bulk, draws <= low, draws <= high)]
    most = total * np.log10(total)  # antithetic chains can give a huge or negative estimate
    ess = np.where(np.less_equal(sizes, 0), most, np.nan_to_num(sizes, nan=total).clip(0, most))
    return np.stack([r_hat, ess[0], ess[1:].min(0)])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Blom's, of the ranks over all chains: equation 14 of the paper."""
    ranks = pd.DataFrame(np.concatenate(draws)).rank().to_numpy()  # scipy.stats is slow to import
    return np.asarray(special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape))
