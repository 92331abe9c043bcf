"""Each policy's value by intent, for every draw of the shift. docs/policy-value.md has the method.

With f the reward model and q = P(intent | cell), an intent's value is the mean of f over its
cells plus its part of the cells' self-normalised residuals, sum of w (r - E_q f). That is doubly
robust. The residuals' sampling noise is added on the Beta scale, drift moves the result, and
traffic that the log never explored may earn any reward.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, CellStatistics, RewardSums
from bayesope.problems import InputError
from bayesope.sampling.arrays import TINY
from bayesope.shift.draws import ShiftDraws, ValueDraws
from bayesope.shift.priors import Priors
from bayesope.value import resampling
from bayesope.value.attribution import (
    Attribution,
    attribute,
    cell_growth,
    draw_traffic,
    mean_traffic,
)
from bayesope.value.controls import (
    MeanWeight,
    any_reward,
    best_control,
    draw_unexplored,
    mean_weight,
)
from bayesope.value.drift import movable_spread, unit_drift
from bayesope.value.resampling import Score, normals
from bayesope.value.reward_model import CellRewards, RewardModel, crude_means, fit_reward_model

_MOST_RANGES_FROM_ZERO = 1e5
_BLOCK = 300_000  # numbers in one (entry, draw) block


@dataclass(frozen=True)
class Valuation:
    draws: ValueDraws
    # Covariances (policy, policy) of the values on the target:
    steady: np.ndarray  # with the shift's draws alone
    noise: np.ndarray  # what the logged rewards' sampling noise adds
    drift: np.ndarray  # what is due to drift, some of which is in `steady`
    spread: np.ndarray  # (policy, intent) standard deviation of the reward that drift can move
    unexplored: np.ndarray  # (policy, intent) median share of traffic with unknown reward
    weights: MeanWeight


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

    def residual(self, fitted: np.ndarray | float) -> Score:
        """w (r - fitted)."""
        centre = self.low / self.span + fitted
        return Score.of(self.sums, {WEIGHT: -centre, WEIGHTED_REWARD: 1 / self.span})

    def total(self, score: Score) -> np.ndarray:
        return score.total(self.sums.totals)


def policy_values(
    cells: CellStatistics,
    sums: RewardSums,
    shift: ShiftDraws,
    rng: np.random.Generator,
    priors: Priors = Priors(),  # noqa: B008
) -> Valuation:
    low, high = sums.reward_range
    if 0 < high - low < max(abs(low), abs(high)) / _MOST_RANGES_FROM_ZERO:
        raise InputError(
            f"The rewards lie between {low:.12g} and {high:.12g}: so far from 0, their variance is "
            f"lost to rounding. Subtract {low:.12g} from every reward."
        )
    sums = _with_mean_sample_weight_one(sums)
    log = _Log(sums, low, high - low or 1.0)
    attribution = attribute(cells, shift)
    members = attribution.matrix(attribution.probability)
    weights = mean_weight(sums, members)
    crude = crude_means(attribution, log.weight, log.total(log.residual(0.0)))
    centre, nothing = members.T @ crude, Score.of(sums, {})
    # The first models are dropped as they come: each holds two square matrices.
    rough = (fit_reward_model(attribution, each) for each in _cell_rewards(log, centre, nothing))
    levels, means = zip(
        *((model.level, _fitted(attribution, model)) for model in rough), strict=True
    )
    fitted = np.column_stack(means)
    control = best_control(sums, log.residual(fitted), fitted, weights)
    models = [
        fit_reward_model(attribution, each, level)
        for each, level in zip(_cell_rewards(log, centre, control), levels, strict=True)
    ]
    refitted = np.column_stack([_fitted(attribution, model) for model in models])
    residual = log.residual(refitted) + control

    # Similar policies get similar draws of all that is unknown, and equal ones equal draws.
    similarity = resampling.similarity(sums)
    growth = cell_growth(cells, shift)
    residuals = _Residuals(log.total(log.residual(0.0) + control), log.weight, growth)
    steady, on_log = _steady_values(cells, shift, attribution, models, residuals, similarity, rng)
    loading = _loading(attribution, models, residuals, mean_traffic(cells, shift, attribution))
    noisy = _add_noise(log, members, shift, residual, loading, steady, similarity, rng)

    variance, between = _reward_variances(log, attribution, models, refitted, growth)
    spread = movable_spread(variance, steady.mean(-1), priors)
    moved = unit_drift(shift, similarity, priors, rng) * spread[..., None]
    # The shift's draws already move rows between a cell's intents.
    within = np.sqrt(np.clip(1 - between / (variance + TINY), 0, 1))[..., None]

    nearly_equal = similarity**64
    unexplored = draw_unexplored(sums, weights, normals(nearly_equal, steady.shape[-1:], rng))
    anything = any_reward(normals(nearly_equal, steady.shape[-1:], rng))

    def laid_out(values: np.ndarray) -> np.ndarray:
        return (high - low) * values.T.reshape(*shift.target_share.shape[:2], *values.shape[1::-1])

    def finished(values: np.ndarray) -> np.ndarray:
        values = np.clip(values, 0, 1)
        return low + laid_out(values + unexplored * (anything - values))

    log_values = finished(noisy + on_log - steady) if shift.drift else None
    covariance = ValueDraws(shift, laid_out(steady)).covariance
    return Valuation(
        draws=ValueDraws(shift, finished(noisy + within * moved), log_values),
        noise=ValueDraws(shift, finished(noisy)).covariance - covariance,
        steady=covariance,
        drift=ValueDraws(shift, laid_out(moved)).covariance,
        spread=(high - low) * spread.T,
        unexplored=np.median(unexplored, axis=-1).T,
        weights=weights,
    )


def _reward_variances(
    log: _Log,
    attribution: Attribution,
    models: list[RewardModel],
    fitted: np.ndarray,
    growth: np.ndarray,
) -> list[np.ndarray]:
    """(intent, policy): the reward's variance in a cell, and the part between its intents."""
    earned = log.residual(0.0)
    squares = resampling.products_with_logging(log.sums, earned, earned)
    squares += fitted * (fitted * log.weight - 2 * log.total(earned))
    modelled = np.column_stack([attribution.probability * model.predict() ** 2 for model in models])
    between = (attribution.by_cell @ modelled - fitted**2) * log.weight
    members = attribution.matrix(attribution.probability * growth[attribution.cell])
    return [members @ each / (members @ log.weight + TINY) for each in (squares, between)]


