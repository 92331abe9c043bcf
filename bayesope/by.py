"""The same review, by group: of periods, segments, loggers or metrics."""

from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.cells.statistics import CellStatistics
from bayesope.fit import Shifts
from bayesope.review.analysis import Question, analyse
from bayesope.review.result import Result


def review_each(parts: Mapping[str, Reduction], question: Question) -> dict[str, Result]:
    """Groups of rows come from `Reduction.split`, which needs no second scan.

    Parts that differ only in their rewards, as metrics do, share the draws of the shift.
    """
    results: dict[str, Result] = {}
    fitted: list[tuple[CellStatistics, Shifts]] = []
    for name, part in parts.items():

        def report(stage: str, name: str = name) -> None:
            question.model.report(f"{name}: {stage}")

        known = next((shifts for cells, shifts in fitted if _same(cells, part.cells)), None)
        named = replace(question, model=replace(question.model, progress=report))
        results[name], shifts = analyse(part, named, known)
        if known is None:
            fitted.append((part.cells, shifts))
    return results


def _same(first: CellStatistics, second: CellStatistics) -> bool:
    names = (each.name for each in fields(first))
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)
