"""A table of rows in some engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import narwhals as nw
import numpy as np

from bayesope.names import AS_A_DOUBLE, SPACES

Frame = nw.LazyFrame[Any]
Kind = Literal["text", "label", "key", "number", "whole", "hash", "time", "date"]

NO_INTEGER = -(2**63) + 1  # an empty field in a column of integer labels
ROW = "row_number"
SMALL = 30_000  # rows
YEAR_FIRST = "%Y %m %d"
_DATE = (
    r"\d{4}[-/.]\d\d?(?:[-/.]\d\d?)?|\d{8}|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)"
    r"|(?:\d{1,4}(?:st|nd|rd|th)?[-/. ]*[a-z]{3,9}|[a-z]{3,9}[-/. ]+\d\d?(?:st|nd|rd|th)?)"
    r"[-/., ]*(?:\d{4}|\d\d?)"
)
# In lower case. Groups: date, hour, minute, second, a or p, and the zone's sign, hour and minute.
TIME = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DATE})"
    r"(?:[t, ]+([01]?\d|2[0-3])(?::([0-5]\d)(?::([0-6]\d(?:\.\d+)?))?)?(?:[ \x{202f}]?([ap])m)?"
    r" ?(?:z|utc|gmt)?(?:([-+])([01]\d):?([0-5]\d)?)?)?$"
)
_THOUSANDS = r"^\s*-?[1-9]\d{0,2}(\.\d{3})+\s*$"


class Field(NamedTuple):
    """A column by position, and what to read it as.

    text    as it stands; "" if empty
    label   text, except that integers stay integers, which group faster
    key     text in lower case, trimmed, without a trailing `.0`
    number  a double; null if it is empty or no number
    whole   a number in which `1.000` could only be a thousand, and so is no number
    hash    the first HASH_DIGITS hexadecimal digits of the MD5 of the trimmed text without a
            trailing `.0`, as an integer; null if empty
    time    seconds since 1970, from a native type or text; null for anything else
    date    the words of a time's date, with one space between them and months cut to three letters
    """

    column: int
    kind: Kind
    is_decimal: bool = False  # a key that is a number, so that 0.20 is 0.2


class Numerals(NamedTuple):
    """How a column of text spells its numbers."""

    decimal: str = "."
    thousands: str = ""  # beside spaces and apostrophes, which are never in doubt
    unit: str = ""  # a currency or %, which every value has

    @property
    def pattern(self) -> str:
        gap, sign, unit = f"[{SPACES}]*", "[-+\N{MINUS SIGN}]?", self.unit.replace("$", "[$]")
        between = f"[{self.thousands} '\u00a0\u202f\u2019]"
        whole = rf"(?:\d{{1,3}}(?:{between}\d{{2,3}})*{between}\d{{3}}|\d*)"
        digits = rf"{whole}(?:[{self.decimal}]\d*)?(?:[eE][-+]?\d+)?"
        number = f"{sign}(?:{unit}{gap}{sign}{digits}|{digits}{gap}{unit})"
        return rf"^{gap}(?:{number}|\({number}\)|{number}-){gap}$"  # as accountants write a loss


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

    def holds_numbers(self, column: int) -> bool:
        """By its type."""
        return False

    def place(self, row: int) -> str:
        return f"row {row:,}"


class Spelt(Protocol):
    """What spellings.py finds out."""

    @property
    def numerals(self) -> Callable[["EngineTable", int], Numerals]: ...
    @property
    def date_format(self) -> Callable[["EngineTable", int], str]: ...


class EngineTable(Table):
    """One that reads its fields itself, as against a view of another.

    The engine gives a few operations on its own expressions, from which fields are built here.
    """

    spellings: Spelt
    may_have_commas = True  # inside a field

    @abstractmethod
    def save(self, used: Sequence[bool], path: Path) -> None:
        """As Parquet, with the columns c0, c1... Those not used are constant."""

    @abstractmethod
    def holds_times(self, column: int) -> bool:
        """By its type."""

    def _read(self, field: Field) -> Any:
        """The engine's expression for a field."""
        column, kind, is_decimal = field
        if kind in ("number", "whole"):
            return self._number(column, whole=kind == "whole")
        if kind == "time" and self.holds_times(column):
            return self._epoch(column)
        if kind == "time":
            return self._time(column, self.spellings.date_format(self, column))
        if kind == "date":
            key = self._key(column, hashed=False)
            return self._words(self._if_matches(key, TIME, self._replace(key, TIME, r"\1")), "%b")
        if kind in ("key", "hash"):
            key = self._key(column, hashed=kind == "hash")
            if not is_decimal or self.holds_numbers(column):
                return key
            decimal, thousands, _ = self.spellings.numerals(self, column)
            key = self._replace(key, f"[{thousands}]", "") if thousands else key
            return self._as_a_double(self._replace(key, ",", ".") if decimal == "," else key)
        integers = self._integers(column) if kind == "label" else None
        return self._text(column) if integers is None else integers

    def _number(self, at: int, *, whole: bool) -> Any:
        if self.holds_numbers(at):
            return self._typed_number(at)
        text, spelt = self._text(at), self.spellings.numerals(self, at)
        plain = text
        for pattern, new in (
            (spelt.unit.replace("$", "[$]"), "e-2" * (spelt.unit == "%")),
            ("[(\N{MINUS SIGN}]", "-"),
            (f"[^-0-9eE{spelt.decimal}]", ""),
            (",", "."),
            ("^(.+)-$", r"-\1"),
        ):
            plain = self._replace(plain, pattern, new) if pattern else plain
        readings = [self._truth(text), self._if_matches(text, spelt.pattern, self._double(plain))]
        if spelt.decimal == "." and not spelt.unit:  # far quicker, where it serves
            readings.insert(0, self._double(text))
        if whole and spelt.thousands != ".":
            return self._if_matches(text, _THOUSANDS, None, self._coalesce(readings))
        return self._coalesce(readings)

    def _as_a_double(self, text: Any) -> Any:
        return reduce(lambda text, step: self._replace(text, *step), AS_A_DOUBLE.items(), text)

    def _words(self, date: Any, format_: str) -> Any:
        """A date's text, as that format takes it."""
        steps = [(r"(\d)(?:st|nd|rd|th)", r"\1"), ("([a-z]{3})[a-z]*", r" \1 ")] * ("%b" in format_)
        steps += [("[-/., ]+", " "), *[("^ | $", "")] * ("%b" in format_)]
        steps += [(r"^(\d{4} \d\d?)$", r"\1 1")] * (format_ == YEAR_FIRST)  # a month's first day
        return reduce(lambda text, step: self._replace(text, *step), steps, date)

    @abstractmethod
    def _text(self, at: int) -> Any: ...

    @abstractmethod
    def _key(self, at: int, *, hashed: bool) -> Any: ...

    @abstractmethod
    def _integers(self, at: int) -> Any:
        """With NO_INTEGER for null; None unless the column's type is an integer within 64 bits."""

    @abstractmethod
    def _typed_number(self, at: int) -> Any: ...

    @abstractmethod
    def _epoch(self, at: int) -> Any:
        """Of a native time. One without a zone is read as UTC, here and in text."""

    @abstractmethod
    def _time(self, at: int, format_: str) -> Any:
        """From the groups of TIME."""

    @abstractmethod
    def _double(self, text: Any) -> Any:
        """Null if it is no number."""

    @abstractmethod
    def _truth(self, text: Any) -> Any:
        """1 for true and 0 for false, in any case; else null."""

    @abstractmethod
    def _replace(self, text: Any, pattern: str, new: str) -> Any:
        r"""Every match. `\1` stands for the first group."""

    @abstractmethod
    def _if_matches(self, text: Any, pattern: str, then: Any, otherwise: Any = None) -> Any: ...

    @abstractmethod
    def _coalesce(self, values: Sequence[Any]) -> Any: ...
