"""Real shifts: more than the mix moves, and no model of ours drew the change.

Each family picks the items of a log and of a target. A logger then takes one action on each logged
item. The truth is the value on the target's own rows. Rewards lie in [0, 1].
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.datasets import read_table, read_uci
from experiments.mappers.catalogue import load_pool
from experiments.mappers.pool import Pool
from experiments.mappers.training import read_texts

_TRUST = 0.9  # a candidate spreads the rest of its probability evenly
_LOGGER_TRUST = 0.6
_LOG_ROWS, _TARGET_ROWS = 20_000, 5_000
_REDRAWN = 0.2  # Dirichlet concentration of the topics inside an intent
_ROUTED_AMONG = 4  # language models
_ABSTAINED = -1
UNSEEN = "unseen"  # the fold that no constant, and no choice of form, has seen


@dataclass(frozen=True)
class Items:
    """Rows of traffic, with all that any action would have earned."""

    intents: np.ndarray  # (intent,) names
    truth: np.ndarray  # (row,)
    outputs: np.ndarray  # (row, mapper) an intent, or _ABSTAINED
    reward: np.ndarray  # (row, action)
    own: np.ndarray  # (row,) the action that the candidate `own` prefers
    habit: np.ndarray  # (row,) the action that the logger prefers
    route: np.ndarray  # (intent,) the action that `follower` takes on the first mapper's label

    def take(self, rows: np.ndarray) -> "Items":
        by_row = ("truth", "outputs", "reward", "own", "habit")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})

    def policies(self) -> dict[str, np.ndarray]:
        """(row, action) probabilities. Without a label, the follower takes the first action."""
        actions = self.reward.shape[1]
        preferred = {
            "logging": (self.habit, _LOGGER_TRUST),
            "follower": (np.append(self.route, 0)[self.outputs[:, 0]], _TRUST),
            "own": (self.own, _TRUST),
        }
        return {
            name: trust * np.eye(actions)[action] + (1 - trust) / actions
            for name, (action, trust) in preferred.items()
        }

    def table(self) -> pd.DataFrame:
        names = np.append(self.intents, "")
        columns = {
            f"mapper_{name}": names[given]
            for name, given in zip("abc", self.outputs.T, strict=True)
        }
        return pd.DataFrame({**columns, "truth": names[self.truth]})


@dataclass(frozen=True)
class Family:
    shifts: int
    draw: Callable[[Path, np.random.Generator, int], tuple[Items, Items]]
    fold: str  # families made of the same items or mappers are left out together


def draw_shift(
    family: str, data: Path, rng: np.random.Generator, number: int
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, float]]:
    """The log, the target and each policy's true value."""
    source, target = FAMILIES[family].draw(data, rng, number)

    def logged(items: Items) -> pd.DataFrame:
        policies = items.policies()
        taken = rng.multinomial(1, policies["logging"]).astype(bool)
        return items.table().assign(
            reward=items.reward[taken],
            propensity=policies.pop("logging")[taken],
            **{f"policy_{name}": chance[taken] for name, chance in policies.items()},
        )

    values = {
        name: float((chance * target.reward).sum(1).mean())
        for name, chance in target.policies().items()
    }
    return logged(source), target.table(), values


def _classified(pool: Pool, rng: np.random.Generator) -> Items:
    """An action is a guess at the intent, and a right one pays by intent."""
    intents = np.arange(len(pool.intents))
    reward = np.diag(rng.uniform(0.3, 1, len(intents)))[pool.truth]
    own, names = pool.policy.argmax(1), pool.intents.astype(str)
    return Items(names, pool.truth, pool.outputs, reward, own, pool.outputs[:, 1], intents)


def _sample(
    items: Items, rng: np.random.Generator, rows: int, weight: np.ndarray | None = None
) -> Items:
    chance = None if weight is None else weight / weight.sum()
    return items.take(rng.choice(len(items.truth), rows, p=chance))


