"""Look before reducing: a table with too many distinct labels would fill memory first."""

from collections.abc import Iterable

import narwhals as nw

from bayesope.data.engines.table import Field, Frame
from bayesope.data.limits import MAX_INTENTS, too_many_labels
from bayesope.data.scan.plan import Plan
from bayesope.data.sums import RARE

_FIRST_LOOK = 100_000  # rows
_SETTLED = 0.005  # a share of rows that are alone in their cell, below which new cells are few
_FEW_CELLS = 10_000
_MOST_KEPT = 3 * MAX_INTENTS  # labels of one column
_EXAMPLES = 20


def fits(plan: Plan, most_cells: int, protected: Iterable[str]) -> bool:
    """Whether the cells may be within the limit, judging by ever more of the first rows.

    On the way, a column of ids is refused, and the plan is made to pool one-off labels in the
    engine, all but those that are `protected`.
    """
    if plan.table.is_small or not plan.label_keys:
        return True
    size = _FIRST_LOOK
    rows, cells, alone = _census(plan, size)
    if cells > _FEW_CELLS or (rows == size and alone > _SETTLED * rows):
        pooled = [_pool(plan, alias, rows == size, protected) for alias in plan.label_keys]
        rows, cells, alone = _census(plan, size) if any(pooled) else (rows, cells, alone)
    while cells <= most_cells and rows == size and alone > _SETTLED * rows:
        size *= 4
        rows, cells, alone = _census(plan, size)
    return cells <= most_cells


def _counts(frame: Frame, keys: list[str]) -> Frame:
    return frame.group_by(*keys).agg(nw.len().alias("uses"))


def _census(plan: Plan, size: int) -> tuple[float, float, float]:
    """Rows, cells, and rows alone in their cell, among the first rows."""
    counts = _counts(plan.rows().select(plan.label_keys).head(size), plan.label_keys)
    totals = counts.select(rows="uses", cells=nw.lit(1), alone=nw.col("uses") == 1)
    found = plan.table.fetch(totals.select(nw.all().cast(nw.Float64)).select(nw.all().sum()))
    return found["rows"][0], found["cells"][0], found["alone"][0]


def _pool(plan: Plan, alias: str, is_long: bool, protected: Iterable[str]) -> bool:
    table, column = plan.table, plan.fields[alias].column
    labels = table.select({alias: Field(column, "text")})
    first = _counts(labels.head(_FIRST_LOOK), [alias]).select("uses").sort("uses", descending=True)
    uses = table.fetch(first)["uses"]
    if uses[MAX_INTENTS:].sum() > 0.5 * uses.sum():
        raise too_many_labels(table.columns[column], table.name)
    if not is_long or alias == "audited" or len(uses) <= MAX_INTENTS or (uses == 1).sum() < 200:
        return False
    counts = _counts(labels, [alias]).sort("uses", alias, descending=[True, False])
    top = table.fetch(counts.head(_MOST_KEPT))
    kept = [*top[alias][: (top["uses"] > 2).sum() + _EXAMPLES].tolist(), "", *protected]
    label = plan.read(alias, column, "text")
    plan.derived[alias] = nw.when(label.is_in(kept)).then(label).otherwise(nw.lit(RARE))
    return True
