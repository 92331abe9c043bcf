"""The tables of the guides to judges, buckets and actions."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.actions import worlds
from experiments.datasets import read_table

SYSTEMS, GRADED = ["ONLINE-B", "GPT4-5shot", "Lan-BridgeMT", "NLLB_Greedy"], 150


def graded_translations(data: Path) -> pd.DataFrame:
    table = read_table(data, "judges/wmt23_zhen").query("system in @SYSTEMS")
    kept = np.random.default_rng(0).choice(table["request"].unique(), GRADED, replace=False)
    table = table.assign(human=table["human"].where(table["request"].isin(kept)))
    return table.reset_index(names="id")[["id", "request", "system", "judge_gpt4", "human"]]


def mailing_bucket(data: Path) -> pd.DataFrame:
    """A tenth of the trial stays random. Of the rest, only those who got no mail are kept."""
    table = read_table(data, "drift/email")[["action", "reward"]]
    table["explored"] = np.random.default_rng(0).random(len(table)) < 0.1
    table = table[table["explored"] | (table["action"] == "none")]
    return table.assign(choice_running="none", choice_new="mens")


def action_tables() -> dict[str, pd.DataFrame]:
    makers = worlds.episodes, worlds.slates, worlds.catalogues, worlds.prices
    chats, pages, items, prices = (x(np.random.default_rng(0), "simulated", None) for x in makers)
    logs = {"chats": chats.log, "pages": pages.log, "items": items.log, "prices": prices.log}
    return logs | {"catalogue": items.options["policy_table"]}
