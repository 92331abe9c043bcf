"""What the dependent model is measured against: counting the labels, and weighing by cell."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from experiments.calibration.design import POLICIES, Trial


def simple_rivals(trial: Trial) -> dict[str, Any]:
    return counted(trial.target, sorted(trial.share)) | stratified(trial.log, trial.target)


def counted(target: pd.DataFrame, intents: list[str]) -> dict[str, list[float]]:
    """Each intent's share p of the mappers' labels, and d sqrt(p (1 - p) + 0.001).

    d is how often two mappers disagree. The rule's interval is p, give or take a multiple of that.
    """
    labels = target.filter(like="mapper_").to_numpy()
    named = np.isin(labels, intents)
    share = np.array([(labels == name).sum() for name in intents]) / named.sum()
    pairs = combinations(range(labels.shape[1]), 2)
    differ = np.mean(
        [(labels[:, a] != labels[:, b])[named[:, [a, b]].all(1)].mean() for a, b in pairs]
    )
    return {
        "count": share.tolist(),
        "reach": (differ * np.sqrt(share * (1 - share) + 1e-3)).tolist(),
    }


def stratified(log: pd.DataFrame, target: pd.DataFrame) -> dict[str, list[float]]:
    """Values by cell, self-normalised one by one and all together; and with no shift."""
    labels = pd.concat([log, target]).filter(like="mapper_")
    cell = labels.groupby(list(labels)).ngroup().to_numpy()
    weights = log[[f"policy_{name}" for name in POLICIES]].div(log["propensity"], axis=0)
    in_log, in_target = np.split(cell, [len(log)])
    groups = weights.groupby(in_log)
    weight, reward = groups.sum(), weights.mul(log["reward"], axis=0).groupby(in_log).sum()
    rows = np.bincount(in_target, minlength=cell.max() + 1)[weight.index]
    ratio = rows / groups.size()
    return {
        "cell": (rows @ (reward / weight) / rows.sum()).tolist(),
        "cell_together": (ratio @ reward / (ratio @ weight)).tolist(),
        "no_shift": (reward.sum() / weight.sum()).tolist(),
    }
