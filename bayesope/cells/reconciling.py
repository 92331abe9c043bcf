"""See that the log, the target and the labelled table go together, and drop what is no data."""

from dataclasses import replace

import numpy as np

from bayesope.cells.assembly import Tables
from bayesope.cells.statistics import ABSTAINED
from bayesope.cells.sums import TableSums
from bayesope.columns.read_options import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.names import column_key, listing


def reconcile(tables: Tables, options: ReadOptions) -> Tables:
    for table in tables.values():
        _refuse_total_row(table)
    tables = _without_blank_rows(_without_empty_mappers(tables))
    _check_identified(tables, options.to_audit)
    return tables


def _refuse_total_row(table: TableSums) -> None:
    """Under a table of counts, a total would pass for a row that holds half of them."""
    rows, columns = table.sums.rows, table.labels.values()
    if len(columns) < 2 or rows.sum() < 20:
        return
    given = [labels[rows.argmax()] for labels in columns if labels[rows.argmax()] != ABSTAINED]
    uses = sum((labels == label).sum() for labels in columns for label in given)
    if 2 * rows.max() == rows.sum() and len(given) == uses == 1:
        raise InputError(
            f"In {table.name}, the row {listing(given)} counts as many rows as all the others "
            "together, so it is a total. Remove it."
        )


def _without_empty_mappers(tables: Tables) -> Tables:
    """A mapper that answers in one table and never in another was not run on that one."""
    answers = {
        part: {name: (labels != ABSTAINED).any() for name, labels in table.labels.items()}
        for part, table in tables.items()
    }
    answering = {column_key(name) for each in answers.values() for name in each if each[name]}
    kept = {}
    for part, table in tables.items():
        ran = [n for n in table.labels if answers[part][n] or column_key(n) not in answering]
        kept[part] = replace(table, labels={name: table.labels[name] for name in ran})
    return kept


def _without_blank_rows(tables: Tables) -> Tables:
    """A few rows of `,,` are blank, not abstentions, if no mapper abstains anywhere else."""
    target = tables.get("target")
    if target is None or not target.labels or target.contents.pairs or target.contents.has_units:
        return tables
    blank = np.all([column == ABSTAINED for column in target.texts], axis=0)
    rows = target.sums.rows
    if blank.all() or not 0 < rows[blank].sum() <= max(10, 0.01 * rows.sum()):
        return tables
    kept = tables | {"target": target.take(~blank)}
    abstains = any((each == ABSTAINED).any() for t in kept.values() for each in t.labels.values())
    return tables if abstains else kept


def _check_identified(tables: Tables, to_audit: bool) -> None:
    mappers = {part: set(map(column_key, table.labels)) for part, table in tables.items()}
    audited = {part for part, table in tables.items() if (table.labels_of(None) != ABSTAINED).any()}
    every = set().union(*mappers.values())
    if len(every) == 1 and not audited and not to_audit:
        raise InputError(
            f"There is only one mapper, {listing(every)}, and nothing to measure its errors by. "
            "Label some rows, which `bayesope audit` picks, or add a second mapper; or, if it is "
            "always right, name it with --intent."
        )
    if "target" not in tables or not any(table.texts for table in tables.values()):
        return
    sides = ("log", "target")
    known = all(side in audited or len(mappers[side]) >= 2 for side in sides)
    if not mappers["log"] & mappers["target"] and not (known and audited & set(sides)):
        log, target = tables["log"], tables["target"]
        raise InputError(
            f"No mapper has labels in both tables: {log.name} has {listing(log.labels)} and "
            f"{target.name} has {listing(target.labels)}. Give both the same mapper_<name> "
            "columns, or an intent column."
        )
