"""Off-policy learning: gradient ascent on IS-lambda with the I_2 penalty."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from bayesope.frequentist import arguments
from bayesope.frequentist.arguments import Array, checked, columns, documented, numbers, within
from bayesope.frequentist.weights import Divergence, harmonic, lambda_star
from bayesope.problems import InputError

STEPS, LEARNING_RATE = 300, 0.05
PENALTIES = (0.1, 0.01, 0.001, 0.0001)  # the poster's, then some for rarer rewards
_BATCH, _DECAY, _RISK = 4096, 0.9, 0.05


@documented()
@dataclass(frozen=True)
class BoltzmannPolicy:
    """P(action | context) = softmax(context @ coefficients + intercept).

    coefficients: (feature, action).
    intercept: (action,).
    """

    coefficients: np.ndarray
    intercept: np.ndarray

    @documented("(row, action) probabilities.")
    def probabilities(self, contexts: Array) -> np.ndarray:
        """Apply the policy."""
        contexts = numbers("contexts", contexts)
        if contexts.shape[1:] != self.coefficients.shape[:1]:
            raise InputError(
                f"contexts has shape {contexts.shape}, not (row, {len(self.coefficients)})."
            )
        return softmax(contexts @ self.coefficients + self.intercept, axis=1)


@dataclass(frozen=True)
class Feedback:
    """Logged rows, with rewards of about unit size."""

    contexts: np.ndarray  # (row, feature)
    action: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    mass: np.ndarray  # the row's part in the objective: its shift factor x its sample weight
    count: np.ndarray  # identical rows that it stands for
    num_actions: int

    def take(self, rows: np.ndarray) -> "Feedback":
        arrays = {name: held[rows] for name, held in vars(self).items() if name != "num_actions"}
        return replace(self, **arrays)

    def weight(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(self.action)), self.action] / self.propensity


@dataclass(frozen=True)
class Recipe:
    penalty: float | None = None  # None: the poster's, unless the caller chooses one first
    lambda_: float | None = None  # None: lambda* at each step
    steps: int = STEPS
    learning_rate: float = LEARNING_RATE  # it falls linearly to 0
    seed: int = 0

    def __post_init__(self) -> None:
        within("penalty", self.penalty or 0, 0, np.inf, "[)")
        within("lambda_", self.lambda_ or 0, 0, 1, "[)")
        within("steps", self.steps, 1, np.inf, "[)")
        checked("learning_rate", self.learning_rate)


def logit_gradient(
    rows: Feedback, probabilities: np.ndarray, lambda_: float, penalty: float
) -> np.ndarray:
    """(row, action) slopes of each row's w_l r - penalty w_l^2, with lambda held constant."""
    weight = rows.weight(probabilities)
    corrected = harmonic(weight, lambda_)
    by_log_policy = corrected * (1 - lambda_ * corrected)  # (1 - l) w / (1 - l + l w)^2
    score = -probabilities
    score[np.arange(len(weight)), rows.action] += 1
    return score * ((rows.reward - 2 * penalty * corrected) * by_log_policy)[:, None]


def ascend(rows: Feedback, recipe: Recipe) -> Iterator[BoltzmannPolicy]:
    """The policy after each step of RMSProp from the uniform one. A large log is sampled."""
    rng, total = np.random.default_rng(recipe.seed), rows.count * rows.mass
    steps, penalty = int(recipe.steps), PENALTIES[0] if recipe.penalty is None else recipe.penalty
    effective_rows = total.sum() ** 2 / (total @ rows.mass)
    batch, share, ends = rows, total / total.sum(), np.cumsum(total)
    parameters, squares = np.zeros((2, rows.contexts.shape[1] + 1, rows.num_actions))
    for step in range(1, steps + 1):
        if len(total) > _BATCH:
            batch = rows.take(np.searchsorted(ends, ends[-1] * rng.random(_BATCH)))
            share = np.full(_BATCH, 1 / _BATCH)
        probabilities = softmax(batch.contexts @ parameters[1:] + parameters[0], axis=1)
        divergence = Divergence(max(1.0, share @ batch.weight(probabilities) ** 2))
        optimal = min(lambda_star(effective_rows, divergence, _RISK), 0.5)
        lambda_ = optimal if recipe.lambda_ is None else recipe.lambda_
        slopes = logit_gradient(batch, probabilities, lambda_, penalty) * share[:, None]
        gradient = np.vstack([slopes.sum(0), batch.contexts.T @ slopes])
        squares = _DECAY * squares + (1 - _DECAY) * gradient**2
        size = np.sqrt(squares / (1 - _DECAY**step)) + 1e-10
        rate = recipe.learning_rate * (1 - (step - 1) / steps)
        parameters = parameters + rate * gradient / size
        yield BoltzmannPolicy(parameters[1:], parameters[0])


def fit_policy(rows: Feedback, recipe: Recipe) -> BoltzmannPolicy:
    return deque(ascend(rows, recipe), maxlen=1)[0]


def cautious_value(policy: BoltzmannPolicy, rows: Feedback) -> float:
    """The self-normalised estimate less one standard error."""
    weight = rows.mass * rows.weight(policy.probabilities(rows.contexts))
    total = rows.count @ weight
    if total <= 0:
        return -np.inf
    value = rows.count @ (weight * rows.reward) / total
    return float(value - np.sqrt(rows.count @ (weight * (rows.reward - value)) ** 2) / total)


@documented("The policy after the last step.")
def train_policy(
    contexts: Array,
    action: Array,
    reward: Array,
    propensity: Array,
    *,
    num_actions: int | None = None,
    shift: Array = None,
    penalty: float = 0.1,
    lambda_: float | None = None,
    steps: int = STEPS,
    learning_rate: float = LEARNING_RATE,
    seed: int = 0,
) -> BoltzmannPolicy:
    """Maximise mean(shift (w_l r - penalty w_l^2)), where w_l is IS-lambda's weight.

    Contexts should be standardised and rewards in [0, 1].

    shift: (row,) a factor, such as E[psi | cell], that makes both terms means over the target.
    penalty: The weight of I_2, which keeps the policy near the logging policy.
    lambda_: By default, each step takes lambda* at the current estimate of I_2.
    steps: How many steps of RMSProp to take.
    learning_rate: That of the first step. It falls linearly to 0.
    """
    action, reward, propensity, shift = columns(
        action=action, reward=reward, propensity=propensity, shift=shift
    )
    contexts, ones = numbers("contexts", contexts), np.ones(len(reward))
    if contexts.ndim != 2 or len(contexts) != len(reward):
        raise InputError(
            f"contexts has shape {contexts.shape}; it must be ({len(reward)}, feature)."
        )
    if propensity.min() <= 0 or propensity.max() > 1:
        raise InputError("propensity must be above 0 and at most 1 on every row.")
    if not np.any(shift):
        raise InputError("shift is 0 on every row, so there is nothing to learn from.")
    action, num_actions = arguments.action_numbers(action, num_actions)
    rows = Feedback(contexts, action, reward, propensity, shift * ones, ones, num_actions)
    return fit_policy(rows, Recipe(penalty, lambda_, steps, learning_rate, seed))
