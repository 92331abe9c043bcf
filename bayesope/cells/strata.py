"""A table's sums by period, logger, cell and segment, for every metric: all that is valued.

An entry is the rows that share their cell and their level in every group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesope.cells.assembly import Assembly, Range, range_of, summed_rewards
from bayesope.cells.input_summary import Maturity
from bayesope.cells.sums import Contents, TableSums, group_codes, text_codes
from bayesope.columns import times
from bayesope.columns.roles import LOGGER, SEGMENT
from bayesope.columns.times import CLOSING, PERIOD
from bayesope.names import column_key, label_key
from bayesope.options.reading import REWARD
from bayesope.statistics import WEIGHT, WEIGHTED_REWARD, RewardSums, rounded

UNFILLED = "(empty)"  # the segment of rows that have none


@dataclass(frozen=True)
class Levels:
    names: tuple[str, ...]  # sorted, so periods are in order
    code: np.ndarray  # (entry,)
    in_target: dict[str, float]  # effective rows by name; empty if the target lacks the column


@dataclass(frozen=True)
class Scores:
    """Numbers that both tables hold. With s the sample weight, sums of s z and of s z z."""

    names: tuple[str, ...]
    totals: np.ndarray  # (entry, score)
    products: np.ndarray  # (entry, score, score)

    def within(self, rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(score, score) the weighted sum over rows of products around each entry's mean."""
        of_means = self.totals.T * (weight / rows) @ self.totals
        return np.asarray(np.tensordot(weight, self.products, 1) - of_means)


@dataclass(frozen=True)
class Target:
    """Today's traffic. Its entries are kept apart by bucket of units too."""

    cell: np.ndarray  # (entry,)
    segments: dict[str, np.ndarray]  # by role: the log's codes, and further ones for other names
    bucket: np.ndarray | None
    rows: np.ndarray  # sum of s
    squared_rows: np.ndarray  # sum of s s
    scores: Scores | None
    is_labelled: bool


@dataclass(frozen=True)
class Strata:
    """The first axis of these `RewardSums` is the entry."""

    cell: np.ndarray  # (entry,)
    levels: dict[str, Levels]  # by grouping role
    metrics: dict[str, RewardSums]  # REWARD, and the others by their columns' keys
    per: str | None  # the column that divides the reward
    per_products: np.ndarray | None  # (entry, pair, 2) of (w k)(w r) and (w r)(w k), for that k
    period: str | None  # day, week, month or quarter
    scores: Scores | None = None
    target: Target | None = None

    @property
    def rewards(self) -> RewardSums:
        return self.metrics[REWARD]

    @property
    def rows(self) -> np.ndarray:
        """(entry,) the sum of the sample weights."""
        return self.rewards.totals[:, 0, WEIGHT]

    def metric(self, column: str) -> RewardSums:
        return self.metrics[column_key(column)]

    def with_reward(self, column: str) -> "Strata":
        """As it would be with that metric for its reward."""
        return replace(self, metrics={REWARD: self.metric(column)}, per=None) if column else self

    @property
    def segments(self) -> dict[str, Levels]:
        """By column."""
        held = self.levels.items()
        return {role[len(SEGMENT) :]: each for role, each in held if role.startswith(SEGMENT)}

    def joint(self, roles: Sequence[str]) -> np.ndarray:
        """(entry,) numbers the combinations of levels, in those of the groups that it has."""
        codes = [self.levels[role].code for role in roles if role in self.levels]
        return group_codes(codes, len(self.cell))[1]

    @property
    def closing_shares(self) -> dict[str, float]:
        """Each logger's share of the log's last day. Empty without times."""
        if CLOSING not in self.levels:
            return {}
        made, periods, closing = (self.levels[role] for role in (LOGGER, PERIOD, CLOSING))
        last = (periods.code == periods.code.max()) & (closing.code == closing.code.max())
        rows = np.bincount(made.code, self.rows * last)
        return dict(zip(made.names, (rows / rows.sum()).tolist(), strict=True))

    @property
    def latest_logger(self) -> str | None:
        """The busiest on the last day. Without times it is known only if there is just one."""
        names, shares = self.loggers, self.closing_shares
        return max(shares, key=shares.__getitem__, default=names[0] if len(names) == 1 else None)

    @property
    def loggers(self) -> tuple[str, ...]:
        return self.levels[LOGGER].names if LOGGER in self.levels else ()

    def made_by(self, logger: str | None) -> np.ndarray:
        """(entry,) whether its rows are that logger's. All are, for None or without the column."""
        if logger is None or not self.loggers:
            return np.ones(len(self.cell), bool)
        is_it = [label_key(name) == label_key(logger) for name in self.loggers]
        return np.asarray(np.array(is_it)[self.levels[LOGGER].code])

    def periods_until(self, later: "Strata") -> dict[int, float]:
        """Its share of rows by period, counted from this table's last. Empty without times."""
        if not (self.period and later.period):
            return {}
        ours, theirs = self.levels[PERIOD], later.levels[PERIOD]
        last, *numbers = times.numbers([ours.names[-1], *theirs.names], self.period).tolist()
        shares = np.bincount(theirs.code, later.rows) / later.rows.sum()
        return {at - last: share for at, share in zip(numbers, shares.tolist(), strict=True)}

    def steps_ahead(self, maturity: Maturity | None) -> int:
        """From the log's last period to the target's or, without one, to the next to come."""
        if (periods := self.levels.get(PERIOD)) is None:
            return 0
        latest = maturity.latest[:10] if maturity else periods.names[-1]
        dates = periods.names[-1], max(periods.in_target, default=latest)
        last, wanted = times.numbers(dates, str(self.period)).tolist()
        return int(max(wanted + (not periods.in_target) - last, 0))


