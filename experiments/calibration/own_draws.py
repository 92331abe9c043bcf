"""Targets that the default model draws for a real log, with all that NUTS integrates out drawn."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bayesope import Priors
from bayesope.cells.reduction import reduce_tables
from bayesope.options.reading import ReadOptions
from bayesope.shift.agreement import MapperFit, fit_mappers
from bayesope.shift.dependent_model import HARDNESS_FREEDOM, PRIOR_ROWS, Shifted, Sites
from bayesope.shift.dependent_sampling import Problem, pose, sample_dependent
from bayesope.statistics import CellStatistics
from experiments.mappers.catalogue import load_pool
from experiments.reviewing import ONE_CHAIN
from experiments.simulation import draw_traffic

POOLS = "afrisenti", "more_disasters", "clinc_tfidf", "letter"
_PRIORS = Priors()


@cache
def _log(data: Path, name: str) -> tuple[CellStatistics, MapperFit]:
    pool, rng = load_pool(name, data), np.random.default_rng(0)
    log = draw_traffic(pool, rng, rng.choice(pool.truth, 20_000))
    cells = reduce_tables(log, options=ReadOptions(by_intent=True), with_rewards=False).cells
    return cells, fit_mappers(cells, None, _PRIORS, rng)


@jax.jit
def _shifted(problem: Problem, sites: Sites) -> Shifted:
    return Shifted(*problem.run(sites)[1]["shifted"]["value"])


def simulate(
    cells: CellStatistics, reading: MapperFit, rows: int, rng: np.random.Generator
) -> tuple[CellStatistics, np.ndarray]:
    """The cells with a target, and its true shares."""

    def dirichlet(shape: np.ndarray) -> np.ndarray:
        mass = rng.standard_gamma(shape) + 1e-15 * shape
        return np.asarray(mass / mass.sum(-1, keepdims=True))

    def traced(problem: Problem) -> Shifted:
        with jax.enable_x64(True):
            return Shifted(*jax.device_get(_shifted(problem, sites)))

    (problem, pooling), intents = pose(cells, reading, _PRIORS, None), len(cells.intents)
    patterns, prior = problem.patterns, problem.prior
    sites: Sites = {name: rng.lognormal(np.log(x), y) for name, (x, y) in prior.log_normal.items()}
    evenness = prior.target_share + sites["evenness"]
    sites["hardness"] = prior.hardness * rng.standard_t(HARDNESS_FREEDOM)
    sites["leak"] = rng.normal(0, prior.error_spread, intents)
    sites["target_mass"] = rng.gamma(evenness, 1 / (intents * evenness), intents) + 1e-9
    sites["unseen"] = rng.standard_normal(2 + intents)

    # The target's counts follow the splits before any recount, as at a purity of 1.
    pure = traced(problem._replace(patterns=patterns._replace(counted=0 * patterns.counted)))
    split, noise = dirichlet(pure.split.shape), pure.noise - pure.doubt
    mass = pure.expected / pure.ratio * (split * pure.psi).sum(1) * rng.gamma(1 / noise, noise)
    chance = mass[pooling.pattern] * cells.source_count
    chance /= patterns.source_rows[pooling.pattern] + PRIOR_ROWS
    cells = replace(cells, target_count=rng.multinomial(rows, chance / chance.sum()) * 1.0)

    votes, counts = pose(cells, reading, _PRIORS, None)[0].patterns, cells.target_count
    counts = np.bincount(pooling.pattern, counts, len(split))
    patterns = patterns._replace(target_rows=counts, counted=votes.counted, moved=votes.moved)
    given = traced(problem._replace(patterns=patterns))
    tilted = split * given.split.mean / pure.split.mean * given.tilt
    today = dirichlet(tilted * (given.steadiness / tilted.sum(1))[:, None])
    dealt = counts[:, None] * today
    return cells, dirichlet(np.bincount(patterns.intent.ravel(), dealt.ravel()) + PRIOR_ROWS)


def covered(data: Path, pool: str, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, 5])
    cells, truth = simulate(*_log(data, pool), 5_000, rng)
    reading = fit_mappers(cells, None, _PRIORS, rng)
    shift = sample_dependent(cells, reading, _PRIORS, None, ONE_CHAIN, rng, lambda stage: None)
    lower, upper = np.quantile(shift.target_share, [0.05, 0.95], (0, 1))
    return {"covers": np.mean((lower <= truth) & (truth <= upper))}
