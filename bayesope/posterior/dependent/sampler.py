"""The default posterior: dependence, shared error and drift, on top of the mappers' confusions."""

from collections.abc import Callable

import jax
import numpy as np
from scipy import special

from bayesope.data.cells import CellStatistics
from bayesope.posterior.arrays import TINY
from bayesope.posterior.dependent.allocation import CellSplit, draw_shares, draw_splits
from bayesope.posterior.dependent.chains import Peak, find_peak, pose, run_dependent, traces
from bayesope.posterior.dependent.model import PRIOR_ROWS, Prior
from bayesope.posterior.dependent.patterns import Pooling, pool_cells, silent_cells
from bayesope.posterior.dependent.reading import Reading
from bayesope.posterior.priors import Priors
from bayesope.posterior.sampling.draws import DriftDraws, ShiftDraws
from bayesope.posterior.sampling.settings import SamplerSettings

_PARAMETERS = (
    *("dependence", "shared_error", "leak", "firmness", "evenness"),
    *("drift", "hardness", "hidden_drift", "drift_scale", "hidden_scale", "purity"),
)
_SUSPECT_SCORE = 3.0  # standard errors of a rise in agreement, from which a fallback is weighed
_SUSPECT_PSI, _LEAST_MISPLACED, _AUDITS_THAT_SHOW_AN_INTENT = 8.0, 0.03, 5
_LEAST_AGREED_ROWS = 20
_NEGLIGIBLE = 0.05  # posterior probability of an explanation that is not worth sampling


def prior_for(reading: Reading, priors: Priors, shared_error: float | None) -> Prior:
    """`shared_error` is the user's own prior median, if any."""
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


def sample_dependent(
    cells: CellStatistics,
    reading: Reading,
    priors: Priors,
    shared_error: float | None,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> ShiftDraws:
    prior, prior_shared = (
        prior_for(reading, priors, shared_error),
        reading.shared_odds(priors, shared_error),
    )

    def typical(dependence: float, shared: float) -> np.ndarray:
        floor = prior.shared_floor * shared / (prior_shared + TINY)
        odds = reading.hidden.odds(dependence, shared - floor, floor + 1e-6)
        return np.asarray(odds / odds.sum(1, keepdims=True))

    expected = typical(reading.dependence_odds(priors), prior_shared)
    pooling = pool_cells(cells, reading.mode.confusion, reading.hidden, expected)
    progress("Compiling the default model")
    explanations = _explanations(pooling, prior, pooling.mean @ expected, priors.fallback)
    shape = (settings.num_chains, settings.num_samples)
    chosen = rng.choice(len(explanations), shape, p=[chance for *_, chance in explanations])
    runs = [
        _sample(cells, pooling, peak, fallback, settings, rng, progress)
        for peak, fallback, _ in explanations
    ]
    drawn, statistics = runs[0]
    for mixed, other in zip(runs[0], runs[-1], strict=True):
        for name, values in mixed.items():
            values[chosen > 0] = other[name][chosen > 0]

    fitted = typical(np.median(drawn["dependence"]), np.median(drawn["shared_error"]))
    in_log = CellSplit.of(cells, pooling, fitted, np.concatenate(drawn["in_log"]))
    drift = None
    if cells.target_count.any():
        peak, fallback, _ = explanations[-1]
        in_target = CellSplit.of(cells, pooling, fitted, np.concatenate(drawn["in_target"]))
        drift = DriftDraws(
            scale=drawn["drift_scale"],
            hidden_scale=drawn["hidden_scale"],
            fallen_back=drawn["fallen_back"],
            fallback=None
            if fallback is None
            else cells.intents[pooling.patterns.intent[fallback, 0]],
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


def _explanations(
    pooling: Pooling, prior: Prior, typical: np.ndarray, fallback_odds: float
) -> list[tuple[Peak, int | None, float]]:
    """The model without and with a default label: each one's peak, that pattern, and its chance.

    Only the label on which the mappers' agreement rose most is tried. The chances are by Laplace's
    approximation.
    """
    patterns, intents = pooling.patterns, typical.shape[1]
    plain = find_peak(pose(patterns, prior, typical))
    leader, agreed = patterns.intent[:, 0], pooling.unanimous
    tables = (
        np.array(
            [
                [
                    np.bincount(leader, rows * kind, intents)
                    for kind in (agreed, ~agreed & ~patterns.apart)
                ]
                for rows in (patterns.source_rows, patterns.target_rows)
            ]
        )
        + PRIOR_ROWS
    )
    rise = np.log(tables[1, 0] / tables[1, 1] * tables[0, 1] / tables[0, 0])
    score = rise / np.sqrt((1 / tables).sum((0, 1)))
    # The log must show how often the mappers agree on an intent, or a new one would be suspect.
    shown = np.bincount(leader, patterns.source_rows * patterns.believed[:, 0] * agreed, intents)
    score *= shown >= _LEAST_AGREED_ROWS
    suspect = agreed & (leader == score.argmax())
    if score.max() < _SUSPECT_SCORE or not (patterns.target_rows @ suspect):
        return [(plain, None, 1.0)]
    other = find_peak(pose(patterns._replace(apart=patterns.apart | suspect), prior, typical))
    chance = special.expit(
        other.log_evidence - plain.log_evidence + np.log(fallback_odds / intents)
    )
    chance = chance.round() if min(chance, 1 - chance) < _NEGLIGIBLE else chance
    both = [(plain, None, 1 - chance), (other, int(suspect.argmax()), chance)]
    return [explanation for explanation in both if explanation[-1]]


def _sample(
    cells: CellStatistics,
    pooling: Pooling,
    peak: Peak,
    fallback: int | None,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Draws (chain, draw, ...) by name, and the sampler's statistics."""
    run = run_dependent(peak, settings, rng, progress)
    blocks = []
    for sites in traces(peak.problem, run.parameters):
        block = draw_splits(peak.problem.patterns, sites, fallback, rng)
        block["source_share"] = draw_shares(
            cells, pooling, cells.source_count, block["in_log"], rng
        )
        block["target_share"] = draw_shares(
            cells, pooling, cells.target_count, block["in_target"], rng
        )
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
