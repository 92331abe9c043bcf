"""Temporary files that keep memory bounded: batches of rows, and copies of whole tables.

A copy has one order of rows, whatever the engine was, so a new column is matched by position.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from bayesope.names import Recogniser, column_key
from bayesope.tables.duck import DuckTable, connect, literal, parquet_source, reading
from bayesope.tables.spellings import Spellings
from bayesope.tables.table import SMALL, EngineTable, Field, Table
from bayesope.tables.text import Scratch

Batch = dict[str, np.ndarray]
Arrays = TypeVar("Arrays", bound=tuple[np.ndarray, ...])
REPLACED = "(replaced) "  # before the name of a column that an added one stands in for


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
        self._scratch, self._connection = Scratch(), connect()
        self._paths: list[Path] = []
        for number, batch in enumerate(batches):
            path = self._scratch.path.with_name(str(number))
            with reading("a temporary file"):
                self._connection.from_df(pd.DataFrame(batch)).write_parquet(str(path))
            self._paths.append(path)

    @property
    def source(self) -> str:
        """SQL for all of it."""
        return parquet_source(self._paths)

    def save(self, path: Path) -> None:
        """As one Parquet file."""
        with reading("a temporary file"):
            self._connection.sql(f"FROM {self.source}").write_parquet(str(path))

    def thinned(self, rate: float) -> Batch:
        """Of rows with a hash `key` and a count `n`: the `copies` of each key that a sample holds.

        They are `rate` times the key's rows, rounded at random by the key itself. So the sample
        does not depend on how the rows are ordered, split or counted.
        """
        copies = f"floor(sum(n) * {rate!r}::DOUBLE + (key >> 32) / 2 ** 32)::BIGINT AS copies"
        query = f"SELECT key, {copies} FROM {self.source} GROUP BY key HAVING copies > 0"
        with reading("a temporary file"):
            return self._connection.sql(f"{query} ORDER BY key").fetchnumpy()


class _AsIn:
    """A copy's spellings are those of its original. Any columns added to it are typed."""

    def __init__(self, original: EngineTable) -> None:
        self.numerals: Any = lambda copy, at: original.spellings.numerals(original, at)
        self.date_format: Any = lambda copy, at: original.spellings.date_format(original, at)


class Copy(DuckTable):
    """Columns keep their names, places and types. Those not recognised lose their values."""

    def __init__(self, original: Table, recognise: Recogniser) -> None:
        scratch, self._original = Scratch(), original
        used = [recognise(column) for column in original.columns]
        if isinstance(original, DuckTable):
            self.may_have_blank_rows = original.may_have_blank_rows
        if self.may_have_blank_rows:  # any column may show that a row is not blank
            used = [True] * len(used)
        assert isinstance(original, EngineTable)
        original.save(used, scratch.path)
        self._sources = [parquet_source([scratch.path])]
        self._held: list[object] = [scratch]
        connection = connect()
        with reading(original.name):
            relation = connection.sql(f"FROM {self._sources[0]}")
            ((self.size,),) = relation.aggregate("count(*)").fetchall()
        super().__init__(original.name, relation, list(original.columns), connection)
        self.is_small, self.spellings = original.is_small, _AsIn(original)

    def place(self, row: int) -> str:
        return self._original.place(row)

    def batches(self, fields: Mapping[str, Field], rows: int) -> Iterator[Batch]:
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


class United(DuckTable):
    """Partitions as one table, for what must see them all at once. Columns match by name."""

    def __init__(
        self, name: str, parts: Sequence[Table], recognise: Recogniser, absent: Callable[[str], str]
    ) -> None:
        """`absent` gives the text of a column in a part that lacks it, or "" for nothing."""
        self._parts = [Copy(part, recognise) for part in parts]
        columns = {column_key(x): x for part in reversed(parts) for x in part.columns if x}
        selects = []
        for part in self._parts:
            places = {column_key(x): f"c{at}" for at, x in enumerate(part.columns)}
            fills = {key: literal(text) if (text := absent(key)) else "NULL" for key in columns}
            chosen = ", ".join(
                f"{places.get(key, x)} AS u{at}" for at, (key, x) in enumerate(fills.items())
            )
            selects.append(f"SELECT {chosen} FROM {part._joined}")
        connection = connect()
        with reading(name):
            relation = connection.sql(" UNION ALL BY NAME ".join(selects))
        super().__init__(name, relation, list(columns.values()), connection)
        self.may_have_blank_rows = any(part.may_have_blank_rows for part in self._parts)
        self.is_small = sum(part.size for part in self._parts) <= SMALL
        self.spellings = Spellings([self], recognise)

    def place(self, row: int) -> str:
        for part in self._parts[:-1]:
            if row <= part.size:
                return f"{part.place(row)} of {part.name}"
            row -= part.size
        return f"{self._parts[-1].place(row)} of {self._parts[-1].name}"
