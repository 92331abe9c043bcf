"""One metric's values on today's traffic: the cells' valuation, and what each group adds to it.

Loggers reweigh the rows, the target's segments change their mix, and periods carry the values
forward. Without groups this is `policy_values` alone.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesope.cells.breakdown import Breakdown
from bayesope.cells.statistics import WEIGHT, CellStatistics, RewardSums
from bayesope.cells.sums import group_codes
from bayesope.columns import times
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.sampling.arrays import summing
from bayesope.shift.draws import ShiftDraws, mean_psi
from bayesope.shift.priors import Priors
from bayesope.value import history, loggers, segments
from bayesope.value.attribution import cell_growth
from bayesope.value.levels import LevelValues, level_values, merged
from bayesope.value.valuation import Valuation, policy_values
from bayesope.value.weighing import Weighing

_LEAST_DENOMINATOR = 1e-6  # of its mean, in any intent or level


@dataclass(frozen=True)
class Aim:
    """What the values are for."""

    baseline: int = 0  # on the policy axis
    direction: int = 1  # -1 where lower is better
    running: str | None = None  # the logger that lifts are measured against
    steps: int = 1  # from the log's last period to the one wanted
    mix: np.ndarray | None = None  # a stated mix of intents, which stands in for a target
    is_inferred: bool = False  # the running logger, from the times


@dataclass(frozen=True)
class Valuer:
    cells: CellStatistics
    shift: ShiftDraws
    breakdown: Breakdown
    aim: Aim
    priors: Priors

    def value(
        self, entries: RewardSums, rng: np.random.Generator, explained: np.ndarray | None = None
    ) -> Valuation:
        """Policy 0 is the logger now running. `explained` is as for `policy_values`."""
        weighed = self.weighing.weighed(entries, self._intent)
        size, policies = len(self.cells.audited), entries.totals.shape[1]
        by_cell = merged(weighed, self.breakdown.cell, size)
        explained = None if explained is None else np.resize(explained, by_cell.totals.shape[1])
        valuation = policy_values(self.cells, by_cell, self.shift, rng, self.priors, explained)
        fitted, draws = valuation.fitted[self.breakdown.cell], self.shift.target_share[..., 0].size
        if self._strata is not None:
            within = self.weighing.weighed(entries, self._strata)
            before = level_values(within, self._strata, self._shifted, fitted)
            after = level_values(within, self._strata, self.factor, fitted)
            rows = self.cells.source_count.sum(), self.cells.target_count.sum()
            change = segments.change_of_mix(before, after, rows, draws, rng)
            valuation, fitted = (
                valuation.moved(change, "noise"),
                fitted + after.residual[self._strata],
            )
        valuation = valuation.of_policies(self.weighing.shown(weighed))
        if self.uses_history:
            valuation = self._carried_forward(valuation, entries, fitted[:, :policies], rng)
        return valuation

    def ratio(self, rng: np.random.Generator) -> Valuation:
        """Of the reward over --per."""
        whole = np.zeros(len(self.breakdown.cell), int)
        linear, ratio, mean = self.weighing.linearised(whole, self.factor)
        valuation, per = self.value(linear, rng), self.value(self.weighing.per, rng).draws
        lowest = 0.0 if self.breakdown.rewards.reward_range[0] >= 0 else -np.inf

        def exact(linear: np.ndarray, per: np.ndarray) -> np.ndarray:
            return np.maximum(ratio.T + mean.T * (linear - ratio.T) / per, lowest)

        draws, least = valuation.draws, _LEAST_DENOMINATOR * mean.T
        denominator = np.maximum(per.intent_value, least)
        on_log = draws.log_intent_value
        draws = replace(
            draws,
            intent_value=exact(draws.intent_value, denominator),
            log_intent_value=None if on_log is None else exact(on_log, denominator),
            intent_per=denominator,
        )
        return replace(valuation, draws=draws)

    def by_logger(self, fitted: np.ndarray) -> LevelValues:
        """With what segments and measured drift explain left out of the residuals."""
        groups, entries = self.breakdown, self.breakdown.rewards
        fitted = fitted[groups.cell]
        if groups.per:
            entries = self.weighing.linearised(0 * groups.cell, self.factor)[0]
        for levels in [
            *groups.segments.values(),
            *([groups.levels[PERIOD]] if self.uses_history else []),
        ]:
            fitted = (
                fitted
                + level_values(entries, levels.code, self.factor, fitted).residual[levels.code]
            )
        return level_values(entries, groups.levels[LOGGER].code, self.factor, fitted)

    def cell_sums(self) -> RewardSums:
        """The reward's, as the loggers are weighed."""
        weighed = self.weighing.weighed(self.breakdown.rewards, self._intent)
        if LOGGER in self.breakdown.levels:
            weighed = loggers.without_running(weighed)
        return merged(weighed, self.breakdown.cell, len(self.cells.audited))

    @property
    def weighing(self) -> Weighing:
        return Weighing(self.breakdown, self.aim.running)

    @cached_property
    def _intent(self) -> np.ndarray:
        """(entry,) the likeliest. Loggers are balanced within it."""
        return np.asarray(self.shift.mean_intent_given_cell.argmax(1)[self.breakdown.cell])

    @cached_property
    def factor(self) -> np.ndarray:
        """(entry,) how much commoner its rows are today."""
        if self._strata is None:
            return self._shifted
        rows, columns = self.breakdown.rewards.totals[:, 0, WEIGHT], self.breakdown.segments
        mixes = [each for each in columns.values() if each.in_target.keys() & each.names]
        return segments.raked(self._shifted, rows, self.breakdown.cell, mixes)

    @property
    def uses_history(self) -> bool:
        periods = self.breakdown.levels.get(PERIOD)
        return periods is not None and len(periods.names) >= history.FEWEST_PERIODS

    @cached_property
    def _shifted(self) -> np.ndarray:
        shift, stated = self.shift, self.aim.mix
        psi = mean_psi(shift) if stated is None else stated / shift.source_share.mean((0, 1))
        factor = shift.mean_intent_given_cell @ psi * cell_growth(self.cells, shift).clip(0)
        return np.asarray(factor[self.breakdown.cell])

    @cached_property
    def _strata(self) -> np.ndarray | None:
        """(entry,) combinations of the segments whose mix the target gives."""
        columns = self.breakdown.segments.values()
        codes = [each.code for each in columns if each.in_target.keys() & each.names]
        return group_codes(codes, len(self.breakdown.cell))[1] if codes else None

    def _carried_forward(
        self,
        valuation: Valuation,
        entries: RewardSums,
        fitted: np.ndarray,
        rng: np.random.Generator,
    ) -> Valuation:
        periods, policies = self.breakdown.levels[PERIOD], entries.totals.shape[1]
        within, counted = entries, np.ones(fitted.shape)
        if (made := self.breakdown.levels.get(LOGGER)) is not None:
            # A change of logger is no drift, so each is measured from its own mean.
            own = level_values(entries, made.code, self.factor, fitted).residual[made.code, :1]
            fitted = fitted + own * np.eye(policies)[0]
            within = loggers.without_running(self.weighing.weighed(entries, periods.code))
            counted = loggers.trust(entries, made.code)[made.code]
        series = level_values(within, periods.code, self.factor, fitted)
        rows = (self.factor * entries.totals[:, 0, WEIGHT])[:, None] * counted
        pooled = summing(periods.code, len(periods.names)) @ rows / rows.sum(0)
        share, draws = self.shift.target_share.mean((0, 1)), self.shift.target_share[..., 0].size
        typical = 0.0  # of the drift's variance, most of which is in its tails
        if self.shift.drift:
            squares = self.shift.drift.hidden_scale**2
            typical = np.median(squares) / squares.mean()
        ahead = history.forecast(
            series,
            times.numbers(periods.names, str(self.breakdown.period)),
            self.aim.steps,
            pooled,
            typical * valuation.drift,
            self.aim.baseline,
            float(valuation.spread[self.aim.baseline] @ share),
            self.priors,
            draws,
            rng,
        )
        valuation = valuation.moved(ahead.change, "drift")
        scale = ahead.scale.reshape(self.shift.target_share.shape[:2])
        return replace(valuation, draws=replace(valuation.draws, history_scale=scale))
