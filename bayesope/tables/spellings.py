"""How a table spells its numbers and dates. A column is read only if it has one reading.

A partition's own values decide. Where they cannot, those of the other partitions do.
"""

import re
from collections.abc import Sequence
from datetime import date, datetime
from functools import cache

import narwhals as nw

from bayesope.limits import MAX_DAYS
from bayesope.names import NULL_SPELLINGS, Recogniser, column_key, quoted
from bayesope.problems import InputError
from bayesope.tables.table import YEAR_FIRST, EngineTable, Field, Numerals, Table

_FIRST_ROWS = 100  # that show which columns may hold numbers
_UNIT = r"[$€£¥₹%]|[A-Z]{3}"
_NUMBER = re.compile(rf"[-+−(\s]*({_UNIT})?[-+−\d.,'’\s]*\d(?:[eE][-+]?\d+)?\s*({_UNIT})?[-)\s]*")  # noqa: RUF001
_ORDERS = "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%Y%m%d"
_DATE_FORMATS = (*_ORDERS, *(each.replace("%Y", "%y") for each in _ORDERS[:4]), "%y %m %d")

Marks = frozenset[str]  # the decimal marks that some value proves


class Spellings:
    """Of the partitions of one table. Each question costs a pass, so its answer is kept."""

    def __init__(self, parts: Sequence[EngineTable], recognise: Recogniser) -> None:
        self._parts, self._recognise = parts, recognise
        self._marks, self._readings = cache(self._find_marks), cache(_readings)
        self._heads = cache(self._find_heads)
        self.numerals, self.date_format = cache(self._numerals), cache(self._date_format)

    def _numerals(self, part: EngineTable, column: int) -> Numerals:
        early = self._heads(part).get(column)
        found = _NUMBER.fullmatch(early[0] if early else first_value(part, column))
        unit, own = (found[1] or found[2] or "") if found else "", self._marks(part)
        if column not in own:
            return Numerals(unit=unit)
        marks = own[column] or frozenset().union(
            *(self._marks(other).get(at, ()) for other, at in self._same(part, column))
        )
        if len(marks) == 1:
            return Numerals(*((",", ".") if "," in marks else (".", ",")), unit)
        # 1,234 has the decimal comma of the table's other columns, and 1.234 is then in doubt.
        has_commas = not marks and any("," in each for each in own.values())
        return Numerals("," if has_commas else ".", "", unit)

    def _find_heads(self, part: EngineTable) -> dict[int, list[str]]:
        """The filled values in the first rows of our columns of text."""
        ours = (at for at, name in enumerate(part.columns) if self._recognise(name))
        fields = {f"t{at}": Field(at, "text") for at in ours if not part.holds_numbers(at)}
        heads = part.fetch(part.select(fields).head(_FIRST_ROWS)) if fields else {}
        empty = {"", *NULL_SPELLINGS}
        return {
            fields[alias].column: [x for x in map(str.strip, texts) if x.lower() not in empty]
            for alias, texts in heads.items()
        }

    def _find_marks(self, part: EngineTable) -> dict[int, Marks]:
        """For the columns of text that may hold numbers; none if no number has a comma."""
        if not any(each.may_have_commas for each in self._parts):
            return {}
        fields = {
            f"t{at}": Field(at, "text")
            for at, filled in self._heads(part).items()
            if not filled or any(map(_NUMBER.fullmatch, filled))
        }
        if not fields:
            return {}
        rows = part.select(fields)
        commas = (nw.col(alias).str.contains(",", literal=True) for alias in fields)
        first_comma = rows.filter(nw.any_horizontal(commas, ignore_nulls=True)).head(1)
        if len(self._parts) == 1 and not len(part.fetch(first_comma)[next(iter(fields))]):
            return {}
        proofs = {
            f"{alias}_{n}": _proves(alias, *marks).cast(nw.Int32)
            for alias in fields
            for n, marks in enumerate((",.", ".,"))
        }
        seen = part.fetch(rows.select(**proofs).select(nw.all().max()))
        return {
            field.column: frozenset(x for n, x in enumerate(",.") if seen[f"{alias}_{n}"][0] == 1)
            for alias, field in fields.items()
        }

    def _date_format(self, part: EngineTable, column: int) -> str:
        """As `strptime` takes it, for a date's words with one space between them."""
        if not (own := self._readings(part, column)):
            return YEAR_FIRST
        others = (self._readings(*each) for each in self._same(part, column))
        every = [each for each in others if each]
        agreed = [name for name in own if all(name in each for each in every)] or [*own]
        for word, day in own[agreed[0]].items():
            if other := {own[name].get(word, day) for name in agreed} - {day}:
                raise InputError(
                    f"In {part.name}, the dates in column {quoted(part.columns[column])} are "
                    f"ambiguous: the day or the month could come first, so that {day} could be "
                    f"{min(other)}. Write them as YYYY-MM-DD."
                )
        return agreed[0]

    def _same(self, part: EngineTable, column: int) -> list[tuple[EngineTable, int]]:
        """That column in every partition."""
        key = column_key(part.columns[column])
        places = ((x, at) for x in self._parts for at in range(len(x.columns)))
        return [(other, at) for other, at in places if column_key(other.columns[at]) == key]


def first_value(table: Table, column: int) -> str:
    """The first that is not empty."""
    rows = table.select({"text": Field(column, "text")})
    filled = ~nw.col("text").str.strip_chars().str.to_lowercase().is_in(["", *NULL_SPELLINGS])
    return str(next(iter(table.fetch(rows.filter(filled).head(1))["text"]), "")).strip()


def _proves(alias: str, decimal: str, thousands: str) -> nw.Expr:
    """Whether a value is a number with that decimal mark, and none with the other."""
    digits, group = nw.col(alias).str.replace_all("[^0-9.,]", ""), rf"[{thousands}]\d{{3}}"
    grouped = rf"\d{{1,3}}([{thousands}]\d{{2,3}})*{group}"
    reads = rf"^({grouped}|\d*)[{decimal}]\d+$|^\d{{1,3}}([{thousands}]\d{{2,3}})+{group}$"
    return digits.str.contains(reads) & ~digits.str.contains(rf"^[1-9]\d{{0,2}}[{decimal}]\d{{3}}$")


def _readings(part: EngineTable, column: int) -> dict[str, dict[str, date]]:
    """The formats that read the most of a column's dates, with those dates. None for ISO's."""
    if part.holds_times(column) or re.match(r"\d{4}[-/.]\d", first_value(part, column)):
        return {}
    rows = part.select({"words": Field(column, "date")}).drop_nulls().unique().head(2 * MAX_DAYS)
    words = part.fetch(rows)["words"].tolist()
    found = {name: _dates(words, name) for name in _DATE_FORMATS}
    most = max(map(len, found.values()))
    best = {name: days for name, days in found.items() if len(days) == most > 0}
    # Of 13/03/26 and 14/03/26, the year is the part that stands still.
    plausible = {name: days for name, days in best.items() if "%y" not in name or _steady(days)}
    return plausible or best


def _dates(words: Sequence[str], format_: str) -> dict[str, date]:
    def parsed(text: str) -> date | None:
        try:
            return datetime.strptime(text, format_).date()
        except ValueError:
            return None

    return {text: day for text in words if text and (day := parsed(text))}


def _steady(days: dict[str, date]) -> bool:
    return len({day.year for day in days.values()}) <= len({day.day for day in days.values()})
