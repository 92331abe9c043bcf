"""From the log's blocks to the coming period, under the running logger.

The baseline's value, and each lift over it, differ between blocks by a Gaussian process: a random
walk over periods, a jolt that lasts one, and a logger's own effect. Its size and mix lie on a grid.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesope.cells.sums import group_codes
from bayesope.columns import times
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.sampling.arrays import TINY
from bayesope.value.draws import Valuation
from bayesope.value.estimate import SURELY, Table
from bayesope.value.grids import GridPosterior
from bayesope.value.resampling import correlation, normals
from bayesope.value.residuals import level_values

FEWEST_PERIODS = 4
_MOST_BLOCKS = 500  # past it, the retired loggers count as one
_SCALE_SCORES = np.linspace(-3.5, 4.5, 49)
_STEADY = 0.5  # the prior chance of no drift to speak of
# Parts of the variance (walk, jolt, logger), and the prior chance of each mix.
_MIXES = np.array(
    [[1, 0, 0], [0.5, 0.5, 0], [0.1, 0.9, 0], [0, 1, 0], [0, 0, 1], [0.01, 0.09, 0.9]]
)
_MIX_PRIOR = np.array([0.4, 0.25, 0.2, 0.15, 0.25, 0.25])
_WIDEST_LIFT = 1.5  # a lift's drift over a value's, in the prior, however large the weights


@dataclass(frozen=True)
class _Blocks:
    """Each array has the blocks, and then the one that is wanted."""

    period: np.ndarray  # counted from the first; all 0 with too few
    logger: np.ndarray

    def kernels(self, by_logger: bool) -> tuple[list[np.ndarray], np.ndarray]:
        """Covariances of a unit of drift, with their log prior."""
        at, made = self.period, self.logger
        parts = np.array([np.minimum.outer(at, at), at[:, None] == at, made[:, None] == made])
        allowed = ~(_MIXES @ [not at.any(), not at.any(), not by_logger]).astype(bool)
        return [np.tensordot(mix, parts, 1) for mix in _MIXES[allowed]], np.log(_MIX_PRIOR[allowed])


def forecast(table: Table, valuation: Valuation, rng: np.random.Generator) -> Valuation:
    strata, weights, baseline = table.strata, table.weights, table.aim.baseline
    block, blocks = _blocks(table)
    by_logger = bool(baseline and table.aim.running and np.ptp(blocks.logger))
    if not (blocks.period.any() or by_logger):
        return valuation
    shift, sums = table.shift, valuation.sums
    mix, draws = shift.target_share.mean((0, 1)), shift.target_share[..., 0].size
    own = level_values(sums, weights.traffic[:, None], valuation.guess, block, baseline)
    share = np.column_stack([np.bincount(block, strata.rows * x) for x in weights.today.T])
    # Series p is p's lift, except that the baseline's is its value.
    is_level = np.arange(len(valuation.noise)) == baseline
    contrasts = np.eye(len(is_level)) - np.outer(~is_level, is_level)
    series, noise = own.residual @ contrasts.T, np.where(is_level, own.noise, own.lift_noise)
    typical = (share**2 * noise).sum(0)
    spread = valuation.spread[[0, baseline]].max(0) @ mix
    reach = spread * np.minimum(np.sqrt(typical / (typical[baseline] + TINY)), _WIDEST_LIFT)
    sizes = table.priors.history_drift * np.exp(table.priors.drift_spread * _SCALE_SCORES)

    squares = shift.drift.hidden_scale**2 if shift.drift else np.ones(1)
    allowed = (
        (contrasts @ valuation.drift @ contrasts.T).diagonal() * np.median(squares) / squares.mean()
    )
    alike = correlation(contrasts @ valuation.noise @ contrasts.T)
    which, normal = normals(alike, (2, draws), rng).swapaxes(0, 1)
    mean, (low, high) = valuation.draws.value.mean((0, 1)), sums.reward_range
    # A lift may keep its size, or its ratio to a value that has one sign.
    ratio = (
        (mean - mean[baseline])
        / (mean[baseline] + TINY)
        * (low * high >= 0)
        * bool(baseline or not np.ptp(blocks.logger))
    )
    level = series[:, baseline] - share[:, baseline] @ series[:, baseline]
    level *= max(
        1 - share[:, baseline] @ noise[:, baseline] / (share[:, baseline] @ level**2 + TINY), 0
    )
    change, lasting, scale = np.zeros((len(mean), draws)), np.zeros(len(mean)), None
    for p in sorted(np.flatnonzero(reach), key=lambda p: p != baseline):
        # The logging policy is another policy under each logger.
        era = blocks.logger[:-1] * (0 in (p, baseline))
        kernels, prior = blocks.kernels(by_logger and bool(p))
        if not kernels or not share[:, p].any():
            continue
        seen = series[:, p] - np.outer([0, ratio[p]], level)
        grid = _grid(seen, noise[:, p], share[:, p], era, kernels, (sizes * reach[p]) ** 2)
        size_prior = special.softmax(-(_SCALE_SCORES**2) / 2) * (1 - _STEADY)
        size_prior[0] += _STEADY
        log_prior = np.log(size_prior)[:, None, None] + prior[:, None] + np.zeros(2)
        posterior = GridPosterior.of(log_prior.ravel(), grid.seen, grid.variance)
        at = posterior.at(special.ndtr(which[p]))
        change[p] = grid.mean[at] + np.sqrt((grid.doubt[at] - allowed[p]).clip(0)) * normal[p]
        change[p] += at % 2 * ratio[p] * change[baseline]
        lasting[p] = np.sqrt((np.quantile(grid.floor[at], SURELY) - allowed[p]).clip(0))
        if p == baseline and blocks.period.any():
            scale = sizes[at // log_prior[0].size].reshape(shift.target_share.shape[:2])
    back = np.linalg.inv(contrasts)
    values = back @ change
    return replace(
        valuation,
        draws=replace(valuation.moved(values.T), history_scale=scale),
        drift=valuation.drift + np.atleast_2d(np.cov(values, bias=True)),
        lasting=valuation.lasting + back @ (alike * np.outer(lasting, lasting)) @ back.T,
    )


def _blocks(table: Table) -> tuple[np.ndarray, _Blocks]:
    """With each entry's block."""
    strata, nothing = table.strata, np.zeros(len(table.strata.cell), int)
    period, logger, periods = nothing, nothing, strata.levels.get(PERIOD)
    if periods and len(periods.names) >= FEWEST_PERIODS:
        numbers = times.numbers(periods.names, str(strata.period))
        period = (numbers - numbers[0])[periods.code]
    if strata.loggers:
        many = table.weights.block.max() >= _MOST_BLOCKS
        logger = ~strata.made_by(table.aim.running) * (1 + strata.levels[LOGGER].code * (not many))
        logger = logger if table.aim.running else strata.levels[LOGGER].code * (not many)
    first, block = group_codes([period, logger], len(period))
    wanted = period.max() + table.aim.steps * period.any()
    return block, _Blocks(np.append(period[first], wanted), np.append(logger[first], 0))


