"""A world's tables put through the public interface, and the answers set against the truth."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

import pandas as pd

import bayesope
from experiments.combinations.options import DESIGNS, keywords_of
from experiments.combinations.rows import Tables
from experiments.combinations.world import World
from experiments.runner import Measure, Run

TO_AN_END = NormalDist().inv_cdf(0.95)  # standard errors, in a 90% interval
_OF_DECISIONS = {"time", "matures", "logger", "per", "guardrail", "baseline", "policies"}
_OF_DECISIONS |= set(keywords_of(DESIGNS))
_OF_THE_LOG = {"estimate_propensity", "features"}


def review(world: World, tables: Tables, **changed: Any) -> bayesope.Result:
    """Stored statistics are reviewed with no option but the baseline."""
    keywords = world.keywords | changed
    if "stored" not in world.options:
        return bayesope.evaluate(tables.log, tables.target, **keywords)
    baseline = keywords.get("baseline")
    if len(world.candidates) < 8 or not world.baseline_is_column:
        keywords.pop("baseline", None)  # only many candidates need it when they are reduced
    with tempfile.TemporaryDirectory() as folder:
        paths = [_reduced(tables.log, Path(folder, "log.parquet"), keywords)]
        if tables.target is not None:
            lacking = _OF_THE_LOG | (set() if "decisions" in world.options else _OF_DECISIONS)
            held = {key: value for key, value in keywords.items() if key not in lacking}
            paths.append(_reduced(tables.target, Path(folder, "target.parquet"), held))
        return bayesope.evaluate(*paths, baseline=baseline)


def _reduced(table: pd.DataFrame, path: Path, keywords: dict[str, Any]) -> Path:
    bayesope.reduce(table, path, **keywords)
    return path


def standard_errors(interval: Any, truth: float) -> float:
    """From the truth to the estimate, by the interval's half on the truth's side."""
    half = abs(
        (interval.upper if truth > interval.estimate else interval.lower) - interval.estimate
    )
    return (interval.estimate - truth) * TO_AN_END / max(half, 1e-12)


def errors(world: World, result: bayesope.Result) -> dict[str, float]:
    """The first candidate's, in standard errors. A guardrail that is left out raises KeyError."""
    name = world.candidates[0]
    policy, truth = result.policies[name], world.truth(name)
    found = {
        "lift": standard_errors(policy.lift, truth.lift),
        "value": standard_errors(policy.value, truth.value),
    }
    if "guardrail" in world.options:
        cost, truth = policy.guardrails["cost"], world.truth(name, "cost")
        found["guardrail_lift"] = standard_errors(cost.lift, truth.lift)
        found["guardrail_value"] = standard_errors(cost.value, truth.value)
    return found


def measured(
    run: Run, measure: Measure, logs: int, cases: Sequence[Any] = ({},), release: bool = False
) -> pd.DataFrame:
    """A row for each seed and case. `refusal` is empty where there was a review."""
    data, step = run.data if run.data.is_dir() else None, int(run.settings.get("every", 1))
    jobs = [
        {"seed": seed, **case} for seed in run.seeds(logs) if seed % step == 0 for case in cases
    ]
    name = f"combinations-{measure.__name__}{'-simulated' * (data is None)}"
    return run.measure(name, partial(_guarded, measure, data), jobs, release)


def _guarded(measure: Measure, data: Path | None, **job: Any) -> dict[str, Any]:
    try:
        return {**measure(**job, data=data), "refusal": ""}
    except Exception as error:  # a crash is listed with the refusals, under its own type
        return {"refusal": f"{type(error).__name__}: {error}"}


def refusals(done: pd.DataFrame) -> str:
    refused = done[done["refusal"] != ""]
    messages = refused["refusal"].str.replace(r"\S*/", "", regex=True).str[:160]  # less folders
    lines = [
        f"- Seeds {', '.join(map(str, seeds.unique()[:8]))} ({len(seeds)} in all): {message}"
        for message, seeds in refused.groupby(messages)["seed"]
    ]
    return "\n".join([f"Refused: {len(refused)} of {len(done)}", *lines])
