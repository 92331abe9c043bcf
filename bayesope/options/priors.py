"""The tuned constants of both built-in models. The calibration study refits them."""

import math
from dataclasses import dataclass, fields
from numbers import Real

import numpy as np

from bayesope.problems import InputError
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

# A mapper is taken not to know an intent if it never gave its label, although another mapper
# gave it this often, or this many rows were audited as that intent.
_LABELS_TO_MISS = 50
AUDITS_THAT_SHOW = 5


@dataclass(frozen=True)
class Priors:
    """The priors of both built-in models. Each is a positive number.

    The first five are imaginary rows, added to the real ones. The rest belong to the dependent
    model or the valuation, and are medians unless they say otherwise. See docs/method.md.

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
    dependence : float
        Odds that a disputed row belongs elsewhere, over the root of the mappers' disagreement.
    typical_misfit : float
        The paper's model's misfit at which it shows: divergence over disagreement, at ten intents.
    shared_gain : float
        Odds of shared error, over disagreement times dependence squared.
    shared_floor, shared_spread : float
        Further odds of shared error, whatever the mappers show; and the log standard deviation of
        all of it.
    firmness : float
        Labelled rows that the prior is worth, among a pattern's misplaced ones.
    error_spread : float
        The log standard deviation of the dependence, the firmness and each intent's leak.
    drift, drift_spread : float
        A part m of the traffic moves by `drift` times the square root of m; and the log standard
        deviation of that, and of `split_drift`.
    least_noise : float
        Relative error of any pattern's share.
    hardness : float
        Scale of the log factor on rows that every mapper would dispute.
    fallback : float
        The chance that the mappers give a default label on part of the target. At most 1.
    impure_misfit, sharpness : float
        Misfit at which half of the mappers' errors are undone, over the root of the mix's move; and
        the power of the misfit by which the odds of undoing them fall.
    split_drift : float
        Standard deviation of the log odds by which intents move inside patterns, over the misfit.
    hidden_drift : float
        Drift of the rewards inside cells, in their standard deviations, over the misfit.
    strange_excess : float
        Rise in the log odds of disagreement beyond which part of the target is strange.
    intent_effect, mapper_effect, misplaced_effect : float
        Standard deviations of effects on a mean reward, over that reward: of an intent, of all
        mappers being wrong, and of rows whose very number in an intent is in doubt.
    cell_variety : float
        Variance of a cell's mix of intents, over that of its pattern's.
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
    dependence: float = 0.86
    typical_misfit: float = 0.09
    shared_gain: float = 1.6
    shared_floor: float = 0.005
    shared_spread: float = 1.0
    firmness: float = 2.0
    error_spread: float = 0.55
    drift: float = 0.03
    drift_spread: float = 1.5
    least_noise: float = 0.02
    hardness: float = 0.25
    fallback: float = 0.03
    impure_misfit: float = 0.115
    sharpness: float = 6.0
    split_drift: float = 1.8
    hidden_drift: float = 0.8
    strange_excess: float = 0.2
    intent_effect: float = 0.06
    mapper_effect: float = 0.9
    misplaced_effect: float = 0.85
    cell_variety: float = 5.0
    common_drift: float = 0.4
    context_spread: float = 1.5
    reward_drift: float = 0.01
    history_drift: float = 0.004

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise InputError(f"The prior {field.name} is {value!r}. Give a positive number.")
            if field.name in ("fallback", "common_drift") and float(value) > 1:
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
        missed = (rows[:, :size] == 0) & (present | (audit_counts(cells) >= AUDITS_THAT_SHOW))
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
