"""Why a value differs between log and target, and what would settle an open verdict."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from bayesope.review.draws import Interval, NamedDraws, interval, lift_over
from bayesope.review.verdict import Criteria
from bayesope.review.wording import roughly

NARROWEST = 0.1  # of a lift's interval; if it takes a narrower one, no number of rows is promised
_SOURCES = {
    "log_rows": ("noise in the log", "more log rows"),
    "target_rows": ("the target's mix", "more target rows"),
    "audit": ("errors that the mappers may share", "audited rows"),
}
_REMEDIES = {
    "not_converged": ("sampling", "Sample longer, with a larger --num-warmup and --num-samples."),
    "weights_off": (
        "exploration",
        "More rows of this kind will not help: check the propensities, and log traffic on which "
        "the candidate's actions have a chance.",
    ),
    "weak_overlap": (
        "exploration",
        "Log traffic under a policy closer to the candidate, such as a small live test of it.",
    ),
    "intent_unsupported": ("log_rows", "Log decisions on the intents that the log lacks."),
    "traffic_unsupported": ("mappers", "Label the target again with mappers that answer."),
    "mappers_drifted": ("mappers", "Label both tables with the same version of each mapper."),
    "classes_unnamed": ("audit", "Audit rows of those intents, or merge them with --label-map."),
    "reward_drifted": ("log_rows", "Rewards have moved since the log: review on a newer one."),
}
_AGAINST_DRIFT = (
    "The doubt comes most from drift inside the intents, which more rows of the same tables will "
    "not remove. Log decisions on today's traffic; or label target rows, or add their rewards."
)


def explain_change(draws: NamedDraws, criteria: Criteria, name: str) -> dict[str, Any]:
    """A candidate on the log's own mix, and each intent's part in the change to the target's.

    An intent's part is the posterior mean of (target share - source share) x (its value - the
    value on the log), plus source share x the drift in its own value. So the parts add up to the
    mean change. The same holds for the lift.
    """
    index, baseline = draws.index(name), draws.index(criteria.baseline)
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
    return {
        "on_log": {
            "value": interval(on_log[..., index], criteria.level),
            "lift": interval(lift_on_log, criteria.level),
        },
        "by_intent": {
            intent: {
                "value": interval(value[..., column], criteria.level),
                "lift": interval(lift[..., column], criteria.level),
                "value_change": float(value_part[column]),
                "lift_change": float(lift_part[column]),
            }
            for column, intent in enumerate(draws.intents)
        },
    }


def next_step(
    summary: Mapping[str, Any], draws: NamedDraws, name: str, review: Mapping[str, Any]
) -> dict[str, Any] | None:
    """On `cannot_tell`: the remedy that would help most, roughly how many rows, and a sentence."""
    criteria, lift = Criteria.of(summary), review["lift"]
    if review["verdict"] != "cannot_tell" or lift["lower"] == lift["upper"]:
        return None
    warned = [warning["code"] for warning in summary["warnings"] if warning["policy"] == name]
    blocking = review["held_back_by"] or [code for code in warned if code == "weights_off"]
    for code in blocking:
        if code in _REMEDIES:
            remedy, message = _REMEDIES[code]
            return {"remedy": remedy, "rows": None, "message": message}
    variance = _variance_by_remedy(summary, draws, name)
    remedy = "audit" if "audit_needed" in blocking else max(variance, key=variance.__getitem__)
    if remedy == "drift":
        return {"remedy": "log_rows", "rows": None, "message": _AGAINST_DRIFT}
    part = variance[remedy] / sum(variance.values())
    needed = 0.0 if blocking else _width_needed(lift, criteria)
    settles = needed >= NARROWEST and needed**2 > 1 - part
    kept = (needed**2 - (1 - part)) / part if settles else 0.25  # of this remedy's variance
    rows = roughly(_present_worth(summary, draws, name, remedy, variance[remedy]) * (1 / kept - 1))
    source, kind = _SOURCES[remedy]
    message = f"The doubt comes most from {source}: about {rows:,} {kind} would "
    if blocking:
        message = f"Audit about {rows:,} random log rows, and give their true `intent`."
    elif settles:
        message += "probably settle it, if the lift is as estimated."
    else:
        narrowed = 1 - (1 - part + part * kept) ** 0.5
        message += f"narrow the interval by {narrowed:.0%}, though that alone may not settle it."
    return {"remedy": remedy, "rows": rows, "message": message}


def _width_needed(lift: Interval, criteria: Criteria) -> float:
    """The share of its width at which the interval would clear the margin four times in five."""
    distance = criteria.direction * criteria.min_lift - lift["estimate"]
    reach = lift["upper" if distance > 0 else "lower"] - lift["estimate"]
    z, power = (NormalDist().inv_cdf(chance) for chance in ((1 + criteria.level) / 2, 0.8))
    return distance / reach * z / (z + power) if reach else 0.0


def _variance_by_remedy(
    summary: Mapping[str, Any], draws: NamedDraws, name: str
) -> dict[str, float]:
    sensitivity = summary["policies"][name]["sensitivity"]
    if not sensitivity or not sum(sensitivity["lift_variance"].values()) > 0:
        return {"log_rows": 1.0, "target_rows": 0.0, "audit": 0.0}
    parts = sensitivity["lift_variance"]
    mix_is_drawn = summary["rows"]["target"] > 0 and not draws.mix_is_stated
    return {
        "log_rows": parts["rewards"] + parts["source_shift"],
        "target_rows": parts["target_shift"] if mix_is_drawn else 0.0,
        "audit": parts["shared_error"],
        "drift": parts.get("drift", 0.0),
    }


def _present_worth(
    summary: Mapping[str, Any], draws: NamedDraws, name: str, remedy: str, variance: float
) -> float:
    """The rows behind a source of variance, which falls as one over their number.

    For an audit they include the rows that the prior is worth. One audited row is misplaced at
    the shared error's rate, and then moves weight psi between two intents' lifts.
    """
    if remedy != "audit":
        return float(summary["rows"]["log" if remedy == "log_rows" else "target"])
    value = draws.intent_value.mean(axis=(0, 1))
    lift = value[draws.index(name)] - value[draws.index(summary["criteria"]["baseline"])]
    mix, psi = draws.target_share.mean(axis=(0, 1)), np.median(draws.psi, axis=(0, 1))
    rate = summary["shared_error"]["rate"]["estimate"] if summary["shared_error"] else 0.0
    row_variance = 2 * rate * float((mix * psi) @ (lift - mix @ lift) ** 2)
    prior_rows = row_variance / variance if variance > 0 else 0.0
    return float(max(prior_rows, summary["rows"]["audited"], 10 * len(draws.intents)))
