"""Reduce a table once and keep its cell statistics, so that a review needs no rows."""

import os
import uuid
from pathlib import Path
from typing import Any

import duckdb

from bayesope.data.engines.duck import connect
from bayesope.data.engines.files import open_file
from bayesope.data.options import ReadOptions
from bayesope.data.scan.reading import Reading, check_named_columns, read_table
from bayesope.data.scan.stored_format import is_stored, is_stored_column, to_columns
from bayesope.problems import InputError


def save_cell_statistics(
    table: Any, path: str | os.PathLike[str], *, options: ReadOptions | None = None
) -> dict[str, Any]:
    """Reduce a log or a target to a Parquet file, or to CSV if `path` ends in `.csv`.

    `table` may be a list or folder of partitions, saved ones among them, which are merged. It is
    a log if it has a propensity or policy column. Labels are kept as written: `intents`,
    `label_map` and `not_run` apply when the file is reviewed.

    Returns the path, kind ("log" or "target"), rows, groups, mappers, policies and column roles.
    """
    options, path = options or ReadOptions(), Path(path).expanduser()
    _check_destination(path)
    reading = read_table(table, None, options, with_rewards=True, with_labels=True)
    if reading.sums.policies:  # a target may lack the log's weights and audits
        check_named_columns([reading], options)
    _write(reading, path)
    return {
        "path": str(path),
        "kind": "log" if reading.sums.policies else "target",
        "rows": int(reading.sums.rows.sum()),
        "groups": len(reading.sums.rows),
        "mappers": list(reading.sums.labels),
        "policies": list(reading.sums.policies),
        "roles": reading.roles,
    }


def _check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".csv", ".cells", ""):
        raise InputError(f"{path} should end in .parquet or .csv. Choose another name.")
    try:
        free = not path.exists() or (
            path.is_file() and is_stored(open_file(path, "utf-8", is_stored_column))
        )
    except InputError:
        free = False
    if not free:
        raise InputError(f"{path} exists and is not cell statistics. Choose another file name.")


def _write(reading: Reading, path: Path) -> None:
    """An interrupted write leaves an earlier file whole."""
    import pandas as pd

    columns = to_columns(reading.sums)
    frame = pd.DataFrame({f"c{number}": values for number, values in enumerate(columns.values())})
    named = (duckdb.ColumnExpression(f"c{n}").alias(name) for n, name in enumerate(columns))
    relation = connect().from_df(frame).select(*named)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write = relation.write_csv if path.suffix.lower() == ".csv" else relation.write_parquet
        write(str(draft.absolute()))
        draft.replace(path)
    except (OSError, duckdb.IOException) as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another place.") from None
    finally:
        if draft.exists():
            draft.unlink()
