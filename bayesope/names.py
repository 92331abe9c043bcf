"""Column names and labels as people type them, and as messages show them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, reduce
from typing import Any

Recogniser = Callable[[str], bool]  # is this one of the column names that we are looking for?

# How every engine tidies text, so that all agree on keys and hashes.
SPACES = " \t\N{NO-BREAK SPACE}"
WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0+$"
LARGEST_WHOLE = 9e18
HASH_DIGITS = 12
# Patterns and their replacements, which write a decimal as a double is written: 0.2 for .20.
AS_A_DOUBLE = {
    r"^\.": "0.",
    r"^-\.": "-0.",
    WHOLE_WITH_POINT: r"\1",
    r"^(-?\d+\.\d*[1-9])0+$": r"\1",
}
# Libraries lower these two in different ways: a Greek word's last letter, and a dotted capital I.
LOWERED_ALIKE = {"\u03c2": "\u03c3", "i\u0307": "i"}
# How R, SQL exports, pandas and spreadsheets write an empty field, in lower case.
NULL_SPELLINGS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "(null)", "nil", "\\n")

_WHOLE = re.compile(r"(-?\d+)\.0+")
_GAPS = re.compile(r"(?:[\s_]|(?<=[^\s_])-|-(?![\d.]))+")  # but not the sign of `policy_-5%`
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?( ?(Z|UTC|[-+]\d\d(:?\d\d)?))?")


def tidy(value: Any) -> str:
    """A label as text, without stray spaces or the `.0` that a column with gaps adds."""
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    text = " ".join(text.replace("\u200b", "").replace("\ufeff", "").split())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def label_text(value: Any) -> str:
    """As `tidy`, with a timestamp in UTC, whichever engine wrote it and in whichever zone."""
    if _STAMP.fullmatch(text := tidy(value)):
        with suppress(ValueError, OverflowError):  # such as the 30th of February
            time = datetime.fromisoformat(re.sub(" (?=[-+Z])", "", text.replace("UTC", "Z")))
            in_utc = time.replace(tzinfo=None) - (time.utcoffset() or timedelta())
            return str(in_utc).removesuffix(" 00:00:00")
    return text


def lowered(text: str) -> str:
    """As every engine lowers a key."""
    return reduce(lambda text, pair: text.replace(*pair), LOWERED_ALIKE.items(), text.lower())


def as_a_double(key: str) -> str:
    return reduce(lambda text, pair: re.sub(pair[0], pair[1], text), AS_A_DOUBLE.items(), key)


def label_key(value: Any) -> str:
    """What spellings of one label have in common."""
    return lowered(unicodedata.normalize("NFKC", label_text(value)).casefold())


def column_key(name: Any) -> str:
    """What spellings of one column name have in common."""
    return _column_key(label_text(name))


@lru_cache(maxsize=4_096)
def _column_key(text: str) -> str:
    return _GAPS.sub("_", label_key(text))


def after_prefix(column: str, prefix: str) -> str | None:
    """`new` for `policy_new`. A prefix in other than lower case shows that the case is stray."""
    pattern = (
        "("
        + r"[\s_-]+".join(map(re.escape, re.split(r"[\s_-]+", tidy(prefix))))
        + ")"
        + _GAPS.pattern
        + "(.+)"
    )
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
