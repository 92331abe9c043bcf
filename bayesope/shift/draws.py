"""The posterior of the shift as plain NumPy arrays: what every model of the mappers gives."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayesope.arrays import TINY, summing

CONFUSION_DRAWS_UP_TO = 30  # intents
PRIOR_DRAWS = 500
_NEXT_TO_NEVER = 0.01

# (draws, cell, intent) -> (draw, entry): P(intent[entry] | cell[entry]) in the log. `draws` indexes
# the chains laid end to end. A caller asks for the plausible pairs only, a few draws at a time.
IntentGivenCell = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Strange:
    """Traffic in the target that is of no known intent."""

    share: np.ndarray  # (chain, draw)
    least: float  # that the mappers' disagreement or the target's labels show
    labels: tuple[str, ...]  # the intents that the mappers most often take it for
    agreement: tuple[float, float]  # of the mappers: as known intents would have it, and as it is


@dataclass(frozen=True)
class DriftDraws:
    """How the target differs from a pure shift of the log."""

    scale: np.ndarray  # (chain, draw): a part m of the traffic moves by about scale x sqrt(m)
    hidden_scale: np.ndarray  # (chain, draw) the same for what the mappers cannot see
    purity: np.ndarray  # (chain, draw) the part of the mappers' errors that is undone
    fallen_back: np.ndarray  # (chain, draw) share of the target with a default label
    fallback: str | None  # the likeliest such label, if any draw has one
    strange: Strange | None
    silent: np.ndarray  # (cell,) every mapper abstained
    apart: np.ndarray  # (cell,) silent or the default label: the log says nothing of their number
    intent_given_cell: IntentGivenCell  # in the target
    mean_intent_given_cell: np.ndarray  # (cell, intent)

    @property
    def unlikeness(self) -> np.ndarray:
        """(chain, draw) a scale like those, for how little one table's cells say of the other's."""
        return np.asarray(self.hidden_scale / (self.purity + 1e-3))

    @property
    def unknown(self) -> np.ndarray:
        """(chain, draw) share of the target of whose rewards the log says nothing."""
        return np.minimum(self.fallen_back + (self.strange.share if self.strange else 0), 1)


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
    # rng -> draws (draw, ...) from the prior, by name. None if the model does not say.
    prior: Callable[[np.random.Generator], dict[str, np.ndarray]] | None = None
    drift: DriftDraws | None = None  # None for a model of pure shifts
    parameters: dict[str, np.ndarray] = field(default_factory=dict)  # (chain, draw[, intent])


def mean_psi(shift: ShiftDraws) -> np.ndarray:
    return np.asarray(shift.target_share.mean((0, 1)) / (shift.source_share.mean((0, 1)) + TINY))


def mean_in_target(shift: ShiftDraws) -> np.ndarray:
    """(cell, intent): P(intent | cell) in the target."""
    if shift.drift:
        return shift.drift.mean_intent_given_cell
    odds = shift.mean_intent_given_cell * mean_psi(shift)
    return np.asarray(odds / (odds.sum(1, keepdims=True) + TINY))


def from_target(shift: ShiftDraws) -> ShiftDraws:
    """The same draws, with the target as the log."""
    share, mean = shift.target_share, mean_in_target(shift)
    psi = np.concatenate(share / (shift.source_share + TINY))

    def intent_given_cell(draws: np.ndarray, cell: np.ndarray, intent: np.ndarray) -> np.ndarray:
        if shift.drift:
            return shift.drift.intent_given_cell(draws, cell, intent)
        odds = (shift.intent_given_cell(draws, cell, intent) * psi[draws][:, intent]).T
        return np.asarray((odds / (summing(cell, len(mean)) @ odds + TINY)[cell]).T)

    return ShiftDraws(shift.model, share, share, intent_given_cell, mean, shift.mean_confusion)


def right_labels(confusion: np.ndarray) -> np.ndarray:
    """(mapper, intent): the intent's own label or, for a mapper that lacks it, its usual one."""
    own = np.arange(confusion.shape[1])
    usual, given = confusion.argmax(-1), confusion[:, own, own]
    # A rule for other intents keeps silent on this one, and only the prior lends it the label.
    withheld = (usual >= len(own)) & (given < _NEXT_TO_NEVER)
    return np.where((given > 0) & ~withheld, own, usual)
