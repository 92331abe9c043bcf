"""Column names and labels as people type them, and as messages show them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

Recogniser = Callable[[str], bool]  # is this one of the column names that we are looking for?

# How every engine tidies text, so that all agree on keys and hashes.
SPACES = " \t\N{NO-BREAK SPACE}"
WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0+$"
LARGEST_WHOLE = 9e18
HASH_DIGITS = 12
# In lower case. Groups: year, month, day, hour, minute, second, and the zone's sign, hour, minute.
ISO_TIME = (
    r"^(\d{4})[-/](\d\d?)(?:[-/](\d\d?)"
    r"(?:[t ]([01]?\d|2[0-3])(?::([0-5]\d)(?::([0-6]\d(?:\.\d+)?))?)?"
    r" ?(?:z|utc|gmt)?(?:([-+])([01]\d):?([0-5]\d)?)?)?)?$"
)
# How R, SQL exports, pandas and spreadsheets write an empty field, in lower case.
NULL_SPELLINGS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "(null)", "nil", "\\n")

_WHOLE = re.compile(r"(-?\d+)\.0+")
_GAPS = re.compile(r"[\s_-]+")


def tidy(value: Any) -> str:
    """A label as text, without stray spaces or the `.0` that a column with gaps adds."""
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    text = " ".join(text.replace("\u200b", "").replace("\ufeff", "").split())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def label_key(value: Any) -> str:
    """What spellings of one label have in common."""
    return unicodedata.normalize("NFKC", tidy(value)).casefold()


def column_key(name: Any) -> str:
    """What spellings of one column name have in common."""
    return _GAPS.sub("_", label_key(name))


def after_prefix(column: str, prefix: str) -> str | None:
    """`new` for `policy_new`. A prefix in other than lower case shows that the case is stray."""
    pattern = "(" + prefix.replace("_", r"[\s_-]+") + r")[\s_-]+(.+)"
    found = re.fullmatch(pattern, tidy(column), re.IGNORECASE)
    if not found:
        return None
    return found[2] if found[1].islower() else found[2].lower()


def listing(names: Iterable[Any], most: int = 12) -> str:
    """Names in quotes for a message, cut short if there are many."""
    names = list(names)
    shown = ", ".join(quoted(name) for name in names[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def quoted(value: Any) -> str:
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def rows_phrase(count: float) -> str:
    return "1 row" if count == 1 else f"{count:,.0f} rows"
