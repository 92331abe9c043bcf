"""Test the assumption that rewards within an intent are unchanged, when the target has rewards."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesope.data.cells import CellStatistics, RewardSums
from bayesope.posterior.arrays import TINY, summing
from bayesope.posterior.sampling.draws import ShiftDraws, ValueDraws, mean_psi
from bayesope.posterior.value.valuation import policy_values
from bayesope.problems import Caveat

_FALSE_ALARMS = 0.02  # for the overall test, and again for all the intents' tests together


@dataclass(frozen=True)
class RewardDrift:
    drifted: ValueDraws  # values with the drift carried over to the candidates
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
    drifted = np.clip(_carried_over(values.intent_value, seen, rng), low, high)
    findings = {**overall, "drifted": bool(caveats), "intents": intents}
    return RewardDrift(ValueDraws(values.shift, drifted), findings, caveats)


def _from_target(shift: ShiftDraws) -> ShiftDraws:
    """The same draws with the tables' roles swapped."""
    psi = (shift.target_share / (shift.source_share + TINY)).reshape(
        -1, shift.target_share.shape[-1]
    )

    def intent_given_cell(draws: np.ndarray, cell: np.ndarray, intent: np.ndarray) -> np.ndarray:
        odds = (shift.intent_given_cell(draws, cell, intent) * psi[draws][:, intent]).T
        return np.asarray((odds / (summing(cell, len(mean)) @ odds + TINY)[cell]).T)

    mean = shift.mean_intent_given_cell * mean_psi(shift) + TINY
    return replace(
        shift,
        unsupported=(),
        source_share=shift.target_share,
        target_share=shift.source_share,
        intent_given_cell=intent_given_cell,
        mean_intent_given_cell=mean / mean.sum(1, keepdims=True),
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


def _carried_over(values: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Only the running policy's drift is seen. A candidate may gain the same amount, the same
    factor or anything between, so each draw picks a blend, most often one of those two."""
    running, seen = values[:, :, :1], seen[:, :, None]
    by_amount = values + seen - running
    positive = (running > 0) & (seen >= 0)
    by_factor = np.where(positive, values * seen / np.where(positive, running, 1), by_amount)
    blend = np.clip(4 * rng.random((*values.shape[:2], 1, 1)) - 1.5, 0, 1)
    return np.asarray(blend * by_amount + (1 - blend) * by_factor)


def _caveat(overall: dict[str, Any], moved: list[str]) -> Caveat:
    where = f" It moved within {', '.join(map(repr, moved))}." if moved else ""
    message = (
        f"The running policy earns {overall['observed']:.4g} in the target, where the log predicts "
        f"{overall['predicted']:.4g} for this mix of intents.{where} The model assumes no such "
        "change: read the verdict that allows for the drift, or use a more recent log."
    )
    return Caveat("reward_drifted", message, details={"intents": moved})
