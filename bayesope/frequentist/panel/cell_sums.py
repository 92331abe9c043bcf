"""One candidate's sums over the log under a factor per cell: all that needs no pass over rows."""

from dataclasses import dataclass

import numpy as np

from bayesope.cells.statistics import CONTROL, WEIGHT, WEIGHTED_REWARD, RewardSums
from bayesope.frequentist.bounds import WeightSums


@dataclass(frozen=True)
class Candidate:
    rewards: RewardSums
    policy: int  # on the policy axis, where 0 is the logging policy
    factor: np.ndarray  # (cell,)

    @property
    def mass(self) -> float:
        """The log's rows, each counted at its sample weight."""
        return float(self.rewards.totals[:, 0, WEIGHT].sum())

    @property
    def span(self) -> float:
        low, high = self.rewards.reward_range
        return high - low or 1.0

    @property
    def has_model(self) -> bool:
        predicted = self.rewards.predicted_value
        return predicted is not None and not np.isnan(predicted[:, self.policy]).any()

    def mean(self, by_cell: np.ndarray) -> float:
        return float(self.factor @ by_cell) / self.mass

    def scaled_value(self, totals: np.ndarray) -> np.ndarray:
        """Totals of w r with r scaled to [0, 1], from totals whose last axis is the term."""
        low = self.rewards.reward_range[0]
        return (totals[..., WEIGHTED_REWARD] - low * totals[..., WEIGHT]) / self.span

    def products(self, first: int, second: int) -> np.ndarray:
        """(cell, 2, 2) sums of products of two policies' w and w r, with r scaled to [0, 1]."""
        pair = np.flatnonzero((self.rewards.pairs == (first, second)).all(1))[0]
        low = self.rewards.reward_range[0]
        scale = np.array([[1, 0], [-low / self.span, 1 / self.span]])
        return scale @ self.rewards.products[:, pair, :2, :2] @ scale.T

    def linear_estimates(self) -> dict[str, float | None]:
        """The estimators that are ratios of cell sums; None where one is undefined."""
        totals = self.rewards.totals[:, self.policy]
        weight, value = self.mean(totals[:, WEIGHT]), self.mean(totals[:, WEIGHTED_REWARD])
        found = {"ips": value, "snips": value / weight if weight > 0 else None}
        found |= dict.fromkeys(("dm", "dr", "sndr"))
        if self.has_model and self.rewards.predicted_value is not None:
            direct = self.mean(self.rewards.predicted_value[:, self.policy])
            robust = value + self.mean(totals[:, CONTROL])
            found |= {"dm": direct, "dr": robust}
            if weight > 0:
                traffic = self.mean(self.rewards.totals[:, 0, WEIGHT])
                found["sndr"] = direct / traffic + (robust - direct) / weight
        return found

    def weight_sums(self) -> WeightSums:
        """The bounds' input. A sample weight, scaled to mean 1, counts as part of the weight."""
        rows, totals = float(self.rewards.rows.sum()), self.rewards.totals
        squares = np.tensordot(self.factor**2, self.products(self.policy, self.policy), 1)
        squares *= rows / self.mass**2
        largest = (self.factor * self.rewards.largest_weight[:, self.policy]).max()
        return WeightSums(
            rows=rows / self.design_effect(),
            reward=float(self.scaled_value(totals[:, 0]).sum()) / self.mass,
            weight=self.mean(totals[:, self.policy, WEIGHT]),
            weight_squared=squares[0, 0],
            value=max(self.mean(self.scaled_value(totals[:, self.policy])), 0),
            value_weight=squares[0, 1],
            value_squared=squares[1, 1],
            largest=max(1.0, largest * rows / self.mass),
        )

    def sample_weight_effect(self) -> float:
        """Kish's loss of precision from unequal sample weights: 1 without them."""
        return float(self.products(0, 0)[:, 0, 0].sum() * self.rewards.rows.sum()) / self.mass**2

    def design_effect(self) -> float:
        """How many times more w and w r vary between units than independent rows would."""
        units = self.rewards.units
        if units is None:
            return 1.0
        buckets = units.bucket.max() + 1
        if buckets < 2:
            return float(self.rewards.rows.sum())
        own = units.totals[:, self.policy]
        mass = np.bincount(units.bucket, units.totals[:, 0, WEIGHT])
        squares = np.tensordot(self.factor**2, self.products(self.policy, self.policy), 1)
        crossed = np.tensordot(self.factor, self.products(0, self.policy), 1)
        mass_squared, effects = self.products(0, 0)[:, 0, 0].sum(), [1.0]
        for term, by_entry in enumerate((own[:, WEIGHT], self.scaled_value(own))):
            totals = np.bincount(units.bucket, self.factor[units.cell] * by_entry)
            mean = totals.sum() / self.mass
            between = np.sum((totals - mean * mass) ** 2) * buckets / (buckets - 1)
            within = squares[term, term] - 2 * mean * crossed[0, term] + mean**2 * mass_squared
            if within > 1e-9 * squares[term, term]:
                effects.append(between / within)
        return min(max(effects), float(self.rewards.rows.sum()))
