"""Logs with a known truth, each with the textbook estimator's terms. The candidate is `new`.

A maker's `source` is "simulated" or a data set. `broken` breaks the design's assumption so that a
candidate with no true lift seems to gain.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from experiments.datasets import read_table, read_uci

Rng = np.random.Generator


@dataclass(frozen=True)
class Trial:
    log: pd.DataFrame
    options: dict[str, Any]
    value: float
    logging_value: float
    terms: np.ndarray  # (decision,) whose mean is the textbook estimate of the value

    @property
    def lift(self) -> float:
        return self.value - self.logging_value


def draw(rng: Rng, chances: np.ndarray) -> np.ndarray:
    return (rng.random((*chances.shape[:-1], 1)) > chances.cumsum(-1)[..., :-1]).sum(-1)


def at(table: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(table, action[..., None], -1)[..., 0]


@cache
def _exams(data: Path) -> tuple[np.ndarray, np.ndarray]:
    table = read_table(data, "drift/exams")
    return table.filter(like="ok:").to_numpy(float), pd.factorize(table["category"])[0]


def _turns(rng: Rng, source: str, data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """(item, action) the chance that a turn goes well, and (item,) its topic."""
    if source == "simulated" or data is None:
        topic = np.arange(200) % 5
        return expit(rng.normal(0.5, 0.8, (5, 3))[topic] + rng.normal(0, 1, (200, 1))), topic
    right, topic = _exams(data)
    return right[:, rng.choice(right.shape[1], 3, replace=False)], topic


def episodes(rng: Rng, source: str, data: Path | None, broken: bool = False) -> Trial:
    """A good turn pays, most of all the last. After a bad one the user may leave.

    Broken, the episodes are too long: 25 turns that pay only at the end, with no lift.
    """
    good, topic = _turns(rng, source, data)
    size, turns = int(rng.choice([2_000, 10_000])), 25 if broken else int(rng.integers(2, 6))
    good = np.full(good.shape, 0.9) if broken else good
    logger, new = (
        softmax(rng.normal(0, spread, (topic.max() + 1, 3)), 1)[topic] for spread in (0.3, 0.8)
    )
    pay, leaving = (
        np.r_[np.full(turns - 1, 0.0 if broken else rng.random()), 1.0],
        0.5 * (not broken),
    )
    item = rng.integers(len(good), size=(size, turns))
    action = draw(rng, logger[item])
    went_well = rng.random(item.shape) < at(good[item], action)
    stays = went_well | (rng.random(item.shape) > leaving)
    reached = np.c_[np.ones(size, bool), stays.cumprod(1)[:, :-1]] > 0
    chances, reward = [at(policy[item], action) for policy in (logger, new)], pay * went_well
    episode, step = np.nonzero(reached)
    log = pd.DataFrame({"chat": episode, "turn": step + 1, "action": action[reached]})
    log = log.assign(
        propensity=chances[0][reached], policy_new=chances[1][reached], reward=reward[reached]
    )

    def value(policy: np.ndarray) -> float:
        rate = (policy * good).sum(1).mean()
        return float(rate * pay @ (1 - leaving * (1 - rate)) ** np.arange(turns))

    terms = (reached * (chances[1] / chances[0]).cumprod(1) * reward).sum(1)
    return Trial(log, {"episode": "chat", "step": "turn"}, value(new), value(logger), terms)


@cache
def _classified(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """(item, class) scores by the distance to each class's mean, and (item,) the true class."""
    features, classes = read_uci(data, name)
    features = (features - features.mean(0)) / (features.std(0) + 1e-9)
    means = np.array([features[classes == each].mean(0) for each in np.unique(classes)])
    scores = features @ means.T - (means**2).sum(1) / 2
    return scores / scores.std(1, keepdims=True), classes


def slates(rng: Rng, source: str, data: Path | None, broken: bool = False) -> Trial:
    """Each slot is drawn on its own. Half of the logs have rewards by slot.

    Broken, the page pays for its best slot alone, and the candidate's slots are all alike.
    """
    size, slots = int(rng.choice([3_000, 15_000])), int(rng.integers(2, 6))
    if source == "simulated" or data is None:
        scores = rng.normal(0, 1, (300, 6))
        liked = expit(scores + rng.normal(-1, 0.5, scores.shape))
    else:
        scores, classes = _classified(data, source)
        liked = 0.1 + 0.6 * np.eye(scores.shape[1])[classes]
    logger, new = softmax(0.3 * scores, 1), softmax(rng.uniform(0.5, 2) * scores, 1)
    context, seen = rng.integers(len(scores), size=size), 0.8 ** np.arange(slots)
    shown = np.repeat(context[:, None], slots, 1)
    action = draw(rng, logger[shown])
    chances, mean = (
        [at(policy[shown], action) for policy in (logger, new)],
        seen * at(liked[shown], action),
    )
    values = [seen.sum() * float((policy * liked).sum(1).mean()) for policy in (new, logger)]
    reward, weights = 1.0 * (rng.random(mean.shape) < mean), chances[1] / chances[0]
    terms = (weights * reward).sum(1)
    if broken:
        reward, values = _with_variety(rng, mean, weights, new, logger, values, seen)
    if broken or rng.random() < 0.5:
        page = reward.sum(1)
        reward, terms = (
            np.c_[page, np.full((size, slots - 1), np.nan)],
            (1 + (weights - 1).sum(1)) * page,
        )
    log = pd.DataFrame({"page": np.arange(size).repeat(slots), "action": action.ravel()})
    log = log.assign(
        propensity=chances[0].ravel(), policy_new=chances[1].ravel(), reward=reward.ravel()
    )
    return Trial(log, {"slate": "page"}, values[0], values[1], terms)


