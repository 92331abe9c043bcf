"""Gather what the lower layers found into one JSON-able summary: the content of `to_dict`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, WEIGHT, WEIGHTED_REWARD, RewardSums
from bayesope.problems import Caveat
from bayesope.records import encode
from bayesope.review.doubts import unsupported
from bayesope.review.draws import NamedDraws
from bayesope.review.mix import review_mix
from bayesope.review.storage import FORMAT_VERSION
from bayesope.review.verdict import Criteria
from bayesope.tables.names import listing

if TYPE_CHECKING:
    from bayesope.cells.reduction import Reduction
    from bayesope.fit import PosteriorFit
    from bayesope.frequentist.panel.assembly import Panel
    from bayesope.frequentist.spectral import SpectralFit
    from bayesope.value.valuation import ValueDraws

DOUBLE_PRECISION_INTENTS = 12  # with more, draws are kept in single precision, to stay small


@dataclass(frozen=True)
class Findings:
    """What each layer made of the tables."""

    reduction: Reduction
    spectral: SpectralFit | None
    panel: Panel
    fit: PosteriorFit
    mixes: Mapping[str, np.ndarray]  # stated mixes, by name

    @property
    def forecast(self) -> str | None:
        """The stated mix that stands in for a missing target: the first."""
        return None if self.reduction.has_target else next(iter(self.mixes), None)

    @property
    def precision(self) -> type[np.floating]:
        few = len(self.reduction.cells.intents) <= DOUBLE_PRECISION_INTENTS
        return np.float64 if few else np.float32

    def named(self, drawn: ValueDraws, drifted: ValueDraws | None = None) -> NamedDraws:
        rewards, on_log = self.reduction.rewards, drawn.log_intent_value
        draws = NamedDraws(
            intents=self.reduction.cells.intents,
            policies=rewards.policies if rewards else (),
            source_share=np.asarray(drawn.shift.source_share, self.precision),
            target_share=np.asarray(drawn.shift.target_share, self.precision),
            intent_value=np.asarray(drawn.intent_value, self.precision),
            unexplored=np.asarray(self.fit.unexplored, float),
            drifted_value=np.asarray(drifted.intent_value, self.precision) if drifted else None,
            log_value=None if on_log is None else np.asarray(on_log, self.precision),
        )
        return draws if self.forecast is None else draws.on_mix(self.mixes[self.forecast])


def summarise(
    findings: Findings, draws: NamedDraws, criteria: Criteria, provenance: Mapping[str, Any]
) -> dict[str, Any]:
    fit = findings.fit
    summary = encode(_grounds(findings, criteria) | {"provenance": provenance})
    stated = {name: draws.on_mix(mix) for name, mix in findings.mixes.items()}
    summary["warnings"] += [asdict(caveat) for caveat in _unsupported_mixes(summary, stated)]
    review = review_mix(summary, draws)
    if fit.independent is not None:
        other = review_mix(summary, findings.named(fit.independent))
        other["policies"] = {
            name: {key: policy[key] for key in ("value", "lift", "prob_better", "verdict")}
            for name, policy in other["policies"].items()
        }
        summary["independent"] = other | {
            "sampler": fit.independent_convergence and asdict(fit.independent_convergence)
        }
    summary["forecasts"] = {name: review_mix(summary, on_mix) for name, on_mix in stated.items()}
    summary["logging_policy"] = review["logging_policy"]
    for part in ("shift", "policies"):
        summary[part] = {name: entry | summary[part][name] for name, entry in review[part].items()}
    return encode(summary)


def _unsupported_mixes(
    summary: Mapping[str, Any], stated: Mapping[str, NamedDraws]
) -> Iterator[Caveat]:
    """The fit warns of intents that the log lacks and the target has, but saw no stated mix."""
    for name, draws in stated.items():
        intents, share = unsupported(summary, draws)
        if intents:
            message = (
                f"The log has next to no rows of {listing(intents)}, which make up {share:.1%} of "
                f"the mix {name!r}. The intervals allow any reward there. Log some of that traffic."
            )
            details = {"intents": intents, "share": share, "mix": name}
            yield Caveat("intent_unsupported", message, details=details)


def _grounds(findings: Findings, criteria: Criteria) -> dict[str, Any]:
    """Everything that does not depend on the intent mix under review."""
    reduction, panel, fit = findings.reduction, findings.panel, findings.fit
    cells, rewards, convergence = reduction.cells, reduction.rewards, fit.convergence
    audited = (cells.source_count + cells.target_count + cells.labelled_count)[
        cells.audited != NOT_AUDITED
    ]
    return {
        "format_version": FORMAT_VERSION,
        "level": criteria.level,
        "model": fit.draws.shift.model,
        "criteria": {key: value for key, value in asdict(criteria).items() if key != "level"},
        "has_shift": reduction.has_target or bool(findings.mixes),
        "forecast": findings.forecast,
        "shift": _spectral_estimates(findings),
        **_policy_grounds(findings),
        "sampler": asdict(convergence),
        "warnings": [
            asdict(caveat) for caveat in (*reduction.caveats, *fit.caveats, *panel.caveats)
        ],
        "checks": fit.checks,
        "shared_error": fit.shared_error,
        "drift": fit.drift,
        "audit_next": fit.audit_next,
        "reward_drift": fit.reward_drift,
        "spectral": panel.shift,
        "mappers": cells.mappers,
        "rows": {
            "log": cells.source_count.sum(),
            "target": cells.target_count.sum(),
            "audited": audited.sum(),
        },
        "reward_range": rewards
        and dict(
            zip(("low", "high"), rewards.reward_range, strict=True), source=rewards.range_source
        ),
        "columns": reduction.roles,
        "inputs": reduction.inputs,
        "facts": reduction.facts,
    }


def _spectral_estimates(findings: Findings) -> dict[str, dict[str, Any]]:
    if findings.spectral is None:
        return {}
    pairs = zip(findings.reduction.cells.intents, findings.spectral.psi, strict=True)
    return {intent: {"spectral_psi": psi} for intent, psi in pairs}


def _policy_grounds(findings: Findings) -> dict[str, Any]:
    rewards = findings.reduction.rewards
    if rewards is None:
        return {"policies": {}, "logging_policy": None}
    logged = rewards.totals[:, 0].sum(axis=0)
    sensitivity = findings.fit.sensitivity if findings.forecast is None else {}  # of the fitted mix
    return {
        "policies": {
            name: {
                **encode(findings.panel.policies[name]),
                "weights": _weights(rewards, index),
                "sensitivity": sensitivity.get(name),
            }
            for index, name in enumerate(rewards.policies, 1)
        },
        "logging_policy": {"mean_reward": logged[WEIGHTED_REWARD] / logged[WEIGHT]},
    }


def _weights(rewards: RewardSums, policy: int) -> dict[str, float]:
    """Diagnostics of w = policy / propensity, whose mean is 1 if the log covers the candidate."""
    totals = rewards.totals[:, policy].sum(axis=0)
    own_pair = np.flatnonzero((rewards.pairs == policy).all(axis=1))[0]
    squares = rewards.products[:, own_pair, WEIGHT, WEIGHT].sum()
    return {
        "mean": totals[WEIGHT] / rewards.totals[:, 0, WEIGHT].sum(),
        "effective_sample_size": totals[WEIGHT] ** 2 / squares if squares else 0.0,
        "largest": rewards.largest_weight[:, policy].max(),
    }
