"""Do intervals cover, and do useless candidates stay unshipped, whatever the options?"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.combinations.options import OPTIONS, study_options
from experiments.combinations.reviewing import TO_AN_END, errors, measured, refusals, review
from experiments.combinations.rows import draw_tables
from experiments.combinations.world import make_world
from experiments.runner import Run, markdown

_FIGURES = ["lift", "guardrail_lift", "value", "guardrail_value"]


def coverage(run: Run) -> Iterator[str]:
    done = measured(run, covers, 600)
    reviewed = done[done["refusal"] == ""].reindex(columns=["seed", "pool", *_FIGURES])
    distance = reviewed[_FIGURES].abs()
    covered = (distance <= TO_AN_END).astype(float).where(distance.notna())
    far = (distance[_FIGURES[:2]] > 4).any(axis=1)
    table = {
        name: {"logs": among.sum(), **covered[among].mean(), "lifts off by 4": far[among].sum()}
        for name, among in _groups(reviewed).items()
    }
    yield markdown(pd.DataFrame.from_dict(table, orient="index").rename_axis("covered"))
    missed = reviewed[(distance > 4).any(axis=1)].set_index("seed")[_FIGURES]
    missed["options"] = [" ".join(study_options(seed)) for seed in missed.index]
    yield f"Misses by four standard errors: {(distance > 4).sum().to_dict()}"
    yield markdown(missed)
    yield refusals(done)


def null(run: Run) -> Iterator[str]:
    done = measured(run, ships, 600, [{"candidates": 1}, {"candidates": 20}])
    reviewed = done[done["refusal"] == ""].reindex(columns=["seed", "pool", "candidates", "ships"])
    table = {
        name: {
            "logs": reviewed["seed"][among].nunique(),
            **reviewed[among]
            .astype({"ships": float})
            .groupby("candidates")["ships"]
            .mean()
            .to_dict(),
        }
        for name, among in _groups(reviewed).items()
    }
    shares = pd.DataFrame.from_dict(table, orient="index").rename_axis("anything ships")
    yield markdown(shares.rename(columns={1: "1 candidate", 20: "20 candidates"}))
    yield refusals(done)


def covers(seed: int, data: Path | None) -> dict[str, Any]:
    world = make_world(seed, study_options(seed), candidates=2, data=data)
    found = errors(world, review(world, draw_tables(world)))
    return {"pool": world.pool and world.pool.name, **found}


def ships(seed: int, candidates: int, data: Path | None) -> dict[str, Any]:
    world = make_world(seed, study_options(seed), candidates=candidates, advantage=0, data=data)
    policies = review(world, draw_tables(world)).policies
    shipped = any(policies[name].verdict == "ship" for name in world.candidates)
    return {"pool": world.pool and world.pool.name, "ships": shipped}


def _groups(reviewed: pd.DataFrame) -> dict[str, pd.Series]:
    """All the logs; those with each number of options, each option, and each pool of mappers."""
    options = reviewed["seed"].map(study_options)
    counts, pools = options.map(len), reviewed["pool"]
    groups = {"all": counts > 0}
    groups |= {f"{count} at once": counts == count for count in sorted(set(counts))}
    groups |= {name: options.map({name}.issubset) for name in OPTIONS}
    groups |= {f"mappers of {name}": pools == name for name in sorted(set(pools.dropna()))}
    return {name: among for name, among in groups.items() if among.any()}
