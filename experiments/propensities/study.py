"""Review each log with fitted propensities, with the true ones, and with the actions' shares."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesope
from experiments.propensities.design import POLICIES, REPORTED, draw
from experiments.runner import Run, markdown


def measure(data: Path, name: str, number: int) -> dict[str, Any]:
    """Each interval is kept as its lower limit, estimate and upper limit, less the truth."""
    trial = draw(data, name, number)
    log, value = trial.log, np.array([trial.value[policy] for policy in POLICIES])
    fitted = bayesope.evaluate(log, estimate_propensity=True)
    known = bayesope.evaluate(log.filter(regex="^(?!feature_)").assign(propensity=trial.propensity))

    def errors(result: bayesope.Result, key: str, truth: np.ndarray) -> np.ndarray:
        found = (getattr(result.policies[policy], key) for policy in POLICIES)
        return np.array([[each.lower, each.estimate, each.upper] for each in found]).T - truth

    weight = trial.chance / log.groupby("action")["action"].transform("size").to_numpy()[:, None]
    return {
        "logger": trial.logger,
        "form": trial.form,
        "value": errors(fitted, "value", value),
        "lift": errors(fitted, "lift", value - trial.value["logging"]),
        "true": errors(known, "value", value),
        "shares": log["reward"].to_numpy() @ weight / weight.sum(0) - value,
        "warnings": sorted({warning.code for warning in fitted.warnings}),
    }


def summarise(logs: pd.DataFrame) -> pd.Series:
    def covers(key: str) -> str:
        lower, _, upper = np.stack(logs[key], axis=1)
        held = pd.Series(((lower <= 0) & (upper >= 0)).mean(1))
        return f"{100 * held.mean():.0f} ± {100 * held.sem():.0f}"

    def size(errors: np.ndarray) -> float:
        return float(np.sqrt(np.mean(errors**2)))

    ours, true = (np.stack(logs[key], axis=1) for key in ("value", "true"))
    return pd.Series(
        {
            "Logs": len(logs),
            "Value": covers("value"),
            "Lift": covers("lift"),
            "Value, true": covers("true"),
            "Error": size(ours[1]),
            "Over true": size(ours[1]) / size(true[1]),
            **{
                f"Over true, `{policy}`": size(ours[1, :, at]) / size(true[1, :, at])
                for at, policy in enumerate(POLICIES)
            },
            "Width over true": float(np.ptp(ours, axis=0).mean() / np.ptp(true, axis=0).mean()),
            "Error, shares": size(np.stack(logs["shares"])),
        }
    )


def compared(run: Run) -> Iterator[str]:
    jobs = [{"name": name, "number": n} for n in range(run.logs or 68) for name in REPORTED]
    logs = run.measure("propensities", partial(measure, run.data), jobs)
    parts = {"all": logs, **dict([*logs.groupby("name")])}
    parts |= {", ".join(key): part for key, part in logs.groupby(["logger", "form"])}
    table = pd.DataFrame({name: summarise(part) for name, part in parts.items()}).T
    warned = logs["warnings"].explode().value_counts().to_dict()
    yield f"{markdown(table.rename_axis('Logs of'))}\n\nLogs with each warning: {warned}"


PARTS = {"compared": compared}
