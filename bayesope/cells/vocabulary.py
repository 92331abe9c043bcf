"""Put all tables' labels in one vocabulary, choose the intents among them, and say what was done.

Labels are renamed by the label map and given one spelling. Each is then an intent, a further
output, or pooled.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np

from bayesope.cells.facts import Facts, PooledLabels
from bayesope.cells.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN
from bayesope.cells.sums import NEVER_RUN, RARE, TableSums, stacked, text_codes
from bayesope.columns.read_options import ReadOptions
from bayesope.limits import MAX_INTENTS, check_limit, too_many_labels
from bayesope.problems import Finding, InputError
from bayesope.tables.names import column_key, label_key, listing, quoted, tidy
from bayesope.tables.sources import read_side_table, read_stated

OTHER = "other"
ONLY_INTENT = "all"

_EVERY = ""  # in place of a mapper: every column
_OLD = ("from", "old", "label", "raw", "source", "original", "old_label", "raw_label")
_NEW = ("to", "new", "intent", "target", "mapped", "new_label", "maps_to")

# A label is rare if no mapper uses it a twentieth as often as that mapper's typical label.
_RARE = 0.05
_ONE_OFF_ROWS = 2
_MOST_EXTRA_LABELS = 2 * MAX_INTENTS
_ENOUGH_ROWS = 20  # below it, chance explains a mapper that looks constant or lacks a label
_MOST_LISTED = 50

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


class Labelling(NamedTuple):
    """The names of `CellStatistics`, and the entries of all tables in their terms."""

    intents: tuple[str, ...]
    mappers: tuple[str, ...]
    labels: tuple[str, ...]
    codes: np.ndarray  # (entry, mapper + 1) index into `labels`; the audit is the last column
    facts: Facts = Facts()
    findings: tuple[Finding, ...] = ()


def label_entries(tables: list[TableSums], options: ReadOptions, label_map: LabelMap) -> Labelling:
    if not any(table.texts for table in tables):
        codes = np.full((sum(map(len, tables)), 1), NOT_AUDITED)
        return Labelling((ONLY_INTENT,), (), (ONLY_INTENT,), codes)
    stated = _stated_intents(options.intents)
    vocabulary = _build_vocabulary(tables, stated, label_map, options.not_run)
    taxonomy = _choose_taxonomy(vocabulary, stated)
    extra = {
        mapper: words
        for mapper, uses in zip(vocabulary.mappers, vocabulary.uses, strict=False)
        if (words := _commonest(vocabulary, uses * taxonomy.is_extra))
    }
    merged = dict(list(vocabulary.merged.items())[:_MOST_LISTED])
    return Labelling(
        intents=taxonomy.labels[: int(taxonomy.is_intent.sum())],
        mappers=vocabulary.mappers,
        labels=taxonomy.labels,
        codes=taxonomy.label_of_word[vocabulary.codes],
        facts=Facts(_pooled(vocabulary, taxonomy), extra, merged),
        findings=tuple(_label_findings(vocabulary, taxonomy, bool(stated))),
    )


@dataclass(frozen=True)
class Vocabulary:
    """The entries of all tables, stacked. The audit is a last column after the mappers."""

    mappers: tuple[str, ...]
    words: tuple[str, ...]  # sorted, so ABSTAINED is word 0
    codes: np.ndarray  # (entry, mapper + 1) index into `words`, or NOT_RUN
    rows: np.ndarray  # (entry,)
    uses: np.ndarray  # (mapper + 1, word) rows; abstentions are not counted
    merged: dict[str, list[str]]  # a word's other spellings
    rival_spellings: dict[str, str]  # those common enough to be labels of their own: the word


def _build_vocabulary(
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
    return Vocabulary(mappers, words, codes, rows, uses, merged, rivals)


def _stated_intents(given: Sequence[object] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    intents = [tidy(name) for name in given]
    if len(set(intents)) < max(len(intents), 2) or ABSTAINED in intents:
        raise InputError(
            f"--intents lists {listing(intents)}. Give two or more labels, each once, none empty."
        )
    return tuple(sorted(intents))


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


@dataclass(frozen=True)
class Taxonomy:
    """Sets of the vocabulary's words, as masks."""

    is_intent: np.ndarray
    is_extra: np.ndarray  # kept as an output of its own, such as a coarse mapper's label
    is_pooled: np.ndarray
    labels: tuple[str, ...]
    label_of_word: np.ndarray  # index into `labels`; one more entry, so that NOT_RUN stays so


