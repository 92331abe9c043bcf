"""What the report's what-if needs: named mixes with the review's own figures, and some draws."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesope.records import Interval, interval
from bayesope.report import terms
from bayesope.results.draws import NamedDraws, lift_over
from bayesope.results.summary import MixReview, Review, Shares
from bayesope.wording import MISSING, chance, span

NUMBERS = 225_000  # embedded, at two bytes each
FEWEST_DRAWS, MOST_DRAWS = 100, 2_000


@dataclass(frozen=True)
class WhatIf:
    policies: list[str]  # the baseline is last
    intents: list[str]  # the largest first
    data: dict[str, Any]  # for sliders.js; the first of its `mixes` is the review's


def what_if(review: Review, draws: NamedDraws, most: int) -> WhatIf | None:
    """For the `most` leading candidates."""
    if not (review.policies and len(review.shift) > 1):
        return None
    baseline = review.criteria.baseline
    names = [*[name for name in terms.ranked(review) if name != baseline][:most], baseline]
    intents = sorted(review.shift, key=lambda intent: -review.shift[intent].target_share.estimate)
    own = _stated(terms.traffic(review).capitalize(), review, names, intents)
    if review.forecast is not None:
        own["name"] = review.forecast
    mixes = [own, _logged(review, draws, names, intents)] + [
        _stated(name, stated, names, intents)
        for name, stated in review.forecasts.items()
        if name != review.forecast
    ]
    policies, columns = [*map(draws.index, names)], [*map(draws.intents.index, intents)]
    arrays = [each for each in (draws.intent_value, draws.intent_per) if each is not None]
    count = np.clip(NUMBERS // (len(arrays) * len(names) * len(intents)), FEWEST_DRAWS, MOST_DRAWS)
    value, *per = (_packed(each[:, :, policies][..., columns], int(count)) for each in arrays)
    limits = None if per else review.reward_range
    data = {
        "mixes": mixes,
        "value": value,
        "per": per[0] if per else None,
        "range": limits and [limits.low, limits.high],
        "direction": review.criteria.direction,
        "level": review.level,
        "widening": review.decision.of_intervals if review.decision else 1,
    }
    running = terms.CURRENT_POLICY if review.has_logging_policy else "(average)"
    return WhatIf([running if x is None else x for x in names], intents, data)


def _stated(
    label: str, found: Review | MixReview, names: Sequence[str | None], intents: Sequence[str]
) -> dict[str, Any]:
    def value(name: str | None) -> Interval:
        policy = found.logging_policy if name is None else found.policies[name]
        assert policy is not None
        return policy.value

    rivals = [found.policies[str(name)] for name in names[:-1]]
    lifts = [(each.lift, each.prob_better) for each in rivals]
    return _mix(label, found.shift, "target_share", intents, [*map(value, names)], lifts)


def _logged(
    review: Review, draws: NamedDraws, names: Sequence[str | None], intents: Sequence[str]
) -> dict[str, Any]:
    """The figures of each candidate's `on_log`, with the baseline's value and the chances."""
    earlier = draws if draws.log_value is None else replace(draws, intent_value=draws.log_value)
    value = earlier.value_on(draws.source_share)[..., [*map(draws.index, names)]]
    lift = lift_over(value, len(names) - 1)
    better = (1 + np.sign(review.criteria.direction * lift).mean((0, 1))) / 2
    values = [interval(value[..., at], review.level) for at in range(len(names))]
    lifts = [(interval(lift[..., at], review.level), better[at]) for at in range(len(names) - 1)]
    return _mix("The log's traffic", review.shift, "source_share", intents, values, lifts)


def _mix(
    label: str,
    shift: Mapping[str, Shares],
    side: str,
    intents: Sequence[str],
    values: Sequence[Interval],
    lifts: Sequence[tuple[Interval, float]],
) -> dict[str, Any]:
    changes = [[span(lift, signed=True), chance(better)] for lift, better in lifts]
    rows = zip(values, [*changes, [MISSING, MISSING]], strict=True)
    return {
        "name": label,
        "shares": [round(getattr(shift[intent], side).estimate, 7) for intent in intents],
        "rows": [[span(value), *change] for value, change in rows],
    }


def _packed(array: np.ndarray, count: int) -> dict[str, Any]:
    """Evenly spaced draws of (chain, draw, policy, intent), as 16-bit steps between the extremes.

    They are moved to the mean of all the draws, so that thinning does not move an estimate.
    """
    every = np.concatenate(array)
    kept = every[np.linspace(0, len(every) - 1, min(count, len(every))).astype(int)].astype(float)
    kept += every.mean(0, dtype=float) - kept.mean(0)
    low, step = kept.min(axis=0), np.ptp(kept, axis=0) / 65_535
    steps = np.round((kept - low) / np.where(step > 0, step, 1)).astype("<u2")
    return {
        "draws": len(kept),
        "low": low.tolist(),
        "step": step.tolist(),
        "steps": base64.b64encode(steps.transpose(1, 2, 0).tobytes()).decode(),
    }