@dataclass(frozen=True)
class _Grid:
    """The first axis is (size, kernel, series), flattened."""

    seen: np.ndarray  # (point, direction) the blocks' differences, made independent
    variance: np.ndarray  # and their variances
    mean: np.ndarray  # of the change, from the blocks' average to the block wanted
    doubt: np.ndarray  # its variance
    floor: np.ndarray  # and what that would be if the blocks had no noise


def _grid(
    series: np.ndarray,
    noise: np.ndarray,
    share: np.ndarray,
    era: np.ndarray,
    kernels: list[np.ndarray],
    variances: np.ndarray,
) -> _Grid:
    """Kriging with an unknown mean in each era (Rasmussen and Williams, 2006, section 2.7)."""
    precision = 1 / np.sqrt(noise + 1e-4 * share @ noise + TINY)
    means = (era[:, None] == np.unique(era)) * precision[:, None]
    basis = np.linalg.qr(means, "complete")[0][:, means.shape[1] :].T * precision
    wanted, variances, found = np.append(-share / share.sum(), 1), variances[:, None], []
    for kernel in kernels:
        values, vectors = np.linalg.eigh(basis @ kernel[:-1, :-1] @ basis.T)
        turned, told = vectors.T @ basis, values > 1e-10 * values.max(initial=0)
        across, own = turned @ kernel[:-1] @ wanted, wanted @ kernel @ wanted
        total = 1 + variances * values * told
        gain = variances * across / total
        doubt = variances[:, 0] * (own - gain @ across)
        floor = variances[:, 0] * (own - across[told] ** 2 @ (1 / values[told]))
        found += [
            (seen + 0 * total, total, gain @ seen, doubt, floor) for seen in series @ turned.T
        ]
    stacked = (np.stack(each, axis=1) for each in zip(*found, strict=True))
    return _Grid(*(each.reshape(len(variances) * len(found), *each.shape[2:]) for each in stacked))
