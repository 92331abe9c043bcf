"""Each policy's value by intent, for every draw of the shift. docs/policy-value.md has the method.

With f the reward model and q = P(intent | cell), an intent's value is the mean of f over its
cells plus its part of the cells' self-normalised residuals, sum of w (r - E_q f). That is doubly
robust. The residuals' sampling noise is added on the Beta scale, and traffic that the log never
explored may earn any reward.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesope.data.cells import CONTROL, WEIGHT, WEIGHTED_REWARD, CellStatistics, RewardSums
from bayesope.posterior import bounded, resampling
from bayesope.posterior.attribution import TINY, Attribution, attribute
from bayesope.posterior.draws import ShiftDraws, ValueDraws
from bayesope.posterior.resampling import Score
from bayesope.posterior.reward_model import (
    CellRewards,
    RewardModel,
    crude_means,
    fit_reward_model,
)
from bayesope.posterior.unexplored import MeanWeight, any_reward, draw_unexplored, mean_weight

_BLOCK = 300_000  # numbers in one (entry, draw) block


@dataclass(frozen=True)
class Valuation:
    draws: ValueDraws
    steady: ValueDraws  # the same draws without the rewards' sampling noise
    unexplored: np.ndarray  # (policy, intent) median share of traffic with unknown reward
    weights: MeanWeight
    clear_rows: np.ndarray  # (intent,) logged rows that surely belong to it: sum of q squared


@dataclass(frozen=True)
class _Log:
    """The log's sums with rewards scaled to [0, 1]."""

    sums: RewardSums
    low: float
    span: float

    @property
    def rows(self) -> np.ndarray:
        return self.sums.totals[:, 0, WEIGHT]

    @property
    def weight(self) -> np.ndarray:
        return self.sums.totals[..., WEIGHT]

    def residual(self, fitted: np.ndarray | float, control: np.ndarray | float = 0.0) -> Score:
        """w (r - fitted), plus `control` times the mean-zero step to the doubly robust score."""
        centre = (self.low + self.span * fitted) / self.span
        slopes = {
            WEIGHT: (control - 1) * centre,
            WEIGHTED_REWARD: 1 / self.span,
            CONTROL: control / self.span,
        }
        return Score.of(self.sums, slopes, -control * centre)

    def total(self, score: Score) -> np.ndarray:
        return score.total(self.sums.totals)


def policy_values(
    cells: CellStatistics, sums: RewardSums, shift: ShiftDraws, rng: np.random.Generator
) -> Valuation:
    low, high = sums.reward_range
    log = _Log(sums, low, high - low or 1.0)
    attribution = attribute(cells, shift)
    members = attribution.matrix(attribution.probability)
    weights = mean_weight(sums, members)
    models = _fit_reward_models(log, attribution)
    fitted = attribution.by_cell @ np.stack(
        [attribution.probability * model.predict() for model in models], axis=1
    )
    control = _control_strength(log, fitted, weights)
    residual = log.residual(fitted, control)

    # Similar policies get similar draws of all that is unknown, and equal ones equal draws.
    similarity = resampling.similarity(sums)
    # What a draw's own fitted values change in the residual: see `_Log.residual`.
    exposure = (1 - control) * log.weight + control * log.rows[:, None]
    offset = log.total(residual) + exposure * fitted
    steady = _steady_values(
        cells, shift, attribution, models, _Residuals(log.rows, offset, exposure), similarity, rng
    )
    noisy = _add_noise(log, attribution, residual, exposure, steady, similarity, rng)
    nearly_equal = similarity**64
    unexplored = draw_unexplored(sums, weights, _normals(nearly_equal, steady.shape[-1:], rng))
    noisy += unexplored * (any_reward(_normals(nearly_equal, steady.shape[-1:], rng)) - noisy)

    def in_units(values: np.ndarray) -> ValueDraws:
        shape = (*shift.target_share.shape[:2], *values.shape[1::-1])
        return ValueDraws(shift, low + (high - low) * values.T.reshape(shape))

    return Valuation(
        draws=in_units(noisy),
        steady=in_units(steady),
        unexplored=np.median(unexplored, axis=-1).T,
        weights=weights,
        clear_rows=members.power(2) @ cells.source_count,
    )


