"""The error that fitted propensities may leave in a value, beyond the rows' sampling noise."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesope.value.valuation import Valuation


def allowing(
    valuation: Valuation, errors: Mapping[str, float], policies: Sequence[str], seed: int
) -> Valuation:
    """One normal error moves each candidate by its own signed amount, so lifts stay paired."""
    draws = valuation.draws.shift.target_share[..., 0].size
    normal = np.random.default_rng([seed, 7]).standard_normal(draws)
    amounts = [0.0, *(errors.get(policy, 0.0) for policy in policies)]
    return valuation.moved(np.outer(normal, amounts), "noise")
