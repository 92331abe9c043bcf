"""The part of the mappers' confusion matrices that a plot or a page has room for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesope.names import listing
from bayesope.problems import InputError

if TYPE_CHECKING:
    import xarray as xr

MOST_CONFUSED, MOST_OTHER_LABELS = 20, 4
SMALLEST_PRINTED = 0.025  # smaller shares are shown by shade alone


@dataclass(frozen=True)
class Confusions:
    title: str
    mappers: list[str]
    labels: list[str]  # the intents of the rows come first
    matrices: np.ndarray  # (mapper, intent, label); labels left out are summed in the last column


def excerpt(tree: xr.DataTree, intents: Sequence[str] | None = None) -> Confusions:
    """The mean matrices' rows for `intents`, or else for the most confused."""
    stored = tree["constant_data"].to_dataset()["mean_confusion"]
    names, mappers, labels = (
        stored[axis].values.tolist() for axis in ("intent", "mapper", "label")
    )
    matrices, size = stored.values, len(names)
    if intents is None:
        rows = sorted(np.argsort(np.einsum("mii->i", matrices[..., :size]))[:MOST_CONFUSED])
    else:
        rows = _places(intents, names)
    others = size + np.argsort(-matrices[..., size:].sum(axis=(0, 1)))[:MOST_OTHER_LABELS]
    columns = [*rows, *sorted(others)]
    shown = matrices[:, rows][:, :, columns]
    headings = [labels[column] or "(abstained)" for column in columns]
    if len(columns) < len(labels):
        shown = np.dstack([shown, np.maximum(1 - shown.sum(axis=-1), 0)])
        headings.append("(any other)")
    part = "" if len(rows) == size else f", for {len(rows)} of {size} intents"
    return Confusions(
        f"How each mapper labels each intent (percent){part}", mappers, headings, shown
    )


def _places(intents: Sequence[str], names: list[str]) -> list[int]:
    unknown = [intent for intent in intents if str(intent) not in names]
    if unknown or not len(intents):
        raise InputError(
            f"Cannot show the intents {listing(unknown)}. Choose from {listing(names)}."
        )
    return [names.index(str(intent)) for intent in intents]
