"""Whether the running policy earns in the target what the log predicts for it."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesope.checks.evidence import Evidence
from bayesope.checks.findings import RewardChange, RewardDrift
from bayesope.problems import Finding
from bayesope.sampling.arrays import TINY
from bayesope.value.draws import TargetRewards

_FALSE_ALARMS = 0.02  # for the overall test, and again for all the intents' tests together


def compare_rewards(earned: TargetRewards, intents: tuple[str, ...]) -> RewardDrift:
    predicted, seen, share = earned.predicted, earned.seen, earned.drifted.shift.target_share
    overall = _compare((predicted * share).sum(-1), (seen * share).sum(-1), _FALSE_ALARMS)
    each = {
        name: _compare(predicted[..., at], seen[..., at], _FALSE_ALARMS / len(intents))
        for at, name in enumerate(intents)
    }
    drifted = any(change.drifted for change in (overall, *each.values()))
    return RewardDrift(overall.predicted, overall.observed, overall.standard_errors, drifted, each)


def _compare(predicted: np.ndarray, observed: np.ndarray, false_alarms: float) -> RewardChange:
    change = observed - predicted
    score = float(change.mean() / (change.std() + TINY))
    drifted = bool(2 * special.ndtr(-abs(score)) < false_alarms)
    return RewardChange(float(np.median(predicted)), float(np.median(observed)), score, drifted)


def drifted_rewards(evidence: Evidence) -> Iterator[Finding]:
    for column, valuation in evidence.posterior.metrics.items():
        earned = valuation.target
        if earned and (drift := compare_rewards(earned, evidence.cells.intents)).drifted:
            moved = [name for name, change in drift.intents.items() if change.drifted]
            where = f" It moved within {', '.join(map(repr, moved))}." if moved else ""
            earns = f"has a {column} of" if column else "earns"
            remedy = "use" if column else "read the verdict that allows for the drift, or use"
            yield Finding(
                "reward_drifted",
                f"The running policy {earns} {drift.observed:.4g} in the target, where the log "
                f"predicts {drift.predicted:.4g} for this mix of intents.{where} Only that "
                f"policy's change is seen: {remedy} a more recent log.",
                details={"intents": moved} | ({"column": column} if column else {}),
            )
