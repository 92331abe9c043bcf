"""How well the log supports a value: overlap, mean weights, rare rewards, intents."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesope.arrays import TINY
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.options.reading import REWARD
from bayesope.problems import Finding
from bayesope.statistics import WEIGHT, WEIGHTED_REWARD, CellStatistics, RewardSums
from bayesope.value.draws import Valuation
from bayesope.value.resampling import Score
from bayesope.value.residuals import effective_rows, residuals
from bayesope.value.support import ALARM
from bayesope.wording import listing, percent

_FEW_EFFECTIVE_ROWS = 30
_HEAVY_ROW = 0.1  # of the total weight
_CATALOGUE = 0.005  # a propensity
_FEW_REWARDS = 10
_FEW_CLEAR_ROWS = 5  # of an intent
_FEWEST_ROWS = 2  # with fewer in the log, an intent's reward is the prior's guess
_NOTABLE_SHARE = 0.01
_OF_WEIGHTS = "weights_off", "weak_overlap"
EXPLORE = NextStep(
    "exploration",
    None,
    "More rows of this kind will not help: check the propensities, and log traffic on which the "
    "candidate's actions have a chance.",
)
_NEAR = NextStep(
    "exploration",
    None,
    "Log traffic under a policy closer to the candidate, such as a small live test of it.",
)


def unsupported_intents(evidence: Evidence) -> list[Finding]:
    cells, shift = evidence.cells, evidence.shift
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
    return [Finding("intent_unsupported", message, details={"intents": names, "share": total})]


def lacking_intents(
    warnings: Sequence[Finding], intents: Sequence[str], log_rows: np.ndarray, mix: np.ndarray
) -> tuple[list[str], float]:
    """The intents of any mix that the log lacks, and their share of it."""
    found = coded(warnings, "intent_unsupported")
    named = {intent for each in found for intent in each.details.get("intents", ())}
    lacking = ((log_rows < _FEWEST_ROWS) | [intent in named for intent in intents]) & (mix > 0)
    return [intents[index] for index in np.flatnonzero(lacking).tolist()], float(mix[lacking].sum())


def intent_doubts(stakes: Stakes) -> Iterator[Doubt]:
    names, share = lacking_intents(stakes.warnings, stakes.intents, stakes.log_rows, stakes.mix)
    if names and len(stakes.intents) > 1:
        clause = f"the log lacks {listing(names, 3)}, with {percent(share)} of the traffic"
        step = NextStep("log_rows", None, "Log decisions on the intents that the log lacks.")
        yield Doubt("intent_unsupported", clause, share * stakes.reward_width, step)


def poor_weights(evidence: Evidence) -> Iterator[Finding]:
    if table := evidence.table:
        valuation, sums = evidence.posterior.valuations[0], table.strata.rewards
        today = table.weights.today
        effective = effective_rows(Score.of(sums, {WEIGHT: today}), 0 * table.strata.cell)[0]
        for policy in range(1, sums.totals.shape[1]):
            off = _weights_off(evidence.cells, sums, valuation, policy)
            weak = _weak_overlap(sums, today[:, policy], float(effective[policy]), policy)
            yield from filter(None, (off, weak))


def weight_doubts(stakes: Stakes) -> Iterator[Doubt]:
    width = stakes.reward_width
    for name in stakes.policies:
        off, weak = (coded(stakes.warnings, code, name) for code in _OF_WEIGHTS)
        if (off or weak) and (share := stakes.unexplored[name]) > 0:
            clause = f"{name} sends {percent(share)} of traffic to actions that the log never took"
            # The interval goes part of the way to either end of the range already.
            yield Doubt((off or weak)[0].code, clause, share * width / 2, EXPLORE if off else _NEAR)
        mean = stakes.mean_weight[name]
        if any(mean - 1 > ALARM * found.details.get("standard_error", 0) for found in off):
            clause = f"the weights of {name} average {mean:.3g} and not 1"
            yield Doubt("weights_off", clause, (1 - 1 / mean) * width, EXPLORE)
        for found in weak:
            heaviest = found.details["largest_weight_share"]
            clause = f"one row holds {percent(heaviest)} of the weight of {name}"
            yield Doubt("weak_overlap", clause, heaviest * width, _NEAR)


def _weights_off(
    cells: CellStatistics, sums: RewardSums, valuation: Valuation, policy: int
) -> Finding | None:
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
    elif (departed := weights.departed[policy]) > 0:
        certain = (
            f"On {percent(departed)} of the log, {name!r} takes another action where the logged "
            "one had propensity 1. "
        )
        message = certain if abs(mean - 1) < ALARM * error else message + certain
        message += "If the other rows are an exploration bucket, mark them with --explored. "
    if mean - 1 > ALARM * error:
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
    return Finding("weights_off", message, name, details)


def _weak_overlap(
    sums: RewardSums, factor: np.ndarray, effective: float, policy: int
) -> Finding | None:
    name, rows = sums.policies[policy - 1], sums.rows.sum()
    total = factor @ sums.totals[:, policy, WEIGHT]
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
    message += "Log more of the actions that it takes."
    if sums.smallest_propensity < _CATALOGUE:
        message += " In a large catalogue, weigh by category with --action-group."
    return Finding("weak_overlap", message, name, details)


def heavy_metrics(evidence: Evidence) -> Iterator[Finding]:
    """Of a guardrail or a denominator. The reading of the log says the same of the reward."""
    for column, sums in evidence.table.strata.metrics.items() if evidence.table else ():
        largest, total = max(map(abs, sums.reward_range)), sums.totals[:, 0, WEIGHTED_REWARD].sum()
        total *= sums.rows.sum() / sums.totals[:, 0, WEIGHT].sum()
        share = largest / max(abs(total), largest) if total and sums.range_source != "unit" else 0
        if column != REWARD and share > max(_HEAVY_ROW, 100 / sums.rows.sum()):
            message = (
                f"The largest {column} is {share:.0%} of the log's total. Larger ones may be "
                "unseen; compare with a copy of the column that is capped."
            )
            yield Finding(
                "heavy_rewards", message, details={"largest_row": share, "column": column}
            )


def few_rewards(evidence: Evidence) -> Iterator[Finding]:
    """Too few rows differ from one end of a metric's range, by today's weights."""
    if (table := evidence.table) is None:
        return
    whole, today = 0 * table.strata.cell, table.weights.today
    for column in evidence.posterior.metrics:
        sums = table.strata.metric(column)
        count, end = min(
            (effective_rows(residuals(sums, today, end), whole)[0, 0], end)
            for end in sums.reward_range
        )
        if count < _FEW_REWARDS and (column == REWARD or count > 1e-6 or end == 0):
            message = (
                f"In effect only {count:.0f} logged rows have a {column or 'reward'} other than "
                f"{end:g}, so the intervals rest mostly on the prior. Log more rows, or use a more "
                f"frequent {'outcome' if column else 'reward'}."
            )
            details = {"effective_rewards": float(count)} | ({"column": column} if column else {})
            yield Finding("few_rewards", message, details=details)
