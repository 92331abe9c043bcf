"""The log's own estimates by level, with its loggers weighed and any ratio made linear."""

from dataclasses import dataclass

import numpy as np

from bayesope.cells.breakdown import Breakdown
from bayesope.cells.statistics import WEIGHTED_REWARD, RewardSums
from bayesope.columns.roles import LOGGER
from bayesope.problems import InputError
from bayesope.sampling.arrays import TINY, summing
from bayesope.value import loggers
from bayesope.value.levels import LevelValues, level_values, overall_means
from bayesope.value.ratios import linearised


@dataclass(frozen=True)
class Weighing:
    breakdown: Breakdown
    running: str | None  # the logger that lifts are measured against; None for their blend

    def by_level(
        self, level: np.ndarray, factor: np.ndarray, as_logged: bool = False
    ) -> LevelValues:
        """The reward, or its ratio, from each level's own rows. It is NaN without a denominator.

        Policy 0 is the logger now running or, `as_logged`, whichever made the rows.
        """
        entries, known = self.breakdown.rewards, np.ones(1, bool)
        if self.breakdown.per:
            entries = self.linearised(level, factor, as_logged)[0]
            known = np.bincount(level, self.per.totals[:, 0, WEIGHTED_REWARD]) > 0
        weighed = self.weighed(entries, level)
        found = level_values(weighed, level, factor, overall_means(weighed, factor))
        order = list(range(entries.totals.shape[1])) if as_logged else self.shown(weighed)
        value = np.where(known[:, None], found.value[:, order], np.nan)
        covariance = found.covariance[:, order][:, :, order]
        return LevelValues(value, found.residual[:, order], covariance, found.share)

    @property
    def per(self) -> RewardSums:
        return self.breakdown.metrics[str(self.breakdown.per)]

    def weighed(self, entries: RewardSums, group: np.ndarray) -> RewardSums:
        """With loggers, the running one is a further, last policy."""
        if (made := self.breakdown.levels.get(LOGGER)) is None:
            return entries
        running = [self.running in (name, None) for name in made.names]
        worth = np.column_stack([loggers.trust(entries, made.code), running])
        groups = [*(each.code for each in self.breakdown.segments.values()), group]
        return loggers.balanced(loggers.with_running(entries), worth[made.code], groups)

    def shown(self, weighed: RewardSums) -> list[int]:
        size = self.breakdown.rewards.totals.shape[1]
        return [size if weighed.totals.shape[1] > size else 0, *range(1, size)]

    def linearised(
        self, level: np.ndarray, factor: np.ndarray, as_logged: bool = False
    ) -> tuple[RewardSums, np.ndarray, np.ndarray]:
        """Near each level's own ratio and mean denominator, which are (level, policy)."""
        by_level, means = summing(level, level.max() + 1).multiply(factor).tocsr(), []
        for sums in (self.breakdown.rewards, self.per):
            weighed = self.weighed(sums, level)
            order = list(range(sums.totals.shape[1])) if as_logged else self.shown(weighed)
            weight, total = (by_level @ weighed.totals[:, order, term] for term in range(2))
            overall = total.sum(0) / (weight.sum(0) + TINY)
            row = weight.sum(0) / sums.rows.sum()  # one row's worth of the overall mean is added
            means.append((total + row * overall) / (weight + row + TINY))
        if not (positive := means[1].max(0) > 0).all():
            name = (None, *self.per.policies)[positive.argmin()]
            rows = f"that {name!r} could have made" if name else "of the log"
            raise InputError(
                f"--per {self.breakdown.per} is 0 on every row {rows}, so the ratio has a zero "
                "denominator. Choose another column, or leave that candidate out with --policies."
            )
        ratio, mean = means[0] / means[1], means[1]
        across = np.asarray(self.breakdown.per_products)
        sums = linearised(self.breakdown.rewards, self.per, across, ratio[level], mean[level])
        return sums, ratio, mean
