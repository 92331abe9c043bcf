"""Is coverage bought with width?"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.combinations.options import DESIGNS, OPTIONS
from experiments.combinations.reviewing import measured, refusals, review
from experiments.combinations.rows import draw_tables
from experiments.combinations.world import make_world
from experiments.runner import Run, markdown

_ALONE = ["none", *(name for name, option in OPTIONS.items() if not option.implies)]
_ALONE = [name for name in _ALONE if name not in DESIGNS]  # which the release lacks
_STEADY = ["steady", "steady with time"]
_CASES = [{"case": case} for case in [*_ALONE, *_STEADY]]


def width(run: Run) -> Iterator[str]:
    done = measured(run, lift_width, 20, _CASES)
    ours = _figures(done)
    table = pd.DataFrame({"width": ours["width"].median(), "covers": ours["covers"].mean()})
    cost_of_time = f"On a steady log, `time` widens the lift {_cost_of_time(ours):.2f} times"
    other_done = measured(run, lift_width, 20, _CASES, release=True)
    other = _figures(other_done)
    ratio = (ours["width"] / other["width"]).where(other["covers"] == 1)
    table = table.assign(other_covers=other["covers"].mean(), width_ratio=ratio.median())
    table.loc["one option or none", "width_ratio"] = ratio[_ALONE].stack().median()
    cost_of_time += f" (the release: {_cost_of_time(other):.2f})"
    yield markdown(table)
    yield f"{cost_of_time}."
    yield refusals(done)
    yield f"The release. {refusals(other_done)}"


def lift_width(seed: int, case: str, data: Path | None) -> dict[str, Any]:
    """Both steady cases review the same rows."""
    options = ["time"] if case in _STEADY else [case] * (case != "none")
    world = make_world(seed, options, steady=case in _STEADY, data=data)
    changed = {"time": None} if case == "steady" else {}
    name = world.candidates[0]
    lift = review(world, draw_tables(world), **changed).policies[name].lift
    covers = lift.lower <= world.truth(name).lift <= lift.upper
    return {"width": lift.upper - lift.lower, "covers": covers}


def _figures(done: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each by seed and case."""
    figures = done.set_index(["seed", "case"]).reindex(columns=["width", "covers"]).astype(float)
    return {name: figures[name].unstack()[[*_ALONE, *_STEADY]] for name in figures}


def _cost_of_time(figures: dict[str, pd.DataFrame]) -> float:
    return float((figures["width"]["steady with time"] / figures["width"]["steady"]).median())
