"""Why a value differs between the log and the target."""

from dataclasses import replace

import numpy as np

from bayesope.checks.findings import Worth
from bayesope.records import interval
from bayesope.review.named_draws import NamedDraws, lift_over
from bayesope.review.summary import IntentWorth


def explain_change(
    draws: NamedDraws, level: float, against: str | None, name: str
) -> tuple[Worth, dict[str, IntentWorth]]:
    """A candidate on the log's own mix, and each intent's part in the change to the target's.

    An intent's part is the posterior mean of (target share - source share) x (its value - the
    value on the log), plus source share x the drift in its own value. So the parts add up to the
    mean change. The same holds for the lift. In a ratio, shares are those of the denominator.
    """
    pair = [draws.index(name), draws.index(against)]
    earlier = draws if draws.log_value is None else replace(draws, intent_value=draws.log_value)
    on_log, value = earlier.value_on(draws.source_share)[..., pair], draws.intent_value[:, :, pair]
    per = 1.0 if draws.intent_per is None else draws.intent_per[:, :, pair]
    weights = (share[:, :, None] * per for share in (draws.source_share, draws.target_share))
    source, target = (each / each.sum(-1, keepdims=True) for each in weights)
    drifted = source * (value - earlier.intent_value[:, :, pair])
    own, baseline = np.mean((target - source) * (value - on_log[..., None]) + drifted, axis=(0, 1))
    by_intent = {
        intent: IntentWorth(
            value=interval(value[:, :, 0, column], level),
            lift=interval(value[:, :, 0, column] - value[:, :, 1, column], level),
            value_change=float(own[column]),
            lift_change=float(own[column] - baseline[column]),
        )
        for column, intent in enumerate(draws.intents)
    }
    lift = lift_over(on_log, 1)[..., 0]
    return Worth(value=interval(on_log[..., 0], level), lift=interval(lift, level)), by_intent
