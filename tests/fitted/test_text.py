"""Mappers built from text, where each intent has words of its own."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayesope
from bayesope import InputError
from bayesope.cells.reduction import reduce_tables
from bayesope.fitted.text import TextMappers
from bayesope.options.reading import ReadOptions
from tests import worlds

WORDS = {
    "billing": ["invoice", "charged", "payment", "receipt", "card"],
    "refund": ["return", "money", "back", "cancel", "broken"],
    "travel": ["flight", "hotel", "airport", "luggage", "visa"],
}


def texts(seed, rows, share=None):
    rng = np.random.default_rng(seed)
    intent = rng.choice(list(WORDS), rows, p=share)
    text = [f"Please, {' '.join(rng.choice(WORDS[each], 4))}" for each in intent]
    return pd.DataFrame({"message": text, "intent": intent})


EXAMPLES, LOG, TARGET = texts(0, 90), texts(1, 300, worlds.SOURCE), texts(2, 300, worlds.TARGET)
LOG = LOG.join(worlds.plain_log(rows=300))
BUILT = {"text": "message", "examples": EXAMPLES}


def test_every_table_gets_labels_and_the_examples_are_the_labelled_table():
    target = TARGET[["message"]].assign(count=2, mapper_own=TARGET.intent)
    target = pd.concat([target, pd.DataFrame({"message": [None], "count": 50})])
    log = LOG.drop(columns="intent").assign(mapper_own=LOG.intent, mapper_other="x")
    cells = reduce_tables(log, target, options=ReadOptions(**BUILT, mappers="own")).cells
    assert cells.mappers == ("letters", "nearest", "own", "words")
    for mapper in (0, 1, 3):
        label = np.array(cells.labels)[cells.outputs[:, mapper]]
        counted = [
            pd.Series(rows).groupby(label).sum().loc[lambda n: n > 0].to_dict()
            for rows in (cells.source_count, cells.target_count, cells.labelled_count)
        ]
        assert counted[0] == LOG.intent.value_counts().to_dict()
        assert counted[1] == (2 * TARGET.intent.value_counts()).to_dict() | {"": 50}
        assert counted[2] == EXAMPLES.intent.value_counts().to_dict()


def test_no_mapper_labels_a_text_that_it_learnt():
    """With intents that are noise, only memory could beat chance."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 9)) + " please" for _ in range(200)]
    intents = rng.choice(["a", "b"], 200).tolist()
    mappers = TextMappers(words * 2, intents * 2, None, seed=0)
    for labels in mappers.label([word.upper() for word in words]):
        assert np.mean(labels == intents) < 0.5 + 3.3 * 0.5 / np.sqrt(200)
    reordered = TextMappers(words[::-1], intents[::-1], None, seed=0)
    assert np.array_equal(reordered.label(words), mappers.label(words))


def test_one_command_reads_files_and_an_encoder_adds_a_mapper(tmp_path, command, monkeypatch):
    """The tables are audited, so that no NUTS is needed."""

    def encode(texts, **settings):
        return np.array([[any(w in text for w in own) for own in WORDS.values()] for text in texts])

    loaded = []
    library = SimpleNamespace(
        SentenceTransformer=lambda name: loaded.append(name) or SimpleNamespace(encode=encode)
    )
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    few = EXAMPLES.drop(EXAMPLES.index[EXAMPLES.intent == "travel"][8:])
    paths = [tmp_path / f"{name}.csv" for name in ("log", "target", "examples")]
    for table, path in zip((LOG, TARGET, few), paths, strict=True):
        table.to_csv(path, index=False)
    flags = "--text", "Message", "--examples", paths[2], "--encoder", "some/model"
    status, out, _ = command("evaluate", *paths[:2], *flags, "--details")
    assert (status, loaded) == (0, ["some/model"])
    assert "mapper_encoder" in out
    assert "few examples of 'travel' (8)" in out


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"examples": None}, "need both --text"),
        ({"text": "body"}, "no text column 'body'"),
        ({"examples": EXAMPLES[["message"]]}, "no intent column"),
        ({"examples": EXAMPLES.assign(intent="one")}, "at least two"),
        ({"examples": EXAMPLES.assign(intent=["rare", *EXAMPLES.intent[1:]])}, r"'rare' \(1\)"),
        ({"examples": EXAMPLES.assign(intent=["", *EXAMPLES.intent[1:]])}, "true intent"),
        ({"intents": [*WORDS, "other"]}, r"'other' \(0\)"),
        ({"labelled": EXAMPLES}, "serves as the labelled table"),
        ({"encoder": "any"}, r"pip install 'bayesope\[encoders\]'"),
    ],
)
def test_bad_input_is_named(options, said, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=said):
        bayesope.evaluate(LOG, TARGET, **BUILT | options)


def test_text_without_a_target_is_reported():
    (warning,) = worlds.warned(bayesope.evaluate(LOG, **BUILT).to_dict(), "option_ignored")
    assert warning["details"]["options"] == ["text", "examples"]
