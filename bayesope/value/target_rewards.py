"""What the running policy's rewards in the target show, and how they correct the values."""

from dataclasses import dataclass, replace

import numpy as np

from bayesope.cells.statistics import CellStatistics, RewardSums
from bayesope.sampling.arrays import TINY, summing
from bayesope.shift.draws import ShiftDraws, mean_in_target
from bayesope.shift.priors import Priors
from bayesope.value.drift import carried_over, corrected
from bayesope.value.valuation import Valuation, ValueDraws, policy_values


@dataclass(frozen=True)
class TargetRewards:
    predicted: np.ndarray  # (chain, draw, intent) the running policy's value, by the log alone
    seen: np.ndarray  # the same by the target alone
    drifted: ValueDraws  # values with the difference carried over to the candidates
    limits: tuple[float, float]  # of the rewards in both tables


def value_target_rewards(
    cells: CellStatistics,
    rewards: RewardSums,
    values: ValueDraws,
    log_range: tuple[float, float],
    rng: np.random.Generator,
) -> TargetRewards:
    mirrored = replace(cells, source_count=cells.target_count, target_count=cells.source_count)
    observed = policy_values(mirrored, rewards, _from_target(values.shift), rng)
    seen = observed.draws.intent_value[:, :, 0]
    limits = min(log_range[0], rewards.reward_range[0]), max(log_range[1], rewards.reward_range[1])
    drifted = np.clip(carried_over(values.intent_value, seen, rng), *limits)
    predicted = values.intent_value[:, :, 0]
    return TargetRewards(predicted, seen, replace(values, intent_value=drifted), limits)


def corrected_by(
    earned: TargetRewards, valuation: Valuation, priors: Priors, rng: np.random.Generator
) -> Valuation:
    """The valuation given the target's rewards. What they leave in doubt counts as drift."""
    before = valuation.draws
    values, scale = corrected(before.intent_value, earned.seen, valuation.spread[0], priors, rng)
    log_values = before.intent_value if before.log_intent_value is None else before.log_intent_value
    after = ValueDraws(before.shift, np.clip(values, *earned.limits), log_values, scale)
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
