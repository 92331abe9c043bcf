"""Which files make up a table, so that each row is read once."""

import filecmp
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from bayesope.names import Recogniser
from bayesope.problems import InputError
from bayesope.tables.duck import DuckTable, reading
from bayesope.tables.files import File, open_files
from bayesope.tables.in_memory import open_arrow, require
from bayesope.tables.table import Field
from bayesope.tables.text import COMPRESSIONS, format_of

_HIDDEN = (".", "_", "~$")
_LITTER = ("thumbs.db", "desktop.ini")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DELTA_LOG = "_delta_log"
# Formats whose folders keep files that are no longer, or not yet, part of the table.
_LOGGED_FORMATS = {
    "metadata/*.metadata.json": "an Iceberg table",
    ".hoodie": "a Hudi table",
    "snapshot/snapshot-*": "a Paimon table",
    "_versions/*.manifest": "a Lance table",
    "_spark_metadata": "the output of a Spark stream",
    "_committed_*": "a table with a log of commits",
    "*/_orc_acid_version": "a transactional Hive table",
    "_temporary/*/*": "the output of a job that has not finished",
}
_TABLE_FORMATS = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json", ".xlsx", ".feather")
_TELLING = 100  # characters of values: two smaller parts may be alike by chance
_TAIL = 4_096  # bytes


class Paths:
    """Opens the paths of one table. A file that is reached again, as by a link, is passed over."""

    def __init__(self, encoding: str, recognise: Recogniser) -> None:
        self._encoding, self._recognise = encoding, recognise
        self._seen: set[Any] = set()
        self._by_ending: dict[Any, Path] = {}
        self._by_stem: dict[Path, Path] = {}

    def open(self, path: Path) -> Iterator[DuckTable]:
        _refuse_logged_partition(path)
        found = list(self._walk(path, {}))
        if not found and path.is_dir() and len(self._seen) == 1:
            raise InputError(f"The folder {path} holds no files. Give a file or a folder of them.")
        files = [each for each in found if isinstance(each, File)]
        for file in files:
            self._refuse_copy(file, in_folder=file.path != path)
        yield from (each for each in found if isinstance(each, DuckTable))
        yield from open_files(files, str(path), self._encoding, self._recognise)

    def _walk(self, path: Path, keys: Mapping[str, str | None]) -> Iterator[File | DuckTable]:
        try:
            status = path.stat()
            entries = list(path.iterdir()) if path.is_dir() else None
        except OSError as error:
            broken = path.is_symlink() and not os.access(path, os.F_OK)
            cause = "it is a broken link" if broken else error.strerror
            if "*" in path.name:
                cause = "patterns are not expanded here, so give a folder or a list"
            raise InputError(f"Cannot read {path}: {cause}. Check the path.") from None
        identity = (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
        if identity in self._seen:
            return
        self._seen.add(identity)
        if entries is None and not path.is_file():
            raise InputError(
                f"{path} is a pipe or device, which cannot be read twice. Give a file."
            )
        if entries is None:
            yield File(path, keys)
        elif (path / _DELTA_LOG).is_dir():
            yield _open_delta(path, self._recognise)
        else:
            _refuse_logged_format(path)
            # Links come last, so that a file keeps the keys of the folder where it really lies.
            for entry in sorted(filter(_is_data, entries), key=lambda p: (p.is_symlink(), p)):
                yield from self._walk(entry, {**keys, **_keys(entry)})

    def _refuse_copy(self, file: File, in_folder: bool) -> None:
        path, size = file.path, file.path.stat().st_size
        if in_folder and format_of(path) in _TABLE_FORMATS:
            stem = (path.with_suffix("") if path.suffix in COMPRESSIONS else path).with_suffix("")
            if (first := self._by_stem.setdefault(stem, path)) != path:
                raise InputError(
                    f"{first} and {path} look like copies of one table in two formats, whose rows "
                    "would count twice. Keep one or, if they hold different rows, rename one."
                )
        try:
            with path.open("rb") as stream:
                stream.seek(max(size - _TAIL, 0))
                ending = size, hash(stream.read()), *file.keys.items()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        first = self._by_ending.setdefault(ending, path)
        if (
            first != path
            and size > _TELLING
            and filecmp.cmp(first, path, shallow=False)
            and self._is_telling(path)
        ):
            raise copies(str(first), str(path))

    def _is_telling(self, path: Path) -> bool:
        (table,) = open_files([File(path)], str(path), self._encoding, self._recognise)
        fields = {f"t{number}": Field(number, "text") for number in range(len(table.columns))}
        first_rows = table.fetch(table.select(fields).head(_TELLING)).values()
        return sum(len(text) for column in first_rows for text in column) >= _TELLING


def copies(first: str, second: str) -> InputError:
    return InputError(
        f"{second} is a copy of {first}: they hold the same rows, which would count twice. Remove "
        "the copies or, if the rows really repeat, join them in one table."
    )


def _is_data(entry: Path) -> bool:
    hidden = entry.name.startswith(_HIDDEN) and not _keys(entry)
    return not (hidden or entry.name.lower() in _LITTER)


def _keys(entry: Path) -> dict[str, str | None]:
    key, equals, value = map(unquote, entry.name.partition("="))
    if not (key and equals and entry.is_dir()) or key.startswith("."):
        return {}
    return {key: None if value == _NO_VALUE else value}


def _refuse_logged_format(folder: Path) -> None:
    for pattern, kind in _LOGGED_FORMATS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{folder} is {kind}, so its files are not simply its rows. Read it with Spark or "
                "the format's own library, and pass the frame or export it as plain Parquet."
            )


def _refuse_logged_partition(path: Path) -> None:
    root = path = path.absolute()
    while _keys(root):
        root = root.parent
    if root != path and any(any(root.glob(mark)) for mark in (_DELTA_LOG, *_LOGGED_FORMATS)):
        raise InputError(
            f"{path} is a partition of {root}, a table whose log says which files still count, as "
            "in Delta Lake. Give the whole table, or read the partition and pass the frame."
        )


def _open_delta(folder: Path, recognise: Recogniser) -> DuckTable:
    what = f"{folder} is a Delta Lake table"
    deltalake = require("deltalake", "delta", what)
    require("pyarrow", "delta", what)
    try:
        dataset = deltalake.DeltaTable(folder).to_pyarrow_dataset()
    except (deltalake.exceptions.DeltaError, OSError, ValueError) as error:
        raise InputError(
            f"{what} that the deltalake package cannot read ({str(error).splitlines()[0]}). Read "
            "it with Spark, and pass the frame or export it as plain Parquet."
        ) from None
    with reading(str(folder)):
        return open_arrow(dataset, str(folder), recognise)
