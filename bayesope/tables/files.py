"""Open files as DuckDB tables. DuckDB may not guess their shape or types: it would lose data."""

import codecs
import csv
import glob
import gzip
import io
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from bayesope.problems import InputError
from bayesope.tables.duck import DuckTable, connect, literal, reading
from bayesope.tables.names import listing, tidy

Recogniser = Callable[[str], bool]  # is this one of the column names that we are looking for?

_DELIMITERS = ",;\t|"
_HEAD_CHARACTERS = 500_000
_HEADER_WITHIN = 50  # rows
_LINES_WITHIN = 1_000_000  # rows: past it, finding a row's line would hold up the message
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_DECIMAL_COMMA = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}$)-?\d*,\d+([eE][-+]?\d+)?")


def open_file(path: Path, encoding: str, recognise: Recogniser) -> DuckTable:
    if _is_parquet(path):
        return _open_parquet([path], str(path))
    if path.suffix.lower() in _WORKBOOKS:
        return _open_workbook(path, recognise)
    if path.name.lower().removesuffix(".gz").endswith(_JSON):
        return _open_json(path, encoding)
    return _open_delimited(path, encoding, recognise)


def open_folder(folder: Path, encoding: str, recognise: Recogniser) -> Iterator[DuckTable]:
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise InputError(f"The folder {folder} holds no files. Give a file or a folder of them.")
    parquet = [path for path in paths if _is_parquet(path)]
    for alike in _group_parquet(parquet, str(folder)):
        whole = len(alike) == len(paths)
        yield _open_parquet(alike, str(folder) if whole else f"{alike[0]} and the files like it")
    for path in sorted(set(paths) - set(parquet)):
        yield open_file(path, encoding, recognise)


def _is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _open_parquet(paths: Sequence[Path], name: str) -> DuckTable:
    files = ", ".join(_path_literal(path) for path in paths)
    settings = "union_by_name = true, hive_types_autocast = false"
    with reading(name):
        return DuckTable(name, connect().sql(f"FROM read_parquet([{files}], {settings})"))


def _group_parquet(paths: Sequence[Path], name: str) -> list[list[Path]]:
    """Files by their columns. Read as one, a column that some lack would look empty there."""
    if not paths:
        return []
    files = ", ".join(_path_literal(path) for path in paths)
    query = (
        "SELECT list(file_name ORDER BY file_name) AS files FROM (SELECT file_name, "
        "list(name ORDER BY name) FILTER (type IS NOT NULL) AS names "
        f"FROM parquet_schema([{files}]) GROUP BY file_name) GROUP BY names ORDER BY files"
    )
    with reading(name):
        return [list(map(Path, alike)) for (alike,) in connect().sql(query).fetchall()]


