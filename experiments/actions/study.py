"""Coverage and width beside the textbook estimators, and false ships where an assumption breaks."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bayesope
from experiments.actions import worlds
from experiments.reviewing import holds, width
from experiments.runner import Run, markdown

# Each one's maker, and the data sets that take turns with the simulation.
DESIGNS = {
    "episodes": (worlds.episodes, ["exams"]),
    "slates": (worlds.slates, ["satimage", "pendigits"]),
    "catalogues": (worlds.catalogues, ["letter", "optdigits"]),
    "prices": (worlds.prices, ["vehicle", "yeast"]),
}


def measure(data: Path | None, design: str, seed: int, broken: bool) -> dict[str, Any]:
    make, sets = DESIGNS[design]
    source = sets[seed // 2 % len(sets)] if seed % 2 and data else "simulated"
    trial = make(np.random.default_rng(seed), source, data, broken)
    new = bayesope.evaluate(trial.log, simultaneous=False, **trial.options).policies["new"]
    reach = 1.645 * trial.terms.std(ddof=1) / np.sqrt(len(trial.terms))
    return {
        "real": source != "simulated",
        "value covers": holds(new.value, trial.value),
        "lift covers": holds(new.lift, trial.lift),
        "textbook covers": abs(trial.terms.mean() - trial.value) <= reach,
        "width": width(new.value),
        "textbook width": 2 * reach,
        "ships": new.verdict == "ship",
    }


def _measured(run: Run, logs: int, broken: bool) -> Any:
    names = run.settings.get("designs", ",".join(DESIGNS)).split(",")
    jobs = [{"design": x, "seed": y, "broken": broken} for y in run.seeds(logs) for x in names]
    return run.measure("actions", partial(measure, run.data), jobs).drop(columns=["seed", "broken"])


def coverage(run: Run) -> Iterator[str]:
    done = _measured(run, 300, False).drop(columns="ships")
    done["width"] = np.log(done["width"] / done.pop("textbook width").where(lambda x: x > 0))
    for keys in (["design"], ["design", "real"]):
        means = done.groupby(keys, sort=False).mean()
        yield markdown(means.assign(width=np.exp(means["width"])))


def broken(run: Run) -> Iterator[str]:
    yield markdown(
        _measured(run, 100, True).groupby("design", sort=False)[["ships", "lift covers"]].mean()
    )


PARTS = {"coverage": coverage, "broken": broken}
