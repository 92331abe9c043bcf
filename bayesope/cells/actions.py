"""How often each action was logged, against what its propensities say: one pass over the log."""

from collections.abc import Sequence
from dataclasses import dataclass

import narwhals as nw
import numpy as np

from bayesope.cells.passes import LogPart, with_cell_factor
from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.cells.sums import group_codes, rounded, text_codes
from bayesope.columns import times
from bayesope.tables.names import label_key
from bayesope.tables.table import NO_INTEGER, Field

_MOST_ENTRIES = 500_000  # of one partition
_BUCKETS = 64  # of units


@dataclass(frozen=True)
class ActionSums:
    """An entry is the rows that share an action, a leading intent, a period and a bucket of units.

    Rows whose action is empty have the action "".
    """

    actions: list[str]
    action: np.ndarray  # (entry,)
    groups: dict[str, tuple[list[str], np.ndarray]]  # "intent" and "period": names, and (entry,)
    bucket: np.ndarray | None  # (entry,)
    mean_weight: float  # of the sample weights
    rows: np.ndarray  # (entry,) sum of s, the sample weight
    inverse: np.ndarray  # (entry,) sum of s / propensity
    squares: np.ndarray  # (entry,) sum of its square


def action_sums(
    parts: Sequence[LogPart], cells: CellStatistics | None, period: str | None
) -> ActionSums | str:
    """Or why there are none."""
    if not parts:
        return "cell statistics keep no actions, so `reduce` makes this test"
    if any(part.plan.action is None for part in parts):
        return "the log has no column of actions (see --action)"
    leading, intents = (_leading_intents(cells), cells.intents) if cells else (np.zeros(1), ())
    found = [_summed(part, leading) for part in parts]
    if any(len(each["action"]) > _MOST_ENTRIES for each in found):
        return f"there are over {_MOST_ENTRIES:,} actions, counted once in each intent and period"
    joined = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    actions, action = text_codes(joined["action"])
    groups = {"intent": ([*intents, ""], joined["cell_factor"].astype(int))}
    if period:
        days = times.first_days(joined["period"], parts[0].plan.period or period)
        groups["period"] = text_codes(times.first_days(times.numbers(days, period), period))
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


def _leading_intents(cells: CellStatistics) -> np.ndarray:
    """(cell,) the audited intent or the commonest label; one past the last for neither."""
    outputs, intents = cells.outputs, len(cells.intents)
    named = np.where((outputs >= 0) & (outputs < intents), outputs, intents)
    named = np.column_stack([np.full(len(named), intents), named])
    votes = np.column_stack([(named == each[:, None]).sum(1) for each in named.T])
    leading = np.take_along_axis(named, (votes * (named < intents)).argmax(1)[:, None], 1)[:, 0]
    return np.where(cells.audited == NOT_AUDITED, leading, cells.audited)


def _summed(part: LogPart, leading: np.ndarray) -> dict[str, np.ndarray]:
    plan = part.plan
    assert plan.action is not None
    rows = with_cell_factor(part, leading[part.cell], {"logged": Field(plan.action, "label")})
    count, weight = (nw.col(each) if each in plan.fields else nw.lit(1.0) for each in "ns")
    inverse, keys = weight / nw.col("propensity"), ["logged", "cell_factor"]
    terms = {"count": count * 1.0, "rows": count * weight, "inverse": count * inverse}
    terms["squares"] = count * inverse * inverse
    keys += ["period"] * bool(plan.period)
    if "unit" in plan.fields:
        rows, keys = rows.with_columns(bucket=nw.col("unit") % _BUCKETS), [*keys, "bucket"]
    summed = rows.with_columns(**terms).group_by(*keys).agg(nw.col(*terms).sum())
    found = plan.table.fetch(summed.head(_MOST_ENTRIES + 1))
    logged = found.pop("logged").tolist()
    keyed = {each: "" if each == NO_INTEGER else label_key(each) for each in set(logged)}
    return found | {"action": np.array([keyed[each] for each in logged], object)}
