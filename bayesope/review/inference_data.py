"""A result's draws as the groups that ArviZ knows, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesope.review.groups import arviz_groups
from bayesope.review.named_draws import NamedDraws, lift_over

if TYPE_CHECKING:
    from bayesope.fit import Posterior
    from bayesope.frequentist.spectral import SpectralFit

SAMPLE = ("chain", "draw")


def build_tree(
    fit: Posterior, spectral: SpectralFit | None, draws: NamedDraws, baseline: str | None
) -> xr.DataTree:
    """The reported model's posterior, statistics and constant data, and the other groups."""
    cells, shift = fit.reduction.cells, fit.shifts.shown
    precision = draws.source_share.dtype
    others = arviz_groups(cells, shift, seed=fit.options.seed)
    chains, length, _ = draws.source_share.shape
    posterior = _shift_variables(draws) | _value_variables(draws, baseline)
    for name, values in shift.parameters.items():
        posterior[name] = ((*SAMPLE, "intent")[: values.ndim], values.astype(precision))
    if (scale := fit.draws.reward_scale) is not None:
        posterior["reward_drift"] = (SAMPLE, scale)
    if (scale := fit.draws.history_scale) is not None:
        posterior["history_drift"] = (SAMPLE, scale)
    constant: dict[str, Any] = {}
    if cells.mappers:
        axes = ("mapper", "intent", "label")
        constant["mean_confusion"] = (axes, shift.mean_confusion)
        if (confusion := shift.confusion) is not None:
            posterior["confusion"] = ((*SAMPLE, *axes), confusion.astype(precision))
    if spectral is not None:
        for name in ("psi", "source_share", "target_share"):
            constant[f"spectral_{name}"] = ("intent", getattr(spectral, name))
    if draws.policies:
        constant["unexplored"] = (("policy", "intent"), draws.unexplored[1:])
    names = {"intent": draws.intents, "policy": draws.policies}
    names |= {"guardrail": tuple(draws.guardrails)}
    names |= {"mapper": cells.mappers, "label": cells.labels}
    coords = {axis: np.array(labels, object) for axis, labels in names.items()}
    coords |= {"chain": np.arange(chains), "draw": np.arange(length)}
    statistics = {name: (SAMPLE, values) for name, values in shift.sample_stats.items()}
    own = {
        "posterior": xr.Dataset(posterior),
        "sample_stats": xr.Dataset(statistics),
        "constant_data": xr.Dataset(constant),
    }
    groups = {
        name: group.assign_coords({axis: coords[axis] for axis in map(str, group.dims)})
        for name, group in own.items()
    }
    return xr.DataTree.from_dict({name: g for name, g in {**others, **groups}.items() if g})


def _shift_variables(draws: NamedDraws) -> dict[str, Any]:
    return {
        name: ((*SAMPLE, "intent"), np.ascontiguousarray(getattr(draws, name)))
        for name in ("psi", "source_share", "target_share")
    }


def _value_variables(draws: NamedDraws, baseline: str | None) -> dict[str, Any]:
    if not draws.policies:
        return {}
    value, reference = draws.value, draws.index(baseline)
    variables = {
        "value": ((*SAMPLE, "policy"), value[..., 1:]),
        "lift": ((*SAMPLE, "policy"), lift_over(value, reference)[..., 1:]),
        "baseline_value": (SAMPLE, value[..., reference]),
    }
    for prefix, values in zip(
        ("", "drifted_", "on_log_", "per_"),
        (draws.intent_value, draws.drifted_value, draws.log_value, draws.intent_per),
        strict=True,
    ):
        if values is not None:
            variables[f"{prefix}intent_value"] = ((*SAMPLE, "policy", "intent"), values[:, :, 1:])
            variables[f"{prefix}logging_intent_value"] = ((*SAMPLE, "intent"), values[:, :, 0])
    if draws.guardrails:
        stacked, axes = np.stack([*draws.guardrails.values()], axis=-1), ("intent", "guardrail")
        variables["guardrail_intent_value"] = ((*SAMPLE, "policy", *axes), stacked[:, :, 1:])
        variables["guardrail_logging_intent_value"] = ((*SAMPLE, *axes), stacked[:, :, 0])
    return variables


def draws_from_tree(tree: xr.DataTree) -> NamedDraws:
    posterior = tree["posterior"].to_dataset()
    source_share = posterior["source_share"].values
    chains, length, intents = source_share.shape

    def with_logging(prefix: str) -> np.ndarray | None:
        if f"{prefix}intent_value" not in posterior:
            return None
        logging = posterior[f"{prefix}logging_intent_value"].values[:, :, None]
        return np.concatenate([logging, posterior[f"{prefix}intent_value"].values], axis=2)

    intent_value, unexplored = with_logging(""), np.zeros((0, intents))
    if intent_value is not None:
        unexplored = np.vstack([np.zeros(intents), np.asarray(tree["constant_data/unexplored"])])
    guardrails = {}
    if (stacked := with_logging("guardrail_")) is not None:
        columns = posterior["guardrail"].values.tolist()
        guardrails = dict(zip(columns, np.moveaxis(stacked, -1, 0), strict=True))
    return NamedDraws(
        intents=tuple(posterior["intent"].values.tolist()),
        policies=tuple(posterior["policy"].values.tolist()) if "policy" in posterior else (),
        source_share=source_share,
        target_share=posterior["target_share"].values,
        intent_value=np.zeros((chains, length, 0, intents))
        if intent_value is None
        else intent_value,
        unexplored=unexplored,
        drifted_value=with_logging("drifted_"),
        log_value=with_logging("on_log_"),
        intent_per=with_logging("per_"),
        guardrails=guardrails,
    )
