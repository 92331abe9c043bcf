"""Why a value differs between log and target, and what would settle an open verdict."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from bayesope.checks.findings import Doubt, NextStep
from bayesope.checks.support import EXPLORE
from bayesope.records import Interval, interval
from bayesope.review.named_draws import NamedDraws, lift_over
from bayesope.review.summary import Grounds, IntentWorth, Judgement, Worth
from bayesope.wording import roughly

NARROWEST = 0.1  # of a lift's interval; if it takes a narrower one, no number of rows is promised
_SOURCES = {
    "log_rows": ("noise in the log", "more log rows"),
    "target_rows": ("the target's mix", "more target rows"),
    "audit": ("errors that the mappers may share", "audited rows"),
}
_AGAINST_DRIFT = (
    "The doubt comes most from drift inside the intents, which more rows of the same tables will "
    "not remove. Log decisions on today's traffic; or label target rows, or add their rewards."
)


def explain_change(
    draws: NamedDraws, level: float, against: str | None, name: str
) -> tuple[Worth, dict[str, IntentWorth]]:
    """A candidate on the log's own mix, and each intent's part in the change to the target's.

    An intent's part is the posterior mean of (target share - source share) x (its value - the
    value on the log), plus source share x the drift in its own value. So the parts add up to the
    mean change. The same holds for the lift.
    """
    index, baseline = draws.index(name), draws.index(against)
    earlier = draws if draws.log_value is None else replace(draws, intent_value=draws.log_value)
    on_log = earlier.value_on(draws.source_share)
    drifted = (draws.intent_value - earlier.intent_value) * draws.source_share[:, :, None]
    drifted = drifted.mean(axis=(0, 1))
    lift_on_log = lift_over(on_log, baseline)[..., index]
    value = draws.intent_value[:, :, index]
    lift = value - draws.intent_value[:, :, baseline]
    moved = draws.target_share - draws.source_share
    value_part = (moved * (value - on_log[..., index, None])).mean(axis=(0, 1)) + drifted[index]
    lift_part = (moved * (lift - lift_on_log[..., None])).mean(axis=(0, 1))
    lift_part += drifted[index] - drifted[baseline]
    by_intent = {
        intent: IntentWorth(
            value=interval(value[..., column], level),
            lift=interval(lift[..., column], level),
            value_change=float(value_part[column]),
            lift_change=float(lift_part[column]),
        )
        for column, intent in enumerate(draws.intents)
    }
    before = Worth(value=interval(on_log[..., index], level), lift=interval(lift_on_log, level))
    return before, by_intent


def next_step(
    grounds: Grounds, draws: NamedDraws, name: str, judged: Judgement, doubts: Sequence[Doubt]
) -> NextStep | None:
    """On `cannot_tell`: the remedy that would help most, roughly how many rows, and a sentence."""
    lift, blocking = judged.lift, judged.held_back_by
    if judged.verdict != "cannot_tell" or lift.lower == lift.upper:
        return None
    steps = [doubt.next_step for code in blocking for doubt in doubts if doubt.code == code]
    warned = {found.code for found in grounds.warnings if found.policy == name}
    if not blocking and "weights_off" in warned:
        return EXPLORE
    if step := next(filter(None, steps), None):
        return step
    variance = _variance_by_remedy(grounds, draws, name)
    remedy = "audit" if "audit_needed" in blocking else max(variance, key=variance.__getitem__)
    if remedy == "drift":
        return NextStep("log_rows", None, _AGAINST_DRIFT)
    part = variance[remedy] / sum(variance.values())
    needed = 0.0 if blocking else _width_needed(lift, grounds)
    settles = needed >= NARROWEST and needed**2 > 1 - part
    kept = (needed**2 - (1 - part)) / part if settles else 0.25  # of this remedy's variance
    rows = roughly(_present_worth(grounds, draws, name, remedy, variance[remedy]) * (1 / kept - 1))
    source, kind = _SOURCES[remedy]
    message = f"The doubt comes most from {source}: about {rows:,} {kind} would "
    if blocking:
        message = f"Audit about {rows:,} random log rows, and give their true `intent`."
    elif settles:
        message += "probably settle it, if the lift is as estimated."
    else:
        narrowed = 1 - (1 - part + part * kept) ** 0.5
        message += f"narrow the interval by {narrowed:.0%}, though that alone may not settle it."
    return NextStep(remedy, rows, message)


def _width_needed(lift: Interval, grounds: Grounds) -> float:
    """The share of its width at which the interval would clear the margin four times in five."""
    distance = grounds.criteria.direction * grounds.criteria.min_lift - lift.estimate
    reach = (lift.upper if distance > 0 else lift.lower) - lift.estimate
    z, power = (NormalDist().inv_cdf(chance) for chance in ((1 + grounds.level) / 2, 0.8))
    return distance / reach * z / (z + power) if reach else 0.0


def _variance_by_remedy(grounds: Grounds, draws: NamedDraws, name: str) -> dict[str, float]:
    sensitivity = grounds.policies[name].sensitivity
    if not sensitivity or not (parts := sensitivity.lift_variance).total > 0:
        return {"log_rows": 1.0, "target_rows": 0.0, "audit": 0.0}
    mix_is_drawn = grounds.rows.target > 0 and not draws.mix_is_stated
    return {
        "log_rows": parts.rewards + parts.source_shift,
        "target_rows": parts.target_shift if mix_is_drawn else 0.0,
        "audit": parts.shared_error,
        "drift": parts.drift,
    }


def _present_worth(
    grounds: Grounds, draws: NamedDraws, name: str, remedy: str, variance: float
) -> float:
    """The rows behind a source of variance, which falls as one over their number.

    For an audit they include the rows that the prior is worth. One audited row is misplaced at
    the shared error's rate, and then moves weight psi between two intents' lifts.
    """
    if remedy != "audit":
        return grounds.rows.log if remedy == "log_rows" else grounds.rows.target
    value = draws.intent_value.mean(axis=(0, 1))
    lift = value[draws.index(name)] - value[draws.index(grounds.criteria.baseline)]
    mix, psi = draws.mean_mix, np.median(draws.psi, axis=(0, 1))
    rate = grounds.shared_error.rate.estimate if grounds.shared_error else 0.0
    row_variance = 2 * rate * float((mix * psi) @ (lift - mix @ lift) ** 2)
    prior_rows = row_variance / variance if variance > 0 else 0.0
    return float(max(prior_rows, grounds.rows.audited, 10 * len(draws.intents)))
