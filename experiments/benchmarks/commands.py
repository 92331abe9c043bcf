"""Time the whole command of either version, each run in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.datasets import ROOT
from experiments.mappers.pool import Pool
from experiments.runner import RELEASE, export_release
from experiments.simulation import simulate

CURRENT = "current"
_REFIT = """
import sys, time, bayesope
first, second = sys.argv[1:3], sys.argv[3:5]
bayesope.evaluate(*first).summary()
began = time.perf_counter()
bayesope.evaluate(*second).summary()
print(time.perf_counter() - began)
"""
_SCAN = """
import json, sys, time
from bayesope.cells.reduction import ReadOptions, reduce_tables
began = time.perf_counter()
reduce_tables(*sys.argv[1:3], options=ReadOptions(**json.loads(sys.argv[3])))
print(time.perf_counter() - began)
"""


class Finished(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float


def write_tables(pool: Pool, rows: int, seed: int, folder: Path) -> list[str]:
    rng = np.random.default_rng(seed)
    world = simulate(pool, rng, rows, rng.dirichlet(np.ones(len(pool.intents))))
    paths = table_paths(seed, folder)
    for table, path in zip((world.log, world.target), paths, strict=True):
        table.drop(columns="truth").to_csv(path, index=False)
    return paths


def table_paths(seed: int, folder: Path) -> list[str]:
    return [str(folder / f"{name}-{seed}.csv") for name in ("log", "target")]


@dataclass(frozen=True)
class Version:
    name: str  # CURRENT or RELEASE
    compiled: Path  # its compilation cache

    def review(self, arguments: list[str], verb: str = "evaluate") -> dict[str, Any]:
        """Time `bayesope VERB ARGUMENTS --out DIR`."""
        with tempfile.TemporaryDirectory() as out:
            run = self._python("-m", "bayesope", verb, *arguments, "--out", out)
            sampler = json.loads(Path(out, "summary.json").read_bytes())["sampler"]
        return {name: x for name, x in run._asdict().items() if name != "output"} | sampler

    def warm_review(self, arguments: list[str], verb: str = "evaluate") -> dict[str, Any]:
        """A run that added to the cache was not warm, and is made again."""
        for _ in range(3):
            before, measured = self._entries(), self.review(arguments, verb)
            if self._entries() == before:
                return measured
        raise RuntimeError(f"The cache in {self.compiled} does not settle. Does another use it?")

    def refit(self, first: list[str], second: list[str]) -> float:
        """Seconds for a second review in one Python process."""
        return float(self._python("-c", _REFIT, *first, *second).output)

    def scan(self, log: str, target: str, options: dict[str, str]) -> dict[str, float]:
        """What it takes to read and sum both tables."""
        run = self._python("-c", _SCAN, log, target, json.dumps(options))
        return {"seconds": float(run.output), "peak_mb": run.peak_mb}

    def _entries(self) -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in self.compiled.glob("*")}

    def _python(self, *arguments: str) -> Finished:
        home = str(export_release() if self.name == RELEASE else ROOT)
        cache = {"JAX_COMPILATION_CACHE_DIR": str(self.compiled)}
        return run_python([sys.executable, *arguments], home, cache)


def run_python(command: list[str], home: str, variables: dict[str, str]) -> Finished:
    """With the package in `home`, and with bytecode kept, as an installed package has it."""
    environment = os.environ | variables | {"PYTHONPATH": home, "PYTHONDONTWRITEBYTECODE": ""}
    began = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, env=environment, cwd=home
        )
        assert child.stdout is not None
        with child.stdout:
            output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            errors.seek(0)
            raise RuntimeError(f"{command} failed:\n{errors.read().decode()}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Finished(output, time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes)
