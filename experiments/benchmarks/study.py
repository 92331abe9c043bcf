"""Time bayesope beside its last release and nutpie. Use a quiet machine."""

import sys
from collections.abc import Iterator
from functools import partial

import pandas as pd

from experiments.benchmarks import targets
from experiments.datasets import CACHE
from experiments.runner import Run, markdown


def _timed(part: str, run: Run) -> Iterator[str]:
    rows, peer = run.settings.get("rows", 10**8), run.settings.get("peer-python", sys.executable)
    bench = targets.Bench(CACHE / "benchmarks", run.data.absolute(), int(rows), peer)
    yield markdown(pd.DataFrame(bench.lines(part)).set_index("Job"))


PARTS = {part: partial(_timed, part) for part in targets.PARTS}
