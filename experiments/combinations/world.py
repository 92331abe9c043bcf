"""A world's policies, calendar and mean outcomes, and the truth that follows by enumeration."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from experiments.combinations.mappers import Pool, choose_pool
from experiments.combinations.options import OPTIONS, completed, keywords_of
from experiments.combinations.population import TASTES, Population, make_population

LOG_DAYS = 28
MERIT = np.array([-1.0, 0.0, 1.0])  # of each action: how much of an effect it gets
BASELINE = "current"


@dataclass(frozen=True)
class Metric:
    """A mean between 0 and 1: a level, plus the action's merit times an effect."""

    level: np.ndarray  # (context,)
    effect: np.ndarray
    day_level: np.ndarray  # (day,)
    day_effect: np.ndarray
    retired_level: float  # added on the retired logger's rows

    def mean(self, context: Any, day: Any, merit: Any, retired: Any = False) -> np.ndarray:
        level = self.level[context] + self.day_level[day] + retired * self.retired_level
        return level + merit * (self.effect[context] + self.day_effect[day])


@dataclass(frozen=True)
class Calendar:
    """The log has the first `LOG_DAYS` days, and the target the rest. The last day is valued."""

    first_day: np.datetime64
    ramp: np.ndarray  # (day,): the part of the split that has moved to the first candidate
    retired_share: np.ndarray  # of the rows
    mix_moved: np.ndarray  # the part of the way from the log's mix to the target's
    weekend: np.ndarray  # 0 throughout where weekends are like other days
    trend: np.ndarray  # from 0 to 1, or 0 throughout


@dataclass(frozen=True)
class Truth:
    value: float
    lift: float


@dataclass(frozen=True)
class World:
    seed: int
    options: tuple[str, ...]
    population: Population
    pool: Pool | None
    calendar: Calendar
    policies: dict[str, np.ndarray]  # (context, action): the candidates, the baseline, the loggers
    candidates: tuple[str, ...]
    baseline_is_column: bool
    metrics: dict[str, Metric]
    continuous: bool  # a reward is then an amount of mean 1, and not 1

    @property
    def has_target(self) -> bool:
        return any(OPTIONS[name].needs_target for name in self.options)

    @property
    def keywords(self) -> dict[str, Any]:
        """Those of `bayesope.evaluate`."""
        unknown_logger = "loggers" in self.options and "time" not in self.options
        named = self.baseline_is_column or unknown_logger
        routers = {"policies": list(self.columns)} if "eval_set" in self.options else {}
        return keywords_of(self.options) | ({"baseline": BASELINE} if named else {}) | routers

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The policies that the tables show."""
        names = [*self.candidates, *[BASELINE] * self.baseline_is_column]
        return {name: self.policies[name] for name in names}

    def truth(self, policy: str, column: str = "reward") -> Truth:
        """On the target's mix and the valued day, for the column `reward` or `cost`."""
        value = self._value(policy, column)
        return Truth(value, value - self._value(BASELINE, column))

    def _value(self, policy: str, column: str) -> float:
        share = self.population.target_share[:, None] * self.policies[policy]
        context, action = np.indices(share.shape)
        mean = {
            name: float((share * metric.mean(context, -1, MERIT[action])).sum())
            for name, metric in self.metrics.items()
        }
        if column == "reward" and "ratio" in self.options:
            return mean["reward"] / (1 + mean["reward"] + 4 * mean["views"])
        return mean[column]


def make_world(
    seed: int,
    options: Iterable[str] = (),
    *,
    candidates: int = 1,
    advantage: float | None = None,
    drift: float | None = None,
    steady: bool = False,
    data: Path | None = None,
) -> World:
    """A world with the complications of these options, and no others.

    Parameters
    ----------
    advantage
        The effect's mean on the target, which is about the size of a lift. With 0 every lift is
        exactly 0, though not within intents or segments. By default it is drawn.
    drift
        The standard deviation of the effect's daily step, under `time`. By default a third of the
        worlds wander slowly.
    steady
        Under `time`, all days are alike.
    data
        The public data sets, for real mappers. Without them, mappers are simulated.
    """
    rng, options = np.random.default_rng([seed, 0]), completed(options)
    pool = choose_pool(rng, data) if "mappers" in options else None
    intents = pool.intents if pool else int(rng.choice([3, 5])) if "intent" in options else 1
    population = make_population(rng, options, intents)
    moving = "time" in options and not steady
    calendar = _calendar(rng, options, moving)
    if drift is None:
        drift = 0.005 * (rng.random() < 1 / 3)
    by_country = {"fitted", "segment"} <= set(options) and "loggers" not in options
    is_not_logger = by_country or {"arms", "eval_set", "bucket", "continuous"} & set(options)
    baseline_is_column = bool(calendar.ramp.any() or is_not_logger or rng.random() < 0.4)
    names = tuple(f"new{number}" for number in range(1, candidates + 1))
    advantages = dict(zip(("reward", "views", "cost"), rng.uniform(-0.05, 0.05, 3), strict=True))
    if advantage is not None:
        advantages |= {"reward": advantage, "views": 0.0}
    metrics = {
        name: _metric(rng, options, population, calendar, each, drift * moving)
        for name, each in advantages.items()
    }
    continuous = bool(rng.random() < 0.25)
    policies = _policies(rng, population, names, by_country, "predicted" not in options)
    if "bucket" in options:  # outside it, nothing is random
        policies |= {x: np.eye(3)[policies[x].argmax(1)] for x in (BASELINE, "logger", "retired")}
    return World(
        seed=seed,
        options=options,
        population=population,
        pool=pool,
        calendar=calendar,
        policies=policies,
        candidates=names,
        baseline_is_column=baseline_is_column,
        metrics=metrics,
        continuous=continuous,
    )


