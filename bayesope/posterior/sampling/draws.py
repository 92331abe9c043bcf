"""Posterior draws as plain NumPy arrays: what passes between the stages of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayesope.posterior.arrays import TINY

CONFUSION_DRAWS_UP_TO = 30  # intents

# (draws, cell, intent) -> (draw, entry): P(intent[entry] | cell[entry]) in the log. `draws` indexes
# the chains laid end to end. A caller asks for the plausible pairs only, a few draws at a time.
IntentGivenCell = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ShiftDraws:
    """The posterior of one model of the mappers. It has seen no rewards."""

    model: str
    source_share: np.ndarray  # (chain, draw, intent)
    target_share: np.ndarray  # (chain, draw, intent); the source's when there is no target
    intent_given_cell: IntentGivenCell
    mean_intent_given_cell: np.ndarray  # (cell, intent)
    mean_confusion: np.ndarray  # (mapper, intent, label)
    confusion: np.ndarray | None = None  # (chain, draw, mapper, intent, label), up to 30 intents
    # Intents whose few logged rows may all be other intents' rows, misplaced.
    unsupported: tuple[int, ...] = ()
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)  # ArviZ names; (chain, draw)
    # (draws, cell) -> (table, draw, entry): P(the cell's outputs and audited intent) in the log and
    # in the target. None if the model does not say.
    cell_probability: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class ValueDraws:
    """Shares and rewards under one model. Policy 0 is the logging policy."""

    shift: ShiftDraws
    intent_value: np.ndarray  # (chain, draw, policy, intent), in the reward's units

    @property
    def value(self) -> np.ndarray:
        """(chain, draw, policy): each policy's value on the target."""
        return np.einsum("cdpi,cdi->cdp", self.intent_value, self.shift.target_share)


def mean_psi(shift: ShiftDraws) -> np.ndarray:
    return np.asarray(shift.target_share.mean((0, 1)) / (shift.source_share.mean((0, 1)) + TINY))


def right_labels(confusion: np.ndarray) -> np.ndarray:
    """(mapper, intent): the intent's own label or, for a mapper that lacks it, its usual one."""
    own = np.arange(confusion.shape[1])
    has_label = confusion[:, own, own] > 0
    return np.where(has_label, own, confusion.argmax(-1))
