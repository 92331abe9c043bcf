"""Temporary Parquet copies of tables, which can be read in batches and given further columns.

A copy has one order of rows, whatever the engine was, so a new column is matched by position.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from bayesope.tables.duck import DuckTable, connect, reading
from bayesope.tables.names import Recogniser, column_key
from bayesope.tables.spools import Batch, Spool, parquet_source
from bayesope.tables.table import EngineTable, Field, Table
from bayesope.tables.text import Scratch

REPLACED = "(replaced) "  # before the name of a column that an added one stands in for


class Copy(DuckTable):
    """Columns keep their names, places and types. Those not recognised lose their values."""

    def __init__(self, original: Table, recognise: Recogniser) -> None:
        scratch, self._original = Scratch(), original
        used = [recognise(column) for column in original.columns]
        if isinstance(original, DuckTable):
            self.decimal_comma = original.decimal_comma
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
        self.is_small = original.is_small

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
