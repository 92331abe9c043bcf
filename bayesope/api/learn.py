"""Learn a policy from a log, and review it on rows that it never saw."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from bayesope.api.result import Result
from bayesope.api.verbs import evaluate
from bayesope.frequentist.learning.ascent import Recipe
from bayesope.frequentist.learning.policy import FILE_NAME, LearnedPolicy, check_replaceable
from bayesope.frequentist.learning.training import (
    learn_policy,
    probability_of_logged,
    read_training_log,
)
from bayesope.options import verbs
from bayesope.options.declaration import takes
from bayesope.options.reading import ReadOptions
from bayesope.records import joined
from bayesope.tables.sources import has_text


@dataclass(frozen=True)
class Learned:
    """The policy, and its review as the candidate `learned` on the held-out rows."""

    policy: LearnedPolicy
    review: Result

    def save(self, folder: str | PathLike[str]) -> None:
        """Write policy.json beside the review's files.

        Parameters
        ----------
        folder
            As for `Result.save`.
        """
        path = Path(folder, FILE_NAME).expanduser()
        check_replaceable(path)
        self.review.save(folder)
        self.policy.save(path)


@takes(verbs.LearnOptions, "`policy`, and its `review` on the held-out rows.")
def learn(options: verbs.LearnOptions) -> Learned:
    """Train a Boltzmann policy on IS-lambda, for the target's mix of intents if there is one."""
    reading, recipe = joined(ReadOptions, options), joined(Recipe, options)
    target, shares, lower = options.target, options.target_shares, options.lower_is_better
    shifted = target is not None or shares is not None
    features = None if options.features is None else list(options.features)
    categorical = list(options.categorical or ())
    rows = read_training_log(options.log, reading, features, categorical, shifted)
    training, held_out = rows.split(options.holdout, [options.seed, 0])
    options.report("Learning the policy")
    shift = training.shift_factor(target, shares, reading) if shifted else None
    policy = learn_policy(training, rows.actions(), shift, reading, lower, recipe)
    policy.training.update(held_out_rows=float(held_out.count.sum()), columns=rows.roles)
    table = held_out.for_review(probability_of_logged(policy, held_out))
    review = joined(
        verbs.EvaluateOptions, options, log=table, action=None, lambda_=None, features=None
    )
    others = target, shares, options.labelled, options.label_map
    if has_text(options.log) and not any(map(has_text, others)):
        review = replace(review, encoding="utf-8")  # it has had its effect
    return Learned(policy, evaluate(**vars(review)))
