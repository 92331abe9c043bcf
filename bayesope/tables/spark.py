"""PySpark frames. Every step is a native Spark expression, so executors need no Python."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, functions, types

from bayesope.names import HASH_DIGITS, ISO_TIME, LARGEST_WHOLE, SPACES, WHOLE_WITH_POINT
from bayesope.problems import InputError
from bayesope.tables.table import NO_INTEGER, ROW, SMALL, EngineTable, Field, Frame
from bayesope.tables.temporary import Batch, Spool

_SPARK_TYPES = {int: "bigint", float: "double", str: "string"}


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

        def column(at: int) -> Column:
            if isinstance(self._types[at], types.TimestampType):
                return functions.date_format(f"c{at}", "yyyy-MM-dd'T'HH:mm:ss.SSSXXX")
            return self._text(at)

        def batches(rows: Iterator[Any]) -> Iterator[Batch]:
            size = SMALL
            while size == SMALL:
                texts = [[text or "" for text in row] for row in islice(rows, SMALL)]
                size = len(texts)
                columns = np.array(texts, object).reshape(size, len(used)).T
                yield {f"c{at}": values for at, values in enumerate(columns)}

        chosen = (column(at) if each else functions.lit("") for at, each in enumerate(used))
        with _reading(self.name):
            Spool(batches(self._frame.select(*chosen).toLocalIterator())).save(path)

    def _integers(self, at: int) -> Column | None:
        if not isinstance(self._types[at], types.IntegralType):
            return None
        return functions.coalesce(functions.col(f"c{at}").cast("bigint"), functions.lit(NO_INTEGER))

    def _text(self, at: int) -> Column:
        column, stored = functions.col(f"c{at}"), self._types[at]
        text = column.cast("string")
        if isinstance(stored, types.BooleanType):
            text = functions.initcap(text)
        elif isinstance(stored, types.FloatType | types.DoubleType):
            whole = (column == functions.rint(column)) & (functions.abs(column) < LARGEST_WHOLE)
            as_integer = column.try_cast("bigint").cast("string")
            text = functions.when(whole, as_integer).when(~functions.isnan(column), text)
        return functions.coalesce(text, functions.lit(""))

    def _key(self, at: int, *, hashed: bool) -> Column:
        text = functions.btrim(self._text(at), functions.lit(SPACES))
        text = functions.regexp_replace(text, WHOLE_WITH_POINT, "$1")
        if not hashed:
            return functions.lower(text)
        digits = functions.substring(functions.md5(text), 1, HASH_DIGITS)
        return functions.when(text != "", functions.conv(digits, 16, 10).cast("bigint"))

    def _time(self, at: int) -> Column:
        if isinstance(self._types[at], types.TimestampType):
            return functions.unix_millis(f"c{at}") / 1000
        text = self._key(at, hashed=False)
        parts = [functions.regexp_extract(text, ISO_TIME, n) for n in range(1, 10)]
        first = functions.when(parts[2] == "", "1").otherwise(parts[2])
        day = functions.concat_ws("-", parts[0], parts[1], first).try_cast("date")
        hour, minute, second, zone_hour, zone_minute = (
            functions.concat(functions.lit("0"), parts[n]).cast("double") for n in (3, 4, 5, 7, 8)
        )
        zone = functions.when(parts[6] == "-", -60).otherwise(60) * (60 * zone_hour + zone_minute)
        return 86_400.0 * functions.unix_date(day) + 3600 * hour + 60 * minute + second - zone

    def _number(self, at: int, *, whole: bool) -> Column:
        column = functions.col(f"c{at}")
        if isinstance(self._types[at], types.NumericType | types.BooleanType):
            return column.cast("double")
        word = functions.lower(functions.btrim(column.cast("string"), functions.lit(SPACES)))
        truth = functions.when(word == "true", 1.0).when(word == "false", 0.0)
        return functions.coalesce(word.try_cast("double"), truth)


def _dtype(stored: types.DataType) -> type:
    if isinstance(stored, types.StringType):
        return object
    return np.int64 if isinstance(stored, types.IntegralType) else float
