"""A table of rows in some engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np

Frame = nw.LazyFrame[Any]
Kind = Literal["text", "label", "key", "number", "whole", "hash"]

NO_INTEGER = -(2**63) + 1  # an empty field in a column of integer labels
ROW = "row_number"
HASH_DIGITS = 12
WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0+$"
LARGEST_WHOLE = 9e18
SPACES = " \t\N{NO-BREAK SPACE}"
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

    def texts(self, columns: list[int], most: int) -> list[list[str]]:
        """The first values of some columns."""
        fields = {f"t{number}": Field(column, "text") for number, column in enumerate(columns)}
        return [values.tolist() for values in self.fetch(self.select(fields).head(most)).values()]
