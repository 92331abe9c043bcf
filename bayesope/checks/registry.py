"""Every check of a posterior, in the order of its warnings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from bayesope.checks import (
    audits,
    designs,
    drift,
    history,
    loggers,
    propensities,
    segments,
    support,
    unused_options,
)
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.drift import drifted_rewards
from bayesope.checks.evidence import Evidence
from bayesope.checks.mappers import faulty_mapper_doubts
from bayesope.problems import Finding
from bayesope.sampling.convergence import MAX_R_HAT, MIN_ESS


@dataclass(frozen=True)
class Check:
    """`find` runs once. `doubts` runs for every candidate and mix, also from a saved result."""

    find: Callable[[Evidence], Iterable[Finding]]
    doubts: Callable[[Stakes], Iterable[Doubt]] = lambda stakes: ()  # holds back no verdict
    precedence: int = 9  # of the doubts that hold a verdict back, the lowest gives the advice


def not_converged(evidence: Evidence) -> Iterator[Finding]:
    if not (seen := evidence.posterior.convergence).ok:
        yield Finding(
            "not_converged",
            f"The sampler did not converge: R-hat {seen.r_hat:.3f} (at most {MAX_R_HAT}), "
            f"effective draws {min(seen.ess_bulk, seen.ess_tail):.0f} (at least {MIN_ESS}), "
            f"{seen.divergences} divergences (none allowed). Do not trust the intervals. "
            "Sample longer, merge intents that the mappers cannot tell apart, or add labels.",
        )


def sampler_doubts(stakes: Stakes) -> Iterator[Doubt]:
    if coded(stakes.warnings, "not_converged"):
        advice = "Sample longer, with a larger --num-warmup and --num-samples."
        step = NextStep("sampling", None, advice)
        yield Doubt("not_converged", "the sampler did not converge", next_step=step)


CHECKS = [
    Check(not_converged, sampler_doubts, precedence=0),
    Check(audits.audit_needed, audits.weak_mapper_doubts),
    Check(drift.unsupported_traffic, drift.traffic_doubts, precedence=2),
    Check(drift.strange_traffic, drift.strange_doubts, precedence=2),
    Check(support.unsupported_intents, support.intent_doubts, precedence=1),
    Check(lambda evidence: evidence.mappers.findings, faulty_mapper_doubts),
    Check(designs.poor_design, designs.design_doubts, precedence=1),
    Check(support.few_rewards),
    Check(support.heavy_metrics),
    Check(support.poor_weights, support.weight_doubts),
    Check(
        lambda evidence: propensities.wrong_propensities(evidence.propensities),
        propensities.propensity_doubts,
        precedence=1,
    ),
    Check(loggers.unknown_logger, loggers.logger_doubts, precedence=1),
    Check(loggers.unlike_loggers),
    Check(drifted_rewards),
    Check(loggers.disagreeing_tables, loggers.disagreement_doubts),
    Check(history.poor_history, history.collapse_doubts, precedence=1),
    Check(segments.poor_segments, segments.segment_doubts),
    Check(segments.unsupported_scores),
    Check(unused_options.model_options, unused_options.unnamed_guardrail_doubts),
]


def find_all(evidence: Evidence) -> list[Finding]:
    return [finding for check in CHECKS for finding in check.find(evidence)]


def doubts_of(stakes: Stakes) -> list[Doubt]:
    ranked = sorted(CHECKS, key=lambda check: check.precedence)
    return [doubt for check in ranked for doubt in check.doubts(stakes)]
