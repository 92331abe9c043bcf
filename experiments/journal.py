"""Results kept on disk as they come, so that a long study can stop and resume.

Each line holds a job, its result and the fingerprint of the code that made it. Lines of other code
stay in the file, and are never read.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.datasets import ROOT

_FOLDERS = ("bayesope", "models", "experiments")
_SOURCES = {".py", ".html", ".css", ".js"}


def fingerprint(root: Path) -> str:
    """Of the names and contents of the sources. A study's README may change without effect."""
    paths = (path for folder in _FOLDERS for path in (root / folder).rglob("*"))
    names = sorted(path.relative_to(root).as_posix() for path in paths if path.suffix in _SOURCES)
    digests = {name: hashlib.sha256((root / name).read_bytes()).hexdigest() for name in names}
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]


CODE = fingerprint(ROOT)  # on import, because a running study keeps the code that it loaded


def resume(
    path: Path, measure: Callable[..., Mapping[str, Any]], jobs: Iterable[Mapping[str, Any]]
) -> pd.DataFrame:
    """One row for each job: its arguments, and what `measure(**job)` returned with this code."""
    done = _done(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for job in jobs:
        key = json.dumps(job)
        if key not in done:
            line = json.dumps([job, measure(**job), CODE], default=lambda value: value.tolist())
            with path.open("a", encoding="utf-8") as journal:
                journal.write(f"\n{line}")  # the break first, which ends a line that was cut short
            done[key] = json.loads(line)[1]
        rows.append({**job, **done[key]})
    return pd.DataFrame(rows)


def _done(path: Path) -> dict[str, dict[str, Any]]:
    """This code's results, by their job's JSON. A line that was cut short lacks the ending."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    entries = (json.loads(line) for line in lines if line.endswith(f'"{CODE}"]'))
    return {json.dumps(job): result for job, result, _ in entries}
