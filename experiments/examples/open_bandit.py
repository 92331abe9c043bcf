"""Write policy tables for an Open Bandit campaign: Thompson sampling, and the uniform policy.

Thompson sampling draws a click rate for every item from its Beta prior and fills the three slots
with the best three. The table holds how often each item lands in each slot.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from experiments.datasets import add_data_option, locate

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file to write")
    parser.add_argument("--campaign", choices=["all", "men", "women"], default="all")
    parser.add_argument("--policy", choices=POLICIES, default="thompson")
    parser.add_argument("--draws", type=int, default=100_000, help="from the prior")
    parser.add_argument("--seed", type=int, default=0)
    add_data_option(parser)
    options = parser.parse_args()
    table = policy_table(options.data, options.campaign, options.draws, options.seed)
    table[["item_id", "position", f"policy_{options.policy}"]].to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
