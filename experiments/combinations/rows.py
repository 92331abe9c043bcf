"""A world's tables: rows are drawn, and then written in the columns that its options declare."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from experiments.combinations.mappers import MAPPERS
from experiments.combinations.options import MATURING_DAYS
from experiments.combinations.world import BASELINE, LOG_DAYS, MERIT, World

LOG_ROWS, TARGET_ROWS = 25_000, 10_000
ACTIONS = np.array(["basic", "plus", "premium"])
_ROWS_OF_A_USER = 6  # on average
_COUNTRIES, _DEVICES = np.array(["de", "fr", "jp", "us"]), np.array(["phone", "desktop"])
_INTENTS = np.array([f"topic_{letter}" for letter in "abcdefghij"])
_Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Tables:
    log: pd.DataFrame
    target: pd.DataFrame | None
    true_intent: np.ndarray  # of the log's rows

    def extended(self, further: "Tables") -> "Tables":
        log = pd.concat([self.log, further.log], ignore_index=True)
        targets = [self.target, further.target]
        target = None if self.target is None else pd.concat(targets, ignore_index=True)
        return Tables(log, target, np.concatenate([self.true_intent, further.true_intent]))

    def audited(self, rows: int) -> "Tables":
        """With the true intent on that many of the log's rows, picked at random."""
        picked = np.random.default_rng(0).permutation(len(self.log)) < rows
        intent = pd.Series(self.true_intent).where(picked)
        return replace(self, log=self.log.assign(intent=intent))


def draw_tables(
    world: World, log_rows: int = LOG_ROWS, target_rows: int = TARGET_ROWS, *, batch: int = 0
) -> Tables:
    """Each `batch` is another sample of the same days, with other users."""
    log, true_intent = _table(world, log_rows, False, batch)
    target = _table(world, target_rows, True, batch)[0] if world.has_target else None
    return Tables(log, target, true_intent)


