"""Logs as companies keep them, with a known truth: three intents and independent mappers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from experiments.simulation import (
    FOLLOWER_TRUST,
    Simulation,
    draw_log,
    draw_traffic,
    intent_values,
    simulate,
    synthetic_pool,
)

POOL, WEAK_POOL = synthetic_pool(), synthetic_pool(accuracy=0.7)
INTENTS = POOL.intents.tolist()
MAPPERS = ["mapper_a", "mapper_b", "mapper_c"]
SOURCE = np.full(3, 1 / 3)
USER_CORRELATION, VISITS = 0.2, 10
KEPT_ONE_IN = 20
AUDITS = 150
BASKET, BASKET_SIGMA = np.array([60.0, 40.0, 25.0]), 1.2  # the mean basket of each intent
JUNK = 0.02
COARSE = dict(zip(INTENTS, ["sales", "support", "support"], strict=True))


def payoff_for(click_rate: float) -> np.ndarray:
    """Chances that a right guess pays, such that the log has this click rate."""
    return click_rate * np.array([1.5, 3.0, 4.5])


def _mix(rng: np.random.Generator) -> np.ndarray:
    return rng.dirichlet(np.ones(3))


def plain(rng: np.random.Generator) -> Simulation:
    """Clicks, or fixed payoffs, under which the shift is most of the uncertainty."""
    rows, clicks = rng.choice([500, 2_000, 10_000]), bool(rng.integers(2))
    payoff = payoff_for(0.1) if clicks else None
    return simulate(POOL, rng, rows, _mix(rng), payoff=payoff, clicks=clicks)


def rare_clicks(rng: np.random.Generator) -> Simulation:
    rows = rng.choice([2_000, 5_000, 20_000])
    return simulate(POOL, rng, rows, _mix(rng), payoff=payoff_for(0.005), clicks=True)


def repeat_users(rng: np.random.Generator, users: int = 300) -> Simulation:
    """A user has one intent, one action and a Beta-distributed chance of clicking."""
    mix, payoff, user = _mix(rng), payoff_for(0.15), np.repeat(np.arange(users), VISITS)
    intents, actions = rng.choice(3, users, p=SOURCE), rng.integers(3, size=users)
    concentration = 1 / USER_CORRELATION - 1
    chance = rng.beta(concentration * payoff[intents], concentration * (1 - payoff[intents]))
    items = np.array([rng.choice(np.flatnonzero(POOL.truth == intent)) for intent in intents])
    log = draw_traffic(POOL, rng, intents[user])
    follows = log["mapper_a"] == POOL.intents[actions[user]]
    log = log.assign(
        reward=(rng.random(len(user)) < (chance * (actions == intents))[user]).astype(float),
        propensity=1 / 3,
        policy_own=POOL.policy[items, actions][user],
        policy_follower=FOLLOWER_TRUST * follows + (1 - FOLLOWER_TRUST) / 3,
        user=user,
    )
    target = draw_traffic(POOL, rng, rng.choice(3, users, p=mix)[user]).assign(user=users + user)
    return Simulation(log, target, SOURCE, mix, intent_values(POOL, payoff))


def down_sampled(rng: np.random.Generator, rows: int = 20_000) -> Simulation:
    """Every converter is exported, and one in twenty of the rest."""
    full = simulate(POOL, rng, rows, _mix(rng), payoff=payoff_for(0.03), clicks=True)
    log = full.log.assign(export_weight=np.where(full.log["reward"] > 0, 1.0, KEPT_ONE_IN))
    kept = rng.random(rows) < 1 / log["export_weight"]
    return replace(full, log=log[kept], target=full.target[: rows // 10])


def audits(rng: np.random.Generator, rows: int = 2_000) -> Simulation:
    """Weak mappers; in each table, the rows with the most different labels are audited."""

    def audited(table: pd.DataFrame) -> pd.DataFrame:
        a, b, c = (table[mapper] for mapper in MAPPERS)
        agreements = (a == b).astype(int) + (a == c) + (b == c)
        return table.assign(intent=table["truth"].where(agreements.rank(method="first") <= AUDITS))

    full = simulate(WEAK_POOL, rng, rows, _mix(rng), payoff=payoff_for(0.2), clicks=True)
    return replace(full, log=audited(full.log), target=audited(full.target))


def revenue(rng: np.random.Generator, rows: int = 20_000) -> Simulation:
    """3% of rows buy a log-normal basket."""
    buys = simulate(POOL, rng, rows, _mix(rng), payoff=payoff_for(0.03), clicks=True)
    mean = buys.log["truth"].map(dict(zip(INTENTS, BASKET, strict=True))).to_numpy(float)
    basket = rng.lognormal(np.log(mean) - BASKET_SIGMA**2 / 2, BASKET_SIGMA)
    return replace(
        buys,
        log=buys.log.assign(reward=buys.log["reward"] * basket),
        intent_value={name: value * BASKET for name, value in buys.intent_value.items()},
    )


def seasons(rng: np.random.Generator, rows: int = 50_000) -> Simulation:
    """The target has rewards at the log's rates, and columns with them 20% higher and lower."""
    mix, payoff = _mix(rng), payoff_for(0.1)
    log = draw_log(POOL, rng, rng.choice(3, rows, p=SOURCE), payoff)
    target = draw_log(POOL, rng, rng.choice(3, rows, p=mix), payoff)

    def clicks(table: pd.DataFrame, factor: float = 1.0) -> pd.Series:
        return (rng.random(rows) < factor * table["reward"]).astype(float)

    target = target[[*MAPPERS, "truth"]].assign(
        reward=clicks(target), higher=clicks(target, 1.2), lower=clicks(target, 0.8)
    )
    log = log.assign(reward=clicks(log))
    return Simulation(log, target, SOURCE, mix, intent_values(POOL, payoff))


def taxonomies(rng: np.random.Generator, rows: int = 2_000) -> Simulation:
    """The third mapper is coarse, and 2% of every mapper's labels are one-off strings."""

    def relabelled(table: pd.DataFrame, name: str) -> pd.DataFrame:
        table = table.assign(mapper_c=table["mapper_c"].map(COARSE))
        for mapper in MAPPERS:
            junk = f"error {name} {mapper} " + table.index.astype(str)
            table[mapper] = table[mapper].mask(rng.random(rows) < JUNK, junk)
        return table

    full = simulate(POOL, rng, rows, _mix(rng), payoff=payoff_for(0.1), clicks=True)
    return replace(full, log=relabelled(full.log, "log"), target=relabelled(full.target, "target"))


@dataclass(frozen=True)
class Scenario:
    draw: Callable[[np.random.Generator], Simulation]
    options: dict[str, Any] = field(default_factory=dict)  # keywords of `bayesope.evaluate`
    logs: int = 200


SCENARIOS = {
    "plain": Scenario(plain, logs=300),
    "rare_clicks": Scenario(rare_clicks),
    "repeat_users": Scenario(repeat_users, {"unit": "user"}),
    "down_sampled": Scenario(down_sampled, {"sample_weight": "export_weight"}),
    "audits": Scenario(audits),
    "revenue": Scenario(revenue),
    "seasons": Scenario(seasons),
    "taxonomies": Scenario(taxonomies, {"intents": INTENTS}),
}


def draw_scenario(name: str, seed: int) -> Simulation:
    return SCENARIOS[name].draw(np.random.default_rng([seed, *name.encode()]))
