"""Text files, compressed or not, and temporary copies of them in the form that DuckDB reads."""

import bz2
import codecs
import csv
import gzip
import lzma
import shutil
import tempfile
import uuid
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from bayesope.problems import InputError

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error)


@contextmanager
def _open_zip(path: Path, mode: str, encoding: str) -> Iterator[IO[str]]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1 or not names[0].lower().endswith((".csv", ".tsv", ".txt")):
            raise InputError(f"{path} is a zip archive of other than one CSV file. Unpack it.")
        try:
            stream = zipfile.Path(archive, names[0]).open("r", encoding=encoding)
        except RuntimeError:
            raise InputError(f"{path} is a zip archive that is locked. Unpack it.") from None
        with stream:
            yield stream


COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}


def format_of(path: Path) -> str:
    """The suffix under any compression's."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding="utf-8-sig" if is_utf8(encoding) else encoding) as stream:
            yield stream
    except UnicodeError:
        raise InputError(
            f"Cannot read {path}: it is not {encoding} text. Name its encoding with --encoding, "
            "such as cp1252 or utf-16."
        ) from None
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path}: {error}. Export it again.") from None


def is_blank(path: Path, encoding: str) -> bool:
    with open_text(path, encoding) as stream:
        return not stream.read(1_000).strip() and not stream.read(1)


def decoded(value: bytes) -> str:
    """A label that was stored as binary."""
    return value.decode(errors="backslashreplace")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place once it is whole. A failed write then loses nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".bayesope-{uuid.uuid4().hex}{path.suffix}").absolute()
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Scratch:
    """A temporary file that lasts as long as the table that holds it."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="bayesope-")
        self.path = Path(folder) / "table"
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)


def plain_copy(path: Path, encoding: str, skipped: int = 0) -> Scratch:
    """The text as DuckDB needs it: UTF-8, one kind of line end, no title, and no line of spaces."""
    scratch = Scratch()
    with open_text(path, encoding) as stream, scratch.path.open("w", encoding="utf-8") as copy:
        lines = islice(stream, skipped, None)
        copy.writelines(line if line.strip(" \n") else "\n" for line in lines)
    return scratch
