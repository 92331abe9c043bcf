"""Pick the rows that are most worth grading, in the log's engine.

A row's chance is in proportion to its largest weight, and to the growth of its intent and segments
in the target: Neyman's allocation, if grades are equally noisy. grading.py knows all those keys.
Arms get equal numbers of grades, and one lot serves a request in all of them.
"""

from functools import reduce
from operator import mul
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from bayesope.cells.audit_sampling import lots, refuse_bad_ids
from bayesope.cells.reading import read_table
from bayesope.cells.sums import TableSums
from bayesope.columns.audit_sheet import tidy_id
from bayesope.columns.audited import id_column
from bayesope.columns.plan import Plan, Request, is_given
from bayesope.columns.roles import SEGMENT
from bayesope.designs.judges import stake
from bayesope.designs.passes import joined, totals, where
from bayesope.names import label_key
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError

_MOST_GROWTH = 10.0


def pick_to_grade(
    log: Any, target: Any, options: ReadOptions, wanted: int, rng: np.random.Generator
) -> tuple[list[Any], list[str]]:
    """Their ids, so ordered that the first are a fair sample too; and the columns to fill in."""
    request = Request("log", options, with_labels=target is not None)
    read = read_table(log, request)
    design = read.made_with.design if read.made_with else None
    if not (read.scanned and design and (design.proxies or "eval_set" in design.kinds)):
        raise InputError(
            "--grades needs a log's rows and their judge's scores. Name those with --proxy."
        )
    plan = read.scanned[0].plan
    refuse_bad_ids(plan, options)
    column = id_column(plan.table, options)
    kinds: dict[str, Any] = {"row_id": "text", "typed": "label", "digest": "hash"}
    for alias, kind in kinds.items():
        plan.read(alias, column, kind)
    plan.carried += kinds
    growths = []
    if target is not None:
        of_target = Request("target", options, False, remembered=frozenset(read.remembered))
        today = read_table(target, of_target).table
        growths = _growths(plan, read.table, today)
    rows = plan.decided()
    for table in growths:
        rows = joined(plan, rows, table, table.columns[:1].tolist())

    rewards = [alias for alias in plan.fields if alias.startswith("r_") and "key" not in alias]
    graded = nw.all_horizontal(*map(is_given, rewards or ["reward"]), ignore_nulls=False)
    rows = rows if "arm" in plan.fields else rows.with_columns(arm=nw.lit(""))
    worth = nw.lit(1.0) if "arm" in plan.fields else (stake(plan) * float(np.log(2))).exp()
    worth = reduce(mul, (nw.col(x.columns[1]).fill_null(1.0) for x in growths), worth)
    lot = lots(nw.col("unit" if design.paired else "digest"), rng)
    open_rows = tidy_id(rows.filter(~graded).with_columns(lot=lot / (worth * nw.col("mass"))))
    arms = totals(plan, rows, ["arm"], {"graded": where(graded)})
    picked = []
    for arm, done in zip(arms["arm"], arms["graded"], strict=True):
        own = open_rows.filter(nw.col("arm") == arm).sort("lot", "row_id").head(wanted)
        found = plan.table.fetch(own.select("typed", "row_id"))
        ids = found["typed" if found["typed"].dtype.kind == "i" else "row_id"].tolist()
        picked += [(done + rank, arm, each) for rank, each in enumerate(ids)]
    columns = [plan.table.columns[plan.fields[alias].column] for alias in rewards]
    return [row[2] for row in sorted(picked)[:wanted]], columns or [options.reward or "reward"]


def _growths(plan: Plan, log: TableSums, target: TableSums) -> list[pd.DataFrame]:
    """For the first column of labels and each segment: its keys, and their growth."""
    pairs = {
        plan.groups[x]: (log.levels[x], target.levels[x])
        for x in target.levels
        if x.startswith(SEGMENT)
    }
    if log.texts and target.texts:
        mapper = next(iter(log.labels), None)
        pairs[plan.label_keys[0]] = log.labels_of(mapper), target.labels_of(mapper)
    found = []
    for alias, texts in pairs.items():
        before, now = (
            pd.Series(table.sums.weight).groupby(list(map(label_key, each))).sum()
            / table.sums.weight.sum()
            for table, each in zip((log, target), texts, strict=True)
        )
        growth = (now.reindex(before.index, fill_value=0) / before).clip(
            1 / _MOST_GROWTH, _MOST_GROWTH
        )
        plan.read(f"{alias}_key", plan.fields[alias].column, "key")
        plan.carried.append(f"{alias}_key")
        found.append(growth.rename_axis(f"{alias}_key").reset_index(name=f"{alias}_growth"))
    return found
