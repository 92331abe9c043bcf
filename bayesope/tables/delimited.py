"""CSV and its kin. DuckDB may not guess their shape or types from a sample: it would lose data."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bayesope.names import Recogniser, tidy
from bayesope.problems import InputError
from bayesope.tables.duck import LONGEST_LINE, DuckTable, connect, literal, path_literal, reading
from bayesope.tables.text import COMPRESSIONS, is_utf8, open_text, plain_copy

HEADER_WITHIN = 50  # lines
_DELIMITERS = ",;\t|"
_BLOCK = 500_000  # characters
_LINES_WITHIN = 1_000_000  # rows: past it, finding a row's line would hold up the message
_BLANK_ROW = re.compile(rf'\n["{_DELIMITERS}]+\n')
_SPACES_ALONE, _EMPTY_LINE = re.compile(r"\n +\n"), re.compile(r"\n(?=\n)")
STANDARD = '"', '"'  # a quote and its escape


@dataclass
class _Text:
    """What a file holds anywhere below its title."""

    is_plain: bool  # DuckDB can read it where it lies
    size: int = 0
    lines: int = 0
    delimiters: int = 0
    quotes: bool = False
    commas: bool = False
    blank_rows: bool = False


def _look_through(path: Path, encoding: str, delimiter: str, title: int) -> _Text:
    packed = path.suffix.lower() in COMPRESSIONS.keys() - {".gz"}
    text = _Text(is_utf8(encoding) and not (packed or title))
    with open_text(path, encoding) as stream:
        list(islice(stream, title))
        while block := stream.read(_BLOCK):
            block = f"\n{block}{stream.readline()}".rstrip("\n") + "\n"
            text.size += len(block)
            text.lines += (
                block.count("\n") - 1 - len(_EMPTY_LINE.findall(block) if "\n\n" in block else ())
            )
            text.delimiters += block.count(delimiter)
            text.quotes |= '"' in block
            text.commas |= "," in block
            text.blank_rows = text.blank_rows or bool(_BLANK_ROW.search(block))
            text.is_plain &= not (" " in block and _SPACES_ALONE.search(block))
        text.is_plain &= not isinstance(getattr(stream, "newlines", None), tuple)
    return text


class DelimitedTable(DuckTable):
    def __init__(
        self,
        name: str,
        path: Path,
        encoding: str,
        recognise: Recogniser,
        quoting: tuple[str, str] | None = None,
    ) -> None:
        self._delimiter, self._title, columns = _find_header(path, encoding, recognise)
        if not any(columns):
            raise InputError(f"{name} is empty. Give a table with a header and rows.")
        text = _look_through(path, encoding, self._delimiter, self._title)
        self._copy = None if text.is_plain else plain_copy(path, encoding, self._title)
        self._path, self._connection = self._copy.path if self._copy else path, connect()
        self.is_small, self.may_have_blank_rows = text.size < _BLOCK, text.blank_rows
        self.may_have_commas = text.commas and (self._delimiter != "," or text.quotes)
        source = (
            f"{path_literal(self._path)}, header = true, delim = {literal(self._delimiter)}, "
            f"skip = 0, comment = '', max_line_size = {LONGEST_LINE}, "
            f"buffer_size = {2 * LONGEST_LINE}, hive_partitioning = false, "
            f"compression = '{'gzip' if self._path.suffix.lower() == '.gz' else 'none'}'"
        )
        with reading(name):
            self._quoting = quoting or (self._sniffed(source) if text.quotes else STANDARD)
            quote, escape = map(literal, self._quoting)
            types = ", ".join(f"c{number}: 'VARCHAR'" for number in range(len(columns)))
            relation = self._connection.sql(
                f"FROM read_csv({source}, auto_detect = false, quote = {quote}, "
                f"escape = {escape}, columns = {{{types}}})"
            )
            super().__init__(name, relation, columns, self._connection)
            if text.quotes and not quoting and text.delimiters == text.lines * (len(columns) - 1):
                self._refuse_enclosed_rows(text.lines - 1)

    def _sniffed(self, source: str) -> tuple[str, str]:
        """From every row. Spark and R escape with a backslash, and TSV often has no quoting."""
        settings = "sample_size = -1, all_varchar = true, ignore_errors = true"
        query = self._connection.sql(f"SELECT quote, escape FROM sniff_csv({source}, {settings})")
        ((quote, escape),) = self._scanned(query.fetchall)
        if quote not in ('"', "'"):
            return "", ""
        return '"', "\\" if escape == "\\" else '"'  # an apostrophe is only ever text

    def _refuse_enclosed_rows(self, lines: int) -> None:
        """Where every line could be a row, two stray quotes would hide all those between them."""
        ((rows,),) = self._scanned(self.relation.aggregate("count(*)").fetchall)
        if rows < lines and len(self.columns) > 1:
            raise InputError(
                f"{self.name} has {rows:,} rows if its quotes enclose lines of text, and {lines:,} "
                "if they are stray. Export it without the text columns, or as Parquet."
            )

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
            line = next(islice((reader.line_num for fields in reader if fields), row, None), None)
        return super().place(row) + (f" (line {line + self._title:,})" if line else "")


def _find_header(path: Path, encoding: str, recognise: Recogniser) -> tuple[str, int, list[str]]:
    """The delimiter, lines above it and names of the first row with the most of our columns."""
    with open_text(path, encoding) as stream:
        head = stream.read(_BLOCK)
    if "\0" in head:
        raise InputError(
            f"Cannot read {path}: it is not {encoding} text. Give CSV, Parquet, JSON Lines or "
            "xlsx, or name the encoding with --encoding, such as utf-16-le."
        )
    lines, choices = [f"{line}\n" for line in head.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]], []
    for delimiter in _DELIMITERS:
        for number in range(len(lines)):
            with suppress(csv.Error):  # a very long field
                row = next(csv.reader(lines[number:], delimiter=delimiter))
                choices.append((delimiter, number, [tidy(name) for name in row]))
    return max(
        choices,
        key=lambda choice: (sum(map(recognise, choice[2])), sum(map(bool, choice[2])), -choice[1]),
        default=(",", 0, []),
    )
