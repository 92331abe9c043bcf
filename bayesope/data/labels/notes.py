"""What the user should know about the labels: facts, and caveats that name the mappers."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from bayesope.data.cells import NOT_RUN
from bayesope.data.labels.taxonomy import Taxonomy
from bayesope.data.labels.vocabulary import Vocabulary
from bayesope.data.names import listing, quoted
from bayesope.problems import Caveat

_ENOUGH_ROWS = 20  # below it, chance explains a mapper that looks constant or lacks a label
_MOST_LISTED = 50


def label_facts(vocabulary: Vocabulary, taxonomy: Taxonomy) -> dict[str, Any]:
    facts = {
        "pooled_labels": _pooled(vocabulary, taxonomy),
        "extra_labels": {
            mapper: words
            for mapper, uses in zip(vocabulary.mappers, vocabulary.uses, strict=False)
            if (words := _commonest(vocabulary, uses * taxonomy.is_extra))
        },
        "merged_spellings": dict(list(vocabulary.merged.items())[:_MOST_LISTED]),
    }
    return {name: fact for name, fact in facts.items() if fact}


def label_caveats(vocabulary: Vocabulary, taxonomy: Taxonomy, stated: bool) -> Iterator[Caveat]:
    constant = _constant(vocabulary)
    for mapper, word in constant.items():
        yield Caveat(
            "mapper_constant",
            f"Mapper {quoted(mapper)} gives {quoted(word) if word else 'no label'} on every row, "
            "so it tells nothing. Check its column, or leave it out with --mappers.",
            details={"mappers": [mapper]},
        )
    yield from _identical(vocabulary, set(constant))
    if not stated:
        yield from _own_labels(vocabulary, taxonomy, set(constant))
    if not stated and (rivals := vocabulary.rival_spellings):
        yield Caveat(
            "labels_merged",
            f"The labels {listing(rivals)} were taken for {listing(rivals.values())}, from which "
            "they differ only in case. If they are intents of their own, list all in --intents.",
            details={"labels": rivals},
        )
    yield from _lone_intents(vocabulary, taxonomy)
    if pooled := _pooled(vocabulary, taxonomy):
        yield Caveat(
            "labels_pooled",
            f"Labels that are not intents were pooled as one output, {pooled['share']:.2%} of the "
            f"mappers' answers: {listing(pooled['labels'], 8)}. If one is an intent or a slip for "
            "one, say so with --intents or --label-map.",
            details=pooled,
        )


def _commonest(vocabulary: Vocabulary, uses: np.ndarray) -> list[str]:
    order = np.argsort(-uses, kind="stable")[:_MOST_LISTED]
    return [vocabulary.words[word] for word in order if uses[word] > 0]


def _pooled(vocabulary: Vocabulary, taxonomy: Taxonomy) -> dict[str, Any]:
    uses = vocabulary.uses[:-1].sum(axis=0)
    pooled = uses * taxonomy.is_pooled
    if not pooled.any():
        return {}
    return {
        "labels": _commonest(vocabulary, pooled),
        "distinct": int(taxonomy.is_pooled.sum()),
        "share": float(pooled.sum() / uses.sum()),
    }


def _constant(vocabulary: Vocabulary) -> dict[str, str]:
    found = {}
    for mapper, codes in zip(vocabulary.mappers, vocabulary.codes.T, strict=False):
        given = np.unique(codes[codes != NOT_RUN])
        if len(given) <= 1:
            found[mapper] = vocabulary.words[given.max(initial=0)]
    return found


def _identical(vocabulary: Vocabulary, constant: set[str]) -> Iterator[Caveat]:
    columns = zip(vocabulary.mappers, vocabulary.codes.T, strict=False)
    for (one, a), (other, b) in combinations(columns, 2):
        both = (a != NOT_RUN) & (b != NOT_RUN)
        if one not in constant and vocabulary.rows @ both >= _ENOUGH_ROWS and (a == b)[both].all():
            yield Caveat(
                "mappers_identical",
                f"Mappers {quoted(one)} and {quoted(other)} are identical on every row. Unless "
                "both are always right, one opinion is counted twice and its errors go unseen. "
                "Leave one out with --mappers.",
                details={"mappers": [one, other]},
            )


def _own_labels(vocabulary: Vocabulary, taxonomy: Taxonomy, constant: set[str]) -> Iterator[Caveat]:
    mappers = vocabulary.uses[:-1]
    rates = mappers / np.maximum(mappers.sum(axis=1, keepdims=True), 1)
    for mapper, uses in zip(vocabulary.mappers, mappers, strict=True):
        expected = rates.max(axis=0) * uses.sum() * taxonomy.is_intent
        lacking = _commonest(vocabulary, expected * (uses == 0) * (expected >= _ENOUGH_ROWS))
        own = _commonest(vocabulary, uses * taxonomy.is_extra)
        if mapper in constant or not (own or lacking):
            continue
        said = [f"gives {listing(own, 8)}, which are not taken as intents"] if own else []
        said += [f"never gives {listing(lacking, 8)}"] if lacking else []
        yield Caveat(
            "mapper_labels",
            f"Mapper {quoted(mapper)} {' and '.join(said)}. What its labels say of the intent is "
            "learned from the other mappers, which suits a coarser mapper. Confirm that with "
            "--intents, or rename its labels with --label-map.",
            details={"mappers": [mapper], "own_labels": own, "never_gives": lacking},
        )


def _lone_intents(vocabulary: Vocabulary, taxonomy: Taxonomy) -> Iterator[Caveat]:
    lone = taxonomy.is_intent & ((vocabulary.uses > 0).sum(axis=0) == 1)
    for mapper, uses in zip(vocabulary.mappers, vocabulary.uses, strict=False):
        if words := _commonest(vocabulary, uses * lone):
            yield Caveat(
                "mapper_labels",
                f"Only mapper {quoted(mapper)} gives {listing(words, 8)}, so nothing checks its "
                "errors on them. Audit some rows, or add a mapper with those labels.",
                details={"mappers": [mapper], "own_labels": words, "never_gives": []},
            )
