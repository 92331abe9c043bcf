"""Refit the default model's constants, on logs that the calibration study does not report.

Each constant in turn goes a step up and down, and stays there if that lowers the loss by more
than Monte Carlo noise would. The loss is the mean, over data sets and sizes, of the interval score
relative to that of the shipped constants; pure and real shifts count half each. It resumes where it
stopped, and prints the record to put in bayesope/shift/priors.py.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesope import InputError, Priors, SamplerSettings
from experiments.calibration.design import DATA_SETS, SIZES, TUNING_SEED, Case
from experiments.calibration.drift import FAMILIES, UNSEEN_FAMILIES
from experiments.calibration.measure import measure
from experiments.calibration.report import interval_scores
from experiments.datasets import CACHE, add_data_option
from experiments.journal import resume

_NAMES = [field.name for field in fields(Priors)]
# Those of the default model, less the one that acts only on a target with rewards.
CONSTANTS = [name for name in _NAMES[_NAMES.index("dependence") :] if name != "reward_drift"]
_SHORT = SamplerSettings(num_chains=1, num_warmup=40, num_samples=250, thinning=1, retries=0)
_STEP, _LEAST_GAIN = 1.5, 0.02


def tuning_cases(rounds: int) -> list[Case]:
    real = [name for name in FAMILIES if name not in UNSEEN_FAMILIES]
    pure = [name for name, (kind, tuned) in DATA_SETS.items() if tuned and kind != "weak"]
    return [
        *(Case(name, 0, n, seed=TUNING_SEED) for name in real for n in range(3 * rounds)),
        *(
            Case(name, rows, n, seed=TUNING_SEED)
            for name in pure
            for rows in SIZES
            for n in range(rounds)
        ),
    ]


def search(loss: Callable[[Priors], float], start: Priors, names: Sequence[str]) -> Priors:
    """One constant at a time, until none moves."""
    best, moved = start, True
    while moved:
        moved = False
        for name in names:
            for factor in (_STEP, 1 / _STEP):
                try:
                    trial = replace(best, **{name: float(f"{getattr(best, name) * factor:.3g}")})
                except InputError:  # past the constant's range
                    continue
                if loss(trial) < (1 - _LEAST_GAIN) * loss(best):
                    best, moved = trial, True
                    break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--constants", nargs="+", choices=CONSTANTS, default=CONSTANTS)
    parser.add_argument("--rounds", type=int, default=9, help="logs for each data set and size")
    parser.add_argument("--state", type=Path, default=CACHE / "calibration" / "refit.jsonl")
    add_data_option(parser)
    options = parser.parse_args()

    def score(priors: dict[str, float], **case: Any) -> dict[str, float]:
        found = measure(Case(**case).draw(options.data), Priors(**priors), _SHORT)
        return interval_scores(*(np.array(found[key]["value"]) for key in ("default", "truth")))

    def scores(priors: Priors) -> pd.DataFrame:
        jobs = [asdict(case) | {"priors": asdict(priors)} for case in tuning_cases(options.rounds)]
        return (
            resume(options.state, score, jobs)
            .groupby(["rows", "data_set"])[["score", "covers"]]
            .mean()
        )

    @cache
    def loss(priors: Priors) -> float:
        found = scores(priors).assign(score=lambda own: own["score"] / scores(Priors())["score"])
        pure, real = (x for _, x in found.groupby(lambda key: key[1] in FAMILIES).mean().iterrows())
        changed = {name: x for name, x in asdict(priors).items() if x != getattr(Priors, name)}
        print(
            f"{changed}: pure {pure.round(2).to_dict()}, real {real.round(2).to_dict()}", flush=True
        )
        return float(pure["score"] + real["score"]) / 2

    print(search(loss, Priors(), options.constants))


if __name__ == "__main__":
    main()
