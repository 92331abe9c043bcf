"""Results kept on disk as they come, so that a long study can stop and resume."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd


def resume(
    path: Path, measure: Callable[..., Mapping[str, Any]], jobs: Iterable[Mapping[str, Any]]
) -> pd.DataFrame:
    """One row for each job: its arguments, and what `measure(**job)` returned now or earlier."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    done = {json.dumps(job): result for job, result in map(json.loads, lines)}
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for job in jobs:
        key = json.dumps(job)
        if key not in done:
            line = json.dumps([job, measure(**job)], default=lambda value: value.tolist())
            with path.open("a", encoding="utf-8") as journal:
                print(line, file=journal)
            done[key] = json.loads(line)[1]
        rows.append({**job, **done[key]})
    return pd.DataFrame(rows)


def recorded(path: Path) -> pd.DataFrame:
    """The same rows for every job that has been done."""
    lines = path.read_text("utf-8").splitlines()
    return pd.DataFrame([{**job, **result} for job, result in map(json.loads, lines)])
