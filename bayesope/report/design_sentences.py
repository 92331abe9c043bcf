"""What a reader must know of an A/B test, an eval set, a judge, or the other designs."""

from collections.abc import Iterator

from bayesope.designs.design import DesignFacts
from bayesope.results.summary import Review
from bayesope.wording import listing, number

_SOURCES = {"arms": "an A/B test", "eval_set": "an eval set"}
_ASSUMED = {
    "arms": (
        "Rows or users were dealt to the arms at random.",
        "Their sizes alone cannot show it.",
    ),
    "eval_set": (
        "A model earns on live traffic what it earns in the eval set.",
        "Any blank is blank by chance, given the row's intent and segments.",
    ),
    "judges": (
        "The graded rows were picked without a look at their true rewards.",
        "The judge itself may be biased: the grades correct it.",
    ),
    "bucket": ("Rows were sent to explore at random.", "So were their actions chosen."),
    "episodes": (
        "Each step's probabilities allow for all that came before it.",
        "One episode does not change another's reward.",
    ),
    "pages": (
        "A page's reward adds up over its slots.",
        "The log shows only the larger departures from that, which the ranges allow for.",
    ),
    "action_groups": (
        "Items of one group earn alike.",
        "The ranges allow for the differences that the log shows, and no others.",
    ),
    "continuous": (
        "The reward changes smoothly with the action.",
        "A jump or a spike narrower than the bandwidth would not show.",
    ),
}


def source(review: Review) -> str:
    """Such as "2,000 past decisions"."""
    design = review.facts.design or DesignFacts([])
    what = "past decisions" if design.decisions == "rows" else f"past {design.decisions}"
    for kind in _SOURCES.keys() & design.kinds:
        what = f"{design.decisions} of {_SOURCES[kind]}"
    graded = f", {design.graded_rows:,.0f} of them graded" * bool(design.proxies)
    totals = ", whose totals are read as successes out of the count" * design.from_totals
    return f"{review.inputs['log'].rows:,.0f} {what}{graded}{totals}"


def facts(review: Review) -> Iterator[str]:
    if not (design := review.facts.design):
        return
    if design.arms:
        paired = " Most units met several arms, so they are compared in pairs." * design.paired
        yield f"The arms' sizes: {_counts(design.arms)}.{paired}"
    if design.split:
        shares = [f"{name} {share:.1%}" for name, share in design.split.items()]
        yield f"The intended split: {listing(shares)}."
    if design.proxies:
        yield f"The scores {listing(design.proxies)} stand in where there is no grade."
    if design.grades:
        yield f"Rows with a true reward: {_counts(design.grades)}."
    if design.explored_rows:
        yield f"{design.explored_rows:,.0f} rows were sent to explore."
    if design.decisions != "rows":
        by_slot = ", and each slot has its own" * design.rewards_by_slot
        yield f"A value is the total reward of one of the {design.decisions}{by_slot}."
    if "action_groups" in design.kinds:
        yield "Rows are weighed by their action's group."
    if design.bandwidths:
        reach = [f"{number(each)} for {name}" for name, each in design.bandwidths.items()]
        yield f"A logged action counts if it lies this near the choice: {listing(reach)}."


def _counts(rows: dict[str, float]) -> str:
    return listing([f"{name} {count:,.0f}" for name, count in rows.items()])


def assumptions(review: Review) -> list[tuple[str, str]]:
    kinds = review.facts.design.kinds if review.facts.design else ()
    return [_ASSUMED[kind] for kind in kinds if kind in _ASSUMED]
