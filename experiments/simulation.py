"""Bandit logs with a known truth, drawn from a pool of items.

An action is a guess at the intent, and a right guess pays `payoff[intent]`. Logging is uniform.
The candidate `own` is the pool's policy; `follower` mostly takes the first mapper's label.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from experiments.mappers.pool import Pool

FOLLOWER_TRUST = 0.9  # the rest of the follower's probability is spread evenly


@dataclass(frozen=True)
class Simulation:
    """Tables for `bayesope.evaluate`. The column `truth` holds every row's intent."""

    log: pd.DataFrame
    target: pd.DataFrame
    source_share: np.ndarray  # (intent,) in the pool's order
    target_share: np.ndarray
    intent_value: dict[str, np.ndarray]  # by policy, `logging` among them

    def value(self, policy: str) -> float:
        return float(self.intent_value[policy] @ self.target_share)

    def lift(self, policy: str) -> float:
        return self.value(policy) - self.value("logging")


def synthetic_pool(num_intents: int = 3, accuracy: float = 0.85, num_mappers: int = 3) -> Pool:
    """Independent mappers that spread their errors evenly, and a policy that is 70% right."""
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(num_intents), 2_000)

    def guesses(right: float) -> np.ndarray:
        wrong = (truth + rng.integers(1, num_intents, len(truth))) % num_intents
        return np.where(rng.random(len(truth)) < right, truth, wrong)

    outputs = np.stack([guesses(accuracy) for _ in range(num_mappers)], 1)
    policy = 0.8 * np.eye(num_intents)[guesses(0.7)] + 0.2 / num_intents
    names = np.array([f"intent_{index:0{len(str(num_intents))}}" for index in range(num_intents)])
    return Pool(names, truth, outputs, policy, independent=True)


def simulate(
    pool: Pool,
    rng: np.random.Generator,
    rows: int,
    target_share: np.ndarray,
    source_share: np.ndarray | None = None,
    *,
    payoff: np.ndarray | None = None,
    clicks: bool = False,
    audited: int = 0,
) -> Simulation:
    """Draw `rows` a side. With `clicks`, a payoff is the chance of a reward of 1."""
    num_intents = len(pool.intents)
    if source_share is None:
        source_share = np.full(num_intents, 1 / num_intents)
    if payoff is None:
        payoff = np.arange(1.0, num_intents + 1)
    intents = rng.choice(num_intents, rows, p=source_share)
    log = draw_log(pool, rng, intents, payoff)
    if clicks:
        log["reward"] = (rng.random(rows) < log["reward"]).astype(float)
    if audited:
        log["intent"] = log["truth"].where(np.arange(rows) < audited)
    target = draw_traffic(pool, rng, rng.choice(num_intents, rows, p=target_share))
    return Simulation(log, target, source_share, target_share, intent_values(pool, payoff))


def draw_traffic(pool: Pool, rng: np.random.Generator, intents: np.ndarray) -> pd.DataFrame:
    """The mappers' outputs on one item of each given intent."""
    return _table(pool, intents, _draw_outputs(pool, rng, intents)[1])


def draw_log(
    pool: Pool, rng: np.random.Generator, intents: np.ndarray, payoff: np.ndarray
) -> pd.DataFrame:
    """One logged decision for each given intent."""
    num_intents = len(pool.intents)
    items, outputs = _draw_outputs(pool, rng, intents)
    actions = rng.integers(num_intents, size=len(intents))
    return _table(pool, intents, outputs).assign(
        reward=payoff[intents] * (actions == intents),
        propensity=1 / num_intents,
        policy_own=pool.policy[items, actions],
        policy_follower=_follower(outputs[:, 0] == actions, num_intents),
    )


def intent_values(pool: Pool, payoff: np.ndarray) -> dict[str, np.ndarray]:
    """Each policy's exact value on the pool's items of each intent."""
    num_intents, truth = len(pool.intents), pool.truth
    chance_right = {
        "logging": np.full(len(truth), 1 / num_intents),
        "own": pool.policy[np.arange(len(truth)), truth],
        "follower": _follower(pool.outputs[:, 0] == truth, num_intents),
    }
    return {
        name: payoff * np.bincount(truth, chance) / np.bincount(truth)
        for name, chance in chance_right.items()
    }


def _follower(agrees: np.ndarray, num_intents: int) -> np.ndarray:
    return FOLLOWER_TRUST * agrees + (1 - FOLLOWER_TRUST) / num_intents


def _draw_outputs(
    pool: Pool, rng: np.random.Generator, intents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    by_intent = np.argsort(pool.truth, kind="stable")
    sizes = np.bincount(pool.truth)
    starts = np.cumsum(sizes) - sizes

    def draw_items() -> np.ndarray:
        return by_intent[starts[intents] + rng.integers(sizes[intents])]

    items = draw_items()
    if not pool.independent:
        return items, pool.outputs[items]
    return items, np.stack([column[draw_items()] for column in pool.outputs.T], 1)


def _table(pool: Pool, intents: np.ndarray, outputs: np.ndarray) -> pd.DataFrame:
    names = pd.Series(pool.intents.astype(str)).array
    columns = {
        f"mapper_{chr(ord('a') + index)}": names.take(column)
        for index, column in enumerate(outputs.T)
    }
    return pd.DataFrame({**columns, "truth": names.take(intents)})
