"""Make the bundled demo: support routing on CLINC150's ten domains, with a known truth.

A router sends each request to one of ten queues, and earns 1 if the queue is right and resolves
it. The running router follows a classifier, and explores a lot. `balanced` explores less.
`specialist` also explores less, but serves only the queues that were busy when the log was made.
Since then the traffic has moved towards travel and dining.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.mappers.catalogue import load_pool
from experiments.mappers.pool import Pool

ROWS = 20_000
MAPPERS = ("words", "letters", "phrases")  # the features that each classifier sees
BUSY_QUEUES = ("banking", "credit_cards", "home", "utility", "work")
INTENTS = pd.DataFrame.from_dict(
    {
        "auto_and_commute": (0.04, 0.10, 0.70),
        "banking": (0.26, 0.13, 0.85),
        "credit_cards": (0.22, 0.11, 0.80),
        "home": (0.10, 0.08, 0.70),
        "kitchen_and_dining": (0.04, 0.14, 0.75),
        "meta": (0.03, 0.03, 0.55),
        "small_talk": (0.03, 0.04, 0.50),
        "travel": (0.05, 0.24, 0.80),
        "utility": (0.10, 0.07, 0.75),
        "work": (0.13, 0.06, 0.70),
    },
    orient="index",
    columns=["source_share", "target_share", "resolved"],
)


def routers(pool: Pool) -> dict[str, np.ndarray]:
    """Each router's probabilities (item, queue)."""
    queues = len(pool.intents)

    def follow(scores: np.ndarray, exploring: float) -> np.ndarray:
        return np.round((1 - exploring) * np.eye(queues)[scores.argmax(1)] + exploring / queues, 6)

    return {
        "logging": follow(pool.policy, 0.3),
        "balanced": follow(pool.policy, 0.1),
        "specialist": follow(pool.policy * np.isin(pool.intents, BUSY_QUEUES), 0.02),
    }


def draw_items(pool: Pool, rng: np.random.Generator, share: np.ndarray) -> np.ndarray:
    return rng.choice(len(pool.truth), ROWS, p=(share / np.bincount(pool.truth))[pool.truth])


def labels(pool: Pool, items: np.ndarray) -> pd.DataFrame:
    columns = [f"mapper_{name}" for name in MAPPERS]
    return pd.DataFrame(pool.intents[pool.outputs[items]], columns=columns)


def draw_log(pool: Pool, rng: np.random.Generator) -> pd.DataFrame:
    items = draw_items(pool, rng, INTENTS["source_share"].to_numpy())
    policies, intent = routers(pool), pool.truth[items]
    queue = rng.multinomial(1, policies["logging"][items]).argmax(1)
    resolved = rng.random(ROWS) < INTENTS["resolved"].to_numpy()[intent]
    return labels(pool, items).assign(
        queue=pool.intents[queue],
        reward=((queue == intent) & resolved).astype(int),
        propensity=policies.pop("logging")[items, queue],
        **{f"policy_{name}": chances[items, queue] for name, chances in policies.items()},
    )


def truth(pool: Pool) -> dict[str, object]:
    """Exact values on the pool that the rows are drawn from."""
    right = {
        name: np.bincount(pool.truth, chances[np.arange(len(chances)), pool.truth])
        / np.bincount(pool.truth)
        for name, chances in routers(pool).items()
    }
    by_intent = pd.DataFrame(right, index=INTENTS.index).mul(INTENTS["resolved"], axis=0)
    value, on_log = (INTENTS[share] @ by_intent for share in ("target_share", "source_share"))
    policies = pd.DataFrame(
        {
            "value": value,
            "lift": value - value["logging"],
            "lift_on_log": on_log - on_log["logging"],
        }
    )
    return {
        "psi": (INTENTS["target_share"] / INTENTS["source_share"]).round(6).to_dict(),
        "policies": policies.drop("logging").round(6).to_dict("index"),
    }


def write_demo(data: Path, folder: Path) -> None:
    pool, rng = load_pool("clinc_tfidf", data), np.random.default_rng(0)
    if list(pool.intents) != list(INTENTS.index):
        raise SystemExit(f"Expected CLINC150's ten domains, but found {pool.intents}.")
    log = draw_log(pool, rng)
    target = labels(pool, draw_items(pool, rng, INTENTS["target_share"].to_numpy()))
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (("log", log), ("target", target)):
        text = table.to_csv(index=False, lineterminator="\n")
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    (folder / "truth.json").write_text(json.dumps(truth(pool), indent=1) + "\n", "utf-8")
