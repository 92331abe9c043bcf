"""The log's sums kept apart by period, segment and logger, for the reward and each further metric.

An entry is the rows that share their cell and their level in every group.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesope.cells.assembly import Assembly, Range, range_of, summed_rewards
from bayesope.cells.facts import Maturity
from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, RewardSums
from bayesope.cells.sums import Contents, TableSums, group_codes, rounded, text_codes
from bayesope.columns import times
from bayesope.columns.roles import LOGGER, SEGMENT
from bayesope.columns.times import CLOSING, PERIOD
from bayesope.tables.names import column_key, label_key

UNFILLED = "(empty)"  # the segment of rows that have none


@dataclass(frozen=True)
class Levels:
    names: tuple[str, ...]  # sorted, so periods are in order
    code: np.ndarray  # (entry,)
    in_target: dict[str, float]  # effective rows by name; empty if the target lacks the column


@dataclass(frozen=True)
class Breakdown:
    """The first axis of these `RewardSums` is the entry."""

    cell: np.ndarray  # (entry,)
    levels: dict[str, Levels]  # by grouping role
    rewards: RewardSums
    metrics: dict[str, RewardSums]  # by column
    per: str | None  # the metric that divides the reward
    per_products: np.ndarray | None  # (entry, pair) of w w r k, with k that metric
    period: str | None  # day, week, month or quarter

    @property
    def segments(self) -> dict[str, Levels]:
        """By column."""
        held = self.levels.items()
        return {role[len(SEGMENT) :]: each for role, each in held if role.startswith(SEGMENT)}

    @property
    def closing_shares(self) -> dict[str, float]:
        """Each logger's share of the log's last day. Empty without times."""
        if LOGGER not in self.levels or PERIOD not in self.levels:
            return {}
        made, periods, closing = (self.levels[role] for role in (LOGGER, PERIOD, CLOSING))
        last = (periods.code == periods.code.max()) & (closing.code == closing.code.max())
        rows = np.bincount(made.code, self.rewards.totals[:, 0, WEIGHT] * last)
        return dict(zip(made.names, (rows / rows.sum()).tolist(), strict=True))

    @property
    def latest_logger(self) -> str | None:
        """The busiest on the last day. Without times it is known only if there is just one."""
        names, shares = (
            self.levels[LOGGER].names if LOGGER in self.levels else (),
            self.closing_shares,
        )
        return max(shares, key=shares.__getitem__, default=names[0] if len(names) == 1 else None)

    def steps_ahead(self, maturity: Maturity | None) -> int:
        """From the log's last period to the target's or, without one, to the next to come."""
        if (periods := self.levels.get(PERIOD)) is None:
            return 0
        latest = maturity.latest[:10] if maturity else periods.names[-1]
        dates = periods.names[-1], max(periods.in_target, default=latest)
        last, wanted = times.numbers(dates, str(self.period)).tolist()
        return int(max(wanted + (not periods.in_target) - last, 0))

    def metric(self, column: str) -> RewardSums:
        return {column_key(name): sums for name, sums in self.metrics.items()}[column_key(column)]


def break_down(assembly: Assembly, rewards: RewardSums | None) -> Breakdown | None:
    table, target = assembly.tables["log"], assembly.tables.get("target")
    contents, cell = table.contents, assembly.cell["log"]
    if rewards is None or not (table.levels or contents.metrics):
        return None
    worth = assembly.cells.target_count.sum()
    levels = {role: _levels(role, table, target, worth) for role in sorted(table.levels)}
    first, entry = group_codes([cell, *(each.code for each in levels.values())], len(cell))

    def summed(of: TableSums, limits: tuple[Range, str]) -> RewardSums:
        return summed_rewards(of, entry, len(first), limits)

    metrics = {name: _as_reward(table, at) for at, name in enumerate(contents.metrics)}
    across = None
    if contents.per:
        products = table.sums.metric_products[:, contents.metrics.index(contents.per), :, 2]
        across = rounded(np.column_stack([np.bincount(entry, each) for each in products.T]))
    return Breakdown(
        cell=cell[first],
        levels={role: replace(each, code=each.code[first]) for role, each in levels.items()},
        rewards=summed(table, (rewards.reward_range, rewards.range_source)),
        metrics={name: summed(each, range_of([each], None)) for name, each in metrics.items()},
        per=contents.per,
        per_products=across,
        period=contents.period,
    )


def _levels(role: str, log: TableSums, target: TableSums | None, worth: float) -> Levels:
    """Spellings that differ only in case are one level, named as most of the log spells it."""
    spellings, code = text_codes(log.levels[role])
    commonest_last = np.argsort(np.bincount(code, log.sums.weight), kind="stable")
    spelt = {label_key(spellings[at]): spellings[at] for at in commonest_last}

    def named(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
        distinct, code = text_codes(texts)
        names = [spelt.setdefault(label_key(each), each) or UNFILLED for each in distinct]
        names, place = text_codes(np.array(names, object))
        return names, place[code]

    names, code = named(log.levels[role])
    in_target = {}
    if target is not None and role in target.levels:
        theirs, at = named(target.levels[role])
        rows = np.bincount(at, target.sums.weight) * worth / target.sums.weight.sum()
        in_target = dict(zip(theirs, rounded(rows, 32).tolist(), strict=True))
    return Levels(tuple(names), code, in_target)


def _as_reward(table: TableSums, metric: int) -> TableSums:
    """The table as it would be with that metric for its reward."""
    sums, held = table.sums, table.contents
    totals, products = sums.totals[..., :2].copy(), sums.products[..., :2, :2].copy()
    totals[..., WEIGHTED_REWARD] = sums.metric_totals[:, metric]
    plain, squared, _ = np.moveaxis(sums.metric_products[:, metric], -1, 0)
    products[..., WEIGHT, WEIGHTED_REWARD] = products[..., WEIGHTED_REWARD, WEIGHT] = plain
    products[..., WEIGHTED_REWARD, WEIGHTED_REWARD] = squared
    least, greatest = sums.metric_range[:, metric].T
    own = sums._replace(
        totals=totals, products=products, least_reward=least, greatest_reward=greatest
    )
    contents = Contents(held.weighted, held.has_units, held.policies, held.pairs)
    return replace(table, contents=contents, sums=own)