def _remixed(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(item,) weights that give the intents new shares."""
    return np.asarray((rng.dirichlet(np.full(truth.max() + 1, 2.0)) / np.bincount(truth))[truth])


def _redrawn(truth: np.ndarray, topic: pd.Series, rng: np.random.Generator) -> np.ndarray:
    """(item,) weights with mean 1 in each intent, that give its topics new shares."""
    group = np.unique(np.c_[truth, topic.factorize()[0]], axis=0, return_inverse=True)[1].ravel()
    weight = ((rng.standard_gamma(_REDRAWN, group.max() + 1) + 1e-9) / np.bincount(group))[group]
    return np.asarray(weight * (np.bincount(truth) / np.bincount(truth, weight))[truth])


def _one_against_the_rest(
    items: Items, chosen: np.ndarray, rng: np.random.Generator
) -> tuple[Items, Items]:
    target = rng.permutation(np.flatnonzero(chosen))[:_TARGET_ROWS]
    return _sample(items.take(~chosen), rng, _LOG_ROWS), items.take(target)


@cache
def _table(data: Path, name: str) -> pd.DataFrame:
    return read_table(data, f"drift/{name}").rename(columns={"event": "group"})


def _labelled(table: pd.DataFrame, rng: np.random.Generator) -> Items:
    """Rows with their mappers' and routers' outputs. A right route pays by intent."""
    names = pd.Index(sorted(table["label"].unique()))
    columns = ["label", "router_new", "router_old", *table.filter(like="mapper_")]
    truth, own, habit, *outputs = (names.get_indexer(table[column]) for column in columns)
    reward, intents = np.diag(rng.uniform(0.3, 1, len(names)))[truth], np.arange(len(names))
    return Items(names.to_numpy(str), truth, np.stack(outputs, 1), reward, own, habit, intents)


def _group(name: str, data: Path, rng: np.random.Generator, number: int) -> tuple[Items, Items]:
    table = _table(data, name)
    chosen = table["group"].factorize(sort=True)[0] == number
    return _one_against_the_rest(_labelled(table, rng), chosen, rng)


def _routing(data: Path, rng: np.random.Generator, number: int) -> tuple[Items, Items]:
    """Each level of study, and then random sets of subjects. The actions are two real models."""
    table = _table(data, "llm_routing")
    level, subject = (table[column].factorize(sort=True)[0] for column in ("group", "subject"))
    chosen = level == number
    if number > level.max():
        chosen = np.isin(subject, rng.choice(subject.max() + 1, 8, replace=False))
    items = replace(
        _labelled(table, rng),
        reward=table[["reward_mixtral", "reward_gpt4"]].to_numpy(float),
        own=(table["router_new"] == "gpt4").to_numpy(int),
        habit=(table["router_old"] == "gpt4").to_numpy(int),
        route=rng.permutation(4) % 2,
    )
    return _one_against_the_rest(items, chosen, rng)


def _country(data: Path, rng: np.random.Generator, number: int) -> tuple[Items, Items]:
    pool = load_pool("stroke", data)
    country = _table(data, "stroke")["country"].iloc[pool.rows]
    chosen = country == country.value_counts().index[number]
    return _one_against_the_rest(_classified(pool, rng), chosen.to_numpy(), rng)


def _tail(
    name: str, data: Path, rng: np.random.Generator, number: int, features: str | None = None
) -> tuple[Items, Items]:
    """The target leans to one end of a random feature, and the log to the other."""
    pool = load_pool(name, data)
    columns = read_uci(data, features or name)[0][pool.rows]
    rank = pd.Series(rng.choice([-1, 1]) * rng.choice(columns, axis=1)).rank(pct=True)
    chosen = rng.random(len(rank)) < rank.to_numpy() ** 3
    return _one_against_the_rest(_classified(pool, rng), chosen, rng)


@cache
def _texts(data: Path, pool: str, name: str) -> tuple[Pool, pd.DataFrame]:
    loaded = load_pool(pool, data)
    return loaded, read_texts(data, name).iloc[loaded.rows]


def _questions(data: Path, rng: np.random.Generator) -> tuple[Items, pd.Series]:
    """Routed among a few language models, with each one's source."""
    pool, table = _texts(data, "exams", "exams")
    right = rng.choice(table.filter(like="ok:").to_numpy(float), _ROUTED_AMONG, False, axis=1)
    # Routers have seen a few answers in each category, so they do not all pick the best model.
    by_category = pd.DataFrame(right).groupby(pool.truth).mean().to_numpy()
    route, own, habit = (rng.binomial(20, by_category).argmax(1) for _ in range(3))
    guess = pool.policy.argmax(1)
    items = Items(pool.intents, pool.truth, pool.outputs, right, own[guess], habit[guess], route)
    return items, table["src"]


def _exams(data: Path, rng: np.random.Generator, number: int) -> tuple[Items, Items]:
    """Each source of questions, and then the topics inside each category redrawn."""
    items, origin = _questions(data, rng)
    source = origin.str.split("-").str[0].factorize(sort=True)[0]
    if number <= source.max():
        return _one_against_the_rest(items, source == number, rng)
    weight = _redrawn(items.truth, origin, rng)
    return _sample(items, rng, _LOG_ROWS), _sample(items, rng, _TARGET_ROWS, weight)


def _topics(
    names: tuple[str, str], data: Path, rng: np.random.Generator, number: int
) -> tuple[Items, Items]:
    """`names` are the pool's and its texts'."""
    pool, table = _texts(data, *names)
    items = _classified(pool, rng)
    weight = _redrawn(pool.truth, table["intent"], rng) * _remixed(pool.truth, rng)
    return _sample(items, rng, _LOG_ROWS), _sample(items, rng, _TARGET_ROWS, weight)


def _retrained(data: Path, rng: np.random.Generator, number: int) -> tuple[Items, Items]:
    """One mapper had a third of its training rows when it labelled one of the tables."""
    name = ("clinc_tfidf", "pendigits")[number % 2]
    later = _classified(load_pool(name, data), rng)
    changed = np.arange(later.outputs.shape[1]) == rng.integers(later.outputs.shape[1])
    outputs = np.where(changed, load_pool(f"{name}_earlier", data).outputs, later.outputs)
    source, target = (replace(later, outputs=outputs), later)[:: rng.choice([1, -1])]
    weight = _remixed(later.truth, rng)
    return _sample(source, rng, _LOG_ROWS), _sample(target, rng, _TARGET_ROWS, weight)


def _outage(data: Path, rng: np.random.Generator, number: int) -> tuple[Items, Items]:
    """On some rows all mappers abstain, or fall back on one intent: far more often in the target.

    Each intent has a rate of its own, and rows that `own` gets wrong are up to 4 times as prone.
    """
    items = _classified(load_pool(("clinc_tfidf", "pendigits")[number % 2], data), rng)
    intents = len(items.intents)
    label = (_ABSTAINED, rng.integers(intents))[number // 2 % 2]
    prone = rng.gamma(2, size=intents)

    def struck(rows: Items, rate: float) -> Items:
        weight = prone[rows.truth] * np.where(rows.own == rows.truth, 1, harder)
        hit = rng.random(len(weight)) < rate * weight / weight.mean()
        return replace(rows, outputs=np.where(hit[:, None], label, rows.outputs))

    harder = rng.uniform(1, 4)
    target = _sample(items, rng, _TARGET_ROWS, _remixed(items.truth, rng))
    source = _sample(items, rng, _LOG_ROWS)
    return struck(source, rng.uniform(0.005, 0.03)), struck(target, rng.uniform(0.05, 0.4))


FAMILIES = {
    "afrisenti": Family(11, partial(_group, "afrisenti"), "afrisenti"),
    "commits": Family(14, partial(_group, "commits"), "commits"),
    "dialogue_acts": Family(18, partial(_group, "dialogue_acts"), "dialogue_acts"),
    "disasters": Family(13, partial(_group, "disasters"), "disasters"),
    "more_disasters": Family(13, partial(_group, "more_disasters"), "disasters"),
    "llm_routing": Family(12, _routing, "exams"),
    "exams": Family(12, _exams, "exams"),
    "stroke": Family(15, _country, "stroke"),
    "topics": Family(12, partial(_topics, ("clinc_tfidf", "clinc_domains")), "clinc"),
    "kropt": Family(12, partial(_tail, "kropt"), "kropt"),
    "letter": Family(12, partial(_tail, "letter"), "letter"),
    "satimage": Family(12, partial(_tail, "satimage"), "satimage"),
    "optdigits": Family(12, partial(_tail, "optdigits"), "optdigits"),
    "page_blocks": Family(12, partial(_tail, "page-blocks"), "page_blocks"),
    "banking": Family(12, partial(_topics, ("banking_groups",) * 2), "banking"),
    "yeast": Family(12, partial(_tail, "yeast"), "yeast"),
    "vehicle": Family(12, partial(_tail, "vehicle"), "vehicle"),
    "alphabet": Family(12, partial(_tail, "alphabet", features="letter"), "letter"),
    "ecoli": Family(12, partial(_tail, "ecoli"), UNSEEN),
    "endgames": Family(12, partial(_tail, "endgames", features="kropt"), UNSEEN),
    "retrained": Family(12, _retrained, "clinc"),
    "outage": Family(12, _outage, "clinc"),
}
