"""Rows of several loggers, weighed for each candidate by how close their logger is to it.

A logger counts as one over the second moment of its weights, which is the best fixed weighting when
rewards are equally noisy (Agarwal, Basu, Schnabel and Joachims, 2017). No reward bears on it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesope.cells.statistics import WEIGHT, RewardSums
from bayesope.sampling.arrays import TINY, summing
from bayesope.value import resampling
from bayesope.value.resampling import Score

_ROUNDS = 10
_BY_CHANCE = 2.0  # standard errors


def trust(sums: RewardSums, logger: np.ndarray) -> np.ndarray:
    """(logger, policy): what a row is worth."""
    by_logger = summing(logger, logger.max() + 1)
    shortfall = Score.of(sums, {WEIGHT: -1.0}, 1.0)
    rows = by_logger @ sums.totals[:, :1, WEIGHT]
    scale = by_logger @ resampling.squares(sums, Score.of(sums, {}, 1.0))
    spread = by_logger @ resampling.squares(sums, shortfall) / scale
    worth = rows**2 / scale
    # Weights that fall short have heavy rows that did not turn up, or actions never taken.
    unseen = by_logger @ shortfall.total(sums.totals) / rows - _BY_CHANCE * np.sqrt(spread / worth)
    return np.asarray(1 / (1 + spread + worth * unseen.clip(0) ** 2))


def with_running(sums: RewardSums) -> RewardSums:
    """With a copy of the logging policy as the last candidate, which `balanced` can single out."""
    size = sums.totals.shape[1]
    order, from_logging = [*range(size), 0], np.flatnonzero(sums.pairs[:, 0] == 0)
    added = np.column_stack([[*sums.pairs[from_logging, 1], size], np.full(size + 1, size)])
    products = sums.products[:, [*from_logging, from_logging[0]]].swapaxes(-1, -2)
    return replace(
        _of_policies(sums, order),
        policies=(*sums.policies, ""),
        pairs=np.vstack([sums.pairs, added]),
        products=np.concatenate([sums.products, products], axis=1),
    )


def balanced(sums: RewardSums, worth: np.ndarray, groups: Sequence[np.ndarray]) -> RewardSums:
    """Weights times their row's `worth` (entry, policy), raked to average 1 in every group."""
    times, rows = worth, sums.totals[:, :1, WEIGHT]
    for group in [*groups] * (_ROUNDS if len(groups) > 1 else 1):
        by_group = summing(group, group.max() + 1)
        times = times * (by_group @ rows / (by_group @ (times * rows) + TINY))[group]
    first, second = sums.pairs.T
    units = sums.units and replace(
        sums.units, totals=sums.units.totals * times[sums.units.cell, :, None]
    )
    return replace(
        sums,
        totals=sums.totals * times[..., None],
        products=sums.products * (times[:, first] * times[:, second])[..., None, None],
        largest_weight=sums.largest_weight * times,
        largest_weighted_reward=sums.largest_weighted_reward * times,
        # A logger that never takes a candidate's actions is no loss if another does.
        departed=None if sums.departed is None else sums.departed * times,
        units=units,
        predicted_value=None,  # its control has mean 0 only under equal weights
    )


def without_running(sums: RewardSums) -> RewardSums:
    size = len(sums.policies)
    kept = sums.pairs[:, 1] < size
    fewer = _of_policies(sums, list(range(size)))
    return replace(
        fewer, policies=sums.policies[:-1], pairs=sums.pairs[kept], products=sums.products[:, kept]
    )


def _of_policies(sums: RewardSums, order: list[int]) -> RewardSums:
    return replace(
        sums,
        totals=sums.totals[:, order],
        largest_weight=sums.largest_weight[:, order],
        largest_weighted_reward=sums.largest_weighted_reward[:, order],
        predicted_value=None if sums.predicted_value is None else sums.predicted_value[:, order],
        units=sums.units and replace(sums.units, totals=sums.units.totals[:, order]),
        departed=None if sums.departed is None else sums.departed[:, order],
    )
