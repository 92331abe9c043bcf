"""What the default model saw of drift: its size for the review, and whether to warn."""

from collections.abc import Iterator

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.checks.evidence import Evidence
from bayesope.checks.findings import Doubt, Drift, Fallback, NextStep, Silent, Stakes, coded
from bayesope.problems import Finding
from bayesope.records import interval
from bayesope.shift.draws import mean_psi
from bayesope.value.draws import ValueDraws
from bayesope.wording import percent

_FEW_ROWS, _NOTABLE_SHARE = 5, 0.02
_OUTGROWN_PSI, _OUTGROWN_SHARE, _ENOUGH_AUDITS = 4.0, 0.25, 30


def describe_drift(cells: CellStatistics, draws: ValueDraws, level: float) -> Drift | None:
    drift = draws.shift.drift
    scales = {"tables": drift.scale if drift else None, "target_rewards": draws.reward_scale}
    scales["history"] = draws.history_scale
    seen = {source: scale for source, scale in sorted(scales.items()) if scale is not None}
    if not seen:
        return None
    scale = interval(np.sqrt(sum(each**2 for each in seen.values())), level)
    if drift is None:
        return Drift(scale, list(seen), None, None, None, None)
    tables, fallen, fallback = (cells.source_count, cells.target_count), drift.fallen_back, None
    if fallen.any():
        share = interval(fallen[fallen > 0], level)
        fallback = Fallback(str(drift.fallback), float(np.mean(fallen > 0)), share)
    hardness = interval(draws.shift.parameters["hardness"], level)
    silent = Silent(*(rows @ drift.silent / rows.sum() for rows in tables))
    return Drift(scale, list(seen), interval(drift.hidden_scale, level), hardness, silent, fallback)


def unsupported_traffic(evidence: Evidence) -> list[Finding]:
    """Target rows that the mappers did not really read, and that the log cannot value."""
    cells, drift = evidence.cells, evidence.shift.drift
    if drift is None or evidence.table is None:
        return []
    silent = float(cells.target_count @ drift.silent / cells.target_count.sum())
    kinds = {
        "every mapper abstains": silent * (cells.source_count @ drift.silent < _FEW_ROWS),
        f"the mappers may have fallen back on {drift.fallback!r}": drift.fallen_back.mean(),
    }
    return [
        Finding(
            "traffic_unsupported",
            f"On about {share:.0%} of the target {kind}, and the log does not show what such rows "
            "earn. Mend the mappers and label the target again, or log decisions on those rows.",
            details={"share": float(share)},
        )
        for kind, share in kinds.items()
        if share > _NOTABLE_SHARE
    ]


def traffic_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("mappers", None, "Label the target again with mappers that answer.")
    for found in coded(stakes.warnings, "traffic_unsupported"):
        share = found.details["share"]
        clause = f"the mappers did not read about {percent(share)} of the target"
        yield Doubt(found.code, clause, share * stakes.reward_width, step)


def outgrown_intents(evidence: Evidence) -> list[Finding]:
    """Few logged rows stand for much of the target, so a few misplaced ones among them count."""
    cells, shift = evidence.cells, evidence.shift
    if shift.drift is None or evidence.table is None:
        return []
    share, psi = shift.target_share.mean((0, 1)), mean_psi(shift)
    known = cells.audited != NOT_AUDITED
    rows = cells.source_count + cells.labelled_count
    audits = np.bincount(cells.audited[known], rows[known], len(share))
    grown = (psi > _OUTGROWN_PSI) & (share > _OUTGROWN_SHARE) & (audits < _ENOUGH_AUDITS)
    grown[list(shift.unsupported)] = False
    return [
        Finding(
            "intent_outgrew_log",
            f"{cells.intents[at]!r} grew from {share[at] / psi[at]:.1%} of the log to "
            f"{share[at]:.0%} of the target. If all mappers took another intent's logged rows for "
            "it, the value can lie well outside its interval. Audit 100 logged rows of that label.",
            details={"intents": [cells.intents[at]], "share": float(share[at])},
        )
        for at in np.flatnonzero(grown)
    ]
