"""Do the rows that a review advises settle its open verdict? Do none, where it says so?"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.combinations.options import completed, study_options
from experiments.combinations.reviewing import measured, refusals, review
from experiments.combinations.rows import Tables, draw_tables
from experiments.combinations.world import World, make_world
from experiments.runner import Run, markdown

_PRESENT = {"log_rows": 2_000, "target_rows": 1_000}
_MOST_TIMES = 100  # the present rows. Larger advice is followed only so far, and counted apart


def advice(run: Run) -> Iterator[str]:
    done = measured(run, follows, 300)
    columns = ["advice", "drifting", "times", "settles", "wrongly"]
    reviewed = done[done["refusal"] == ""].reindex(columns=columns)
    still_open = reviewed.dropna(subset="advice").astype(dict.fromkeys(columns[1:], float))
    groups = dict(list(still_open.groupby("advice")))
    with_rows = still_open["advice"].isin([*_PRESENT, "audit", "together"])
    groups["all that give rows"] = still_open[with_rows]
    for drifting, name in enumerate(["no strong drift", "strong drift"]):
        among = still_open[still_open["drifting"] == drifting]
        groups[f"rows, {name}"] = among[with_rows[among.index]]
        groups[f"no number, {name}"] = among[among["advice"] == "no number"]
    table = {
        name: {
            "logs": len(group),
            "share of open": len(group) / len(still_open),
            "median times the rows": group["times"].median(),
            **group[["settles", "wrongly"]].mean(),
        }
        for name, group in groups.items()
        if len(group)
    }
    yield f"Open verdicts: {len(still_open)} of {len(reviewed)}"
    yield markdown(pd.DataFrame.from_dict(table, orient="index").rename_axis("advice"))
    yield refusals(done)


def advice_world(seed: int, data: Path | None = None) -> World:
    """Up to three options and a lift near the small log's noise. A fifth also drift strongly."""
    rng, drifting = np.random.default_rng([seed, 3]), _drifts(seed)
    options = completed([*study_options(seed, most=3), *["time"] * drifting])
    advantage = rng.choice([-1, 1]) * rng.uniform(0.02, 0.06)
    drift = 0.05 if drifting else None
    return make_world(seed, options, advantage=advantage, drift=drift, data=data)


def follows(seed: int, data: Path | None) -> dict[str, Any]:
    world = advice_world(seed, data)
    name, tables = world.candidates[0], draw_tables(world, *_PRESENT.values())
    result = review(world, tables)
    if result.policies[name].verdict != "cannot_tell":
        return {}
    kind, rows = _advised(result.plan()["policies"][name])
    found = {"advice": kind, "drifting": _drifts(seed)}
    if not rows:
        return found
    times = max(count / _PRESENT.get(each, _PRESENT["log_rows"]) for each, count in rows.items())
    if times > _MOST_TIMES:
        found["advice"] = f"over {_MOST_TIMES} times the rows"
    verdict = review(world, _collected(world, tables, rows)).policies[name].verdict
    wrong = "do_not_ship" if world.truth(name).lift > 0 else "ship"
    return found | {
        "times": times,
        "settles": verdict != "cannot_tell",
        "wrongly": verdict == wrong,
    }


def _drifts(seed: int) -> bool:
    return seed % 5 == 0


def _advised(plan: dict[str, Any]) -> tuple[str, dict[str, int]]:
    """The kind of advice, and the further rows that test it."""
    step = plan["next_step"]
    if not step:
        return "none", {}
    if plan["together"]:
        return "together", plan["together"]
    if step.get("rows") and step["remedy"] in (*_PRESENT, "audit"):
        return step["remedy"], {step["remedy"]: step["rows"]}
    if step["message"].startswith("No number"):
        return "no number", {each: (_MOST_TIMES - 1) * count for each, count in _PRESENT.items()}
    return f"{step['remedy']}, without rows", {}


def _collected(world: World, tables: Tables, rows: dict[str, int]) -> Tables:
    further = [min(rows.get(each, 0), _MOST_TIMES * count) for each, count in _PRESENT.items()]
    tables = tables.extended(draw_tables(world, *further, batch=1))
    audits = rows.get("audit") or rows.get("audits")
    return tables.audited(audits) if audits and world.pool else tables
