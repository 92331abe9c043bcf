"""Caveats on how well the log supports a value: overlap, mean weights, rare rewards, intents."""

import numpy as np

from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, CellStatistics, RewardSums
from bayesope.problems import Caveat
from bayesope.sampling.arrays import TINY
from bayesope.shift.draws import ShiftDraws, mean_psi
from bayesope.value import resampling
from bayesope.value.resampling import Score
from bayesope.value.valuation import Valuation

_FEW_EFFECTIVE_ROWS = 30
_HEAVY_ROW = 0.1  # of the total weight
_FEW_REWARDS = 10
_FEW_CLEAR_ROWS = 5  # of an intent
_NOTABLE_SHARE = 0.01


def unsupported_intents(cells: CellStatistics, shift: ShiftDraws) -> list[Caveat]:
    clear_rows = cells.source_count @ shift.mean_intent_given_cell**2
    clear_rows[list(shift.unsupported)] = 0
    share = np.median(shift.target_share, axis=(0, 1))
    lacking = np.flatnonzero((clear_rows < _FEW_CLEAR_ROWS) & (share > _NOTABLE_SHARE))
    if len(cells.intents) == 1 or not len(lacking):
        return []
    names = [cells.intents[intent] for intent in lacking]
    total = float(np.median(shift.target_share[..., lacking].sum(-1)))
    message = (
        f"The log has next to no rows that are surely of {', '.join(map(repr, names))}, which make "
        f"up {total:.1%} of the target. The intervals allow any reward there. Log some of that "
        "traffic, or audit the logged rows that the mappers give it."
    )
    return [Caveat("intent_unsupported", message, details={"intents": names, "share": total})]


def policy_caveats(cells: CellStatistics, sums: RewardSums, valuation: Valuation) -> list[Caveat]:
    shift = valuation.draws.shift
    factor = shift.mean_intent_given_cell @ mean_psi(shift)
    found = [_few_rewards(sums, factor)]
    for policy in range(1, sums.totals.shape[1]):
        found += [_weights_off(cells, sums, valuation, policy), _weak_overlap(sums, factor, policy)]
    return [caveat for caveat in found if caveat is not None]


def _weights_off(
    cells: CellStatistics, sums: RewardSums, valuation: Valuation, policy: int
) -> Caveat | None:
    weights, name = valuation.weights, sums.policies[policy - 1]
    short = [cells.intents[intent] for intent in np.flatnonzero(weights.intent_short[:, policy])]
    if not weights.off[policy] and not short:
        return None
    mean, error = 1 - float(weights.shortfall[policy]), float(weights.error[policy])
    share = float(valuation.unexplored[policy] @ valuation.draws.shift.target_share.mean((0, 1)))
    message = f"The weights of {name!r} average {mean:.3f} (standard error {error:.3f}), not 1. "
    if not weights.off[policy]:
        message = f"The weights of {name!r} average less than 1 for {', '.join(map(repr, short))}. "
    if sums.smallest_propensity >= 1:
        message += "Every propensity is 1: the log never explored. "
    if mean > 1 and weights.off[policy]:
        message += (
            "The propensities are too small or the policy's probabilities too large, so the "
            "estimate may be biased. Check that both are probabilities of the logged action."
        )
    else:
        message += (
            f"About {share:.1%} of its traffic goes to actions that the log does not show, and "
            "the interval allows any reward there. Check the propensities, or explore more."
        )
    details = {"mean_weight": mean, "standard_error": error, "unsupported_share": share}
    return Caveat("weights_off", message, name, details)


def _weak_overlap(sums: RewardSums, factor: np.ndarray, policy: int) -> Caveat | None:
    """`factor` (cell,) is the shift's weight, E[psi | cell]."""
    name, rows = sums.policies[policy - 1], sums.rows.sum()
    total = factor @ sums.totals[:, policy, WEIGHT]
    squares = factor**2 @ resampling.squares(sums, Score.of(sums, {WEIGHT: 1.0}))[:, policy]
    effective = float(total**2 / (squares + TINY))
    heaviest = float((factor * sums.largest_weight[:, policy]).max() / (total + TINY))
    few = effective < min(_FEW_EFFECTIVE_ROWS, rows / 2)
    if not few and heaviest <= max(_HEAVY_ROW, 3 / rows):
        return None
    reward = factor @ np.abs(sums.totals[:, policy, WEIGHTED_REWARD])
    largest = (factor * sums.largest_weighted_reward[:, policy]).max()
    carried = float(min(largest / (reward + TINY), 1))
    message = (
        f"The log says little about {name!r}: its {rows:,.0f} rows have an effective sample size "
        f"of {effective:.1f}. One row carries {heaviest:.0%} of the weight, and one "
        f"{carried:.0%} of the estimate. "
        if total > 0
        else f"{name!r} gives every logged action probability 0, so the log says nothing about it. "
    )
    details = {
        "effective_sample_size": effective,
        "largest_weight_share": heaviest,
        "largest_row_share": carried,
    }
    return Caveat("weak_overlap", message + "Log more of the actions that it takes.", name, details)


def _few_rewards(sums: RewardSums, factor: np.ndarray) -> Caveat | None:
    """Too few rows differ from one end of the range, by the shift's weights."""
    counts = []
    for end in sums.reward_range:
        distance = Score.of(sums, {WEIGHTED_REWARD: 1.0}, -end)
        total = factor @ distance.total(sums.totals)[:, 0]
        counts.append(total**2 / (factor**2 @ resampling.squares(sums, distance)[:, 0] + TINY))
    count, end = min(zip(counts, sums.reward_range, strict=True))
    if count >= _FEW_REWARDS:
        return None
    message = (
        f"In effect only {count:.0f} logged rows have a reward other than {end:g}, so the "
        "intervals rest mostly on the prior. Log more rows, or use a more frequent reward."
    )
    return Caveat("few_rewards", message, details={"effective_rewards": float(count)})
