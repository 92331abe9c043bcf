"""A study's jobs, shared among processes and kept in journals."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.combinations.checkout import use_checkout
from experiments.datasets import CACHE
from experiments.journal import resume

Measure = Callable[..., Mapping[str, Any]]  # of a job's arguments, and `data`
_JOURNALS = 8  # each has one writer, however many processes there are


@dataclass(frozen=True)
class Run:
    seeds: range
    processes: int = 2
    data: Path | None = None
    against: Path | None = None  # another checkout, for the studies that compare

    def measure(
        self, measure: Measure, cases: Sequence[Mapping[str, Any]] = ({},), *, other: bool = False
    ) -> pd.DataFrame:
        """A row for each seed and case. `refusal` is empty where there was a review."""
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE / "compiled"))
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        checkout = self.against.resolve() if other and self.against else None
        setting = sha256(f"{checkout} {self.data is None}".encode()).hexdigest()[:8]
        journals: dict[Path, list[dict[str, Any]]] = {}
        for seed in self.seeds:
            name = f"combinations-{measure.__name__}-{setting}-{seed % _JOURNALS}.jsonl"
            journals.setdefault(CACHE / name, []).extend({"seed": seed, **case} for case in cases)
        guarded = partial(_guarded, measure, self.data)
        with ProcessPoolExecutor(
            self.processes, get_context("spawn"), use_checkout, (checkout,)
        ) as pool:
            parts = [pool.submit(resume, path, guarded, jobs) for path, jobs in journals.items()]
            done = pd.concat([part.result() for part in parts])
        return done.sort_values("seed", kind="stable", ignore_index=True)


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
