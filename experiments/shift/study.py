"""The independent model's sampler, and the checks of the mappers."""

from collections.abc import Iterator
from functools import partial

from experiments.datasets import CACHE
from experiments.runner import Run, markdown
from experiments.shift import ranks
from experiments.shift.fits import Studies


def _table(part: str, run: Run) -> Iterator[str]:
    study = getattr(Studies(run.data, CACHE / "shift"), part)
    yield f"{study.__doc__}\n\n{markdown(study())}"


def _ranks(run: Run) -> Iterator[str]:
    found = ranks.study(run.logs or 100, CACHE / "shift" / "ranks.jsonl")
    yield f"p-values of uniform ranks\n\n{markdown(found)}"


PARTS = {name: partial(_table, name) for name in ("coverage", "checks", "convergence", "lumping")}
PARTS["ranks"] = partial(_ranks)
