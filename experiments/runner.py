"""A study's jobs, shared among processes and kept in journals, and its tables.

It must not import bayesope, so that a worker can first choose which version to import.
"""

import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.datasets import CACHE, DEFAULT_DATA, ROOT
from experiments.journal import resume

Measure = Callable[..., Mapping[str, Any]]  # of a job's arguments
RELEASE = "4493cab"
_JOURNALS = 8  # each has one writer, however many processes there are


@dataclass(frozen=True)
class Run:
    """What the command line asks of a study."""

    logs: int | None = None
    first_seed: int = 1_000
    jobs: int = 1
    data: Path = DEFAULT_DATA
    out: Path | None = None
    quick: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)  # that one study alone takes

    def seeds(self, usual: int) -> range:
        return range(self.first_seed, self.first_seed + (self.logs or usual))

    def measure(
        self, name: str, measure: Measure, jobs: Sequence[Mapping[str, Any]], release: bool = False
    ) -> pd.DataFrame:
        """A row for each job, in order, by this checkout or by the last `release`."""
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE / "compiled"))
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        stem, checkout = CACHE / f"{name}{'-release' * release}", release and export_release()
        with ProcessPoolExecutor(self.jobs, get_context("spawn"), _start, (checkout,)) as pool:
            parts = [
                pool.submit(resume, Path(f"{stem}-{at}.jsonl"), measure, jobs[at::_JOURNALS])
                for at in range(_JOURNALS)
            ]
            done = [part.result() for part in parts]
        return pd.concat(done).sort_index(kind="stable").reset_index(drop=True)


Part = Callable[[Run], Iterable[str]]  # a study's PARTS each yield what is printed


def means_by_case(name: str, measure: Measure, cases: Sequence[str], logs: int = 200) -> Part:
    """Of `measure(case, seed)`. A figure whose name ends in `error` is a root mean square."""

    def part(run: Run) -> Iterator[str]:
        jobs = [{"case": case, "seed": seed} for seed in run.seeds(logs) for case in cases]
        done = run.measure(name, measure, jobs)
        figures = done.drop(columns=["case", "seed"]).astype(float)
        errors = [column for column in figures if column.endswith("error")]
        figures[errors] **= 2
        means = figures.groupby(done["case"], sort=False).mean()
        means[errors] = np.sqrt(means[errors])
        yield f"{name}: {len(run.seeds(logs))} logs for each case\n\n{markdown(means)}"

    return part


def export_release() -> Path:
    """The folder that holds the release's package."""
    folder = CACHE / f"release-{RELEASE}"
    if not folder.exists():
        packed = subprocess.check_output(["git", "archive", RELEASE, "bayesope"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="data")
    return folder


def _start(checkout: Any) -> None:
    if checkout:
        sys.path.insert(0, str(checkout))
        if Path(import_module("bayesope").__path__[0]).parent != checkout:
            raise RuntimeError(f"bayesope was not imported from {checkout}.")


def markdown(table: pd.DataFrame) -> str:
    def text(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    flat = table.reset_index()
    lines = [flat.columns, ["---"] * flat.shape[1], *flat.astype(object).to_numpy()]
    return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)
