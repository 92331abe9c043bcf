"""How often each action was logged, against what its propensities say: one pass over a table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import narwhals as nw
import numpy as np

from bayesope.cells.row_sums import LogPart, with_cell_factor
from bayesope.cells.strata import UNFILLED, Strata
from bayesope.cells.sums import group_codes, text_codes
from bayesope.columns import times
from bayesope.columns.times import CLOSING, PERIOD
from bayesope.names import label_key
from bayesope.statistics import NOT_AUDITED, WEIGHT, CellStatistics, rounded
from bayesope.tables.table import NO_INTEGER, Field

_MOST_ENTRIES = 500_000  # of one partition
_BUCKETS = 64  # of units


@dataclass(frozen=True)
class ActionSums:
    """An entry is the rows that share an action, a leading intent, their levels and a bucket.

    Rows whose action is empty have the action "".
    """

    actions: list[str]
    action: np.ndarray  # (entry,)
    groups: dict[str, tuple[list[str], np.ndarray]]  # by "intent" or role: names, and (entry,)
    bucket: np.ndarray | None  # (entry,)
    mean_weight: float  # of the sample weights
    rows: np.ndarray  # (entry,) sum of s, the sample weight
    inverse: np.ndarray  # (entry,) sum of s / propensity
    squares: np.ndarray  # (entry,) sum of its square


def action_sums(
    parts: Sequence[LogPart],
    cells: CellStatistics | None,
    roles: Collection[str],
    period: str | None,
) -> ActionSums | str:
    """Within the groups of those roles; or why there are none."""
    if not parts:
        return "cell statistics keep no actions, so `reduce` makes this test"
    if why := parts[0].plan.untestable:
        return why
    if any(part.plan.action is None for part in parts):
        return "the log has no column of actions (see --action)"
    leading, intents = (_leading_intents(cells), cells.intents) if cells else (np.zeros(1), ())
    roles = [role for role in roles if role in parts[0].plan.groups]
    found = [_summed(part, leading, roles) for part in parts]
    if any(len(each["action"]) > _MOST_ENTRIES for each in found):
        return f"there are over {_MOST_ENTRIES:,} actions, counted once in each intent and group"
    joined = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    actions, action = text_codes(joined["action"])
    groups = {"intent": ([*intents, ""], joined["cell_factor"].astype(int) % (len(intents) + 1))}
    for role in roles:
        levels = joined[role]
        if role == PERIOD and period:
            days = times.first_days(levels, parts[0].plan.period or period)
            levels = times.first_days(times.numbers(days, period), period)
        groups[role] = text_codes(levels)
    bucket = joined["bucket"].astype(int) if "bucket" in joined else None
    keys = [action, *(code for _, code in groups.values()), *([] if bucket is None else [bucket])]
    first, entry = group_codes(keys, len(action))
    return ActionSums(
        actions,
        action[first],
        {role: (names, code[first]) for role, (names, code) in groups.items()},
        None if bucket is None else bucket[first],
        float(joined["rows"].sum() / joined["count"].sum()),
        *(rounded(np.bincount(entry, joined[name])) for name in ("rows", "inverse", "squares")),
    )


def candidates_as_actions(strata: Strata) -> ActionSums:
    """A candidate's weights average at most 1 in every group, just as an action's do.

    Each row counts once for each candidate. This needs no actions, so statistics can give it.
    """
    sums = strata.rewards
    own = np.flatnonzero(sums.pairs[:, 0] == sums.pairs[:, 1])
    squares, count = sums.products[:, own, WEIGHT, WEIGHT], len(sums.policies)
    units = sums.units
    entry = (units.cell if units else np.arange(len(strata.cell))).repeat(count)
    totals, action = (units or sums).totals[..., WEIGHT], np.arange(len(entry)) % count
    rows = totals[:, 0].repeat(count)
    levels = ((role, x) for role, x in strata.levels.items() if role != CLOSING)
    return ActionSums(
        actions=list(sums.policies),
        action=action,
        groups={role: (list(x.names), x.code[entry]) for role, x in levels},
        bucket=units.bucket.repeat(count) if units else None,
        mean_weight=float(strata.rows.sum() / sums.rows.sum()),
        rows=rows / count,
        inverse=totals[:, 1:].ravel(),
        squares=squares[entry, 1 + action] * rows / strata.rows[entry],
    )


def _leading_intents(cells: CellStatistics) -> np.ndarray:
    """(cell,) the audited intent or the commonest label; one past the last for neither."""
    outputs, intents = cells.outputs, len(cells.intents)
    named = np.where((outputs >= 0) & (outputs < intents), outputs, intents)
    named = np.column_stack([np.full(len(named), intents), named])
    votes = np.column_stack([(named == each[:, None]).sum(1) for each in named.T])
    leading = np.take_along_axis(named, (votes * (named < intents)).argmax(1)[:, None], 1)[:, 0]
    return np.where(cells.audited == NOT_AUDITED, leading, cells.audited)


def _summed(part: LogPart, leading: np.ndarray, roles: Sequence[str]) -> dict[str, np.ndarray]:
    plan = part.plan
    assert plan.action is not None
    rows = plan.weighed({"logged": Field(plan.action, "label")})
    intent = np.full(1, -1) if plan.is_gathered else leading[part.cell]  # a later step's may differ
    rows = with_cell_factor(part, rows, intent)
    count, weight = (nw.col(each) if each in plan.fields else nw.lit(1.0) for each in "ns")
    inverse, keys = weight / nw.col("propensity"), ["logged", "cell_factor"]
    terms = {"count": count * 1.0, "rows": count * weight, "inverse": count * inverse}
    terms["squares"] = count * inverse * inverse
    keys += [plan.groups[role] for role in roles]
    if "unit" in plan.fields:
        rows, keys = rows.with_columns(bucket=nw.col("unit") % _BUCKETS), [*keys, "bucket"]
    summed = rows.with_columns(**terms).group_by(*keys).agg(nw.col(*terms).sum())
    found = plan.table.fetch(summed.head(_MOST_ENTRIES + 1))
    for role in roles:
        levels = found.pop(plan.groups[role])
        found[role] = levels if role == PERIOD else _keys(levels, UNFILLED)
    return found | {"action": _keys(found.pop("logged"), "")}


def _keys(labels: np.ndarray, empty: str) -> np.ndarray:
    listed = labels.tolist()
    keyed = {each: "" if each == NO_INTEGER else label_key(each) for each in set(listed)}
    return np.array([keyed[each] or empty for each in listed], object)
