"""Values and lifts by segment, and the segments that a candidate harms or the log lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesope.cells.breakdown import Levels
from bayesope.checks.findings import Doubt, NextStep, Stakes, Worth, coded
from bayesope.fit import Posterior
from bayesope.problems import Finding
from bayesope.records import Interval, interval
from bayesope.sampling.arrays import TINY
from bayesope.value.segments import partly_pooled
from bayesope.wording import listing, number, percent

_UNKNOWN = Interval(np.nan, np.nan, np.nan)


@dataclass(frozen=True, kw_only=True)
class SegmentWorth(Worth):
    share: float  # of today's traffic
    harmed: bool  # the whole of the lift's interval is on the wrong side of 0


Segments = dict[str, dict[str, SegmentWorth]]  # by column and level


def describe_segments(posterior: Posterior) -> tuple[dict[str, Segments], list[Finding]]:
    """By candidate."""
    valuer = posterior.valuer
    if valuer is None or not valuer.breakdown.segments:
        return {}, []
    columns, names = valuer.breakdown.segments, valuer.breakdown.rewards.policies
    described = {column: _by_level(posterior, levels) for column, levels in columns.items()}
    found = {name: {column: each[name] for column, each in described.items()} for name in names}
    findings = [each for name in names for each in _harmed(name, found[name])]
    return found, [*findings, *(each for pair in columns.items() for each in _unlogged(*pair))]


def _by_level(posterior: Posterior, levels: Levels) -> dict[str, dict[str, SegmentWorth]]:
    """Each segment's own noise, and the whole's doubt about all else: the shift, and drift."""
    valuer, aim, level = posterior.valuer, posterior.aim, posterior.options.level
    assert valuer is not None
    own, whole = (
        valuer.weighing.by_level(code, valuer.factor) for code in (levels.code, 0 * levels.code)
    )
    overall, known = np.concatenate(posterior.draws.value), np.isfinite(own.value[:, 0])
    rng, plain = np.random.default_rng([posterior.options.seed, 5]), np.eye(overall.shape[1])

    def intervals(contrast: np.ndarray, limits: tuple[float, float]) -> list[Interval]:
        draws, noise = overall @ contrast, own.variance(contrast[None])[known, 0]
        beyond_noise = np.sqrt(
            max(1 - whole.variance(contrast[None]).item() / (draws.var() + TINY), 0)
        )
        correction = draws.mean() - whole.value[0] @ contrast
        common = correction + beyond_noise * (draws - draws.mean())
        pooled = partly_pooled(own.value[known] @ contrast, noise, len(draws), rng)
        # What moved the whole, such as drift, may have moved some segments and not others.
        pooled += correction * np.sqrt(1 - own.share[known]) * rng.standard_normal(pooled.shape)
        found = iter(np.clip(pooled + common[:, None], *limits).T)
        return [interval(next(found), level) if each else _UNKNOWN for each in known]

    free, described = (-np.inf, np.inf), {}
    limits = free if valuer.breakdown.per else valuer.breakdown.rewards.reward_range
    for policy, name in enumerate(valuer.breakdown.rewards.policies, 1):
        lifts = intervals(plain[policy] - plain[aim.baseline], free)
        rows = zip(levels.names, intervals(plain[policy], limits), lifts, own.share, strict=True)
        described[name] = {
            segment: SegmentWorth(
                value=value,
                lift=lift,
                share=share,
                harmed=max(aim.direction * lift.lower, aim.direction * lift.upper) < -1e-12,
            )
            for segment, value, lift, share in rows
        }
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
            f"{percent(share)} of the target. The values leave that traffic out. Log some, or "
            "correct the spelling."
        )
        details = {"column": column, "segments": lacking, "share": share}
        yield Finding("segment_unsupported", message, details=details)


def segment_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("log_rows", None, "Log decisions on the segments that the log lacks.")
    for found in coded(stakes.warnings, "segment_unsupported"):
        share = found.details["share"]
        clause = f"the log lacks segments with {percent(share)} of the traffic"
        yield Doubt(found.code, clause, share * stakes.reward_width, step)
