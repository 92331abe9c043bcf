"""The default posterior: dependence, shared error and drift, on top of the mappers' confusions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from bayesope.cells.statistics import CellStatistics
from bayesope.sampling.arrays import TINY
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.agreement import Reading, silent_cells
from bayesope.shift.allocation import CellSplit, draw_shares, draw_splits
from bayesope.shift.dependent_chains import Peak, find_peak, pose, run_dependent, traces
from bayesope.shift.dependent_model import PRIOR_ROWS, Prior
from bayesope.shift.draws import DriftDraws, ShiftDraws
from bayesope.shift.patterns import Pooling, pool_cells
from bayesope.shift.priors import Priors

_SUSPECT_SCORE = 3.0  # standard errors of a rise in agreement
_LEAST_AGREED_ROWS = 20  # in the log; with fewer, the rise may be a new intent's own
_NEGLIGIBLE = 0.05  # posterior probability of an account of the target that is not worth sampling
_SUSPECT_PSI, _LEAST_MISPLACED, _AUDITS_THAT_SHOW_AN_INTENT = 8.0, 0.03, 5
_PARAMETERS = (
    *("dependence", "shared_error", "leak", "firmness", "evenness"),
    *("drift", "hardness", "hidden_drift", "drift_scale", "hidden_scale", "purity"),
)


def sample_dependent(
    cells: CellStatistics,
    reading: Reading,
    priors: Priors,
    shared_error: float | None,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> ShiftDraws:
    """Sample the default model. `shared_error` is the user's own prior median, if any."""
    prior = prior_for(reading, priors, shared_error)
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


class _Account(NamedTuple):
    peak: Peak
    fallback: int | None  # the pattern of the default label
    chance: float


def _weigh_fallback(
    pooling: Pooling, prior: Prior, typical: np.ndarray, odds: float
) -> list[_Account]:
    """The model without a default label, with one, or both in that order.

    `odds` are the prior's, for any label. The posterior's are by Laplace's approximation.
    """
    patterns, intents = pooling.patterns, typical.shape[1]
    plain = find_peak(pose(patterns, prior, typical))
    suspect = _suspect(pooling, intents)
    if not patterns.target_rows @ suspect:
        return [_Account(plain, None, 1.0)]
    other = find_peak(pose(patterns._replace(apart=patterns.apart | suspect), prior, typical))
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
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Draws (chain, draw, ...) by name, and the sampler's statistics."""
    peak, fallback, _ = account
    run = run_dependent(peak, settings, rng, progress)
    blocks = []
    for sites in traces(peak.problem, run.parameters):
        block = draw_splits(peak.problem.patterns, sites, fallback, rng)
        for name, count, split in (
            ("source_share", cells.source_count, block["in_log"]),
            ("target_share", cells.target_count, block["in_target"]),
        ):
            block[name] = draw_shares(cells, pooling, count, split, rng)
        blocks.append(block | {name: sites[name] for name in _PARAMETERS})
    joined = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    shape = run.parameters.shape[:2]
    return {name: x.reshape(*shape, *x.shape[1:]) for name, x in joined.items()}, run.statistics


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
