"""What the default model saw of drift: its size for the review, and whether to warn."""

from typing import Any

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.problems import Caveat
from bayesope.shift.draws import ShiftDraws, mean_psi

_SURE, _LIKELY = 0.99, 0.5
_FEW_ROWS, _NOTABLE_SHARE = 5, 0.02
# Real mappers' hidden errors pass for less than this under a pure shift, at any size.
_LEAST_HARDNESS, _LEAST_DRIFT = 0.05, 0.02
_OUTGROWN_PSI, _OUTGROWN_SHARE, _ENOUGH_AUDITS = 4.0, 0.25, 30


def interval(draws: np.ndarray, level: float) -> dict[str, float]:
    limits = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2])
    return dict(zip(("estimate", "lower", "upper"), limits.tolist(), strict=True))


def describe_drift(
    cells: CellStatistics, shift: ShiftDraws, reward_scale: np.ndarray | None, level: float
) -> dict[str, Any] | None:
    """`reward_scale` holds draws of the rewards' own drift, if the target has rewards."""
    drift = shift.drift
    scales = {"tables": drift.scale if drift else None, "target_rewards": reward_scale}
    seen = {source: scale for source, scale in scales.items() if scale is not None}
    if not seen:
        return None
    found: dict[str, Any] = dict.fromkeys(("hidden_scale", "hardness", "silent", "fallback"))
    if drift:
        tables = {"log": cells.source_count, "target": cells.target_count}
        found["hidden_scale"] = interval(drift.hidden_scale, level)
        found["hardness"] = interval(shift.parameters["hardness"], level)
        found["silent"] = {name: rows @ drift.silent / rows.sum() for name, rows in tables.items()}
    if drift and drift.fallen_back.any():
        found["fallback"] = {
            "label": drift.fallback,
            "probability": np.mean(drift.fallen_back > 0),
            "share": interval(drift.fallen_back[drift.fallen_back > 0], level),
        }
    scale = np.sqrt(sum(each**2 for each in seen.values()))
    return {"scale": interval(scale, level), "from": list(seen), **found}


def evident_drift(shift: ShiftDraws) -> str | None:
    """A sentence, if the mappers surely behave otherwise than a pure shift would have them."""
    if shift.drift is None:
        return None
    fallen, hardness = shift.drift.fallen_back, shift.parameters["hardness"]
    if np.mean(fallen > 0) > _LIKELY:
        return (
            f"The mappers agree on {shift.drift.fallback!r} far more often in the target than "
            "their other outputs explain, as if they fell back on it for "
            f"{np.median(fallen):.0%} of rows."
        )
    if np.mean(hardness * np.sign(hardness.mean()) > _LEAST_HARDNESS) > _SURE:
        verb = "disagree" if hardness.mean() > 0 else "agree"
        return f"The mappers {verb} more often in the target than any new mix of intents explains."
    if np.mean(shift.parameters["drift"] > _LEAST_DRIFT) > _SURE:
        return "No new mix of intents explains the mappers' outputs in the target."
    return None


def unsupported_traffic(cells: CellStatistics, shift: ShiftDraws) -> list[Caveat]:
    """Target rows that the mappers did not really read, and that the log cannot value."""
    if (drift := shift.drift) is None:
        return []
    silent = float(cells.target_count @ drift.silent / cells.target_count.sum())
    kinds = {
        "every mapper abstains": silent * (cells.source_count @ drift.silent < _FEW_ROWS),
        f"the mappers may have fallen back on {drift.fallback!r}": drift.fallen_back.mean(),
    }
    return [
        Caveat(
            "traffic_unsupported",
            f"On about {share:.0%} of the target {kind}, and the log does not show what such rows "
            "earn. Mend the mappers and label the target again, or log decisions on those rows.",
            details={"share": float(share)},
        )
        for kind, share in kinds.items()
        if share > _NOTABLE_SHARE
    ]


def outgrown_intents(cells: CellStatistics, shift: ShiftDraws) -> list[Caveat]:
    """Few logged rows stand for much of the target, so a few misplaced ones among them count."""
    share, psi = shift.target_share.mean((0, 1)), mean_psi(shift)
    known = cells.audited != NOT_AUDITED
    rows = cells.source_count + cells.labelled_count
    audits = np.bincount(cells.audited[known], rows[known], len(share))
    grown = (psi > _OUTGROWN_PSI) & (share > _OUTGROWN_SHARE) & (audits < _ENOUGH_AUDITS)
    grown[list(shift.unsupported)] = False
    return [
        Caveat(
            "intent_outgrew_log",
            f"{cells.intents[at]!r} grew from {share[at] / psi[at]:.1%} of the log to "
            f"{share[at]:.0%} of the target. If all mappers took another intent's logged rows for "
            "it, the value can lie well outside its interval. Audit 100 logged rows of that label.",
            details={"intents": [cells.intents[at]], "share": float(share[at])},
        )
        for at in np.flatnonzero(grown)
    ]
