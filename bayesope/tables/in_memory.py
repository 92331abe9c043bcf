"""pandas and Arrow objects as DuckDB tables. Only columns that may have a role are converted."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from bayesope.names import Recogniser, tidy
from bayesope.problems import InputError
from bayesope.tables.duck import DuckTable, connect, reading
from bayesope.tables.table import SMALL
from bayesope.tables.text import decoded


def require(module: str, extra: str, need: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{need}. To read it, run `pip install 'bayesope[{extra}]'`; or export it as Parquet."
        ) from None


def as_pandas(frame: Any, name: str) -> Any:
    if isinstance(frame, pd.DataFrame):
        return frame
    if isinstance(frame, pd.Series) and all(frame.index.names) and frame.name in ("count", None):
        return frame.reset_index(name="count")  # as `value_counts` and `groupby(...).size()` give
    if not isinstance(frame, Mapping | list | tuple):
        raise InputError(
            f"{name.capitalize()} is a {type(frame).__name__}. Give a path, or a data frame of "
            "pandas, Polars, pyarrow, DuckDB or PySpark."
        )
    try:
        return pd.DataFrame(frame)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name.capitalize()} is not a table: {error}.") from None


def open_pandas(frame: Any, name: str, recognise: Recogniser) -> DuckTable:
    columns = [tidy(column) for column in frame.columns]
    if not columns:
        raise InputError(f"{name.capitalize()} has no columns.")
    unused = np.zeros(len(frame), dtype=np.int8)
    plain = {
        f"c{number}": _plain(frame.iloc[:, number]) if recognise(column) else unused
        for number, column in enumerate(columns)
    }
    connection = connect()
    with reading(name):
        relation = connection.from_df(pd.DataFrame(plain, copy=False))
        table = DuckTable(name, relation, columns, connection)
    table.is_small = len(frame) <= SMALL
    return table


def _plain(column: Any) -> Any:
    """Numbers, times or text. DuckDB would guess the type of anything else from a sample."""
    if isinstance(column.dtype, np.dtype) and column.dtype.char in "?bhilqBHILQfd":
        return np.ascontiguousarray(column.to_numpy(), column.dtype.newbyteorder("="))
    if column.dtype.kind == "f":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # lists or dictionaries
        codes, values = pd.factorize(column.astype(object).map(str, na_action="ignore"))
    texts = np.array([*map(_text, np.asarray(values, dtype=object)), ""], dtype=object)
    text_codes, texts = pd.factorize(texts)
    return pd.Categorical.from_codes(text_codes[codes], pd.Index(texts, dtype=object))


def _text(value: Any) -> str:
    return decoded(value) if isinstance(value, bytes) else str(value)


def open_arrow(source: Any, name: str, recognise: Recogniser) -> DuckTable:
    """A table, a batch or a dataset. DuckDB refuses some of Arrow's types, even if unused."""
    import pyarrow as pa

    if hasattr(source, "read_next_batch"):
        raise InputError(f"{name.capitalize()} can be read only once. Give a table or dataset.")
    columns = list(source.schema.names)
    used = [at for at, column in enumerate(columns) if recognise(column)] or [0]
    fields = [source.schema.field(at) for at in used]
    schema = pa.schema(f.with_type(pa.float32()) if f.type == pa.float16() else f for f in fields)
    with reading(name):
        if hasattr(source, "scanner"):  # which keeps any filter on the other columns
            field = import_module("pyarrow.dataset").field
            source = source.scanner(columns={f.name: field(f.name).cast(f.type) for f in schema})
        else:
            source = pa.table(source).select(used).cast(schema)
            source = source.rename_columns([f"c{at}" for at in used])
        places = (f"#{used.index(at) + 1}" if at in used else "0" for at in range(len(columns)))
        chosen = ", ".join(f"{place} AS c{at}" for at, place in enumerate(places))
        connection = connect()
        return DuckTable(name, connection.from_arrow(source).project(chosen), columns, connection)
