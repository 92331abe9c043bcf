"""Systems' mean grades and their differences, beside the grades alone, ppi-python and cje-eval."""

import logging
import warnings
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import bayesope
from experiments.datasets import read_table
from experiments.runner import Run, markdown

JUDGES = {"wmt23_zhen": "judge_gpt4", "wmt23_ende": "judge_gpt4", "hanna": "judge_chatgpt"}
GRADES, SYSTEMS, REQUESTS = (30, 75, 300), 4, 1_000
Limits = list[tuple[float, float]]  # of each system's mean, then of its gain over the first


@cache
def _tables(data: Path, name: str) -> list[np.ndarray]:
    """(request, system) the judge's scores and the human grades."""
    table = read_table(data, f"judges/{name}").pivot(index="request", columns="system")
    return [table[column].dropna().to_numpy(float) for column in (JUDGES[name], "human")]


def ours(judge: np.ndarray, grade: np.ndarray, same: bool) -> Limits:
    request, system = np.indices(judge.shape).reshape(2, -1)
    log = pd.DataFrame({"request": request, "system": system, "judge": judge.ravel()})
    options: Any = {"arm": "system", "baseline": "0", "proxy": "judge", "unit": "request"}
    found = [*bayesope.evaluate(log.assign(reward=grade.ravel()), **options).policies.values()]
    return [
        (x.lower, x.upper)
        for x in [each.value for each in found] + [each.lift for each in found[1:]]
    ]


def _by_contrast(limits: Any, judge: np.ndarray, grade: np.ndarray, same: bool) -> Limits:
    """From a method for one mean. Differences are paired if the same requests were graded."""
    found = [limits(z, y) for z, y in zip(judge.T, grade.T, strict=True)]
    first, pairs = (
        found[0],
        zip((judge - judge[:, :1]).T[1:], (grade - grade[:, :1]).T[1:], strict=True),
    )
    if same:
        return found + [limits(z, y) for z, y in pairs]
    apart = [
        (np.mean(x) - np.mean(first), np.hypot(np.ptp(x), np.ptp(first)) / 2) for x in found[1:]
    ]
    return found + [(middle - half, middle + half) for middle, half in apart]


def _students(judge: np.ndarray, grade: np.ndarray) -> tuple[float, float]:
    seen = grade[~np.isnan(grade)]
    half = stats.t.ppf(0.95, len(seen) - 1) * seen.std(ddof=1) / np.sqrt(len(seen))
    return seen.mean() - half, seen.mean() + half


def _ppi(judge: np.ndarray, grade: np.ndarray) -> tuple[float, float]:
    from ppi_py import ppi_mean_ci

    graded = ~np.isnan(grade)
    return tuple(np.ravel(ppi_mean_ci(grade[graded], judge[graded], judge[~graded], alpha=0.1)))


def cje_eval(judge: np.ndarray, grade: np.ndarray, same: bool) -> Limits:
    import cje

    logging.getLogger("cje").setLevel(logging.ERROR)
    keys = "prompt_id", "judge_score", "oracle_label"
    rows = {
        f"s{at}": [
            dict(zip(keys, (str(n), *x), strict=True)) for n, x in enumerate(zip(z, y, strict=True))
        ]
        for at, (z, y) in enumerate(zip(judge.T.tolist(), grade.T.tolist(), strict=True))
    }
    with warnings.catch_warnings(action="ignore"):
        found = cje.analyze_dataset(fresh_draws_data=rows)
        gains = [found.compare_policies(at, 0, alpha=0.1) for at in range(1, len(rows))]
        means = zip(*found.confidence_interval(0.1), strict=True)
    return [*means, *((each["ci_lower"], each["ci_upper"]) for each in gains)]


METHODS: dict[str, Any] = {
    "bayesope": ours,
    "grades alone": partial(_by_contrast, _students),
    "ppi-python": partial(_by_contrast, _ppi),
    "cje-eval": cje_eval,
}


def measure(
    data: Path, method: str, name: str, grades: int, seed: int, useless: bool
) -> dict[str, Any]:
    """Requests are drawn with replacement, so the truth is the data set's own mean."""
    rng, same = np.random.default_rng([seed, grades]), seed % 2 == 0
    judge, human = _tables(data, name)
    systems, requests = (
        rng.choice(judge.shape[1], SYSTEMS, False),
        rng.integers(len(judge), size=REQUESTS),
    )
    truth = human[:, systems].mean(0)
    judge, human = judge[requests][:, systems], human[requests][:, systems]
    order = rng.random((REQUESTS, 1 if same else SYSTEMS)).argsort(0)
    judge = rng.permuted(judge, axis=0) if useless else judge
    lower, upper = np.transpose(
        METHODS[method](judge, np.where(order < grades, human, np.nan), same)
    )
    truth = np.r_[truth, truth[1:] - truth[0]]
    miss = (lower - truth).clip(0) + (truth - upper).clip(0)
    parts = {"means": slice(SYSTEMS), "differences": slice(SYSTEMS, None)}
    return {f"{x} cover": np.mean(miss[at] == 0) for x, at in parts.items()} | {
        f"{x} score": np.mean((upper - lower + 20 * miss)[at]) for x, at in parts.items()
    }


def _compared(run: Run, methods: list[str], draws: int, useless: bool) -> Iterator[str]:
    """Scores are over those of the grades alone, on the same draws."""
    jobs = [
        {"method": method, "name": name, "grades": grades, "seed": seed, "useless": useless}
        for seed in run.seeds(draws)
        for name in JUDGES
        for grades in GRADES
        for method in methods
    ]
    done = run.measure("judges", partial(measure, run.data), jobs).drop(columns=["seed", "useless"])
    means = done.groupby(["name", "grades", "method"], sort=False).mean()
    scores = [column for column in means if column.endswith("score")]
    means[scores] /= means[scores].xs("grades alone", level="method")
    yield markdown(means)
    yield markdown(means.groupby(["grades", "method"], sort=False).mean())


def judges(run: Run) -> Iterator[str]:
    return _compared(run, run.settings.get("methods", ",".join(METHODS)).split(","), 500, False)


def useless_judge(run: Run) -> Iterator[str]:
    return _compared(run, [*METHODS][:2], 100, True)


def favoured(case: str, seed: int) -> dict[str, Any]:
    """Both arms are right 60% of the time, and the judge adds 0.15 to the new one's score."""
    rng, grades = np.random.default_rng(seed), int(case.split()[0])
    arm, right = np.arange(2 * REQUESTS) % 2, 1.0 * (rng.random(2 * REQUESTS) < 0.6)
    log = pd.DataFrame({"arm": np.array(["control", "new"])[arm]})
    log["judge"] = 0.2 + 0.5 * right + 0.15 * arm + rng.normal(0, 0.2, len(arm))
    log["reward"] = np.where(log.index < 2 * grades, right, np.nan)
    new = bayesope.evaluate(log, arm="arm", proxy="judge").policies["new"]
    return {"ships": new.verdict == "ship", "covers": new.lift.lower <= 0 <= new.lift.upper}
