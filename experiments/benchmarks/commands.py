"""Time the whole command, each run in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.mappers.pool import Pool
from experiments.simulation import simulate

_REFIT = """
import sys, time, bayesope
first, second = sys.argv[1:3], sys.argv[3:5]
bayesope.evaluate(*first).summary()
began = time.perf_counter()
bayesope.evaluate(*second).summary()
print(time.perf_counter() - began)
"""


def write_tables(pool: Pool, rows: int, seed: int, folder: Path) -> list[str]:
    rng = np.random.default_rng(seed)
    world = simulate(pool, rng, rows, rng.dirichlet(np.ones(len(pool.intents))))
    paths = [str(folder / f"{name}-{seed}.csv") for name in ("log", "target")]
    for table, path in zip((world.log, world.target), paths, strict=True):
        table.drop(columns="truth").to_csv(path, index=False)
    return paths


def time_command(pool: Pool, rows: int, repeat: bool, home: str | None) -> dict[str, Any]:
    """A first command with an empty disk cache; then, on new tables, a later one and a refit.

    `home` is a folder with another version of the package.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        first, second = (write_tables(pool, rows, seed, folder) for seed in (0, 1))
        command = ["-m", "bayesope", "evaluate", "--json"]
        output, seconds, peak = run_python([*command, *first], folder, home)
        result = {"first, s": seconds, "peak, MB": peak}
        if repeat:
            result["later, s"] = run_python([*command, *second], folder, home)[1]
            refit = run_python(["-c", _REFIT, *first, *second], folder, home)[0]
            result["refit, s"] = float(refit)
    sampler = json.loads(output)["sampler"]
    return result | {name: sampler[name] for name in ("r_hat", "ess_bulk", "divergences")}


def run_python(
    arguments: list[str], folder: Path, home: str | None = None
) -> tuple[str, float, float]:
    """Standard output, seconds and peak megabytes, with compiled code kept in `folder`."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    began = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            [sys.executable, *arguments],
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            cwd=home,
        )
        assert child.stdout is not None
        with child.stdout:
            output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            errors.seek(0)
            raise RuntimeError(f"{arguments} failed:\n{errors.read().decode()}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return output, time.perf_counter() - began, megabytes
