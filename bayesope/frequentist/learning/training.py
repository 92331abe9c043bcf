"""From a training log to a named policy: features, reward scale and the choice of penalty."""

from dataclasses import asdict, replace

import numpy as np

from bayesope.columns.options import ReadOptions
from bayesope.frequentist.learning.ascent import (
    PENALTIES,
    Feedback,
    Recipe,
    cautious_value,
    fit_policy,
)
from bayesope.frequentist.learning.features import Feature, encode, level_numbers
from bayesope.frequentist.learning.policy import LearnedPolicy
from bayesope.frequentist.learning.training_log import TrainingLog
from bayesope.problems import InputError
from bayesope.tables.names import label_key

_MOST_ENTRIES = 100_000_000  # rows x (numbers in a context + actions)
_VALIDATION_SHARE = 0.25


def _action_numbers(log: TrainingLog, actions: tuple[str, ...]) -> np.ndarray:
    return level_numbers(log.rows["action"].to_numpy(), [label_key(name) for name in actions])


def _scaled_reward(log: TrainingLog, options: ReadOptions, lower_is_better: bool) -> np.ndarray:
    """In [0, 1], with 1 the best."""
    reward = log.rows["reward"].clip(upper=options.reward_cap).to_numpy()
    if not np.ptp(reward):
        raise InputError(
            f"Every training reward is {reward[0]:g}, so no action is better than another. "
            "Give more rows, or check --reward."
        )
    scaled = (reward - reward.min()) / np.ptp(reward)
    return 1 - scaled if lower_is_better else scaled


def _choose_penalty(log: TrainingLog, rows: Feedback, recipe: Recipe) -> float:
    """The best on a part of the training rows, when trained on the others."""
    numbered = replace(log, rows=log.rows.reset_index(drop=True))
    inner, validation = (
        replace(rows.take(part.rows.index.to_numpy()), count=part.count)
        for part in numbered.split(_VALIDATION_SHARE, [recipe.seed, 1])
    )
    if not inner.mass.any():
        return PENALTIES[0]
    return max(
        PENALTIES,
        key=lambda penalty: cautious_value(
            fit_policy(inner, replace(recipe, penalty=penalty)), validation
        ),
    )


def learn_policy(
    log: TrainingLog,
    actions: tuple[str, ...],
    shift: np.ndarray | None,
    options: ReadOptions,
    lower_is_better: bool,
    recipe: Recipe,
) -> LearnedPolicy:
    contexts = log.contexts
    features = tuple(Feature.fit(name, values, log.count) for name, values in contexts.items())
    width = sum(feature.width for feature in features)
    if len(log.rows) * (width + len(actions)) > _MOST_ENTRIES:
        raise InputError(
            f"{len(log.rows):,} training rows of {width:,} numbers and {len(actions):,} actions "
            f"pass the limit of {_MOST_ENTRIES:,} entries. Give fewer rows or features."
        )
    mass = np.ones(len(log.rows)) if shift is None else shift
    if not mass.any():
        raise InputError("No training row has any of the target's intents. Give a log that does.")
    rows = Feedback(
        contexts=encode(features, contexts),
        action=_action_numbers(log, actions),
        reward=_scaled_reward(log, options, lower_is_better),
        propensity=log.rows["propensity"].to_numpy(),
        mass=mass * np.asarray(log.rows.get("s", 1.0)),
        count=log.count,
        num_actions=len(actions),
    )
    if recipe.penalty is None:
        recipe = replace(recipe, penalty=_choose_penalty(log, rows, recipe))
    record = {name: np.asarray(value).item() for name, value in asdict(recipe).items()}
    record |= {"rows": float(log.count.sum()), "for_target": shift is not None}
    return LearnedPolicy(actions, features, fit_policy(rows, recipe), record)


def probability_of_logged(policy: LearnedPolicy, log: TrainingLog) -> np.ndarray:
    table = policy.boltzmann.probabilities(encode(policy.features, log.contexts))
    return table[np.arange(len(table)), _action_numbers(log, policy.actions)]