def _table(world: World, size: int, is_target: bool, batch: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng, options = np.random.default_rng([world.seed, 1 + is_target, batch]), world.options
    with_decisions = not is_target or "decisions" in options
    rows = _draw_rows(rng, world, size * (6 if "weights" in options else 1), is_target)
    if "weights" in options:
        rows = _exported(rng, world, rows, with_decisions)
    rows = {name: column[:size] for name, column in rows.items()}
    rows["user"] = rows["user"] + (2 * batch + is_target) * 10**9
    columns = _context_columns(rng, world, rows)
    if with_decisions:
        columns |= _decision_columns(world, rows, is_target)
    true_intent = _INTENTS[world.population.level["intent"][rows["context"]]]
    return pd.DataFrame(columns), true_intent


def _draw_rows(rng: np.random.Generator, world: World, size: int, is_target: bool) -> _Columns:
    """A user's rows share a day, a context and an action, and often their luck."""
    calendar, population = world.calendar, world.population
    leaving = 1 / _ROWS_OF_A_USER if "units" in world.options else 1
    user = (rng.random(size) < leaving).cumsum()
    users = user.max(initial=0) + 1
    first, end = (LOG_DAYS, len(calendar.trend)) if is_target else (0, LOG_DAYS)
    day = rng.integers(first, end, size=users)
    shares = population.log_share, population.target_share
    before, after = (rng.choice(len(share), users, p=share) for share in shares)
    context = np.where(is_target | (rng.random(users) < calendar.mix_moved[day]), after, before)
    retired = rng.random(users) < calendar.retired_share[day]
    ramp, policies = calendar.ramp[day, None], world.policies
    split = (1 - ramp) * policies["logger"][context] + ramp * policies[world.candidates[0]][context]
    split[retired] = policies["retired"][context[retired]]
    action = (rng.random((users, 1)) > split.cumsum(axis=1)[:, :-1]).sum(axis=1)
    rows = {"day": day, "context": context, "action": action, "retired": retired}
    mean = {name: metric.mean(**rows)[user] for name, metric in world.metrics.items()}
    rows |= {"propensity": split[np.arange(users), action], "age": rng.integers(18, 80, users)}
    rows = {name: column[user] for name, column in rows.items()}

    luck = np.where(rng.random(size) < 0.7, rng.random(users)[user], rng.random(size))
    success = luck < mean["reward"]
    rows["moment"] = rows["day"] + rng.random(size)
    delay = MATURING_DAYS * (0.65 + 0.3 * MERIT[rows["action"]]) * rng.uniform(0.7, 1, size)
    arrived = rows["moment"] + delay < end if "late" in world.options else True
    amount = rng.gamma(2, 1 / 2, size) if world.continuous else 1.0
    return rows | {
        "user": user,
        "reward": arrived * success * amount,
        "views": 1 + success + rng.poisson(4 * mean["views"]),
        "cost": arrived
        * mean["cost"]
        * rng.gamma(4, 1 / 4, users)[user]
        * rng.gamma(8, 1 / 8, size),
    }


def _exported(rng: np.random.Generator, world: World, rows: _Columns, by_reward: bool) -> _Columns:
    """The export favours some contexts, and thins the rows without a reward, by their action."""
    favoured = world.population.patterns.sum(axis=0)[rows["context"]] >= 0
    thinned = np.where(by_reward & (rows["reward"] == 0), 0.5 - 0.15 * MERIT[rows["action"]], 1)
    chance = np.where(favoured, 1, 0.5) * thinned
    kept = rng.random(len(chance)) < chance
    return {name: column[kept] for name, column in (rows | {"weight": 1 / chance}).items()}


def _context_columns(rng: np.random.Generator, world: World, rows: _Columns) -> _Columns:
    context, population = rows["context"], world.population
    level = {name: column[context] for name, column in population.level.items()}
    score = 0.5 + 0.3 * population.code["ease"] + 0.15 * population.code["country"]
    by_option = {
        "intent": {"intent": _INTENTS[level["intent"]]},
        "segment": {"country": _COUNTRIES[level["country"]]},
        "second_segment": {"device": _DEVICES[level["device"]]},
        "scores": {"confidence": score[context]},
        "units": {"user": rows["user"]},
    }
    columns = _declared(world, by_option)
    if "weights" in world.options:
        columns["weight"] = rows["weight"]
    if world.pool:
        columns |= dict(
            zip(MAPPERS, _INTENTS[world.pool.draw(rng, level["intent"]).T], strict=True)
        )
    if "predicted" in world.options:
        for name, policy in _policy_columns(world).items():
            columns[f"predicted_value_{name}"] = (policy * _reward_model(world)).sum(axis=1)[
                context
            ]
    return columns


def _decision_columns(world: World, rows: _Columns, is_target: bool) -> _Columns:
    context, action, fitted = rows["context"], rows["action"], "fitted" in world.options
    seconds = (rows["moment"] * 86_400).astype("timedelta64[s]")
    by_option = {
        "predicted": {"predicted_reward": _reward_model(world)[context, action]},
        "time": {"time": (world.calendar.first_day + seconds).astype("datetime64[us]")},
        "loggers": {"version": np.where(rows["retired"], "retired", BASELINE)},
        "fitted": {"taste": world.population.level["taste"][context], "age": rows["age"]},
        "ratio": {"views": rows["views"]},
        "guardrail": {"cost": rows["cost"]},
    }
    columns = {"action": ACTIONS[action], "reward": rows["reward"]} | _declared(world, by_option)
    if is_target or not fitted:  # the target's propensities were logged
        columns["propensity"] = rows["propensity"]
    for name, policy in _policy_columns(world).items():
        if fitted:
            columns |= {
                f"policy_{name}_{each}": policy[context, i] for i, each in enumerate(ACTIONS)
            }
        else:
            columns[f"policy_{name}"] = policy[context, action]
    return columns


def _declared(world: World, by_option: dict[str, _Columns]) -> _Columns:
    return {
        name: column for each in world.options for name, column in by_option.get(each, {}).items()
    }


def _policy_columns(world: World) -> dict[str, np.ndarray]:
    names = [*world.candidates, *[BASELINE] * world.baseline_is_column]
    return {name: world.policies[name] for name in names}


def _reward_model(world: World) -> np.ndarray:
    """(context, action). It knows that `appeal` matters, but has the sizes wrong."""
    return 0.4 + np.outer(world.population.code["appeal"], 0.1 + 0.04 * MERIT) + 0.01 * MERIT
