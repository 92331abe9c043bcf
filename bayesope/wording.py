"""Numbers and names as the terminal, the report and the verdict's sentences all write them."""

import math
import re
import unicodedata
from collections.abc import Sequence

from bayesope.records import Interval

VERDICT_WORDS = {"ship": "Ship", "do_not_ship": "Do not ship", "cannot_tell": "Cannot tell"}
MISSING = "-"
LOGGING_POLICY = "(logging)"  # its row in a table or chart
_FORMULA = re.compile(r"(?!-\d+$)'*[-=+@\t\r\n]")


def number(value: float | None, signed: bool = False) -> str:
    """Three significant digits, and whole numbers in full."""
    if value is None or math.isnan(value):
        return MISSING
    sign = "+" if signed and value else ""
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:{sign}.3g}"


def percent(share: float | None, signed: bool = False) -> str:
    if share is None:
        return MISSING
    places = 2 if 0.00005 <= abs(share) < 0.001 else 1
    return f"{share:{'+' if signed and share else ''},.{places}%}"


def share(part: float) -> str:
    """Of traffic, in a sentence."""
    return f"{part:.0%}" if 0.045 <= part <= 0.99 else percent(part)


def chance(probability: float) -> str:
    """A probability from a few thousand draws, which cannot show certainty."""
    if 0.005 <= probability <= 0.995:
        return f"{probability:.0%}"
    return ">99%" if probability > 0.5 else "<1%"


def decimals(size: float) -> int:
    """The decimals that show two digits of a difference of this size."""
    return max(0, 1 - math.floor(math.log10(size))) if size > 0 else 0


def limits(interval: Interval, signed: bool = False) -> tuple[str, str, str]:
    """Estimate, lower and upper, to two digits of the width and one of the estimate."""
    estimate, lower, upper = interval.estimate, interval.lower, interval.upper
    if not upper - lower > 1e-9 * abs(estimate):
        return number(estimate, signed), number(lower, signed), number(upper, signed)
    size = min(upper - lower, max(10 * abs(estimate), (upper - lower) / 100))
    form = f"{'+' if signed else ''},.{decimals(size)}f"
    return format(estimate, form), format(lower, form), format(upper, form)


def span(interval: Interval | None, signed: bool = False) -> str:
    if interval is None or math.isnan(interval.estimate):
        return MISSING
    if math.isnan(interval.lower):
        return number(interval.estimate, signed)
    return "{} [{}, {}]".format(*limits(interval, signed))


def level_text(level: float) -> str:
    return f"{100 * level:g}%"


def roughly(count: float) -> int:
    """Rows to advise: two significant digits, and never a mere handful."""
    return max(100, int(float(f"{count:.2g}")))


def baseline_name(baseline: str | None, has_logging_policy: bool = True) -> str:
    unnamed = "the logging policy" if has_logging_policy else "the average of all"
    return unnamed if baseline is None else baseline


def listing(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def printable(text: str) -> str:
    """A user's text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        else character
        for character in text
    )


def spreadsheet_text(text: str) -> str:
    """In CSV, an apostrophe keeps a spreadsheet from running a text as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text
