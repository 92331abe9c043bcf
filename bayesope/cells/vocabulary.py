"""Put all tables' labels in one vocabulary: renamed by the label map, each in one spelling."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesope.cells.statistics import ABSTAINED, NOT_RUN
from bayesope.cells.sums import NEVER_RUN, RARE, TableSums, text_codes
from bayesope.problems import InputError
from bayesope.tables.names import column_key, label_key, listing, quoted, tidy
from bayesope.tables.sources import read_side_table, read_stated

_EVERY_COLUMN = ""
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
        everywhere = self.renames.get((_EVERY_COLUMN, label_key(text)), text)
        return self.renames.get((column_key(mapper), label_key(text)), everywhere)

    def check(self, seen: Mapping[str | None, Sequence[str]]) -> None:
        """Refuse names that the tables lack: a slip would leave a label as it was."""
        if not self.renames:
            return
        known = {column_key(mapper): set(map(label_key, texts)) for mapper, texts in seen.items()}
        known[_EVERY_COLUMN] = set().union(*known.values())
        if mappers := sorted({mapper for mapper, _ in self.renames} - set(known)):
            raise InputError(
                f"{self.name} names the mappers {listing(mappers)}, but the tables have "
                f"{listing(filter(None, seen))}. Correct the map."
            )
        labels = sorted({old for mapper, old in self.renames if old not in known[mapper]})
        if labels and RARE not in known[_EVERY_COLUMN]:  # else they may be among those pooled
            raise InputError(
                f"{self.name} renames {listing(labels)}, which the tables do not have; their "
                f"labels are {listing(sorted(known[_EVERY_COLUMN] - {''}), 30)}. Correct or "
                "remove those entries."
            )


def read_label_map(source: Any, encoding: str) -> LabelMap:
    if source is None:
        return LabelMap()
    name, stated = read_stated(source, "--label-map", encoding)
    entries = _table_entries(source, encoding) if stated is None else _dictionary_entries(stated)
    renames: dict[tuple[str, str], str] = {}
    for mapper, old, new in entries:
        key = (column_key(mapper).removeprefix("mapper_"), label_key(old))
        if label_key(renames.setdefault(key, tidy(new))) != label_key(new):
            raise InputError(
                f"{name} renames {quoted(old)} to both {quoted(renames[key])} and {quoted(new)}. "
                "Keep one."
            )
    return LabelMap(name, renames)


def _dictionary_entries(stated: Mapping[Any, Any]) -> list[Entry]:
    entries: list[Entry] = []
    for key, value in stated.items():
        if isinstance(value, Mapping):
            entries += [(key, old, new) for old, new in value.items()]
        else:
            entries.append((_EVERY_COLUMN, key, value))
    return entries


def _table_entries(source: Any, encoding: str) -> list[Entry]:
    table = read_side_table(source, "--label-map", encoding, (*_OLD, *_NEW, "mapper"))
    mappers = table.pop("mapper") or [_EVERY_COLUMN] * table.size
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


OTHER = "other"


@dataclass(frozen=True)
class Vocabulary:
    """The groups of all tables, stacked. The audit is a last column after the mappers."""

    mappers: tuple[str, ...]
    words: tuple[str, ...]  # sorted, so ABSTAINED is word 0
    codes: np.ndarray  # (group, mapper + 1) index into `words`, or NOT_RUN
    rows: np.ndarray  # (group,)
    uses: np.ndarray  # (mapper + 1, word) rows; abstentions are not counted
    merged: dict[str, list[str]]  # a word's other spellings
    rival_spellings: dict[str, str]  # those common enough to be labels of their own: the word


def build_vocabulary(
    tables: Sequence[TableSums], intents: Sequence[str], label_map: LabelMap, not_run: str
) -> Vocabulary:
    names = {column_key(name): name for table in reversed(tables) for name in table.labels}
    mappers = tuple(sorted(names.values()))
    rows = np.concatenate([table.rows for table in tables])
    columns = [text_codes(_stacked(tables, mapper)) for mapper in (*mappers, None)]
    label_map.check({m: texts for m, (texts, _) in zip((*mappers, None), columns, strict=True)})
    renamed = [
        [_rename(text, mapper, label_map, not_run) for text in texts]
        for mapper, (texts, _) in zip((*mappers, None), columns, strict=True)
    ]
    written: Counter[str] = Counter()
    for texts, (_, places) in zip(renamed, columns, strict=True):
        for text, count in zip(texts, np.bincount(places, rows).tolist(), strict=True):
            written[text] += count
    written.pop(NEVER_RUN, None)
    spelling = _spellings(written, intents)
    _check_new_names(label_map, intents, [text for texts, _ in columns for text in texts], not_run)
    words = tuple(sorted({ABSTAINED, *spelling.values(), *intents}))
    place = {word: number for number, word in enumerate(words)}
    code = {text: place[word] for text, word in spelling.items()} | {NEVER_RUN: NOT_RUN}
    codes = np.column_stack(
        [
            np.array([code[text] for text in texts], dtype=np.int32)[places]
            for texts, (_, places) in zip(renamed, columns, strict=True)
        ]
    )
    uses = np.array([np.bincount(c, rows * (c > 0), len(words)) for c in codes.clip(0).T])
    merged: dict[str, list[str]] = {}
    for text, word in sorted(spelling.items()):
        if text != word:
            merged.setdefault(word, []).append(text)
    rivals = _rival_spellings(renamed, [places for _, places in columns], rows, spelling)
    return Vocabulary(mappers, words, codes, rows, uses, merged, rivals)


def stated_intents(given: Sequence[object] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    intents = [tidy(name) for name in given]
    if len(set(intents)) < max(len(intents), 2) or ABSTAINED in intents:
        raise InputError(
            f"--intents lists {listing(intents)}. Give two or more labels, each once, none empty."
        )
    return tuple(sorted(intents))


def _stacked(tables: Sequence[TableSums], mapper: str | None) -> np.ndarray:
    """A mapper's labels in every table; for None, the audited intents."""
    parts = []
    for table in tables:
        keyed = {column_key(name): labels for name, labels in table.labels.items()}
        labels = table.audited if mapper is None else keyed.get(column_key(mapper))
        absent = np.full(len(table.rows), NEVER_RUN, dtype=object)
        parts.append(absent if labels is None else labels)
    return np.concatenate(parts)


