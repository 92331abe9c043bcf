"""How far a failed check could move the answer: each builds another plausible mix of intents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from bayesope.shift.draws import ShiftDraws
from bayesope.shift.em import refine
from bayesope.statistics import NOT_RUN, CellStatistics

_LEAST_HIDDEN, _MOST_HIDDEN = 0.1, 0.3  # of rows


@dataclass(frozen=True)
class MeanFit:
    source_share: np.ndarray  # (intent,)
    target_share: np.ndarray  # (intent,)
    confusion: np.ndarray  # (mapper, intent, label)

    @classmethod
    def of(cls, shift: ShiftDraws) -> "MeanFit":
        shares = (share.mean((0, 1)) for share in (shift.source_share, shift.target_share))
        return cls(next(shares), next(shares), shift.mean_confusion)

    def hidden_errors(self) -> np.ndarray:
        """(intent, intent): a plausible rate at which all mappers take the one for the other.

        They are spread as the average mapper's own errors, and are twice as common, which is about
        how often two mappers disagree. Mappers that seldom disagree still get `_LEAST_HIDDEN`.
        """
        intents = len(self.source_share)
        named = self.confusion[:, :, :intents]
        own = named[named.sum((1, 2)) > 0].sum(0) + 1e-9
        own *= (1 - np.eye(intents)) / own.sum(1, keepdims=True)
        rate = self.source_share @ own.sum(1)
        return own * np.clip(2 * rate, _LEAST_HIDDEN, _MOST_HIDDEN) / rate


def hidden_error_move(fit: MeanFit) -> np.ndarray:
    """(intent,) first-order change in the target shares if hidden errors were put right."""
    hidden, share = fit.hidden_errors(), fit.target_share
    corrected = (share + share * hidden.sum(1) - share @ hidden).clip(0)
    return corrected / corrected.sum() - share


def stranger_changes(fit: MeanFit) -> np.ndarray:
    """(2, intent): the parts of a class by which its strangers could rise, and fall, in the target.

    Hidden errors put rows of other intents into each class, in numbers that follow the mix. When
    the mix moves, the class's outputs change although no mapper did.
    """
    parts = []
    for share in (fit.source_share, fit.target_share):
        strangers = share[:, None] * fit.hidden_errors()
        parts.append(strangers / (share + strangers.sum(0) + 1e-300))
    change = parts[1] - parts[0]
    return np.stack([change.clip(0).sum(0), (-change).clip(0).sum(0)])


def move_without(
    cells: CellStatistics, fit: MeanFit, mappers: Sequence[int], in_log: bool
) -> np.ndarray:
    """(intent,) change in the target shares when the target, and maybe the log, lose mappers."""
    silenced = cells.outputs.copy()
    silenced[:, mappers] = NOT_RUN
    none = np.zeros(len(silenced))
    without = replace(cells, outputs=silenced)
    if not in_log:
        without = replace(
            cells,
            outputs=np.vstack([cells.outputs, silenced]),
            audited=np.tile(cells.audited, 2),
            source_count=np.append(cells.source_count, none),
            target_count=np.append(none, cells.target_count),
            labelled_count=np.append(cells.labelled_count, none),
        )
    return refine(without, fit).target_share - refine(cells, fit).target_share


def renaming_moves(fit: MeanFit, classes: np.ndarray, mistaken_for: np.ndarray) -> np.ndarray:
    """(class, intent) change in the target shares if a class were the intent it resembles."""
    identity = np.eye(len(fit.target_share))
    return fit.target_share[classes, None] * (identity[mistaken_for] - identity[classes])


class Reach(TypedDict):
    """The largest change in a target share, and in a policy's value."""

    share_move: float
    value_move: float | None


def reach(moves: np.ndarray, intent_value: np.ndarray | None) -> Reach:
    """Over moves (..., intent). `intent_value` is (policy, intent)."""
    value = None
    if intent_value is not None and len(intent_value):
        value = float(np.abs(moves @ intent_value.T).max())
    return Reach(share_move=float(np.abs(moves).max()), value_move=value)
