"""Whatever the user passed as a table: opened in an engine or, if small, read whole as text."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from narwhals import dependencies

from bayesope.problems import InputError
from bayesope.tables.duck import DuckTable, connect
from bayesope.tables.files import Recogniser, open_file, open_folder, open_text
from bayesope.tables.names import column_key, listing, quoted, tidy
from bayesope.tables.table import SMALL, Field, Table

_MOST_ROWS = 100_000  # of a table that is read whole


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def open_parts(source: Any, name: str, encoding: str, recognise: Recogniser) -> Iterator[Table]:
    """The partitions of a table: a file, a frame, or a folder or list of them.

    `recognise` finds a file's header, and spares converting a frame's other columns.
    """
    if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
        yield _open_frame(source, name, recognise)
    elif isinstance(source, list | tuple):
        if not source:
            raise InputError(f"The list of parts of {name} is empty. Give at least one.")
        paths = [Path(part).resolve() for part in source if is_path(part)]
        if twice := sorted({path for path in paths if paths.count(path) > 1}):
            raise InputError(f"{listing(twice)} is listed twice in {name}. List each part once.")
        for number, part in enumerate(source, start=1):
            yield from open_parts(part, f"part {number} of {name}", encoding, recognise)
    elif not is_path(source):
        yield _open_frame(source, name, recognise)
    elif (path := Path(source).expanduser()).is_dir():
        yield from open_folder(path, encoding, recognise)
    elif path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or device, which cannot be read twice. Give a file.")
    else:
        yield open_file(path, encoding, recognise)


def open_one(source: Any, name: str, encoding: str, recognise: Recogniser) -> Table:
    """A small table, all of whose columns may be needed."""
    wanted = recognise if is_path(source) else lambda column: True
    table, *others = open_parts(source, name, encoding, wanted)
    if others:
        raise InputError(f"{name.capitalize()} is in several parts. Give one file or data frame.")
    return table


def _open_frame(frame: Any, name: str, recognise: Recogniser) -> Table:
    if dependencies.is_polars_dataframe(frame) or dependencies.is_polars_lazyframe(frame):
        from bayesope.tables.polars import PolarsTable

        return PolarsTable(name, frame)
    if type(frame).__module__.startswith("pyspark.sql"):
        from bayesope.tables.spark import SparkTable

        return SparkTable(name, frame)
    if isinstance(frame, duckdb.DuckDBPyRelation):
        return DuckTable(name, frame)
    if type(frame).__module__.startswith("pyarrow") and hasattr(frame, "schema"):
        if hasattr(frame, "read_next_batch"):
            raise InputError(f"{name.capitalize()} can be read only once. Give a table or dataset.")
        return DuckTable(name, connect().from_arrow(frame), list(frame.schema.names))
    return _open_pandas(as_pandas(frame, name), name, recognise)


def as_pandas(frame: Any, name: str) -> Any:
    import pandas as pd

    if isinstance(frame, pd.DataFrame):
        return frame
    if not isinstance(frame, Mapping | list | tuple):
        raise InputError(
            f"{name.capitalize()} is a {type(frame).__name__}. Give a path, or a data frame of "
            "pandas, Polars, pyarrow, DuckDB or PySpark."
        )
    try:
        return pd.DataFrame(frame)
    except ValueError as error:
        raise InputError(f"{name.capitalize()} is not a table: {error}.") from None


def _open_pandas(frame: Any, name: str, recognise: Recogniser) -> Table:
    import pandas as pd

    columns = [tidy(column) for column in frame.columns]
    if not columns:
        raise InputError(f"{name.capitalize()} has no columns.")
    unused = np.zeros(len(frame), dtype=np.int8)
    plain = {
        f"c{number}": _plain(frame.iloc[:, number]) if recognise(column) else unused
        for number, column in enumerate(columns)
    }
    table = DuckTable(name, connect().from_df(pd.DataFrame(plain, copy=False)), columns)
    table.is_small = len(frame) <= SMALL
    return table


def _plain(column: Any) -> Any:
    """Numbers or text. DuckDB would guess the type of anything else from a sample."""
    import pandas as pd

    if isinstance(column.dtype, np.dtype) and column.dtype.char in "?bhilqBHILQfd":
        return np.ascontiguousarray(column.to_numpy())
    if column.dtype.kind == "f":
        return column.to_numpy(dtype=float, na_value=np.nan)
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # lists or dictionaries
        codes, values = pd.factorize(column.map(str))
    texts = np.array([*map(str, np.asarray(values, dtype=object)), ""], dtype=object)
    text_codes, texts = pd.factorize(texts)
    return pd.Categorical.from_codes(text_codes[codes], pd.Index(texts, dtype=object))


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
