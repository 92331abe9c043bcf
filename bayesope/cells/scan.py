"""The one pass, in a table's own engine, that validates and sums it."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import mul

import narwhals as nw
import numpy as np

from bayesope import limits
from bayesope.cells import sums
from bayesope.cells.sums import BUCKETS, RARE, ROWS, Aggregate, Contents, Sums, TableSums
from bayesope.columns.plan import Plan, refuse_bad_rows
from bayesope.columns.roles import LOGGER, SEGMENT
from bayesope.columns.times import PERIOD, check_periods, first_days
from bayesope.limits import MAX_CELLS, MAX_INTENTS, MAX_LEVELS, MAX_SUMS
from bayesope.names import label_text, quoted, tidy
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.table import NO_INTEGER, Field, Frame

Columns = dict[str, np.ndarray]

_FEWER_BUCKETS = 64  # where the cells are too many for BUCKETS; it divides that, so parts merge
_FIRST_LOOK = 100_000  # rows
_IDS_WITHIN = 2_000_000  # rows that show a column of ids, so that its refusal is quick
_SETTLED = 0.005  # a share of rows that are alone in their cell, below which new cells are few
_FEW_CELLS = 10_000
_MOST_KEPT = 3 * MAX_INTENTS  # labels of one column
_EXAMPLES = 20


def scan(plan: Plan, options: ReadOptions) -> tuple[TableSums, Columns]:
    """The sums, and each entry's labels as the engine holds them."""
    has_rewards = "reward" in plan.fields
    contents = Contents(
        weighted="s" in plan.fields,
        has_units="unit" in plan.fields,
        policies=plan.policies,
        pairs=sums.policy_pairs(plan.policies, options.baseline) if has_rewards else (),
        modelled=plan.modelled,
        reward_cap=plan.reward_cap if has_rewards else None,
        metrics=plan.metrics,
        per=plan.per,
        period=plan.period,
        scores=plan.scores,
        reward_floor=plan.reward_floor if has_rewards else None,
        own_rewards=plan.own_rewards,
        graded=plan.graded,
    )
    places = sums.layout(contents)
    wanted = sums.aggregates(places)
    most_entries = MAX_SUMS // len(wanted)
    most_cells = min(MAX_CELLS, most_entries)
    protected = [options.not_run, *map(tidy, options.intents or ())]
    if not plan.table.is_small:
        for role, alias in plan.groups.items():
            first = plan.rows().select(alias).head(_FIRST_LOOK).unique()
            check_levels(role, plan.table.fetch(first)[alias], options, plan.table.name)
        if not _fits(plan, most_cells, protected):
            raise _too_large(plan, most_cells)
    most = most_entries if contents.has_units or plan.groups else most_cells
    buckets = BUCKETS
    while len((found := summed(plan, _products(plan, wanted, buckets), wanted, most))[ROWS]) > most:
        for role, alias in plan.groups.items():
            check_levels(role, found[alias], options, plan.table.name)
        found.clear()
        if _pool_one_offs(plan, protected):
            continue
        if not contents.has_units or buckets == _FEWER_BUCKETS:
            raise _too_large(plan, most)
        buckets = _FEWER_BUCKETS
    keys = {alias: found[alias] for alias in plan.label_keys}
    return table_sums(plan, found, contents, sums.gather(places, found), buckets), keys


def _products(plan: Plan, wanted: Sequence[Aggregate], buckets: int) -> Frame:
    """They are made before the group-by, since some engines take only plain columns in it."""
    values = {"bucket": nw.col("unit") % buckets} if "unit" in plan.fields else {}
    for each in wanted:
        names = ("n",) * (each.merge == "sum" and "n" in plan.fields) + each.factors
        values[each.name] = reduce(mul, map(nw.col, names)) if names else nw.lit(1.0)
    return plan.decisions().with_columns(**values)


def summed(plan: Plan, rows: Frame, wanted: Sequence[Aggregate], most: int) -> Columns:
    """One pass that refuses bad rows and merges the others into entries, up to one past `most`."""
    bucket = ["bucket"] if plan.fields.keys() & {"unit", "bucket"} else []
    keys = [*plan.label_keys, *plan.groups.values(), *bucket] or ["whole"]
    rows = rows.with_columns(whole=nw.lit(0))
    merged = [getattr(nw.col(each.name), each.merge)() for each in [*wanted, Aggregate("bad")]]
    found = plan.table.fetch(rows.group_by(*keys).agg(*merged).head(most + 1))
    if found["bad"].any():
        refuse_bad_rows(plan)
    return found


def table_sums(plan: Plan, found: Columns, contents: Contents, of: Sums, buckets: int) -> TableSums:
    return TableSums(
        name=plan.table.name,
        labels={name: _texts(found[alias]) for name, alias in plan.mappers.items()},
        audited=_texts(found["audited"]) if "audited" in plan.fields else None,
        levels={role: levels(plan, role, found[alias]) for role, alias in plan.groups.items()},
        bucket=found["bucket"].astype(np.int64) if contents.has_units else None,
        buckets=buckets,
        contents=contents,
        sums=of,
    )


