"""The constants of both built-in models. `experiments.calibration.refit` tunes the default's."""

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
    """The priors of both built-in models. Each is a positive number.

    The first five are imaginary rows, added to the real ones. The rest belong to the default model,
    where a `_spread` is the log standard deviation around the median that it stands with.
    docs/method.md has the reasons.

    Parameters
    ----------
    source_share, target_share : float
        Rows of each intent, in the log and in the target.
    right_label : float
        For each mapper and intent, rows that it labelled rightly.
    wrong_labels : float
        Rows that it labelled wrongly, spread over the other intents, with at most half on one.
    other_labels : float
        Rows with outputs that are no intent, spread in the same way.
    dependence, dependence_spread : float
        Odds that a disputed row belongs elsewhere, where dependence shows.
    typical_misfit : float
        The misfit at which it shows: divergence over disagreement, for an intent.
    worth : float
        Independent mappers that the real ones are worth together.
    shared_gain, shared_spread : float
        Odds of shared error, over disagreement times dependence squared.
    shared_floor : float
        Further odds of shared error, from any intent, whatever the mappers show.
    evenly : float
        The part of hidden error that ignores the confusions seen. At most 1.
    leak_spread : float
        Of hidden error, between the intents that rows leave.
    firmness, firmness_spread : float
        Labelled rows that the prior is worth, among a pattern's misplaced ones.
    drift, drift_spread : float
        A part m of the traffic moves by `drift` times the square root of m.
    least_noise : float
        Relative error of any pattern's share, which keeps NUTS quick.
    hardness : float
        Scale of the log factor on rows that every mapper would dispute.
    fallback : float
        Odds that the mappers give a default label on part of the target.
    hidden_drift, hidden_spread : float
        Drift inside the patterns, over the misfit between them.
    impure_drift : float
        Hidden drift at which only half of the mappers' errors are undone.
    common_drift : float
        The part of hidden drift that moves all policies' rewards alike. At most 1.
    context_spread : float
        A reward's standard deviation between contexts, over its mean.
    reward_drift : float
        Drift of the rewards alone, in those standard deviations.
    history_drift : float
        The same from one period to the next, which --time then measures.
    """

    source_share: float = 0.5
    target_share: float = 0.5
    right_label: float = 5.0
    wrong_labels: float = 2.0
    other_labels: float = 1.0
    dependence: float = 0.47
    dependence_spread: float = 0.6
    typical_misfit: float = 0.014
    worth: float = 1.2
    shared_gain: float = 1.3
    shared_floor: float = 0.005
    shared_spread: float = 0.6
    evenly: float = 0.3
    leak_spread: float = 0.7
    firmness: float = 2.0
    firmness_spread: float = 0.7
    drift: float = 0.04
    drift_spread: float = 1.5
    least_noise: float = 0.02
    hardness: float = 0.15
    fallback: float = 0.15
    hidden_drift: float = 1.15
    hidden_spread: float = 0.4
    impure_drift: float = 0.3
    common_drift: float = 0.4
    context_spread: float = 1.5
    reward_drift: float = 0.01
    history_drift: float = 0.004

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise InputError(f"The prior {field.name} is {value!r}. Give a positive number.")
            if field.name in ("evenly", "common_drift") and float(value) > 1:
                raise InputError(f"The prior {field.name} is {value!r}. Give a part, at most 1.")

    def confusion(self, cells: CellStatistics) -> np.ndarray:
        """The Dirichlet prior of the confusion matrices.

        Parameters
        ----------
        cells
            The cell statistics, which show the labels that each mapper has.

        Returns
        -------
        numpy.ndarray
            Concentrations (mapper, intent, label); 0 for a label that the mapper does not have.
        """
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
