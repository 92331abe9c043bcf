"""Write three public logs for `bayesope backtest`; or backtest each, and pool the hits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.datasets import CACHE, locate, read_table
from experiments.examples.open_bandit import policy_table
from experiments.examples.stroke import stroke_log
from experiments.runner import Run, markdown

_TRUST = 0.9  # a router spreads the rest of its probability evenly


def disaster_log(data: Path) -> pd.DataFrame:
    """A tweet goes to one of seven desks, and the right one pays 1. The logger follows the old
    router half of the time. Tweets and mappers are real, and the logger's coin is simulated."""
    table = read_table(data, "drift/disasters")
    desks = np.unique(table["label"])
    chances = {
        name: trust * (table[[router]].to_numpy() == desks) + (1 - trust) / len(desks)
        for name, router, trust in [
            ("propensity", "router_old", 0.5),
            ("policy_old", "router_old", _TRUST),
            ("policy_new", "router_new", _TRUST),
        ]
    }
    taken = np.random.default_rng(0).multinomial(1, chances["propensity"]).argmax(1)
    log = table.filter(regex="^time|^mapper_").assign(action=desks[taken])
    log["reward"] = (log["action"] == table["label"]).astype(int)
    return log.assign(**{name: each[np.arange(len(log)), taken] for name, each in chances.items()})


def runs(data: Path, folder: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Each backtest's name, log and options. The logs that need preparing go in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    stroke_log(data).to_csv(folder / "stroke.csv", index=False)
    disaster_log(data).to_csv(folder / "disasters.csv", index=False)
    options = {"time": "month", "period": "quarter", "intent": "subtype"}
    yield "Stroke trial, by quarter", folder / "stroke.csv", options | {"reward": "dead_14d"}
    yield "Disasters, by day", folder / "disasters.csv", {"time": "time", "period": "day"}
    for campaign in ("all", "men", "women"):
        table = folder / f"thompson_{campaign}.csv"
        policy_table(data, campaign).drop(columns="policy_random").to_csv(table, index=False)
        options = {"time": "timestamp", "reward": "click", "propensity": "propensity_score"}
        options |= {"action": "item_id", "policy_table": str(table)}
        yield (
            "Open Bandit, by day",
            locate(data, f"obd/random/{campaign}/{campaign}.csv.gz"),
            options,
        )


def measure(name: str, log: str, options: dict[str, Any]) -> dict[str, Any]:
    result = bayesope.backtest(log, **options).to_dict()
    return {"backtest": result["backtest"], "warnings": [x["code"] for x in result["warnings"]]}


def pooled(run: Run) -> Iterator[str]:
    """With --out, it only writes the logs to that folder."""
    listed = runs(run.data, run.out or CACHE / "backtests")
    jobs = [{"name": name, "log": str(log), "options": options} for name, log, options in listed]
    if run.out:
        return
    done = run.measure("history-backtests", measure, jobs)
    tallies = pd.DataFrame(
        {"log": name, "of": what, "method": method, **tally}
        for own, found in zip(done["name"], done["backtest"], strict=True)
        for name in (own, "Pooled")
        for what in ("values", "lifts")
        for method, tally in found[what].items()
    )
    means = ["error", "noise", "width"]
    tallies[means] = tallies[means].pow([2, 2, 1]).mul(tallies["trials"], axis=0)
    table = tallies.groupby(["log", "of", "method"]).sum()
    table[means] = table[means].div(table["trials"], axis=0).pow([0.5, 0.5, 1])
    yield markdown(table.assign(coverage=table["hits"] / table["trials"]))
    yield done[["name", "warnings"]].to_string()
