"""A reward model's predictions for rows that it was not fitted on."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesope.frequentist import arguments
from bayesope.frequentist.arguments import Array, columns, distributions, documented, within
from bayesope.problems import InputError


@documented()
@dataclass(frozen=True)
class RewardPredictions:
    """A reward model's predictions for the logged rows.

    by_action: (row, action) the prediction for every action.
    """

    by_action: np.ndarray
    predicted_reward: np.ndarray

    @documented("(row,) the `predicted_value` of the model-based estimators.")
    def predicted_value(self, policy: Array) -> np.ndarray:
        """The predictions averaged over a policy's probabilities."""
        policy = distributions("policy", policy)
        if policy.shape != self.by_action.shape:
            raise InputError(f"policy has shape {policy.shape}; it must be {self.by_action.shape}.")
        return (policy * self.by_action).sum(1)


def _rows(contexts: Any, index: np.ndarray) -> Any:
    return contexts.iloc[index] if hasattr(contexts, "iloc") else contexts[index]


def _fit_and_predict(model: Any, contexts: Any, reward: np.ndarray, unseen: Any) -> np.ndarray:
    fitted = deepcopy(model)
    fitted.fit(contexts, reward)
    if hasattr(fitted, "predict_proba"):
        return fitted.predict_proba(unseen) @ np.asarray(fitted.classes_, float)
    return fitted.predict(unseen)


@documented("Predictions that never saw their own row.")
def cross_fit_rewards(
    model: Any,
    contexts: Any,
    action: Array,
    reward: Array,
    *,
    num_actions: int | None = None,
    folds: int = 3,
    unit: Array = None,
    seed: int = 0,
) -> RewardPredictions:
    """Fit a copy of `model` for each action on all folds but one, and predict the one left out.

    An action whose training rewards are all equal is predicted at that value, and one without
    training rows at the mean training reward.

    model: Any scikit-learn-style model. A classifier's prediction is its mean class.
    folds: How many parts the rows are split into, at least 2.
    unit: (row,) labels, such as users, whose rows stay in one fold.
    """
    action, reward = columns(action=action, reward=reward)
    action, num_actions = arguments.action_numbers(action, num_actions)
    contexts = contexts if hasattr(contexts, "shape") else np.asarray(contexts)
    unit = np.arange(len(reward)) if unit is None else np.asarray(unit)
    for name, rows in (("contexts", contexts.shape[0]), ("unit", len(unit))):
        if rows != len(reward):
            raise InputError(f"{name} has {rows} rows and reward has {len(reward)}.")
    unit = np.unique(unit, return_inverse=True)[1]
    folds = int(within("folds", folds, 2, unit.max() + 1))
    fold = np.random.default_rng(seed).permutation(unit.max() + 1)[unit] % folds
    by_action = np.empty((len(reward), num_actions))
    for left_out in range(folds):
        held = np.flatnonzero(fold == left_out)
        for choice in range(num_actions):
            train = np.flatnonzero((fold != left_out) & (action == choice))
            seen = reward[train] if len(train) else reward[fold != left_out]
            by_action[held, choice] = (
                _fit_and_predict(model, _rows(contexts, train), seen, _rows(contexts, held))
                if len(train) and np.ptp(seen) > 0
                else seen.mean()
            )
    return RewardPredictions(by_action, by_action[np.arange(len(reward)), action])
