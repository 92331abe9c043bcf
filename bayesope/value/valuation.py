"""Each policy's value by intent, for every draw of the shift. docs/policy-value.md has the method.

With f the reward model and q = P(intent | cell), an intent's value is the mean of f over its
cells plus its part of the cells' self-normalised residuals, sum of w (r - E_q f). That is doubly
robust. The residuals' sampling noise is added on the Beta scale, drift moves the result, and
traffic that the log never explored may earn any reward.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from bayesope.cells.statistics import WEIGHT, WEIGHTED_REWARD, CellStatistics, RewardSums
from bayesope.problems import InputError
from bayesope.sampling.arrays import TINY
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.priors import Priors
from bayesope.value import resampling
from bayesope.value.attribution import attribute, cell_growth, draw_traffic, mean_traffic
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
_MOST_EXPLAINED = 0.75  # a regression may not hold on new traffic
_BLOCK = 300_000  # numbers in one (entry, draw) block


@dataclass(frozen=True)
class ValueDraws:
    """Shares and rewards under one model. Policy 0 is the logging policy."""

    shift: ShiftDraws
    intent_value: np.ndarray  # (chain, draw, policy, intent), in the reward's units
    log_intent_value: np.ndarray | None = None  # the same on the log's traffic, if that differs
    reward_scale: np.ndarray | None = None  # (chain, draw) drift that the target's rewards showed
    history_scale: np.ndarray | None = None  # (chain, draw) and that the log's periods did
    intent_per: np.ndarray | None = None  # as `intent_value`: of a ratio, its mean denominator

    @property
    def value(self) -> np.ndarray:
        """(chain, draw, policy): each policy's value on the target."""
        return on_mix(self.intent_value, self.shift.target_share, self.intent_per)

    @property
    def covariance(self) -> np.ndarray:
        """(policy, policy) of those values."""
        return np.atleast_2d(np.cov(np.concatenate(self.value).T, bias=True))


def on_mix(values: np.ndarray, share: np.ndarray, per: np.ndarray | None) -> np.ndarray:
    """(chain, draw, policy). In a ratio, an intent counts by its share times its denominator."""
    if per is None:
        return np.asarray((values * share[..., None, :]).sum(-1, dtype=float))
    return on_mix(values * per, share, None) / on_mix(per, share, None)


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
    fitted: np.ndarray  # (cell, policy) mean reward
    limits: tuple[float, float]

    def moved(self, change: np.ndarray, source: Literal["noise", "drift"]) -> "Valuation":
        """With `change` (draw, policy) added. Intents near an end of the range take less of it."""
        before, (low, high) = self.draws, self.limits
        mean = before.intent_value.mean((0, 1))
        room = ((mean - low) * (high - mean)).clip(0) + TINY
        parts = room / (room @ before.shift.target_share.mean((0, 1)))[:, None]
        values = before.intent_value + change.reshape(*before.intent_value.shape[:3], 1) * parts
        on_log = before.intent_value if before.log_intent_value is None else before.log_intent_value
        after = replace(before, intent_value=values.clip(low, high), log_intent_value=on_log)
        added = np.atleast_2d(np.cov(change.T, bias=True))
        if source == "noise":
            return replace(self, draws=after, noise=self.noise + added)
        return replace(self, draws=after, drift=self.drift + added)

    def of_policies(self, order: list[int]) -> "Valuation":
        draws, square, on_log = self.draws, np.ix_(order, order), self.draws.log_intent_value
        on_log = None if on_log is None else on_log[:, :, order]
        return Valuation(
            replace(draws, intent_value=draws.intent_value[:, :, order], log_intent_value=on_log),
            self.steady[square],
            self.noise[square],
            self.drift[square],
            self.spread[order],
            self.unexplored[order],
            MeanWeight(*(each[..., order] for each in vars(self.weights).values())),
            self.fitted[:, order],
            self.limits,
        )


