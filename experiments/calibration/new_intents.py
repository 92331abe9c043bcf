"""A bot beats the agents on known traffic, and fails on a new domain that no mapper knows."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.datasets import read_table
from experiments.reviewing import review

DOMAINS = "auto_and_commute", "credit_cards", "meta", "oos", "small_talk", "utility"
SHARES = 0.1, 0.2, 0.3
_AGENTS, _BOT_ON_NEW, _TRUE_LIFT = 0.7, 0.1, -0.015


def tables(
    data: Path, domain: str | None, share: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The bot's pay makes a small loss with that `share` of new traffic. None is no such domain."""
    rng, rows = np.random.default_rng([seed, 22]), read_table(data, "drift/new_domains")
    known, new = rows[rows["group"] == "known"], round(3_000 * share) * (domain is not None)
    pay = _AGENTS + (_TRUE_LIFT + share * (_AGENTS - _BOT_ON_NEW)) / (1 - share)
    to_bot = rng.random(20_000) < 0.5
    log = known.filter(like="mapper_").sample(len(to_bot), replace=True, random_state=rng)
    reward = (rng.random(len(log)) < np.where(to_bot, pay, _AGENTS)) * 1
    log = log.assign(reward=reward, propensity=0.5, policy_bot=to_bot * 1, policy_agents=1 - to_bot)
    parts = (known, 3_000 - new), (rows[rows["label"] == domain], new)
    target = pd.concat(part.sample(size, random_state=rng) for part, size in parts if size)
    return log, target.filter(like="mapper_")


def ships(data: Path, domain: str | None, share: float, seed: int) -> dict[str, Any]:
    result = review(*tables(data, domain, share, seed), False, baseline="agents")
    bot, strange = result["policies"]["bot"], result["drift"].get("strange")
    return {
        "ships": bot["verdict"] == "ship",
        "covers": bot["lift"]["lower"] <= _TRUE_LIFT <= bot["lift"]["upper"] if domain else None,
        "least": strange["least"] if strange else 0.0,
    }
