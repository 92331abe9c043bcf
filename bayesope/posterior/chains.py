"""Run the chains of the independent model in threads, and longer if they have not converged."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import numpy as np

from bayesope.data.cells import CellStatistics
from bayesope.posterior.convergence import diagnose
from bayesope.posterior.coordinates import Coordinates, laplace_coordinates
from bayesope.posterior.independent import ModelInput, model_input
from bayesope.posterior.lumping import FreeModel
from bayesope.posterior.nuts import CHUNK, STATISTICS, Chain, Plan, advance
from bayesope.posterior.settings import SamplerSettings

_DISPERSION = 2.0  # of the first positions, in posterior standard deviations


@dataclass
class _Walker:
    """One chain and its own random numbers, so that the threads' timing leaves no trace."""

    data: ModelInput
    coordinates: Coordinates
    chain: Chain
    rng: np.random.Generator

    def run(self, plan: Plan, thin: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Log masses and statistics of a plan of any length."""
        moving = self.coordinates.scale > 0
        log_masses, statistics = [], []
        for done in range(0, max(plan.iterations, 1), CHUNK):
            length = min(CHUNK, plan.iterations - done)
            seeds = self.rng.integers(2**32, size=(CHUNK, 2), dtype=np.uint32)
            noise = self.rng.standard_normal((CHUNK, len(moving))) * moving
            with jax.enable_x64(True):
                arguments = (self.chain, plan._replace(iterations=length), seeds, noise)
                result = advance(self.data, self.coordinates, *arguments)
                self.chain, log_mass, rows = jax.device_get(result)
            log_masses.append(log_mass[:length, moving])
            statistics.append(rows[:length])
        return np.concatenate(log_masses), np.concatenate(statistics)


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
    moving = coordinates.scale > 0
    walkers = [
        _Walker(data, coordinates, Chain(_DISPERSION * position * moving, np.array(0.2)), stream)
        for stream in rng.spawn(settings.num_chains)
        for position in [stream.standard_normal(len(moving))]
    ]
    plan = Plan(0, False, float(settings.target_accept_prob), int(settings.max_tree_depth))
    progress("Compiling the sampler")
    walkers[0].run(plan)

    def run_all(plan: Plan) -> list[np.ndarray]:
        with ThreadPoolExecutor(min(len(walkers), os.cpu_count() or 1)) as pool:
            results = pool.map(lambda walker: walker.run(plan), walkers)
            return [np.stack(part) for part in zip(*results, strict=True)]

    progress(f"Sampling {settings.num_chains} chains")
    run_all(plan._replace(iterations=settings.num_warmup // 3, adapt=True))
    run_all(plan._replace(iterations=settings.num_warmup - settings.num_warmup // 3, adapt=True))
    log_mass, rows = run_all(plan._replace(iterations=settings.num_samples))
    for _ in range(settings.retries):
        convergence = diagnose(_shares(log_mass, len(cells.intents)), _named(rows))
        if convergence.ok:
            break
        progress(f"Sampling longer (R-hat {convergence.r_hat:.3f})")
        if convergence.divergences:
            plan = plan._replace(target_accept_prob=1 - (1 - plan.target_accept_prob) / 4)
            run_all(plan._replace(iterations=settings.num_warmup, adapt=True))
            log_mass, rows = run_all(plan._replace(iterations=log_mass.shape[1]))
        else:
            more = run_all(plan._replace(iterations=log_mass.shape[1]))
            log_mass, rows = (np.concatenate(pair, 1) for pair in zip((log_mass, rows), more))
    return log_mass, _named(rows)


def _shares(log_mass: np.ndarray, intents: int) -> list[np.ndarray]:
    masses = np.split(np.exp(log_mass[..., : 2 * intents]), 2, axis=-1)
    source, target = (mass / mass.sum(-1, keepdims=True) for mass in masses)
    return [source, target, target / source]


def _named(rows: np.ndarray) -> dict[str, np.ndarray]:
    statistics = dict(zip(STATISTICS, np.moveaxis(rows, -1, 0), strict=True))
    statistics["n_steps"] = statistics["n_steps"].astype(int)
    statistics["diverging"] = statistics["diverging"].astype(bool)
    return statistics