def policy_values(
    cells: CellStatistics,
    sums: RewardSums,
    shift: ShiftDraws,
    rng: np.random.Generator,
    priors: Priors = Priors(),  # noqa: B008
    explained: np.ndarray | None = None,
) -> Valuation:
    """Draws of each policy's value by intent, one for each of the shift's.

    `explained` (policy,) is the variance of a reward whose drift is seen in other ways.
    """
    low, high = sums.reward_range
    if 0 < high - low < max(abs(low), abs(high)) / _MOST_RANGES_FROM_ZERO:
        raise InputError(
            f"The rewards lie between {low:.12g} and {high:.12g}: so far from 0, their variance is "
            f"lost to rounding. Subtract {low:.12g} from every reward."
        )
    sums = _with_mean_sample_weight_one(sums)
    fit = _Fit(cells, sums, shift)
    steady, on_log = fit.steady_values(rng)
    noisy = fit.with_noise(steady, rng)

    variance, between = fit.reward_variances()
    spread = movable_spread(variance, steady.mean(-1), priors)
    if explained is not None:
        whole = shift.target_share.mean((0, 1)) @ variance * (high - low) ** 2 + TINY
        spread = spread * np.sqrt(1 - np.minimum(explained / whole, _MOST_EXPLAINED))
    moved = unit_drift(shift, fit.similarity, priors, rng) * spread[..., None]
    # The shift's draws already move rows between a cell's intents.
    within = np.sqrt(np.clip(1 - between / (variance + TINY), 0, 1))[..., None]

    nearly_equal = fit.similarity**64
    unexplored = draw_unexplored(sums, fit.weights, normals(nearly_equal, steady.shape[-1:], rng))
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
        weights=fit.weights,
        fitted=low + (high - low) * fit.fitted,
        limits=(low, high),
    )


def _with_mean_sample_weight_one(sums: RewardSums) -> RewardSums:
    """Priors are counted in rows, so the scale of the sample weights must not show."""
    scale = sums.rows.sum() / sums.totals[:, 0, WEIGHT].sum()
    units = sums.units and replace(sums.units, totals=sums.units.totals * scale)
    departed = None if sums.departed is None else sums.departed * scale
    totals, products = sums.totals * scale, sums.products * scale**2
    return replace(sums, totals=totals, products=products, units=units, departed=departed)


