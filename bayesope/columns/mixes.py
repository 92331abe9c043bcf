"""Read forecasts: stated mixes of intents."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesope.names import column_key, label_key, listing, quoted, tidy
from bayesope.problems import InputError
from bayesope.tables.sources import SideTable, read_side_table, read_stated

ONLY_MIX = "forecast"  # the name of a mix that was given none
_TOLERANCE = 0.0101  # three shares of 0.33 are thirds
_INTENT = ("intent", "label")
_SHARE = ("share", "target_share", "shares")
_MIX = ("mix", "scenario", "name")

Mixes = dict[str, list[tuple[Any, Any]]]


def read_target_shares(
    source: Any, intents: Sequence[str], *, encoding: str = "utf-8"
) -> dict[str, np.ndarray]:
    """Each stated mix's shares in the order of `intents`; an intent left out has share 0.

    `source` is {intent: share}, {mix: {intent: share}}, or a file or frame in one of three forms:
    `intent,share` (with `mix` for several), `intent` and a column for each mix, or a column for
    each intent (with `mix` to name the rows). Mixes keep their order.
    """
    source = _from_value_counts(source)
    name, stated = read_stated(_by_index(source, intents), "--target-shares", encoding)
    if stated is None:
        expected = [*_INTENT, *_SHARE, *_MIX, *intents]
        mixes = _table_mixes(read_side_table(source, name, encoding, expected), intents)
    elif stated and all(isinstance(mix, Mapping) for mix in stated.values()):
        mixes = {str(mix): list(shares.items()) for mix, shares in stated.items()}
    else:
        mixes = {ONLY_MIX: list(stated.items())}
    return {
        mix: _shares(pairs, intents, name if mix == ONLY_MIX else f"mix {quoted(mix)} of {name}")
        for mix, pairs in mixes.items()
    }


def _from_value_counts(source: Any) -> Any:
    """What `value_counts` gives, in pandas or Polars and with or without `normalize`."""
    if getattr(source, "ndim", None) == 1 and hasattr(source, "to_dict"):
        counted = source.name == "count" and source.dtype.kind in "iu"
        shares = (source / source.sum() if counted else source).to_dict()
        return {k[0] if isinstance(k, tuple) and len(k) == 1 else k: x for k, x in shares.items()}
    columns = list(getattr(source, "columns", ()))
    if len(columns) == 2 and columns[1] == "count" and hasattr(source[columns[0]], "to_list"):
        labels, counts = (source[column].to_list() for column in columns)
        if all(isinstance(count, int) for count in counts) and len(set(labels)) == len(labels):
            return {k: count / (sum(counts) or 1) for k, count in zip(labels, counts, strict=True)}
    return source


def _by_index(source: Any, intents: Sequence[str]) -> Any:
    """A pandas frame whose index holds the intents, or the mixes' names, as a dictionary."""
    if not hasattr(source, "select_dtypes") or source.index.dtype.kind in "iu":
        return source
    known = set(map(label_key, intents))
    return (source.T if known & set(map(label_key, source.columns)) else source).to_dict()


def _table_mixes(table: SideTable, intents: Sequence[str]) -> Mixes:
    known = set(map(label_key, intents))
    wide = sum(label_key(column) in known for column in table.columns) >= 2
    labels = None if wide else table.pop(*_INTENT)
    if labels is None:
        return _row_mixes(table, known)
    if {column_key(column) in _MIX for column in table.columns} == {True, False}:
        names, shares = table.pop(*_MIX), table.pop(*_SHARE)
        if names is None or shares is None:
            raise InputError(
                f"{table.name} has no column `share` beside `mix` and `intent`. Add it."
            )
        mixes: Mixes = {}
        for mix, label, share in zip(names, labels, shares, strict=True):
            mixes.setdefault(mix, []).append((label, share))
        return mixes
    if not table.columns:
        raise InputError(f"{table.name} has no shares. Give it the columns `intent` and `share`.")
    return {
        ONLY_MIX if column_key(name) in _SHARE else name: list(zip(labels, shares, strict=True))
        for name, shares in table.columns.items()
    }


def _row_mixes(table: SideTable, known: set[str]) -> Mixes:
    names = table.pop(*(column for column in _MIX if column not in known))
    if names is None:
        names = [ONLY_MIX] if table.size == 1 else [f"mix {n + 1}" for n in range(table.size)]
    if len(set(names)) < len(names):
        raise InputError(
            f"{table.name} repeats a mix's name among {listing(names)}. Give each mix one row, "
            "or use the columns `mix`, `intent` and `share`."
        )
    return {
        mix: [(column, shares[row]) for column, shares in table.columns.items()]
        for row, mix in enumerate(names)
    }


def _shares(pairs: list[tuple[Any, Any]], intents: Sequence[str], place: str) -> np.ndarray:
    places = {label_key(name): n for n, name in enumerate(intents)}
    exact = {name: n for n, name in enumerate(intents)}
    if unknown := [label for label, _ in pairs if label_key(label) not in places]:
        raise InputError(
            f"Unknown intents in {place}: {listing(unknown)}. The intents are "
            f"{listing(intents, 30)}; correct the names."
        )
    shares = np.full(len(intents), np.nan)
    for label, value in pairs:
        number = exact.get(tidy(label), places[label_key(label)])
        if not np.isnan(shares[number]):
            raise InputError(f"Intent {quoted(label)} is twice in {place}. Keep one.")
        shares[number] = _share(value, label, place)
    total = np.nansum(shares)
    if abs(total - 1) > _TOLERANCE:
        raise InputError(f"The shares in {place} sum to {total:.6g}. Make them sum to 1.")
    return np.nan_to_num(shares) / total


def _share(value: Any, label: Any, place: str) -> float:
    text = re.sub(r"^(\d*),(?=\d)", r"\1.", tidy(value))
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf:
        raise InputError(
            f"The share of {quoted(label)} in {place} is {quoted(value) if text else 'empty'}. "
            "Give a number from 0 to 1."
        )
    return share