def _with_mean_sample_weight_one(sums: RewardSums) -> RewardSums:
    """Priors are counted in rows, so the scale of the sample weights must not show."""
    scale = sums.rows.sum() / sums.totals[:, 0, WEIGHT].sum()
    units = sums.units and replace(sums.units, totals=sums.units.totals * scale)
    return replace(sums, totals=sums.totals * scale, products=sums.products * scale**2, units=units)


def _cell_rewards(log: _Log, centre: np.ndarray, control: Score) -> list[CellRewards]:
    """Each policy's sums, with the spread taken around `centre` (cell, policy)."""
    reward = log.total(log.residual(0.0) + control)
    spread = resampling.squares(log.sums, log.residual(centre) + control)
    earned, one = log.residual(0.0), Score.of(log.sums, {WEIGHT: 1.0})
    stake = np.stack(
        [resampling.products_with_logging(log.sums, earned, x).T for x in (earned, one)], 1
    )
    columns = zip(log.weight.T, reward.T, spread.T, stake, strict=True)
    return [CellRewards(log.rows, *each) for each in columns]


def _fitted(attribution: Attribution, model: RewardModel) -> np.ndarray:
    """(cell,) mean rewards."""
    return np.asarray(attribution.by_cell @ (attribution.probability * model.predict()))


@dataclass(frozen=True)
class _Residuals:
    """A cell's residual is `offset - exposure x fitted value`."""

    offset: np.ndarray  # (cell, policy)
    exposure: np.ndarray  # (cell, policy)
    growth: np.ndarray  # (cell,) how many times more it counts today than in the log