def _choose_taxonomy(vocabulary: Vocabulary, stated: Sequence[str]) -> Taxonomy:
    words = np.array(vocabulary.words, dtype=object)
    _refuse_ids(vocabulary)
    commonness = _commonness(vocabulary.uses)
    is_other = np.array([label_key(word) in (OTHER, RARE) for word in words])
    if stated:
        is_intent = np.array([word in stated for word in words])
        _check_stated(vocabulary, is_intent)
    else:
        is_intent = _shared_labels(vocabulary, commonness, is_other) & (words != RARE)
        _check_found(vocabulary, is_intent)
    check_limit(int(is_intent.sum()), MAX_INTENTS, "intents", "Merge some with --label-map.")
    left = ~is_intent & (vocabulary.uses.sum(axis=0) > 0)
    is_extra = left & ~is_other & (commonness >= _RARE) & (vocabulary.uses.max(axis=0) > 1)
    remedy = "Rename them to intents or to `other` with --label-map."
    check_limit(int(is_extra.sum()), _MOST_EXTRA_LABELS, "labels besides the intents", remedy)
    is_pooled = left & ~is_extra
    pool = RARE if (is_other & is_intent).any() else OTHER
    abstained = [ABSTAINED] if (vocabulary.codes == 0).any() else []
    further = sorted([*words[is_extra], *abstained, *([pool] if is_pooled.any() else [])])
    labels = (*words[is_intent], *further)
    place = {label: number for number, label in enumerate(labels)}
    label_of_word = [place.get(word, NOT_RUN) for word in np.where(is_pooled, pool, words)]
    return Taxonomy(is_intent, is_extra, is_pooled, labels, np.array([*label_of_word, NOT_RUN]))


def _commonness(uses: np.ndarray) -> np.ndarray:
    """(word,) the most that any column uses it, against the uses of its typical row's label."""
    typical = (uses**2).sum(axis=1) / np.maximum(uses.sum(axis=1), 1)
    return (uses / np.maximum(typical, 1)[:, None]).max(axis=0)


def _refuse_ids(vocabulary: Vocabulary) -> None:
    users = (vocabulary.uses > 0).sum(axis=0)
    for name, uses in zip((*vocabulary.mappers, "intent"), vocabulary.uses, strict=True):
        beyond_limit = np.sort(uses)[:-MAX_INTENTS].sum()
        own_one_offs = uses[(uses == 1) & (users == 1)].sum()
        if beyond_limit > 0.25 * uses.sum() or own_one_offs > max(50, 0.5 * uses.sum()):
            raise too_many_labels(name if name == "intent" else f"mapper_{name}", "the tables")


def _shared_labels(
    vocabulary: Vocabulary, commonness: np.ndarray, is_other: np.ndarray
) -> np.ndarray:
    """Labels that two columns use and mean alike, at the finest level, and all audited ones."""
    uses = vocabulary.uses
    audited = uses[-1] > 0
    if len(vocabulary.mappers) < 2:
        return audited | ((commonness >= _RARE) & ~is_other & (uses.max(axis=0) > _ONE_OFF_ROWS))
    agreed_rows, agreed, chance, possible = _agreement(vocabulary)
    one_off = (commonness < _RARE) & (agreed_rows <= _ONE_OFF_ROWS)
    by_chance = agreed - chance < 0.03 * possible
    # `other` is a class of its own where the mappers agree on which rows belong to it.
    catch_all = is_other & (agreed - chance <= 0.2 * (possible - chance))
    junk = one_off | (by_chance & (commonness < 2 * _RARE)) | catch_all
    shared = ((uses > 0).sum(axis=0) >= 2) & ~junk
    return audited | (shared & ~_coarse((uses > 0) & shared))


def _agreement(vocabulary: Vocabulary) -> tuple[np.ndarray, ...]:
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


def _coarse(used: np.ndarray) -> np.ndarray:
    """Labels that the finest column lacks, and whose users have fewer labels than it has."""
    finest = used[used.sum(axis=1).argmax()]
    coarse = np.zeros_like(finest)
    for word in np.flatnonzero(used.any(axis=0) & ~finest):
        theirs = used[used[:, word]].any(axis=0)
        coarse[word] = (finest & ~theirs).sum() >= 2 and theirs.sum() < finest.sum()
    return coarse


def _words(vocabulary: Vocabulary, mask: np.ndarray) -> list[str]:
    return [vocabulary.words[word] for word in np.flatnonzero(mask)]


def _check_stated(vocabulary: Vocabulary, is_intent: np.ndarray) -> None:
    used = vocabulary.uses.sum(axis=0) > 0
    if unused := _words(vocabulary, is_intent & ~used):
        raise InputError(
            f"--intents lists {listing(unused)}, which no mapper or audit gives; the tables have "
            f"{listing(_words(vocabulary, used), 30)}. Correct the list, or use --label-map."
        )
    if unlisted := _words(vocabulary, ~is_intent & (vocabulary.uses[-1] > 0)):
        raise InputError(
            f"The intent column holds {listing(unlisted)}, which --intents does not list. "
            "Add them there, or rename them with --label-map."
        )


def _check_found(vocabulary: Vocabulary, is_intent: np.ndarray) -> None:
    used = vocabulary.uses > 0
    unmapped = _words(vocabulary, used[-1] & ~used[:-1].any(axis=0))
    if vocabulary.mappers and unmapped:
        raise InputError(
            f"The intent column holds {listing(unmapped)}, which no mapper ever gives. Rename a "
            "slip with --label-map, or list every intent in --intents if the mappers lack one."
        )
    if is_intent.sum() < 2:
        gives = "; ".join(
            f"{name!r} gives {listing(_words(vocabulary, mask), 6)}"
            for name, mask in zip((*vocabulary.mappers, "intent"), used, strict=True)
            if mask.any() or name != "intent"
        )
        raise InputError(
            "Fewer than two intents were found, an intent being a label that two mappers share or "
            f"an audit gives ({gives or 'no row has a label'}). Match the mappers' labels with "
            "--label-map, or list the intents in --intents."
        )


