"""A table of rows in some engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np

Frame = nw.LazyFrame[Any]
Kind = Literal["text", "label", "key", "number", "whole", "hash", "time"]

NO_INTEGER = -(2**63) + 1  # an empty field in a column of integer labels
ROW = "row_number"
SMALL = 30_000  # rows


class Field(NamedTuple):
    """A column by position, and what to read it as.

    text    as it stands; "" if empty
    label   text, except that integers stay integers, which group faster
    key     text in lower case, trimmed, without a trailing `.0`
    number  a double; null if it is empty or no number
    whole   a number in which `1.000` could only be a thousand, and so is no number
    hash    the first HASH_DIGITS hexadecimal digits of the MD5 of the trimmed text without a
            trailing `.0`, as an integer; null if empty
    time    seconds since 1970, from a native type or ISO text; null for anything else
    """

    column: int
    kind: Kind


class Table(ABC):
    """Users' column names stop here: `select` gives every column a name of ours."""

    name: str  # for messages
    columns: list[str]
    is_small = False  # known, with no scan, to have at most about SMALL rows

    @abstractmethod
    def select(self, fields: Mapping[str, Field], *, numbered: bool = False) -> Frame:
        """The fields and, if `numbered`, the column ROW: from 1, or 0 if rows have no order."""

    @abstractmethod
    def small(self, columns: Mapping[str, list[Any]]) -> Frame:
        """A table in the same engine, to join to."""

    @abstractmethod
    def fetch(self, frame: Frame) -> dict[str, np.ndarray]:
        """Run a query. Null numbers come back as NaN."""

    def place(self, row: int) -> str:
        return f"row {row:,}"


class EngineTable(Table):
    """One that reads its fields itself, as against a view of another."""

    @abstractmethod
    def save(self, used: Sequence[bool], path: Path) -> None:
        """As Parquet, with the columns c0, c1... Those not used are constant."""

    def _read(self, field: Field) -> Any:
        """The engine's expression for a field."""
        column, kind = field
        if kind in ("number", "whole"):
            return self._number(column, whole=kind == "whole")
        if kind == "time":
            return self._time(column)
        if kind in ("key", "hash"):
            return self._key(column, hashed=kind == "hash")
        integers = self._integers(column) if kind == "label" else None
        return self._text(column) if integers is None else integers

    @abstractmethod
    def _number(self, at: int, *, whole: bool) -> Any: ...

    @abstractmethod
    def _key(self, at: int, *, hashed: bool) -> Any: ...

    @abstractmethod
    def _time(self, at: int) -> Any:
        """A time without a zone is read as UTC."""

    @abstractmethod
    def _text(self, at: int) -> Any: ...

    @abstractmethod
    def _integers(self, at: int) -> Any:
        """With NO_INTEGER for null; None unless the column's type is an integer within 64 bits."""
