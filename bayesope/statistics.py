"""What rows are reduced to. A cell is one combination of mapper outputs and audited intent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

NOT_RUN = -1  # in `outputs`: the mapper never saw the row, which says nothing about the intent
NOT_AUDITED = -1  # in `audited`
ABSTAINED = ""  # the label of a mapper that saw the row and gave no answer
NO_INTENT = "none of these"  # a labeller's answer for a row of no known intent

# The last axis of `RewardSums.totals`. With w = policy / propensity, a row's terms are w, w r and,
# given a reward model, predicted_value - w predicted_reward, whose mean is 0 in every cell.
WEIGHT, WEIGHTED_REWARD, CONTROL = 0, 1, 2
# The last axis of `RewardSums.graded`: the graded rows, and what grading only those adds to the sum
# of squares, as the calibration expects it and as it came out.
GRADES, EXPECTED, REALISED = 0, 1, 2


@dataclass(frozen=True)
class CellStatistics:
    """Rows per cell in each table: all that a model of the shift sees.

    Intents, mappers and cells are sorted, so the order of rows and columns leaves no trace.
    A review without mappers or labels has the one intent "all" and one cell.

    Counts are evidence. They equal rows unless sample weights or repeat units make a row worth
    less than an independent draw; then each table is scaled to its effective size.
    """

    intents: tuple[str, ...]
    mappers: tuple[str, ...]  # without the `mapper_` prefix
    labels: tuple[str, ...]  # the intents, then other outputs: abstention, coarse or pooled labels
    outputs: np.ndarray  # (cell, mapper) index into `labels`, or NOT_RUN
    audited: np.ndarray  # (cell,) index into `intents`, or NOT_AUDITED
    source_count: np.ndarray  # (cell,) float, in the log
    target_count: np.ndarray  # (cell,) float; zeros without a target
    labelled_count: np.ndarray  # (cell,) float, in a labelled table with any mix of intents
    # (2, cell): of the log's rows and the target's, those labelled NO_INTENT; None without any.
    # They count as not audited.
    strange_count: np.ndarray | None = None


@dataclass(frozen=True)
class UnitSums:
    """`RewardSums.totals` split by bucket of units. Buckets are independent; their rows are not."""

    bucket: np.ndarray  # (entry,) numbered from 0, none empty
    cell: np.ndarray  # (entry,)
    totals: np.ndarray  # (entry, policy, term)


@dataclass(frozen=True)
class RewardSums:
    """Sums over each cell's logged rows, on the cell axis of `CellStatistics`.

    Policy 0 is the logging policy (w = 1, control 0) and policy i is `policies[i - 1]`.
    A row with sample weight s adds count x s x term to a total and count x s^2 x term x term to a
    product. Rewards are in the user's units. The CONTROL term is there only with a reward model,
    and is 0 for a candidate that has none.
    """

    policies: tuple[str, ...]  # the candidates, sorted, without the `policy_` prefix
    reward_range: tuple[float, float]
    range_source: str  # "given", "unit" (rewards run from 0 to 1) or "observed"
    rows: np.ndarray  # (cell,) sum of `count`, whatever the sample weights
    totals: np.ndarray  # (cell, policy, term)
    pairs: np.ndarray  # (pair, 2) policies p <= q: always every (p, p) and (0, p); more if few
    products: np.ndarray  # (cell, pair, term of p, term of q)
    largest_weight: np.ndarray  # (cell, policy) largest s w; 0 in a cell without logged rows
    largest_weighted_reward: np.ndarray  # (cell, policy) largest |s w r|
    smallest_propensity: float
    predicted_value: np.ndarray | None = None  # (cell, policy) total; NaN where there is no model
    units: UnitSums | None = None  # with a unit column: draw from these, not from `products`
    departed: np.ndarray | None = None  # (cell, policy) rows that surely leave the log, if any
    scored: np.ndarray | None = None  # (cell, policy, term, score) totals of w and w r, times z
    own_rewards: bool = False  # the second term is each policy's own outcome, and not w times r
    graded: np.ndarray | None = None  # (cell, policy, 3), if only some rows have a true reward


@dataclass(frozen=True)
class Row:
    """One candidate's view of a row. Each field is a column of the engine, or a NumPy array.

    A term may use + - * / **, `.clip(low, high)` with None for no limit, and `indicator`.
    """

    weight: Any  # policy / propensity
    reward: Any
    cell_factor: Any  # the number that the caller gave for the row's cell
    sample_weight: Any  # 1 without that column
    predicted_reward: Any  # None without a reward model
    predicted_value: Any
    indicator: Callable[[Any], Any]  # a comparison as 0.0 or 1.0
    propensity: Any = None
    metrics: Mapping[str, Any] = field(default_factory=dict)  # by column: guardrails' and --per's
    signed: bool = False  # whether the weight may be negative


Term = Callable[[Row], Any]


class LoggedRows(Protocol):
    def sums(self, terms: Sequence[tuple[str, Term]], cell_factor: np.ndarray) -> np.ndarray:
        """For each (candidate, term), the sum of count x sample weight x term, in one pass."""


def rounded(values: np.ndarray, bits: int = 38) -> np.ndarray:
    """Drop the last digits, which depend on the order in which an engine added the rows."""
    fraction, exponent = np.frexp(values)
    coarse = np.ldexp(np.round(fraction * 2.0**bits), exponent - bits)
    return np.where(values == np.round(values), values, coarse)
