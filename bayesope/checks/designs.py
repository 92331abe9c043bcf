"""What can be wrong with an A/B test, an eval set, a judge, or the other designs."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.designs.design import DesignFacts
from bayesope.problems import Finding
from bayesope.wording import listing, percent

_BY_CHANCE = 0.001
_FEWEST_GRADES, _ENOUGH_GRADES = 5, 30
# By code: the clause, and the remedy's kind and words. Some are found as the rows are read.
_DOUBTS = {
    "baseline_unnamed": (
        "no baseline is named",
        "exploration",
        "Name the baseline with --baseline.",
    ),
    "split_mismatch": (
        "the arms' sizes do not fit the intended split",
        "exploration",
        "More rows will not help: find what drops or adds rows in one arm.",
    ),
    "split_changed": ("the split changed over time", "exploration", "Review again with --time."),
    "ungraded": ("it rests on too few true rewards", "grades", "Grade rows of every policy."),
    "episodes_long": (
        "the episodes are too long for the log",
        "exploration",
        "Log episodes under a policy closer to the candidate.",
    ),
    "slots_dependent": (
        "the slots were not drawn independently",
        "exploration",
        "Log a reward for each slot, or draw the slots independently.",
    ),
    "choice_unlogged": (
        "it chooses outside the logged range",
        "exploration",
        "Log a wider range of actions, or keep the choice inside it.",
    ),
    "rows_interact": (
        "one row's action bears on other rows",
        "exploration",
        "Review again with --episode and --step, or with --slate.",
    ),
}
DESIGN_CODES = frozenset(_DOUBTS)


def poor_design(evidence: Evidence) -> Iterator[Finding]:
    design, table = evidence.posterior.reduction.facts.design, evidence.table
    if not (design and table):
        return
    policies = table.strata.rewards.policies
    if not (design.has_logging_policy or table.aim.baseline):
        message = (
            "No baseline is named, so the lifts are over the average of all, and give no verdict. "
            f"Name one of {listing(policies)} with --baseline."
        )
        yield Finding("baseline_unnamed", message)
    yield from _split_mismatch(design)
    for name in policies:
        if (grades := design.grades.get(name, math.inf)) < _FEWEST_GRADES:
            source = "The judge alone" if design.proxies else "So little"
            message = (
                f"{name!r} has {grades:.0f} rows with a true reward to compare. {source} gives no "
                f"verdict: grade {_ENOUGH_GRADES} or more, which `bayesope audit --grades` picks."
            )
            yield Finding("ungraded", message, name, {"grades": grades})


def _split_mismatch(design: DesignFacts) -> Iterator[Finding]:
    """Pearson's test of the sample ratio (Fabijan and others, 2019)."""
    if not design.split:
        return
    seen = np.array([design.arms[name] for name in design.split])
    expected = seen.sum() * np.array([*design.split.values()])
    p_value = float(special.chdtrc(len(seen) - 1, ((seen - expected) ** 2 / expected).sum()))
    if p_value < _BY_CHANCE:
        shares = dict(zip(design.split, (seen / seen.sum()).tolist(), strict=True))
        told = ", ".join(
            f"{x} {y:.1%} (intended {percent(design.split[x])})" for x, y in shares.items()
        )
        message = (
            f"Sample-ratio mismatch: {told}. Something drops or adds rows in one arm, which may "
            "bias the lift. Find it; or, if the split was changed on purpose, give --time and "
            "leave out --split."
        )
        yield Finding("split_mismatch", message, details={"shares": shares, "p_value": p_value})


def design_doubts(stakes: Stakes) -> Iterator[Doubt]:
    for code, (clause, remedy, advice) in _DOUBTS.items():
        for found in [x for name in stakes.policies for x in coded(stakes.warnings, code, name)][
            :1
        ]:
            swing = (
                found.details["share"] * stakes.reward_width
                if code == "episodes_long"
                else math.inf
            )
            rows = _ENOUGH_GRADES if remedy == "grades" else None
            yield Doubt(code, clause, swing, NextStep(remedy, rows, advice))
