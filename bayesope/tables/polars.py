"""Polars frames, eager or lazy, reduced by its streaming engine."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from bayesope.names import HASH_DIGITS, ISO_TIME, LARGEST_WHOLE, SPACES, WHOLE_WITH_POINT
from bayesope.problems import InputError
from bayesope.tables.table import NO_INTEGER, ROW, SMALL, EngineTable, Field, Frame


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
            stored = self._types[at]
            plain = stored.is_numeric() or stored in (pl.Boolean, pl.Date, pl.Datetime)
            return pl.nth(at) if plain else self._text(at)

        chosen = {f"c{at}": column(at) if each else pl.lit(0) for at, each in enumerate(used)}
        with _reading(self.name):
            self._frame.select(**chosen).sink_parquet(path)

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
            return text.str.to_lowercase()
        return text.map_batches(_hashes, return_dtype=pl.Int64, is_elementwise=True)

    def _time(self, at: int) -> pl.Expr:
        if self._types[at] in (pl.Date, pl.Datetime):
            return pl.nth(at).dt.epoch("ms") / 1000
        parts = self._key(at, hashed=False).str.extract_groups(ISO_TIME).struct
        day = pl.concat_str(parts[0], parts[1], parts[2].fill_null("1"), separator="-")
        hour, minute, second, zone_hour, zone_minute = (
            parts[n].cast(pl.Float64).fill_null(0) for n in (3, 4, 5, 7, 8)
        )
        zone = pl.when(parts[6] == "-").then(-60).otherwise(60) * (60 * zone_hour + zone_minute)
        midnight = day.str.to_date("%Y-%m-%d", strict=False).dt.epoch("s")
        return midnight + 3600 * hour + 60 * minute + second - zone

    def _number(self, at: int, *, whole: bool) -> pl.Expr:
        if self._types[at].is_numeric() or self._types[at] == pl.Boolean:
            return pl.nth(at).cast(pl.Float64)
        text = self._text(at).str.strip_chars(SPACES).str.to_lowercase()
        return text.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)


def _hashes(texts: pl.Series) -> pl.Series:
    """Polars has no MD5, and its own hash differs between versions."""
    hashes = {
        text: int(hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:HASH_DIGITS], 16)
        for text in texts.unique()
        if text
    }
    return pl.Series(list(map(hashes.get, texts.to_list())), dtype=pl.Int64)
