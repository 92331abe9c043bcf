"""Temporary Parquet copies of tables, which can be read in batches and given further columns.

A copy has one order of rows, whatever the engine was, so a new column is matched by position.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from bayesope.tables.duck import _NUMBERS, DuckTable, connect, path_literal, reading
from bayesope.tables.names import Recogniser, column_key
from bayesope.tables.table import Field, Table
from bayesope.tables.text import Scratch

Batch = dict[str, np.ndarray]
Arrays = TypeVar("Arrays", bound=tuple[np.ndarray, ...])

REPLACED = "(replaced) "  # before the name of a column that an added one stands in for
_ROWS_AT_ONCE = 20_000


class ArraySpool(Generic[Arrays]):
    """Batches of numbers, kept on disk to be read again and again."""

    def __init__(self, kind: Callable[..., Arrays], batches: Iterable[Arrays]) -> None:
        self._kind, self._scratch = kind, Scratch()
        self._widths: list[int] = []
        with self._scratch.path.open("wb") as stream:
            for batch in batches:
                self._widths.append(len(batch))
                for array in batch:
                    np.save(stream, array)

    def __iter__(self) -> Iterator[Arrays]:
        with self._scratch.path.open("rb") as stream:
            for width in self._widths:
                yield self._kind(*(np.load(stream) for _ in range(width)))


class Spool:
    """Batches of columns, kept on disk and in order for the engine to read."""

    def __init__(self, batches: Iterable[Mapping[str, np.ndarray]]) -> None:
        import pandas as pd

        self._scratch, self._connection = Scratch(), connect()
        self._paths: list[str] = []
        for number, batch in enumerate(batches):
            path = self._scratch.path.with_name(str(number))
            with reading("a temporary file"):
                _write(self._connection.from_df(pd.DataFrame(batch)), path)
            self._paths.append(path_literal(path))

    @property
    def source(self) -> str:
        """SQL for all of it."""
        return _parquet(self._paths)

    def thinned(self, rate: float) -> Batch:
        """Of rows with a hash `key` and a count `n`: the `copies` of each key that a sample holds.

        They are `rate` times the key's rows, rounded at random by the key itself. So the sample
        does not depend on how the rows are ordered, split or counted.
        """
        copies = f"floor(sum(n) * {rate!r}::DOUBLE + (key >> 32) / 2 ** 32)::BIGINT AS copies"
        query = f"SELECT key, {copies} FROM {self.source} GROUP BY key HAVING copies > 0"
        with reading("a temporary file"):
            return self._connection.sql(f"{query} ORDER BY key").fetchnumpy()


class Copy(DuckTable):
    """Columns keep their names, places and types. Those not recognised lose their values."""

    def __init__(self, original: Table, recognise: Recogniser) -> None:
        scratch, self._original = Scratch(), original
        used = [recognise(column) for column in original.columns]
        if isinstance(original, DuckTable):
            self.decimal_comma = original.decimal_comma
            self.may_have_blank_rows = original.may_have_blank_rows
            used = [each or self.may_have_blank_rows for each in used]  # any may show a row filled
        _save(original, used, scratch.path)
        self._sources = [_parquet([path_literal(scratch.path)])]
        self._held: list[object] = [scratch]
        connection = connect()
        with reading(original.name):
            relation = connection.sql(f"FROM {self._sources[0]}")
            ((self.size,),) = relation.aggregate("count(*)").fetchall()
        super().__init__(original.name, relation, list(original.columns), connection)
        self.is_small = original.is_small

    def place(self, row: int) -> str:
        return self._original.place(row)

    def holds_numbers(self, column: int) -> bool:
        return self._types[column] in _NUMBERS

    def batches(self, fields: Mapping[str, Field], rows: int = _ROWS_AT_ONCE) -> Iterator[Batch]:
        """Every row in order, blank ones too, with at most `rows` in a batch."""
        chosen = ", ".join(f"{self._read(field)} AS {alias}" for alias, field in fields.items())
        with connect() as connection, reading(self.name):  # another query would end the stream
            stream = connection.execute(f"SELECT {chosen} FROM {self._joined}")
            while len(chunk := stream.fetch_df_chunk(max(rows // 2048, 1))):
                columns = {
                    alias: chunk[alias].to_numpy(object)
                    if fields[alias].kind in ("text", "key")
                    else chunk[alias].to_numpy(float, na_value=np.nan)
                    for alias in fields
                }
                for start in range(0, len(chunk), rows):
                    yield {alias: each[start : start + rows] for alias, each in columns.items()}

    def with_columns(self, names: Sequence[str], batches: Iterable[Sequence[np.ndarray]]) -> "Copy":
        """`batches` give their values for every row, in order."""
        first = len(self.columns)
        spool = Spool({f"c{n}": x for n, x in enumerate(batch, first)} for batch in batches)
        return self._widened(names, spool.source, spool)

    def with_ones(self, name: str) -> "Copy":
        return self._widened([name], f"(SELECT 1::DOUBLE AS one FROM range({self.size}))")

    def without(self, is_replaced: Recogniser) -> "Copy":
        """With those columns renamed, so that no role finds them."""
        other = copy.copy(self)
        other.columns = [REPLACED * is_replaced(name) + name for name in self.columns]
        return other

    def _widened(self, names: Sequence[str], source: str, held: object = None) -> "Copy":
        keys = set(map(column_key, names))
        other = self.without(lambda column: column_key(column) in keys)
        other.columns, other._held = [*other.columns, *names], [*self._held, held]
        other._sources = [*self._sources, source]
        other.relation = self._connection.sql(f"FROM {other._joined}")
        other._types = [kind.id for kind in other.relation.types]
        return other

    @property
    def _joined(self) -> str:
        return " POSITIONAL JOIN ".join(f"{each} AS t{n}" for n, each in enumerate(self._sources))


def _parquet(paths: Sequence[str]) -> str:
    return f"read_parquet([{', '.join(paths)}], hive_partitioning = false)"


def _write(relation: Any, path: Path) -> None:
    relation.write_parquet(str(path), row_group_size=_ROWS_AT_ONCE)


def _save(table: Table, used: Sequence[bool], path: Path) -> None:
    """With the columns named c0, c1..."""
    if isinstance(table, DuckTable):
        chosen = (f"{f'#{at + 1}' if each else 0} AS c{at}" for at, each in enumerate(used))
        with reading(table.name):
            _write(table.relation.project(", ".join(chosen)), path)
    elif type(table).__name__ == "PolarsTable":
        _save_polars(table, used, path)
    else:
        _save_spark(table, used, path)


def _save_polars(table: Any, used: Sequence[bool], path: Path) -> None:
    import polars as pl

    from bayesope.tables.polars import _reading

    def column(at: int) -> pl.Expr:
        stored = table._types[at]
        plain = stored.is_numeric() or stored in (pl.Boolean, pl.Date, pl.Datetime)
        return pl.lit(0) if not used[at] else pl.nth(at) if plain else table._text(at)

    with _reading(table.name):
        table._frame.select(**{f"c{at}": column(at) for at in range(len(used))}).sink_parquet(path)


def _save_spark(table: Any, used: Sequence[bool], path: Path) -> None:
    """Through the driver, a partition at a time, as the text that a CSV file would hold."""
    from pyspark.sql import functions, types

    from bayesope.tables.spark import _reading

    def column(at: int) -> Any:
        if used[at] and isinstance(table._types[at], types.TimestampType):
            instant = functions.date_format(f"c{at}", "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
            return functions.coalesce(instant, functions.lit(""))
        return table._text(at) if used[at] else functions.lit("")

    def batches() -> Iterator[Batch]:
        rows = table._frame.select(*map(column, range(len(used)))).toLocalIterator()
        while True:
            values = np.array([*map(tuple, islice(rows, _ROWS_AT_ONCE))], dtype=object)
            if not len(values):
                return
            yield {f"c{at}": each for at, each in enumerate(values.T)}

    with _reading(table.name):
        spool = Spool(batches())
    empty = ", ".join(f"'' AS c{at}" for at in range(len(used)))
    query = f"FROM {spool.source}" if spool._paths else f"SELECT {empty} WHERE false"
    _write(connect().sql(query), path)
