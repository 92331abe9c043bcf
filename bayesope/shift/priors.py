"""The constants of both built-in models."""

import math
from dataclasses import dataclass, fields
from numbers import Real

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.problems import InputError

# A mapper is taken not to know an intent if it never gave its label, although another mapper
# gave it this often, or this many rows were audited as that intent.
_LABELS_TO_MISS = 50
_AUDITS_TO_MISS = 5


@dataclass(frozen=True)
class Priors:
    """The priors of both models. docs/independent-model.md and default-model.md have the reasons.

    `python -m experiments.calibration.refit` searches for better values of the default model's.
    """

    # Imaginary rows that are added to the real ones.
    source_share: float = 0.5  # for each intent, in the log
    target_share: float = 0.5  # for each intent, in the target
    right_label: float = 5.0  # for each mapper and intent: rows that it labelled rightly
    wrong_labels: float = 2.0  # and wrongly, spread over the other intents; at most half on one
    other_labels: float = 1.0  # and with outputs that are no intent, spread in the same way

    # The default model. A spread is the log standard deviation of the median above it.
    dependence: float = 0.47  # odds that a disputed row belongs elsewhere, where dependence shows
    dependence_spread: float = 0.6
    typical_misfit: float = 0.014  # at which it shows: divergence over disagreement, for an intent
    worth: float = 1.2  # independent mappers that the real ones are worth together
    shared_gain: float = 1.3  # odds of shared error, over disagreement x dependence squared
    shared_floor: float = 0.005  # and more of it, from any intent, whatever the mappers show
    shared_spread: float = 0.6
    evenly: float = 0.3  # the part of hidden error that ignores the confusions seen
    leak_spread: float = 0.7  # of hidden error, between the intents that rows leave
    firmness: float = 2.0  # labelled rows that the prior is worth, among a pattern's misplaced ones
    firmness_spread: float = 0.7
    drift: float = 0.04  # a part m of the traffic moves by drift x sqrt(m)
    drift_spread: float = 1.5
    least_noise: float = 0.02  # relative error of any pattern's share, which keeps NUTS quick
    hardness: float = 0.15  # scale of the log factor on rows that every mapper would dispute
    fallback: float = 0.15  # odds that the mappers give a default label on part of the target
    hidden_drift: float = 1.15  # drift inside the patterns, over the misfit between them
    hidden_spread: float = 0.4
    impure_drift: float = 0.3  # hidden drift at which only half of the mappers' errors are undone
    common_drift: float = 0.4  # the part of that which moves all policies' rewards alike
    context_spread: float = 1.5  # a reward's standard deviation between contexts, over its mean
    reward_drift: float = 0.01  # of the rewards alone, in those standard deviations

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise InputError(f"The prior {field.name} is {value!r}. Give a positive number.")
            if field.name in ("evenly", "common_drift") and float(value) > 1:
                raise InputError(f"The prior {field.name} is {value!r}. Give a part, at most 1.")

    def confusion(self, cells: CellStatistics) -> np.ndarray:
        """Concentrations (mapper, intent, label); 0 for a label that the mapper does not have."""
        size = len(cells.intents)
        rows = label_counts(cells)
        named = np.asarray(rows[:, :size].any(1) | ~rows.any(1))
        present = rows[:, :size].max(0, initial=0) >= _LABELS_TO_MISS
        missed = (rows[:, :size] == 0) & (present | (audit_counts(cells) >= _AUDITS_TO_MISS))
        others = rows[:, size:] > 0

        concentration = np.zeros((len(cells.mappers), size, len(cells.labels)))
        concentration[named, :, :size] = self.wrong_labels / max(size - 1, 2)
        mapper, intent = np.nonzero(named[:, None] & ~missed)
        concentration[mapper, intent, intent] = self.right_label
        spread = np.where(named, self.other_labels, self.other_labels + self.wrong_labels)
        each = np.minimum(spread / np.maximum(others.sum(1), 2), self.other_labels)
        concentration[:, :, size:] = (others * each[:, None])[:, None, :]
        return concentration


def audit_counts(cells: CellStatistics) -> np.ndarray:
    """(intent,): the rows of all tables that are known to have that intent."""
    rows = cells.source_count + cells.target_count + cells.labelled_count
    known = cells.audited != NOT_AUDITED
    return np.bincount(cells.audited[known], rows[known], len(cells.intents))


def label_counts(cells: CellStatistics) -> np.ndarray:
    """(mapper, label): the rows of all tables on which the mapper gave that label."""
    rows = cells.source_count + cells.target_count + cells.labelled_count
    counts = np.zeros((len(cells.mappers), len(cells.labels)))
    for mapper, given in enumerate(cells.outputs.T):
        ran = given != NOT_RUN
        # A cell counts for a little even when empty, so that every cell is possible a priori.
        np.add.at(counts[mapper], given[ran], rows[ran] + 1e-9)
    return counts
