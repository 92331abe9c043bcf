"""What the running policy's rewards in the target show: a test of the log, and a correction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesope.cells.statistics import CellStatistics, RewardSums
from bayesope.problems import Caveat
from bayesope.sampling.arrays import TINY, summing
from bayesope.shift.draws import ShiftDraws, mean_in_target
from bayesope.shift.priors import Priors
from bayesope.value.drift import carried_over, corrected
from bayesope.value.valuation import Valuation, ValueDraws, policy_values

_FALSE_ALARMS = 0.02  # for the overall test, and again for all the intents' tests together


@dataclass(frozen=True)
class RewardDrift:
    drifted: ValueDraws  # values with the drift carried over to the candidates
    seen: np.ndarray  # (chain, draw, intent) the running policy's value, by the target alone
    limits: tuple[float, float]  # of the rewards in both tables
    findings: dict[str, Any]
    caveats: list[Caveat]


def reward_drift(
    cells: CellStatistics,
    target_rewards: RewardSums,
    values: ValueDraws,
    reward_range: tuple[float, float],
    rng: np.random.Generator,
) -> RewardDrift:
    """Compare the running policy's reward in the target with what the log predicts for it."""
    mirrored = replace(cells, source_count=cells.target_count, target_count=cells.source_count)
    observed = policy_values(mirrored, target_rewards, _from_target(values.shift), rng)
    seen, predicted = observed.draws.intent_value[:, :, 0], values.intent_value[:, :, 0]
    share = values.shift.target_share
    overall = _compare((predicted * share).sum(-1), (seen * share).sum(-1), _FALSE_ALARMS)
    intents = {
        name: _compare(predicted[..., at], seen[..., at], _FALSE_ALARMS / len(cells.intents))
        for at, name in enumerate(cells.intents)
    }
    moved = [name for name, finding in intents.items() if finding["drifted"]]
    caveats = [_caveat(overall, moved)] if overall["drifted"] or moved else []
    low = min(reward_range[0], target_rewards.reward_range[0])
    high = max(reward_range[1], target_rewards.reward_range[1])
    drifted = np.clip(carried_over(values.intent_value, seen, rng), low, high)
    findings = {**overall, "drifted": bool(caveats), "intents": intents}
    return RewardDrift(replace(values, intent_value=drifted), seen, (low, high), findings, caveats)


def corrected_by(
    drift: RewardDrift, valuation: Valuation, priors: Priors, rng: np.random.Generator
) -> Valuation:
    """The valuation given the target's rewards. What they leave in doubt counts as drift."""
    before = valuation.draws
    values, scale = corrected(before.intent_value, drift.seen, valuation.spread[0], priors, rng)
    log_values = before.intent_value if before.log_intent_value is None else before.log_intent_value
    after = ValueDraws(before.shift, np.clip(values, *drift.limits), log_values, scale)
    added = after.covariance - before.covariance
    return replace(valuation, draws=after, drift=valuation.drift + added)


def _from_target(shift: ShiftDraws) -> ShiftDraws:
    """The same draws with the tables' roles swapped."""
    psi = (shift.target_share / (shift.source_share + TINY)).reshape(
        -1, shift.target_share.shape[-1]
    )

    def intent_given_cell(draws: np.ndarray, cell: np.ndarray, intent: np.ndarray) -> np.ndarray:
        if shift.drift:
            return shift.drift.intent_given_cell(draws, cell, intent)
        odds = (shift.intent_given_cell(draws, cell, intent) * psi[draws][:, intent]).T
        return np.asarray((odds / (summing(cell, len(mean)) @ odds + TINY)[cell]).T)

    mean = mean_in_target(shift)
    return replace(
        shift,
        unsupported=(),
        source_share=shift.target_share,
        target_share=shift.source_share,
        intent_given_cell=intent_given_cell,
        mean_intent_given_cell=mean,
        drift=None,
    )


def _compare(predicted: np.ndarray, observed: np.ndarray, false_alarms: float) -> dict[str, Any]:
    change = observed - predicted
    score = float(change.mean() / (change.std() + TINY))
    return {
        "predicted": float(np.median(predicted)),
        "observed": float(np.median(observed)),
        "standard_errors": score,
        "drifted": bool(2 * special.ndtr(-abs(score)) < false_alarms),
    }


def _caveat(overall: dict[str, Any], moved: list[str]) -> Caveat:
    where = f" It moved within {', '.join(map(repr, moved))}." if moved else ""
    message = (
        f"The running policy earns {overall['observed']:.4g} in the target, where the log predicts "
        f"{overall['predicted']:.4g} for this mix of intents.{where} Only that policy's change "
        "is seen: read the verdict that allows for the drift, or use a more recent log."
    )
    return Caveat("reward_drifted", message, details={"intents": moved})