class _Fit:
    """Each policy's reward model and what it leaves unexplained, with rewards scaled to [0, 1]."""

    def __init__(self, cells: CellStatistics, sums: RewardSums, shift: ShiftDraws) -> None:
        self.cells, self.sums, self.shift = cells, sums, shift
        self.weight = sums.totals[..., WEIGHT]  # (cell, policy)
        self.growth = cell_growth(cells, shift)
        # Similar policies get similar draws of all that is unknown, and equal ones equal draws.
        self.similarity = resampling.similarity(sums)
        self.attribution = attribution = attribute(cells, shift)
        self.members = attribution.matrix(attribution.probability)
        self.today = attribution.matrix(attribution.probability * self.growth[attribution.cell])
        self.weights = mean_weight(sums, self.members)

        self.earned = self._score(0.0)
        crude = crude_means(attribution, self.weight, self.earned.total(sums.totals))
        centre, nothing = self.members.T @ crude, Score.of(sums, {})
        # The first models are dropped as they come: each holds two square matrices.
        rough = (fit_reward_model(attribution, each) for each in self._rewards(centre, nothing))
        levels, means = zip(*((model.level, self._means(model)) for model in rough), strict=True)
        fitted = np.column_stack(means)
        self.control = best_control(sums, self._score(fitted), fitted, self.weights)
        policies = zip(self._rewards(centre, self.control), levels, strict=True)
        self.models = [fit_reward_model(attribution, each, level) for each, level in policies]
        self.fitted = np.column_stack([self._means(model) for model in self.models])

    def steady_values(self, rng: np.random.Generator) -> np.ndarray:
        """(table, intent, policy, draw): values on the target's traffic and then on the log's.

        They vary with the shift's draws and the reward model's.
        """
        attribution, models = self.attribution, self.models
        total = self.shift.target_share[..., 0].size
        values = np.empty((2, len(self.cells.intents), len(models), total))
        cell, by_cell, by_intent = attribution.cell, attribution.by_cell, attribution.by_intent

        def by_intent_of(per_cell: np.ndarray) -> sparse.csr_array:
            """(table x intent, entry), with today's weights and then with the log's."""
            both = (x[cell].astype(np.float32) for x in (self.growth * per_cell, per_cell))
            return sparse.vstack([by_intent @ sparse.diags_array(x) for x in both], format="csr")

        # A cell's residual is its offset, less its exposure times its fitted value.
        offsets = list(map(by_intent_of, (self.earned + self.control).total(self.sums.totals).T))
        exposures = list(map(by_intent_of, self.weight.T))
        step, unknowns = max(_BLOCK // len(cell), 16), max(model.unknowns for model in models)
        for start in range(0, total, step):
            draws = np.arange(start, min(start + step, total))
            traffic = draw_traffic(self.cells, self.shift, attribution, draws, rng)
            chance, tables = traffic.probability, (traffic.in_target, traffic.in_log)
            normal = normals(self.similarity, (unknowns, len(draws)), rng)
            for policy, model in enumerate(models):
                rewards = model.predict(normal[policy])
                fitted = (by_cell @ (chance * rewards))[cell]
                residual = offsets[policy] @ chance - exposures[policy] @ (chance * fitted)
                residual /= exposures[policy] @ chance + TINY
                modelled = [by_intent @ (each * rewards) for each in tables]
                values[:, :, policy, draws] = modelled + residual.reshape(2, -1, len(draws))
        return np.clip(values, 0, 1, out=values)

    def with_noise(self, steady: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(intent, policy, draw): `steady` with the sampling noise of the residuals."""
        sums, shift, mean, draws = self.sums, self.shift, steady.mean(-1), steady.shape[-1]
        residual, loading = self._score(self.fitted) + self.control, self._loading()
        variance = resampling.variance(sums, residual, loading)
        noise = resampling.draw_noise(sums, residual, loading, draws, rng)
        clear = self.members.power(2)
        squared_weight = resampling.squares(sums, Score.of(sums, {WEIGHT: 1.0}))
        effective_rows = (clear @ self.weight) ** 2 / (clear @ squared_weight + TINY)
        effective_rows[list(shift.unsupported)] = 0
        mixes = np.mean([shift.source_share, shift.target_share], axis=(1, 2))
        high, low = resampling.beta_shapes(mean, variance, effective_rows, mixes)
        # Where the prior adds to what the rows show, its part of the noise is drawn afresh.
        unseen = np.maximum(resampling.beta_variance(high, low) - variance, TINY)[..., None]
        fresh = normals(self.similarity, (len(mean), draws), rng).swapaxes(0, 1)
        normal = (noise + np.sqrt(unseen) * fresh) / np.sqrt(variance[..., None] + unseen)
        # With no rows behind it an intent's value is unknown, whatever the reward model says.
        known = (effective_rows / (effective_rows + 1))[..., None]
        values = resampling.beta_draws(high, low, normal) + known * (steady - mean[..., None])
        return np.asarray(np.clip(values, 0, 1, out=values))

    def reward_variances(self) -> list[np.ndarray]:
        """(intent, policy): the reward's variance in a cell, and the part between its intents."""
        earned, fitted, weight = self.earned, self.fitted, self.weight
        squares = resampling.products_with_logging(self.sums, earned, earned)
        squares += fitted * (fitted * weight - 2 * earned.total(self.sums.totals))
        modelled = np.column_stack([self._means(model, power=2) for model in self.models])
        between = (modelled - fitted**2) * weight
        return [self.today @ each / (self.today @ weight + TINY) for each in (squares, between)]

    def _score(self, fitted: np.ndarray | float) -> Score:
        """w (r - fitted)."""
        low, high = self.sums.reward_range
        span = high - low or 1.0
        return Score.of(self.sums, {WEIGHT: -(low / span + fitted), WEIGHTED_REWARD: 1 / span})

    def _rewards(self, centre: np.ndarray, control: Score) -> list[CellRewards]:
        """Each policy's sums, with the spread taken around `centre` (cell, policy)."""
        sums, earned, one = self.sums, self.earned, Score.of(self.sums, {WEIGHT: 1.0})
        reward = (earned + control).total(sums.totals)
        spread = resampling.squares(sums, self._score(centre) + control)
        stake = [resampling.products_with_logging(sums, earned, x).T for x in (earned, one)]
        columns = zip(self.weight.T, reward.T, spread.T, np.stack(stake, 1), strict=True)
        return [CellRewards(self.weight[:, 0], *each) for each in columns]

    def _means(self, model: RewardModel, power: int = 1) -> np.ndarray:
        """(cell,) the mean over its intents of that power of their mean rewards."""
        return self.attribution.by_cell @ (self.attribution.probability * model.predict() ** power)

    def _loading(self) -> resampling.Loading:
        """How a cell's residual moves an intent's value: directly, and through the reward model."""
        traffic = mean_traffic(self.cells, self.shift, self.attribution)
        by_traffic, routes = self.attribution.by_intent.multiply(traffic), []
        for model, exposure in zip(self.models, self.weight.T, strict=True):
            direct = sparse.diags_array(1 / (self.today @ exposure + TINY)) @ self.today
            slope = by_traffic @ model.features - direct.multiply(exposure) @ model.design
            routes.append((direct.tocsc(), slope @ model.covariance))

        def loading(policy: int, cell: np.ndarray) -> np.ndarray:
            (direct, slope), model = routes[policy], self.models[policy]
            return direct[:, cell] + (model.design[cell] @ slope.T).T * model.trust[cell]

        return loading
