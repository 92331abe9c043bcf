"""A command for studies that repeat a measurement over seeds, and print its means by case."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesope.records import Interval
from bayesope.tables.duck import connect
from experiments.datasets import CACHE
from experiments.journal import resume
from experiments.markdown import markdown


@dataclass(frozen=True)
class Study:
    """A figure whose name ends in `error` is summed up as a root mean square."""

    measure: Callable[[str, int], Mapping[str, Any]]  # of a case and a seed
    cases: Sequence[str]
    logs: int = 200


def holds(interval: Interval, truth: float) -> bool:
    return bool(interval.lower <= truth <= interval.upper)


def width(interval: Interval) -> float:
    return interval.upper - interval.lower


def main(group: str, studies: Mapping[str, Study]) -> None:
    parser = argparse.ArgumentParser(prog=f"python -m experiments.{group}")
    parser.add_argument("names", nargs="*", metavar="STUDY", help=f"Of {', '.join(studies)}.")
    parser.add_argument("--logs", type=int, help="For each case.")
    parser.add_argument("--first-seed", type=int, default=1_000, help="Lower ones were tuned on.")
    options = parser.parse_args()
    for name in options.names or studies:
        study, first = studies[name], options.first_seed
        seeds = range(first, first + (options.logs or study.logs))
        jobs = [{"case": case, "seed": seed} for seed in seeds for case in study.cases]
        with connect():  # reviews share a database while one is open, and start sooner
            done = resume(CACHE / f"{group}-{name}.jsonl", study.measure, jobs)
        print(f"{name}: {len(seeds)} logs for each case\n\n{markdown(_means(done))}\n", flush=True)


def _means(done: pd.DataFrame) -> pd.DataFrame:
    figures = done.drop(columns=["case", "seed"]).astype(float)
    errors = [name for name in figures if name.endswith("error")]
    figures[errors] **= 2
    means = figures.groupby(done["case"], sort=False).mean()
    means[errors] = np.sqrt(means[errors])
    return means
