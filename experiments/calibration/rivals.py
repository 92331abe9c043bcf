"""What the default is measured against: simple estimators, and the first release of bayesope.

The release runs from a copy that git exports, so this module imports no bayesope of its own.
"""

import io
import subprocess
import sys
import tarfile
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from experiments.calibration.design import POLICIES, Trial
from experiments.datasets import CACHE, ROOT

RELEASE = "0af8c2b"
# One short chain: its Monte Carlo error is a twentieth of an interval's width.
_SHORT = {"num_chains": 1, "num_warmup": 80, "num_samples": 300, "thinning": 1, "retries": 0}


def export_release() -> str:
    """The folder that holds the release's package."""
    folder = CACHE / f"release-{RELEASE}"
    if not folder.exists():
        packed = subprocess.check_output(["git", "archive", RELEASE, "bayesope"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="data")
    return str(folder)


@cache
def _release() -> ModuleType:
    if "bayesope" in sys.modules:
        raise RuntimeError("The release needs a process in which bayesope is not yet imported.")
    sys.path.insert(0, export_release())
    return import_module("bayesope")


def measure_rivals(trial: Trial) -> dict[str, Any]:
    """Intervals of the release's default and of the independent model, and point estimates."""
    release = _release()
    settings = release.SamplerSettings(**_SHORT)
    found = release.evaluate(trial.log, trial.target, settings=settings, **trial.options).to_dict()
    estimates = {
        name: [found["policies"][policy]["estimates"][key] for policy in POLICIES]
        for name, key in (("no_shift", "snips"), ("paper", "spectral_ips_paper"))
    }
    return {
        "release": _intervals(found),
        "independent": _intervals(found.get("independent", found)),
        "estimates": estimates | stratified(trial.log, trial.target),
        "release_warnings": [warning["code"] for warning in found["warnings"]],
    }


def _intervals(review: dict[str, Any]) -> dict[str, list[list[float]]]:
    found = {
        "value": [review["policies"][name]["value"] for name in POLICIES],
        "lift": [review["policies"][name]["lift"] for name in POLICIES],
        "share": [entry["target_share"] for _, entry in sorted(review["shift"].items())],
    }
    return {
        name: [[each[end] for end in ("lower", "estimate", "upper")] for each in intervals]
        for name, intervals in found.items()
    }


def stratified(log: pd.DataFrame, target: pd.DataFrame) -> dict[str, list[float]]:
    """By the mappers' vote and by cell. Strata are self-normalised one by one, and all together."""
    labels = pd.concat([log, target]).filter(like="mapper_").to_numpy()
    first, second, third = codes = pd.factorize(labels.ravel())[0].reshape(labels.shape).T
    strata = {
        "vote": np.where(second == third, second, first),
        "cell": np.ravel_multi_index(tuple(codes), (codes.max() + 1,) * 3),
    }
    weights = log[[f"policy_{name}" for name in POLICIES]].div(log["propensity"], axis=0)
    estimates = {}
    for name, stratum in strata.items():
        in_log, in_target = np.split(stratum, [len(log)])
        groups = weights.groupby(in_log)
        weight, reward = groups.sum(), weights.mul(log["reward"], axis=0).groupby(in_log).sum()
        rows = np.bincount(in_target, minlength=stratum.max() + 1)[weight.index]
        ratio = rows / groups.size()
        estimates[name] = (rows @ (reward / weight) / rows.sum()).tolist()
        estimates[f"{name}_together"] = (ratio @ reward / (ratio @ weight)).tolist()
    return estimates
