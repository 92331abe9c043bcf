"""Each segment's value and lift, partly pooled."""

from collections.abc import Iterator

import numpy as np

from bayesope.sampling.arrays import TINY
from bayesope.value.draws import ValueDraws
from bayesope.value.pooling import pooled_draws
from bayesope.value.ratios import own_values
from bayesope.value.table import Table


def segment_draws(
    table: Table, draws: ValueDraws, code: np.ndarray, rng: np.random.Generator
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
