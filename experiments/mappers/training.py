"""Train three mappers and a policy on each data set. No pool holds an item they trained on."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.datasets import CACHE, locate, read_mnist, read_table, read_uci
from experiments.mappers.encoders import embed
from experiments.mappers.pool import Pool

EXAMPLES_PER_INTENT = 10

BANKING_GROUPS = {
    "cards": [
        "activate_my_card", "card_about_to_expire", "card_acceptance", "card_arrival",
        "card_delivery_estimate", "card_linking", "card_not_working", "card_swallowed",
        "get_physical_card", "order_physical_card",
    ],
    "top_ups": [
        "automatic_top_up", "pending_top_up", "top_up_by_bank_transfer_charge",
        "top_up_by_card_charge", "top_up_by_cash_or_cheque", "top_up_failed", "top_up_limits",
        "top_up_reverted", "topping_up_by_card", "verify_top_up",
    ],
    "transfers": [
        "balance_not_updated_after_bank_transfer", "beneficiary_not_allowed", "cancel_transfer",
        "declined_transfer", "failed_transfer", "pending_transfer", "transfer_fee_charged",
        "transfer_into_account", "transfer_not_received_by_recipient", "transfer_timing",
    ],
}  # fmt: skip


def mnist_whole(data: Path) -> Pool:
    """Three kinds of classifier on the whole image, each with its own 3,000 training images."""
    images, digits = read_mnist(data, "train")
    features = images.reshape(len(images), -1)
    mappers = [
        LogisticRegression(C=0.1, max_iter=200),
        RandomForestClassifier(40, random_state=0),
        make_pipeline(PCA(30, random_state=0), KNeighborsClassifier(5)),
    ]
    return _mnist_pool([features] * 3, mappers, features, digits)


def mnist_bands(data: Path) -> Pool:
    """Each mapper sees a third of the image."""
    images, digits = read_mnist(data, "train")
    bands = [images[:, rows].reshape(len(images), -1) for rows in np.s_[:11, 11:17, 17:]]
    mappers = [RandomForestClassifier(40, random_state=0) for _ in bands]
    return _mnist_pool(bands, mappers, images.reshape(len(images), -1), digits)


def _mnist_pool(
    views: Sequence[np.ndarray], mappers: Sequence[Any], pixels: np.ndarray, digits: np.ndarray
) -> Pool:
    *training, policy_rows = np.arange(12_000).reshape(4, -1)
    held_out = np.arange(12_000, len(digits))
    outputs = [
        _fit(mapper, view[rows], digits[rows]).predict(view[held_out])
        for mapper, view, rows in zip(mappers, views, training, strict=True)
    ]
    policy = _fit(LogisticRegression(max_iter=200), pixels[policy_rows], digits[policy_rows])
    probabilities = policy.predict_proba(pixels[held_out]).astype(float)
    return Pool(np.arange(10), digits[held_out], np.stack(outputs, 1), probabilities)


def cifar10n(data: Path) -> Pool:
    """Three crowd labels. The set has no pixels, so the policy is simulated, 80% right."""
    table = read_table(data, "raters/cifar10n")
    truth = table["clean_label"].to_numpy()
    rng = np.random.default_rng(0)
    wrong = (truth + rng.integers(1, 10, len(truth))) % 10
    guess = np.where(rng.random(len(truth)) < 0.8, truth, wrong)
    outputs = table.filter(like="random_label").to_numpy()
    return Pool(np.arange(10), truth, outputs, 0.9 * np.eye(10)[guess] + 0.01)


def uci(data: Path, name: str, classes: Sequence[int] | None = None, thinning: int = 1) -> Pool:
    """Three kinds of classifier and a policy, each trained on its own tenth of the rows.

    With `thinning`, the mappers see only one in so many of their rows: an earlier version of each.
    """
    features, truth = read_uci(data, name)
    kept = np.flatnonzero(np.isin(truth, truth if classes is None else classes))
    features, truth = features[kept], np.unique(truth[kept], return_inverse=True)[1]
    features = StandardScaler().fit_transform(features)
    share = np.bincount(truth) // 10
    parts, held_out = _split(truth, np.maximum(share, 2), parts=4)
    parts[:3] = [rows[::thinning] for rows in parts[:3]]
    models = [
        LogisticRegression(max_iter=300),
        ExtraTreesClassifier(50, random_state=0),
        KNeighborsClassifier(3),
        MLPClassifier((32,), max_iter=300, learning_rate_init=0.01, random_state=0),
    ]
    *mappers, policy = (
        _fit(model, features[rows], truth[rows]) for model, rows in zip(models, parts, strict=True)
    )
    outputs = np.stack([mapper.predict(features[held_out]) for mapper in mappers], 1)
    probabilities = policy.predict_proba(features[held_out])
    intents = np.arange(truth.max() + 1)
    return Pool(intents, truth[held_out], outputs, probabilities, rows=kept[held_out])


def stroke(data: Path) -> Pool:
    """The stroke's subtype. Each classifier sees its own 500 patients, and half of the deficits."""
    table = read_table(data, "drift/stroke").query("subtype != 'OTH'")
    intents, truth = np.unique(table["subtype"].to_numpy(str), return_inverse=True)
    deficits = table.filter(like="deficit_")
    parts, held_out = _split(truth, np.bincount(truth) * 500 // len(truth), parts=4)
    views = [[0, 1, 3, 6], [2, 4, 5, 7], [1, 3, 5, 7], [0, 3, 4, 6]]
    chances = []
    for view, rows in zip(views, parts, strict=True):
        features = pd.get_dummies(deficits.iloc[:, view]).to_numpy(float)
        model = _fit(LogisticRegression(), features[rows], truth[rows])
        chances.append(model.predict_proba(features[held_out]))
    outputs, rows = np.argmax(chances[:3], -1).T, table.index.to_numpy()[held_out]
    return Pool(intents, truth[held_out], outputs, chances[3], rows=rows)


def grouped(data: Path, name: str) -> Pool:
    """A table of drift/ that has its mappers' and routers' outputs."""
    table = read_table(data, f"drift/{name}")
    intents = pd.Index(sorted(table["label"].unique()))
    columns = ["label", "router_new", *table.filter(like="mapper_")]
    truth, own, *outputs = (intents.get_indexer(table[column]) for column in columns)
    return Pool(intents.to_numpy(str), truth, np.stack(outputs, 1), np.eye(len(intents))[own])


def transfers(data: Path) -> Pool:
    """Ten Banking77 intents about transfers."""
    with np.load(locate(data, "pools/transfers.npz")) as pool:
        truth, outputs = pool["h"].astype(int), pool["full"].astype(int)
        return Pool(np.arange(10), truth, outputs, pool["pi"].astype(float))


def read_texts(data: Path, name: str) -> pd.DataFrame:
    """Columns `text` and `label`: of exams, clinc_domains, clinc150, banking77 or its groups."""
    if name == "exams":
        table, label = (
            read_table(data, "drift/exams").rename(columns={"question": "text"}),
            "category",
        )
    elif name.startswith("clinc"):
        table = read_table(data, "intents/clinc150").query("intent != 'oos'")
        label = "domain" if name == "clinc_domains" else "intent"
    else:
        table, label = read_table(data, "intents/banking77"), "intent"
        if name == "banking_groups":
            group = {each: name for name, intents in BANKING_GROUPS.items() for each in intents}
            table, label = table.assign(group=table["intent"].map(group).fillna("rest")), "group"
        elif name != "banking77":
            table = table[table["intent"].isin(BANKING_GROUPS[name])]
    return table.assign(label=table[label]).reset_index(drop=True)


def tfidf(data: Path, name: str, examples: int, thinning: int = 1) -> Pool:
    """Three TF-IDF classifiers and a policy, each with its own `examples` texts an intent.

    `thinning` is as for `uci`.
    """
    table = read_texts(data, name)
    intents, truth = np.unique(table["label"].to_numpy(str), return_inverse=True)
    texts = table["text"].to_numpy(object)
    parts, held_out = _split(truth, np.full(len(intents), examples), parts=4)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    models = [
        make_pipeline(TfidfVectorizer(), LogisticRegression(C=20, max_iter=60)),
        make_pipeline(characters, MultinomialNB(alpha=0.05)),
        make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), MultinomialNB(alpha=0.1)),
    ]
    outputs = [
        _fit(model, texts[rows[::thinning]], truth[rows[::thinning]]).predict(texts[held_out])
        for model, rows in zip(models, parts[:3], strict=True)
    ]
    policy = _text_policy(texts, truth, parts[3], held_out)
    return Pool(intents, truth[held_out], np.stack(outputs, 1), policy, rows=held_out)


