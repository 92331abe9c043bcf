"""Draw a log's rows at random within strata, in its engine. Only those drawn leave it."""

from collections.abc import Mapping, Sequence

import narwhals as nw
import numpy as np

from bayesope.cells.passes import LogPart
from bayesope.columns.audit_sheet import tidy_id
from bayesope.columns.audited import id_column, named_rows, refuse_repeats
from bayesope.columns.read_options import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.names import quoted
from bayesope.tables.table import Field, Frame

_PRIME = 2**31 - 1
# Rows fetched beyond those wanted: so many standard deviations, and so many more.
_MARGIN, _SPARE = 7, 25


def check_ids(parts: Sequence[LogPart], options: ReadOptions) -> None:
    """Within each partition. Between them, only the ids that are picked are checked."""
    for plan in (part.plan for part in parts):
        ids = plan.rows({"row_id": Field(id_column(plan.table, options), "text")})
        uses = tidy_id(ids).group_by("row_id").agg(uses=nw.len())
        bad = uses.filter((nw.col("uses") > 1) | (nw.col("row_id") == "")).sort("row_id").head(12)
        found = plan.table.fetch(bad)["row_id"].tolist()
        if "" in found:
            raise InputError(
                f"In {plan.table.name}, column {quoted(options.row_id)} is empty on some rows. "
                "Give every row an id."
            )
        refuse_repeats(found, options)


def count_rows(parts: Sequence[LogPart], cells: int) -> np.ndarray:
    """(cell,) rows as they stand, whatever they count for."""
    rows = np.zeros(cells)
    for part in parts:
        joined = _joined(part, part.plan.rows(), {"cell": np.arange(cells)})
        found = part.plan.table.fetch(joined.group_by("cell").agg(rows=nw.len()))
        rows[found["cell"].astype(int)] += found["rows"]
    return rows


def pick_rows(
    parts: Sequence[LogPart],
    stratum: np.ndarray,
    rows: np.ndarray,
    wanted: np.ndarray,
    options: ReadOptions,
    rng: np.random.Generator,
) -> np.ndarray:
    """The ids of `wanted` of each stratum's `rows`. `stratum` is by cell, and -1 leaves one out.

    A row's lot comes from its id and `rng` alone, so any engine, order or partitioning gives the
    same rows. The strata are interleaved, so that the first so many are a fair sample too.
    """
    reach = (wanted + _MARGIN * np.sqrt(wanted) + _SPARE) / np.maximum(rows, 1) * (wanted > 0)
    limit = np.append(reach, 0)[stratum] * _PRIME
    low, high, shift = rng.integers(1, _PRIME, 3).tolist()
    digest = nw.col("digest")
    lot = (digest % _PRIME * low + digest % (2**17 - 1) * high + shift) % _PRIME
    batches = []
    for part in parts:
        column = id_column(part.plan.table, options)
        kinds = {"row_id": Field(column, "text"), "typed": Field(column, "label")}
        read = tidy_id(part.plan.rows({"digest": Field(column, "hash"), **kinds}))
        joined = _joined(part, read.with_columns(lot=lot), {"stratum": stratum, "limit": limit})
        drawn = joined.filter(nw.col("lot") < nw.col("limit")).select("stratum", "lot", *kinds)
        batches.append(part.plan.table.fetch(drawn))
    found = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.lexsort((found["row_id"].astype(str), found["lot"], found["stratum"]))
    group = found["stratum"][order].astype(int)
    rank = np.arange(len(group)) - np.searchsorted(group, group)
    kept = rank < wanted[group]
    place = (rank[kept] + rng.random(len(wanted))[group[kept]]) / wanted[group[kept]]
    picked = order[kept][np.argsort(place, kind="stable")]
    named_rows([part.plan.table for part in parts], found["row_id"][picked].tolist(), options)
    return np.asarray(found["typed" if found["typed"].dtype.kind == "i" else "row_id"][picked])


def _joined(part: LogPart, rows: Frame, by_cell: Mapping[str, np.ndarray]) -> Frame:
    """With further columns, whose values are given by cell."""
    keys = zip(*(column.tolist() for column in part.keys.values()), strict=True)
    cell = dict(zip(keys, part.cell.tolist(), strict=True))  # with units, entries repeat
    columns = dict(zip(part.keys, map(list, zip(*cell, strict=True)), strict=True))
    columns |= {name: values[list(cell.values())].tolist() for name, values in by_cell.items()}
    return rows.join(part.plan.table.small(columns), on=list(part.keys))
