"""A world's tables: rows are drawn, and then written in the columns that its options declare."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from experiments.combinations.decisions import ACTIONS, Columns, draw_decisions, written
from experiments.combinations.mappers import MAPPERS
from experiments.combinations.options import MATURING_DAYS
from experiments.combinations.world import BASELINE, LOG_DAYS, MERIT, World

LOG_ROWS, TARGET_ROWS = 25_000, 10_000
_ROWS_OF_A_USER = 6  # on average
_COUNTRIES, _DEVICES = np.array(["de", "fr", "jp", "us"]), np.array(["phone", "desktop"])
_INTENTS = np.array([f"topic_{letter}" for letter in "abcdefghij"])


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
    rows |= {name: rows[name] + (2 * batch + is_target) * 10**9 for name in ("user", "visit")}
    columns = _context_columns(rng, world, rows)
    table = pd.DataFrame(columns)
    if with_decisions:
        table = written(rng, world, rows, columns | _outcome_columns(world, rows))
    if "fitted" in options and not is_target:  # the target's propensities were logged
        del table["propensity"]
    true_intent = _INTENTS[world.population.level["intent"][rows["context"]]]
    return table.reset_index(drop=True), true_intent[table.index]


def _draw_rows(rng: np.random.Generator, world: World, size: int, is_target: bool) -> Columns:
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
    rows = {"day": day, "context": context, "retired": retired, "age": rng.integers(18, 80, users)}
    rows |= draw_decisions(rng, world, context, day, retired)
    rows = {name: column[user] for name, column in rows.items()}
    rows |= {"user": user, "visit": np.arange(size), "moment": rows["day"] + rng.random(size)}

    luck = np.where(rng.random(size) < 0.7, rng.random(users)[user], rng.random(size))
    amount = rng.gamma(2, 1 / 2, size) if world.continuous else 1.0
    expense = rng.gamma(4, 1 / 4, users)[user] * rng.gamma(8, 1 / 8, size)

    def outcomes(merit: Any, suffix: str = "") -> Columns:
        of = rows["context"], rows["day"], merit, rows["retired"]
        mean = {name: metric.mean(*of) for name, metric in world.metrics.items()}
        delay = MATURING_DAYS * (0.65 + 0.3 * merit) * rng.uniform(0.7, 1, size)
        arrived = rows["moment"] + delay < end if "late" in world.options else True
        success = luck < mean["reward"]
        return {
            f"reward{suffix}": arrived * success * amount,
            f"views{suffix}": 1 + success + rng.poisson(4 * mean["views"]),
            f"cost{suffix}": arrived * mean["cost"] * expense,
        }

    for model, merit in zip(ACTIONS, MERIT, strict=True) if "eval_set" in world.options else ():
        rows |= outcomes(merit, f"_{model}")
    return rows | outcomes(rows["merit"])


def _exported(rng: np.random.Generator, world: World, rows: Columns, by_reward: bool) -> Columns:
    """The export favours some contexts, and thins the rows without a reward, by their action."""
    favoured = world.population.patterns.sum(axis=0)[rows["context"]] >= 0
    thinned = np.where(by_reward & (rows["reward"] == 0), 0.5 - 0.15 * rows["merit"], 1)
    chance = np.where(favoured, 1, 0.5) * thinned
    kept = rng.random(len(chance)) < chance
    return {name: column[kept] for name, column in (rows | {"weight": 1 / chance}).items()}


def _context_columns(rng: np.random.Generator, world: World, rows: Columns) -> Columns:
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
        for name, policy in world.columns.items():
            columns[f"predicted_value_{name}"] = (policy * _reward_model(world)).sum(axis=1)[
                context
            ]
    return columns


def _outcome_columns(world: World, rows: Columns) -> Columns:
    context, seconds = rows["context"], (rows["moment"] * 86_400).astype("timedelta64[s]")
    by_option = {
        "predicted": {"predicted_reward": _reward_model(world)[context, rows["action"][:, 0]]},
        "time": {"time": (world.calendar.first_day + seconds).astype("datetime64[us]")},
        "loggers": {"version": np.where(rows["retired"], "retired", BASELINE)},
        "fitted": {"taste": world.population.level["taste"][context], "age": rows["age"]},
        "ratio": {"views": rows["views"]},
        "guardrail": {"cost": rows["cost"]},
    }
    return {"reward": rows["reward"]} | _declared(world, by_option)


def _declared(world: World, by_option: dict[str, Columns]) -> Columns:
    return {
        name: column for each in world.options for name, column in by_option.get(each, {}).items()
    }


def _reward_model(world: World) -> np.ndarray:
    """(context, action). It knows that `appeal` matters, but has the sizes wrong."""
    return 0.4 + np.outer(world.population.code["appeal"], 0.1 + 0.04 * MERIT) + 0.01 * MERIT
