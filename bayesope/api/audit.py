"""Pick the rows whose true intents, or grades, would narrow a review most."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesope.cells import audit_sampling
from bayesope.cells.grade_sampling import pick_to_grade
from bayesope.cells.reduction import Reduction, reduce_tables
from bayesope.cells.row_sums import EngineRows
from bayesope.checks.audits import next_audits
from bayesope.columns import audit_sheet
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.options.declaration import takes
from bayesope.options.priors import Priors
from bayesope.options.reading import ReadOptions
from bayesope.options.verbs import SheetOptions
from bayesope.problems import Finding, InputError
from bayesope.records import encode, joined
from bayesope.shift.agreement import fit_mappers
from bayesope.shift.audit_design import allocate_in_target
from bayesope.statistics import NO_INTENT, NOT_AUDITED


@takes(SheetOptions, "The ids, an empty `intent` and, if the target has ids too, each `table`.")
def audit(options: SheetOptions) -> pd.DataFrame:
    """Pick rows to label, by the mappers' outputs and by lot. No reward is read.

    Rows that have an intent already, in the log or in `audits`, are not picked. Fill in the sheet,
    and give it to `evaluate` as `audits`, with the same `row_id`.

    With `grades`, the sheet asks for the rewards of rows that have only a judge's score.

    The sheet's `attrs` hold the `intents` to choose from, beside "none of these", and `warnings`.
    """
    row_id, path = options.row_id, None if options.out is None else Path(options.out).expanduser()
    if row_id is None:
        raise InputError("The sheet names rows by an id. Name its column with --row-id.")
    if path:
        audit_sheet.check_destination(path, row_id, options.encoding)
    reading = joined(ReadOptions, options, by_intent=not options.grades, to_audit=True)
    intents: list[str] = []
    tables, blank, warnings = intents, [audit_sheet.INTENT], []
    if options.grades:
        rng = np.random.default_rng([options.seed, 1])
        ids, blank = pick_to_grade(options.log, options.target, reading, options.rows, rng)
    else:
        reduction = reduce_tables(options.log, options.target, options=reading, with_rewards=False)
        ids, tables = _pick(reduction, reading, options.rows, options.seed)
        tables = tables if "target" in tables else []
        intents, warnings = list(reduction.cells.intents), list(reduction.findings)
    if len(ids) < options.rows:
        lacking = "a grade" if options.grades else "an intent"
        message = f"Only {len(ids):,} rows lack {lacking}, and the sheet has them all."
        warnings.append(Finding("few_rows_left", message))
    if path:
        texts, choices = [str(each) for each in ids], [*dict.fromkeys([*intents, NO_INTENT])]
        choices = choices if intents else []
        audit_sheet.write_sheet(path, row_id, texts, tables, choices, options.encoding, blank)
        warnings += audit_sheet.fragile_ids(path, texts)
    sheet = pd.DataFrame({row_id: ids} | dict.fromkeys(blank))
    if tables:
        sheet[audit_sheet.TABLE] = tables
    sheet.attrs.update(intents=intents, warnings=encode(warnings))
    return sheet


def _pick(
    reduction: Reduction, options: ReadOptions, audits: int, seed: int
) -> tuple[list[Any], list[str]]:
    """The ids, and each one's table. The stranger a row of the target, the earlier it stands."""
    assert isinstance(reduction.rows, EngineRows)
    cells, priors, parts = reduction.cells, Priors(), {"log": reduction.rows.parts}
    if not cells.mappers:
        raise InputError("Rows are picked by the mappers' labels. Name those with --mappers.")
    audit_sampling.check_ids(parts["log"], options)
    parts["target"] = (
        reduction.target_parts
        if audit_sampling.named_singly(reduction.target_parts, options)
        else ()
    )
    unaudited, rows = cells.audited == NOT_AUDITED, {}
    for table, each in parts.items():
        rows[table] = audit_sampling.count_rows(each, len(unaudited)) * unaudited
    free = [int(each.sum()) for each in rows.values()]
    if not any(free):
        raise InputError("Every logged row has its intent already. Review the log as it is.")
    rng = np.random.default_rng([seed, 1])  # as a review has it, whose list of cells then agrees
    mapper_fit = fit_mappers(cells, estimate_spectral(cells), priors, rng)
    today = min(max(audits // 2, audits - free[0]), free[1])
    picked: list[tuple[float, Any, str]] = []
    for table, allocate, wanted_in_all in (
        ("log", next_audits, min(audits - today, free[0])),
        ("target", allocate_in_target, today),
    ):
        if wanted_in_all:
            plan = allocate(cells, mapper_fit, priors, rows[table], wanted_in_all)
            wanted = np.diff(np.floor(plan.audits.cumsum() + 0.5), prepend=0)
            stratum = np.where(unaudited, plan.stratum, -1)
            ids, of, place = audit_sampling.pick_rows(
                parts[table], stratum, plan.rows, wanted, options, rng
            )
            place -= np.broadcast_to(plan.strange, wanted.shape)[of]
            picked += zip(place.tolist(), ids.tolist(), [table] * len(ids), strict=True)
    picked.sort(key=lambda row: row[0])
    return [row[1] for row in picked], [row[2] for row in picked]
