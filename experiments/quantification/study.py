"""Target shares from one classifier and some labels, beside QuaPy."""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.quantification.rivals import quantify
from experiments.quantification.shifts import DATA_SETS, draw
from experiments.reviewing import ONE_CHAIN, ends
from experiments.runner import Run, markdown

RUNNER_UP_FROM = 0.1
OURS = {
    "bayesope, label": ["mapper_first"],
    "bayesope, runner-up": ["mapper_first", "mapper_second"],
}


def as_mappers(probability: np.ndarray) -> pd.DataFrame:
    """The first choice; and the second where it has a real chance, else the first again."""
    first, second = np.argsort(-probability, axis=1)[:, :2].T
    close = probability[np.arange(len(first)), second] > RUNNER_UP_FROM
    return pd.DataFrame({"mapper_first": first, "mapper_second": np.where(close, second, first)})


def measure(data: Path, data_set: str, number: int) -> dict[str, Any]:
    """Each method's mean absolute error over the intents, and the coverage of ours."""
    shift = draw(data_set=data_set, number=number, data=data)
    source, target = as_mappers(shift.source), as_mappers(shift.target)
    counted = np.bincount(target["mapper_first"], minlength=len(shift.share)) / len(target)
    estimates, covers = {"Count the labels given": counted} | quantify(shift), {}
    for name, mappers in OURS.items():
        labelled = source[mappers].assign(intent=pd.Series(shift.labels))
        shares = bayesope.estimate_shift(labelled, target[mappers], settings=ONE_CHAIN).shift
        found = (vars(shares[intent].target_share) for intent in sorted(shares, key=int))
        lower, estimates[name], upper = ends(found).T
        covers[name] = np.mean((lower <= shift.share) & (shift.share <= upper))
    errors = {name: np.abs(estimate - shift.share).mean() for name, estimate in estimates.items()}
    return {"error": errors, "covers": covers}


def report(fits: pd.DataFrame) -> str:
    errors, names = 100 * pd.DataFrame(list(fits["error"])), fits["data_set"]
    by_set = errors.groupby(names, sort=False).mean()
    table = by_set.T.assign(All=errors.mean(), Unseen=errors[~names.map(DATA_SETS)].mean())
    rivals = errors.columns.difference([*OURS, "Count the labels given"])
    best_here = names.map(by_set[rivals].idxmin(axis=1))
    others = {
        f"{errors[rivals].mean().idxmin()}, the best over all": errors[
            errors[rivals].mean().idxmin()
        ],
        "the best on each data set": pd.Series([errors.at[*each] for each in best_here.items()]),
    }
    lines = [markdown(table.rename_axis("Method")), ""]
    for name, covers in pd.DataFrame(list(fits["covers"])).items():
        lines.append(f"{name}: covers {covers.mean():.1%} on {len(fits)} shifts")
        for rival, error in others.items():
            ratio = errors[name].mean() / error.mean()
            spread = (errors[name] - ratio * error).sem() / error.mean()
            lines.append(f"  its error over that of {rival}: {ratio:.3f} ± {spread:.3f}")
    return "\n".join(lines)


def shares(run: Run) -> Iterator[str]:
    jobs = ({"data_set": name, "number": number} for number in count() for name in DATA_SETS)
    chosen = list(islice(jobs, run.logs or 200))
    yield report(run.measure("quantification", partial(measure, run.data), chosen))


PARTS = {"shares": shares}
