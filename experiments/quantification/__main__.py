"""Target shares from one classifier and some labels, beside QuaPy. It resumes where it stopped."""

import argparse
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayesope.cells.reduction import reduce_tables
from experiments.audits.fits import default_shift
from experiments.datasets import CACHE, add_data_option
from experiments.journal import resume
from experiments.markdown import markdown
from experiments.quantification.rivals import quantify
from experiments.quantification.shifts import DATA_SETS, Shift, draw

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


def measure(shift: Shift) -> dict[str, Any]:
    """Each method's mean absolute error over the intents, and the coverage of ours."""
    source, target = as_mappers(shift.source), as_mappers(shift.target)
    counted = np.bincount(target["mapper_first"], minlength=len(shift.share)) / len(target)
    estimates, covers = {"Count the labels given": counted} | quantify(shift), {}
    for name, mappers in OURS.items():
        labelled = source[mappers].assign(intent=pd.Series(shift.labels))
        reduction = reduce_tables(labelled, target[mappers], with_rewards=False)
        order = np.argsort([int(intent) for intent in reduction.cells.intents])
        drawn = default_shift(reduction).target_share[..., order]
        lower, estimates[name], upper = np.quantile(drawn, [0.05, 0.5, 0.95], (0, 1))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shifts", type=int, default=200)
    parser.add_argument("--state", type=Path, default=CACHE / "quantification.jsonl")
    add_data_option(parser)
    options = parser.parse_args()
    jobs = ({"data_set": name, "number": number} for number in count() for name in DATA_SETS)
    chosen = tqdm(list(islice(jobs, options.shifts)), disable=None)
    print(
        report(resume(options.state, lambda **job: measure(draw(**job, data=options.data)), chosen))
    )


if __name__ == "__main__":
    main()
