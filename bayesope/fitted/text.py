"""`--text` and `--examples`: mappers from a few labelled texts, as columns of every table.

No mapper labels a text that it was trained on.
"""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.naive_bayes import ComplementNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from bayesope.columns.header import Header, named_sources, recognising
from bayesope.columns.plan import Plan, Request, Rule, check_values
from bayesope.fitted.pipeline import Fitted, need, trained
from bayesope.limits import MAX_INTENTS, check_limit
from bayesope.names import label_key, listing, quoted, tidy
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.sources import open_parts
from bayesope.tables.table import Field
from bayesope.tables.temporary import Copy

Encoder = Callable[[Sequence[str]], np.ndarray]

FOLDS = 10
LONGEST_TEXT = 2_000  # characters; the rest is not read
MOST_TRAINED_ON = 5_000  # examples, spread evenly over the intents
_MOST_WEIGHTS = 2_000_000  # terms x intents, in one classifier
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|\w+|[^\w\s]"  # Chinese and Japanese have no spaces
MOST_EXAMPLES = 100_000
_FEWEST_EXAMPLES = 5  # different texts of an intent
_ENOUGH_EXAMPLES = 20
_ROWS_AT_ONCE = 4_096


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


class TextStep:
    flag = "--text"
    tables: tuple[str, ...] = ("log", "target", "labelled")

    def __init__(self, options: ReadOptions) -> None:
        if options.labelled is not None:
            raise InputError(
                "--examples serves as the labelled table too. Move the rows of --labelled into it."
            )
        self.reads = recognising([options.text])
        texts, intents = _read_examples(options)
        self._findings = list(_check_examples(texts, intents, options))
        encoder = None if options.encoder is None else load_encoder(options.encoder)
        self._mappers = TextMappers(texts, intents, encoder, options.seed)

    def add_columns(self, parts: Sequence[Copy], request: Request) -> Fitted:
        options, labelled, roles = request.options, [], {}
        columns = {name: f"mapper_{name}" for name in self._mappers.names}
        for part in parts:
            header = Header(part)
            if taken := [column for column in columns.values() if header.find(column) is not None]:
                raise InputError(
                    f"--text adds the columns {listing(columns.values())}, but {part.name} has "
                    f"{listing(taken)} already. Rename yours."
                )
            column = header.require("text", options.text)
            batches = part.batches({"words": Field(column, "text")}, _ROWS_AT_ONCE)
            labels = (self._mappers.label(batch["words"]) for batch in batches)
            labelled.append(part.with_columns(list(columns.values()), labels))
            roles[part.columns[column]] = "text"
        if options.mappers is not None:
            options = replace(options, mappers=named_sources(options.mappers, "mapper") | columns)
        roles |= dict.fromkeys(columns.values(), "mapper, built from the text")
        return Fitted(labelled, options, roles, self._findings if request.part == "log" else ())


def _read_examples(options: ReadOptions) -> tuple[list[str], list[str]]:
    """Each text, and its intent under that intent's commonest spelling."""
    ours = recognising([options.text, options.intent or "intent"])
    texts: list[str] = []
    intents: list[str] = []
    for table in open_parts(options.examples, "the examples", options.encoding, ours):
        header, plan = Header(table), Plan(table)
        column, intent = (
            header.require("text", options.text),
            header.require("intent", options.intent),
        )
        if column == intent:
            raise InputError(f"--text names {quoted(options.text)}, the intent. Name the text.")
        plan.rules.append(Rule(plan.read("words", column, "text") != "", (column,), "a text"))
        plan.read_filled("intent_key", intent, "the text's true intent")
        plan.read("intent", intent, "text")
        check_values(plan)
        found = table.fetch(plan.rows().head(MOST_EXAMPLES + 1 - len(texts)))
        texts += [text[:LONGEST_TEXT] for text in found["words"]]
        intents += map(tidy, found["intent"])
        check_limit(len(texts), MOST_EXAMPLES, "or more examples", "Give a sample of each intent.")
    spellings = sorted(Counter(intents).items(), key=lambda pair: pair[::-1])
    usual = {label_key(spelling): spelling for spelling, _ in spellings}
    return texts, [usual[label_key(intent)] for intent in intents]


def _check_examples(
    texts: Sequence[str], intents: Sequence[str], options: ReadOptions
) -> Iterator[Finding]:
    counts = Counter(intent for _, intent in set(zip(map(text_key, texts), intents, strict=True)))
    if len(counts) < 2:
        raise InputError(
            f"The examples have the intents {listing(counts)}. Give examples of at least two."
        )
    check_limit(len(counts), MAX_INTENTS, "intents in the examples", "Merge some, or see --intent.")
    if options.label_map is None:  # which could give them other names
        known = set(map(label_key, counts))
        counts.update({tidy(n): 0 for n in options.intents or () if label_key(n) not in known})

    def fewer_than(least: int) -> dict[str, int]:
        return {intent: count for intent, count in sorted(counts.items()) if count < least}

    if few := fewer_than(_FEWEST_EXAMPLES):
        raise InputError(
            f"There are too few examples of {_counted(few)}. Give at least {_FEWEST_EXAMPLES} "
            f"different texts of each intent, and {_ENOUGH_EXAMPLES} or more if you can."
        )
    if few := fewer_than(_ENOUGH_EXAMPLES):
        message = (
            f"There are few examples of {_counted(few)}, so the mappers are weak there and their "
            f"errors are barely measured. Give at least {_ENOUGH_EXAMPLES} of each intent."
        )
        yield Finding("few_examples", message, details={"examples": few})


def _counted(counts: dict[str, int], most: int = 12) -> str:
    shown = ", ".join(f"{quoted(name)} ({count})" for name, count in [*counts.items()][:most])
    return shown + f" and {len(counts) - most:,} more" * (len(counts) > most)