def _rename(text: str, mapper: str | None, label_map: LabelMap, not_run: str) -> str:
    text = label_map.rename(text, mapper)
    unseen = column_key(text) == column_key(not_run) and (bool(text) or not not_run)
    return NEVER_RUN if unseen or (mapper is None and text == ABSTAINED) else text


def _spellings(written: Counter[str], intents: Sequence[str]) -> dict[str, str]:
    """Labels that differ only in case take the spelling in `intents`, else the commonest."""
    usual: dict[str, str] = {}
    for text in [*intents, *sorted(written, key=lambda text: (-written[text], text))]:
        usual.setdefault(label_key(text), text)
    stated = set(intents)
    return {text: text if text in stated else usual[label_key(text)] for text in written}


def _rival_spellings(
    texts: Sequence[Sequence[str]],
    places: Sequence[np.ndarray],
    rows: np.ndarray,
    spelling: dict[str, str],
) -> dict[str, str]:
    """Spellings that two columns each use beside the usual one, a fifth as often or more."""
    users: Counter[str] = Counter()
    for column, place in zip(texts, places, strict=True):
        uses = dict(zip(column, np.bincount(place, rows).tolist(), strict=True))
        for text, count in uses.items():
            usual = uses.get(spelling.get(text, text), 0)
            users[text] += (
                spelling.get(text, text) != text and count >= max(20, usual / 5) and usual > 0
            )
    return {text: spelling[text] for text in sorted(users) if users[text] >= 2}


def _check_new_names(
    label_map: LabelMap, intents: Sequence[str], seen: Sequence[str], not_run: str
) -> None:
    if not intents or not label_map.renames:
        return
    known = set(map(label_key, [*intents, *seen, OTHER, ABSTAINED, not_run]))
    if unknown := sorted(
        {new for new in label_map.renames.values() if label_key(new) not in known}
    ):
        raise InputError(
            f"{label_map.name} renames labels to {listing(unknown)}, which no table has and "
            f"--intents does not list ({listing(intents)}). Correct the map or add them there."
        )
