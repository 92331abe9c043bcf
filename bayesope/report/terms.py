"""What a review's things are called for a reader who did not run it, and the order they come in."""

from bayesope.records import Interval
from bayesope.results.summary import Policy, Review
from bayesope.wording import limits, percent

CURRENT_POLICY = "(current)"  # the logging policy's row in a table or chart
MOST_IN_DETAIL = 3  # candidates with a chart or a long table of their own


def metric(review: Review) -> str:
    """The reward's column, in quotes so that any name reads as a noun."""
    roles = review.columns.get("log", {})
    columns = [name for name, role in roles.items() if role == "reward"]  # several in an eval set
    column = columns[0] if len(columns) == 1 else review.provenance.options.get("reward", "reward")
    name = column if column == "reward" else f'"{column}"'
    return f'{name} per "{review.per}"' if review.per else name


def columns(review: Review) -> frozenset[str]:
    return frozenset(column for roles in review.columns.values() for column in roles)


def measure(review: Review) -> str:
    """What a value is."""
    return metric(review) if review.per else f"mean {metric(review)}"


def against(review: Review) -> str:
    if review.criteria.baseline is not None:
        return review.criteria.baseline
    if not review.has_logging_policy:
        return "the average of all"
    return "the current policy" + (f" ({review.running_logger})" if review.running_logger else "")


def baseline_value(review: Review) -> Interval:
    name = review.criteria.baseline
    baseline = review.logging_policy if name is None else review.policies[name]
    assert baseline is not None
    return baseline.value


def follows_target(review: Review) -> bool:
    by_segment = any(each.by_segment for each in review.policies.values())
    return "target" in review.inputs and (review.has_shift or by_segment)


def traffic(review: Review) -> str:
    """What the values are for."""
    if review.forecast is not None:
        return f"the stated mix {review.forecast}"
    return "today's traffic" if follows_target(review) else "traffic like the log's"


def ranked(review: Review) -> dict[str, Policy]:
    """Best first, also in a result saved before reviews held a ranking."""
    if review.decision:
        return dict(review.candidates)

    def standing(entry: tuple[str, Policy]) -> tuple[bool, float]:
        return entry[1].verdict == "ship", review.criteria.direction * entry[1].lift.estimate

    return dict(sorted(review.candidates.items(), key=standing, reverse=True))


def leading(review: Review) -> list[str]:
    return [*ranked(review)][:MOST_IN_DETAIL]


def leader(review: Review) -> str | None:
    """The best candidate that could still ship, or else the best."""
    order = {x: y for x, y in ranked(review).items() if x != review.criteria.baseline}
    running = [name for name, policy in order.items() if policy.verdict != "do_not_ship"]
    return next(iter(running or order), None)


def lift(review: Review, policy: Policy) -> tuple[str, str, str]:
    """In the margin's unit. Without one, in the reward's."""
    in_percent = review.criteria.relative_min_lift is not None
    return change(policy.lift, policy.relative_lift if in_percent else None)


def size(review: Review, policy: Policy) -> tuple[str, str, str]:
    """In the margin's unit. Without one, in percent."""
    has_margin = review.criteria.min_lift
    return lift(review, policy) if has_margin else change(policy.lift, policy.relative_lift)


def change(lift: Interval, relative: Interval | None) -> tuple[str, str, str]:
    """Estimate, lower and upper: in percent if there is one, or else in the column's units."""
    if relative is None:
        return limits(lift, signed=True)
    estimate, lower, upper = (percent(each, signed=True) for each in vars(relative).values())
    return estimate, lower, upper
