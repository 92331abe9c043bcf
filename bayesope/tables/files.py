"""Open a file in its format, as a DuckDB table."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from bayesope.names import Recogniser, column_key, listing, tidy
from bayesope.problems import InputError
from bayesope.tables.delimited import HEADER_WITHIN, STANDARD, DelimitedTable
from bayesope.tables.duck import DuckTable, connect, literal, parquet_source, path_literal, reading
from bayesope.tables.in_memory import open_arrow, require
from bayesope.tables.text import Scratch, format_of, is_blank, plain_copy

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_TEXT = (*_JSON, ".csv", ".tsv", ".txt", "")
_ARROW = {".arrow": "ipc", ".feather": "ipc", ".ipc": "ipc", ".orc": "orc"}
_UNREAD = {
    ".dsjson .vw": "a log of Vowpal Wabbit. Write a CSV file with the chosen action's `reward` "
    "(minus its cost), its `propensity`, and each candidate's probability of it. "
    "docs/vowpal-wabbit.md has a recipe",
    ".tar .tgz .7z .rar .zst .zstd .lz4 .snappy .br": "an archive ({}). Unpack it",
    ".db .sqlite .sqlite3 .duckdb .mdb .accdb": "a database ({}). Export the table as Parquet",
    ".avro": "an Avro file. Export it as Parquet",
    ".pkl .pickle": "a pickle. Load it in Python, and pass the frame or write it as Parquet",
    ".npy .npz": "a NumPy file. Load it in Python, and pass a dictionary of its columns",
    ".h5 .hdf5 .nc": "an HDF5 file. Export the table as Parquet",
    ".rds .rdata .rda": "a file of R. Export it with write.csv",
    ".dta .sav .sas7bdat .numbers .xml .html .pdf": "in another format ({}). Export it as CSV",
}


class File(NamedTuple):
    path: Path
    keys: Mapping[str, str | None] = {}  # from the `key=value` folders under the one given


def open_files(
    files: Sequence[File], name: str, encoding: str, recognise: Recogniser
) -> Iterator[DuckTable]:
    """Parquet files with the same columns come as one table, which is called `name` if alone."""
    parquet = {file.path.absolute(): file for file in files if _is_parquet(file.path)}
    for columns, alike in _group_parquet(parquet, name):
        own = f"{alike[0].path}" + " and the files like it" * (len(alike) > 1)
        yield _open_parquet(alike, columns, name if len(alike) == len(files) else own)
    for file in (file for file in files if file.path.absolute() not in parquet):
        if len(files) > 1 and format_of(file.path) in _TEXT and is_blank(file.path, encoding):
            continue  # as Spark writes an empty partition
        table = _open_other(file.path, encoding, recognise)
        for key in _lacking(table.columns, file.keys):
            table.add_column(key, _text(file.keys[key]))
        yield table


def is_text(path: Path) -> bool:
    return format_of(path) not in (*_WORKBOOKS, *_ARROW) and not _is_parquet(path)


def _open_other(path: Path, encoding: str, recognise: Recogniser) -> DuckTable:
    suffix = format_of(path)
    for suffixes, advice in _UNREAD.items():
        if suffix in suffixes.split():
            raise InputError(f"Cannot read {path}: it is {advice.format(suffix)}.")
    if suffix in _WORKBOOKS:
        return _open_workbook(path, recognise)
    if suffix in _JSON:
        return _open_json(path, encoding)
    if suffix in _ARROW:
        datasets = require("pyarrow.dataset", "arrow", f"{path} is an Arrow or ORC file")
        with reading(str(path)):
            return open_arrow(datasets.dataset(path, format=_ARROW[suffix]), str(path), recognise)
    if suffix == ".parquet":
        raise InputError(f"Cannot read {path}: it is Parquet in an archive. Unpack it.")
    return DelimitedTable(str(path), path, encoding, recognise)


def _is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _lacking(columns: Sequence[str], keys: Mapping[str, Any]) -> list[str]:
    """A file's own column outranks a folder's name."""
    return [key for key in keys if column_key(key) not in map(column_key, columns)]


def _text(value: str | None) -> str:
    return "NULL::VARCHAR" if value is None else literal(value)


def _open_parquet(files: Sequence[File], columns: list[str], name: str) -> DuckTable:
    keys = _lacking(columns, files[0].keys)
    values = [f"[{', '.join(_text(f.keys[key]) for f in files)}]" for key in keys]
    chosen = ", ".join(["*", *(f"{each}[file_index::BIGINT + 1]" for each in values)])
    # Under our names, so that no column of the files passes for DuckDB's own `file_index`.
    aliases = ", ".join(f"c{number}" for number in range(len(columns)))
    query = f"SELECT {chosen} FROM {parquet_source(file.path for file in files)} AS t({aliases})"
    connection = connect()
    with reading(name):
        return DuckTable(name, connection.sql(query), [*columns, *keys], connection)


def _group_parquet(files: Mapping[Path, File], name: str) -> list[tuple[list[str], list[File]]]:
    """Files by their columns, with the names as written.

    Read as one, a column that some lack would look empty there, and one type would be cast to
    another. DuckDB also renames a column that differs from an earlier one only in case.
    """
    if not files:
        return []
    query = (
        "SELECT file_name, name, coalesce(num_children, 0), type, converted_type, logical_type "
        f"FROM parquet_schema([{', '.join(map(path_literal, files))}])"
    )
    schemas: dict[Path, list[Any]] = {}
    with reading(name):
        for path, *node in connect().sql(query).fetchall():
            schemas.setdefault(Path(path), []).append(tuple(node))
    groups: dict[Any, list[File]] = {}
    for path, file in files.items():
        groups.setdefault((tuple(schemas[path][1:]), tuple(file.keys)), []).append(file)
    return [(list(_outermost(nodes)), alike) for (nodes, _), alike in groups.items()]


def _outermost(nodes: Sequence[Any]) -> Iterator[str]:
    """The columns of a schema that lists each one's nested fields after it."""
    inside = 0
    for name, children, *_ in nodes:
        if not inside:
            yield name
        inside = max(inside - 1, 0) + children


def _open_workbook(path: Path, recognise: Recogniser) -> DuckTable:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in book.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again as xlsx or CSV.") from None
    scratch = Scratch()
    with scratch.path.open("w", encoding="utf-8", newline="") as stream:
        rows = _our_sheet(path, sheets, recognise)
        csv.writer(stream).writerows(map(_cell_text, row) for row in rows)
    table = DelimitedTable(str(path), scratch.path, "utf-8", recognise, STANDARD)
    table.holds = scratch
    return table


def _cell_text(value: Any) -> str:
    """A workbook holds whole numbers as floats."""
    return value if isinstance(value, str) else tidy(value)


def _our_sheet(path: Path, sheets: dict[str, list[list[Any]]], recognise: Recogniser) -> Any:
    scores = {
        name: max(sum(recognise(str(value)) for value in row) for row in rows[:HEADER_WITHIN])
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
    scratch = plain_copy(path, encoding)
    source = f"{path_literal(scratch.path)}, format = 'auto', hive_partitioning = false"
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
        first, *others = relation.limit(2).fetchall()
        if not others and all(str(value).startswith(("{", "[")) for value in first):
            raise InputError(
                f"{path} is one JSON object of whole columns or rows. Give one object on each "
                'line, as pandas writes with to_json(orient="records", lines=True).'
            )
        table = DuckTable(str(path), relation, [tidy(key) for key in keys], connection)
    table.holds = scratch
    return table
