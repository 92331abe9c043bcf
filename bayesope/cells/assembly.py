"""Put the tables on one axis of cells, and count what their rows are worth."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesope.cells.facts import Input
from bayesope.cells.reading import Tables
from bayesope.cells.statistics import NOT_RUN, CellStatistics
from bayesope.cells.sums import NEVER_RUN, TableSums, by_level, combine, group_codes, rounded
from bayesope.cells.vocabulary import Labelling
from bayesope.limits import MAX_CELLS, too_many_cells
from bayesope.problems import Caveat
from bayesope.tables.names import column_key, listing, quoted

_FEW_UNITS = 40


@dataclass(frozen=True)
class Assembly:
    tables: Tables
    labelling: Labelling
    cells: CellStatistics
    cell: dict[str, np.ndarray]  # by table: each entry's cell
    inputs: dict[str, Input]
    caveats: tuple[Caveat, ...]

    def split(self, role: str) -> Iterator[tuple[str, "Assembly", np.ndarray]]:
        """Each level of the log, its assembly, and where each of that one's cells is among ours."""
        tables = self.tables
        entries = {p: by_level(tables[p].levels[role]) for p in tables if role in tables[p].levels}
        shared = {part: self.inputs[part] for part in tables if part not in entries}
        codes = np.column_stack([self.cells.outputs, self.cells.audited])
        for level in entries["log"]:
            kept, cell = {}, []
            for part, table in tables.items():
                if part in shared:
                    kept[part] = table
                    cell.append(self.cell[part])
                elif (chosen := entries[part].get(level)) is not None:
                    name = f"{table.name} ({role} {quoted(level)})"
                    kept[part] = replace(table.take(chosen), name=name)
                    cell.append(self.cell[part][chosen])
            ours = np.concatenate(cell)
            own = assemble(kept, self.labelling._replace(codes=codes[ours]))
            yield level, replace(own, inputs=own.inputs | shared), np.unique(ours)


def assemble(tables: Tables, labelling: Labelling) -> Assembly:
    first, stacked = group_codes(list(labelling.codes.T), len(labelling.codes))
    if len(first) > MAX_CELLS:
        raise too_many_cells("the tables together")
    ends = np.cumsum([len(table) for table in tables.values()])
    cell = dict(zip(tables, np.split(stacked, ends[:-1]), strict=True))
    codes = labelling.codes[first]
    counts = {part: np.zeros(len(first)) for part in ("log", "target", "labelled")}
    inputs, caveats = {}, [*labelling.caveats, *_absent_mappers(tables)]
    for part, table in tables.items():
        inputs[part], effective_units = _weigh(table, codes[cell[part]], len(labelling.labels))
        counts[part] = _effective_counts(table, inputs[part], cell[part], len(first))
        if part != "labelled" and effective_units < _FEW_UNITS:
            caveats.append(_few_units(part, inputs[part], effective_units))
    names = labelling.intents, labelling.mappers, labelling.labels
    cells = CellStatistics(*names, codes[:, :-1], codes[:, -1], *counts.values())
    return Assembly(tables, labelling, cells, cell, inputs, tuple(caveats))


def _weigh(table: TableSums, labels: np.ndarray, label_count: int) -> tuple[Input, float]:
    """What a table is worth, and the equal buckets of units that would be worth as much.

    `labels` is (entry, column): what the mappers and the audit said of each entry.
    """
    sums, rows = table.sums, int(table.sums.rows.sum())
    weighted, units, buckets = table.contents.weighted, None, np.inf
    effective = sums.weight.sum() ** 2 / sums.squared_weight.sum() if weighted else rows  # Kish's
    if table.bucket is not None:
        size = np.bincount(table.bucket, sums.weight, table.buckets)
        units, buckets = _units(table), size.sum() ** 2 / (size**2).sum()
        if label_count > 1:
            clustered = _clustered_rows(table, labels, label_count, size)
            effective = min(effective, max(buckets, clustered))
    return Input(table.name, table.fingerprint, rows, _steady(effective), units), _steady(buckets)


def _effective_counts(table: TableSums, worth: Input, cell: np.ndarray, size: int) -> np.ndarray:
    counts = np.bincount(cell, table.sums.weight, size)
    if not table.contents.weighted and worth.effective_rows == worth.rows:
        return counts
    # Coarser than other sums: a change in a count's last digit would change every draw.
    return rounded(counts * (worth.effective_rows / counts.sum()), 32)


def _steady(number: float) -> float:
    return float(rounded(np.array(number, dtype=float), 32))


def _clustered_rows(table: TableSums, labels: np.ndarray, count: int, size: np.ndarray) -> float:
    """Independent rows that would give the label shares the variance seen between buckets.

    A row scores each label by the share of its columns that gave it. This is Rao and Scott's
    (1981) first-order correction, with labels weighted by their variance.
    """
    assert table.bucket is not None
    weight, total = table.sums.weight, size.sum()
    ran = labels != NOT_RUN
    scored = ran.any(axis=1)
    vote = ran / np.maximum(ran.sum(axis=1, keepdims=True), 1)
    entry = table.bucket[:, None] * count + labels.clip(0)
    score = np.bincount(entry.ravel(), (weight[:, None] * vote).ravel(), table.buckets * count)
    score = score.reshape(table.buckets, count)
    share = score.sum(axis=0) / max(weight @ scored, np.finfo(float).tiny)
    residual = score - score.sum(axis=1, keepdims=True) * share
    columns = range(labels.shape[1])
    alike = sum((vote * (labels == labels[:, [n]])).sum(axis=1) * vote[:, n] for n in columns)
    row_variance = (weight @ alike - (weight @ scored) * (share @ share)) / total
    between = (residual**2).sum() / total**2
    if between < 1e-24 or row_variance < 1e-12:
        return 0.0
    return float(row_variance / between * (1 - (size**2).sum() / total**2))


def _units(table: TableSums) -> int:
    """A bucket's least hash is exponential at the rate of units per bucket, cut off at 1."""
    assert table.bucket is not None
    hashes = table.sums.least_unit_hash
    least = combine("min", hashes, table.bucket, table.buckets)
    estimate = table.buckets * np.isfinite(least).sum() / np.nan_to_num(least, nan=1.0).sum()
    return round(min(max(estimate, len(np.unique(hashes))), table.sums.rows.sum()))


def _few_units(part: str, table: Input, effective: float) -> Caveat:
    return Caveat(
        "few_units",
        f"There are about {table.units:,} units in {table.name}, worth {effective:.0f} of equal "
        f"size. With fewer than {_FEW_UNITS}, intervals may be too narrow. Add more units, not "
        "more rows of the same ones.",
        details={"table": part, "units": table.units, "effective_units": effective},
    )


def _absent_mappers(tables: Tables) -> Iterator[Caveat]:
    names = {column_key(name): name for table in tables.values() for name in table.labels}
    for table in tables.values():
        absent = sorted(set(names) - set(map(column_key, table.labels)))
        partial = [name for name, labels in table.labels.items() if (labels == NEVER_RUN).any()]
        if mappers := [names[key] for key in absent] + partial:
            yield Caveat(
                "mapper_absent",
                f"There are no labels from the mappers {listing(mappers)} in "
                f"{'parts of ' if partial else ''}{table.name}, so they count as not run there.",
                details={"mappers": mappers},
            )
