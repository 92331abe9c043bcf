"""Write policy tables for an Open Bandit campaign: Thompson sampling, and the uniform policy.

Thompson sampling draws a click rate for every item from its Beta prior and fills the three slots
with the best three. The table holds how often each item lands in each slot.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from experiments.datasets import locate

SLOTS = 3
POLICIES = ("thompson", "random")


def policy_table(data: Path, campaign: str, draws: int = 100_000, seed: int = 0) -> pd.DataFrame:
    prior = yaml.safe_load(locate(data, "obd/prior_bts.yaml").read_bytes())[campaign]
    items = len(prior["alpha"])
    rates = np.random.default_rng(seed).beta(prior["alpha"], prior["beta"], (draws, items))
    shown = np.argsort(-rates, axis=1)[:, :SLOTS]
    counts = [np.bincount(slot, minlength=items) for slot in shown.T]
    return pd.DataFrame(
        {
            "item_id": np.tile(np.arange(items), SLOTS),
            "position": np.repeat(np.arange(1, SLOTS + 1), items),
            "policy_thompson": np.concatenate(counts) / draws,
            "policy_random": 1 / items,
        }
    )
