"""Tables as CSV files. Users' text stays text in a spreadsheet."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayesope.report.frames import PARTS, to_frame
from bayesope.report.tables import TextTable
from bayesope.results.summary import Review
from bayesope.wording import MISSING, spreadsheet_text

_NUMBER = r"([-+]?[\d,.]+(?:e[-+]?\d+)?%?)"
_FIGURE = re.compile(rf"{_NUMBER}? ?(?:\[{_NUMBER}, {_NUMBER}\])?")


def every_part(review: Review) -> dict[str, bytes]:
    """Of `to_frame`, by name."""
    return {part: _as_csv(to_frame(review, part).reset_index()) for part in PARTS}


def as_shown(table: TextTable) -> bytes:
    """With each interval in three columns."""
    return _as_csv(pd.concat([*_columns(table)], axis=1))


def _columns(table: TextTable) -> Iterator[pd.Series]:
    for at, heading in enumerate(table.header):
        cells = ["" if row[at] == MISSING else row[at] for row in table.rows]
        figures = [found.groups() for found in map(_FIGURE.fullmatch, cells) if found]
        if at in table.text_columns or len(figures) < len(cells):
            yield pd.Series(cells, name=heading)
            continue
        for end, texts in zip(("", ", lower", ", upper"), zip(*figures, strict=True), strict=False):
            if any(texts) or not end:
                yield pd.Series([each and _number(each) for each in texts], name=heading + end)


def _number(text: str) -> float:
    return float(text.replace(",", "").replace("%", "e-2"))


def _as_csv(frame: pd.DataFrame) -> bytes:
    """Excel takes a file for UTF-8 only if it has the mark, which plain ASCII can go without."""

    def inert(cell: Any) -> Any:
        return spreadsheet_text(cell) if isinstance(cell, str) else cell

    text = frame.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\r\n")
    return str(text).encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")


def data_url(content: bytes) -> str:
    return f"data:text/csv;charset=utf-8;base64,{base64.b64encode(content).decode()}"


def file_name(table: TextTable) -> str:
    return "-".join(re.findall(r"\w+", table.title.lower()))[:60]
