"""Lay a table's reward sums out on the cell axis, and say what its extremes carry."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np

from bayesope.cells.facts import Carried, LargestRows, RewardCap
from bayesope.cells.scan import LogPart, largest_weighted_rewards
from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, RewardSums, UnitSums
from bayesope.cells.sums import TableSums, group_codes, rounded
from bayesope.problems import Caveat, InputError
from bayesope.tables.names import listing

Range = tuple[float, float]

_FEW = 10  # "the largest rows"
_NEGLIGIBLE = 0.001  # if the largest row carries less, the largest few are not worth a pass
_HEAVY = 0.25


def _reward_range(tables: Sequence[TableSums], given: Range | None) -> tuple[Range, str]:
    low = min(float(table.sums.least_reward.min()) for table in tables)
    high = max(float(table.sums.greatest_reward.max()) for table in tables)
    if given is not None:
        if low < given[0] or high > given[1]:  # only saved statistics get this far
            raise InputError(
                f"Rewards in {listing(table.name for table in tables)} run from {low:g} to "
                f"{high:g}, outside --reward-range {given[0]:g} {given[1]:g}. Widen the range."
            )
        return given, "given"
    if low >= 0 and high <= 1:
        return (0.0, 1.0), "unit"
    return ((low, high) if low < high else (min(low, 0.0), max(high, 0.0))), "observed"


def reward_sums(
    table: TableSums, cell: np.ndarray, size: int, given: Range | None, *others: TableSums
) -> RewardSums:
    """The range of rewards covers the other tables too."""
    reward_range, range_source = _reward_range([*others, table], given)
    sums, contents = table.combined(cell, size), table.contents
    if not contents.weighted:
        sums.largest[:, 0, WEIGHT] = sums.rows > 0
        sums.largest[:, 0, WEIGHTED_REWARD] = np.maximum(-sums.least_reward, sums.greatest_reward)
    largest = np.nan_to_num(sums.largest)
    modelled = [policy in contents.modelled for policy in range(len(contents.policies) + 1)]
    predicted = np.where(modelled, sums.predicted_value, np.nan)
    return RewardSums(
        policies=contents.policies,
        reward_range=reward_range,
        range_source=range_source,
        rows=_steady(sums.rows),
        totals=_steady(sums.totals),
        pairs=np.array(contents.pairs),
        products=_steady(sums.products),
        largest_weight=largest[..., WEIGHT].copy(),
        largest_weighted_reward=largest[..., WEIGHTED_REWARD].copy(),
        smallest_propensity=float(table.sums.least_propensity.min()) if contents.policies else 1.0,
        predicted_value=_steady(predicted) if contents.modelled else None,
        units=None if table.bucket is None else _unit_sums(table.sums.totals, table.bucket, cell),
    )


def _steady(values: np.ndarray) -> np.ndarray:
    """Rounded, and in rows: the order in memory decides the order in which NumPy adds."""
    return np.ascontiguousarray(rounded(values))


def _unit_sums(totals: np.ndarray, bucket: np.ndarray, cell: np.ndarray) -> UnitSums:
    first, entry = group_codes([bucket, cell], len(cell))
    _, numbered = np.unique(bucket[first], return_inverse=True)
    merged = np.apply_along_axis(lambda column: np.bincount(entry, column), 0, totals)
    return UnitSums(numbered, cell[first], _steady(merged))


def cap_facts(table: TableSums) -> RewardCap | None:
    sums, cap = table.sums, table.contents.reward_cap
    if cap is None:
        return None
    cut, weight = sums.capped_amount.sum(), sums.weight.sum()
    uncapped = sums.totals[:, 0, WEIGHTED_REWARD].sum() + cut
    return RewardCap(
        cap=cap,
        rows=int(sums.capped_rows.sum()),
        total_cut=float(f"{cut:.10g}"),
        mean_cut=float(f"{cut / weight:.10g}"),
        share_cut=float(f"{cut / abs(uncapped):.10g}") if uncapped else None,
    )


def largest_rows(rewards: RewardSums, parts: Sequence[LogPart]) -> LargestRows:
    totals = np.abs(rewards.totals[:, :, WEIGHTED_REWARD].sum(axis=0))
    shares = []
    for policy, total in enumerate(totals):
        one = float(rewards.largest_weighted_reward[:, policy].max() / total) if total else None
        few = None
        if parts and one and one >= _NEGLIGIBLE and rewards.reward_range != (0.0, 1.0):
            few = float(largest_weighted_rewards(parts, policy, _FEW).sum() / total)
        shares.append(Carried(one, few))
    return LargestRows(shares[0], dict(zip(rewards.policies, shares[1:], strict=True)))


def reward_caveats(rewards: RewardSums, shares: Carried, cap: RewardCap | None) -> Iterator[Caveat]:
    few = shares.largest_ten_rows
    if few is not None and few > max(_HEAVY, 10 * _FEW / rewards.rows.sum()):
        yield Caveat(
            "heavy_rewards",
            f"The ten largest rewards carry {few:.0%} of the log's total, and the largest "
            f"{shares.largest_row:.0%}. Larger ones may be unseen; compare with --reward-cap.",
            details=asdict(shares),
        )
    if cap and cap.rows:
        yield Caveat(
            "rewards_capped",
            f"{cap.rows:,} rewards were capped at {cap.cap:g}, which cut the log's mean "
            f"reward by {cap.mean_cut:.4g}. Values and lifts are those of the capped reward.",
            details=asdict(cap),
        )