def _steady_values(
    cells: CellStatistics,
    shift: ShiftDraws,
    attribution: Attribution,
    models: list[RewardModel],
    residuals: _Residuals,
    similarity: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(table, intent, policy, draw): values on the target's traffic and then on the log's.

    They vary with the shift's draws and the reward model's.
    """
    total = shift.target_share[..., 0].size
    values = np.empty((2, len(cells.intents), len(models), total))
    cell, by_cell, by_intent = attribution.cell, attribution.by_cell, attribution.by_intent

    def by_intent_of(per_cell: np.ndarray) -> sparse.csr_array:
        """(table x intent, entry), with today's weights and then with the log's."""
        both = (x[cell].astype(np.float32) for x in (residuals.growth * per_cell, per_cell))
        return sparse.vstack([by_intent @ sparse.diags_array(x) for x in both], format="csr")

    offsets = [by_intent_of(column) for column in residuals.offset.T]
    exposures = [by_intent_of(column) for column in residuals.exposure.T]
    step, unknowns = max(_BLOCK // len(cell), 16), max(model.unknowns for model in models)
    for start in range(0, total, step):
        draws = np.arange(start, min(start + step, total))
        traffic = draw_traffic(cells, shift, attribution, draws, rng)
        probability = traffic.probability
        normal = normals(similarity, (unknowns, len(draws)), rng)
        for policy, model in enumerate(models):
            rewards = model.predict(normal[policy])
            fitted = (by_cell @ (probability * rewards))[cell]
            residual = offsets[policy] @ probability - exposures[policy] @ (probability * fitted)
            residual /= exposures[policy] @ probability + TINY
            modelled = [
                by_intent @ (each * rewards) for each in (traffic.in_target, traffic.in_log)
            ]
            values[:, :, policy, draws] = modelled + residual.reshape(2, -1, len(draws))
    return np.clip(values, 0, 1, out=values)


def _loading(
    attribution: Attribution,
    models: list[RewardModel],
    residuals: _Residuals,
    traffic: np.ndarray,
) -> resampling.Loading:
    """How a cell's residual moves an intent's value: directly, and through the reward model."""
    members = attribution.matrix(attribution.probability * residuals.growth[attribution.cell])
    by_traffic = attribution.by_intent.multiply(traffic)
    routes = []
    for model, exposure in zip(models, residuals.exposure.T, strict=True):
        direct = sparse.diags_array(1 / (members @ exposure + TINY)) @ members
        slope = by_traffic @ model.features - direct.multiply(exposure) @ model.design
        routes.append((direct.tocsc(), slope @ model.covariance))

    def loading(policy: int, cell: np.ndarray) -> np.ndarray:
        (direct, slope), model = routes[policy], models[policy]
        return np.asarray(direct[:, cell] + (model.design[cell] @ slope.T).T * model.trust[cell])

    return loading


def _add_noise(
    log: _Log,
    members: sparse.csr_array,
    shift: ShiftDraws,
    residual: Score,
    loading: resampling.Loading,
    steady: np.ndarray,
    similarity: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(intent, policy, draw): `steady` with the sampling noise of the residuals."""
    variance = resampling.variance(log.sums, residual, loading)
    noise = resampling.draw_noise(log.sums, residual, loading, steady.shape[-1], rng)
    clear = members.power(2)
    squared_weight = resampling.squares(log.sums, Score.of(log.sums, {WEIGHT: 1.0}))
    effective_rows = (clear @ log.weight) ** 2 / (clear @ squared_weight + TINY)
    effective_rows[list(shift.unsupported)] = 0
    mean = steady.mean(-1)
    mixes = np.mean([shift.source_share, shift.target_share], axis=(1, 2))
    high, low = resampling.beta_shapes(mean, variance, effective_rows, mixes)
    # Where the prior adds to what the rows show, its part of the noise is drawn afresh.
    unseen = np.maximum(resampling.beta_variance(high, low) - variance, TINY)
    fresh = normals(similarity, (len(mean), steady.shape[-1]), rng).swapaxes(0, 1)
    normal = (noise + np.sqrt(unseen)[..., None] * fresh) / np.sqrt(variance + unseen)[..., None]
    # With no rows behind it an intent's value is unknown, whatever the reward model says.
    known = (effective_rows / (effective_rows + 1))[..., None]
    values = resampling.beta_draws(high, low, normal) + known * (steady - mean[..., None])
    return np.asarray(np.clip(values, 0, 1, out=values))
