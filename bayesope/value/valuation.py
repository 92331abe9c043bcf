"""The one path that every metric takes. docs/policy-value.md gives it as formulas."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesope.arrays import correlation, normals
from bayesope.cells.strata import Strata
from bayesope.names import column_key
from bayesope.options.reading import REWARD
from bayesope.statistics import RewardSums
from bayesope.value.draws import TargetRewards, Valuation
from bayesope.value.estimate import estimate
from bayesope.value.forecast import forecast
from bayesope.value.pooling import GridPosterior
from bayesope.value.ratios import as_ratio, linearised, ratio_means
from bayesope.value.weights import WeightedLog

_SCALE_SCORES = np.linspace(-3, 4.5, 61)  # of the running policy's drift
_OF_LIFTS = np.geomspace(0.2, 300, 61)  # equally likely drifts of a lift, over the gap's noise


def value_metric(
    table: WeightedLog, metric: str, today: Strata | None, corrects: bool, rng: np.random.Generator
) -> Valuation:
    """`today` has the target's own rewards, which are compared and, if it `corrects`, used."""
    strata, errors = table.strata, table.errors

    def valued(metric: str, sums: RewardSums, in_target: RewardSums | None) -> Valuation:
        return _allowing(
            today_or_later(metric, sums, in_target), table.allowances.get(metric, {}), rng
        )

    def today_or_later(metric: str, sums: RewardSums, in_target: RewardSums | None) -> Valuation:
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


def _allowing(found: Valuation, biases: Mapping[str, float], rng: np.random.Generator) -> Valuation:
    """With a normal error of that size for each candidate. Only nearly equal ones share theirs."""
    if not any(biases.values()):
        return found
    sizes = np.array([0.0, *(biases.get(name, 0.0) for name in found.sums.policies)])
    covariance = np.outer(sizes, sizes) * correlation(found.noise) ** 64
    moved = found.moved(normals(covariance, (found.draws.value[..., 0].size,), rng).T)
    return replace(found, draws=moved, noise=found.noise + covariance)


def with_target(
    table: WeightedLog,
    valuation: Valuation,
    today: Valuation,
    corrects: bool,
    rng: np.random.Generator,
) -> Valuation:
    """Where the tables agree they count by their precision. Where they differ, the target does."""
    before, names = valuation.draws, today.sums.policies
    logged, seen = before.intent_value, today.draws.intent_value
    both = {p: 1 + names.index(n) for p, n in enumerate(valuation.sums.policies, 1) if n in names}
    both = {} if _same_rows(valuation.sums, today.sums, both) else both
    ranges = np.array([valuation.sums.reward_range, today.sums.reward_range])
    limits, foreseen, earned = (ranges.min(), ranges.max()), before.value, today.draws.value
    lifts = {p: earned[..., at] - earned[..., 0] for p, at in both.items()}
    surprises = {p: lift - foreseen[..., p] + foreseen[..., 0] for p, lift in lifts.items()}
    drifted = replace(before, intent_value=_carried_over(logged, seen[:, :, 0], rng).clip(*limits))
    drifted.intent_value[:, :, list(both)] = seen[:, :, list(both.values())]  # no need to guess
    compared = TargetRewards(logged[:, :, 0], seen[:, :, 0], drifted, lifts, surprises)
    if not corrects:
        return replace(valuation, target=compared)

    priors, share = table.priors, before.shift.target_share.mean((0, 1))
    shape = logged[:, :, 0].shape
    spread = valuation.spread[0] + 1e-3 * valuation.spread[0] @ share + 1e-9 * np.ptp(limits)
    scales = priors.reward_drift * np.exp(priors.drift_spread * _SCALE_SCORES)
    chance = rng.random(shape[:2]), rng.standard_normal(shape)
    gap = seen[:, :, 0] - logged[:, :, 0]
    values, drift, scale = _updated(logged, gap, spread, scales, -(_SCALE_SCORES**2) / 2, chance)
    values = _carried_over(values, values[:, :, 0] + drift, rng)

    anchor, both = table.aim.baseline if table.aim.baseline in both else 0, both | {0: 0}
    chance, found = (rng.random(shape[:2]), rng.standard_normal(shape)), {}
    for p, at in both.items():
        lift = logged[:, :, [p]] - logged[:, :, [anchor]]
        gap = seen[:, :, at] - seen[:, :, both[anchor]] - lift[:, :, 0]
        scales = _OF_LIFTS * (gap @ share).std() / (spread @ share)
        lift, drift, _ = _updated(lift, gap, spread, scales, 0 * scales, chance)
        found[p] = lift[:, :, 0] + drift
    for p in both.keys() - {0}:
        values[:, :, p] = values[:, :, 0] + found[p] - found[0]

    after = replace(before.moved_to(values.clip(*limits)), reward_scale=scale)
    added = after.covariance - before.covariance  # what the target leaves in doubt counts as drift
    return replace(valuation, draws=after, drift=valuation.drift + added, target=compared)


def _updated(
    values: np.ndarray,
    gap: np.ndarray,
    spread: np.ndarray,
    scales: np.ndarray,
    log_prior: np.ndarray,
    chance: tuple[np.ndarray, np.ndarray],  # uniforms for the scale, and normals for the drift
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`values` (chain, draw, series, intent) given the `gap` of one series to the target's.

    The gap has the covariance C over the draws, and holds a drift d ~ N(0, s^2 D), where D is in
    units of `spread` (intent,) and half common to all intents. With s drawn from its grid, each
    draw moves by Matheron's rule (Wilson and others, 2021):

        pull = inv(C + s^2 D) (gap - d),   values - Cov(values, gap) pull,   d + s^2 D pull

    The results are those two and s.
    """
    root = np.linalg.cholesky((1 + np.eye(len(spread))) / 2) * spread[:, None]
    mean, inverse = gap.mean((0, 1)), np.linalg.inv(root)
    centred = np.concatenate(gap - mean) @ inverse.T
    noise, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    turning, noise = inverse.T @ vectors, noise.clip(0) + 1e-12
    posterior = GridPosterior.of(log_prior, mean @ turning, noise + scales[:, None] ** 2)
    scale = scales[posterior.at(chance[0])][..., None]
    drift = scale * chance[1] @ vectors
    pull = (gap @ turning - drift) / (noise + scale**2)
    gain = -np.tensordot(centred @ vectors, np.concatenate(values), (0, 0)) / len(centred)
    drift = (drift + scale**2 * pull) @ (root @ vectors).T
    return values + np.tensordot(pull, gain, 1), drift, scale[..., 0]


def _carried_over(values: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Only the running policy's drift is seen. A candidate may gain the same amount, the same
    factor or anything between, so each draw picks a blend, most often one of those two."""
    running, seen = values[:, :, :1], seen[:, :, None]
    by_amount = values + seen - running
    positive = (running > 0) & (seen >= 0)
    by_factor = np.where(positive, values * seen / np.where(positive, running, 1), by_amount)
    blend = np.clip(4 * rng.random((*values.shape[:2], 1, 1)) - 1.5, 0, 1)
    return np.asarray(blend * by_amount + (1 - blend) * by_factor)


def _same_rows(log: RewardSums, target: RewardSums, both: dict[int, int]) -> bool:
    """The log given again as the target is no further evidence."""
    ours, theirs = log.totals[:, [0, *both], :2], target.totals[:, [0, *both.values()], :2]
    return np.allclose(ours.sum(0), theirs.sum(0), rtol=1e-9, atol=0)
