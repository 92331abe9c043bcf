"""Labels that may be no label at all: gaps, "none of these", and several tags in one field."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesope.cells.vocabulary import Vocabulary
from bayesope.names import NULL_SPELLINGS, label_key, listing
from bayesope.problems import Finding
from bayesope.statistics import ABSTAINED, NO_INTENT, NOT_RUN

_NO_ANSWER = """error err failed timeout unknown unk undefined missing blank empty abstain abstained
unlabeled unlabelled nolabel noanswer notset notavailable notapplicable skip skipped nacharacter"""
_GAP_KEYS = {*NULL_SPELLINGS, *_NO_ANSWER.split()}
# Bare punctuation, codes such as -1 and -999, spreadsheets' errors and programs' error messages.
_GAP_FORMS = re.compile(r"""-+|[.?]|[\[\]{}'"]{2}|-(1|9+)|#[a-z/0]+[!?]|\w*(error|exception): .*""")
_PUNCTUATION = re.compile(r"[\W_]+")
_ENOUGH_USES = 50
# Agreement beyond chance on a label, as a share of that on the others.
_LIKE_AN_INTENT, _LIKE_CHANCE = 0.5, 0.15
_BETWEEN_TAGS = re.compile(r"[|;,+&/]|['\"] ['\"]")
_AROUND_TAGS = "[](){}'\" "


def without_strange(
    vocabulary: Vocabulary, stated: Sequence[str]
) -> tuple[Vocabulary, np.ndarray | None]:
    """Audits that say NO_INTENT become a mask of entries, unless the mappers have that class."""
    said = np.array([label_key(x) == NO_INTENT and x not in stated for x in vocabulary.words])
    users = (vocabulary.uses[:-1] >= _ENOUGH_USES).sum(axis=0)
    said &= users < min(len(vocabulary.mappers), 2)
    if not (strange := np.append(said, False)[vocabulary.codes[:, -1]]).any():
        return vocabulary, None
    codes, uses = vocabulary.codes.copy(), vocabulary.uses.copy()
    codes[strange, -1], uses[-1, said] = NOT_RUN, 0
    return replace(vocabulary, codes=codes, uses=uses), strange


def without_gaps(
    vocabulary: Vocabulary, stated: Sequence[str], frequent: np.ndarray
) -> tuple[Vocabulary, list[Finding]]:
    """A `frequent` label on which the columns agree only by chance becomes an empty field.

    So does a word such as NULL, if they agree on it far less than on any intent.
    """
    words, uses = np.array(vocabulary.words, dtype=object), vocabulary.uses
    free = ~np.isin(words, [*stated, ABSTAINED])
    spelt = free & [_is_gap_like(word) for word in words]
    common = (uses >= _ENOUGH_USES).sum(axis=0) >= 2
    likeness = _likeness(vocabulary, spelt)
    # Where an intent is absent, its label is all errors. So one table that shows it is enough.
    for own in vocabulary.table == np.unique(vocabulary.table)[:, None]:
        alone = replace(vocabulary, rows=vocabulary.rows * own)
        given = alone.codes[:, :-1].clip(0)
        used = np.bincount(given.ravel(), alone.rows.repeat(given.shape[1]), len(words))
        likeness = np.maximum(likeness, np.where(used >= _ENOUGH_USES, _likeness(alone, spelt), 0))
    others = likeness[common & ~spelt & (likeness >= _LIKE_CHANCE)]
    is_gap = spelt & (bool(stated) | (likeness < _LIKE_AN_INTENT * min([1, *others])))
    is_gap |= spelt & (likeness < _LIKE_CHANCE)
    unaudited = free & frequent & common & (uses[-1] == 0)
    is_gap |= unaudited & (likeness < _LIKE_CHANCE) & (others >= _LIKE_AN_INTENT).any()
    if not is_gap.any():
        return vocabulary, []
    codes = np.where(np.append(is_gap, False)[vocabulary.codes], 0, vocabulary.codes)
    codes[codes[:, -1] == 0, -1] = NOT_RUN
    merged = vocabulary.merged | {ABSTAINED: words[is_gap].tolist()}
    cleaned = replace(vocabulary, codes=codes, uses=uses * ~is_gap, merged=merged)
    if stated or not (doubtful := words[is_gap & (likeness >= _LIKE_CHANCE)].tolist()):
        return cleaned, []
    message = (
        f"The labels {listing(doubtful)} were read as empty fields, though the mappers often give "
        "them together. If one is a real intent, list all intents in --intents."
    )
    return cleaned, [Finding("label_like_gap", message, details={"labels": doubtful})]


def gap_like_intents(
    vocabulary: Vocabulary, is_intent: np.ndarray, stated: Sequence[str]
) -> list[Finding]:
    """Those that are spelt like a gap."""
    found = [x for x in np.array(vocabulary.words)[is_intent].tolist() if _is_gap_like(x)]
    if stated or not found:
        return []
    message = (
        f"The labels {listing(found)} count as intents, but may stand for no label. Say which by "
        "listing the real intents in --intents."
    )
    return [Finding("label_like_gap", message, details={"labels": found})]


def _is_gap_like(word: str) -> bool:
    key = label_key(word)
    return bool({key, _PUNCTUATION.sub("", key)} & _GAP_KEYS or _GAP_FORMS.fullmatch(key))


def _likeness(vocabulary: Vocabulary, suspect: np.ndarray) -> np.ndarray:
    """(word,) the less of the mappers' agreement with each other and with the audits.

    It is infinite where no second column could have agreed.
    """
    audit, likeness = len(vocabulary.mappers), np.full(len(suspect), np.inf)
    for pairs, users in (
        (list(combinations(range(audit), 2)), vocabulary.uses[:audit]),
        ([(mapper, audit) for mapper in range(audit)], vocabulary.uses[audit:]),
    ):
        if pairs:
            beyond, room = np.sum([_beyond_chance(vocabulary, *pair) for pair in pairs], axis=0)
            typical = max(beyond[~suspect].sum() / (room[~suspect].sum() + 1e-9), 0.1)
            share = np.where(users.any(axis=0), beyond / (room + 1e-9) / typical, np.inf)
            likeness = np.minimum(likeness, share)
    return likeness


def _beyond_chance(vocabulary: Vocabulary, first: int, second: int) -> np.ndarray:
    """(2, word): the two parts of Cohen's kappa for two columns, on the rows that both saw."""
    one, other = vocabulary.codes[:, [first, second]].T
    both = (one != NOT_RUN) & (other != NOT_RUN)
    one, other, rows, size = one[both], other[both], vocabulary.rows[both], len(vocabulary.words)
    uses = np.array([np.bincount(codes, rows, size) for codes in (one, other)])
    chance = uses.prod(axis=0) / max(rows.sum(), 1)
    parts = np.array([np.bincount(one, rows * (one == other), size), uses.mean(axis=0)]) - chance
    return parts * (np.arange(size) > 0)  # abstaining together is no agreement


def multiple_tags(
    vocabulary: Vocabulary, stated: Sequence[str]
) -> tuple[np.ndarray, list[Finding]]:
    """(word,) those that join two or more of the other labels, such as `billing|returns`."""
    tags = [
        {label_key(tag.strip(_AROUND_TAGS)) for tag in _BETWEEN_TAGS.split(word)}
        for word in vocabulary.words
    ]
    single = {tag for each in tags if len(each) == 1 for tag in each} - {""}
    is_multiple = np.array([len(each) > 1 and each <= single for each in tags])
    is_multiple &= ~np.isin(vocabulary.words, stated) & (vocabulary.uses[-1] == 0)
    if not is_multiple.any():
        return is_multiple, []
    found = [vocabulary.words[word] for word in np.flatnonzero(is_multiple)]
    share = vocabulary.uses[:, is_multiple].sum() / vocabulary.uses.sum()
    message = (
        f"{share:.1%} of the mappers' fields hold more than one tag, such as {listing(found, 4)}. "
        "A mapper should give one label, so these are not taken as intents. Keep each field's "
        "first tag or, if they are intents of their own, list all in --intents."
    )
    return is_multiple, [Finding("labels_multiple", message, details={"labels": found[:50]})]
