"""Put all tables' labels in one vocabulary: renamed by the label map, and with one spelling."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations
from typing import Any

import numpy as np

from bayesope.cells.sums import NEVER_RUN, RARE, TableSums, stacked, text_codes
from bayesope.names import column_key, label_key, listing, quoted, tidy
from bayesope.problems import InputError
from bayesope.statistics import ABSTAINED, NOT_RUN
from bayesope.tables.sources import read_side_table, read_stated

_EVERY = ""  # in place of a mapper: every column
_OLD = ("from", "old", "label", "raw", "source", "original", "old_label", "raw_label")
_NEW = ("to", "new", "intent", "target", "mapped", "new_label", "maps_to")

Entry = tuple[Any, Any, Any]  # mapper, old label, new label
OTHER = "other"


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


@dataclass(frozen=True)
class Vocabulary:
    """The entries of all tables, stacked. The audit is a last column after the mappers."""

    mappers: tuple[str, ...]
    words: tuple[str, ...]  # sorted, so ABSTAINED is word 0
    codes: np.ndarray  # (entry, mapper + 1) index into `words`, or NOT_RUN
    rows: np.ndarray  # (entry,)
    table: np.ndarray  # (entry,) its number
    uses: np.ndarray  # (mapper + 1, word) rows; abstentions are not counted
    merged: dict[str, list[str]]  # a word's other spellings
    rival_spellings: dict[str, str]  # those common enough to be labels of their own: the word


def build_vocabulary(
    tables: Sequence[TableSums], intents: Sequence[str], label_map: LabelMap, not_run: str
) -> Vocabulary:
    names = {column_key(name): name for table in reversed(tables) for name in table.labels}
    mappers = tuple(sorted(names.values()))
    rows = np.concatenate([table.sums.rows for table in tables])
    columns = {mapper: text_codes(stacked(tables, mapper)) for mapper in (*mappers, None)}
    label_map.check({mapper: texts for mapper, (texts, _) in columns.items()})
    renamed = [
        ([_rename(text, mapper, label_map, not_run) for text in texts], places)
        for mapper, (texts, places) in columns.items()
    ]
    counted = [list(zip(t, np.bincount(at, rows).tolist(), strict=True)) for t, at in renamed]
    written: Counter[str] = Counter()
    for text, count in chain(*counted):
        written[text] += count
    written.pop(NEVER_RUN, None)
    spelling = _spellings(written, intents)
    seen = [text for texts, _ in columns.values() for text in texts]
    _check_new_names(label_map, intents, seen, not_run)
    words = tuple(sorted({ABSTAINED, *spelling.values(), *intents}))
    place = {word: number for number, word in enumerate(words)}
    code = {text: place[word] for text, word in spelling.items()} | {NEVER_RUN: NOT_RUN}
    coded = [np.array([code[text] for text in texts], np.int32)[at] for texts, at in renamed]
    codes = np.column_stack(coded)
    uses = np.array([np.bincount(c, rows * (c > 0), len(words)) for c in codes.clip(0).T])
    merged: dict[str, list[str]] = {}
    for text, word in sorted(spelling.items()):
        if text != word:
            merged.setdefault(word, []).append(text)
    rivals = _rival_spellings(list(map(dict, counted)), spelling)
    table = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    return Vocabulary(mappers, words, codes, rows, table, uses, merged, rivals)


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


def _rival_spellings(uses: list[dict[str, float]], spelling: dict[str, str]) -> dict[str, str]:
    """Spellings that two columns each use beside the usual one, a fifth as often or more."""
    users: Counter[str] = Counter()
    for column in uses:
        for text, count in column.items():
            word = spelling.get(text, text)
            users[text] += word != text and count >= 20 and 0 < column.get(word, 0) <= 5 * count
    return {text: spelling[text] for text in sorted(users) if users[text] >= 2}


def _check_new_names(
    label_map: LabelMap, intents: Sequence[str], seen: Sequence[str], not_run: str
) -> None:
    if not intents or not label_map.renames:
        return
    known = set(map(label_key, [*intents, *seen, OTHER, ABSTAINED, not_run]))
    if unknown := sorted(n for n in set(label_map.renames.values()) if label_key(n) not in known):
        raise InputError(
            f"{label_map.name} renames labels to {listing(unknown)}, which no table has and "
            f"--intents does not list ({listing(intents)}). Correct the map or add them there."
        )


def agreement(vocabulary: Vocabulary) -> tuple[np.ndarray, ...]:
    """By word: rows on which some two columns give it; and, summed over pairs of columns, the
    agreements seen, expected by chance, and possible."""
    codes, rows, uses = vocabulary.codes, vocabulary.rows, vocabulary.uses
    size = len(vocabulary.words)
    ran = codes != NOT_RUN
    rates = uses / np.maximum(rows @ ran, 1)[:, None]
    agreed, chance, possible = np.zeros((3, size))
    agreed_word = np.zeros(len(rows), dtype=int)
    for a, b in combinations(range(codes.shape[1]), 2):
        same = (codes[:, a] == codes[:, b]) & (codes[:, a] > 0)
        both = rows @ (ran[:, a] & ran[:, b])
        agreed += np.bincount(codes[same, a], rows[same], size)
        chance += both * rates[a] * rates[b]
        possible += both * np.minimum(rates[a], rates[b])
        agreed_word[same] = np.maximum(agreed_word[same], codes[same, a])
    return np.bincount(agreed_word, rows, size), agreed, chance, possible
