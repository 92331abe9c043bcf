"""PySpark frames. Every step is a native Spark expression, so executors need no Python."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, functions, types

from bayesope.names import (
    HASH_DIGITS,
    LARGEST_WHOLE,
    LOWERED_ALIKE,
    SPACES,
    WHOLE_WITH_POINT,
)
from bayesope.problems import InputError
from bayesope.tables.table import NO_INTEGER, ROW, SMALL, TIME, EngineTable, Field, Frame
from bayesope.tables.temporary import Batch, Spool

_SPARK_TYPES = {int: "bigint", float: "double", str: "string"}
_DATE_FIELDS = {"%Y%m%d": "yyyyMMdd", "%Y": "yyyy", "%y": "yy", "%m": "M", "%b": "MMM", "%d": "d"}


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        cause = " ".join(str(error).strip().splitlines()[:2])[:300]
        raise InputError(f"Spark cannot read {name}: {cause} Correct the frame.") from error


class SparkTable(EngineTable):
    def __init__(self, name: str, frame: Any) -> None:
        self.name = name
        self.columns = list(frame.columns)
        self._types = [column.dataType for column in frame.schema.fields]
        self._frame = frame.toDF(*(f"c{number}" for number in range(len(self.columns))))

    def select(self, fields: Mapping[str, Field], *, numbered: bool = False) -> Frame:
        columns = [self._read(field).alias(alias) for alias, field in fields.items()]
        numbers = [functions.lit(0).alias(ROW)] if numbered else []
        with _reading(self.name):
            return nw.from_native(self._frame.select(*columns, *numbers))

    def small(self, columns: Mapping[str, list[Any]]) -> Frame:
        kinds = ", ".join(
            f"{name}: {_SPARK_TYPES[type(each[0])]}" for name, each in columns.items()
        )
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        parsed = functions.from_json(functions.lit(json.dumps(rows)), f"array<struct<{kinds}>>")
        one_row = self._frame.sparkSession.range(1, numPartitions=1)
        return nw.from_native(one_row.select(functions.inline(parsed)).hint("broadcast"))

    def fetch(self, frame: Frame) -> dict[str, np.ndarray]:
        native = frame.to_native()
        with _reading(self.name):
            rows = native.collect()
        return {
            column.name: np.array([row[number] for row in rows], dtype=_dtype(column.dataType))
            for number, column in enumerate(native.schema.fields)
        }

    def save(self, used: Sequence[bool], path: Path) -> None:
        """Through the driver, a partition at a time, as the text that a CSV file would hold."""

        def batches(rows: Iterator[Any]) -> Iterator[Batch]:
            size = SMALL
            while size == SMALL:
                texts = [[text or "" for text in row] for row in islice(rows, SMALL)]
                size = len(texts)
                columns = np.array(texts, object).reshape(size, len(used)).T
                yield {f"c{at}": values for at, values in enumerate(columns)}

        chosen = (self._text(at) if each else functions.lit("") for at, each in enumerate(used))
        with _reading(self.name):
            Spool(batches(self._frame.select(*chosen).toLocalIterator())).save(path)

    def holds_numbers(self, column: int) -> bool:
        return isinstance(self._types[column], types.NumericType | types.BooleanType)

    def holds_times(self, column: int) -> bool:
        return isinstance(self._types[column], types.TimestampType)  # others' text is ISO's

    def _integers(self, at: int) -> Column | None:
        if not isinstance(self._types[at], types.IntegralType):
            return None
        return functions.coalesce(functions.col(f"c{at}").cast("bigint"), functions.lit(NO_INTEGER))

    def _text(self, at: int) -> Column:
        column, stored = functions.col(f"c{at}"), self._types[at]
        text = column.cast("string")
        if isinstance(stored, types.BooleanType):
            text = functions.initcap(text)
        elif isinstance(stored, types.TimestampType):  # whose own text lacks the session's zone
            text = functions.date_format(column, "yyyy-MM-dd HH:mm:ss.SSSSSSXXX")
        elif isinstance(stored, types.DecimalType):
            text = self._as_a_double(text)
        elif isinstance(stored, types.FloatType | types.DoubleType):
            whole = (column == functions.rint(column)) & (functions.abs(column) < LARGEST_WHOLE)
            as_integer = column.try_cast("bigint").cast("string")
            text = functions.when(whole, as_integer).when(~functions.isnan(column), text)
        return functions.coalesce(text, functions.lit(""))

    def _key(self, at: int, *, hashed: bool) -> Column:
        text = functions.btrim(self._text(at), functions.lit(SPACES))
        text = functions.regexp_replace(text, WHOLE_WITH_POINT, "$1")
        if not hashed:
            pairs = LOWERED_ALIKE.items()
            return reduce(lambda x, pair: self._replace(x, *pair), pairs, functions.lower(text))
        digits = functions.substring(functions.md5(text), 1, HASH_DIGITS)
        return functions.when(text != "", functions.conv(digits, 16, 10).cast("bigint"))

    def _typed_number(self, at: int) -> Column:
        return functions.col(f"c{at}").cast("double")

    def _epoch(self, at: int) -> Column:
        return functions.unix_micros(f"c{at}") / 1e6

    def _time(self, at: int, format_: str) -> Column:
        text = self._key(at, hashed=False)
        parts = [functions.regexp_extract(text, TIME, n) for n in range(1, 9)]
        hour, minute, second, zone_hour, zone_minute = (
            functions.concat(functions.lit("0"), parts[n]).cast("double") for n in (1, 2, 3, 6, 7)
        )
        noon = functions.when(parts[4] == "p", 12).when(parts[4] == "a", 0)
        hour = functions.coalesce(hour % 12 + noon, hour)
        zone = functions.when(parts[5] == "-", -60).otherwise(60) * (60 * zone_hour + zone_minute)
        javas = reduce(lambda text, pair: text.replace(*pair), _DATE_FIELDS.items(), format_)
        day = functions.try_to_timestamp(self._words(parts[0], format_), functions.lit(javas))
        midnight = 86_400.0 * functions.unix_date(day.cast("date"))
        return midnight + 3600 * hour + 60 * minute + second - zone

    def _double(self, text: Column) -> Column:
        return text.try_cast("double")

    def _truth(self, text: Column) -> Column:
        word = functions.lower(functions.btrim(text, functions.lit(SPACES)))
        return functions.when(word == "true", 1.0).when(word == "false", 0.0)

    def _replace(self, text: Column, pattern: str, new: str) -> Column:
        return functions.regexp_replace(text, pattern, new.replace(r"\1", "$1"))

    def _if_matches(self, text: Column, pattern: str, then: Any, otherwise: Any = None) -> Column:
        return functions.when(text.rlike(pattern), then).otherwise(otherwise)

    def _coalesce(self, values: Sequence[Column]) -> Column:
        return functions.coalesce(*values)


def _dtype(stored: types.DataType) -> type:
    if isinstance(stored, types.StringType):
        return object
    return np.int64 if isinstance(stored, types.IntegralType) else float
