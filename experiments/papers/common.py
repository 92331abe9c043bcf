"""What the papers' experiments share: their options, data and figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from experiments.datasets import CACHE, DEFAULT_DATA, read_uci


def spread(cells: pd.Series) -> pd.DataFrame:
    """`unstack` in order of appearance. Its own `sort=False` mislabels cells in pandas 2.2."""
    return cells.unstack().loc[cells.index.unique(0), cells.index.unique(1)]


@dataclass(frozen=True)
class Setting:
    quick: bool = False
    seed: int = 0
    data: Path = DEFAULT_DATA
    out: Path = CACHE / "papers"

    def rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def classification(self, names: Sequence[str]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Features and classes of UCI sets; if quick, the digits that come with scikit-learn."""
        if self.quick:
            return {"digits": load_digits(return_X_y=True)}
        return {name: read_uci(self.data, name) for name in names}

    def save(self, figure: Figure, name: str) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.out / f"{name}.png", dpi=80)


Tables = dict[str, pd.DataFrame]


def panels(count: int, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(min(11, 3 + 3.5 * count), height), layout="constrained")
    row = [figure.add_subplot(1, count, place + 1) for place in range(count)]
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, row