def _normals(
    similarity: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Standard normals (policy, *shape) with the given correlation between policies."""
    normal = rng.standard_normal((len(similarity), *shape))
    return np.tensordot(resampling.matrix_root(similarity), normal, 1)


def _fit_reward_models(log: _Log, attribution: Attribution) -> list[RewardModel]:
    reward = log.total(log.residual(0.0))
    crude = crude_means(attribution, log.weight, reward)
    centre = attribution.matrix(attribution.probability).T @ crude
    spread = resampling.squares(log.sums, log.residual(centre))
    return [
        fit_reward_model(attribution, CellRewards(log.rows, *columns))
        for columns in zip(log.weight.T, reward.T, spread.T, strict=True)
    ]


def _control_strength(log: _Log, fitted: np.ndarray, weights: MeanWeight) -> np.ndarray:
    """(policy,) how much of the user's reward model to use: the amount with least variance."""
    predicted = log.sums.predicted_value
    if predicted is None:
        return np.zeros(fitted.shape[1])
    none, half, full = (
        resampling.squares(log.sums, log.residual(fitted, amount)).sum(0) for amount in (0, 0.5, 1)
    )
    curvature = 2 * (none - 2 * half + full)
    best = np.clip(0.5 + (none - full) / (2 * curvature + TINY), 0, 1)
    # The step has mean zero only where the log covers the policy.
    usable = ~np.isnan(predicted).any(0) & ~weights.off & ~weights.intent_short.any(0)
    return np.where(usable & (curvature > 1e-9 * none), best, 0.0)


@dataclass(frozen=True)
class _Residuals:
    """A cell's residual is `offset - exposure x fitted value`."""

    rows: np.ndarray  # (cell,)
    offset: np.ndarray  # (cell, policy)
    exposure: np.ndarray  # (cell, policy)


def _steady_values(
    cells: CellStatistics,
    shift: ShiftDraws,
    attribution: Attribution,
    models: list[RewardModel],
    residuals: _Residuals,
    similarity: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(intent, policy, draw): values that vary with the shift's draws and the reward model's."""
    psi = (shift.target_share / (shift.source_share + TINY)).reshape(-1, len(cells.intents))
    values = np.empty((psi.shape[1], len(models), len(psi)))
    cell, by_cell, by_intent = attribution.cell, attribution.by_cell, attribution.by_intent

    def summing(per_cell: np.ndarray) -> sparse.csr_array:
        return by_intent @ sparse.diags_array(per_cell[cell].astype(np.float32))

    rows = summing(residuals.rows)
    offsets = [summing(column) for column in residuals.offset.T]
    exposures = [summing(column) for column in residuals.exposure.T]
    step = max(_BLOCK // len(cell), 16)
    for start in range(0, len(psi), step):
        draws = np.arange(start, min(start + step, len(psi)))
        drawn = shift.intent_given_cell(draws, cell, attribution.intent)
        probability = attribution.normalised(np.ascontiguousarray(drawn.T, np.float32))
        traffic = _traffic(cells, attribution, probability, psi[draws].T, rng)
        part = attribution.normalised(probability**2)
        scale = (rows @ part) / (rows @ probability + TINY)
        normal = _normals(similarity, (len(models[0].mean), len(draws)), rng)
        for policy, model in enumerate(models):
            rewards = model.predict(normal[policy])
            fitted = (by_cell @ (probability * rewards))[cell]
            residual = offsets[policy] @ part - exposures[policy] @ (part * fitted)
            values[:, policy, draws] = by_intent @ (traffic * rewards) + (
                scale * residual / (exposures[policy] @ part + TINY)
            )
    return np.clip(values, 0, 1, out=values)


def _traffic(
    cells: CellStatistics,
    attribution: Attribution,
    probability: np.ndarray,
    psi: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(entry, draw): P(cell | intent), from the rows of both tables, with their sampling noise."""
    exposure = cells.source_count.sum() + cells.target_count.sum() * psi
    relative = (exposure / exposure.max(0)).astype(np.float32)
    rows = (cells.source_count + cells.target_count).astype(np.float32)
    resampled = rng.standard_gamma(rows[:, None], (len(rows), psi.shape[1]), np.float32)
    traffic = attribution.normalised(probability * relative[attribution.intent])
    traffic *= resampled[attribution.cell]
    return np.asarray(traffic / (attribution.by_intent @ traffic + TINY)[attribution.intent])


def _add_noise(
    log: _Log,
    attribution: Attribution,
    residual: Score,
    exposure: np.ndarray,
    steady: np.ndarray,
    similarity: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(intent, policy, draw): `steady` with the sampling noise of the residuals."""
    members = attribution.matrix(attribution.probability)
    parts = attribution.matrix(attribution.normalised(attribution.probability**2))
    scale = ((parts @ log.rows) / (members @ log.rows + TINY))[:, None] / (parts @ exposure + TINY)
    variance = scale**2 * resampling.variance(log.sums, residual, parts)
    noise = scale[..., None] * resampling.draw_noise(
        log.sums, residual, parts, steady.shape[-1], rng
    )

    clear = members.power(2)
    squared_weight = resampling.squares(log.sums, Score.of(log.sums, {WEIGHT: 1.0}))
    effective_rows = (clear @ log.weight) ** 2 / (clear @ squared_weight + TINY)
    mean = steady.mean(-1)
    high, low = bounded.beta_shapes(mean, variance, effective_rows)
    # Where the prior adds to what the rows show, its part of the noise is drawn afresh.
    unseen = np.maximum(bounded.beta_variance(high, low) - variance, TINY)
    fresh = _normals(similarity, (len(mean), steady.shape[-1]), rng).swapaxes(0, 1)
    normal = (noise + np.sqrt(unseen)[..., None] * fresh) / np.sqrt(variance + unseen)[..., None]
    # With no rows behind it an intent's value is unknown, whatever the reward model says.
    known = (effective_rows / (effective_rows + 1))[..., None]
    values = bounded.beta_draws(high, low, normal) + known * (steady - mean[..., None])
    return np.asarray(np.clip(values, 0, 1, out=values))
