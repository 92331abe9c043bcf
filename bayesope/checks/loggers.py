"""Which logger is running, and whether the target's own decisions bear the log out."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesope.arrays import TINY
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.columns.roles import LOGGER
from bayesope.names import listing
from bayesope.problems import Finding
from bayesope.summaries.periods import chance_if_alike
from bayesope.value.residuals import level_values
from bayesope.wording import number

_FALSE_ALARMS = 0.02  # over all candidates
_NEARLY_ALL = 0.9
_AS_A_COLUMN = "Give the running policy as a policy_<name> column, and name it with --baseline."


def unknown_logger(evidence: Evidence) -> Iterator[Finding]:
    if (table := evidence.table) is None:
        return
    strata, aim, loggers = table.strata, table.aim, table.strata.loggers
    if not (aim.baseline or strata.made_by(aim.running).any()):
        yield Finding(
            "logger_unlogged",
            f"{aim.running!r} is running now, but the log has no rows of it that can be valued, so "
            f"lifts are against {listing(loggers, 5)}, and give no verdict. Give its probabilities "
            "as a policy_<name> column and name that with --baseline, or wait for its rewards.",
        )
    today = evidence.posterior.reduction.target_strata
    if today and not today.made_by(aim.running).any():
        yield Finding(
            "decisions_unused",
            f"The target's own decisions were not used: {listing(today.loggers, 5)} made them, and "
            f"lifts are against {aim.running!r}. Leave out --baseline to judge against today's.",
        )
    if len(loggers) > 1 and aim.running is None and not aim.baseline:
        yield Finding(
            "logger_unknown",
            f"Nothing says which of the loggers {listing(loggers, 5)} is running now, so lifts are "
            "against a blend of them, and give no verdict. Name it with --baseline, or give "
            "--time.",
        )
    shares = strata.closing_shares if not aim.baseline else {}
    if aim.is_inferred and shares.get(str(aim.running), 1) < _NEARLY_ALL:
        yield Finding(
            "logger_unsure",
            f"Lifts are against {aim.running!r}, which made only {shares[str(aim.running)]:.0%} of "
            "the last day's rows. If another logger is the one to beat, name it with --baseline.",
        )


def unlike_loggers(evidence: Evidence) -> Iterator[Finding]:
    """A lift over a candidate is the same by every logger's rows, if they saw like traffic."""
    table = evidence.table
    if table is None or not table.aim.baseline or len(table.strata.loggers) < 2:
        return
    code, weights = table.strata.levels[LOGGER].code, table.weights.today
    for column, valuation in evidence.posterior.metrics.items():
        sums = valuation.sums
        own = level_values(sums, weights, valuation.guess, code, table.aim.baseline)
        lifts = own.residual - own.residual[:, [own.baseline]]
        for name, seen, noise in zip(sums.policies, lifts.T[1:], own.lift_noise.T[1:], strict=True):
            if chance_if_alike(seen, noise, 0 * code[: len(seen)]) < _FALSE_ALARMS / len(
                sums.policies
            ):
                message = (
                    f"The lift of {name!r}{f' in {column!r}' * bool(column)} differs between the "
                    "loggers' rows, so they did not see like traffic. The review leans on the "
                    "running logger's. Give what set them apart as --segment or --time."
                )
                details = {"gap": float(np.ptp(seen)), "column": column or None}
                yield Finding("loggers_differ", message, name, details)


def logger_doubts(stakes: Stakes) -> Iterator[Doubt]:
    if coded(stakes.warnings, "logger_unlogged"):
        step = NextStep("log_rows", None, _AS_A_COLUMN)
        yield Doubt("logger_unlogged", "that is a logger which no longer runs", next_step=step)
    if coded(stakes.warnings, "logger_unknown"):
        step = NextStep("log_rows", None, "Name the running logger with --baseline.")
        yield Doubt("logger_unknown", "that is a blend of past loggers", next_step=step)


def disagreeing_tables(evidence: Evidence) -> Iterator[Finding]:
    used = evidence.posterior.options.model == "auto"
    for column, valuation in evidence.posterior.metrics.items():
        if (earned := valuation.target) is None:
            continue
        shown = valuation.draws.value.mean((0, 1))
        for policy, surprise in earned.surprises.items():
            score = abs(surprise.mean()) / (surprise.std() + TINY)
            if 2 * special.ndtr(-score) >= _FALSE_ALARMS / len(earned.surprises):
                continue
            name, seen = valuation.sums.policies[policy - 1], float(np.mean(earned.lifts[policy]))
            logged = seen - surprise.mean()
            message = (
                f"The log gives {name!r} a lift of {number(logged, signed=True)}"
                f"{f' in {column!r}' * bool(column)} over the running policy, and the target's own "
                f"decisions give {number(seen, signed=True)}. The review "
                f"{'leans on the target' if used else 'uses the log alone under this model'}. "
                "Find out what changed: the rewards, the logger or the export."
            )
            details = {"log": logged, "target": seen, "left": abs(shown[policy] - shown[0] - seen)}
            yield Finding("tables_disagree", message, name, details | {"column": column or None})


def disagreement_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("log_rows", None, "Review on today's decisions alone, as the log.")
    for name in stakes.policies:
        for found in coded(stakes.warnings, "tables_disagree", name):
            clause = "the target's own decisions disagree with the log"
            yield Doubt(found.code, clause, found.details["left"], step)
