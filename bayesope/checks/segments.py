"""The segments that a candidate harms or the log lacks, and scores that it has never seen."""

from collections.abc import Iterator

from bayesope.cells.strata import Levels
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.problems import Finding
from bayesope.summaries.segments import (
    Segments,
    SegmentValue,
)
from bayesope.wording import listing, percent, span


def poor_segments(evidence: Evidence) -> Iterator[Finding]:
    for name, columns in evidence.segments.items():
        yield from _harmed(name, columns)
    for column, levels in evidence.table.strata.segments.items() if evidence.table else ():
        yield from _unlogged(column, levels)


def _harmed(name: str, columns: Segments) -> Iterator[Finding]:
    """A candidate that loses everywhere has its verdict to say so."""
    for column, levels in columns.items():
        harmed = sorted(
            (level for level, each in levels.items() if each.harmed),
            key=lambda level: -abs(levels[level].lift.estimate),
        )

        if harmed and any(_gains(levels, harmed)):
            told = [f"{each} (a lift of {span(levels[each].lift, True)})" for each in harmed]
            message = (
                f"{name!r} does harm where {column} is {listing(told, 3)}. Consider keeping the "
                "running policy there."
            )
            yield Finding("segment_harmed", message, name, {"column": column, "segments": harmed})


def _gains(levels: dict[str, SegmentValue], harmed: list[str]) -> Iterator[bool]:
    side = levels[harmed[0]].lift.estimate
    return (each.lift.estimate * side < 0 for each in levels.values())


def _unlogged(column: str, levels: Levels) -> Iterator[Finding]:
    lacking = [name for name in levels.in_target if name not in levels.names]
    if lacking:
        share = sum(map(levels.in_target.__getitem__, lacking)) / sum(levels.in_target.values())
        message = (
            f"The log has no rows where {column} is {listing(lacking, 5)}, which is "
            f"{percent(share)} of the target. The values take it to be like the rest. Log some, or "
            "correct the spelling."
        )
        details = {"column": column, "segments": lacking, "share": share}
        yield Finding("segment_unsupported", message, details=details)


def unsupported_scores(evidence: Evidence) -> Iterator[Finding]:
    table = evidence.table
    if not (table and (ours := table.strata.scores) and (target := table.strata.target)):
        return
    assert target.scores is not None
    (mean, square), (today, today_square) = (
        (x.totals.sum(0) / rows.sum(), x.products.sum(0).diagonal() / rows.sum())
        for x, rows in ((ours, table.strata.rows), (target.scores, target.rows))
    )
    far = today_square - 2 * mean * today + mean**2 > 9 * (square - mean**2) + 1e-9 * square
    if names := [name for name, each in zip(ours.names, far, strict=True) if each]:
        message = (
            f"The target's {listing(names, 4)} lies far outside the log's, so the values are "
            "hardly corrected for it, and are wider. See that both tables have it on one scale, "
            "and that it is empty on like rows: an empty score counts as 0."
        )
        yield Finding("score_unsupported", message, details={"columns": names})


def segment_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("log_rows", None, "Log decisions on the segments that the log lacks.")
    for found in coded(stakes.warnings, "segment_unsupported"):
        share = found.details["share"]
        clause = f"the log lacks segments with {percent(share)} of the traffic"
        yield Doubt(found.code, clause, share * stakes.reward_width, step)
