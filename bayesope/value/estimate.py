"""One metric's value by policy and intent, for every draw of the shift.

With f the reward model and q = P(intent | cell), an intent's value is the mean of f over its cells
plus its part of their self-normalised, paired residuals. Their sampling noise is added on the Beta
scale, hidden drift moves the result, and unexplored traffic may earn something else.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from bayesope.arrays import TINY, normals, summing
from bayesope.problems import InputError
from bayesope.shift.attribution import cell_growth, draw_traffic, mean_traffic
from bayesope.statistics import REALISED, WEIGHT, RewardSums
from bayesope.value import beta
from bayesope.value.draws import Valuation, ValueDraws
from bayesope.value.regression import Regression
from bayesope.value.resampling import Loading, Noise, Score, similarity
from bayesope.value.residuals import (
    controls,
    grading_excess,
    overall_means,
    own_part,
    paired,
    residuals,
)
from bayesope.value.reward_model import CellRewards, RewardModel, crude_means, fit_reward_model
from bayesope.value.support import draw_unexplored, mean_weight, unexplored_reward
from bayesope.value.weights import WeightedLog

_MOST_RANGES_FROM_ZERO = 1e5
_MOST_EXPLAINED = 0.75  # a regression may not hold on new traffic
_BLOCK = 300_000  # numbers in one (entry, draw) block


def estimate(table: WeightedLog, sums: RewardSums, rng: np.random.Generator) -> Valuation:
    """For the log's own periods, weighed by their precision."""
    (low, high), shift, priors = sums.reward_range, table.shift, table.priors
    if 0 < high - low < max(abs(low), abs(high)) / _MOST_RANGES_FROM_ZERO:
        raise InputError(
            f"The rewards lie between {low:.12g} and {high:.12g}: so far from 0, their variance is "
            f"lost to rounding. Subtract {low:.12g} from every reward."
        )
    fit, share = _Fit(table, sums), shift.target_share.mean((0, 1))
    steady, on_log = fit.steady_values(rng)
    noisy, regression, draws = fit.with_noise(steady, rng), fit.regression, steady.shape[-1]

    # Drift reweights contexts. Most of a rare click's variance is luck, which it leaves alone.
    variance, between = fit.reward_variances()
    spread = np.minimum(np.sqrt(variance.clip(0)), priors.context_spread * steady.mean(-1) + TINY)
    explained = regression.explained / (share @ variance * (high - low) ** 2 + TINY)
    unseen = spread * np.sqrt(1 - np.minimum(explained, _MOST_EXPLAINED))
    moved = _hidden_drift(table, fit.similarity, rng) * unseen[..., None]
    # The shift's draws already move rows between a cell's intents.
    within = np.sqrt(np.clip(1 - between / (variance + TINY), 0, 1))[..., None]

    gap, reward = normals(fit.similarity**64, (2, draws), rng).swapaxes(0, 1)  # if nearly equal
    unexplored = draw_unexplored(sums, fit.weights, gap)

    def laid_out(values: np.ndarray) -> np.ndarray:
        return (high - low) * values.T.reshape(*shift.target_share.shape[:2], *values.shape[1::-1])

    def finished(values: np.ndarray) -> np.ndarray:
        values = np.clip(values, 0, 1)
        elsewhere = unexplored_reward(values, fit.weights.covered, reward)
        return low + laid_out(values + unexplored * (elsewhere - values))

    log_values = None
    if shift.drift or table.weights.margins:
        raked = regression.raked[:, None] / (high - low)
        log_values = finished(noisy + on_log - steady - raked)
    moved_inside = within * moved
    if shift.drift and shift.drift.unknown.any():  # strange traffic may earn anything
        anything = normals(fit.similarity**64, (draws,), rng)
        elsewhere = unexplored_reward(noisy, np.ones(len(reward), bool), anything)
        strange = shift.drift.unknown.ravel() * (elsewhere - noisy)
        moved, moved_inside = moved + strange, moved_inside + strange
    covariance, drift = (ValueDraws(shift, laid_out(x)).covariance for x in (steady, moved))
    squares = shift.drift.hidden_scale**2 if shift.drift else np.ones(1)
    found = Valuation(
        draws=ValueDraws(shift, finished(noisy + moved_inside), log_values),
        steady=covariance,
        noise=ValueDraws(shift, finished(noisy)).covariance - covariance,
        target_noise=0 * drift,
        drift=drift,
        lasting=drift * np.median(squares) / squares.mean(),
        spread=(high - low) * unseen.T,
        unexplored=np.median(unexplored, axis=-1).T,
        weights=fit.weights,
        sums=sums,
        guess=regression.guess,
    )
    if not ((target := table.strata.target) and (target.segments or target.scores)):
        return found
    reach = found.spread @ share  # strata that the log could not match may differ as contexts do
    doubt = regression.doubt + table.weights.unmatched * np.outer(reach, reach) * fit.similarity
    sampled = regression.target_noise(target, draws)
    moved_draws = found.moved(regression.change() + normals(doubt, (draws,), rng).T + sampled)
    noise, of_target = found.noise + doubt, sampled.T @ sampled / draws
    return replace(found, draws=moved_draws, noise=noise, target_noise=of_target)