def encoders(data: Path, name: str, zero_shot: bool) -> Pool:
    """Each encoder picks the nearest intent: by the mean of ten shared examples, or by name."""
    table = read_texts(data, name)
    if name == "clinc_domains":
        table = table[table["split"] != "train"]
    intents, truth = np.unique(table["label"].to_numpy(str), return_inverse=True)
    texts = table["text"].to_numpy(object)
    (examples, policy_rows), held_out = _split(
        truth, np.full(len(intents), EXAMPLES_PER_INTENT), parts=2
    )
    names = [intent.replace("_", " ") for intent in intents]
    outputs = []
    for vectors in embed([*texts, *names], CACHE / "embeddings"):
        centres = vectors[len(texts) :]
        if not zero_shot:
            centres = np.eye(len(intents))[truth[examples]].T @ vectors[examples]
        centres = centres / np.linalg.norm(centres, axis=1, keepdims=True)
        outputs.append((vectors[held_out] @ centres.T).argmax(1))
    policy = _text_policy(texts, truth, policy_rows, held_out)
    return Pool(intents, truth[held_out], np.stack(outputs, 1), policy)


def _text_policy(
    texts: np.ndarray, truth: np.ndarray, training: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=300, max_iter=60))
    return np.asarray(_fit(model, texts[training], truth[training]).predict_proba(texts[held_out]))


def _split(truth: np.ndarray, sizes: np.ndarray, parts: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Disjoint training parts with `sizes[intent]` items of each intent, and the rest."""
    rng = np.random.default_rng(0)
    chosen = np.hstack(
        [
            rng.permutation(np.flatnonzero(truth == intent))[: parts * size].reshape(parts, -1)
            for intent, size in enumerate(sizes)
        ]
    )
    return list(chosen), np.setdiff1d(np.arange(len(truth)), chosen)


def _fit(model: Any, features: np.ndarray, labels: np.ndarray) -> Any:
    with warnings.catch_warnings():  # a mapper need not be the best of its kind
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(features, labels)
