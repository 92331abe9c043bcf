"""CSV and its kin. DuckDB may not guess their shape or types from a sample: it would lose data."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from bayesope.names import Recogniser, tidy
from bayesope.problems import InputError
from bayesope.tables.duck import DuckTable, connect, literal, path_literal, reading
from bayesope.tables.text import COMPRESSIONS, Scratch, is_utf8, open_text, plain_copy

HEADER_WITHIN = 50  # rows
_DELIMITERS = ",;\t|"
_BLOCK = 500_000  # characters
_LINES_WITHIN = 1_000_000  # rows: past it, finding a row's line would hold up the message
_BLANK_ROW = re.compile(rf'\n["{_DELIMITERS}]+\n')
_SPACES_ALONE = re.compile(r"\n +\n")
_COMMA_NUMBER = r"\s*-?\d*,\d+([eE][-+]?\d+)?\s*"
_COMMA_THOUSANDS = r"\s*-?[1-9]\d{0,2},\d{3}\s*"
# A quote and its escape: the standard's, those of Spark and R, and none, as in TSV.
_DOUBLED, _BACKSLASH, _UNQUOTED = ('"', '"'), ('"', "\\"), ("", "")


@dataclass
class _Text:
    """What a file holds anywhere in it."""

    head: str
    is_plain: bool = True  # DuckDB can read it where it lies
    quotes: bool = False
    backslashes: bool = False
    commas: bool = False
    blank_rows: bool = False


def _look_through(path: Path, encoding: str) -> _Text:
    with open_text(path, encoding) as stream:
        text = _Text(stream.read(_BLOCK))
        if "\0" in text.head:
            raise InputError(
                f"Cannot read {path}: it is not {encoding} text. Give CSV, Parquet, JSON Lines or "
                "xlsx, or name the encoding with --encoding, such as utf-16-le."
            )
        block = text.head
        while block:
            block = f"\n{block}{stream.readline()}\n"
            text.quotes |= '"' in block
            text.backslashes |= "\\" in block
            text.commas |= "," in block
            text.blank_rows = text.blank_rows or bool(_BLANK_ROW.search(block))
            text.is_plain &= not (" " in block and _SPACES_ALONE.search(block))
            block = stream.read(_BLOCK)
        mixed_ends = isinstance(getattr(stream, "newlines", None), tuple)
    packed = path.suffix.lower() in COMPRESSIONS.keys() - {".gz"}
    text.is_plain &= is_utf8(encoding) and not (mixed_ends or packed)
    return text


class DelimitedTable(DuckTable):
    def __init__(self, name: str, path: Path, encoding: str, recognise: Recogniser) -> None:
        text = _look_through(path, encoding)
        self._copy: Scratch | None = None if text.is_plain else plain_copy(path, encoding)
        self._path = self._copy.path if self._copy else path
        self._delimiter, self._skipped, self.columns = _find_header(text.head, recognise)
        if not any(self.columns):
            raise InputError(f"{name} is empty. Give a table with a header and rows.")
        self.is_small, self.may_have_blank_rows = len(text.head) < _BLOCK, text.blank_rows
        self._connection, numbers = connect(), list(range(len(self.columns)))
        ours = [number for number in numbers if recognise(self.columns[number])] or numbers
        with reading(name):
            self._quoting = self._best_quoting(name, text, ours) if text.quotes else _DOUBLED
            super().__init__(name, self._rows(self._quoting), self.columns, self._connection)
            if text.commas and (self._delimiter != "," or text.quotes):
                self.decimal_comma = self._has_decimal_comma(ours)

    def _rows(self, quoting: tuple[str, str]) -> Any:
        columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(len(self.columns)))
        quote, escape = map(literal, quoting)
        return self._connection.sql(
            f"FROM read_csv({path_literal(self._path)}, auto_detect = false, header = true, "
            f"skip = {self._skipped}, delim = {literal(self._delimiter)}, quote = {quote}, "
            f"escape = {escape}, columns = {{{columns}}}, hive_partitioning = false, "
            f"compression = '{'gzip' if self._path.suffix.lower() == '.gz' else 'none'}')"
        )

    def _best_quoting(self, name: str, text: _Text, ours: list[int]) -> tuple[str, str]:
        """Among those under which every row has the header's fields.

        Where a later one finds more rows, a pair of quotes holds lines that could be rows. They
        are rows if their fields are like those of the others, and text if none is.
        """
        rows = {}
        for quoting in (_DOUBLED, *[_BACKSLASH] * text.backslashes, _UNQUOTED):
            with suppress(duckdb.InvalidInputException):
                rows[quoting] = self._count(self._rows(quoting))
        first = next(iter(rows), _DOUBLED)
        most = max(rows, key=rows.__getitem__, default=first)
        if most == first:
            return first
        usual = [self._count(self._usual(most, first, column)) for column in ours]
        if max(usual) <= rows[first]:
            return first
        if min(usual) > (rows[first] + rows[most]) / 2:
            return most
        raise InputError(
            f"{name} has {rows[first]:,} rows if its quotes enclose lines of text, and "
            f"{rows[most]:,} if they are stray. Export it without the text columns, or as Parquet."
        )

    def _usual(self, quoting: tuple[str, str], other: tuple[str, str], column: int) -> Any:
        """The rows whose field, with its digits left aside, occurs under the other quoting too."""
        shape = f"regexp_replace(coalesce(c{column}, ''), '[0-9]+', '0', 'g') AS shape"
        seen = self._rows(other).project(shape).set_alias("seen")
        return self._rows(quoting).project(shape).join(seen, "shape", how="semi")

    def _count(self, rows: Any) -> int:
        return self._scanned(rows.aggregate("count(*)").fetchall)[0][0]

    def _has_decimal_comma(self, ours: list[int]) -> bool:
        shows = " OR ".join(
            f"(contains(c{n}, ',') AND regexp_full_match(c{n}, '{_COMMA_NUMBER}') "
            f"AND NOT regexp_full_match(c{n}, '{_COMMA_THOUSANDS}'))"
            for n in ours
        )
        return bool(self._scanned(self.relation.filter(shows).project("1").limit(1).fetchall))

    def place(self, row: int) -> str:
        if row > _LINES_WITHIN:
            return super().place(row)
        (quote, escape), line = self._quoting, None
        with open_text(self._path, "utf-8") as stream, suppress(csv.Error):  # a very long field
            reader = csv.reader(
                stream,
                delimiter=self._delimiter,
                quotechar=quote or None,
                quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
                escapechar=None if escape == quote else escape,
            )
            lines = (reader.line_num for fields in islice(reader, self._skipped, None) if fields)
            line = next(islice(lines, row, None), None)
        return super().place(row) + (f" (line {line:,})" if line else "")


def _first_rows(head: str, delimiter: str) -> Iterator[list[str]]:
    try:
        yield from islice(csv.reader(io.StringIO(head), delimiter=delimiter), HEADER_WITHIN)
    except csv.Error:  # an open quote under the wrong delimiter, or at the end of the sample
        return


def _find_header(head: str, recognise: Recogniser) -> tuple[str, int, list[str]]:
    """The delimiter, rows to skip and names of the first row with the most of our columns."""
    choices = [
        (delimiter, number, [tidy(name) for name in row])
        for delimiter in _DELIMITERS
        for number, row in enumerate(_first_rows(head, delimiter))
    ]
    return max(
        choices,
        key=lambda choice: (sum(map(recognise, choice[2])), sum(map(bool, choice[2])), -choice[1]),
        default=(",", 0, []),
    )
