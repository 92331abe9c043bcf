"""A result's folder: its summary, draws, report and tables, replaced together or not at all.

New files are written in a hidden folder beside copies of the earlier ones, then renamed into
place. A failure puts the earlier ones back. If the process dies between two renames, the digest
of the summary in posterior.nc shows it, and the copies are read instead.
"""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesope.options import config
from bayesope.problems import InputError
from bayesope.records import decode, encode
from bayesope.results.summary import Review

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 5
SUMMARY, POSTERIOR, REPORT = "summary.json", "posterior.nc", "report.html"
TABLES = "tables"
STAGING_PREFIX = ".bayesope-saving-"
# What the start of a file holds if it is ours.
SIGNATURES = {SUMMARY: b'"format_version"', REPORT: b'<meta name="generator" content="bayesope'}


def as_json(review: Review) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **encode(review)}


def from_json(summary: Mapping[str, Any]) -> Review:
    return decode(summary, Review)


def check_destination(folder: Path, names: tuple[str, ...] = (SUMMARY, POSTERIOR, REPORT)) -> None:
    """Refuse a folder that cannot be written, or where saving would replace others' files."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"Cannot save to {folder}: {nearest} is not a folder. Choose a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot save to {folder}: {nearest} is not writable. Choose another.")
    holds_result = any(_is_ours(folder / name) for name in SIGNATURES)
    for path in (folder / name for name in (*names, TABLES)):
        if path.exists() and not (
            path.is_dir() if path.name == TABLES else path.is_file() and holds_result
        ):
            raise _strangers(path)


def _strangers(path: Path) -> InputError:
    return InputError(
        f"Saving would replace {path}, which is not part of a bayesope result. "
        "Move it, or choose another folder."
    )


def _first_heading(table: bytes) -> bytes:
    return re.split(rb"[,\r\n]", table.removeprefix(codecs.BOM_UTF8), maxsplit=1)[0]


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURES[path.name] in file.read(512)


def write_result(
    folder: Path,
    summary: Mapping[str, Any],
    tree: xr.DataTree,
    page: str,
    tables: Mapping[str, bytes],
) -> None:
    tree = tree.copy()
    tree.attrs = {"format_version": summary["format_version"], "summary_sha256": _digest(summary)}
    checked = {"fletcher32": True}  # draws in double precision hardly shrink
    packed = checked | {"zlib": True, "complevel": 1, "shuffle": True}
    encoding = {
        group.path: {
            name: checked if variable.dtype == float else packed
            for name, variable in group.data_vars.items()
            if variable.size > 1 and variable.dtype.kind in "fiu"
        }
        for group in tree.children.values()
    }
    text = json.dumps(summary, indent=1, allow_nan=False) + "\n"
    # Made in memory: HDF5 does not recover from a write that fails, as on a full disk.
    posterior = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
    files: dict[str, Any] = {POSTERIOR: posterior, SUMMARY: text.encode(), REPORT: page.encode()}
    earlier = (folder / SUMMARY).read_bytes() if _is_ours(folder / SUMMARY) else b""
    had_tables = not re.search(rb'"format_version": [1-4]\b', earlier[:512])
    for name, content in tables.items():
        files[f"{TABLES}/{name}.csv"] = content
        path = folder / TABLES / f"{name}.csv"
        if path.is_file() and not (
            had_tables and _first_heading(path.read_bytes()) == _first_heading(content)
        ):
            raise _strangers(path)
    replace_files(folder, files)
    if not (
        earlier == files[SUMMARY] or config.is_users_own(folder / config.FILE_NAME)
    ):  # it repeats another review
        (folder / config.FILE_NAME).unlink(missing_ok=True)


def replace_files(folder: Path, contents: Mapping[str, bytes | memoryview]) -> None:
    """Write the named files as one step, and touch nothing else in the folder."""
    check_destination(folder, tuple(contents))
    folder.mkdir(parents=True, exist_ok=True)
    inner = sorted({Path(name).parent for name in contents})
    # Not `mkdtemp`: on Windows, files would keep its private permissions after the move.
    staging = folder / f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
    staging.mkdir()
    earlier = staging / "earlier"
    try:
        for place in (each / name for each in (staging, earlier, folder) for name in inner):
            place.mkdir(exist_ok=True)
        for name, content in contents.items():
            _write_durably(staging / name, content)
            if (folder / name).exists():
                shutil.copy2(folder / name, earlier / name)
    except BaseException:
        shutil.rmtree(staging)
        raise
    try:
        for name in contents:
            (staging / name).replace(folder / name)
    except BaseException:
        for name in contents:
            if (staging / name).exists():  # never moved, so the earlier file still stands
                continue
            if (earlier / name).exists():
                shutil.copy2(earlier / name, folder / name)
            else:
                (folder / name).unlink()
        shutil.rmtree(staging)
        raise
    shutil.rmtree(staging)


def _write_durably(path: Path, content: bytes | memoryview) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def read_result(folder: Path) -> tuple[dict[str, Any], xr.DataTree]:
    """The summary and the ArviZ groups, in memory, so that the files may then be replaced."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that --out or `save` wrote.")
    summary = _read_summary(folder / SUMMARY)
    for place in (folder, *sorted(folder.glob(f"{STAGING_PREFIX}*/earlier"))):
        if place == folder or (place / POSTERIOR).exists():
            tree = _read(place / POSTERIOR, _read_tree)
            if tree.attrs.get("summary_sha256") == _digest(summary):
                return summary, tree
    raise InputError(
        f"{folder / SUMMARY} does not belong with {folder / POSTERIOR}: one was edited, or they "
        "come from different runs. Restore them from a copy, or run the review again."
    )


def _read_summary(path: Path) -> dict[str, Any]:
    summary = _read(path, lambda file: json.loads(file.read_bytes()))
    version = summary.get("format_version") if isinstance(summary, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(
            f"{path} is damaged, or not a bayesope result: it has no valid format_version. "
            "Give the folder that --out or `save` wrote."
        )
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than this bayesope reads "
            f"({FORMAT_VERSION}). Upgrade bayesope."
        )
    return summary


def _read_tree(path: Path) -> xr.DataTree:
    import xarray as xr

    with xr.open_datatree(path, engine="h5netcdf") as tree:
        return tree.load()


def _read(path: Path, reader: Callable[[Path], Any]) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is missing. Give the folder that --out or `save` wrote.")
    try:
        return reader(path)
    except Exception as error:  # the HDF5 readers fail in many ways on damaged bytes
        raise InputError(
            f"{path} is damaged and cannot be read ({error}). "
            "Restore it from a copy, or run the review again."
        ) from error


def _digest(summary: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(summary, sort_keys=True).encode()).hexdigest()