def _hidden_drift(
    table: WeightedLog, similarity: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(intent, policy, draw): how far each value moves, in standard deviations of the reward.

    Intents move independently and small ones further, so that the whole target moves by the hidden
    scale.
    """
    shift, priors = table.shift, table.priors
    intents, draws = shift.target_share.shape[-1], shift.target_share[..., 0].size
    if shift.drift is None:
        return np.zeros((intents, len(similarity), draws))
    share = shift.target_share.mean((0, 1))
    reach = 1 / np.sqrt(share + 1 / intents)
    reach /= np.linalg.norm(share * reach)
    correlation = priors.common_drift + (1 - priors.common_drift) * similarity
    normal = normals(correlation, (intents, draws), rng).swapaxes(0, 1)
    return np.asarray(normal * shift.drift.hidden_scale.ravel() * reach[:, None, None])


class _Fit:
    """Each policy's reward model and what it leaves unexplained, with rewards scaled to [0, 1]."""

    def __init__(self, table: WeightedLog, sums: RewardSums) -> None:
        self.table, self.cells, self.sums, self.shift = table, table.cells, sums, table.shift
        weights, baseline = table.weights.of_policy, table.aim.baseline
        self.cell, self.span = table.strata.cell, np.ptp(sums.reward_range)
        self.by_cell = summing(self.cell, len(self.cells.audited))
        self.exposure = Score.of(sums, {WEIGHT: weights})
        self.weight = self._total(self.exposure)  # (cell, policy)
        self.growth = cell_growth(self.cells, self.shift)
        # Similar policies get similar draws of all that is unknown, and equal ones equal draws.
        common, means = weights[:, [baseline]], overall_means(sums)
        own = residuals(sums, common, means) if sums.own_rewards else None
        self.similarity = similarity(own or Score.of(sums, {WEIGHT: common}))
        self.attribution = attribution = table.attribution
        self.members = attribution.matrix(attribution.probability)
        self.today = attribution.matrix(attribution.probability * self.growth[attribution.cell])
        self.weights = mean_weight(sums, weights, self.cell, self.members)

        earned = self._total(self._score(0.0))
        centre = self.members.T @ crude_means(attribution, self.weight, earned)
        # The first models are dropped as they come: each holds two square matrices.
        fit = partial(fit_reward_model, attribution, table.priors)
        rough = map(fit, self._rewards(centre, Score(sums, {})))
        levels, means = zip(*((model.level, self._means(model)) for model in rough), strict=True)
        guess = sums.reward_range[0] + self.span * np.column_stack(means)[self.cell]
        self.regression = Regression(table, sums, guess)
        centred = guess + self.regression.offset
        control = paired(sums, weights, centred, baseline) - residuals(sums, weights, guess)
        # A control's mean is 0 only for a policy that the log covers.
        control += controls(sums, weights, centred, bool(table.errors)) * self.weights.covered
        control += own_part(sums, weights * self.regression.leverage, centred)
        self.control = control * (1 / self.span)  # all that is added to the plain residuals
        self.models = list(map(fit, self._rewards(centre, self.control), levels))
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
        offsets = list(map(by_intent_of, self._total(self._score(0.0) + self.control).T))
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
        shift, mean, draws = self.shift, steady.mean(-1), steady.shape[-1]
        residual = Noise(self._score(self.fitted) + self.control, self.cell, len(self.weight))
        loading, clear = self._loading(), self.members.power(2)
        variance = residual.variance(loading)
        noise = residual.draws(loading, draws, rng, self.table.seed)
        squared_weight = self.by_cell @ self.exposure.squares()
        variance, noise = self._with_few_grades(variance, noise)
        effective_rows = (clear @ self.weight).clip(0) ** 2 / (clear @ squared_weight + TINY)
        effective_rows[list(shift.unsupported)] = 0
        if self.sums.graded is not None:
            effective_rows = beta.rows_at_an_end(mean, variance, effective_rows)
        mixes = np.mean([shift.source_share, shift.target_share], axis=(1, 2))
        high, low = beta.beta_shapes(mean, variance, effective_rows, mixes)
        # Where the prior adds to what the rows show, its part of the noise is drawn afresh.
        unseen = np.maximum(beta.beta_variance(high, low) - variance, TINY)[..., None]
        fresh = normals(self.similarity, (len(mean), draws), rng).swapaxes(0, 1)
        normal = (noise + np.sqrt(unseen) * fresh) / np.sqrt(variance[..., None] + unseen)
        # With no rows behind it an intent's value is unknown, whatever the reward model says.
        known = (effective_rows / (effective_rows + 1))[..., None]
        values = beta.beta_draws(high, low, normal) + known * (steady - mean[..., None])
        return np.asarray(np.clip(values, 0, 1, out=values))

    def _with_few_grades(self, variance: np.ndarray, noise: np.ndarray) -> list[np.ndarray]:
        """The variance (intent, policy) with that of the grading pooled, and noise to match.

        The noise is stretched, which keeps the pairing of graded rows; past twice, fresh noise
        makes up the rest.
        """
        if self.sums.graded is None:
            return [variance, noise]
        weights = self.table.weights.of_policy / self.span
        excess = grading_excess(
            self.sums, weights, self.today.power(2) @ self.by_cell, self.members @ self.by_cell
        )
        pooled = np.maximum(
            variance + excess / (self.today @ self.weight + TINY) ** 2, variance / 4
        )
        stretch = np.minimum(pooled / (variance + TINY), 2.0)
        fresh = np.random.default_rng([*self.table.seed, 3]).standard_normal(noise.shape)
        rest = np.sqrt((pooled - stretch * variance).clip(0))
        return [pooled, np.sqrt(stretch)[..., None] * noise + rest[..., None] * fresh]

    def reward_variances(self) -> list[np.ndarray]:
        """(intent, policy): the reward's variance in a cell, and the part between its intents."""
        fitted, weight = self.fitted, self.weight
        squares = self.by_cell @ self._score(fitted).products(self._score(fitted, logged=True))
        modelled = np.column_stack([self._means(model, power=2) for model in self.models])
        between, sums = (modelled - fitted**2) * weight, self.sums
        if sums.own_rewards or sums.graded is not None:  # no row has r itself, so rows count by w^2
            own = self._score(fitted).squares()
            if sums.graded is not None:
                own -= sums.graded[..., REALISED] * (self.table.weights.of_policy / self.span) ** 2
            mean = (self.today @ self.by_cell @ own) / (
                self.today @ self.by_cell @ self.exposure.squares() + TINY
            )
            return [mean.clip(0, 0.25), self.today @ between / (self.today @ weight + TINY)]
        return [self.today @ each / (self.today @ weight + TINY) for each in (squares, between)]

    def _total(self, score: Score) -> np.ndarray:
        return np.asarray(self.by_cell @ score.total())

    def _score(self, fitted: np.ndarray | float, logged: bool = False) -> Score:
        """Weighted residuals around `fitted` (cell, policy); or, as `logged`, the plain ones."""
        sums, span = self.sums, self.span
        guess = sums.reward_range[0] + span * np.broadcast_to(fitted, self.weight.shape)[self.cell]
        if logged:
            return residuals(sums, sums.rows.sum() / self.table.strata.rows.sum() / span, guess, 0)
        return residuals(sums, self.table.weights.of_policy / span, guess)

    def _rewards(self, centre: np.ndarray, control: Score) -> list[CellRewards]:
        """Each policy's sums, with the spread taken around `centre` (cell, policy)."""
        earned, logged = self._score(0.0), self._score(0.0, logged=True)
        rows = self._total(Score.of(self.sums, {WEIGHT: self.table.weights.of_policy}, 0))
        spread = self.by_cell @ (self._score(centre) + control).squares()
        stake = [(self.by_cell @ logged.products(x)).T for x in (earned, self.exposure)]
        reward = self._total(earned + control)
        weight = self.weight.clip(0)  # a slate's can be negative
        columns = (
            rows.T,
            weight.T,
            (reward + (weight - self.weight) * centre).T,
            spread.T,
            np.stack(stake, 1),
        )
        return [CellRewards(*each) for each in zip(*columns, strict=True)]

    def _means(self, model: RewardModel, power: int = 1) -> np.ndarray:
        """(cell,) the mean over its intents of that power of their mean rewards."""
        return self.attribution.by_cell @ (self.attribution.probability * model.predict() ** power)

    def _loading(self) -> Loading:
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
