"""Audits that `bayesope audit` picks, beside as many random ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.calibration.design import POLICIES, POOLS, Case, Trial
from experiments.reviewing import intervals_of, review
from experiments.runner import Run

AUDITS = 500
_SEED = 2  # the rule was chosen on other logs
_FURTHER = ["mapper_b", "mapper_c"]
_REAL = [name for name in POOLS if name != "independent"]
# By name: the data sets, the rows a side, and the logs.
GROUPS = {"large": (_REAL, 200_000, 200), "one_mapper": (_REAL, 20_000, 27)}


def compare(trial: Trial, seed: int) -> dict[str, Any]:
    """The intervals after each kind of audit, whose labels are the true intents."""
    labels = dict.fromkeys(trial.log.filter(like="mapper_"), "category")  # read thrice, so quicker
    log, target = trial.log.astype(labels), trial.target.astype(labels)
    log["id"], intents = np.arange(len(log)), trial.options["intents"]
    picked = bayesope.audit(log, target, rows=AUDITS, row_id="id", intents=intents, seed=seed)
    at_random = np.random.default_rng(seed).choice(len(log), AUDITS, replace=False)
    found: dict[str, Any] = {"truth": trial.truth}
    for way, ids in (("picked", picked["id"].to_numpy()), ("random", at_random)):
        sheet = pd.DataFrame({"id": ids, "intent": log["truth"].to_numpy()[ids]})
        options: dict[str, Any] = trial.options | {"row_id": "id", "audits": sheet}
        options["intents"] = sorted({*intents, *sheet["intent"]})
        found[way] = intervals_of(review(log, target, **options), POLICIES)
    return found


def scores(fits: pd.DataFrame, way: str, quantity: str) -> pd.DataFrame:
    """For each log, means over its candidates, or over its intents above 2% of the target."""
    rows = []
    for intervals, truths in zip(fits[way], fits["truth"], strict=True):
        (lower, median, upper), truth = (
            np.transpose(intervals[quantity]),
            np.array(truths[quantity]),
        )
        kept = truth > (0.02 if quantity == "share" else -np.inf)
        miss = np.maximum(np.maximum(lower - truth, truth - upper), 0)
        each = {"width": upper - lower, "covers": miss == 0, "error": np.abs(median - truth)}
        rows.append({name: values[kept].mean() for name, values in each.items()})
    return pd.DataFrame(rows)


def table_row(name: str, fits: pd.DataFrame, quantity: str) -> list[str]:
    picked, random = (scores(fits, way, quantity) for way in ("picked", "random"))

    def ratio(column: str) -> str:
        mean = picked[column].mean() / random[column].mean()
        error = (picked[column] - mean * random[column]).sem() / random[column].mean()
        return f"{mean:.3f} ± {error:.3f}"

    covers = (
        f"{100 * x['covers'].mean():.1f} ± {100 * x['covers'].sem():.1f}" for x in (picked, random)
    )
    typical = np.exp(np.log(picked["width"] / random["width"]).mean())
    return [
        name,
        quantity,
        str(len(fits)),
        ratio("width"),
        f"{typical:.3f}",
        *covers,
        ratio("error"),
    ]


def report(fits: pd.DataFrame) -> str:
    rows = [
        table_row(str(name), part, quantity)
        for name, part in fits.groupby("group", sort=False)
        for quantity in ("value", "share")
    ]
    header = [
        "Group",
        "Of",
        "Logs",
        "Width",
        "Typical",
        "Covers, picked",
        "Covers, random",
        "Error",
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def measure(data: Path, group: str, data_set: str, number: int) -> dict[str, Any]:
    trial = Case(data_set, GROUPS[group][1], number, seed=_SEED).draw(data)
    if group == "one_mapper":
        log, target = (x.drop(columns=_FURTHER) for x in (trial.log, trial.target))
        trial = replace(trial, log=log, target=target)
    return compare(trial, number)


def _group(group: str, run: Run) -> Iterator[str]:
    names, _, logs = GROUPS[group]
    jobs = ({"group": group, "data_set": name, "number": n} for n in count() for name in names)
    chosen = list(islice(jobs, run.logs or logs))
    yield report(run.measure(f"audits-{group}", partial(measure, run.data), chosen))


PARTS = {group: partial(_group, group) for group in GROUPS}
