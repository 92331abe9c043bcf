"""Small tables that state something, such as a label map or a forecast, read whole as text."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesope.data.names import column_key, quoted, tidy
from bayesope.problems import InputError

_MOST_ROWS = 100_000


@dataclass
class SideTable:
    name: str
    size: int
    columns: dict[str, list[str]]

    def pop(self, *names: str) -> list[str] | None:
        """Take out the first of those columns that is there."""
        found = [column for name in names for column in self.columns if column_key(column) == name]
        return self.columns.pop(found[0]) if found else None


def read_stated(source: Any, name: str, encoding: str) -> tuple[str, Mapping[Any, Any] | None]:
    """The source's name, and its content if it is a dictionary, a series or one JSON object."""
    if isinstance(source, Mapping):
        return name, source
    if getattr(source, "ndim", None) == 1 and hasattr(source, "to_dict"):
        return name, source.to_dict()
    if not isinstance(source, str | Path):
        return name, None
    if Path(source).suffix.lower() != ".json":
        return str(source), None
    from bayesope.data.engines.files import open_text

    with open_text(Path(source).expanduser(), encoding) as stream:
        text = stream.read()
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"Cannot read {source}: it is not JSON ({error}). Correct it.") from None
    return str(source), content if isinstance(content, dict) else None


def read_side_table(source: Any, name: str, encoding: str, expected: Iterable[str]) -> SideTable:
    from bayesope.data.engines.sources import open_one

    keys = set(map(column_key, expected))
    table = open_one(source, name, encoding, lambda column: column_key(column) in keys)
    values = table.texts(list(range(len(table.columns))), _MOST_ROWS + 1)
    size = len(values[0])
    if not 0 < size <= _MOST_ROWS:
        raise InputError(f"{table.name} should have from 1 to {_MOST_ROWS:,} rows.")
    columns: dict[str, list[str]] = {}
    for column, texts in zip(map(tidy, table.columns), values, strict=True):
        if column in columns:
            raise InputError(f"{table.name} has two columns named {quoted(column)}. Keep one.")
        if column:
            columns[column] = [tidy(text) for text in texts]
    return SideTable(table.name, size, columns)
