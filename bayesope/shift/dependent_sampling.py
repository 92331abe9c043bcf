"""Sample the dependent model: dependence, shared error and drift, on top of the confusions.

NUTS runs in coordinates where the posterior is nearly round, which come from its peak.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.util import log_density
from scipy import optimize

from bayesope.arrays import Array
from bayesope.options.model import SamplerSettings
from bayesope.options.priors import AUDITS_THAT_SHOW, Priors
from bayesope.sampling.convergence import Completing, Run, sample_until_converged
from bayesope.sampling.nuts import Chains, start_at, threads
from bayesope.shift.agreement import MapperFit, silent_cells
from bayesope.shift.dependent_draws import (
    CellProbability,
    CellSplit,
    draw_shares,
    draw_splits,
    implied_confusion,
    prior_shares,
)
from bayesope.shift.dependent_model import (
    HARDNESS_FREEDOM,
    PRIOR_ROWS,
    Prior,
    Sites,
    dependent_model,
)
from bayesope.shift.draws import PRIOR_DRAWS, DriftDraws, ShiftDraws
from bayesope.shift.em import Estimate
from bayesope.shift.patterns import Patterns, Pooling, pool_cells
from bayesope.shift.strange import find_strange
from bayesope.statistics import CellStatistics

_SUSPECT_PSI, _STRAYS = 8.0, 0.03  # the second: of the log, spread over the intents
_WITH_PRIOR = "dependence", "shared_error", "leak", "firmness", "evenness", "drift", "hardness"
_PARAMETERS = (*_WITH_PRIOR, "drift_scale", "hidden_scale", "purity")
_LEAST_CURVATURE = 0.5  # the priors' is about 1
_SQUEEZE = 0.5  # of the tail towards a target share of 0
_REACH = 2.5  # of a tree, in posterior standard deviations. A poor run gets longer ones
_CHUNK = 100  # draws in one compiled call


class Problem(NamedTuple):
    """A position holds scores for the hardness, the log-normal sites, the leaks and the target.

    Those of the unseen drift come last. Only labels in the target bear on them, so without any
    NUTS leaves them out.
    """

    patterns: Patterns
    prior: Prior
    guess: Array  # (intent,) of the target shares
    error: Array  # (intent,) and of their standard errors

    @property
    def ends(self) -> list[int]:
        """Of the scalars, the leaks, the target and the unseen drift."""
        intents = len(self.guess)
        return [*np.cumsum([1 + len(self.prior.log_normal), intents, intents, 2 + intents])]

    @property
    def sampled(self) -> int:
        return self.ends[-1 if "target" in self.patterns.labels else -2]

    def sites(self, position: Array) -> Sites:
        """Each value is an increasing function of one coordinate."""
        prior, whole = self.prior, jnp.pad(position, (0, self.ends[-1] - len(position)))
        scores, leak, target, unseen = jnp.split(whole, self.ends[:-1])
        sites = {
            name: median * jnp.exp(spread * scores[at])
            for at, (name, (median, spread)) in enumerate(sorted(prior.log_normal.items()), 1)
        }
        # Linear in the share where rows pin it down, and a squeezed logarithm near 0.
        distance = self.guess / self.error + target
        squeeze = jnp.exp(-_SQUEEZE * jax.nn.softplus(-distance) ** 2)
        return sites | {
            "hardness": prior.hardness * scores[0],
            "leak": prior.error_spread * leak,
            "unseen": unseen,
            "target_mass": self.error * jax.nn.softplus(distance) * squeeze,
        }

    def run(self, sites: Sites) -> tuple[Array, Sites]:
        """The log density, and the model's trace."""
        return log_density(dependent_model, (self.patterns, self.prior, len(self.guess)), {}, sites)

    def potential(self, position: Array) -> Array:
        sites, slopes = jax.jvp(self.sites, (position,), (jnp.ones_like(position),))
        del slopes["unseen"]  # 1, or 0 where it is left out
        return -self.run(sites)[0] - jnp.log(jnp.hstack(list(slopes.values()))).sum()


