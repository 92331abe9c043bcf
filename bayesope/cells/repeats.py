"""Parts of a table that may hold the same rows."""

from pathlib import Path
from typing import Any

from bayesope.cells.sums import TableSums, digest
from bayesope.problems import Finding
from bayesope.tables.folders import copies
from bayesope.tables.sources import paths_in

_TELLING_ENTRIES = 30  # two parts with fewer may have the same sums by chance
_TELLING_ROWS = 100  # and with fewer rows than this, they often do


class Repeats:
    """Finds the same rows in another format or order, or rows beside their own statistics."""

    def __init__(self) -> None:
        self._earlier: dict[str, tuple[str, bool]] = {}
        self._alike: list[str] = []

    def add(self, part: TableSums, is_raw: bool) -> None:
        if (key := digest(part)) in self._earlier:
            name, was_raw = self._earlier[key]
            if len(part) >= _TELLING_ENTRIES or is_raw != was_raw:
                raise copies(name, part.name)
            if part.sums.rows.sum() >= _TELLING_ROWS:
                self._alike.append(f"{part.name} has the same sums as {name}")
        self._earlier[key] = part.name, is_raw

    def findings(self) -> list[Finding]:
        message = f"Rows may count twice: {'; '.join(self._alike[:3])}. Remove any copies."
        return [Finding("parts_alike", message)] if self._alike else []


def saved_among_parts(path: Path, source: Any) -> list[Finding]:
    if not any(part.resolve() in path.resolve().parents for part in paths_in(source)):
        return []
    message = (
        f"{path} lies in a folder that it sums up, so a later read of that folder would count the "
        "rows twice. Move it elsewhere."
    )
    return [Finding("parts_alike", message)]
