"""Mappers from a few labelled texts. None labels a text that it was trained on.

Every text belongs to one fold, and is labelled by mappers trained on the other folds' examples.
That holds in the log and the target as among the examples, so the errors seen on the examples
are those of the mappers in use.
"""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.naive_bayes import ComplementNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from bayesope.fitted.step import need, trained
from bayesope.problems import InputError
from bayesope.tables.names import label_key, quoted

Encoder = Callable[[Sequence[str]], np.ndarray]

FOLDS = 10
LONGEST_TEXT = 2_000  # characters; the rest is not read
MOST_TRAINED_ON = 5_000  # examples, spread evenly over the intents
_MOST_WEIGHTS = 2_000_000  # terms x intents, in one classifier
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|\w+|[^\w\s]"  # Chinese and Japanese have no spaces


def text_key(text: str) -> str:
    return label_key(text[:LONGEST_TEXT])


def load_encoder(name: str | os.PathLike[str]) -> Encoder:
    library = need("sentence_transformers", "sentence-transformers", "encoders", "--encoder")
    try:
        model = library.SentenceTransformer(os.fspath(name))
    except Exception as error:  # the hub, its client and the loaders each raise their own kinds
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot load the encoder {quoted(name)}: {cause}. Give a model's name on Hugging "
            "Face, such as sentence-transformers/all-MiniLM-L6-v2, or its folder."
        ) from None
    return lambda texts: model.encode([*texts], normalize_embeddings=True, show_progress_bar=False)


class TextMappers:
    def __init__(
        self, texts: Sequence[str], intents: Sequence[str], encoder: Encoder | None, seed: int
    ) -> None:
        self._seed, self._encoder = seed, encoder
        pairs = set(zip(intents, map(text_key, texts), strict=True))
        examples = sorted(pairs, key=lambda pair: (pair[0], self._hash(pair[1]), pair[1]))
        # Dealt out in turn, so that each fold has its part of every intent.
        self._fold = {key: number % FOLDS for number, (_, key) in enumerate(examples)}
        intent, keys = np.array(_evenly(examples), dtype=object).T
        fold = np.array([self._fold[key] for key in keys])
        most = _MOST_WEIGHTS // len(set(intent))
        self._counters = [
            CountVectorizer(token_pattern=_WORD, max_features=most).fit(keys),
            CountVectorizer(analyzer="char_wb", ngram_range=(3, 4), max_features=most).fit(keys),
        ]
        views = self._views(keys)
        self._by_fold = [
            _Mappers([view[used] for view in views], intent[used])
            for used in (fold != each for each in range(FOLDS))
        ]
        self.names = ["words", "letters", "nearest", *["encoder"] * bool(encoder)]

    def label(self, texts: Iterable[str]) -> list[np.ndarray]:
        """Each mapper's labels. It abstains on a text in which it knows nothing."""
        places: dict[str, int] = {}
        place = [places.setdefault(text_key(text), len(places)) for text in texts]
        keys = np.array(list(places), dtype=object)
        fold = np.array([self._fold.get(key, self._hash(key) % FOLDS) for key in keys])
        labels = np.full((len(self.names), len(keys)), "", dtype=object)
        views = self._views(keys)
        for number, mappers in enumerate(self._by_fold):
            if (ours := (fold == number) & (keys != "")).any():
                labels[:, ours] = mappers.label([view[ours] for view in views])
        return list(labels[:, place])

    def _views(self, keys: Any) -> list[Any]:
        """The counts of words, those of runs of letters, and any encoder's vectors."""
        counts = [counter.transform(keys) for counter in self._counters]
        return [*counts, self._encoder(keys)] if self._encoder else counts

    def _hash(self, key: str) -> int:
        return zlib.crc32(f"{key} {self._seed}".encode(errors="replace"))


def _evenly(examples: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """The first of each intent, then the second of each, and so on up to the limit."""
    seen: Counter[str] = Counter()
    ranked = []
    for example in examples:
        seen[example[0]] += 1
        ranked.append((seen[example[0]], example))
    return [example for _, example in sorted(ranked)[:MOST_TRAINED_ON]]


class _Mappers:
    """They differ in what they read and in how they learn, so that they fail on different texts."""

    def __init__(self, views: Sequence[Any], intents: np.ndarray) -> None:
        # Other folds' examples alone decide which terms are known, and how much each weighs.
        self._known = [np.flatnonzero(counts.getnnz(axis=0)) for counts in views[:2]]
        self._weights = [
            TfidfTransformer(sublinear_tf=True).fit(counts[:, known])
            for counts, known in zip(views, self._known, strict=False)
        ]
        learners = [
            ComplementNB(),
            LinearSVC(class_weight="balanced", tol=1e-2, random_state=0),
            KNeighborsClassifier(1, metric="cosine"),
            LinearSVC(class_weight="balanced", tol=1e-2, random_state=0),
        ]
        pairs = zip(learners, self._inputs(views), strict=False)
        self._learners = [trained(learner, inputs, intents) for learner, inputs in pairs]

    def label(self, views: Sequence[Any]) -> list[np.ndarray]:
        return [
            np.where(np.ravel(abs(inputs).sum(axis=1)) > 0, learner.predict(inputs), "")
            for learner, inputs in zip(self._learners, self._inputs(views), strict=True)
        ]

    def _inputs(self, views: Sequence[Any]) -> list[Any]:
        counted = zip(views, self._known, self._weights, strict=False)
        words, letters = (weights.transform(counts[:, known]) for counts, known, weights in counted)
        return [words, letters, letters, *views[2:]]
