"""Whatever the user passed as a table: opened in an engine or, if small, read whole as text."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from narwhals import dependencies

from bayesope.names import Recogniser, column_key, quoted, tidy
from bayesope.problems import InputError
from bayesope.tables.duck import DuckTable, reading
from bayesope.tables.files import is_text
from bayesope.tables.folders import Paths
from bayesope.tables.in_memory import as_pandas, open_arrow, open_pandas
from bayesope.tables.spellings import Spellings
from bayesope.tables.table import EngineTable, Field, Table
from bayesope.tables.text import open_text

_MOST_ROWS = 100_000  # of a table that is read whole


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def open_parts(source: Any, name: str, encoding: str, recognise: Recogniser) -> Sequence[Table]:
    """The partitions of a table: a file, a frame, or a folder or list of them.

    `recognise` finds a file's header, and spares converting a frame's other columns.
    """
    paths, listed = Paths(encoding, recognise), set()
    parts: list[EngineTable] = []
    for part, own_name in _flattened(source, name):
        path = Path(part).expanduser() if is_path(part) else None
        if (key := path.absolute() if path else id(part)) in listed:
            raise InputError(f"{path or own_name} is listed twice in {name}. List each part once.")
        listed.add(key)
        parts += paths.open(path) if path else [_open_frame(part, own_name, recognise)]
    spellings = Spellings(parts, recognise)
    for table in parts:
        table.spellings = spellings
    return parts


def _flattened(source: Any, name: str) -> Iterator[tuple[Any, str]]:
    if not isinstance(source, list | tuple) or (source and _is_record(source[0])):
        yield source, name
        return
    if not source:
        raise InputError(f"The list of parts of {name} is empty. Give at least one.")
    for number, part in enumerate(source, start=1):
        yield from _flattened(part, f"part {number} of {name}")


def _is_record(entry: Any) -> bool:
    """One row, as against a dictionary of whole columns."""
    values = entry.values() if isinstance(entry, Mapping) else ()
    return any(isinstance(value, str) or not np.iterable(value) for value in values)


def paths_in(source: Any) -> list[Path]:
    parts = source if isinstance(source, list | tuple) else [source]
    return [Path(part).expanduser() for part in parts if is_path(part)]


def has_text(source: Any) -> bool:
    """Whether an encoding could bear on it."""
    files = (file for path in paths_in(source) for file in (path, *path.rglob("[!._]*")))
    return any(file.is_file() and is_text(file) for file in files)


def open_one(source: Any, name: str, encoding: str, recognise: Recogniser) -> Table:
    """A small table, all of whose columns may be needed."""
    wanted = recognise if is_path(source) else lambda column: True
    if len(parts := open_parts(source, name, encoding, wanted)) != 1:
        raise InputError(f"{name.capitalize()} is in {len(parts)} parts. Give one file or frame.")
    return parts[0]


def _open_frame(frame: Any, name: str, recognise: Recogniser) -> EngineTable:
    if dependencies.is_polars_dataframe(frame) or dependencies.is_polars_lazyframe(frame):
        from bayesope.tables.polars import PolarsTable

        return PolarsTable(name, frame)
    if type(frame).__module__.startswith("pyspark.sql"):
        from bayesope.tables.spark import SparkTable

        return SparkTable(name, frame)
    if isinstance(frame, duckdb.DuckDBPyRelation):
        with reading(name):
            return DuckTable(name, frame)
    if type(frame).__module__.startswith("pyarrow") and hasattr(frame, "schema"):
        return open_arrow(frame, name, recognise)
    return open_pandas(as_pandas(frame, name), name, recognise)


@dataclass
class SideTable:
    name: str
    size: int
    columns: dict[str, list[str]]

    def pop(self, *names: str) -> list[str] | None:
        """Take out the first of those columns that is there."""
        found = [column for name in names for column in self.columns if column_key(column) == name]
        return self.columns.pop(found[0]) if found else None


def read_stated(source: Any, name: str, encoding: str) -> tuple[str, Mapping[Any, Any] | None]:
    """The source's name, and its content if it is a dictionary, a series or one JSON object."""
    if isinstance(source, Mapping):
        return name, source
    if getattr(source, "ndim", None) == 1 and hasattr(source, "to_dict"):
        return name, source.to_dict()
    if not isinstance(source, str | Path):
        return name, None
    if Path(source).suffix.lower() != ".json":
        return str(source), None
    with open_text(Path(source).expanduser(), encoding) as stream:
        text = stream.read()
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"Cannot read {source}: it is not JSON ({error}). Correct it.") from None
    return str(source), content if isinstance(content, dict) else None


def read_side_table(source: Any, name: str, encoding: str, expected: Iterable[str]) -> SideTable:
    keys = set(map(column_key, expected))
    table = open_one(source, name, encoding, lambda column: column_key(column) in keys)
    fields = {f"t{number}": Field(number, "text") for number in range(len(table.columns))}
    values = list(table.fetch(table.select(fields).head(_MOST_ROWS + 1)).values())
    size = len(values[0])
    if not 0 < size <= _MOST_ROWS:
        raise InputError(f"{table.name} should have from 1 to {_MOST_ROWS:,} rows.")
    columns: dict[str, list[str]] = {}
    for column, texts in zip(map(tidy, table.columns), values, strict=True):
        if column in columns:
            raise InputError(f"{table.name} has two columns named {quoted(column)}. Keep one.")
        if column:
            columns[column] = [tidy(text) for text in texts]
    return SideTable(table.name, size, columns)
