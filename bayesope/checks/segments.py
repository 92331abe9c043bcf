"""Values and lifts by segment, and the segments that a candidate harms or the log lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesope.cells.strata import Levels
from bayesope.checks.findings import Doubt, NextStep, Stakes, Worth, coded
from bayesope.checks.propensities import PropensityTest
from bayesope.columns.roles import SEGMENT
from bayesope.fit import Posterior
from bayesope.problems import Finding
from bayesope.records import interval
from bayesope.value.segments import segment_draws
from bayesope.value.table import Table
from bayesope.wording import listing, number, percent


@dataclass(frozen=True, kw_only=True)
class SegmentWorth(Worth):
    share: float  # of today's traffic
    harmed: bool  # the whole of the lift's interval is on the wrong side of 0


Segments = dict[str, dict[str, SegmentWorth]]  # by column and level


def describe_segments(
    posterior: Posterior, propensities: PropensityTest
) -> tuple[dict[str, Segments], list[Finding]]:
    """By candidate."""
    table = posterior.table
    if table is None or not (columns := table.strata.segments):
        return {}, []
    names, failed = table.strata.rewards.policies, propensities.worst and propensities.worst.within
    described = {c: _by_level(posterior, x, failed != SEGMENT + c) for c, x in columns.items()}
    found = {name: {column: each[name] for column, each in described.items()} for name in names}
    findings = [each for name in names for each in _harmed(name, found[name])]
    return found, [*findings, *(each for pair in columns.items() for each in _unlogged(*pair))]


def _by_level(
    posterior: Posterior, levels: Levels, is_sound: bool
) -> dict[str, dict[str, SegmentWorth]]:
    """No harm is claimed where the propensities fail."""
    table, options, described = posterior.table, posterior.options, {}
    assert table is not None
    strata, direction = table.strata, table.aim.direction
    shares = np.bincount(levels.code, strata.rows * table.weights.today[:, table.aim.baseline])
    limits = (-np.inf, np.inf) if strata.per else strata.rewards.reward_range
    drawn = segment_draws(
        table, posterior.draws, levels.code, np.random.default_rng([options.seed, 5])
    )

    def worth(share: float, value: np.ndarray, lifts: np.ndarray) -> SegmentWorth:
        lift = interval(lifts, options.level)
        harmed = is_sound and max(direction * lift.lower, direction * lift.upper) < -1e-12
        return SegmentWorth(
            value=interval(value, options.level), lift=lift, share=share, harmed=harmed
        )

    for name, (values, lifts) in zip(strata.rewards.policies, drawn, strict=True):
        found = map(worth, shares, values.clip(*limits), lifts)
        described[name] = dict(zip(levels.names, found, strict=True))
    return described


def _harmed(name: str, columns: Segments) -> Iterator[Finding]:
    """A candidate that loses everywhere has its verdict to say so."""
    for column, levels in columns.items():
        harmed = sorted(
            (level for level, each in levels.items() if each.harmed),
            key=lambda level: -abs(levels[level].lift.estimate),
        )

        if harmed and any(_gains(levels, harmed)):
            told = [
                f"{each} ({number(levels[each].lift.estimate, signed=True)})" for each in harmed
            ]
            message = (
                f"{name!r} does harm where {column} is {listing(told, 5)}. Consider keeping the "
                "running policy there."
            )
            yield Finding("segment_harmed", message, name, {"column": column, "segments": harmed})


def _gains(levels: dict[str, SegmentWorth], harmed: list[str]) -> Iterator[bool]:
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


def unsupported_scores(table: Table | None) -> Iterator[Finding]:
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
