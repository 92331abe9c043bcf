"""Review logs of raw text with 30 examples of each intent, and count the intervals that hold."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.raw_text.design import ALPHAS, POLICIES, draw
from experiments.reviewing import intervals_of, review
from experiments.runner import Run, markdown

ROWS = 5_000  # a side
_NOTABLE_SHARE = 0.02


def measure(data: Path, name: str, number: int, encoder: str | None) -> dict[str, Any]:
    """Each interval and estimate is kept less the truth."""
    trial = draw(data, name, number, ROWS)
    result = review(trial.log, trial.target, text="text", examples=trial.examples, encoder=encoder)
    value = np.array([trial.value[policy] for policy in POLICIES])
    share = np.array([trial.share[intent] for intent in sorted(result["shift"])])
    found = intervals_of(result, POLICIES)
    estimates = [result["policies"][policy]["estimates"] for policy in POLICIES]
    return {
        "value": found["value"].T - value,
        "lift": found["lift"].T - (value - trial.value["logging"]),
        "share": (found["share"].T - share)[:, share > _NOTABLE_SHARE],
        "counted": [each["vote_stratified"] for each in estimates] - value,
        "no_shift": [each["snips"] for each in estimates] - value,
        "audit_needed": any(each["code"] == "audit_needed" for each in result["warnings"]),
    }


def summarise(logs: pd.DataFrame) -> pd.Series:
    def covers(key: str) -> str:
        held = logs[key].map(lambda x: np.mean((np.array(x[0]) <= 0) & (np.array(x[2]) >= 0)))
        return f"{100 * held.mean():.1f} ± {100 * held.sem():.1f}"

    def error(errors: pd.Series) -> float:
        return float(np.sqrt(np.mean(np.square(errors.tolist()))))

    lower, median, upper = (logs["value"].str[at] for at in range(3))
    return pd.Series(
        {
            "Logs": len(logs),
            **{key.capitalize(): covers(key) for key in ("value", "lift", "share")},
            "Width": float(np.mean(upper.tolist()) - np.mean(lower.tolist())),
            "Error": error(median),
            "Error, counted": error(logs["counted"]),
            "Error, no shift": error(logs["no_shift"]),
            "`audit_needed`": f"{logs['audit_needed'].mean():.0%}",
        }
    )


def coverage(run: Run) -> Iterator[str]:
    names, encoder = ("clinc_domains", "transfers", "exams"), run.settings.get("encoder")
    numbers = range(run.logs or 48)
    jobs = [{"name": name, "number": n, "encoder": encoder} for n in numbers for name in names]
    logs = run.measure("raw_text", partial(measure, run.data), jobs)
    logs["Data"], logs["Alpha"] = logs["name"], [ALPHAS[n % len(ALPHAS)] for n in logs["number"]]
    yield from (markdown(logs.groupby(by)[list(logs)].apply(summarise)) for by in ("Data", "Alpha"))


PARTS = {"coverage": coverage}
