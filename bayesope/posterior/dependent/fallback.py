"""Whether the mappers fell back on one label together: a second explanation of the target."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesope.posterior.dependent.chains import Peak, find_peak, pose
from bayesope.posterior.dependent.model import PRIOR_ROWS, Prior
from bayesope.posterior.dependent.patterns import Pooling

_SUSPECT_SCORE = 3.0  # standard errors of a rise in agreement
_LEAST_AGREED_ROWS = 20  # in the log; with fewer, the rise may be a new intent's own
_NEGLIGIBLE = 0.05  # posterior probability of an explanation that is not worth sampling


class Explanation(NamedTuple):
    peak: Peak
    fallback: int | None  # the pattern of the default label
    chance: float


def explain_target(
    pooling: Pooling, prior: Prior, typical: np.ndarray, odds: float
) -> list[Explanation]:
    """The model without a default label, with one, or both in that order.

    `odds` are the prior's, for any label. The posterior's are by Laplace's approximation.
    """
    patterns, intents = pooling.patterns, typical.shape[1]
    plain = find_peak(pose(patterns, prior, typical))
    suspect = _suspect(pooling, intents)
    if not patterns.target_rows @ suspect:
        return [Explanation(plain, None, 1.0)]
    other = find_peak(pose(patterns._replace(apart=patterns.apart | suspect), prior, typical))
    chance = special.expit(other.log_evidence - plain.log_evidence + np.log(odds / intents))
    chance = chance.round() if min(chance, 1 - chance) < _NEGLIGIBLE else chance
    both = [Explanation(plain, None, 1 - chance), Explanation(other, int(suspect.argmax()), chance)]
    return [explanation for explanation in both if explanation.chance]


def _suspect(pooling: Pooling, intents: int) -> np.ndarray:
    """(pattern,) masks the label on which the mappers' agreement rose most, if it clearly rose."""
    patterns, agreed = pooling.patterns, pooling.unanimous
    leader, disputed = patterns.intent[:, 0], ~agreed & ~patterns.apart
    (agreed_before, disputed_before), (agreed_now, disputed_now) = table = PRIOR_ROWS + np.array(
        [
            [np.bincount(leader, rows * kind, intents) for kind in (agreed, disputed)]
            for rows in (patterns.source_rows, patterns.target_rows)
        ]
    )
    rise = np.log(agreed_now / disputed_now * disputed_before / agreed_before)
    shown = np.bincount(leader, patterns.source_rows * patterns.believed[:, 0] * agreed, intents)
    score = rise / np.sqrt((1 / table).sum((0, 1))) * (shown >= _LEAST_AGREED_ROWS)
    return np.asarray(agreed & (leader == score.argmax()) & (score.max() >= _SUSPECT_SCORE))
