"""The study's logs. A classifier's label is the usual action, and the true class pays 1."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from bayesope.fitted.pipeline import trained
from experiments.datasets import read_uci

REPORTED = ("optdigits", "pendigits", "satimage")
TUNING = ("letter", "page-blocks")
POLICIES = ("greedier", "other")
ROWS = 4_000
_TUNING_LETTERS = 8


@dataclass(frozen=True)
class Trial:
    log: pd.DataFrame  # without propensities
    propensity: np.ndarray
    chance: np.ndarray  # (row, candidate) of the logged action
    value: dict[str, float]  # by policy, `logging` among them
    logger: str
    form: str


@cache
def _items(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    features, classes = read_uci(data, name)
    kept = classes < (_TUNING_LETTERS if name == "letter" else np.inf)
    return scale(features[kept]), classes[kept]


def draw(data: Path, name: str, number: int) -> Trial:
    """Loggers and forms of candidates take turns. The truth is the value on the held-out items."""
    features, classes = _items(data, name)
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    training, held = np.split(rng.permutation(len(classes)), [int(0.3 * len(classes))])
    linear, near = (
        trained(model, features[training], classes[training])
        for model in (LogisticRegression(), KNeighborsClassifier(5))
    )
    features, classes, actions = features[held], classes[held], classes.max() + 1
    label, other = (np.eye(actions)[model.predict(features)] for model in (linear, near))
    logger, form = ("greedy", "softmax")[number // 2 % 2], ("logged", "whole")[number % 2]
    usual = label if logger == "greedy" else linear.predict_proba(features)
    policies = {
        "logging": 0.8 * usual + 0.2 / actions,
        "greedier": 0.95 * label + 0.05 / actions,
        "other": 0.9 * other + 0.1 / actions,
    }
    item = rng.permutation(len(held))[:ROWS]
    action = rng.multinomial(1, policies["logging"][item]).argmax(1)
    log = {f"feature_{n}": column for n, column in enumerate(features[item].T)}
    log |= {
        "action": np.char.add("a", action.astype(str)),
        "reward": 1.0 * (action == classes[item]),
    }
    for policy in POLICIES:
        if form == "logged":
            log[f"policy_{policy}"] = policies[policy][item, action]
        else:
            log |= {f"policy_{policy}_a{n}": x for n, x in enumerate(policies[policy][item].T)}
    value = {n: float(x[np.arange(len(held)), classes].mean()) for n, x in policies.items()}
    chance = np.column_stack([policies[each][item, action] for each in ("logging", *POLICIES)])
    return Trial(pd.DataFrame(log), chance[:, 0], chance[:, 1:], value, logger, form)
