"""Target traffic that the log cannot value, and rewards that have moved since the log."""

from collections.abc import Iterator

from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.problems import Finding
from bayesope.statistics import NO_INTENT, NOT_AUDITED
from bayesope.summaries.drift import (
    NOTABLE_SHARE,
    compare_rewards,
    notable,
)
from bayesope.wording import listing, percent

_FEW_ROWS = 5
_FOR_STRANGE = (
    f"Label rows of the target, which `bayesope audit` picks, with {NO_INTENT!r} where no intent "
    "fits. If there is a new intent, log decisions on it, and give them as the target."
)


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
        if share > NOTABLE_SHARE
    ]


def traffic_doubts(stakes: Stakes) -> Iterator[Doubt]:
    step = NextStep("mappers", None, "Label the target again with mappers that answer.")
    for found in coded(stakes.warnings, "traffic_unsupported"):
        share = found.details["share"]
        clause = f"the mappers did not read about {percent(share)} of the target"
        yield Doubt(found.code, clause, share * stakes.reward_width, step)


def strange_traffic(evidence: Evidence) -> Iterator[Finding]:
    cells, drift = evidence.cells, evidence.shift.drift
    none = 0.0 if cells.strange_count is None else cells.strange_count[1].sum()
    labelled = none + cells.target_count @ (cells.audited != NOT_AUDITED)
    seen = f"{none / (labelled or 1):.0%} of the target's labelled rows are {NO_INTENT!r}"
    if drift is None and none:  # the other models know nothing of such rows
        message = f"{seen}, which this model's intervals leave out. Use --model auto."
        yield Finding("traffic_strange", message, details={"share": none / labelled})
    if drift is None or (strange := notable(drift.strange)) is None:
        return
    if not none:
        expected, agreed = strange.agreement
        seen = (
            f"The mappers agree on {agreed:.0%} of the target, where known intents would give "
            f"{expected:.0%}"
        )
    message = (
        f"{seen}. So at least {strange.least:.0%} of it is strange: a new intent, or new requests "
        f"that they misread, most often as {listing(list(map(repr, strange.labels)), 3)}. The log "
        f"does not say what any action earns there, and the intervals allow for that. "
        f"{_FOR_STRANGE}"
    )
    today = evidence.posterior.reduction.target_strata  # its decisions value their candidates
    measured = list(today.rewards.policies) if today else []
    details = {"share": strange.least, "labels": list(strange.labels), "measured": measured}
    yield Finding("traffic_strange", message, details=details)


def strange_doubts(stakes: Stakes) -> Iterator[Doubt]:
    for found in coded(stakes.warnings, "traffic_strange"):
        if set(stakes.policies) <= set(found.details.get("measured", ())):
            continue
        share = found.details["share"]
        clause = f"at least {percent(share)} of the target is unlike any known intent"
        step = NextStep("audit", None, _FOR_STRANGE)
        yield Doubt(found.code, clause, share * stakes.reward_width, step)


def drifted_rewards(evidence: Evidence) -> Iterator[Finding]:
    for column, valuation in evidence.posterior.metrics.items():
        earned = valuation.target
        if earned and (drift := compare_rewards(earned, evidence.cells.intents)).drifted:
            moved = [name for name, change in drift.intents.items() if change.drifted]
            where = f" It moved within {', '.join(map(repr, moved))}." if moved else ""
            earns = f"has a {column} of" if column else "earns"
            remedy = "use" if column else "read the verdict that allows for the drift, or use"
            yield Finding(
                "reward_drifted",
                f"The running policy {earns} {drift.observed:.4g} in the target, where the log "
                f"predicts {drift.predicted:.4g} for this mix of intents.{where} Only that "
                f"policy's change is seen: {remedy} a more recent log.",
                details={"intents": moved} | ({"column": column} if column else {}),
            )
