"""The named pools."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from experiments.datasets import CACHE, DEFAULT_DATA
from experiments.mappers import training
from experiments.mappers.pool import Pool

_LETTERS = [1, 3, 4, 6, 7, 10, 14, 16, 17, 18]  # B, D, E, G, H, K, O, Q, R and S look alike


def _independent(data: Path) -> Pool:
    return replace(load_pool("mnist_bands", data), independent=True)


RECIPES: dict[str, Callable[[Path], Pool]] = {
    "mnist_whole": training.mnist_whole,
    "mnist_bands": training.mnist_bands,
    "independent": _independent,
    "clinc_tfidf": partial(training.tfidf, name="clinc_domains", examples=120),
    "cifar10n": training.cifar10n,
    "satimage": partial(training.uci, name="satimage"),
    "pendigits": partial(training.uci, name="pendigits"),
    "optdigits": partial(training.uci, name="optdigits"),
    "letter": partial(training.uci, name="letter", classes=_LETTERS),
    "kropt": partial(training.uci, name="kropt", classes=range(8, 17)),
    "page-blocks": partial(training.uci, name="page-blocks", classes=[0, 1, 3, 4]),
    "yeast": partial(training.uci, name="yeast", classes=[0, 4, 5, 6, 7]),
    "vehicle": partial(training.uci, name="vehicle"),
    "alphabet": partial(training.uci, name="letter", classes=range(18, 26)),  # S to Z
    "ecoli": partial(training.uci, name="ecoli", classes=[0, 1, 4, 7]),
    "endgames": partial(training.uci, name="kropt", classes=range(6)),
    "banking_groups": partial(training.tfidf, name="banking_groups", examples=25),
    "stroke": training.stroke,
    "transfers": training.transfers,
    **{
        name: partial(training.grouped, name=name)
        for name in ("afrisenti", "commits", "dialogue_acts", "more_disasters")
    },
    "exams": partial(training.tfidf, name="exams", examples=60),
    # The same items, labelled by mappers that had a third of the training rows.
    "clinc_tfidf_earlier": partial(training.tfidf, name="clinc_domains", examples=120, thinning=3),
    "pendigits_earlier": partial(training.uci, name="pendigits", thinning=3),
    "letter_earlier": partial(training.uci, name="letter", classes=_LETTERS, thinning=3),
    **{
        f"{short}_{shots}": partial(training.encoders, name=name, zero_shot=shots == "zero_shot")
        for short, name in [
            ("clinc", "clinc_domains"),
            *((group, group) for group in training.BANKING_GROUPS),
        ]
        for shots in ("few_shot", "zero_shot")
    },
    "banking77": partial(training.tfidf, name="banking77", examples=16),
    "clinc150": partial(training.tfidf, name="clinc150", examples=20),
}


def load_pool(name: str, data: Path = DEFAULT_DATA) -> Pool:
    """The pool of that name, trained on first use and then kept under .cache/."""
    path = CACHE / "pools" / f"{name}.npz"
    if not path.exists():
        RECIPES[name](data).save(path)
    return Pool.load(path)
