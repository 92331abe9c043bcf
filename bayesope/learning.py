"""Learn a policy from a log, and review it on rows that it never saw."""

from __future__ import annotations

from dataclasses import dataclass, fields
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesope.api import check_number, check_seed, evaluate
from bayesope.columns.options import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.names import listing

if TYPE_CHECKING:
    from bayesope.frequentist.learning.policy import LearnedPolicy
    from bayesope.review.result import Result

_NOT_FOR_LEARNING = {"policies", "policy_table", "position", "baseline", "predicted_reward"}
_NOT_FOR_LEARNING |= {"contexts", "target_contexts", "by_intent", "reading"}


@dataclass(frozen=True)
class Learned:
    """The policy, and its review as the candidate `learned` on the held-out rows."""

    policy: LearnedPolicy
    review: Result

    def save(self, folder: str | PathLike[str]) -> None:
        """Write policy.json beside the review's files."""
        from bayesope.frequentist.learning.policy import FILE_NAME, check_replaceable

        path = Path(folder, FILE_NAME).expanduser()
        check_replaceable(path)
        self.review.save(folder)
        self.policy.save(path)


def learn(
    log: Any,
    target: Any = None,
    *,
    features: Any = None,
    categorical: Any = None,
    holdout: float = 0.3,
    penalty: float | None = None,
    lambda_: float | None = None,
    steps: int = 300,
    learning_rate: float = 0.05,
    seed: int = 0,
    **review: Any,
) -> Learned:
    """Train a Boltzmann policy on IS-lambda, for the target's mix of intents if there is one.

    Parameters
    ----------
    log, target
        As in `evaluate`, except that the log has `action` and features, and needs no candidate.
    features
        The context's columns, as a list or as "a,b". By default, every `feature_<name>`.
    categorical
        Features whose numbers are labels. Text columns and mappers' are categorical anyway.
    holdout
        The share of rows, or of units, kept for the review.
    penalty
        The weight of I_2 in the objective. By default it is chosen within the training rows.
    lambda_
        Fixes lambda in the objective. By default it is lambda* at each step.
    steps, learning_rate
        Of RMSProp.
    **review
        The keywords of `evaluate`, apart from those that describe candidates.
    """
    options = _read_options(review)
    check_number("--holdout", holdout, lambda x: 0 < x < 1, "a share between 0 and 1, such as 0.3")
    check_seed(seed)

    from bayesope.frequentist.learning.ascent import Recipe
    from bayesope.frequentist.learning.training import (
        learn_policy,
        probability_of_logged,
        read_training_log,
    )

    recipe = Recipe(penalty, lambda_, steps, learning_rate, seed)
    shares, report = review.get("target_shares"), review.get("progress") or (lambda stage: None)
    shifted = target is not None or shares is not None
    rows = read_training_log(log, options, _names(features), _names(categorical) or (), shifted)
    training, held_out = rows.split(holdout, [seed, 0])
    report("Learning the policy")
    shift = training.shift_factor(target, shares, options) if shifted else None
    lower_is_better = bool(review.get("lower_is_better"))
    policy = learn_policy(training, rows.actions(), shift, options, lower_is_better, recipe)
    policy.training.update(held_out_rows=float(held_out.count.sum()), columns=rows.roles)
    table = held_out.for_review(probability_of_logged(policy, held_out))
    review.pop("action", None)
    return Learned(policy, evaluate(table, target, seed=seed, **review))


def _read_options(review: dict[str, Any]) -> ReadOptions:
    reading = {option.name for option in fields(ReadOptions)} - _NOT_FOR_LEARNING
    known = reading | set(signature(evaluate).parameters) - _NOT_FOR_LEARNING
    if unknown := sorted(review.keys() - known):
        raise InputError(f"learn has no option {listing(unknown)}. See docs/learning.md.")
    return ReadOptions(**{name: review[name] for name in review.keys() & reading})


def _names(given: Any) -> list[str] | None:
    if given is None:
        return None
    names = given.split(",") if isinstance(given, str) else map(str, given)
    return [name.strip() for name in names if name.strip()]
