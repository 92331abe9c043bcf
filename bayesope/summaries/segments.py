"""Each segment's value and lift, partly pooled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesope.arrays import TINY
from bayesope.cells.strata import Levels
from bayesope.columns.roles import SEGMENT
from bayesope.records import ValueAndLift, interval
from bayesope.value.draws import ValueDraws
from bayesope.value.pooling import pooled_draws
from bayesope.value.posterior import Posterior
from bayesope.value.ratios import own_values
from bayesope.value.weights import WeightedLog


def segment_draws(
    table: WeightedLog, draws: ValueDraws, code: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each candidate, draws (segment, draw) of its values and lifts; NaN without rows to use.

    They have each segment's own noise, and the whole's doubt about all else: the shift, and drift.
    """
    baseline, overall, today = table.aim.baseline, np.concatenate(draws.value), table.weights.today
    both = [own_values(table.strata, today, x, baseline) for x in (code, 0 * code)]
    known = np.isfinite(both[0].value[:, baseline])
    others = np.sqrt((1 - both[0].share[known, baseline]).clip(0))

    def drawn(total: np.ndarray, seen: list[np.ndarray], noise: list[np.ndarray]) -> np.ndarray:
        beyond_noise = np.sqrt(max(1 - noise[1].item() / (total.var() + TINY), 0))
        correction = total.mean() - seen[1].item()
        pooled = pooled_draws(seen[0][known], noise[0][known], len(total), rng)
        # What moved the whole, such as drift, may have moved some segments and not others.
        pooled += correction * (1 + others * rng.standard_normal(pooled.shape))
        found = np.full((len(known), len(total)), np.nan)
        found[known] = pooled.T + beyond_noise * (total - total.mean())
        return found

    for p, value in enumerate(overall.T[1:], 1):
        lift, noises = value - overall[:, baseline], [x.lift_noise[:, p] for x in both]
        values = drawn(value, [x.value[:, p] for x in both], [x.noise[:, p] for x in both])
        yield values, drawn(lift, [x.lift[:, p] for x in both], noises)


@dataclass(frozen=True, kw_only=True)
class SegmentValue(ValueAndLift):
    share: float  # of today's traffic
    harmed: bool  # the whole of the lift's interval is on the wrong side of 0


Segments = dict[str, dict[str, SegmentValue]]  # by column and level


def describe_segments(posterior: Posterior, unsound: str | None) -> dict[str, Segments]:
    """By candidate. `unsound` is any grouping role within which the propensities fail."""
    if (table := posterior.table) is None or not (columns := table.strata.segments):
        return {}
    described = {c: _by_level(posterior, x, unsound != SEGMENT + c) for c, x in columns.items()}
    names = table.strata.rewards.policies
    return {name: {column: each[name] for column, each in described.items()} for name in names}


def _by_level(
    posterior: Posterior, levels: Levels, is_sound: bool
) -> dict[str, dict[str, SegmentValue]]:
    """No harm is claimed where the propensities fail."""
    table, options, described = posterior.table, posterior.options, {}
    assert table is not None
    strata, direction = table.strata, table.aim.direction
    shares = np.bincount(levels.code, strata.rows * table.weights.today[:, table.aim.baseline])
    limits = (-np.inf, np.inf) if strata.per else strata.rewards.reward_range
    drawn = segment_draws(
        table, posterior.draws, levels.code, np.random.default_rng([options.seed, 5])
    )

    def worth(share: float, value: np.ndarray, lifts: np.ndarray) -> SegmentValue:
        lift = interval(lifts, options.level)
        harmed = is_sound and max(direction * lift.lower, direction * lift.upper) < -1e-12
        return SegmentValue(
            value=interval(value, options.level), lift=lift, share=share, harmed=harmed
        )

    for name, (values, lifts) in zip(strata.rewards.policies, drawn, strict=True):
        found = map(worth, shares, values.clip(*limits), lifts)
        described[name] = dict(zip(levels.names, found, strict=True))
    return described
