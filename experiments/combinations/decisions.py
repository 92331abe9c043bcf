"""How a world's decisions are drawn and written down, under each design.

Outcomes are linear in a decision's merit, so every design leaves the truth as it is. An episode or
a page has two actions, and their mean merit.
"""

import numpy as np
import pandas as pd

from experiments.combinations.world import MERIT, World

Columns = dict[str, np.ndarray]
ACTIONS = np.array(["basic", "plus", "premium"])
_ITEMS = 30  # in a group
_GRADED = 0.1


def _drawn(rng: np.random.Generator, chances: np.ndarray, steps: int = 1) -> np.ndarray:
    """(row, step)"""
    return (rng.random((len(chances), steps, 1)) > chances.cumsum(1)[:, None, :-1]).sum(2)


def draw_decisions(
    rng: np.random.Generator,
    world: World,
    context: np.ndarray,
    day: np.ndarray,
    retired: np.ndarray,
) -> Columns:
    """`action`, `propensity`, `dose` and `explored` are (row, step)."""
    options, policies, ramp = world.options, world.policies, world.calendar.ramp[day, None]
    steps, running = 1 + bool({"episodes", "slates"} & set(options)), policies["logger"][context]
    running = np.where(retired[:, None], policies["retired"][context], running)
    split, found = (1 - ramp) * running + ramp * policies[world.candidates[0]][context], {}
    if "arms" in options:
        names = list(world.columns)
        first = np.arange(len(names)) == 0
        moved = np.maximum(ramp, 0.3 * retired[:, None])
        arm = _drawn(rng, (1 - moved) / len(names) + moved * first)[:, 0]
        split = np.array([*world.columns.values()])[arm, context]
        found["arm"] = np.array(names)[arm]
    action = _drawn(rng, split, steps)
    found["propensity"] = np.take_along_axis(split, action, 1)
    if "bucket" in options:
        found["explored"] = explored = rng.random(action.shape) < 0.15 + 0.2 * ramp
        action = np.where(explored, _drawn(rng, 0 * split + 1 / 3, steps), _drawn(rng, running))
        found["propensity"] = np.where(explored, 1 / 3, np.nan)
    merit = MERIT[action]
    if "continuous" in options:
        found["dose"] = merit = (merit + rng.uniform(-0.5, 0.5, action.shape)) / 1.5
        found["propensity"] = 1.5 * found["propensity"]
    return found | {"action": action, "merit": merit.mean(1)}


def written(rng: np.random.Generator, world: World, rows: Columns, common: Columns) -> pd.DataFrame:
    """The table of those decisions. `common` has their outcomes, and all other columns."""
    if "eval_set" in world.options:
        return _eval_set(rng, world, rows, common)
    if "judges" in world.options:
        common = common | _judged(rng, common["reward"], rows["merit"], rows["context"])
    steps = [
        pd.DataFrame(common | _step(rng, world, rows, at)) for at in range(rows["action"].shape[1])
    ]
    if len(steps) == 1:
        return steps[0]
    steps[0] = steps[0].assign(reward=np.nan, **{x: 0 for x in ("views", "cost") if x in common})
    return pd.concat(x.assign(visit=rows["visit"], turn=at) for at, x in enumerate(steps))


def _judged(
    rng: np.random.Generator, reward: np.ndarray, merit: np.ndarray, context: np.ndarray
) -> Columns:
    """The judge favours the better action, and errs by context."""
    score = 0.5 * reward + 0.1 * merit + 0.1 * np.sin(context) + rng.normal(0, 0.2, len(reward))
    return {"judge": score, "reward": np.where(rng.random(len(reward)) < _GRADED, reward, np.nan)}


def _eval_set(
    rng: np.random.Generator, world: World, rows: Columns, common: Columns
) -> pd.DataFrame:
    """Each action is a model, and each policy a router."""
    outcomes = [name for name in ("reward", "views", "cost") if name in common]
    table = {name: column for name, column in common.items() if name not in outcomes}
    for model, merit in zip(ACTIONS, MERIT, strict=True):
        own: Columns = {name: rows[f"{name}_{model}"] for name in outcomes}
        if "judges" in world.options:
            own |= _judged(rng, own["reward"], merit, rows["context"])
        table |= {f"{name}_{model}": column for name, column in own.items()}
    for name, policy in world.columns.items():
        table[f"choice_{name}"] = ACTIONS[_drawn(rng, policy[rows["context"]])[:, 0]]
    return pd.DataFrame(table)


def _step(rng: np.random.Generator, world: World, rows: Columns, at: int) -> Columns:
    options, context, action = world.options, rows["context"], rows["action"][:, at]
    found = {"action": ACTIONS[action], "propensity": rows["propensity"][:, at]}
    if "arms" in options:
        return {"arm": rows["arm"]}
    if "bucket" in options:
        found["explored"] = rows["explored"][:, at]
    if "continuous" in options:
        found["action"] = rows["dose"][:, at]
    if "action_groups" in options:
        item = _ITEMS * action + rng.integers(_ITEMS, size=len(action))
        found = {
            "action": item,
            "kind": found["action"],
            "propensity": found["propensity"] / _ITEMS,
        }
    for name, policy in world.columns.items():
        if "continuous" in options:
            found[f"choice_{name}"] = (policy @ MERIT)[context]
        elif "action_groups" in options:
            found[f"choice_{name}"] = _ITEMS * _drawn(rng, policy[context])[:, 0]
        elif "fitted" in options:
            found |= {f"policy_{name}_{x}": policy[context, i] for i, x in enumerate(ACTIONS)}
        else:
            found[f"policy_{name}"] = policy[context, action]
    return found
