"""Choose the intents among the labels, and say what was done with the others.

A label is an intent, a further output, or pooled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayesope.cells.input_summary import Facts, PooledLabels
from bayesope.cells.odd_labels import gap_like_intents, multiple_tags, without_gaps, without_strange
from bayesope.cells.sums import RARE, TableSums
from bayesope.cells.vocabulary import OTHER, LabelMap, Vocabulary, agreement, build_vocabulary
from bayesope.limits import MAX_INTENTS, check_limit, too_many_labels
from bayesope.names import label_key, listing, quoted, tidy
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN

ONLY_INTENT = "all"

# A label is rare if no mapper uses it a twentieth as often as that mapper's typical label.
_RARE = 0.05
_ONE_OFF_ROWS = 2
_MOST_EXTRA_LABELS = 2 * MAX_INTENTS
_ENOUGH_ROWS = 20  # below it, chance explains a mapper that looks constant or lacks a label
_MOST_LISTED = 50


class Labelling(NamedTuple):
    """The names of `CellStatistics`, and the entries of all tables in their terms."""

    intents: tuple[str, ...]
    mappers: tuple[str, ...]
    labels: tuple[str, ...]
    codes: np.ndarray  # (entry, mapper + 1) index into `labels`; the audit is the last column
    facts: Facts = Facts()
    findings: tuple[Finding, ...] = ()
    strange: np.ndarray | None = None  # (entry,) labelled NO_INTENT, and so not audited in `codes`


def label_entries(tables: list[TableSums], options: ReadOptions, label_map: LabelMap) -> Labelling:
    if not any(table.texts for table in tables):
        codes = np.full((sum(map(len, tables)), 1), NOT_AUDITED)
        return Labelling((ONLY_INTENT,), (), (ONLY_INTENT,), codes)
    stated = _stated_intents(options.intents)
    vocabulary = build_vocabulary(tables, stated, label_map, options.not_run)
    vocabulary, strange = without_strange(vocabulary, stated)
    frequent = (_commonness(vocabulary.uses) >= 2 * _RARE) & ~_is_other(vocabulary)
    vocabulary, of_gaps = without_gaps(vocabulary, stated, frequent)
    vocabulary = _without_mute_mappers(vocabulary)
    is_multiple, of_tags = multiple_tags(vocabulary, stated)
    taxonomy = _choose_taxonomy(vocabulary, stated, is_multiple)
    if not options.to_audit:
        _check_measured(vocabulary, taxonomy)
    of_gaps += gap_like_intents(vocabulary, taxonomy.is_intent, stated)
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
        findings=(*of_gaps, *of_tags, *_label_findings(vocabulary, taxonomy, bool(stated))),
        strange=strange,
    )


def _without_mute_mappers(vocabulary: Vocabulary) -> Vocabulary:
    """A mapper that gives only gaps in a table, where another answers, was not run on it."""
    codes = vocabulary.codes.copy()
    answering = (codes[:, :-1] > 0).any(axis=0)
    for own in np.split(codes[:, :-1], np.bincount(vocabulary.table).cumsum()[:-1]):
        answers = (own > 0).any(axis=0)
        own[:, ~answers & answering & answers.any()] = NOT_RUN
    return replace(vocabulary, codes=codes)


def _stated_intents(given: Sequence[object] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    intents = [tidy(name) for name in given]
    if len(set(intents)) < max(len(intents), 2) or ABSTAINED in intents:
        raise InputError(
            f"--intents lists {listing(intents)}. Give two or more labels, each once, none empty."
        )
    return tuple(sorted(intents))


@dataclass(frozen=True)
class Taxonomy:
    """Sets of the vocabulary's words, as masks."""

    is_intent: np.ndarray
    is_extra: np.ndarray  # kept as an output of its own, such as a coarse mapper's label
    is_pooled: np.ndarray
    labels: tuple[str, ...]
    label_of_word: np.ndarray  # index into `labels`; one more entry, so that NOT_RUN stays so


def _choose_taxonomy(
    vocabulary: Vocabulary, stated: Sequence[str], is_multiple: np.ndarray
) -> Taxonomy:
    words = np.array(vocabulary.words, dtype=object)
    _refuse_ids(vocabulary)
    commonness = _commonness(vocabulary.uses)
    is_other = _is_other(vocabulary)
    if stated:
        is_intent = np.array([word in stated for word in words])
        _check_stated(vocabulary, is_intent)
    else:
        is_intent = _shared_labels(vocabulary, commonness, is_other) & (words != RARE)
        is_intent &= ~is_multiple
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


def _is_other(vocabulary: Vocabulary) -> np.ndarray:
    return np.array([label_key(word) in (OTHER, RARE) for word in vocabulary.words])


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
    agreed_rows, agreed, chance, possible = agreement(vocabulary)
    one_off = (commonness < _RARE) & (agreed_rows <= _ONE_OFF_ROWS)
    by_chance = agreed - chance < 0.03 * possible
    # `other` is a class of its own where the mappers agree on which rows belong to it.
    catch_all = is_other & (agreed - chance <= 0.2 * (possible - chance))
    junk = one_off | (by_chance & (commonness < 2 * _RARE)) | catch_all
    shared = ((uses > 0).sum(axis=0) >= 2) & ~junk
    return audited | (shared & ~_coarse((uses > 0) & shared))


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


def _check_measured(vocabulary: Vocabulary, taxonomy: Taxonomy) -> None:
    """Labels measure a lone mapper's errors only on rows that it answered."""
    given, audited = vocabulary.codes[:, 0], vocabulary.codes[:, -1] != NOT_RUN
    names = np.append(taxonomy.is_intent, False)[given]
    if len(vocabulary.mappers) == 1 and (names & ~audited).any() and not (names & audited).any():
        raise InputError(
            f"There is only one mapper, {listing(vocabulary.mappers)}, and it names no intent on "
            "any labelled row, so nothing measures its errors. Run it on those rows again, or "
            "label rows that it answered."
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
    if len(vocabulary.mappers) > 1:  # for a single one, `audit_needed` counts the labels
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
