"""Do the mappers' confidences help on real traffic? Each log is valued with and without them.

An action is a guess at the intent, and a right one pays 1. The truth is the value on the target's
own rows. Both reviews have the same draws of the shift, which scores do not touch.
"""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.datasets import DEFAULT_DATA, read_table
from experiments.reviewing import ONE_CHAIN, holds, width

_LOG_ROWS, _TARGET_ROWS, _INTENTS = 10_000, 1_500, 6
_table = cache(lambda name: read_table(DEFAULT_DATA, name))


def _disasters(seed: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One disaster is the target, and the others are the log."""
    table = _table("drift/disasters").rename(columns={"router_old": "old", "router_new": "new"})
    chosen = table["event"] == table["event"].unique()[seed % table["event"].nunique()]
    return table[~chosen].sample(_LOG_ROWS, replace=True, random_state=rng), table[chosen]


def _hint3(seed: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A bot's commonest intents, with all the rest as one. The target redraws the shares of the
    finer, true labels, out-of-scope among them. Two other services are the candidates."""
    table = _table("intents/hint3")
    table = table[table["bot"] == table["bot"].unique()[seed % 3]]
    shares = table["label"].value_counts()
    redrawn = rng.standard_gamma(20 * shares / shares.sum() + 0.5) / shares
    kept, labels = shares.index[1 : _INTENTS + 1], table.filter(regex="label|_pred")
    names = {f"{x}_pred": f"mapper_{x}" for x in ("dialogflow", "haptik", "luis")}
    names |= {f"{x}_score": f"score_{x}" for x in ("dialogflow", "haptik", "luis")}
    weights = table["label"].map(redrawn)
    table = table.assign(**labels.where(labels.isin(kept), "rest"))
    table = table.rename(columns=names | {"rasa_pred": "old", "bert_pred": "new"})
    log = table.sample(_LOG_ROWS, replace=True, random_state=rng)
    return log, table.sample(_TARGET_ROWS, replace=True, weights=weights, random_state=rng)


def measure(case: str, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    log, target = {"disasters": _disasters, "hint3": _hint3}[case](seed, rng)
    actions = np.unique(log["label"])
    action, even = rng.choice(actions, len(log)), 1 / len(actions)
    policies = {f"policy_{x}": 0.9 * (log[x] == action) + 0.1 * even for x in ("new", "old")}
    log = log.assign(reward=1.0 * (action == log["label"]), propensity=even, **policies)
    truths = [0.9 * (target[x] == target["label"]).mean() + 0.1 * even for x in ("new", "old")]
    figures = {}
    for name, scores in {"without": None, "with": [*log.filter(regex="^score_")]}.items():
        found = bayesope.evaluate(log, target, scores=scores, settings=ONE_CHAIN).policies
        pairs = list(zip((found[x].value for x in ("new", "old")), truths, strict=True))
        misses = [max(x.lower - truth, truth - x.upper, 0) for x, truth in pairs]
        figures[f"{name}: covers"] = np.mean([holds(*pair) for pair in pairs])
        figures[f"{name}: score"] = np.mean([width(x) for x, _ in pairs]) + 20 * np.mean(misses)
        figures[f"{name}: error"] = np.std([x.estimate - truth for x, truth in pairs], mean=0)
    return figures
