"""NUTS on the independent model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpyro.infer.util import log_density

from bayesope.data.cells import CellStatistics
from bayesope.posterior.arrays import Array
from bayesope.posterior.independent.coordinates import Coordinates, laplace_coordinates
from bayesope.posterior.independent.lumping import FreeModel
from bayesope.posterior.independent.model import ModelInput, collapsed_model, model_input
from bayesope.posterior.sampling.chains import Chains, sample_until_converged
from bayesope.posterior.sampling.nuts import Plan
from bayesope.posterior.sampling.settings import SamplerSettings

_DISPERSION = 2.0  # of the first positions, in posterior standard deviations
# A quarter turn of a standard normal gives an independent draw. A full U-turn costs twice as
# much and lands on the mirror image, which does nothing for the tails.
_REACH = 2.2


class _Posterior(NamedTuple):
    data: ModelInput
    coordinates: Coordinates

    def potential(self, position: Array) -> Array:
        log_mass, log_jacobian = self.coordinates.log_mass(position)
        density = log_density(collapsed_model, (self.data,), {}, {"log_mass": log_mass})[0]
        return -density - log_jacobian

    def parameters(self, position: Array) -> Array:
        return self.coordinates.log_mass(position)[0]


def run_chains(
    cells: CellStatistics,
    model: FreeModel,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Log masses (chain, draw, free entry) and the sampler's statistics."""
    data = model_input(cells, model)
    coordinates = laplace_coordinates(model, len(data.concentration))
    streams = rng.spawn(settings.num_chains)
    chains = Chains(_Posterior(data, coordinates), coordinates.scale > 0, _DISPERSION, streams)
    plan = Plan(0, False, float(settings.target_accept_prob), int(settings.max_tree_depth), _REACH)
    progress("Compiling the sampler")
    chains.compile(plan)
    progress(f"Sampling {settings.num_chains} chains")
    chains.warm_up(plan, settings.num_warmup)
    watched = partial(_shares, intents=len(cells.intents))
    run = sample_until_converged(chains, plan, settings, watched, progress)
    return run.parameters, run.statistics


def _shares(log_mass: np.ndarray, intents: int) -> list[np.ndarray]:
    masses = np.split(np.exp(log_mass[..., : 2 * intents]), 2, axis=-1)
    source, target = (mass / mass.sum(-1, keepdims=True) for mass in masses)
    return [source, target, target / source]
