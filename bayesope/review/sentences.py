"""The sentences about a review that the terminal and the report share."""

from collections.abc import Iterator

from bayesope.review.doubts import warnings_coded
from bayesope.review.verdict import Criteria, Summary, candidates
from bayesope.review.wording import (
    VERDICT_WORDS,
    baseline_name,
    chance,
    level_text,
    listing,
    number,
    percent,
    span,
)

# By the lower limit of the scale. Pure shifts of real mappers seldom reach the second.
_DRIFT_SIZES = ((0.05, "strong"), (0.02, "clear"), (0.0, "little or no"))
_NOTABLE_SILENCE = 0.01


def headline(summary: Summary) -> str:
    if not summary["policies"]:
        return "How the mix of intents has moved"
    openings = {"ship": "Ship", "do_not_ship": "Do not ship", "cannot_tell": "Cannot tell for"}
    names = {
        opening: [
            name for name, found in candidates(summary).items() if found["verdict"] == verdict
        ]
        for verdict, opening in openings.items()
    }
    return " ".join(f"{opening} {listing(found, 3)}." for opening, found in names.items() if found)


def scope(summary: Summary) -> str:
    """What was judged, on what traffic and against what."""
    traffic = "the log's own traffic"
    if summary["forecast"] is not None:
        traffic = f"the stated mix {summary['forecast']}"
    elif summary["has_shift"]:
        traffic = f"the target's traffic ({_rows(summary, 'target')} rows)"
    intervals = f"Intervals hold {level_text(summary['level'])} of the posterior."
    if not summary["policies"]:
        return f"The shift from {_rows(summary, 'log')} source rows to {traffic}. {intervals}"
    criteria = Criteria.of(summary)
    return (
        f"Judged from {_rows(summary, 'log')} logged decisions, on {traffic}, against "
        f"{baseline_name(criteria.baseline)}. {'Lower is better. ' * criteria.lower_is_better}"
        f"{intervals}"
    )


def _rows(summary: Summary, table: str) -> str:
    return f"{summary['inputs'].get(table, {}).get('rows', summary['rows'][table]):,.0f}"


def explanation(summary: Summary, review: Summary) -> list[str]:
    """The reason for a verdict, then whatever a reader must know before acting on it."""
    said = [review["reason"], *_reversal(summary, review)]
    if warnings_coded(summary, "reward_drifted"):
        drifted = review["with_drift"]
        said.append(
            f"With the drift in rewards allowed for: {VERDICT_WORDS[drifted['verdict']].lower()}, "
            f"on a lift of {span(drifted['lift'], signed=True)}."
        )
    if review["next_step"]:
        said.append(review["next_step"]["message"])
    return said


def _reversal(summary: Summary, review: Summary) -> list[str]:
    """Say so when the log alone would have given the opposite answer."""
    if "on_log" not in review:
        return []
    on_log, now = review["on_log"]["lift"], review["lift"]["estimate"]
    if on_log["lower"] <= 0 <= on_log["upper"] or on_log["estimate"] * now >= 0:
        return []
    parts = {intent: entry["lift_change"] for intent, entry in review["by_intent"].items()}
    cause = max(parts, key=lambda intent: parts[intent] * now)
    won = Criteria.of(summary).direction * on_log["estimate"] > 0
    unsure = review["lift"]["lower"] <= 0 <= review["lift"]["upper"]
    return [
        f"It {'wins' if won else 'loses'} on the log's mix, by {span(on_log, signed=True)}. "
        f"The shift {'may turn' if unsure else 'turns'} that round, most of all through {cause}."
    ]


def drift(summary: Summary) -> str:
    """What moved besides the mix, how far, and how much of each lift's doubt that makes."""
    found = summary.get("drift")
    if not found:
        return ""
    scale = found["scale"]
    size = next(words for least, words in _DRIFT_SIZES if scale["lower"] >= least)
    rows = float(f"{scale['estimate'] ** -2:.2g}")
    said = [
        f"Beyond the new mix of intents, the traffic shows {size} drift: scale {span(scale)}. A "
        f"random sample of {rows:,.0f} rows differs as much from its source.",
        *_kinds_of_drift(found),
    ]
    variances = {
        name: review["sensitivity"]["lift_variance"]
        for name, review in candidates(summary).items()
        if review["sensitivity"]
    }
    parts = [
        f"{variance['drift'] / sum(variance.values()):.0%} for {name}"
        for name, variance in variances.items()
        if any(variance.values())
    ]
    if parts:
        said.append(f"Allowing for drift makes this much of the lift's doubt: {listing(parts, 3)}.")
    return " ".join(said)


def _kinds_of_drift(found: Summary) -> Iterator[str]:
    if (hardness := found["hardness"]) and hardness["lower"] * hardness["upper"] > 0:
        yield f"The mappers disagree {'more' if hardness['lower'] > 0 else 'less'} than they did."
    if (silent := found["silent"]) and max(silent.values()) >= _NOTABLE_SILENCE:
        yield (
            f"Every mapper abstains on {percent(silent['log'])} of the log and "
            f"{percent(silent['target'])} of the target; those rows are traffic of their own."
        )
    if fallback := found["fallback"]:
        yield (
            f"The mappers may be falling back on {fallback['label']} for "
            f"{percent(fallback['share']['estimate'])} of the target "
            f"(chance {chance(fallback['probability'])})."
        )
    if "target_rewards" in found["from"]:
        yield "The running policy's rewards in the target have corrected the values."


def wants_audit(summary: Summary) -> bool:
    steps = [review["next_step"] or {} for review in summary["policies"].values()]
    advised = any(step.get("remedy") == "audit" for step in steps)
    return advised or bool(warnings_coded(summary, "audit_needed"))


def sampling(summary: Summary) -> str:
    sampler = summary["sampler"]
    r_hat = "-" if sampler["r_hat"] is None else f"{sampler['r_hat']:.3f}"
    model = f"Model of the mappers: {summary['model']}. " if summary["mappers"] else ""
    return (
        f"{model}Worst R-hat {r_hat}, bulk ESS {number(sampler['ess_bulk'])}, "
        f"tail ESS {number(sampler['ess_tail'])}, {sampler['divergences']} divergences."
    )