def levels(plan: Plan, role: str, values: np.ndarray) -> np.ndarray:
    """As text. A period's is the date on which it starts."""
    return first_days(values, plan.period) if plan.period and role == PERIOD else _texts(values)


def check_levels(role: str, values: np.ndarray, options: ReadOptions, place: str) -> None:
    found = len(set(values.tolist()))
    if role == PERIOD:
        check_periods(found, options.period, place)
    else:
        column = options.logger if role == LOGGER else role.removeprefix(SEGMENT)
        what = f"or more distinct values of {quoted(column)} in {place}"
        limits.check_limit(found, MAX_LEVELS, what, "Merge the rare ones, or use a coarser column.")


def _too_large(plan: Plan, most: int) -> InputError:
    if most == MAX_CELLS:
        return limits.too_many_cells(plan.table.name)
    within = ["bucket of units"] * ("unit" in plan.fields) + list(plan.groups)
    cells = f"cells, counted once in each {' and '.join(within)}" if within else "cells"
    return InputError(
        f"There are over {most:,} distinct {cells} in {plan.table.name}, which with "
        f"{len(plan.policies)} policies passes the limit of {MAX_SUMS:,} sums. Review fewer "
        "policies at a time (--policies), or use fewer mappers (--mappers)."
        + " Fewer segments or guardrails, or a longer --period, help too."
        * bool(plan.groups)
    )


def _texts(values: np.ndarray) -> np.ndarray:
    listed = values.tolist()
    texts = {value: "" if value == NO_INTEGER else label_text(value) for value in set(listed)}
    return np.array([texts[value] for value in listed], dtype=object)


def _fits(plan: Plan, most_cells: int, protected: Iterable[str]) -> bool:
    """Whether the cells may be within the limit, judging by ever more of the first rows.

    On the way, a column of ids is refused, and the plan is made to pool one-off labels in the
    engine, all but those that are `protected`.
    """
    if not plan.label_keys:
        return True
    size = _FIRST_LOOK
    rows, cells, alone = _census(plan, size)
    unsettled = cells > _FEW_CELLS or (rows == size and alone > _SETTLED * rows)
    if unsettled and _pool_one_offs(plan, protected, _FIRST_LOOK):
        rows, cells, alone = _census(plan, size)
    while cells <= most_cells and rows == size and alone > _SETTLED * rows:
        size *= 4
        rows, cells, alone = _census(plan, size)
    if cells > most_cells and _pool_one_offs(plan, protected, size):
        return _fits(plan, most_cells, protected)
    return cells <= most_cells


def _counts(frame: Frame, keys: list[str]) -> Frame:
    return frame.group_by(*keys).agg(nw.len().alias("uses"))


def _census(plan: Plan, size: int) -> tuple[float, float, float]:
    """Rows, cells, and rows alone in their cell, among the first rows."""
    counts = _counts(plan.rows().select(plan.label_keys).head(size), plan.label_keys)
    totals = counts.select(rows="uses", cells=nw.lit(1), alone=nw.col("uses") == 1)
    found = plan.table.fetch(totals.select(nw.all().cast(nw.Float64)).select(nw.all().sum()))
    return found["rows"][0], found["cells"][0], found["alone"][0]


def _pool_one_offs(plan: Plan, protected: Iterable[str], rows: int | None = None) -> bool:
    """Whether any more columns are now pooled. Those with few labels in the first `rows` wait."""
    open_columns = [alias for alias in plan.label_keys if alias not in plan.derived]
    pooled = [_pool(plan, alias, protected, rows) for alias in open_columns]
    return any(pooled)


def _pool(plan: Plan, alias: str, protected: Iterable[str], rows: int | None) -> bool:
    table, column = plan.table, plan.fields[alias].column
    labels = table.select({alias: Field(column, "text")})

    def commonest(rows: int | None) -> tuple[Columns, float]:
        """Those labels, and the share of rows that have one past the limit."""
        counts = _counts(labels if rows is None else labels.head(rows), [alias])
        top = table.fetch(counts.sort("uses", alias, descending=[True, False]).head(_MOST_KEPT))
        total = table.fetch(counts.select(nw.col("uses").cast(nw.Float64).sum()))["uses"][0]
        return top | {"rows": total}, 1 - top["uses"][:MAX_INTENTS].sum() / total

    top, beyond = commonest(rows)
    if beyond > 0.5 and (rows is None or commonest(max(rows, _IDS_WITHIN))[1] > 0.5):
        raise limits.too_many_labels(table.columns[column], table.name)
    if alias == "audited" or top["rows"] < _FIRST_LOOK or beyond <= 0 or top["uses"][-1] > 2:
        return False
    top = top if rows is None else commonest(None)[0]
    kept = [*top[alias][: (top["uses"] > 2).sum() + _EXAMPLES].tolist(), "", *protected]
    label = plan.read(alias, column, "text")
    plan.derived[alias] = nw.when(label.is_in(kept)).then(label).otherwise(nw.lit(RARE))
    return True
