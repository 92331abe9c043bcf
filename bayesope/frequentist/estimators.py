"""Point estimates of a policy's value from one number per row.

`weight` is policy / propensity. `shift` is each row's factor for the change in traffic, such as
E[psi | cell]; with it, a correction acts on the combined weight, shift x weight.
`predicted_reward` is a reward model at the logged action, `predicted_value` its mean under the
policy.
"""

from dataclasses import dataclass

from bayesope.frequentist.arguments import Array, check_lambda, columns, is_traced, positive
from bayesope.frequentist.corrections import (
    harmonic,
    power_mean_weights,
    self_normalised_weights,
    shrink,
    truncate,
)


@dataclass(frozen=True)
class ModelledRows:
    """The three columns that every doubly robust form averages."""

    weight: Array  # shift x weight
    residual: Array  # reward - predicted_reward
    direct: Array  # shift x predicted_value


def _modelled(
    weight: Array, reward: Array, predicted_reward: Array, predicted_value: Array, shift: Array
) -> ModelledRows:
    weight, reward, predicted_reward, predicted_value, shift = columns(
        weight=weight,
        reward=reward,
        predicted_reward=predicted_reward,
        predicted_value=predicted_value,
        shift=shift,
    )
    return ModelledRows(shift * weight, reward - predicted_reward, shift * predicted_value)


def _weighted(weight: Array, reward: Array, shift: Array) -> tuple[Array, Array]:
    weight, reward, shift = columns(weight=weight, reward=reward, shift=shift)
    return shift * weight, reward


def _mean(terms: Array) -> float:
    return terms.mean() if is_traced(terms) else float(terms.mean())


def ips(weight: Array, reward: Array, *, shift: Array = None) -> float:
    """Inverse propensity scoring: mean(w r)."""
    weight, reward = _weighted(weight, reward, shift)
    return _mean(weight * reward)


def snips(weight: Array, reward: Array, *, shift: Array = None) -> float:
    """Self-normalised IPS: sum(w r) / sum(w)."""
    weight, reward = _weighted(weight, reward, shift)
    return _mean(self_normalised_weights(weight) * reward)


def is_tr(weight: Array, reward: Array, *, threshold: float, shift: Array = None) -> float:
    """Truncated IPS: mean(min(w, threshold) r)."""
    weight, reward = _weighted(weight, reward, shift)
    return _mean(truncate(weight, positive("threshold", threshold)) * reward)


def is_os(weight: Array, reward: Array, *, tau: float, shift: Array = None) -> float:
    """IPS with optimistic shrinkage: mean(r tau w / (w^2 + tau))."""
    weight, reward = _weighted(weight, reward, shift)
    return _mean(shrink(weight, positive("tau", tau)) * reward)


def is_lambda(
    weight: Array, reward: Array, *, lambda_: float, s: float = -1.0, shift: Array = None
) -> float:
    """IS-lambda: mean(r w / (1 - lambda + lambda w)), or the power mean of another order s."""
    weight, reward = _weighted(weight, reward, shift)
    return _mean(power_mean_weights(weight, lambda_, s) * reward)


def dm(predicted_value: Array, *, shift: Array = None) -> float:
    """The direct method: mean(predicted_value)."""
    predicted_value, shift = columns(predicted_value=predicted_value, shift=shift)
    return _mean(shift * predicted_value)


def dr(
    weight: Array,
    reward: Array,
    predicted_reward: Array,
    predicted_value: Array,
    *,
    shift: Array = None,
) -> float:
    """Doubly robust (Dudik, Langford and Li, 2011): mean(d + w e), e being the model's residual."""
    rows = _modelled(weight, reward, predicted_reward, predicted_value, shift)
    return _mean(rows.direct + rows.weight * rows.residual)


def sndr(
    weight: Array,
    reward: Array,
    predicted_reward: Array,
    predicted_value: Array,
    *,
    shift: Array = None,
) -> float:
    """Self-normalised doubly robust: mean(d) + sum(w e) / sum(w). A shift is normalised too."""
    rows = _modelled(weight, reward, predicted_reward, predicted_value, shift)
    correction = _mean(self_normalised_weights(rows.weight) * rows.residual)
    return (
        _mean(rows.direct) / (1 if shift is None else _mean(columns(shift=shift)[0])) + correction
    )


def switch_dr(
    weight: Array,
    reward: Array,
    predicted_reward: Array,
    predicted_value: Array,
    *,
    threshold: float,
    shift: Array = None,
) -> float:
    """Switch (Wang, Agarwal and Dudik, 2017): mean(d + [w <= threshold] w e)."""
    rows = _modelled(weight, reward, predicted_reward, predicted_value, shift)
    kept = rows.weight <= positive("threshold", threshold)
    return _mean(rows.direct + kept * rows.weight * rows.residual)


def dr_os(
    weight: Array,
    reward: Array,
    predicted_reward: Array,
    predicted_value: Array,
    *,
    tau: float,
    shift: Array = None,
) -> float:
    """Doubly robust with optimistic shrinkage: mean(d + e tau w / (w^2 + tau))."""
    rows = _modelled(weight, reward, predicted_reward, predicted_value, shift)
    return _mean(rows.direct + shrink(rows.weight, positive("tau", tau)) * rows.residual)


def dr_lambda(
    weight: Array,
    reward: Array,
    predicted_reward: Array,
    predicted_value: Array,
    *,
    lambda_: float,
    shift: Array = None,
) -> float:
    """Doubly robust with IS-lambda's weights: mean(d + e w / (1 - lambda + lambda w))."""
    rows = _modelled(weight, reward, predicted_reward, predicted_value, shift)
    return _mean(rows.direct + harmonic(rows.weight, check_lambda(lambda_)) * rows.residual)
