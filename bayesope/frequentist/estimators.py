"""Point estimates of a policy's value, and the cross-fitted reward model that some of them take."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from bayesope.frequentist import arguments
from bayesope.frequentist.arguments import (
    Array,
    checked,
    columns,
    distributions,
    documented,
    is_traced,
    within,
)
from bayesope.frequentist.reported import Strengths
from bayesope.frequentist.weights import harmonic, per_weight, power_mean_weights, shrink, truncate
from bayesope.problems import InputError

_VALUE = "The estimate of the policy's mean reward."
_UNSET = Strengths(lambda_=np.nan, threshold=np.nan, tau=np.nan)


@dataclass(frozen=True)
class Means:
    """The means that cell sums hold, or NaN. The shift's factor is part of w and of d."""

    traffic: float = np.nan  # that factor
    weight: float = np.nan  # w
    value: float = np.nan  # w r
    direct: float = np.nan  # d, the reward model's mean under the policy
    correction: float = np.nan  # w e, where e is the model's residual
    least_reward: float = 0.0  # the bottom of the range, from which the bounds measure rewards


@dataclass(frozen=True)
class WeightedRow:
    """Arrays or an engine's columns, so a term may use + - * / **, `.clip` and `indicator`."""

    weight: Array  # w
    gain: Array  # r - least_reward
    residual: Array  # e
    indicator: Callable[[Array], Array]  # a comparison as 0 or 1
    signed: bool = False  # whether w may be negative


RowTerm = Callable[[WeightedRow, Strengths], Array]


@dataclass(frozen=True)
class Estimator:
    formula: Callable[..., float]  # of `Means`, then each term's mean
    terms: tuple[RowTerm, ...] = ()  # with any, it needs the log's rows
    modelled: bool = False  # it needs a reward model
    normalised: bool = False  # it needs a weight above 0


def corrected_ips(correct: RowTerm) -> Estimator:
    """IPS with the weights that `correct` gives."""
    terms = (lambda row, strengths: correct(row, strengths) * row.gain,)
    return Estimator(lambda means, gain: means.least_reward + gain, terms)


def corrected_dr(correct: RowTerm) -> Estimator:
    """Doubly robust with the weights that `correct` gives."""
    terms = (lambda row, strengths: correct(row, strengths) * row.residual,)
    return Estimator(lambda means, correction: means.direct + correction, terms, modelled=True)


def _self_normalised_dr(means: Means) -> float:
    return per_weight(means.correction, means.weight) + means.direct / means.traffic


# A review shows every entry, in this order, and again with `_shifted` after its name.
ESTIMATORS = {
    "ips": Estimator(lambda means: means.value),
    "snips": Estimator(lambda means: per_weight(means.value, means.weight), normalised=True),
    "dm": Estimator(lambda means: means.direct, modelled=True),
    "dr": Estimator(lambda means: means.direct + means.correction, modelled=True),
    "sndr": Estimator(_self_normalised_dr, modelled=True, normalised=True),
    "is_tr": corrected_ips(lambda row, by: truncate(row.weight, by.threshold)),
    "is_os": corrected_ips(lambda row, by: shrink(row.weight, by.tau)),
    "is_lambda": corrected_ips(lambda row, by: harmonic(row.weight, by.lambda_, row.signed)),
    "switch_dr": corrected_dr(
        lambda row, by: row.weight * row.indicator(row.weight <= by.threshold)
    ),
    "dr_os": corrected_dr(lambda row, by: shrink(row.weight, by.tau)),
    "dr_lambda": corrected_dr(lambda row, by: harmonic(row.weight, by.lambda_)),
}


def _mean(terms: Array) -> float:
    return terms.mean() if is_traced(terms) else float(np.mean(terms))


def _estimate(estimator: Estimator, by: Strengths, **arrays: Array) -> float:
    """`arrays` are the weight, the reward, the model's two columns if it needs them, and shift."""
    weight, reward, *model, shift = columns(**arrays)
    residual, direct = (reward - model[0], shift * model[1]) if model else (np.nan, np.nan)
    row = WeightedRow(shift * weight, reward, residual, lambda comparison: comparison)
    linear = shift, row.weight, row.weight * reward, direct, row.weight * residual
    own = (_mean(term(row, by)) for term in estimator.terms)
    return estimator.formula(Means(*map(_mean, linear)), *own)


def on_arrays(name: str, summary: str, *strengths: str) -> Callable[..., float]:
    """An entry as a function of its columns, with keywords for `shift` and these `Strengths`."""
    estimator = ESTIMATORS[name]
    arrays = ["weight", "reward"] + ["predicted_reward", "predicted_value"] * estimator.modelled
    parameters = [Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, annotation=Array) for n in arrays]
    parameters += [Parameter(n, Parameter.KEYWORD_ONLY, annotation=float) for n in strengths]
    parameters += [Parameter("shift", Parameter.KEYWORD_ONLY, default=None, annotation=Array)]
    signature = Signature(parameters, return_annotation=float)

    def estimate(*positional: Array, **keywords: Array) -> float:
        given = signature.bind(*positional, **keywords).arguments
        by = replace(_UNSET, **{n: checked(n, given.pop(n)) for n in strengths})
        return _estimate(estimator, by, **given | {"shift": given.get("shift")})

    estimate.__name__, estimate.__qualname__, estimate.__doc__ = name, name, summary
    vars(estimate)["__signature__"] = signature
    return documented(_VALUE)(estimate)


ips = on_arrays("ips", "Inverse propensity scoring: mean(w r).")
snips = on_arrays("snips", "Self-normalised IPS: sum(w r) / sum(w).")
is_tr = on_arrays("is_tr", "Truncated IPS: mean(min(w, threshold) r).", "threshold")
is_os = on_arrays("is_os", "IPS with optimistic shrinkage: mean(r tau w / (w^2 + tau)).", "tau")
dr = on_arrays("dr", "Doubly robust, DR (Dudik, Langford and Li, 2011): mean(d + w e).")
sndr = on_arrays("sndr", "Self-normalised DR: mean(d) / mean(shift) + sum(w e) / sum(w).")
switch_dr = on_arrays(
    "switch_dr", "Switch (Wang and others, 2017): mean(d + [w <= threshold] w e).", "threshold"
)
dr_os = on_arrays("dr_os", "DR with shrinkage: mean(d + e tau w / (w^2 + tau)).", "tau")
dr_lambda = on_arrays("dr_lambda", "DR-lambda: mean(d + e w / (1 - lambda + lambda w)).", "lambda_")


@documented(_VALUE)
def is_lambda(
    weight: Array, reward: Array, *, lambda_: float, s: float = -1.0, shift: Array = None
) -> float:
    """IS-lambda: mean(r w / (1 - lambda + lambda w)), or the power mean of another order s."""
    any_order = corrected_ips(lambda row, _: power_mean_weights(row.weight, lambda_, s))
    return _estimate(any_order, _UNSET, weight=weight, reward=reward, shift=shift)


@documented(_VALUE)
def dm(predicted_value: Array, *, shift: Array = None) -> float:
    """The direct method: mean(d)."""
    predicted_value, shift = columns(predicted_value=predicted_value, shift=shift)
    return ESTIMATORS["dm"].formula(Means(direct=_mean(shift * predicted_value)))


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
