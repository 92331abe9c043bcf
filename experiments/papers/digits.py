"""The intent-shift paper's bandit: guess the digit, logged uniformly, for a reward of digit + 1."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier

from bayesope import frequentist as fq
from bayesope.statistics import CellStatistics
from experiments.datasets import read_mnist
from experiments.mappers.catalogue import load_pool
from experiments.mappers.pool import Pool
from experiments.papers.common import Setting
from experiments.simulation import intent_values

DIGITS = 10
PAYOFF = np.arange(1.0, DIGITS + 1)
UNIFORM = np.full(DIGITS, 1 / DIGITS)


@dataclass(frozen=True)
class Log:
    items: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    weight: np.ndarray  # of the pool's policy

    def head(self, rows: int) -> "Log":
        return Log(*(column[:rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Bandit:
    pool: Pool

    def value(self, share: np.ndarray) -> float:
        return float(intent_values(self.pool, PAYOFF)["own"] @ share)

    def draw_items(self, share: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
        chance = (share / np.bincount(self.pool.truth))[self.pool.truth]
        return rng.choice(len(chance), rows, p=chance)

    def draw_log(self, rows: int, rng: np.random.Generator) -> Log:
        items, action = self.draw_items(UNIFORM, rows, rng), rng.integers(DIGITS, size=rows)
        reward = PAYOFF[action] * (action == self.pool.truth[items])
        return Log(items, action, reward, DIGITS * self.pool.policy[items, action].astype(float))

    def cells(self, log: Log, target: np.ndarray) -> tuple[CellStatistics, np.ndarray]:
        return fq.tabulate(self.pool.outputs[log.items], self.pool.outputs[target], DIGITS)

    def tables(self, log: Log, target: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
        logged, traffic = (
            pd.DataFrame(self.pool.outputs[items]).add_prefix("mapper_")
            for items in (log.items, target)
        )
        columns = {"reward": log.reward, "propensity": 0.1, "policy_own": log.weight / DIGITS}
        return logged.assign(**columns), traffic


def load(setting: Setting) -> tuple[Bandit, np.ndarray]:
    """MNIST with whole-image mappers, and each item's pixels; if quick, scikit-learn's digits."""
    if not setting.quick:
        pool, images = load_pool("mnist_whole", setting.data), read_mnist(setting.data, "train")[0]
        return Bandit(pool), images[-len(pool.truth) :].reshape(len(pool.truth), -1)
    pixels, truth = load_digits(return_X_y=True)
    *parts, last, held = np.split(setting.rng().permutation(len(truth)), [150, 300, 450, 600])
    mappers = [KNeighborsClassifier(3).fit(pixels[part], truth[part]) for part in parts]
    outputs = np.column_stack([mapper.predict(pixels[held]) for mapper in mappers])
    policy = MultinomialNB().fit(pixels[last], truth[last]).predict_proba(pixels[held])
    return Bandit(Pool(np.arange(DIGITS).astype(str), truth[held], outputs, policy)), pixels[held]
