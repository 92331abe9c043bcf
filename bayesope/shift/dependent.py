"""Sample the default model: dependence, shared error and drift, on top of the confusions.

NUTS runs in coordinates where the posterior is nearly round, which come from its peak.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.util import log_density
from scipy import optimize, special

from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.sampling.arrays import TINY, Array
from bayesope.sampling.compiling import Kept
from bayesope.sampling.convergence import Completing, Run, sample_until_converged
from bayesope.sampling.nuts import Chains, start_at, threads
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.agreement import Reading, silent_cells
from bayesope.shift.allocation import CellSplit, draw_shares, draw_splits
from bayesope.shift.dependent_model import PRIOR_ROWS, Prior, Sites, default_model
from bayesope.shift.draws import DriftDraws, ShiftDraws
from bayesope.shift.patterns import Patterns, Pooling, pool_cells
from bayesope.shift.priors import Priors

_SUSPECT_SCORE = 3.0  # standard errors of a rise in agreement
_LEAST_AGREED_ROWS = 20  # in the log; with fewer, the rise may be a new intent's own
_NEGLIGIBLE = 0.05  # posterior probability of an account of the target that is not worth sampling
_SUSPECT_PSI, _LEAST_MISPLACED, _AUDITS_THAT_SHOW_AN_INTENT = 8.0, 0.03, 5
_PARAMETERS = (
    *("dependence", "shared_error", "leak", "firmness", "evenness"),
    *("drift", "hardness", "hidden_drift", "drift_scale", "hidden_scale", "split_scale", "purity"),
)
_LEAST_CURVATURE = 0.5  # the priors' is about 1
_SQUEEZE = 0.5  # of the tail towards a target share of 0
_REACH = 2.5  # of a tree, in posterior standard deviations. A poor run gets longer ones
_CHUNK = 100  # draws in one compiled call


class Problem(NamedTuple):
    """A position holds scores for the log-normal sites, the hardness, the leaks and the target."""

    patterns: Patterns
    prior: Prior
    guess: Array  # (intent,) of the target shares
    error: Array  # (intent,) and of their standard errors

    @property
    def size(self) -> int:
        return len(self.prior.log_normal) + 1 + 2 * len(self.guess)

    def sites(self, position: Array) -> Sites:
        """Each value is an increasing function of one coordinate."""
        prior = self.prior
        scores, (leak, target) = position, jnp.split(position[len(prior.log_normal) + 1 :], 2)
        sites = {
            name: median * jnp.exp(spread * scores[at])
            for at, (name, (median, spread)) in enumerate(sorted(prior.log_normal.items()), 1)
        }
        # Linear in the share where rows pin it down, and a squeezed logarithm near 0.
        distance = self.guess / self.error + target
        squeeze = jnp.exp(-_SQUEEZE * jax.nn.softplus(-distance) ** 2)
        return sites | {
            "hardness": prior.hardness * scores[0],
            "leak": prior.leak_spread * leak,
            "target_mass": self.error * jax.nn.softplus(distance) * squeeze,
        }

    def run(self, sites: Sites) -> tuple[Array, Sites]:
        """The log density, and the model's trace."""
        return log_density(default_model, (self.patterns, self.prior, len(self.guess)), {}, sites)

    def potential(self, position: Array) -> Array:
        sites, slopes = jax.jvp(self.sites, (position,), (jnp.ones_like(position),))
        return -self.run(sites)[0] - jnp.log(jnp.hstack(list(slopes.values()))).sum()


class _Peak(NamedTuple):
    problem: Problem
    position: np.ndarray
    root: np.ndarray  # of the inverse curvature
    log_evidence: float


class _Account(NamedTuple):
    peak: _Peak
    fallback: int | None  # the pattern of the default label
    chance: float


