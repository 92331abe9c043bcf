"""Join a sheet of grades to a table's rows, in its engine, as if it were its reward column."""

from collections.abc import Callable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

from bayesope.columns.audit_sheet import open_sheets, rewritten_remedy, unmarked, with_ids
from bayesope.columns.audited import id_column, named_rows
from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, check_values, is_given, read_or_blank
from bayesope.limits import MAX_AUDITS, check_limit
from bayesope.names import column_key, listing
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.table import Field, Frame, Table

Grades = dict[str, dict[str, float]]  # by column and id


def with_grades(
    parts: list[Table], options: ReadOptions, is_stored: Callable[[Table], bool]
) -> list[Table]:
    """The partitions of a log, with whatever grades --audits holds."""
    grades = _read(options) if options.audits is not None and options.row_id else {}
    if not (ids := list({each: None for column in grades.values() for each in column})):
        return [_with_blank_rewards(part, options) for part in parts]
    if saved := [part.name for part in parts if is_stored(part)]:
        raise InputError(
            f"{saved[0]} holds cell statistics, which have no rows to grade. Give the rows."
        )
    known = named_rows(parts, ids, options)
    if unknown := [each for each in ids if each not in known]:
        raise InputError(
            f"The sheet grades the ids {listing(unknown)}, which the log lacks. "
            + rewritten_remedy(unknown)
        )
    return [GradedTable(part, grades, options) for part in parts]


def _with_blank_rewards(table: Table, options: ReadOptions) -> Table:
    """An eval set that is about to get its first grades has only the judge's columns."""
    header, reward = Header(table), options.reward or "reward"
    models = (
        header.prefixed(next(iter(options.proxy))) if options.to_audit and options.proxy else {}
    )
    if (
        len(models) < 2
        or header.prefixed(reward)
        or header.find_any(reward, *options.proxy or ()) is not None
    ):
        return table
    return GradedTable(table, {f"{reward}_{model}": {"": np.nan} for model in models}, options)


def _read(options: ReadOptions) -> Grades:
    grades: Grades = {}
    reward = column_key(options.reward or "reward")
    for table in open_sheets(options):
        columns = [
            at
            for at, x in enumerate(table.columns)
            if column_key(x).replace(":", "_", 1).startswith(reward)
        ]
        exact = Header(table).find(reward)
        for column in columns if exact is None else [exact]:
            plan = Plan(table)
            read_or_blank(plan, "grade", column)
            check_values(plan)
            rows = with_ids(table, id_column(table, options), plan.fields).filter(is_given("grade"))
            found = table.fetch(rows.head(MAX_AUDITS + 1))
            own, ids = (
                grades.setdefault(table.columns[column], {}),
                [*map(unmarked, found["row_id"])],
            )
            if len(set(ids) - own.keys()) < len(ids):
                raise InputError(
                    f"{table.name} grades some id a second time. Keep one row for each."
                )
            own |= zip(ids, found["grade"].tolist(), strict=True)
            check_limit(len(own), MAX_AUDITS, "or more grades in sheets", "Join them to the log.")
    return {column: own for column, own in grades.items() if own}


class GradedTable(Table):
    """A sheet's grade replaces the table's own. Columns that the table lacks are added."""

    def __init__(self, table: Table, grades: Grades, options: ReadOptions) -> None:
        self._table, self._ids = table, id_column(table, options)
        self.name, self.is_small = table.name, table.is_small
        self.columns = [*table.columns, *(x for x in grades if Header(table).find(x) is None)]
        self._grades = {Header(self).find(column): own for column, own in grades.items()}

    def select(self, fields: Mapping[str, Field], *, numbered: bool = False) -> Frame:
        ours = {alias: field for alias, field in fields.items() if field.column in self._grades}
        if not ours:
            return self._table.select(fields, numbered=numbered)
        own = {x: field for x, field in fields.items() if field.column < len(self._table.columns)}
        rows, found = with_ids(self._table, self._ids, own, numbered=numbered), {}
        for column in {field.column for field in ours.values()}:
            given = self._grades[column]
            sheet = self.small({"row_id": list(given), f"sheet{column}": list(given.values())})
            rows = rows.join(sheet, on="row_id", how="left")
        for alias, (column, kind, _) in ours.items():
            grade = nw.col(f"sheet{column}").cast(nw.Float64 if kind == "number" else nw.String)
            rest = nw.col(alias) if alias in own else None if kind == "number" else nw.lit("")
            found[alias] = grade if rest is None else nw.coalesce(grade, rest)
        return rows.with_columns(**found).drop(*{"row_id"} - fields.keys())

    def holds_numbers(self, column: int) -> bool:
        return column not in self._grades and self._table.holds_numbers(column)

    def small(self, columns: Mapping[str, list[Any]]) -> Frame:
        return self._table.small(columns)

    def fetch(self, frame: Frame) -> dict[str, np.ndarray]:
        return self._table.fetch(frame)

    def place(self, row: int) -> str:
        return self._table.place(row)
