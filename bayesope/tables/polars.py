"""Polars frames, eager or lazy, reduced by its streaming engine."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from bayesope.names import (
    HASH_DIGITS,
    LARGEST_WHOLE,
    LOWERED_ALIKE,
    SPACES,
    WHOLE_WITH_POINT,
)
from bayesope.problems import InputError
from bayesope.tables.table import NO_INTEGER, ROW, SMALL, TIME, EngineTable, Field, Frame
from bayesope.tables.text import decoded


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Polars cannot read {name}: {cause}. Correct the frame.") from None


class PolarsTable(EngineTable):
    def __init__(self, name: str, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self.name = name
        self._frame = frame.lazy()
        with _reading(name):
            schema = self._frame.collect_schema()
        self.columns, self._types = schema.names(), schema.dtypes()
        self.is_small = isinstance(frame, pl.DataFrame) and frame.height <= SMALL

    def select(self, fields: Mapping[str, Field], *, numbered: bool = False) -> Frame:
        frame = self._frame.select(**{alias: self._read(field) for alias, field in fields.items()})
        return nw.from_native(frame.with_row_index(ROW, offset=1) if numbered else frame)

    def small(self, columns: Mapping[str, list[Any]]) -> Frame:
        return nw.from_native(pl.LazyFrame(dict(columns)))

    def fetch(self, frame: Frame) -> dict[str, np.ndarray]:
        with _reading(self.name):
            found = frame.to_native().collect(engine="streaming")
        return {column.name: column.to_numpy() for column in found}

    def save(self, used: Sequence[bool], path: Path) -> None:
        def column(at: int) -> pl.Expr:
            return pl.nth(at) if self.holds_numbers(at) or self.holds_times(at) else self._text(at)

        chosen = {f"c{at}": column(at) if each else pl.lit(0) for at, each in enumerate(used)}
        with _reading(self.name):
            self._frame.select(**chosen).sink_parquet(path)

    def holds_numbers(self, column: int) -> bool:
        return self._types[column].is_numeric() or self._types[column] == pl.Boolean

    def holds_times(self, column: int) -> bool:
        return self._types[column] in (pl.Date, pl.Datetime)

    def _integers(self, at: int) -> pl.Expr | None:
        fits = self._types[at].is_integer() and self._types[at] not in (pl.UInt64, pl.Int128)
        return pl.nth(at).cast(pl.Int64).fill_null(NO_INTEGER) if fits else None

    def _text(self, at: int) -> pl.Expr:
        column, stored = pl.nth(at), self._types[at]
        text = column.cast(pl.String)
        if stored == pl.Boolean:
            text = text.str.to_titlecase()
        elif stored.is_float():
            whole = (column == column.floor()) & (column.abs() < LARGEST_WHOLE)
            as_integer = column.cast(pl.Int64, strict=False).cast(pl.String)
            text = pl.when(whole).then(as_integer).otherwise(column.fill_nan(None).cast(pl.String))
        elif stored.is_decimal():
            text = self._as_a_double(text)
        elif stored == pl.Binary:
            text = column.map_elements(decoded, return_dtype=pl.String)
        elif stored == pl.List(pl.String):
            text = pl.format("[{}]", column.list.join(", "))
        elif stored == pl.Duration:
            text = column.dt.to_string("polars")
        elif stored.is_nested() or stored == pl.Object:
            text = column.map_elements(str, return_dtype=pl.String)
        return text.fill_null("")

    def _key(self, at: int, *, hashed: bool) -> pl.Expr:
        text = self._text(at).str.strip_chars(SPACES).str.replace(WHOLE_WITH_POINT, "${1}")
        if not hashed:
            return text.str.normalize("NFC").str.to_lowercase().str.replace_many(LOWERED_ALIKE)
        return text.map_batches(_hashes, return_dtype=pl.Int64, is_elementwise=True)

    def _typed_number(self, at: int) -> pl.Expr:
        return pl.nth(at).cast(pl.Float64)

    def _epoch(self, at: int) -> pl.Expr:
        return pl.nth(at).dt.epoch("us") / 1e6

    def _time(self, at: int, format_: str) -> pl.Expr:
        parts = self._key(at, hashed=False).str.extract_groups(TIME).struct
        hour, minute, second, zone_hour, zone_minute = (
            parts[n].cast(pl.Float64).fill_null(0) for n in (1, 2, 3, 6, 7)
        )
        hour = pl.coalesce(hour % 12 + 12 * (parts[4] == "p").cast(pl.Float64), hour)
        zone = (60 - 120 * (parts[5] == "-").cast(pl.Float64).fill_null(0)) * (
            60 * zone_hour + zone_minute
        )
        day = self._words(parts[0], format_).str.to_date(format_, strict=False).dt.epoch("s")
        return day + 3600 * hour + 60 * minute + second - zone

    def _double(self, text: pl.Expr) -> pl.Expr:
        return text.cast(pl.Float64, strict=False)

    def _truth(self, text: pl.Expr) -> pl.Expr:
        word = text.str.strip_chars(SPACES).str.to_lowercase()
        return pl.when(word == "true").then(1.0).when(word == "false").then(0.0)

    def _replace(self, text: pl.Expr, pattern: str, new: str) -> pl.Expr:
        return text.str.replace_all(pattern, new.replace(r"\1", "${1}"))

    def _if_matches(self, text: pl.Expr, pattern: str, then: Any, otherwise: Any = None) -> pl.Expr:
        return pl.when(text.str.contains(pattern)).then(then).otherwise(otherwise)

    def _coalesce(self, values: Sequence[pl.Expr]) -> pl.Expr:
        return pl.coalesce(values)


def _hashes(texts: pl.Series) -> pl.Series:
    """Polars has no MD5, and its own hash differs between versions."""
    hashes = {
        text: int(hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:HASH_DIGITS], 16)
        for text in texts.unique()
        if text
    }
    return pl.Series(list(map(hashes.get, texts.to_list())), dtype=pl.Int64)
