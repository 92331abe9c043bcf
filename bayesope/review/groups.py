"""The groups that ArviZ needs beside the posterior. All stay small, whatever the tables' size."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayesope.cells.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.shift.draws import ShiftDraws

PREDICTED_CELLS = 100  # the commonest
LIKELIHOOD_ROWS = 500  # a random subsample
_SAMPLE = ("chain", "draw")
_TABLES = ("source", "target")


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
