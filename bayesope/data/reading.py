"""Read one table, in however many partitions, into sums."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesope.data.aggregate import aggregate
from bayesope.data.header import Header, recogniser
from bayesope.data.limits import MAX_CELLS, too_many_cells
from bayesope.data.options import ReadOptions
from bayesope.data.plan import Part, Plan
from bayesope.data.roles import make_plan
from bayesope.data.sources import is_path, open_parts
from bayesope.data.sums import TableSums, compact, merge, rounded
from bayesope.problems import InputError

_NAMES = {"log": "the log", "target": "the target", "labelled": "the labelled table"}
_LARGEST_HASHED = 200_000_000  # bytes


@dataclass(frozen=True)
class Scanned:
    """A partition whose rows can be read again."""

    plan: Plan
    keys: dict[str, np.ndarray]  # each group's labels as the engine holds them
    groups: TableSums  # without its sums


@dataclass
class Reading:
    sums: TableSums
    fingerprint: str
    roles: dict[str, str]
    scanned: list[Scanned] | None = field(default=None)  # None if any part is saved statistics


def read_table(
    source: Any, part: Part, options: ReadOptions, *, with_rewards: bool, with_labels: bool
) -> Reading:
    name = str(source) if is_path(source) else _NAMES[part]
    total: TableSums | None = None
    roles: dict[str, str] = {}
    scanned: list[Scanned] | None = []
    for table in open_parts(source, _NAMES[part], options.encoding, recogniser(options)):
        header = Header(table)
        plan = make_plan(header, part, options, with_rewards=with_rewards, with_labels=with_labels)
        sums, keys = aggregate(plan, options.baseline)
        roles |= header.roles
        if not len(sums.rows):
            continue
        if scanned is not None:
            scanned.append(Scanned(plan, keys, replace(sums, columns={"row_count": sums.rows})))
        total = compact(sums) if total is None else merge(total, sums)
        if total.bucket is None and len(total.rows) > MAX_CELLS:
            raise too_many_cells(name)
    if total is None:
        raise InputError(f"There are no rows in {name}. Give a table with at least one.")
    total = replace(total, name=name)
    return Reading(total, _fingerprint(source, total), roles, scanned)


def _fingerprint(source: Any, sums: TableSums) -> str:
    """A file's SHA-256. For frames, folders and large files, a digest of their sums."""
    path = Path(source).expanduser() if is_path(source) else None
    if path and path.is_file() and path.stat().st_size <= _LARGEST_HASHED:
        with path.open("rb") as stream:
            return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()
    digest = hashlib.sha256(repr([sums.policies, *sums.labels]).encode())
    for labels in [*sums.labels.values(), *([] if sums.audited is None else [sums.audited])]:
        digest.update("\0".join(labels).encode())
    for name in sorted(sums.columns):
        digest.update((rounded(sums.columns[name], 20) + 0.0).tobytes())
    return "sums:" + digest.hexdigest()