def sample_dependent(
    cells: CellStatistics,
    mapper_fit: MapperFit,
    priors: Priors,
    shared_error: float | None,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> ShiftDraws:
    """`shared_error` is the user's own prior median, if any."""
    problem, pooling = pose(cells, mapper_fit, priors, shared_error)
    progress("Compiling the dependent model")
    chains, settings = warm_chains(around_peak(problem), settings, rng, progress)
    sampler = Completing(chains, partial(complete, cells, pooling, problem, rng))
    # What the review judges convergence by, so that no run fails there without a retry.
    watched = itemgetter("source_share", "target_share", *_PARAMETERS)
    run = sample_until_converged(sampler, settings, watched, progress)
    return shift_draws(cells, mapper_fit, pooling, problem, run, priors, rng)


def pose(
    cells: CellStatistics, mapper_fit: MapperFit, priors: Priors, shared_error: float | None
) -> tuple[Problem, Pooling]:
    """The patterns and their prior, in coordinates around the first stage's target shares."""
    odds = mapper_fit.dependence_odds(priors), mapper_fit.shared_odds(priors, shared_error)
    typical = mapper_fit.hidden.typical(*odds)
    pooling = pool_cells(cells, mapper_fit.mode.confusion, mapper_fit.hidden, typical)
    guess = mapper_fit.mode.target_share
    error = _rough_error(pooling.patterns, pooling.mean @ typical, guess)
    return Problem(pooling.patterns, _prior(priors, *odds, shared_error), guess, error), pooling


def _prior(priors: Priors, dependence: float, shared: float, given: float | None) -> Prior:
    base = priors.shared_floor if given is None else shared + 1e-6
    log_normal = {
        "dependence": (dependence, priors.error_spread),
        "shared_factor": (1.0, priors.shared_spread),
        "firmness": (priors.firmness, priors.error_spread),
        "drift": (priors.drift, priors.drift_spread),
        "evenness": (priors.target_share, 1.0),
    }
    same = (getattr(priors, name) for name in Prior._fields[3:])
    return jax.tree.map(float, Prior(log_normal, base, max(shared - base, 0) / dependence, *same))


def complete(
    cells: CellStatistics,
    pooling: Pooling,
    problem: Problem,
    rng: np.random.Generator,
    positions: np.ndarray,
) -> dict[str, np.ndarray]:
    """From positions (chain, draw, coordinate) to draws (chain, draw, ...) by name."""

    def of_block(sampled: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        unseen = rng.standard_normal((len(sampled), problem.ends[-1] - problem.sampled))
        sites = _trace(problem, np.hstack([sampled, unseen]))
        block = draw_splits(problem.patterns, sites, rng)
        for name, count, split in (
            ("source_share", cells.source_count, block["in_log"]),
            ("target_share", cells.target_count, block["in_target"]),
        ):
            block[name] = draw_shares(cells, pooling, count, split, rng)
        return block | {name: sites[name] for name in (*_PARAMETERS, "target_mass")}

    flat = np.concatenate(positions)
    first, *rest = np.split(flat, range(_CHUNK, len(flat), _CHUNK))
    blocks = [of_block(first, rng)]  # alone, for NumPyro cannot trace in two threads at once
    with threads(len(positions)) as pool:
        blocks += pool.map(of_block, rest, rng.spawn(len(rest)))
    joined = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return {name: x.reshape(*positions.shape[:2], *x.shape[1:]) for name, x in joined.items()}


def shift_draws(
    cells: CellStatistics,
    mapper_fit: MapperFit,
    pooling: Pooling,
    problem: Problem,
    run: Run,
    priors: Priors,
    rng: np.random.Generator,
) -> ShiftDraws:
    (drawn, statistics), patterns = run, pooling.patterns
    fitted = mapper_fit.hidden.typical(
        *(np.median(drawn[x]) for x in ("dependence", "shared_error"))
    )
    in_log = CellSplit.of(cells, pooling, fitted, np.concatenate(drawn["in_log"]))
    mean, drift, confusion = in_log.mean(), None, mapper_fit.mode.confusion
    if cells.target_count.any():
        in_target = CellSplit.of(cells, pooling, fitted, np.concatenate(drawn["in_target"]))
        fallen, silent = drawn["fallen_back"], silent_cells(cells)
        apart = silent | (np.mean(fallen > 0, (0, 1)) > 0.5)[pooling.pattern]
        leader = patterns.intent[fallen.mean((0, 1)).argmax(), 0]
        mix, excess = drawn["target_mass"], priors.strange_excess
        drift = DriftDraws(
            scale=drawn["drift_scale"],
            hidden_scale=drawn["hidden_scale"],
            purity=drawn["purity"],
            fallen_back=fallen.sum(-1, dtype=float),
            fallback=cells.intents[leader] if fallen.any() else None,
            strange=find_strange(cells, pooling, confusion, mean, ~apart, mix, excess, rng),
            silent=silent,
            apart=apart,
            intent_given_cell=in_target,
            mean_intent_given_cell=in_target.mean(),
        )
    return ShiftDraws(
        model="dependent",
        source_share=drawn["source_share"],
        target_share=drawn["target_share" if drift else "source_share"],
        intent_given_cell=in_log,
        mean_intent_given_cell=mean,
        mean_confusion=confusion,
        confusion=implied_confusion(cells, in_log, drawn["drift"].shape),
        unsupported=_maybe_absent(cells, mapper_fit.mode),
        sample_stats=statistics,
        cell_probability=CellProbability(cells, pooling, drawn, int(rng.integers(2**32))),
        prior=partial(_draw_prior, problem),
        drift=drift,
        parameters={name: drawn[name] for name in _PARAMETERS},
    )


def _draw_prior(problem: Problem, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Given the log's patterns, and before any label."""
    problem = problem._replace(patterns=problem.patterns._replace(labels={}))
    scores = rng.standard_normal((PRIOR_DRAWS, problem.ends[-1]))
    scores[:, 0] = rng.standard_t(HARDNESS_FREEDOM, PRIOR_DRAWS)
    blocks = []
    for block in np.split(scores, PRIOR_DRAWS // _CHUNK):
        sites = _trace(problem, block)
        shares = prior_shares(problem.patterns, problem.prior, sites, rng)
        blocks.append(shares | {name: sites[name] for name in _WITH_PRIOR})
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _maybe_absent(cells: CellStatistics, mode: Estimate) -> tuple[int, ...]:
    """Intents that grew a lot from a share of the log that misplaced rows alone could supply."""
    source, intents = mode.source_share, np.arange(len(cells.intents))
    audited = np.equal.outer(intents, cells.audited) @ cells.source_count
    grew, few = mode.target_share > _SUSPECT_PSI * source, source < _STRAYS / (len(intents) - 1)
    return tuple(intents[grew & few & (audited < AUDITS_THAT_SHOW)].tolist())


def _rough_error(patterns: Patterns, typical: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Of the `target` shares, at `typical` splits (pattern, intent). It only scales coordinates."""
    logged = patterns.real * (patterns.source_rows + PRIOR_ROWS)
    joint = logged[:, None] / logged.sum() * typical
    source, used = joint.sum(0), patterns.real & ~patterns.silent
    given, seen, rows = joint[used] / source, patterns.target_rows[used], patterns.target_rows.sum()
    expected, psi = given @ target, target / source
    misfit = np.median((seen / (rows + 1) - expected) ** 2 / expected) if rows else 1.0
    # Half of the rows that are not the leader's may be in doubt.
    strays = expected - joint[used].sum(1) * psi[patterns.intent[used, 0]]
    variance = expected * (1 / (rows + 1) + 2 * misfit) + expected**2 / logged[used] + strays**2 / 4
    return np.asarray(((1 / variance) @ given**2 + len(source)) ** -0.5)


def _without_fallback(problem: Problem) -> np.ndarray:
    """The guess, less the rows that a default label would explain best: the other peak's."""
    patterns, guess = problem.patterns, problem.guess
    leader, disputed = patterns.intent[:, 0], ~patterns.unanimous & ~patterns.silent
    (agreed_before, disputed_before), (agreed_now, disputed_now) = table = PRIOR_ROWS + np.array(
        [
            [np.bincount(leader, rows * x, len(guess)) for x in (patterns.unanimous, disputed)]
            for rows in (patterns.source_rows, patterns.target_rows)
        ]
    )
    rise = np.log(agreed_now / disputed_now * disputed_before / agreed_before)
    score = rise.clip(0) / np.sqrt((1 / table).sum((0, 1))) * patterns.target_rows.any()
    return np.asarray(guess * np.exp(-rise * (score == score.max()) * (score > 0)))


def around_peak(problem: Problem) -> "DependentDensity":
    """In the coordinates of Laplace's approximation."""
    start, (_, leaks, target, _) = np.zeros(problem.sampled), problem.ends
    options = {"maxiter": 200, "ftol": 0.0, "gtol": 0.1}
    bounds = [(None, None) if leaks <= at < target else (-8, 8) for at in range(len(start))]
    with jax.enable_x64(True):
        density = jax.device_put(DependentDensity(problem, start, np.eye(len(start))))

    def evaluate(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chain = start_at(density, position)
        return np.where(chain.slope.any(), chain.potential, np.inf), chain.slope

    other = start.copy()
    other[leaks:target] = (_without_fallback(problem) - problem.guess) / problem.error
    climb = partial(optimize.minimize, evaluate, jac=True, bounds=bounds, options=options)
    mode = min(map(climb, [start, other][: 1 + other.any()]), key=lambda peak: peak.fun).x
    slope = evaluate(mode)[1]
    curvature = np.array([evaluate(mode + step)[1] - slope for step in 1e-3 * np.eye(len(mode))])
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2e-3)
    return DependentDensity(problem, mode, vectors / np.sqrt(np.maximum(values, _LEAST_CURVATURE)))


def warm_chains(
    posterior: "DependentDensity",
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> tuple[Chains, SamplerSettings]:
    """Chains that draw the problem's positions, and the settings to go on with."""
    moving = np.ones(len(posterior.centre), bool)
    chains = Chains(posterior, moving, 1.0, _REACH, settings, rng)
    progress("Sampling dependence, shared error and drift")
    positions = chains.warm_up(settings.target_accept_prob, settings.num_warmup).parameters
    posterior = posterior.refitted(positions)
    points = np.linalg.solve(posterior.root, (positions[:, -1] - posterior.centre).T)
    chains.restart(posterior, list(points.T))
    # The posterior is less round than the independent model's, so steps are more careful.
    settings = replace(settings, target_accept_prob=(1 + float(settings.target_accept_prob)) / 2)
    chains.warm_up(settings.target_accept_prob, settings.num_warmup // 2)
    return chains, settings


def _trace(problem: Problem, positions: np.ndarray) -> Sites:
    """The model's sites, with the deterministic ones, at up to `_CHUNK` positions."""
    block = np.take(positions, np.arange(_CHUNK), axis=0, mode="wrap")
    with jax.enable_x64(True):
        drawn = jax.device_get(_traced(problem, block))
    return jax.tree.map(itemgetter(slice(len(positions))), drawn)


class DependentDensity(NamedTuple):
    """The problem's position is centre + root @ point."""

    problem: Problem
    centre: Array
    root: Array

    def potential(self, point: Array) -> Array:
        return self.problem.potential(self.parameters(point))

    def parameters(self, point: Array) -> Array:
        return self.centre + self.root @ point

    def refitted(self, positions: np.ndarray) -> "DependentDensity":
        """With coordinates from draws (chain, draw, coordinate), shrunk towards these ones."""
        flat = positions.reshape(-1, len(self.centre))
        trust = len(flat) / (len(flat) + 3 * len(self.centre))
        covariance = trust * np.cov(flat.T) + (1 - trust) * self.root @ self.root.T
        return DependentDensity(self.problem, flat.mean(0), np.linalg.cholesky(covariance))


@jax.jit
def _traced(problem: Problem, positions: Array) -> Sites:
    def one(position: Array) -> Sites:
        trace = problem.run(problem.sites(position))[1]
        return {name: site["value"] for name, site in trace.items() if not site.get("is_observed")}

    return jax.vmap(one)(positions)