def sample_dependent(
    cells: CellStatistics,
    reading: Reading,
    priors: Priors,
    shared_error: float | None,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> ShiftDraws:
    """`shared_error` is the user's own prior median, if any."""
    prior = prior_for(reading, priors, shared_error)
    if cells.target_count @ (cells.audited != NOT_AUDITED):
        prior.log_normal["split_drift"] = prior.log_normal["hidden_drift"]
    prior_shared = reading.shared_odds(priors, shared_error)

    def typical(dependence: float, shared: float) -> np.ndarray:
        floor = prior.shared_floor * shared / (prior_shared + TINY)
        odds = reading.hidden.odds(dependence, shared - floor, floor + 1e-6)
        return np.asarray(odds / odds.sum(1, keepdims=True))

    expected = typical(reading.dependence_odds(priors), prior_shared)
    pooling = pool_cells(cells, reading.mode.confusion, reading.hidden, expected)
    progress("Compiling the default model")
    accounts = _weigh_fallback(pooling, prior, pooling.mean @ expected, priors.fallback)
    shape = (settings.num_chains, settings.num_samples)
    chosen = rng.choice(len(accounts), shape, p=[each.chance for each in accounts])
    runs = [_sample(cells, pooling, each, settings, rng, progress) for each in accounts]
    drawn, statistics = runs[0]  # each draw comes from one account's run, picked by its chance
    for mixed, other in zip(runs[0], runs[-1], strict=True):
        for name, values in mixed.items():
            values[chosen > 0] = other[name][chosen > 0]

    fitted = typical(np.median(drawn["dependence"]), np.median(drawn["shared_error"]))
    in_log = CellSplit.of(cells, pooling, fitted, np.concatenate(drawn["in_log"]))
    drift = None
    if cells.target_count.any():
        peak, fallback, _ = accounts[-1]
        leader = pooling.patterns.intent[:, 0]
        in_target = CellSplit.of(cells, pooling, fitted, np.concatenate(drawn["in_target"]))
        drift = DriftDraws(
            scale=drawn["drift_scale"],
            hidden_scale=drawn["hidden_scale"],
            fallen_back=drawn["fallen_back"],
            fallback=None if fallback is None else cells.intents[leader[fallback]],
            silent=silent_cells(cells),
            apart=peak.problem.patterns.apart[pooling.pattern],
            intent_given_cell=in_target,
            mean_intent_given_cell=in_target.mean(),
        )
    return ShiftDraws(
        model="dependent",
        source_share=drawn["source_share"],
        target_share=drawn["target_share" if drift else "source_share"],
        intent_given_cell=in_log,
        mean_intent_given_cell=in_log.mean(),
        mean_confusion=reading.mode.confusion,
        unsupported=_maybe_absent(cells, reading, fitted),
        sample_stats=statistics,
        drift=drift,
        parameters={name: drawn[name] for name in _PARAMETERS},
    )


def prior_for(reading: Reading, priors: Priors, shared_error: float | None) -> Prior:
    dependence, shared = reading.dependence_odds(priors), reading.shared_odds(priors, shared_error)
    parts = (shared, 0.0, 0.0)
    if shared_error is None:
        parts = (0.0, (shared - priors.shared_floor) / dependence, priors.shared_floor)
    log_normal = {
        "dependence": (dependence, priors.dependence_spread),
        "shared_factor": (1.0, priors.shared_spread),
        "firmness": (priors.firmness, priors.firmness_spread),
        "drift": (priors.drift, priors.drift_spread),
        "hidden_drift": (priors.hidden_drift, priors.hidden_spread),
        "evenness": (priors.target_share, 1.0),
    }
    prior = Prior(
        log_normal,
        *parts,
        priors.leak_spread,
        priors.hardness,
        priors.least_noise,
        priors.impure_drift,
        priors.target_share,
    )
    return jax.tree.map(float, prior)


def _weigh_fallback(
    pooling: Pooling, prior: Prior, typical: np.ndarray, odds: float
) -> list[_Account]:
    """The model without a default label, with one, or both in that order.

    `odds` are the prior's, for any label. The posterior's are by Laplace's approximation.
    """
    patterns, intents = pooling.patterns, typical.shape[1]
    plain = _find_peak(_pose(patterns, prior, typical))
    suspect = _suspect(pooling, intents)
    if not patterns.target_rows @ suspect:
        return [_Account(plain, None, 1.0)]
    other = _find_peak(_pose(patterns._replace(apart=patterns.apart | suspect), prior, typical))
    chance = special.expit(other.log_evidence - plain.log_evidence + np.log(odds / intents))
    chance = chance.round() if min(chance, 1 - chance) < _NEGLIGIBLE else chance
    both = [_Account(plain, None, 1 - chance), _Account(other, int(suspect.argmax()), chance)]
    return [account for account in both if account.chance]


def _suspect(pooling: Pooling, intents: int) -> np.ndarray:
    """(pattern,) masks the label on which the mappers' agreement rose most, if it clearly rose."""
    patterns, agreed = pooling.patterns, pooling.unanimous
    leader, disputed = patterns.intent[:, 0], ~agreed & ~patterns.apart
    (agreed_before, disputed_before), (agreed_now, disputed_now) = table = PRIOR_ROWS + np.array(
        [
            [np.bincount(leader, rows * kind, intents) for kind in (agreed, disputed)]
            for rows in (patterns.source_rows, patterns.target_rows)
        ]
    )
    rise = np.log(agreed_now / disputed_now * disputed_before / agreed_before)
    shown = np.bincount(leader, patterns.source_rows * patterns.believed[:, 0] * agreed, intents)
    score = rise / np.sqrt((1 / table).sum((0, 1))) * (shown >= _LEAST_AGREED_ROWS)
    return np.asarray(agreed & (leader == score.argmax()) & (score.max() >= _SUSPECT_SCORE))


def _sample(
    cells: CellStatistics,
    pooling: Pooling,
    account: _Account,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> Run:
    """Its parameters are draws (chain, draw, ...) by name."""
    peak, fallback, _ = account
    chains, settings = _warm_chains(peak, settings, rng, progress)

    def of_block(positions: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        sites = _trace(peak.problem, positions)
        block = draw_splits(peak.problem.patterns, sites, fallback, rng)
        for name, count, split in (
            ("source_share", cells.source_count, block["in_log"]),
            ("target_share", cells.target_count, block["in_target"]),
        ):
            block[name] = draw_shares(cells, pooling, count, split, rng)
        return block | {name: sites[name] for name in _PARAMETERS}

    def complete(positions: np.ndarray) -> dict[str, np.ndarray]:
        flat = np.concatenate(positions)
        first, *rest = np.split(flat, range(_CHUNK, len(flat), _CHUNK))
        blocks = [of_block(first, rng)]  # alone, for NumPyro cannot trace in two threads at once
        with threads(settings.num_chains) as pool:
            blocks += pool.map(of_block, rest, rng.spawn(len(rest)))
        joined = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        return {name: x.reshape(*positions.shape[:2], *x.shape[1:]) for name, x in joined.items()}

    # What the review judges convergence by, so that no run fails there without a retry.
    watched = itemgetter("source_share", "target_share", *_PARAMETERS)
    return sample_until_converged(Completing(chains, complete), settings, watched, progress)


def _maybe_absent(cells: CellStatistics, reading: Reading, fitted: np.ndarray) -> tuple[int, ...]:
    """Intents that grew a lot from a share of the log that misplaced rows alone could supply."""
    source, intents = reading.mode.source_share, np.arange(len(cells.intents))
    moved = np.maximum(fitted - reading.hidden.believed, 0).sum(1)
    misplaced = np.average(moved, weights=cells.source_count)
    audited = np.equal.outer(intents, cells.audited) @ cells.source_count
    strays = max(misplaced, _LEAST_MISPLACED) / (len(intents) - 1)
    grew = reading.mode.target_share > _SUSPECT_PSI * source
    return tuple(
        intents[grew & (source < strays) & (audited < _AUDITS_THAT_SHOW_AN_INTENT)].tolist()
    )


def _pose(patterns: Patterns, prior: Prior, typical: np.ndarray) -> Problem:
    """Coordinates from a rough fit of the target, at `typical` splits (pattern, intent)."""
    logged = patterns.real * (patterns.source_rows + PRIOR_ROWS)
    joint = logged[:, None] / logged.sum() * typical
    source, used = joint.sum(0), patterns.real & ~patterns.apart
    given, seen, rows = joint[used] / source, patterns.target_rows[used], patterns.target_rows.sum()
    target = source
    for _ in range(30):  # EM
        dealt = target * ((seen / (given @ target)) @ given)
        target = (dealt + PRIOR_ROWS) / (rows * given.sum(0) + PRIOR_ROWS * len(source))
    expected, psi = given @ target, target / source
    misfit = np.median((seen / (rows + 1) - expected) ** 2 / expected) if rows else 1.0
    # Half of the rows that are not the leader's may be in doubt.
    strays = expected - joint[used].sum(1) * psi[patterns.intent[used, 0]]
    variance = expected * (1 / (rows + 1) + 2 * misfit) + expected**2 / logged[used] + strays**2 / 4
    precision = (1 / variance) @ given**2 + len(source)
    return Problem(patterns, prior, target, precision**-0.5)


def _find_peak(problem: Problem) -> _Peak:
    intents, start = len(problem.guess), np.zeros(problem.size)
    options = {"maxiter": 200, "ftol": 0.0, "gtol": 0.1}
    bounds = [(-8, 8)] * (len(start) - intents) + [(None, None)] * intents
    with jax.enable_x64(True):
        density = jax.device_put(_Posterior(problem, start, np.eye(len(start))))

    def evaluate(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chain = start_at(density, position)
        return np.where(chain.slope.any(), chain.potential, np.inf), chain.slope

    mode = optimize.minimize(evaluate, start, jac=True, bounds=bounds, options=options).x
    depth, slope = evaluate(mode)
    curvature = np.array([evaluate(mode + step)[1] - slope for step in 1e-3 * np.eye(len(mode))])
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2e-3)
    values = np.maximum(values, _LEAST_CURVATURE)
    return _Peak(problem, mode, vectors / np.sqrt(values), float(-depth - np.log(values).sum() / 2))


def _warm_chains(
    peak: _Peak,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> tuple[Chains, SamplerSettings]:
    """Chains that draw the problem's positions, and the settings to go on with."""
    posterior = _Posterior(peak.problem, peak.position, peak.root)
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


class _Posterior(NamedTuple):
    """The problem's position is centre + root @ point."""

    problem: Problem
    centre: Array
    root: Array

    def potential(self, point: Array) -> Array:
        return self.problem.potential(self.parameters(point))

    def parameters(self, point: Array) -> Array:
        return self.centre + self.root @ point

    def refitted(self, positions: np.ndarray) -> "_Posterior":
        """With coordinates from draws (chain, draw, coordinate), shrunk towards these ones."""
        flat = positions.reshape(-1, len(self.centre))
        trust = len(flat) / (len(flat) + 3 * len(self.centre))
        covariance = trust * np.cov(flat.T) + (1 - trust) * self.root @ self.root.T
        return _Posterior(self.problem, flat.mean(0), np.linalg.cholesky(covariance))


@Kept
def _traced(problem: Problem, positions: Array) -> Sites:
    def one(position: Array) -> Sites:
        trace = problem.run(problem.sites(position))[1]
        return {name: site["value"] for name, site in trace.items() if not site.get("is_observed")}

    return jax.vmap(one)(positions)
