"""Each policy's reward against a guardrail's column: what its chart shows, and says."""

from dataclasses import dataclass

from bayesope.report import terms
from bayesope.results.summary import FrontierPoint, Review
from bayesope.wording import level_text, listing, number


@dataclass(frozen=True)
class FrontierChart:
    column: str
    measure: str
    points: dict[str, FrontierPoint]  # by label, in the order of the column
    limit: float
    caption: str

    @property
    def title(self) -> str:
        return f'The frontier: {self.measure} against "{self.column}"'


def points(review: Review, column: str) -> dict[str, FrontierPoint]:
    found = review.frontiers[column]
    running = {terms.CURRENT_POLICY: found.logging_policy} if found.logging_policy else {}
    return dict(sorted((found.policies | running).items(), key=lambda x: x[1].guardrail.estimate))


def chart(review: Review, column: str) -> FrontierChart:
    found = review.frontiers[column]
    caption = (
        f"With {level_text(review.level)} ranges. The dashed line is the limit, "
        f"{'at most' if found.at_most else 'at least'} {number(found.limit)}."
    )
    return FrontierChart(
        column, terms.measure(review), points(review, column), found.limit, caption
    )


def dominating(point: FrontierPoint) -> list[str]:
    return [*point.dominated_by, *["the current policy"] * point.dominated_by_logging]


def dominated(review: Review, column: str) -> str:
    told = []
    for label, point in points(review, column).items():
        if rivals := dominating(point):
            name = "the current policy" if label == terms.CURRENT_POLICY else label
            names = " and ".join(rivals) if len(rivals) < 3 else listing(rivals, 2)
            told.append(f"{name} is dominated by {names}")
    both = f'both {terms.metric(review)} and "{column}"'
    if not told:
        return f"No policy is dominated: none clearly beats another on {both}."
    return f"Beaten on {both}: {'; '.join(told)}."