def _with_variety(
    rng: Rng,
    mean: np.ndarray,
    weights: np.ndarray,
    new: np.ndarray,
    logger: np.ndarray,
    values: list[float],
    seen: np.ndarray,
) -> tuple[np.ndarray, list[float]]:
    """A penalty on pairs of the candidate's favourites, which takes away exactly its lift."""
    excess = weights - 1
    pairs = (excess.sum(1) ** 2 - (excess**2).sum(1)) / 2
    expected = len(seen) * (len(seen) - 1) / 2 * (((new**2 / logger).sum(1) - 1) ** 2).mean()
    reward = 1.0 * (rng.random(mean.shape) < mean)
    reward[:, 0] -= pairs * (values[0] - values[1]) / expected
    return reward, [values[1]] * 2


def catalogues(rng: Rng, source: str, data: Path | None, broken: bool = False) -> Trial:
    """Items in groups. In a data set the groups are its classes, and a classifier chooses.

    In a third of the logs items differ. Broken, the candidate takes the worst items of the best
    groups, and has no lift.
    """
    size, each = int(rng.choice([5_000, 20_000])), int(rng.choice([20, 100]))
    if source == "simulated" or data is None:
        scores = np.tile(rng.normal(0, 1, 10), (1, 1))
        rate = 0.3 + 0.06 * scores.clip(-2, 2)
    else:
        scores, classes = _classified(data, source)
        rate = 0.25 + 0.3 * np.eye(scores.shape[1])[classes]
    groups, best = scores.shape[1], scores.argmax(1)
    logger = rng.dirichlet(np.full(groups * each, 5.0)).reshape(groups, each)
    own = rng.normal(0, 0.04 * (broken or rng.random() < 1 / 3), (groups, each)).clip(-0.1, 0.1)
    chosen = rng.integers(each, size=len(scores))
    logging_value = float((rate @ logger.sum(1)).mean())
    if broken:
        order = own.argsort(1)
        chosen = order[best, rng.integers(each // 10, size=len(scores))]
        own -= (own * logger).sum(1, keepdims=True) / logger.sum(1, keepdims=True)
        gain = (at(rate, best).mean() - logging_value) / -own[best, chosen].mean()
        rate = logging_value + (rate - logging_value) / gain
    context, item = (
        rng.integers(len(scores), size=size),
        rng.choice(logger.size, size, p=logger.ravel()),
    )
    reward = 1.0 * (rng.random(size) < rate[context, item // each] + own.ravel()[item])
    choice = (best * each + chosen)[context]
    log = pd.DataFrame(
        {"action": item, "category": item // each, "propensity": logger.ravel()[item]}
    )
    log = log.assign(reward=reward, choice_new=choice)
    listed = pd.DataFrame({"action": np.arange(logger.size), "policy_even": 1 / logger.size})
    options = {
        "action_group": "category",
        "policy_table": listed.assign(category=listed["action"] // each),
    }
    value = float((at(rate, best) + own[best, chosen]).mean())
    terms = (choice == item) / log["propensity"].to_numpy() * reward
    return Trial(log, options, value, logging_value + float((own * logger).sum()), terms)


def prices(rng: Rng, source: str, data: Path | None, broken: bool = False) -> Trial:
    """A discount from 0 to 30. A customer buys if it is enough, and pays what is left.

    A third of the candidates sit at an end of the range. In a data set, the first feature says
    what is enough. Broken, the reward has a narrow dip just where the candidate is.
    """
    size = int(rng.choice([3_000, 20_000]))
    need = rng.normal(0, 1, 500)
    if source != "simulated" and data is not None:
        need = _classified(data, source)[0][:, 0]
        need = (need - need.mean()) / need.std()
    need, softness = rng.uniform(8, 18) + rng.uniform(0, 5) * need, rng.uniform(4, 12)
    choice = (need + rng.uniform(0, 15)).clip(0, 30)
    choice = np.full(len(need), 30.0 * rng.integers(2)) if rng.random() < 1 / 3 else choice

    def buys(discount: np.ndarray, of: np.ndarray) -> np.ndarray:
        return np.asarray(ndtr((discount - of) / softness))

    grid = (np.arange(600) + 0.5) / 20
    tilt = rng.uniform(-0.5, 0.5)
    density = (1 + tilt * (grid / 15 - 1)) / 30
    context, place = rng.integers(len(need), size=size), rng.choice(600, size, p=density / 20)
    discount = grid[place] + rng.uniform(-0.025, 0.025, size)
    reward = (rng.random(size) < buys(discount, need[context])) * (50 - discount)
    value = float((buys(choice, need) * (50 - choice)).mean())
    logging_value = float((buys(grid, need[:, None]) * (50 - grid)).mean(0) @ density / 20)
    if broken:
        choice, offset = np.full(len(need), 15.0), np.abs(np.r_[grid, discount] - 15)
        chance = 0.3 + 0.3 * np.exp(-((offset / 7) ** 2)) - 0.2 * np.exp(-((offset / 1.5) ** 2))
        reward, value = 1.0 * (rng.random(size) < chance[600:]), 0.4
        logging_value = float(chance[:600] @ density / 20)
    log = pd.DataFrame({"action": discount, "propensity": density[place], "reward": reward})
    log["choice_new"], reach = choice[context], 1.06 * discount.std() * size**-0.2  # Silverman's
    window = (choice[context] + reach).clip(max=30) - (choice[context] - reach).clip(0)
    terms = (np.abs(discount - choice[context]) <= reach) / window / density[place] * reward
    return Trial(log, {"continuous": True}, value, logging_value, terms)
