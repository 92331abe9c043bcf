"""Which logger is running, and whether the target's own decisions bear the log out."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesope.checks.evidence import Evidence
from bayesope.checks.findings import Doubt, NextStep, Stakes, coded
from bayesope.columns.roles import LOGGER
from bayesope.problems import Finding
from bayesope.sampling.arrays import TINY
from bayesope.tables.names import listing
from bayesope.value.levels import chance_if_alike
from bayesope.wording import number

_FALSE_ALARMS = 0.02  # over all candidates
_NEARLY_ALL = 0.9


def unknown_logger(evidence: Evidence) -> Iterator[Finding]:
    groups, aim = evidence.posterior.reduction.breakdown, evidence.posterior.aim
    loggers = groups.levels[LOGGER].names if groups and LOGGER in groups.levels else ()
    if len(loggers) > 1 and aim.running is None and not aim.baseline:
        yield Finding(
            "logger_unknown",
            f"Nothing says which of the loggers {listing(loggers, 5)} is running now, so lifts are "
            "against a blend of them, and give no verdict. Name it with --baseline, or give "
            "--time.",
        )
    shares = groups.closing_shares if groups and not aim.baseline else {}
    if aim.is_inferred and shares.get(str(aim.running), 1) < _NEARLY_ALL:
        yield Finding(
            "logger_unsure",
            f"Lifts are against {aim.running!r}, which made only {shares[str(aim.running)]:.0%} of "
            "the last day's rows. If another logger is the one to beat, name it with --baseline.",
        )


def unlike_loggers(evidence: Evidence) -> Iterator[Finding]:
    """A candidate is worth the same by every logger's rows, if they saw like traffic."""
    posterior, valuer = evidence.posterior, evidence.posterior.valuer
    if valuer is None or not (made := valuer.breakdown.levels.get(LOGGER)):
        return
    own = valuer.by_logger(posterior.valuations[0].fitted)
    noise, names = own.variance(np.eye(own.value.shape[1])), valuer.breakdown.rewards.policies
    for policy, name in enumerate(names, 1):
        seen, era = own.residual[:, policy], np.zeros(len(made.names), int)
        if chance_if_alike(seen, noise[:, policy], era) < _FALSE_ALARMS / len(names):
            apart = np.abs(seen - np.average(seen, weights=1 / noise[:, policy]))
            clear = np.flatnonzero(apart**2 > noise[:, policy])
            gap = float(np.ptp(seen[clear if len(clear) > 1 else slice(None)]))
            message = (
                f"The value of {name!r} differs by {number(gap)} between the loggers' rows, so "
                "they did not see like traffic, and its lift may be biased. Give what set them "
                "apart as --segment or --time, or review the running logger's rows alone."
            )
            yield Finding("loggers_differ", message, name, {"gap": gap})


def logger_doubts(stakes: Stakes) -> Iterator[Doubt]:
    alone = NextStep("log_rows", None, "Review the running logger's rows alone.")
    for name in stakes.policies:
        for found in coded(stakes.warnings, "loggers_differ", name):
            yield Doubt(found.code, "the loggers saw unlike traffic", found.details["gap"], alone)
    if coded(stakes.warnings, "logger_unknown"):
        step = NextStep("log_rows", None, "Name the running logger with --baseline.")
        yield Doubt("logger_unknown", "that is a blend of past loggers", next_step=step)


def disagreeing_tables(evidence: Evidence) -> Iterator[Finding]:
    earned, sums = evidence.posterior.target_rewards, evidence.rewards
    if earned is None or sums is None:
        return
    shown = evidence.posterior.draws.value.mean((0, 1))
    for policy, surprise in earned.surprises.items():
        score = abs(surprise.mean()) / (surprise.std() + TINY)
        if 2 * special.ndtr(-score) < _FALSE_ALARMS / len(earned.surprises):
            name, seen = sums.policies[policy - 1], float(np.mean(earned.lifts[policy]))
            logged, used = seen - surprise.mean(), evidence.posterior.options.model == "auto"
            message = (
                f"The log gives {name!r} a lift of {number(logged, signed=True)} over the running "
                f"policy, and the target's own decisions give {number(seen, signed=True)}. The "
                "review "
                f"{'leans on the target' if used else 'uses the log alone under this model'}. "
                "Find out what changed: the rewards, the logger or the export."
            )
            details = {"log": logged, "target": seen, "left": abs(shown[policy] - shown[0] - seen)}
            yield Finding("tables_disagree", message, name, details)


def disagreement_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("log_rows", None, "Review on today's decisions alone, as the log.")
    for name in stakes.policies:
        for found in coded(stakes.warnings, "tables_disagree", name):
            clause = "the target's own decisions disagree with the log"
            yield Doubt(found.code, clause, found.details["left"], step)
