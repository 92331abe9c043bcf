"""Batches of rows, kept in temporary files so that memory stays bounded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from bayesope.tables.duck import connect, path_literal, reading
from bayesope.tables.text import Scratch

Batch = dict[str, np.ndarray]
Arrays = TypeVar("Arrays", bound=tuple[np.ndarray, ...])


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


def parquet_source(paths: Sequence[Path]) -> str:
    return f"read_parquet([{', '.join(map(path_literal, paths))}], hive_partitioning = false)"
