"""Whether the mappers can be trusted without labels, and which rows to label next."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesope.arrays import TINY
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.options.priors import Priors
from bayesope.problems import Finding
from bayesope.shift.agreement import Agreement, MapperFit, label_use
from bayesope.shift.audit_design import Allocation, allocate
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

_LABEL_RATIO = 3.0  # between two mappers' uses of one label
_RATIO_MARGIN = 1.0  # standard errors, so that chance alone does not reach it
_LOPSIDED_SHARE = 0.3  # of an even share: rarer labels may be lopsided without harm
_DISAGREEMENT = 0.5
_BIAS = 0.075  # of the rows: what a mapper would relabel to match the mappers' mean use
_ENOUGH_LABELS_PER_INTENT = 50
_LEAST_LABELS_PER_INTENT = 10  # for a single mapper
_NEXT_AUDITS, _CELLS_LISTED = 500, 12


@dataclass(frozen=True)
class AuditCell:
    outputs: dict[str, str | None]  # by mapper; None where it was not run
    share: float  # of the next audits
    rows: float
    priority: float  # a row's chance of being picked, relative to picking at random


def audit_needed(evidence: Evidence) -> Iterator[Finding]:
    shifts = evidence.posterior.shifts
    if shifts.agreement is None:
        return
    yield from weak_mappers(evidence.cells, shifts.agreement)
    if evidence.posterior.options.model == "auto" and shifts.shared_odds is None:
        yield Finding(
            "audit_needed",
            "No mapper ran on every row of both tables, so shared error cannot be modelled and "
            "these are the independent model's intervals, which are too narrow for real mappers. "
            "Run one mapper on every row.",
        )


def weak_mapper_doubts(stakes: Stakes) -> Iterator[Doubt]:
    for found in coded(stakes.warnings, "audit_needed")[:1]:
        clause = "the mappers are too weak to trust without an audit"
        advice = found.details.get("advice", "Do as the warning `audit_needed` says.")
        step = NextStep("audit", found.details.get("rows"), advice)
        yield Doubt("audit_needed", clause, stakes.on_any_mix, step)


def _asking(cells: CellStatistics, reason: str, lacking: float, disagreement: float) -> Finding:
    """For the labels that are lacking, as far as the log has rows for them."""
    left = int(cells.source_count @ (cells.audited == NOT_AUDITED))
    rows = min(math.ceil(lacking), left)
    advice = f"Label {rows:,} more rows, which `bayesope audit` picks, or pass a labelled table."
    if left < lacking:
        advice = f"Label all {left:,} unlabelled rows of the log. " * bool(left)
        advice += "The log is too small to be enough, so pass a labelled table of other traffic."
    details = {"disagreement": disagreement, "rows": rows or None, "advice": advice}
    return Finding("audit_needed", f"{reason} {advice}", details=details)


def weak_mappers(cells: CellStatistics, agreement: Agreement) -> list[Finding]:
    """Weak mappers betray themselves: they disagree, or use the labels at different rates.

    A single mapper cannot, and is judged by the labels that it has.
    """
    audited = cells.audited != NOT_AUDITED
    rows = cells.source_count + cells.target_count + cells.labelled_count
    labels = np.bincount(cells.audited[audited], rows[audited], len(cells.intents))
    wanted = _ENOUGH_LABELS_PER_INTENT * len(cells.intents)
    # Labels of one intent cannot stand in for those of the others.
    if (lacking := wanted - np.minimum(labels, 1.5 * _ENOUGH_LABELS_PER_INTENT).sum()) <= 0:
        return []
    lacking = _rows_for(cells, labels, lacking)
    if len(cells.mappers) == 1:
        return _single_mapper(cells, rows * audited, lacking)
    reason, disagreement = _lopsided_label(cells), agreement.disagreement
    if reason is None and agreement.bias > _BIAS:
        reason = f"Their mixes of labels differ from their mean mix by {agreement.bias:.0%}."
    if reason is None and disagreement > _DISAGREEMENT:
        reason = f"Two mappers disagree on {disagreement:.0%} of the logged rows."
    if reason is None:
        return []
    reason = (
        f"The mappers are too weak to trust without labels. {reason} Their shared error may be "
        "far above what the intervals allow."
    )
    return [_asking(cells, reason, lacking, disagreement)]


def _rows_for(cells: CellStatistics, labels: np.ndarray, lacking: float) -> float:
    """Rows drawn from an uneven log give common intents more labels than count, so ask more."""
    named = (cells.outputs >= 0) & (cells.outputs < len(labels))
    votes = np.bincount(
        cells.outputs[named], (named * cells.source_count[:, None])[named], len(labels)
    )
    rows = lacking * np.geomspace(1, 4, 29)
    room = (1.25 * _ENOUGH_LABELS_PER_INTENT - labels).clip(0)  # less than counts, for a margin
    gained = np.minimum(np.outer(rows, votes / (votes.sum() + TINY)), room).sum(1)
    return float(rows[min(int(np.searchsorted(gained, lacking - 1e-6)), len(rows) - 1)])


def _single_mapper(cells: CellStatistics, labelled: np.ndarray, lacking: float) -> list[Finding]:
    given, intents = cells.outputs[:, 0], len(cells.intents)
    seen, named = labelled @ (given != NOT_RUN), labelled * (given >= 0) * (given < intents)
    wrong = float(named @ (given != cells.audited) / (named.sum() + TINY))
    if seen < _LEAST_LABELS_PER_INTENT * intents:
        reason = f"and {seen:,.0f} labelled rows say little of its errors"
        lacking = _LEAST_LABELS_PER_INTENT * intents - seen
    elif wrong > _DISAGREEMENT:
        reason = f"and it is wrong on {wrong:.0%} of the labelled rows"
    else:
        return []
    return [_asking(cells, f"There is one mapper, {reason}.", lacking, wrong)]


def _lopsided_label(cells: CellStatistics) -> str | None:
    use = label_use(cells)
    mappers = np.flatnonzero(~np.isnan(use).any(1))
    if len(mappers) < 2:
        return None
    use, intents = use[mappers], len(cells.intents)
    named = (cells.outputs[:, mappers] >= 0) & (cells.outputs[:, mappers] < intents)
    rows = (cells.source_count @ named).min()
    most, least = use.max(0) * rows + 0.5, use.min(0) * rows + 0.5
    excess = np.log(most / least / _LABEL_RATIO) - _RATIO_MARGIN * np.sqrt(1 / most + 1 / least)
    lopsided = (excess > 0) & (use.max(0) > _LOPSIDED_SHARE / intents)
    # Among many intents a few are always lopsided, so it takes one in every ten.
    if lopsided.sum() < max(intents // 10, 1):
        return None
    intent = int(np.where(lopsided, excess, -np.inf).argmax())
    keen, shy = (cells.mappers[mappers[pick(use[:, intent])]] for pick in (np.argmax, np.argmin))
    return (
        f"Mapper {keen!r} gives {cells.intents[intent]!r} to {use[:, intent].max():.1%} of the "
        f"logged rows, and {shy!r} to {use[:, intent].min():.1%}."
    )


def next_audits(
    cells: CellStatistics, mapper_fit: MapperFit, priors: Priors, rows: np.ndarray, audits: float
) -> Allocation:
    """Where `audits` more labels go, among the log's `rows` (cell,).

    Weak mappers say too little of the target's mix to aim at it, and need labels of every intent.
    """
    any_mix = not cells.target_count.any() or bool(weak_mappers(cells, mapper_fit.agreement))
    return allocate(cells, mapper_fit, priors, rows, audits, any_mix=any_mix)


def audit_next(
    cells: CellStatistics, mapper_fit: MapperFit | None, priors: Priors
) -> list[AuditCell]:
    """The cells that get the largest shares of the next few hundred audits."""
    rows = cells.source_count * (cells.audited == NOT_AUDITED)
    if mapper_fit is None or not rows.any():
        return []
    plan = next_audits(cells, mapper_fit, priors, rows, _NEXT_AUDITS)
    chance = (plan.audits / (plan.rows + TINY))[plan.stratum] / plan.audits.sum()
    share = chance * rows
    return [
        AuditCell(
            outputs={
                mapper: None if label == NOT_RUN else cells.labels[label]
                for mapper, label in zip(cells.mappers, cells.outputs[cell], strict=True)
            },
            share=float(share[cell]),
            rows=float(rows[cell]),
            priority=float(chance[cell] * rows.sum()),
        )
        for cell in np.argsort(-share, kind="stable")[:_CELLS_LISTED]
        if share[cell] > 0
    ]
