"""Whether the mappers can be trusted without labels, and which rows to label next."""

from collections.abc import Iterator

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.checks.evidence import Evidence
from bayesope.checks.findings import AuditCell, Doubt, Stakes, coded
from bayesope.problems import Finding
from bayesope.shift.agreement import Agreement, label_use
from bayesope.shift.draws import ShiftDraws, mean_psi

_LABEL_RATIO = 3.0  # between two mappers' uses of one label
_RATIO_MARGIN = 1.0  # standard errors, so that chance alone does not reach it
_LOPSIDED_SHARE = 0.3  # of an even share: rarer labels may be lopsided without harm
_DISAGREEMENT = 0.5
_BIAS = 0.075  # of the rows: what a mapper would relabel to match the mappers' mean use
_ENOUGH_LABELS_PER_INTENT = 50
_CELLS_LISTED = 12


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
    if coded(stakes.warnings, "audit_needed"):
        clause = "the mappers are too weak to trust without an audit"
        yield Doubt("audit_needed", clause, stakes.on_any_mix)


def weak_mappers(cells: CellStatistics, agreement: Agreement) -> list[Finding]:
    """Weak mappers betray themselves: they disagree, or use the labels at different rates."""
    audited = cells.audited != NOT_AUDITED
    rows = cells.source_count + cells.target_count + cells.labelled_count
    labels = np.bincount(cells.audited[audited], rows[audited])
    wanted = _ENOUGH_LABELS_PER_INTENT * len(cells.intents)
    # Labels of one intent cannot stand in for those of the others.
    if np.minimum(labels, 1.5 * _ENOUGH_LABELS_PER_INTENT).sum() >= wanted:
        return []
    reason, disagreement = _lopsided_label(cells), agreement.disagreement
    if reason is None and agreement.bias > _BIAS:
        reason = f"Their mixes of labels differ from their mean mix by {agreement.bias:.0%}."
    if reason is None and disagreement > _DISAGREEMENT:
        reason = f"Two mappers disagree on {disagreement:.0%} of the logged rows."
    if reason is None:
        return []
    message = (
        f"The mappers are too weak to trust without labels. {reason} Their shared error may be "
        f"far above what the intervals allow. Fill in `intent` on at least {wanted:,} random rows, "
        "or pass a labelled table."
    )
    return [Finding("audit_needed", message, details={"disagreement": disagreement})]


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


def audit_next(cells: CellStatistics, shift: ShiftDraws) -> list[AuditCell]:
    """The cells that deserve the largest shares of the next audits (Neyman's allocation).

    A row is worth labelling when the intents that it may have differ in psi.
    """
    probability, psi = shift.mean_intent_given_cell, np.minimum(mean_psi(shift), 100)
    spread = probability @ psi**2 - (probability @ psi) ** 2
    doubt = 1 - (probability**2).sum(1)
    worth = np.sqrt(np.maximum(spread + 0.1 * doubt, 0)) * (cells.audited == NOT_AUDITED)
    total = worth @ cells.source_count
    if total <= 0:
        return []
    share = worth * cells.source_count / total
    return [
        AuditCell(
            outputs={
                mapper: None if label == NOT_RUN else cells.labels[label]
                for mapper, label in zip(cells.mappers, cells.outputs[cell], strict=True)
            },
            share=float(share[cell]),
            rows=float(cells.source_count[cell]),
            priority=float(worth[cell] * cells.source_count.sum() / total),
        )
        for cell in np.argsort(-share, kind="stable")[:_CELLS_LISTED]
        if share[cell] > 0
    ]
