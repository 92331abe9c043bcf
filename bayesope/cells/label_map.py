"""The user's renaming of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayesope.cells.sums import RARE
from bayesope.problems import InputError
from bayesope.tables.names import column_key, label_key, listing, quoted, tidy
from bayesope.tables.sources import read_side_table, read_stated

_EVERY = ""  # in place of a mapper: every column
_OLD = ("from", "old", "label", "raw", "source", "original", "old_label", "raw_label")
_NEW = ("to", "new", "intent", "target", "mapped", "new_label", "maps_to")

Entry = tuple[Any, Any, Any]  # mapper, old label, new label


@dataclass(frozen=True)
class LabelMap:
    name: str = "--label-map"
    renames: dict[tuple[str, str], str] = field(default_factory=dict)  # (mapper, old) keys: new

    def rename(self, text: str, mapper: str | None) -> str:
        if not self.renames:
            return text
        everywhere = self.renames.get((_EVERY, label_key(text)), text)
        return self.renames.get((column_key(mapper), label_key(text)), everywhere)

    def check(self, seen: Mapping[str | None, Sequence[str]]) -> None:
        """Refuse names that the tables lack: a slip would leave a label as it was."""
        if not self.renames:
            return
        known = {column_key(mapper): set(map(label_key, texts)) for mapper, texts in seen.items()}
        known[_EVERY] = set().union(*known.values())
        if mappers := sorted({mapper for mapper, _ in self.renames} - set(known)):
            raise InputError(
                f"{self.name} names the mappers {listing(mappers)}, but the tables have "
                f"{listing(filter(None, seen))}. Correct the map."
            )
        labels = sorted({old for mapper, old in self.renames if old not in known[mapper]})
        if labels and RARE not in known[_EVERY]:  # else they may be among those pooled
            raise InputError(
                f"{self.name} renames {listing(labels)}, which the tables do not have; their "
                f"labels are {listing(sorted(known[_EVERY] - {''}), 30)}. Correct or "
                "remove those entries."
            )


def read_label_map(source: Any, encoding: str) -> LabelMap:
    if source is None:
        return LabelMap()
    name, stated = read_stated(source, "--label-map", encoding)
    entries = _table_entries(source, encoding) if stated is None else []
    for outer, value in (stated or {}).items():
        mapper, pairs = (outer, value) if isinstance(value, Mapping) else (_EVERY, {outer: value})
        entries += [(mapper, old, new) for old, new in pairs.items()]
    renames: dict[tuple[str, str], str] = {}
    for mapper, old, new in entries:
        key = (column_key(mapper).removeprefix("mapper_"), label_key(old))
        if label_key(renames.setdefault(key, tidy(new))) != label_key(new):
            raise InputError(
                f"{name} renames {quoted(old)} to both {quoted(renames[key])} and {quoted(new)}. "
                "Keep one."
            )
    return LabelMap(name, renames)


def _table_entries(source: Any, encoding: str) -> list[Entry]:
    table = read_side_table(source, "--label-map", encoding, (*_OLD, *_NEW, "mapper"))
    mappers = table.pop("mapper") or [_EVERY] * table.size
    old, new = table.pop(*_OLD), table.pop(*_NEW)
    if old is None and new is None:  # a first row of labels cannot be told from a header
        raise InputError(
            f"{table.name} starts with {listing(table.columns)}. Give it the header `from,to`, "
            "or `mapper,from,to` to rename one mapper's labels."
        )
    rest = list(table.columns.values())
    if len(rest) == 1:
        old, new = old or rest[0], new or rest[0]
    if old is None or new is None:
        raise InputError(f"{table.name} needs two columns of labels. Name them `from` and `to`.")
    return list(zip(mappers, old, new, strict=True))