def log_strata(assembly: Assembly, given: Range | None) -> Strata:
    log, target = assembly.tables["log"], assembly.tables.get("target")
    limits = range_of([log], given)
    if target is None:
        return _strata(log, assembly.cell["log"], limits, None, 0.0, ())
    theirs = set(map(column_key, target.contents.scores))
    shared = [name for name in log.contents.scores if column_key(name) in theirs]
    worth = assembly.inputs["target"].effective_rows
    strata = _strata(log, assembly.cell["log"], limits, target, worth, shared)
    return replace(strata, target=_target(target, assembly.cell["target"], strata, shared))


def target_strata(assembly: Assembly, given: Range | None) -> Strata | None:
    """Of the target's own rewards, if it has any. Their range covers the log's too."""
    part = "decisions" if "decisions" in assembly.tables else "target"
    table = assembly.tables.get(part)
    if table is None or not table.contents.pairs:
        return None
    limits = range_of([assembly.tables["log"], table], given)
    return _strata(table, assembly.cell[part], limits, None, 0.0, ())


def _strata(
    table: TableSums,
    cell: np.ndarray,
    limits: tuple[Range, str],
    target: TableSums | None,
    target_rows: float,
    scores: Sequence[str],
) -> Strata:
    contents = table.contents
    levels = {role: _levels(role, table, target, target_rows) for role in sorted(table.levels)}
    first, entry = group_codes([cell, *(each.code for each in levels.values())], len(cell))

    def summed(of: TableSums, limits: tuple[Range, str]) -> RewardSums:
        sums = summed_rewards(of, entry, len(first), limits)
        if sums.scored is None or not scores:
            return replace(sums, scored=None)
        return replace(sums, scored=sums.scored[..., _places(table, scores)])

    metrics, across = {REWARD: summed(table, limits)}, None
    for at, name in enumerate(contents.metrics):
        own = _as_reward(table, at)
        metrics[column_key(name)] = summed(own, range_of([own], None))
    if contents.per:
        products = table.sums.metric_products[:, contents.metrics.index(contents.per), :, 3:]
        across = _added(products, entry)
    return Strata(
        cell=cell[first],
        levels={role: replace(each, code=each.code[first]) for role, each in levels.items()},
        metrics=metrics,
        per=contents.per,
        per_products=across,
        period=contents.period,
        scores=_scores(table, entry, scores),
    )


def _target(table: TableSums, cell: np.ndarray, log: Strata, scores: Sequence[str]) -> Target:
    segments = {}
    for role, levels in log.levels.items():
        # A column that shares no name with the log's says nothing of their mix.
        if role.startswith(SEGMENT) and levels.in_target.keys() & levels.names:
            every = dict.fromkeys([*levels.names, *levels.in_target])
            places = {label_key(name): at for at, name in enumerate(every)}
            names, code = text_codes(table.levels[role])
            segments[role] = np.array([places[label_key(x or UNFILLED)] for x in names])[code]
    bucket = [] if table.bucket is None else [table.bucket]
    first, entry = group_codes([cell, *segments.values(), *bucket], len(cell))
    return Target(
        cell=cell[first],
        segments={role: code[first] for role, code in segments.items()},
        bucket=bucket[0][first] if bucket else None,
        rows=_added(table.sums.weight, entry),
        squared_rows=_added(table.sums.squared_weight, entry),
        scores=_scores(table, entry, scores),
        is_labelled=bool(table.texts),
    )


def _added(values: np.ndarray, entry: np.ndarray) -> np.ndarray:
    return rounded(np.apply_along_axis(lambda column: np.bincount(entry, column), 0, values))


def _places(table: TableSums, scores: Sequence[str]) -> list[int]:
    held = list(map(column_key, table.contents.scores))
    return [held.index(column_key(name)) for name in scores]


def _scores(table: TableSums, entry: np.ndarray, names: Sequence[str]) -> Scores | None:
    if not names:
        return None
    at = _places(table, names)
    totals, products = table.sums.score_totals[:, at], table.sums.score_products[:, at][..., at]
    return Scores(tuple(names), _added(totals, entry), _added(products, entry))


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
    first, second, squared, *_ = np.moveaxis(sums.metric_products[:, metric], -1, 0)
    products[..., WEIGHTED_REWARD, WEIGHT], products[..., WEIGHT, WEIGHTED_REWARD] = first, second
    products[..., WEIGHTED_REWARD, WEIGHTED_REWARD] = squared
    least, greatest = sums.metric_range[:, metric].T
    own = sums._replace(
        totals=totals,
        products=products,
        least_reward=least,
        greatest_reward=greatest,
        scored=sums.scored[:, :, [0, 2 + metric]],
    )
    contents = Contents(held.weighted, held.has_units, held.policies, held.pairs)
    contents = replace(contents, scores=held.scores, own_rewards=held.own_rewards)
    return replace(table, contents=contents, sums=own)
