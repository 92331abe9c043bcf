"""Lay a table's reward sums out on the cell axis, and say what its extremes carry."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import product

import numpy as np

from bayesope.cells.facts import Carried, LargestRows, RewardCap
from bayesope.cells.scan import LogPart, largest_weighted_rewards
from bayesope.cells.statistics import WEIGHTED_REWARD, RewardSums, UnitSums
from bayesope.cells.sums import (
    TableSums,
    combine,
    group_codes,
    policy_pairs,
    rounded,
    sum_names,
    terms,
)
from bayesope.problems import Caveat, InputError
from bayesope.tables.names import listing

Range = tuple[tuple[float, float], str]

_FEW = 10  # "the largest rows"
_NEGLIGIBLE = 0.001  # if the largest row carries less, the largest few are not worth a pass
_HEAVY = 0.25


def reward_range(tables: Sequence[TableSums], given: tuple[float, float] | None) -> Range:
    low = min(float(table.columns["min_r"].min()) for table in tables)
    high = max(float(table.columns["max_r"].max()) for table in tables)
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
    sums: TableSums, cell: np.ndarray, size: int, limits: Range, baseline: str | None
) -> RewardSums:
    pairs = policy_pairs(sums.policies, baseline)
    if lacking := sorted(set(sum_names(pairs, sums.modelled, sums.weighted)) - set(sums.columns)):
        raise InputError(
            f"{sums.name} lacks the columns {listing(lacking)}, which compare its policies. "
            "Reduce the rows again, with the same --baseline if there is one."
        )
    by_cell = _regrouped(sums, cell, size)
    policies = range(len(sums.policies) + 1)
    largest_weight, largest_weighted_reward = _largest(by_cell)
    return RewardSums(
        policies=sums.policies,
        reward_range=limits[0],
        range_source=limits[1],
        rows=by_cell.rows,
        totals=_totals(by_cell),
        pairs=np.array(pairs),
        products=_products(by_cell, pairs),
        largest_weight=largest_weight,
        largest_weighted_reward=largest_weighted_reward,
        smallest_propensity=float(sums.columns.get("min_propensity", np.ones(1)).min()),
        predicted_value=_predicted(by_cell, policies) if sums.modelled else None,
        units=None if sums.bucket is None else _unit_sums(sums, sums.bucket, cell),
    )


def _regrouped(sums: TableSums, group: np.ndarray, size: int) -> TableSums:
    columns = {name: combine(name, values, group, size) for name, values in sums.columns.items()}
    steady = {
        name: np.nan_to_num(values) if name.startswith(("min_", "max_")) else rounded(values)
        for name, values in columns.items()
    }
    return TableSums(sums.name, {}, None, None, steady, sums.policies)


def _totals(sums: TableSums) -> np.ndarray:
    modelled = sums.modelled
    totals = np.zeros((len(sums.rows), len(sums.policies) + 1, 3 if modelled else 2))
    for policy in range(len(sums.policies) + 1):
        for term, factors in enumerate(terms(policy, modelled)):
            totals[:, policy, term] = sums.total(factors)
    return totals


def _products(sums: TableSums, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    modelled = sums.modelled
    width = 3 if modelled else 2
    products = np.zeros((len(sums.rows), len(pairs), width, width))
    for pair, (p, q) in enumerate(pairs):
        for (i, a), (j, b) in product(enumerate(terms(p, modelled)), enumerate(terms(q, modelled))):
            products[:, pair, i, j] = sums.product(a + b)
    return products


def _predicted(sums: TableSums, policies: range) -> np.ndarray:
    missing, modelled = np.full(len(sums.rows), np.nan), sums.modelled
    return np.column_stack([sums.total((f"v{n}",)) if n in modelled else missing for n in policies])


def _largest(sums: TableSums) -> tuple[np.ndarray, np.ndarray]:
    unweighted = {
        "max_w0": (sums.rows > 0).astype(float),
        "max_abs_w0_r": np.maximum(-sums.columns["min_r"], sums.columns["max_r"]),
    }
    columns, policies = unweighted | sums.columns, range(len(sums.policies) + 1)
    return (
        np.column_stack([columns[f"max_w{policy}"] for policy in policies]),
        np.column_stack([columns[f"max_abs_w{policy}_r"] for policy in policies]),
    )


def _unit_sums(sums: TableSums, bucket: np.ndarray, cell: np.ndarray) -> UnitSums:
    first, entry = group_codes([bucket, cell], len(cell))
    _, numbered = np.unique(bucket[first], return_inverse=True)
    return UnitSums(numbered, cell[first], _totals(_regrouped(sums, entry, len(first))))


def cap_facts(sums: TableSums) -> RewardCap | None:
    if sums.reward_cap is None:
        return None
    cut, weight = sums.columns["capped_amount"].sum(), sums.total().sum()
    uncapped = sums.total(("r",)).sum() + cut
    return RewardCap(
        cap=sums.reward_cap,
        rows=int(sums.columns["capped_rows"].sum()),
        total_cut=float(f"{cut:.10g}"),
        mean_cut=float(f"{cut / weight:.10g}"),
        share_cut=float(f"{cut / abs(uncapped):.10g}") if uncapped else None,
    )


def largest_rows(rewards: RewardSums, parts: Sequence[LogPart] | None) -> LargestRows:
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
