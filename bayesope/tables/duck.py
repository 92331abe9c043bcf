"""DuckDB: the embedded engine for files, pandas and Arrow, and for users' own relations."""

import glob
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw
import numpy as np

from bayesope.names import (
    HASH_DIGITS,
    LARGEST_WHOLE,
    LOWERED_ALIKE,
    SPACES,
    WHOLE_WITH_POINT,
)
from bayesope.problems import InputError
from bayesope.tables.table import (
    NO_INTEGER,
    ROW,
    SMALL,
    TIME,
    YEAR_FIRST,
    EngineTable,
    Field,
    Frame,
)

_TOKEN = uuid.uuid4().hex
_INTEGERS = {"tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger"}
_FLOATS = {"float", "double"}
_NUMBERS = _INTEGERS | _FLOATS | {"ubigint", "hugeint", "decimal", "boolean"}
_LISTS = {int: '["BIGINT"]', float: '["DOUBLE"]', str: '["VARCHAR"]'}
LONGEST_LINE = 16_000_000  # bytes of a row of text


def connect() -> duckdb.DuckDBPyConnection:
    """A database of our own that downloads nothing, and spills to disk before it outgrows memory.

    Connections that are open together share it, so that many partitions share one memory limit.
    """
    name = f"bayesope-{_TOKEN}-{os.getpid()}"
    connection = duckdb.connect(
        f":memory:{name}",
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "memory_limit": f"{_memory_limit()}MiB",
            "temp_directory": str(Path(tempfile.gettempdir()) / name),
        },
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


@cache
def _memory_limit() -> int:
    """In MiB. DuckDB's own defaults know a container's cores and memory, as Python does not."""
    settings = "current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
    with duckdb.connect() as defaults:
        ((threads, available),) = defaults.sql(f"SELECT {settings}").fetchall()
    return int(min(max(1_200, 100 * threads), available / 2**21))  # half is left for the fit


