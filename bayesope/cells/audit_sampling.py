"""Draw a table's rows at random within strata, in its engine. Only those drawn leave it."""

from collections.abc import Mapping, Sequence

import narwhals as nw
import numpy as np

from bayesope.cells.row_sums import LogPart
from bayesope.columns.audit_sheet import tidy_id
from bayesope.columns.audited import id_column, named_rows, refuse_repeats
from bayesope.columns.header import Header
from bayesope.columns.plan import Plan
from bayesope.names import quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.table import Field, Frame

_PRIME = 2**31 - 1
# Rows fetched beyond those wanted: so many standard deviations, and so many more.
_MARGIN, _SPARE = 7, 25


def check_ids(parts: Sequence[LogPart], options: ReadOptions) -> None:
    """Within each partition. Between them, only the ids that are picked are checked."""
    for part in parts:
        refuse_bad_ids(part.plan, options)


def refuse_bad_ids(plan: Plan, options: ReadOptions) -> None:
    if "" in (found := _bad_ids(plan, options)):
        raise InputError(
            f"In {plan.table.name}, column {quoted(options.row_id)} is empty on some rows. Give "
            "every row an id."
        )
    refuse_repeats(found, plan.table.name, options)


def lots(digest: nw.Expr, rng: np.random.Generator) -> nw.Expr:
    """A whole number below _PRIME that depends on a hash and `rng` alone."""
    low, high, shift = rng.integers(1, _PRIME, 3).tolist()
    return (digest % _PRIME * low + digest % (2**17 - 1) * high + shift) % _PRIME


def named_singly(parts: Sequence[LogPart], options: ReadOptions) -> bool:
    """Whether every row has an id of its own, and stands for itself alone."""
    headers = [Header(part.plan.table) for part in parts]
    counted = any(each.find(options.count or "count") is not None for each in headers)
    has_ids = all(each.find(str(options.row_id)) is not None for each in headers)
    return has_ids and not counted and not any(_bad_ids(part.plan, options) for part in parts)


def _bad_ids(plan: Plan, options: ReadOptions) -> list[str]:
    """Some of those that are empty or repeated."""
    ids = plan.rows({"row_id": Field(id_column(plan.table, options), "text")})
    uses = tidy_id(ids).group_by("row_id").agg(uses=nw.len())
    bad = uses.filter((nw.col("uses") > 1) | (nw.col("row_id") == "")).sort("row_id").head(12)
    return list(plan.table.fetch(bad)["row_id"].tolist())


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
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids of `wanted` of each stratum's `rows`, with their strata and their places from 0 to 1.

    `stratum` is by cell, and -1 leaves one out.

    A row's lot comes from its id and `rng` alone, so any engine, order or partitioning gives the
    same rows. The places interleave the strata, so that the first rows are a fair sample too.
    """
    reach = (wanted + _MARGIN * np.sqrt(wanted) + _SPARE) / np.maximum(rows, 1) * (wanted > 0)
    limit = np.append(reach, 0)[stratum] * _PRIME
    lot = lots(nw.col("digest"), rng)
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
    picked = order[kept]
    named_rows([part.plan.table for part in parts], found["row_id"][picked].tolist(), options)
    ids = found["typed" if found["typed"].dtype.kind == "i" else "row_id"][picked]
    return ids, group[kept], place


def _joined(part: LogPart, rows: Frame, by_cell: Mapping[str, np.ndarray]) -> Frame:
    """With further columns, whose values are given by cell. Rows without a cell are left out."""
    keys = zip(*(column.tolist() for column in part.keys.values()), strict=True)
    cell = dict(zip(keys, part.cell.tolist(), strict=True))  # with units, entries repeat
    columns = dict(zip(part.keys, map(list, zip(*cell, strict=True)), strict=True))
    columns |= {name: values[list(cell.values())].tolist() for name, values in by_cell.items()}
    small = part.plan.table.small(columns | {"own_cell": list(cell.values())})
    return rows.join(small.filter(nw.col("own_cell") >= 0), on=list(part.keys))
