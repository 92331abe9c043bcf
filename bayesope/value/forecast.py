"""From the log's blocks to the period that is wanted, under the running logger.

The baseline's value, and each lift over it, differ between blocks by a Gaussian process: a random
walk over periods, a jolt that lasts one, a trend, a weekly pattern and a logger's own effect.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesope.arrays import TINY, correlation, normals
from bayesope.cells.sums import group_codes
from bayesope.columns import times
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.value.draws import Valuation
from bayesope.value.pooling import GridPosterior
from bayesope.value.residuals import level_values
from bayesope.value.weights import WeightedLog

FEWEST_PERIODS = 4
_MOST_BLOCKS = 500  # past it, the retired loggers count as one
_SCALE_SCORES = np.linspace(-3.5, 4.5, 49)
_SCALE_PRIOR = special.softmax(-(_SCALE_SCORES**2) / 2)
_STEADY = 0.6  # the prior chance that nothing drifts. A value that does puts its lifts in doubt too
# Each mix's parts of the variance, and its prior odds. A weekly pattern does not add up as a walk
# does, so it is as large as three weeks of steps. Half of the daily logs that drift have one.
_PARTS = {
    "walk": [1, 0.5, 0.1, 0, 0.2, 0.2, 0, 0.01],
    "jolt": [0, 0.5, 0.9, 1, 0.1, 0.4, 0, 0.02],
    "trend": [0, 0, 0, 0, 1, 2, 0, 0.1],
    "week": [0, 0, 0, 0, 0, 20, 0, 0],
    "logger": [0, 0, 0, 0, 0, 0, 1, 1],
}
_MIX_PRIOR = np.array([0.3, 0.2, 0.15, 0.1, 0.25, 1.0, 0.25, 0.25])
_WIDEST_LIFT = 1.5  # a lift's drift over a value's, in the prior, however large the weights


def forecast(
    table: WeightedLog, valuation: Valuation, leg: dict[int, float], rng: np.random.Generator
) -> Valuation:
    """`leg` weighs periods, counted from the log's last. With a total of 1, it starts from the
    log's average; with 0, from the periods that count negatively."""
    strata, baseline, shift, weights = table.strata, table.aim.baseline, table.shift, table.weights
    (block, period, logger), from_log = _blocks(table, list(leg)), round(sum(leg.values()))
    by_logger = logger * bool(baseline and table.aim.running)
    if not (any(leg.values()) and (period.any() or by_logger.any())):
        return valuation
    own = level_values(valuation.sums, weights.traffic, valuation.guess, block, baseline)
    share = np.column_stack([np.bincount(block, strata.rows * x) for x in weights.today.T])
    # Series p is p's lift, except that the baseline's is its value.
    is_level = np.arange(share.shape[1]) == baseline
    contrasts = np.eye(len(is_level)) - np.outer(~is_level, is_level)
    series, noise = own.residual @ contrasts.T, np.where(is_level, own.noise, own.lift_noise)
    typical = (share**2 * noise).sum(0)
    spread = valuation.spread[[0, baseline]].max(0) @ shift.target_share.mean((0, 1))
    reach = spread * np.minimum(np.sqrt(typical / (typical[baseline] + TINY)), _WIDEST_LIFT)
    sizes = table.priors.history_drift * np.exp(table.priors.drift_spread * _SCALE_SCORES)
    # The larger of this drift and the mappers' is allowed for, and not their sum.
    allowed = np.diag(contrasts @ valuation.lasting @ contrasts.T) * from_log

    alike = correlation(contrasts @ valuation.noise @ contrasts.T)
    which, normal = normals(alike, (2, shift.target_share[..., 0].size), rng).swapaxes(0, 1)
    change, lasting, scale, steady = 0 * normal, 0 * reach, valuation.draws.history_scale, _STEADY
    for p in sorted(np.flatnonzero(reach), key=lambda p: p != baseline):
        kernels, of_mixes = _kernels(period, by_logger * (p > 0), strata.period == "day")
        if not kernels:
            continue
        era = logger[: len(series)] * (0 in (p, baseline))  # each logger is another policy 0
        wanted = np.r_[-share[:, p] * from_log, [*leg.values()]]
        grid = _grid(series[:, p], noise[:, p], wanted, era, kernels, (sizes * reach[p]) ** 2)
        prior = np.outer((1 - steady) * _SCALE_PRIOR + steady * (sizes == sizes[0]), of_mixes)
        posterior = GridPosterior.of(np.log(prior.ravel() + TINY), grid.seen, grid.variance)
        at = posterior.at(special.ndtr(which[p]))
        change[p] = grid.mean[at] + np.sqrt((grid.doubt[at] - allowed[p]).clip(0)) * normal[p]
        lasting[p] = np.sqrt((np.median(grid.floor[at]) - allowed[p]).clip(0))
        if p == baseline and period.any():
            steady = posterior.chance[: len(kernels)].sum()
            scale = sizes[at // len(kernels)].reshape(shift.target_share.shape[:2])
    back = np.linalg.inv(contrasts)
    return replace(
        valuation,
        draws=replace(valuation.moved((back @ change).T), history_scale=scale),
        drift=valuation.drift + np.cov(back @ change, bias=True),
        lasting=valuation.lasting + back @ (alike * np.outer(lasting, lasting)) @ back.T,
    )


def _blocks(table: WeightedLog, wanted: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's block; and the period and logger of each block, and then of those wanted.

    Periods are all 0 if they are too few, and the running logger is 0.
    """
    strata, running = table.strata, table.aim.running
    period = logger = np.zeros(len(strata.cell), int)
    if (periods := strata.levels.get(PERIOD)) and len(periods.names) >= FEWEST_PERIODS:
        period = times.numbers(periods.names, str(strata.period))[periods.code]
    if strata.loggers:
        retired = strata.levels[LOGGER].code * (strata.joint([PERIOD, LOGGER]).max() < _MOST_BLOCKS)
        logger = ~strata.made_by(running) * (1 + retired) if running else retired
    first, block = group_codes([period - period.min(), logger], len(period))
    later = (period.max() + np.array(wanted)) * period.any()
    return block, np.r_[period[first], later], np.r_[logger[first], 0 * later]


def _kernels(period: np.ndarray, logger: np.ndarray, by_day: bool) -> tuple[list, np.ndarray]:
    """The covariances of a unit of drift that these blocks allow, with their prior chances."""
    since, day = period - period.min(), (period + 3) % 7  # from Monday
    jolt, same_day, weekend, made = (x[:, None] == x for x in (period, day, day > 4, logger))
    walk, trend = np.minimum.outer(since, since), np.outer(since, since) / (since.max() or 1)
    parts = [walk, jolt, trend, 0.2 * same_day + 0.8 * weekend, made]
    mixes = np.array([*_PARTS.values()])
    allowed = np.array([*[not since.any()] * 3, not by_day, not logger.any()]) @ mixes == 0
    return [*np.tensordot(mixes.T[allowed], parts, 1)], _MIX_PRIOR[allowed]


class _Grid(NamedTuple):
    """The first axis is (size, kernel), flattened."""

    seen: np.ndarray  # (point, direction) the blocks' differences, made independent
    variance: np.ndarray  # and their variances
    mean: np.ndarray  # of the wanted sum of the blocks' drifts
    doubt: np.ndarray  # its variance
    floor: np.ndarray  # and what that would be if the blocks had no noise


def _grid(
    series: np.ndarray,
    noise: np.ndarray,
    wanted: np.ndarray,
    era: np.ndarray,
    kernels: list[np.ndarray],
    variances: np.ndarray,
) -> _Grid:
    """Kriging with an unknown mean in each era (Rasmussen and Williams, 2006, section 2.7)."""
    precision, logged = 1 / np.sqrt(noise + 1e-4 * np.median(noise) + 1e-9 * noise.max()), len(era)
    means = (era[:, None] == np.unique(era)) * precision[:, None]
    basis, found = np.linalg.qr(means, "complete")[0][:, means.shape[1] :].T * precision, []
    for kernel in kernels:
        values, vectors = np.linalg.eigh(basis @ kernel[:logged, :logged] @ basis.T)
        turned, told = vectors.T @ basis, values > 1e-10 * values.max(initial=0)
        across, own = turned @ kernel[:logged] @ wanted, wanted @ kernel @ wanted
        total = 1 + np.outer(variances, values * told)
        gain = variances[:, None] * across / total
        doubt, floor = own - gain @ across, own - across[told] ** 2 @ (1 / values[told])
        seen = turned @ series
        found.append((seen + 0 * total, total, gain @ seen, variances * doubt, variances * floor))
    stacked = (np.stack(each, axis=1) for each in zip(*found, strict=True))
    return _Grid(*(each.reshape(len(variances) * len(found), *each.shape[2:]) for each in stacked))
