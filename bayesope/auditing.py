"""Pick the rows whose true intents would narrow a review most."""

from dataclasses import KW_ONLY, MISSING, dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesope.columns.read_options import (
    AuditOptions,
    LabelOptions,
    MapperOptions,
    ReadOptions,
    RowOptions,
    TableLike,
)
from bayesope.limits import MAX_AUDITS
from bayesope.options import number, option, takes
from bayesope.problems import Finding, InputError
from bayesope.records import encode, joined
from bayesope.shift.model_options import check_seed

if TYPE_CHECKING:
    import pandas as pd

    from bayesope.cells.reduction import Reduction


@dataclass(frozen=True, eq=False)
class Audit(AuditOptions, RowOptions, LabelOptions, MapperOptions):
    """The sheet"""

    log: TableLike = option(
        MISSING, "The rows to pick from: an id, and mapper_<name>.", metavar="LOG"
    )
    target: TableLike = option(
        None,
        "A sample of today's traffic. Without it, the rows serve any mix of intents. "
        "If each has an id, it gives half of the rows.",
        metavar="TARGET",
        nargs="?",
    )
    _: KW_ONLY
    rows: int = option(
        MISSING,
        "How many rows to pick.",
        number(
            f"a whole number from 1 to {MAX_AUDITS:,}",
            lambda x: isinstance(x, Integral) and 1 <= int(x) <= MAX_AUDITS,
        ),
        metavar="N",
        type=int,
        required=True,
    )
    out: str | PathLike[str] | None = option(
        None, "The .xlsx or .csv file to write.", metavar="FILE", required=True
    )
    seed: int = option(
        0,
        "One seed gives one sheet, whatever the order of rows.",
        check_seed,
        metavar="N",
        type=int,
    )


@takes(Audit)
def audit(options: Audit) -> "pd.DataFrame":
    """Pick rows to label, by the mappers' outputs and by lot. No reward is read.

    Rows that have an intent already, in the log or in `audits`, are not picked. Fill in the sheet,
    and give it to `evaluate` as `audits`, with the same `row_id`.

    Returns
    -------
    pandas.DataFrame
        The column `row_id` names, an empty `intent` and, if the target has ids too, each row's
        `table`. Its `attrs` hold the `intents` to choose from, beside "none of these", and any
        `warnings`.
    """
    import pandas as pd

    from bayesope.cells.reduction import reduce_tables
    from bayesope.cells.statistics import NO_INTENT
    from bayesope.columns import audit_sheet

    row_id, path = options.row_id, None if options.out is None else Path(options.out).expanduser()
    if row_id is None:
        raise InputError("The sheet names rows by an id. Name its column with --row-id.")
    if path:
        audit_sheet.check_destination(path, row_id, options.encoding)
    reading = joined(ReadOptions, options, by_intent=True, to_audit=True)
    reduction = reduce_tables(options.log, options.target, options=reading, with_rewards=False)
    ids, tables = _pick(reduction, reading, options.rows, options.seed)
    intents = list(reduction.cells.intents)
    tables = tables if "target" in tables else []
    texts, warnings = [str(each) for each in ids], list(reduction.findings)
    if len(ids) < options.rows:
        message = f"Only {len(ids):,} rows lack an intent, and the sheet has them all."
        warnings.append(Finding("few_rows_left", message))
    if path:
        audit_sheet.write_sheet(
            path,
            row_id,
            texts,
            tables,
            list(dict.fromkeys([*intents, NO_INTENT])),
            options.encoding,
        )
        warnings += audit_sheet.fragile_ids(path, texts)
    sheet = pd.DataFrame({row_id: ids, audit_sheet.INTENT: None})
    if tables:
        sheet[audit_sheet.TABLE] = tables
    sheet.attrs.update(intents=intents, warnings=encode(warnings))
    return sheet


def _pick(
    reduction: "Reduction", options: ReadOptions, audits: int, seed: int
) -> tuple[list[Any], list[str]]:
    """The ids, and each one's table. The stranger a row of the target, the earlier it stands."""
    import numpy as np

    from bayesope.cells import picking
    from bayesope.cells.passes import EngineRows
    from bayesope.cells.statistics import NOT_AUDITED
    from bayesope.checks.audit_design import allocate_in_target
    from bayesope.checks.audits import next_audits
    from bayesope.frequentist.spectral import estimate_spectral
    from bayesope.shift.agreement import read_cells
    from bayesope.shift.priors import Priors

    assert isinstance(reduction.rows, EngineRows)
    cells, priors, parts = reduction.cells, Priors(), {"log": reduction.rows.parts}
    if not cells.mappers:
        raise InputError("Rows are picked by the mappers' labels. Name those with --mappers.")
    picking.check_ids(parts["log"], options)
    parts["target"] = (
        reduction.target_parts if picking.named_singly(reduction.target_parts, options) else ()
    )
    unaudited, rows = cells.audited == NOT_AUDITED, {}
    for table, each in parts.items():
        rows[table] = picking.count_rows(each, len(unaudited)) * unaudited
    free = [int(each.sum()) for each in rows.values()]
    if not any(free):
        raise InputError("Every logged row has its intent already. Review the log as it is.")
    rng = np.random.default_rng([seed, 1])  # as a review has it, whose list of cells then agrees
    reading = read_cells(cells, estimate_spectral(cells), priors, rng)
    today = min(max(audits // 2, audits - free[0]), free[1])
    picked: list[tuple[float, Any, str]] = []
    for table, allocate, wanted_in_all in (
        ("log", next_audits, min(audits - today, free[0])),
        ("target", allocate_in_target, today),
    ):
        if wanted_in_all:
            plan = allocate(cells, reading, priors, rows[table], wanted_in_all)
            wanted = np.diff(np.floor(plan.audits.cumsum() + 0.5), prepend=0)
            stratum = np.where(unaudited, plan.stratum, -1)
            ids, of, place = picking.pick_rows(
                parts[table], stratum, plan.rows, wanted, options, rng
            )
            place -= np.broadcast_to(plan.strange, wanted.shape)[of]
            picked += zip(place.tolist(), ids.tolist(), [table] * len(ids), strict=True)
    picked.sort(key=lambda row: row[0])
    return [row[1] for row in picked], [row[2] for row in picked]
