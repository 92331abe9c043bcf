"""What the target's own rewards show, and how they correct the values."""

from dataclasses import dataclass, replace

import numpy as np

from bayesope.cells.statistics import CellStatistics, RewardSums
from bayesope.sampling.arrays import TINY, summing
from bayesope.shift.draws import ShiftDraws, mean_in_target
from bayesope.shift.priors import Priors
from bayesope.value.drift import carried_over, corrected, lift_correction
from bayesope.value.valuation import Valuation, ValueDraws, policy_values


@dataclass(frozen=True)
class TargetRewards:
    predicted: np.ndarray  # (chain, draw, intent) the running policy's value, by the log alone
    seen: np.ndarray  # the same by the target alone
    drifted: ValueDraws  # values with the difference carried over to the candidates
    limits: tuple[float, float]  # of the rewards in both tables
    # (chain, draw) by candidate that the target has too: its lift there less the log's prediction
    surprises: dict[int, np.ndarray]
    lifts: dict[int, np.ndarray]  # and its lift by the target alone


def value_target_rewards(
    cells: CellStatistics,
    rewards: RewardSums,
    values: ValueDraws,
    logged: RewardSums,
    rng: np.random.Generator,
) -> TargetRewards:
    mirrored = replace(cells, source_count=cells.target_count, target_count=cells.source_count)
    observed = policy_values(mirrored, rewards, _from_target(values.shift), rng)
    seen = observed.draws.intent_value[:, :, 0]
    log_range, today, foreseen = logged.reward_range, observed.draws.value, values.value
    lifts = {
        policy: today[..., 1 + rewards.policies.index(name)] - today[..., 0]
        for policy, name in enumerate(logged.policies, 1)
        if name in rewards.policies and not _same_rows(rewards, logged)
    }
    surprises = {p: lift - foreseen[..., p] + foreseen[..., 0] for p, lift in lifts.items()}
    limits = min(log_range[0], rewards.reward_range[0]), max(log_range[1], rewards.reward_range[1])
    drifted = np.clip(carried_over(values.intent_value, seen, rng), *limits)
    predicted = values.intent_value[:, :, 0]
    drifted_values = replace(values, intent_value=drifted)
    return TargetRewards(predicted, seen, drifted_values, limits, surprises, lifts)


def _same_rows(first: RewardSums, second: RewardSums) -> bool:
    """The log given again as the target is no further evidence."""
    return np.array_equal(first.totals[:, 0, :2], second.totals[:, 0, :2]) and all(
        np.array_equal(
            first.totals[:, 1 + at, :2], second.totals[:, 1 + second.policies.index(name), :2]
        )
        for at, name in enumerate(first.policies)
        if name in second.policies
    )


def corrected_by(
    earned: TargetRewards, valuation: Valuation, priors: Priors, rng: np.random.Generator
) -> Valuation:
    """The valuation given the target's rewards. What they leave in doubt counts as drift."""
    before = valuation.draws
    values, scale = corrected(before.intent_value, earned.seen, valuation.spread[0], priors, rng)
    log_values = before.intent_value if before.log_intent_value is None else before.log_intent_value
    values = np.clip(values, *earned.limits)
    after = replace(before, intent_value=values, log_intent_value=log_values, reward_scale=scale)
    if earned.lifts:
        spread = valuation.spread[0] @ before.shift.target_share.mean((0, 1))
        value, change = after.value, np.zeros(before.intent_value.shape[:3])
        chance = rng.random(scale.shape), rng.standard_normal(scale.shape)
        for policy, seen in earned.lifts.items():
            lift = value[..., policy] - value[..., 0]
            change[..., policy] = lift_correction(lift, seen, spread, *chance)
        unmoved = replace(valuation, draws=after, limits=earned.limits)
        after = unmoved.moved(change.reshape(scale.size, -1), "drift").draws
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