def _label_findings(vocabulary: Vocabulary, taxonomy: Taxonomy, stated: bool) -> Iterator[Finding]:
    columns = zip(vocabulary.mappers, vocabulary.codes.T, strict=False)
    given = {mapper: np.unique(codes[codes != NOT_RUN]) for mapper, codes in columns}
    constant = [mapper for mapper in given if len(given[mapper]) <= 1]
    for mapper in constant:
        word = vocabulary.words[given[mapper].max(initial=0)]
        yield Finding(
            "mapper_constant",
            f"Mapper {quoted(mapper)} gives {quoted(word) if word else 'no label'} on every row, "
            "so it tells nothing. Check its column, or leave it out with --mappers.",
            details={"mappers": [mapper]},
        )
    yield from _identical(vocabulary, constant)
    if not stated:
        yield from _own_labels(vocabulary, taxonomy, constant)
    if not stated and (rivals := vocabulary.rival_spellings):
        yield Finding(
            "labels_merged",
            f"The labels {listing(rivals)} were taken for {listing(rivals.values())}, from which "
            "they differ only in case. If they are intents of their own, list all in --intents.",
            details={"labels": rivals},
        )
    yield from _lone_intents(vocabulary, taxonomy)
    if pooled := _pooled(vocabulary, taxonomy):
        yield Finding(
            "labels_pooled",
            f"Labels that are not intents were pooled as one output, {pooled.share:.2%} of the "
            f"mappers' answers: {listing(pooled.labels, 8)}. If one is an intent or a slip for "
            "one, say so with --intents or --label-map.",
            details=asdict(pooled),
        )


def _commonest(vocabulary: Vocabulary, uses: np.ndarray) -> list[str]:
    order = np.argsort(-uses, kind="stable")[:_MOST_LISTED]
    return [vocabulary.words[word] for word in order if uses[word] > 0]


def _pooled(vocabulary: Vocabulary, taxonomy: Taxonomy) -> PooledLabels | None:
    uses = vocabulary.uses[:-1].sum(axis=0)
    pooled = uses * taxonomy.is_pooled
    if not pooled.any():
        return None
    share = float(pooled.sum() / uses.sum())
    return PooledLabels(_commonest(vocabulary, pooled), int(taxonomy.is_pooled.sum()), share)


def _identical(vocabulary: Vocabulary, constant: list[str]) -> Iterator[Finding]:
    columns = zip(vocabulary.mappers, vocabulary.codes.T, strict=False)
    for (one, a), (other, b) in combinations(columns, 2):
        both = (a != NOT_RUN) & (b != NOT_RUN)
        if one not in constant and vocabulary.rows @ both >= _ENOUGH_ROWS and (a == b)[both].all():
            yield Finding(
                "mappers_identical",
                f"Mappers {quoted(one)} and {quoted(other)} are identical on every row. Unless "
                "both are always right, one opinion is counted twice and its errors go unseen. "
                "Leave one out with --mappers.",
                details={"mappers": [one, other]},
            )


def _own_labels(vocabulary: Vocabulary, taxonomy: Taxonomy, skip: list[str]) -> Iterator[Finding]:
    mappers = vocabulary.uses[:-1]
    rates = mappers / np.maximum(mappers.sum(axis=1, keepdims=True), 1)
    for mapper, uses in zip(vocabulary.mappers, mappers, strict=True):
        expected = rates.max(axis=0) * uses.sum() * taxonomy.is_intent
        lacking = _commonest(vocabulary, expected * (uses == 0) * (expected >= _ENOUGH_ROWS))
        own = _commonest(vocabulary, uses * taxonomy.is_extra)
        if mapper in skip or not (own or lacking):
            continue
        said = [f"gives {listing(own, 8)}, which are not taken as intents"] if own else []
        said += [f"never gives {listing(lacking, 8)}"] if lacking else []
        yield Finding(
            "mapper_labels",
            f"Mapper {quoted(mapper)} {' and '.join(said)}. What its labels say of the intent is "
            "learned from the other mappers, which suits a coarser mapper. Confirm that with "
            "--intents, or rename its labels with --label-map.",
            details={"mappers": [mapper], "own_labels": own, "never_gives": lacking},
        )


def _lone_intents(vocabulary: Vocabulary, taxonomy: Taxonomy) -> Iterator[Finding]:
    lone = taxonomy.is_intent & ((vocabulary.uses > 0).sum(axis=0) == 1)
    for mapper, uses in zip(vocabulary.mappers, vocabulary.uses, strict=False):
        if words := _commonest(vocabulary, uses * lone):
            yield Finding(
                "mapper_labels",
                f"Only mapper {quoted(mapper)} gives {listing(words, 8)}, so nothing checks its "
                "errors on them. Audit some rows, or add a mapper with those labels.",
                details={"mappers": [mapper], "own_labels": words, "never_gives": []},
            )
