"""A result's draws as the groups that ArviZ knows, and back. All stay small, whatever the rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesope.results.draws import NamedDraws, lift_over
from bayesope.shift.draws import ShiftDraws
from bayesope.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN, CellStatistics

if TYPE_CHECKING:
    from bayesope.frequentist.spectral import SpectralFit
    from bayesope.value.posterior import Posterior


SAMPLE = ("chain", "draw")
PREDICTED_CELLS = 100  # the commonest
LIKELIHOOD_ROWS = 500  # a random subsample
_SAMPLE = ("chain", "draw")
_TABLES = ("source", "target")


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


def arviz_groups(cells: CellStatistics, shift: ShiftDraws, *, seed: int) -> dict[str, xr.Dataset]:
    """`prior`, `sample_stats`, `observed_data`, `posterior_predictive` and `log_likelihood`.

    A user's model has no `prior` group, and the last two only if it gives the cells' probabilities.
    The subsample of rows depends on the tables and the seed alone, so models can be compared.
    """
    for_rows, for_cells, for_prior = np.random.default_rng(seed).spawn(3)
    counts = np.stack([cells.source_count, cells.target_count])
    counts[:, (cells.outputs == NOT_RUN).all(1) & (cells.audited == NOT_AUDITED)] = 0
    common = np.argsort(-counts.sum(0), kind="stable")[:PREDICTED_CELLS]
    names = {"cell": _cell_names(cells, common)}
    tables = [table for table in range(2) if counts[table].any()]
    observed = {f"{_TABLES[table]}_count": ("cell", counts[table, common]) for table in tables}
    groups = {
        "sample_stats": _dataset({name: (_SAMPLE, x) for name, x in shift.sample_stats.items()}),
        "observed_data": xr.Dataset(observed, names),
    }
    if shift.prior:
        groups["prior"] = _prior(cells, shift.prior(for_prior))
    if shift.cell_probability is None or not tables:
        return groups

    shape = shift.source_share.shape[:2]
    draws = np.arange(shape[0] * shape[1])
    probability = shift.cell_probability(draws, common)
    predicted = {}
    for table in tables:
        again = _replicate(cells, counts[table], common, probability[table], for_cells)
        predicted[f"{_TABLES[table]}_count"] = ((*_SAMPLE, "cell"), again.reshape(*shape, -1))
    groups["posterior_predictive"] = _dataset(predicted).assign_coords(names)

    in_table, cell = np.divmod(_subsample(counts.ravel(), for_rows), counts.shape[1])
    chosen, place = np.unique(cell, return_inverse=True)
    by_row = np.log(shift.cell_probability(draws, chosen)).astype(np.float32)[in_table, :, place]
    groups["log_likelihood"] = _dataset(
        {"outputs": ((*_SAMPLE, "row"), by_row.T.reshape(*shape, -1))}
    )
    return groups


def _dataset(variables: Mapping[str, tuple[tuple[str, ...], np.ndarray]]) -> xr.Dataset:
    dataset = xr.Dataset(variables)
    return dataset.assign_coords({axis: np.arange(size) for axis, size in dataset.sizes.items()})


def _prior(cells: CellStatistics, drawn: dict[str, np.ndarray]) -> xr.Dataset:
    if not cells.target_count.any():
        drawn["target_share"] = drawn["source_share"]
    drawn["psi"] = drawn["target_share"] / drawn["source_share"]
    axes = {1: (), 2: ("intent",), 4: ("mapper", "intent", "label")}
    prior = _dataset({name: ((*_SAMPLE, *axes[x.ndim]), x[None]) for name, x in drawn.items()})
    names = {"mapper": cells.mappers, "intent": cells.intents, "label": cells.labels}
    return prior.assign_coords(
        {k: np.array(v, object) for k, v in names.items() if k in prior.dims}
    )


def _replicate(
    cells: CellStatistics,
    counts: np.ndarray,
    shown: np.ndarray,
    probability: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(draw, shown cell) new counts, with as many rows audited and seen by each mapper."""
    missing = np.column_stack([cells.outputs == NOT_RUN, cells.audited == NOT_AUDITED])
    design = np.unique(missing, axis=0, return_inverse=True)[1].ravel()
    again = np.zeros(probability.shape, np.int64)
    for kind in np.unique(design[shown]):
        members = design[shown] == kind
        chance = probability[:, members]
        chance = np.column_stack([chance, (1 - chance.sum(1)).clip(0)])
        rows = round(counts[design == kind].sum())
        again[:, members] = rng.multinomial(rows, chance / chance.sum(1, keepdims=True))[:, :-1]
    return again


def _subsample(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The group of each of some rows, drawn without replacement."""
    rows = max(round(counts.sum()), 1)
    chosen = np.sort(rng.choice(rows, min(rows, LIKELIHOOD_ROWS), replace=False))
    return np.searchsorted(counts.cumsum(), (chosen + 0.5) * counts.sum() / rows)


def _cell_names(cells: CellStatistics, shown: np.ndarray) -> np.ndarray:
    labels = ["(abstained)" if label == ABSTAINED else label for label in cells.labels]
    labels.append("(not run)")  # NOT_RUN is -1
    names = []
    for outputs, audited in zip(cells.outputs[shown], cells.audited[shown], strict=True):
        parts = [labels[label] for label in outputs]
        if audited != NOT_AUDITED:
            parts.append(f"intent {cells.intents[audited]}")
        names.append(" | ".join(parts))
    return np.array(names, object)
