"""The study's logs: an action is a guess at a text's intent, and a right guess pays."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from bayesope.fitted.pipeline import trained
from experiments.mappers.training import read_texts

EXAMPLES = 30  # of each intent
ALPHAS = (0.1, 1.0, 10.0)
SKEW = 10  # between the commonest and rarest intents of a skewed source
POLICIES = {"small": 10, "large": 40}  # texts of each intent that each was trained on


@dataclass(frozen=True)
class Pool:
    intents: np.ndarray
    texts: np.ndarray
    truth: np.ndarray
    policies: dict[str, np.ndarray]  # (text, action)


@dataclass(frozen=True)
class Trial:
    log: pd.DataFrame
    target: pd.DataFrame
    examples: pd.DataFrame
    value: dict[str, float]  # by policy, `logging` among them
    share: dict[str, float]  # of the target, by intent


@cache
def load_pool(data: Path, name: str) -> Pool:
    """The texts that no policy was trained on."""
    table = read_texts(data, name).drop_duplicates("text").sample(frac=1, random_state=0)
    intents, truth = np.unique(table["label"].to_numpy(str), return_inverse=True)
    texts, rank = table["text"].to_numpy(object), table.groupby("label").cumcount().to_numpy()
    held, policies = rank >= max(POLICIES.values()), {}
    for policy, size in POLICIES.items():
        model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=300, max_iter=60))
        model = trained(model, texts[rank < size], truth[rank < size])
        policies[policy] = model.predict_proba(texts[held])
    return Pool(intents, texts[held], truth[held], policies)


def draw(data: Path, name: str, number: int, rows: int) -> Trial:
    """Each log has examples of its own, which are left out of its traffic."""
    pool, rng = load_pool(data, name), np.random.default_rng([zlib.crc32(name.encode()), number])
    size = len(pool.intents)
    shuffled = [rng.permutation(np.flatnonzero(pool.truth == each)) for each in range(size)]
    shown, items = (
        np.concatenate([x[:EXAMPLES] for x in shuffled]),
        [x[EXAMPLES:] for x in shuffled],
    )
    turn, alpha = divmod(number, len(ALPHAS))
    source = rng.permutation(np.geomspace(1, SKEW if turn % 2 else 1, size))
    share = rng.dirichlet(np.full(size, ALPHAS[alpha]))
    payoff = rng.permutation(np.arange(1.0, size + 1))

    def traffic(mix: np.ndarray) -> np.ndarray:
        counts = rng.multinomial(rows, mix / mix.sum())
        return np.concatenate([rng.choice(x, n) for x, n in zip(items, counts, strict=True)])

    logged, action = traffic(source), rng.integers(size, size=rows)
    log = {"text": pool.texts[logged], "propensity": 1 / size}
    log["reward"] = payoff[action] * (action == pool.truth[logged])
    value = {"logging": float(share @ payoff / size)}
    for policy, table in pool.policies.items():
        log[f"policy_{policy}"] = table[logged, action]
        right = [table[x, intent].mean() for intent, x in enumerate(items)]
        value[policy] = float(share @ (payoff * right))
    return Trial(
        pd.DataFrame(log),
        pd.DataFrame({"text": pool.texts[traffic(share)]}),
        pd.DataFrame({"text": pool.texts[shown], "intent": pool.intents[pool.truth[shown]]}),
        value,
        dict(zip(pool.intents.tolist(), share.tolist(), strict=True)),
    )
