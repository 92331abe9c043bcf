"""How often intervals hold with independent mappers, on logs as companies keep them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from experiments.coverage.measure import measure
from experiments.coverage.scenarios import SCENARIOS
from experiments.runner import Run, markdown

INTERVALS = ("value", "lift", "psi", "value_with_drift", "lift_with_drift")
ALARMS = ("false_alarm", "detected")


def interleaved(names: list[str], logs: int | None) -> list[dict[str, Any]]:
    """Every scenario advances at the same pace, so that a study cut short is balanced."""
    counts = {name: logs or SCENARIOS[name].logs for name in names}
    order = sorted((seed / n, name, seed) for name, n in counts.items() for seed in range(n))
    return [{"scenario": name, "seed": seed} for _, name, seed in order]


def pooled_rate(hits: list[np.ndarray]) -> tuple[float, float]:
    """The rate over all logs, and a standard error that allows for a log's hits going together."""
    covered, asked = np.array([(one.sum(), one.size) for one in hits]).T
    rate = covered.sum() / asked.sum()
    return float(rate), float(np.linalg.norm(covered - rate * asked) / asked.sum())


def covers(intervals: list[list[float]]) -> np.ndarray:
    truth, lower, upper = np.transpose(intervals)
    return np.asarray((lower <= truth) & (truth <= upper))


def summarise(done: pd.DataFrame) -> pd.DataFrame:
    """Percentages and their standard errors, by scenario."""
    table = {}
    for name, logs in done.groupby("scenario"):
        found = logs.dropna(axis=1)
        hits = {key: list(found[key].map(covers)) for key in INTERVALS if key in found}
        hits |= {key: list(found[key].map(np.atleast_1d)) for key in ALARMS if key in found}
        rates = {key: 100 * np.array(pooled_rate(each)) for key, each in hits.items()}
        shown = {key: f"{rate:.1f} ± {error:.1f}" for key, (rate, error) in rates.items()}
        table[name] = {"logs": len(logs), **shown}
    return pd.DataFrame.from_dict(table, orient="index").fillna("")


def scenarios(run: Run) -> Iterator[str]:
    yield markdown(summarise(run.measure("coverage", measure, interleaved([*SCENARIOS], run.logs))))


PARTS = {"scenarios": scenarios}