def path_literal(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def parquet_source(paths: Iterable[Path]) -> str:
    """Without `can_have_nan`, DuckDB trusts a row group's bounds, which leave NaN out."""
    listed = ", ".join(map(path_literal, paths))
    return f"read_parquet([{listed}], hive_partitioning = false, can_have_nan = true)"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the engine's complaints about a table into ours, and Ctrl-C back into Python's."""
    try:
        yield
    except Exception as error:
        if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        if not isinstance(error, OSError | UnicodeError | duckdb.Error) and not _of_arrow(error):
            raise
        raise InputError(f"Cannot read {name}: {_cause(str(error))}") from None


def _of_arrow(error: Exception) -> bool:
    return type(error).__module__.startswith("pyarrow")


def _cause(message: str) -> str:
    line = re.search(r"Error on Line: (\d+)", message)
    where = f"line {line[1]}" if line else "a line"
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        amount = "more" if int(widths[2]) > int(widths[1]) else "fewer"
        return (
            f"{where} has {amount} fields than the header's {widths[1]}. Remove notes and totals, "
            "and put quotes around values that hold the delimiter."
        )
    if re.search("invalid unicode|not utf-8", message, re.IGNORECASE):
        return f"{where} is not UTF-8. Name the encoding with --encoding, such as cp1252."
    if "Maximum line size" in message:
        return f"{where} is longer than the limit of {LONGEST_LINE:,} bytes. Drop the long column."
    if "unterminated quote" in message:
        return f"{where} has a quote that is not closed. Close it, or double it inside quotes."
    if message.startswith("Out of Memory"):
        return "memory or temporary space ran out. Free some, or reduce it in parts."
    return f"{message.partition(chr(10))[0].split('Error: ', 1)[-1].rstrip('. ')}. Export it again."


class DuckTable(EngineTable):
    may_have_blank_rows = False
    holds: object = None  # what must last as long as the table, such as a temporary copy

    def __init__(
        self, name: str, relation: Any, columns: list[str] | None = None, connection: Any = None
    ) -> None:
        """`connection` is the relation's. A user's own relation does not give it up."""
        self.name, self.relation, self._connection = name, relation, connection
        self.columns = list(relation.columns) if columns is None else columns
        self._types = [kind.id for kind in relation.types]
        self._width = len(self.columns)  # without those added

    def add_column(self, name: str, value: str) -> None:
        """`value` is SQL for a text."""
        self.relation = self.relation.project(f"*, {value}")
        self.columns, self._types = [*self.columns, name], [*self._types, "varchar"]

    def select(self, fields: Mapping[str, Field], *, numbered: bool = False) -> Frame:
        relation = self.relation
        parts = [f"{self._read(field)} AS {alias}" for alias, field in fields.items()]
        with reading(self.name):
            if numbered:
                relation = relation.project(f"*, row_number() OVER () AS bayesope_{ROW}")
                parts.append(f"bayesope_{ROW} AS {ROW}")
            if self.may_have_blank_rows:
                relation = relation.filter(self._not_blank(fields))
            return nw.from_native(relation.project(", ".join(parts)))

    def small(self, columns: Mapping[str, list[Any]]) -> Frame:
        # Built on the relation itself, since a user's relation does not give up its connection;
        # and from JSON, since a list of 200,000 constants takes half a minute to bind.
        call, constant = duckdb.FunctionExpression, duckdb.ConstantExpression
        lists = {
            alias: call("from_json", constant(json.dumps(each)), constant(_LISTS[type(each[0])]))
            for alias, each in columns.items()
        }
        one_row = self.relation.limit(0).aggregate("count(*)")
        return nw.from_native(one_row.select(*(call("unnest", lists[n]).alias(n) for n in lists)))

    def fetch(self, frame: Frame) -> dict[str, np.ndarray]:
        with reading(self.name):
            found = self._scanned(frame.to_native().fetchnumpy)
        return {
            alias: np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values
            for alias, values in found.items()
        }

    def save(self, used: Sequence[bool], path: Path) -> None:
        chosen = (f"{f'#{at + 1}' if each else 0} AS c{at}" for at, each in enumerate(used))
        with reading(self.name):
            relation = self.relation.project(", ".join(chosen))
            self._scanned(lambda: relation.write_parquet(str(path), row_group_size=SMALL))

    def holds_numbers(self, column: int) -> bool:
        return self._types[column] in _NUMBERS

    def holds_times(self, column: int) -> bool:
        return self._types[column].startswith(("date", "timestamp"))

    def _scanned(self, fetch: Callable[[], Any]) -> Any:
        """DuckDB hears Ctrl-C only between tasks, and one task may be the whole scan."""
        if self._connection is None:
            return fetch()
        with ThreadPoolExecutor(1) as pool:
            scan = pool.submit(fetch)
            try:
                return scan.result()
            finally:
                while not scan.done():
                    self._connection.interrupt()
                    wait([scan], 0.1)

    def _not_blank(self, fields: Mapping[str, Field]) -> str:
        """Spreadsheets save blank rows as `,,`. With labels alone, that is all abstaining."""
        used, own = {field.column for field in fields.values()}, range(self._width)
        others = [column for column in own if column not in used]
        only_labels = all(field.kind == "label" for field in fields.values())
        if only_labels and not any(self.columns[column] for column in others):
            return "true"
        return f"coalesce({', '.join(f'#{c + 1}' for c in own)}) IS NOT NULL"

    def _integers(self, at: int) -> str | None:
        fits = self._types[at] in _INTEGERS
        return f"coalesce(#{at + 1}::BIGINT, {NO_INTEGER})" if fits else None

    def _text(self, at: int) -> str:
        column, stored = f"#{at + 1}", self._types[at]
        if stored == "boolean":
            return f"CASE WHEN {column} THEN 'True' WHEN NOT {column} THEN 'False' ELSE '' END"
        if stored in _FLOATS:
            column = self._unbounded(column)
            return (
                f"CASE WHEN {column} IS NULL OR isnan({column}) THEN '' "
                f"WHEN {column} = floor({column}) AND abs({column}) < {LARGEST_WHOLE} "
                f"THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"
            )
        text = f"{column}::VARCHAR"
        if stored == "decimal":
            text = self._as_a_double(text)
        elif stored == "blob":
            text = f"coalesce(try(decode({column})), {text})"
        elif stored == "timestamp with time zone":  # whose own text is in this machine's zone
            text = f"make_timestamp(epoch_us({column}))::VARCHAR"
        return f"coalesce({text}, '')"

    def _key(self, at: int, *, hashed: bool) -> str:
        text = self._text(at)
        if self._types[at] not in _INTEGERS | _FLOATS:
            # Trimming costs as much as hashing, so only text that may need it pays.
            untidy = " OR ".join(f"contains({text}, '{part}')" for part in [*SPACES, ".0"])
            tidied = f"regexp_replace(trim({text}, '{SPACES}'), '{WHOLE_WITH_POINT}', '\\1')"
            text = f"CASE WHEN {untidy} THEN {tidied} ELSE {text} END"
        digits = f"left(md5(nullif({text}, '')), {HASH_DIGITS})"
        if hashed or self.holds_numbers(at):
            return f"('0x' || {digits})::BIGINT" if hashed else f"lower({text})"
        foreign = f"lower(nfc_normalize({text}))"
        for old, new in LOWERED_ALIKE.items():
            foreign = f"replace({foreign}, '{old}', '{new}')"
        is_ascii = f"strlen({self._text(at)}) = length({self._text(at)})"
        return f"CASE WHEN {is_ascii} THEN lower({text}) ELSE {foreign} END"

    def _typed_number(self, at: int) -> str:
        number = f"#{at + 1}::DOUBLE"
        return self._unbounded(number) if self._types[at] in _FLOATS else number

    def _unbounded(self, number: str) -> str:
        """The same number, hidden from the optimiser: a user's relation has bounds without NaN."""
        return f"nextafter({number}, {number})" if self._connection is None else number

    def _epoch(self, at: int) -> str:
        zoned = self._types[at] == "timestamp with time zone"
        return f"epoch_us(#{at + 1}{'' if zoned else '::TIMESTAMP'}) / 1e6"

    def _time(self, at: int, format_: str) -> str:
        text = f"#{at + 1}::VARCHAR"
        parts = f"regexp_extract({self._key(at, hashed=False)}, '{TIME}', {list('dhnsaotu')})"
        hour, minute, second, zone_hour, zone_minute = (f"('0' || p.{x})::DOUBLE" for x in "hnstu")
        hour = f"if(p.a = '', {hour}, {hour} % 12 + if(p.a = 'p', 12, 0))"
        day = f"epoch(try_strptime({self._words('p.d', format_)}, '{format_}'))"
        zone = f"if(p.o = '-', -60, 60) * (60 * {zone_hour} + {zone_minute})"
        whole = f"{day} + 3600 * {hour} + 60 * {minute} + {second} - {zone}"
        whole = f"list_transform([{parts}], lambda p: {whole})[1]"
        # The commonest spellings skip the pattern, which costs ten times as much.
        if format_ != YEAR_FIRST:
            return f"coalesce(epoch(try_strptime({text}, '{format_}')), {whole})"
        forms = "____-__-__", "____-__-_____:__:__", "____-__-__T__:__:%Z"
        plain = " OR ".join(f"{text} LIKE '{form}'" for form in forms)
        return f"CASE WHEN {plain} THEN epoch(try_cast({text} AS TIMESTAMP)) ELSE {whole} END"

    def _double(self, text: str) -> str:
        return f"try_cast({text} AS DOUBLE)"

    def _truth(self, text: str) -> str:
        return f"CASE lower(trim({text}, '{SPACES}')) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"

    def _replace(self, text: str, pattern: str, new: str) -> str:
        return f"regexp_replace({text}, {literal(pattern)}, {literal(new)}, 'g')"

    def _if_matches(self, text: str, pattern: str, then: Any, otherwise: Any = None) -> str:
        matches = f"regexp_matches({text}, {literal(pattern)})"
        return f"CASE WHEN {matches} THEN {then or 'NULL'} ELSE {otherwise or 'NULL'} END"

    def _coalesce(self, values: Sequence[str]) -> str:
        return f"coalesce({', '.join(values)})"
