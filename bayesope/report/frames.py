"""Parts of a review as pandas frames. An interval `lift` is `lift`, `lift_lower`, `lift_upper`."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from bayesope.problems import InputError
from bayesope.records import Interval
from bayesope.results.backtest import PolicyTrial
from bayesope.results.summary import FrontierPoint, Review
from bayesope.wording import LOGGING_POLICY

Rows = Iterable[tuple[Any, ...]]  # the index, and then a record or a mapping

# The names of the index, and the rows.
PARTS: dict[str, tuple[list[str], Callable[[Review], Rows]]] = {
    "policies": (["policy"], lambda review: review.policies.items()),
    "shift": (["intent"], lambda review: review.shift.items()),
    "warnings": (["warning"], lambda review: enumerate(review.warnings)),
    "estimates": (
        ["policy"],
        lambda review: ((name, policy.estimates) for name, policy in review.policies.items()),
    ),
    "by_intent": (
        ["policy", "intent"],
        lambda review: (
            (name, *entry)
            for name, policy in review.policies.items()
            for entry in (policy.by_intent or {}).items()
        ),
    ),
    "forecasts": (
        ["mix", "policy"],
        lambda review: (
            (mix, *entry)
            for mix, each in review.forecasts.items()
            for entry in each.policies.items()
        ),
    ),
    "guardrails": (
        ["policy", "column"],
        lambda review: (
            (name, *entry)
            for name, policy in review.policies.items()
            for entry in policy.guardrails.items()
        ),
    ),
    "segments": (
        ["policy", "column", "segment"],
        lambda review: (
            (name, column, *entry)
            for name, policy in review.policies.items()
            for column, levels in policy.by_segment.items()
            for entry in levels.items()
        ),
    ),
    "frontier": (
        ["column", "policy"],
        lambda review: (
            (column, name, _point(point))
            for column, each in review.frontiers.items()
            for name, point in {**each.policies, LOGGING_POLICY: each.logging_policy}.items()
            if point
        ),
    ),
    "periods": (
        ["period", "policy"],
        lambda review: (
            (each.period, name, _columns(worth) | {"rows": each.rows} | _mix(each.mix))
            for each in (review.history.periods if review.history else ())
            for name, worth in each.policies.items()
        ),
    ),
    "backtest": (
        ["period", "policy"],
        lambda review: (
            (each.period, name, _trial(trial))
            for each in (review.backtest.periods if review.backtest else ())
            for name, trial in {LOGGING_POLICY: each.logging_policy, **each.policies}.items()
            if trial
        ),
    ),
}
_KEPT_WHEN_NONE = {"relative_lift": Interval(*[float("nan")] * 3)}


def to_frame(review: Review, part: str) -> pd.DataFrame:
    if part not in PARTS:
        raise InputError(f"to_frame has no part {part!r}. Choose from {', '.join(PARTS)}.")
    index, rows = PARTS[part]
    flat = [dict(zip(index, keys, strict=True)) | _columns(row) for *keys, row in rows(review)]
    empty = [*index, "code", "message", "policy"] if part == "warnings" else index
    return pd.DataFrame(flat, columns=None if flat else empty).set_index(index)


def _mix(shares: dict[str, float]) -> dict[str, float]:
    return {f"share_{intent}": share for intent, share in shares.items()}


def _point(point: FrontierPoint) -> dict[str, Any]:
    return _columns(point) | {"dominated_by": ", ".join(point.dominated_by)}


def _trial(trial: PolicyTrial) -> dict[str, Any]:
    parts = {"": trial, "ignoring_shift_": trial.ignoring_shift, "lift_": trial.lift}
    return {
        prefix + name: value
        for prefix, part in parts.items()
        for name, value in (_columns(part) if part else {}).items()
    }


def _columns(row: Any) -> dict[str, Any]:
    """Its numbers, texts and intervals. Deeper records stay in `Result.policies`."""
    if isinstance(row, dict):
        return {name: float("nan") if value is None else value for name, value in row.items()}
    columns: dict[str, Any] = {}
    for name, value in vars(row).items():
        value = _KEPT_WHEN_NONE.get(name) if value is None else value
        if isinstance(value, Interval):
            columns |= {name: value.estimate, f"{name}_lower": value.lower}
            columns[f"{name}_upper"] = value.upper
        elif isinstance(value, str | int | float) or name == "policy":
            columns[name] = value
    return columns
