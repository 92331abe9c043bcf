"""The one path that every metric takes. docs/policy-value.md gives it as formulas."""

from dataclasses import replace

import numpy as np

from bayesope.cells.statistics import RewardSums
from bayesope.cells.strata import Strata
from bayesope.columns.read_options import REWARD
from bayesope.tables.names import column_key
from bayesope.value.draws import Valuation
from bayesope.value.estimate import estimate
from bayesope.value.forecast import forecast
from bayesope.value.ratios import as_ratio, linearised, ratio_means
from bayesope.value.table import Table
from bayesope.value.target import with_target


def value_metric(
    table: Table, metric: str, today: Strata | None, corrects: bool, rng: np.random.Generator
) -> Valuation:
    """`today` has the target's own rewards, which are compared and, if it `corrects`, used."""
    strata, errors = table.strata, table.errors

    def valued(metric: str, sums: RewardSums, in_target: RewardSums | None) -> Valuation:
        found = estimate(table, sums, rng)
        if errors:  # one normal error moves each candidate by its own amount, so lifts stay paired
            amounts = np.array([0.0, *(errors[metric].get(name, 0.0) for name in sums.policies)])
            normal = rng.standard_normal(table.shift.target_share[..., 0].size)
            noise = found.noise + np.outer(amounts, amounts)
            found = replace(found, draws=found.moved(np.outer(normal, amounts)), noise=noise)
        wanted = table.aim.steps
        if today is None or in_target is None or not today.made_by(table.aim.running).any():
            return forecast(table, found, {wanted: 1.0}, rng)
        then = strata.periods_until(today) or {wanted: 1.0}
        found = forecast(table, found, then, rng)
        seen = estimate(table.of_target(today), in_target, rng)
        found = with_target(table, found, seen, corrects, rng)
        onward = {at: (at == wanted) - then.get(at, 0.0) for at in [*then, wanted]}
        return forecast(table, found, onward, rng)

    def plainly(metric: str) -> Valuation:
        return valued(metric, strata.metrics[metric], today.metrics.get(metric) if today else None)

    if metric != REWARD or strata.per is None:
        return plainly(metric)
    ratio, mean = ratio_means(strata, table.weights.today, 0 * strata.cell)
    in_target = None
    if today:
        names = (None, *strata.rewards.policies)
        at = [names.index(n) if n in names else 0 for n in (None, *today.rewards.policies)]
        in_target = linearised(today, ratio[0, at], mean[0, at])
    linear = valued(REWARD, linearised(strata, ratio[0], mean[0]), in_target)
    lowest = 0.0 if strata.rewards.reward_range[0] >= 0 else -np.inf
    return as_ratio(linear, plainly(column_key(strata.per)).draws, ratio.T, mean.T, lowest)