def _calendar(rng: np.random.Generator, options: tuple[str, ...], moving: bool) -> Calendar:
    target_days = 12 if {"late", "decisions"} <= set(options) else 1  # so that some rows mature
    day, weekday = np.arange(LOG_DAYS + target_days), int(rng.integers(7))
    start, length = rng.integers(6, 14), rng.integers(1, 6)
    rollout = np.clip((day - start) / length, 0, 1)
    ramps = moving and "loggers" not in options and rng.random() < 0.6
    trend = moving * np.minimum(day / LOG_DAYS, 1)
    return Calendar(
        first_day=np.datetime64("2026-01-05") + weekday * np.timedelta64(1, "D"),  # from a Monday
        ramp=0.9 * ramps * rollout,
        retired_share=("loggers" in options) * (1 - rollout),
        mix_moved=rng.uniform(0, 0.6) * trend,
        weekend=moving * ((day + weekday) % 7 >= 5),
        trend=trend,
    )


def _metric(
    rng: np.random.Generator,
    options: tuple[str, ...],
    population: Population,
    calendar: Calendar,
    advantage: float,
    drift: float,
) -> Metric:
    def signed(low: float, high: float, size: int | None = None) -> Any:
        return rng.choice([-1, 1], size) * rng.uniform(low, high, size)

    patterns, days = population.patterns, len(calendar.trend)
    level = signed(0.01, 0.03, len(patterns)) @ patterns + 0.08 * population.code["taste"]
    effect = signed(0.05, 0.08, len(patterns)) @ patterns
    effect -= population.target_share @ effect
    day_level = signed(0.02, 0.05) * calendar.weekend + signed(0.02, 0.08) * calendar.trend
    day_effect = rng.normal(0, drift, days).cumsum()
    if "decisions" in options and "late" not in options and rng.random() < 0.5:
        in_target = np.arange(days) >= LOG_DAYS  # a change that only the target's rows show
        day_level += signed(0.02, 0.06) * in_target
        day_effect += signed(0.02, 0.08) * in_target
    day_effect -= day_effect[-1]
    retired = signed(0.03, 0.08) * ("loggers" in options)
    # Every term shrinks alike to keep the mean inside (0, 1): clipping would bend the effects.
    reach = (abs(level) + abs(effect)).max() + (abs(day_level) + abs(day_effect)).max()
    middle = rng.uniform(0.3, 0.5)
    scale = min(1, (middle - 0.01 - abs(advantage)) / (reach + abs(retired)))
    return Metric(
        middle + scale * level,
        advantage + scale * effect,
        scale * day_level,
        scale * day_effect,
        scale * retired,
    )


def _policies(
    rng: np.random.Generator,
    population: Population,
    candidates: tuple[str, ...],
    by_country: bool,
    candidates_see_taste: bool,
) -> dict[str, np.ndarray]:
    """Blind candidates keep a reward model's predicted values linear in `appeal`."""
    taste, code = population.level["taste"], population.code

    def policy(leaning: Any, spread: float, sees_taste: bool = True) -> np.ndarray:
        quirks = rng.normal(0, spread, (TASTES, len(MERIT)))[taste * sees_taste]
        return 0.85 * softmax(np.outer(leaning, MERIT) + quirks, axis=1) + 0.05

    habit = 0.7 * code["taste"] - 0.5  # taste sways both the logged action and the outcomes
    policies = {BASELINE: policy(habit, 0.2), "retired": policy(0.5 - 0.7 * code["taste"], 0.2)}
    policies["logger"] = policy(habit + code["country"], 0.2) if by_country else policies[BASELINE]
    for name in candidates:
        first = name == candidates[0]
        leaning, spread = (rng.uniform(1, 2), 0.4) if first else (rng.uniform(-1, 2), 1.2)
        policies[name] = policy(leaning, spread, candidates_see_taste)
    return policies
