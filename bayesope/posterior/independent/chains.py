"""Run the chains of the independent model in threads, and longer if they have not converged."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from bayesope.data.cells import CellStatistics
from bayesope.posterior.independent.coordinates import Coordinates, laplace_coordinates
from bayesope.posterior.independent.lumping import FreeModel
from bayesope.posterior.independent.model import ModelInput, model_input
from bayesope.posterior.sampling.convergence import MIN_ESS, diagnose
from bayesope.posterior.sampling.nuts import CHUNK, STATISTICS, Chain, Plan, advance
from bayesope.posterior.sampling.settings import SamplerSettings

_DISPERSION = 2.0  # of the first positions, in posterior standard deviations
# A quarter turn of a standard normal gives an independent draw. A full U-turn costs twice as
# much and lands on the mirror image, which does nothing for the tails.
_REACH = 2.2
_LONG_REACH = 9.0  # for a posterior that is not near normal: U-turns end these trees


class _Run(NamedTuple):
    log_mass: np.ndarray  # (chain, draw, free entry)
    statistics: np.ndarray  # (chain, draw, statistic)

    def halved_and_followed_by(self, more: "_Run") -> "_Run":
        return _Run(*(np.hstack([old[:, 1::2], new]) for old, new in zip(self, more, strict=True)))


class _Chains:
    """The chains' states. Each has its own random numbers, so threads leave no trace."""

    def __init__(
        self, data: ModelInput, coordinates: Coordinates, streams: list[np.random.Generator]
    ) -> None:
        self.data, self.coordinates, self.streams = data, coordinates, streams
        self.moving = coordinates.scale > 0
        self.states = [
            Chain(
                _DISPERSION * stream.standard_normal(self.moving.shape) * self.moving, np.array(0.2)
            )
            for stream in streams
        ]

    def warm_up(self, plan: Plan, iterations: int) -> None:
        """Tune the step size twice: on the way in, and again where the mass lies."""
        for length in (iterations // 3, iterations - iterations // 3):
            self.sample(plan._replace(adapt=True), 1, length)
        shared = np.median([state.step_size for state in self.states])
        self.states = [state._replace(step_size=np.array(shared)) for state in self.states]

    def sample(self, plan: Plan, draws: int, thinning: int) -> _Run:
        chains = len(self.states)
        run = _Run(
            np.empty((chains, draws, self.moving.sum())), np.empty((chains, draws, len(STATISTICS)))
        )
        diverged = np.zeros((chains, draws * thinning), bool)
        with ThreadPoolExecutor(min(chains, os.cpu_count() or 1)) as pool:
            for done in range(0, draws * thinning, CHUNK):
                iteration = np.arange(done, min(done + CHUNK, draws * thinning))
                kept = np.flatnonzero((iteration + 1) % thinning == 0)
                places = iteration[kept] // thinning
                step = partial(self.advance, plan._replace(iterations=len(iteration)))
                for chain, (log_mass, statistics) in enumerate(pool.map(step, range(chains))):
                    run.log_mass[chain, places] = log_mass[np.ix_(kept, self.moving)]
                    run.statistics[chain, places] = statistics[kept]
                    diverged[chain, iteration] = statistics[: len(iteration), -1]
        run.statistics[..., -1] = diverged.reshape(chains, draws, thinning).any(-1)
        return run

    def advance(self, plan: Plan, chain: int) -> tuple[np.ndarray, np.ndarray]:
        stream = self.streams[chain]
        seeds = stream.integers(2**32, size=(CHUNK, 2), dtype=np.uint32)
        noise = stream.standard_normal((CHUNK, len(self.moving))) * self.moving
        with jax.enable_x64(True):
            result = advance(self.data, self.coordinates, self.states[chain], plan, seeds, noise)
            self.states[chain], log_mass, statistics = jax.device_get(result)
        return log_mass, statistics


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
    chains = _Chains(data, coordinates, rng.spawn(settings.num_chains))
    plan = Plan(0, False, float(settings.target_accept_prob), int(settings.max_tree_depth), _REACH)
    progress("Compiling the sampler")
    chains.advance(plan, 0)  # before the threads, which would each compile it

    progress(f"Sampling {settings.num_chains} chains")
    draws, thinning = settings.num_samples, settings.thinning
    chains.warm_up(plan, settings.num_warmup)
    run = chains.sample(plan, draws, thinning)
    most_thinning = thinning * 2**settings.retries
    for _ in range(settings.retries):
        found = diagnose(_shares(run.log_mass, len(cells.intents)), _named(run.statistics))
        if found.ok or (thinning == most_thinning and not found.divergences):
            break
        progress(f"Sampling longer: R-hat {found.r_hat:.3f}, {found.divergences} divergences")
        ess = min(found.ess_bulk, found.ess_tail)
        if ess < MIN_ESS:
            plan = plan._replace(reach=_LONG_REACH)
        if ess < MIN_ESS or not found.divergences:
            thinning = min(thinning * (4 if ess < MIN_ESS / 8 else 2), most_thinning)
        if found.divergences:
            plan = plan._replace(target_accept_prob=1 - (1 - plan.target_accept_prob) / 4)
            chains.warm_up(plan, settings.num_warmup)
        if found.divergences or ess < MIN_ESS / 2:
            run = chains.sample(plan, draws, thinning)
        else:
            run = run.halved_and_followed_by(chains.sample(plan, draws - draws // 2, thinning))
    return run.log_mass, _named(run.statistics)


def _shares(log_mass: np.ndarray, intents: int) -> list[np.ndarray]:
    masses = np.split(np.exp(log_mass[..., : 2 * intents]), 2, axis=-1)
    source, target = (mass / mass.sum(-1, keepdims=True) for mass in masses)
    return [source, target, target / source]


def _named(rows: np.ndarray) -> dict[str, np.ndarray]:
    statistics = dict(zip(STATISTICS, np.moveaxis(rows, -1, 0), strict=True))
    statistics["n_steps"] = statistics["n_steps"].astype(int)
    statistics["diverging"] = statistics["diverging"].astype(bool)
    return statistics