def _path_literal(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def _gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    opener: Any = gzip.open if _gzipped(path) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig" if _is_utf8(encoding) else encoding) as stream:
            yield stream
    except UnicodeError:
        raise InputError(
            f"Cannot read {path}: it is not {encoding} text. Name its encoding with --encoding, "
            "such as cp1252 or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}. Export it again.") from None


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class _Scratch:
    """A temporary file that lasts as long as the table that holds it."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="bayesope-")
        self.path = Path(folder) / "table"
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)


def _plain_copy(path: Path, encoding: str) -> _Scratch:
    """The text as DuckDB needs it: UTF-8, one kind of line end, and no line of spaces."""
    scratch = _Scratch()
    with open_text(path, encoding) as stream, scratch.path.open("w", encoding="utf-8") as copy:
        copy.writelines(line if line.strip(" \n") else "\n" for line in stream)
    return scratch


class _DelimitedTable(DuckTable):
    may_have_blank_rows = True

    def __init__(self, name: str, file: Path | _Scratch, head: str, recognise: Recogniser) -> None:
        self.holds = file
        self._path = path = file if isinstance(file, Path) else file.path
        self._delimiter, self._skipped, header = _find_header(head, recognise)
        if not any(header):
            raise InputError(f"{name} is empty. Give a table with a header and rows.")
        columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(len(header)))
        query = (
            f"FROM read_csv({_path_literal(path)}, auto_detect = false, header = true, "
            f"skip = {self._skipped}, delim = {literal(self._delimiter)}, quote = '\"', "
            f"escape = '\"', columns = {{{columns}}}, hive_partitioning = false, "
            f"compression = '{'gzip' if _gzipped(path) else 'none'}')"
        )
        with reading(name):
            super().__init__(name, connect().sql(query), header)
        self.is_small = len(head) < _HEAD_CHARACTERS
        ours = [number for number, column in enumerate(header) if recognise(column)]
        self.decimal_comma = any(
            _DECIMAL_COMMA.fullmatch(row[number].strip())
            for row in islice(_rows(head, self._delimiter), self._skipped + 1, 2_000)
            if len(row) == len(header)
            for number in ours or range(len(header))
            if "," in row[number]
        )

    def place(self, row: int) -> str:
        if row > _LINES_WITHIN:
            return super().place(row)
        with open_text(self._path, "utf-8") as stream:
            reader = csv.reader(stream, delimiter=self._delimiter)
            lines = (reader.line_num for fields in islice(reader, self._skipped, None) if fields)
            line = next(islice(lines, row, None), None)
        return super().place(row) + (f" (line {line:,})" if line else "")


def _rows(head: str, delimiter: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.StringIO(head), delimiter=delimiter)
    except csv.Error:  # an open quote under the wrong delimiter, or at the end of the sample
        return


def _find_header(head: str, recognise: Recogniser) -> tuple[str, int, list[str]]:
    """The delimiter, rows to skip and names of the first row with the most of our columns."""
    choices = [
        (delimiter, number, [tidy(name) for name in row])
        for delimiter in _DELIMITERS
        for number, row in enumerate(islice(_rows(head, delimiter), _HEADER_WITHIN))
    ]
    return max(
        choices,
        key=lambda choice: (sum(map(recognise, choice[2])), sum(map(bool, choice[2])), -choice[1]),
        default=(",", 0, []),
    )


def _open_delimited(path: Path, encoding: str, recognise: Recogniser) -> DuckTable:
    with open_text(path, encoding) as stream:
        head = stream.read(_HEAD_CHARACTERS)
        mixed_ends = isinstance(getattr(stream, "newlines", None), tuple)
    if "\0" in head:
        raise InputError(
            f"Cannot read {path}: it is not {encoding} text. Give CSV, Parquet, JSON Lines or "
            "xlsx, or name the encoding with --encoding, such as utf-16-le."
        )
    plain = _is_utf8(encoding) and not mixed_ends and not re.search(r"\n +(\n|$)", head)
    file = path if plain else _plain_copy(path, encoding)
    return _DelimitedTable(str(path), file, head, recognise)


def _open_workbook(path: Path, recognise: Recogniser) -> DuckTable:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again as xlsx or CSV.") from None
    scratch = _Scratch()
    with scratch.path.open("w", encoding="utf-8", newline="") as stream:
        rows = _our_sheet(path, sheets, recognise)
        csv.writer(stream).writerows([tidy(value) for value in row] for row in rows)
    with open_text(scratch.path, "utf-8") as stream:
        return _DelimitedTable(str(path), scratch, stream.read(_HEAD_CHARACTERS), recognise)


def _our_sheet(path: Path, sheets: dict[str, list[list[Any]]], recognise: Recogniser) -> Any:
    scores = {
        name: max(sum(recognise(str(value)) for value in row) for row in rows[:_HEADER_WITHIN])
        for name, rows in sheets.items()
        if rows
    }
    best = [name for name, score in scores.items() if score >= min(2, max(scores.values()))]
    if len(best) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {listing(best)}. Save the one that you "
            "mean as a file of its own."
        )
    return sheets[best[0]] if best else []


def _open_json(path: Path, encoding: str) -> DuckTable:
    scratch = _plain_copy(path, encoding)
    source = f"{_path_literal(scratch.path)}, format = 'auto', hive_partitioning = false"
    connection = connect()
    with reading(str(path)):
        # A key such as `intent` may first appear on any line.
        query = f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({source})"
        keys = sorted(key for (key,) in connection.sql(query + " LIMIT 10000").fetchall())
        if not keys:
            raise InputError(f"{path} has no records. Give one JSON object on each line.")
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        values = ", ".join(f"fields[{number + 1}] AS c{number}" for number in range(len(keys)))
        relation = connection.sql(
            f"SELECT {values} FROM (SELECT json_extract_string(json, "
            f"[{', '.join(map(literal, pointers))}]) AS fields FROM read_json_objects({source}))"
        )
        table = DuckTable(str(path), relation, [tidy(key) for key in keys])
    table.holds = scratch
    return table
