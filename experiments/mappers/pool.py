"""A pool of labelled items with three mappers' outputs: the population that logs come from."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Pool:
    intents: np.ndarray  # (intent,) names
    truth: np.ndarray  # (item,) index of the true intent
    outputs: np.ndarray  # (item, mapper) index of the label given
    policy: np.ndarray  # (item, action) a further classifier's probabilities; action = intent
    independent: bool = False  # each mapper judges an item of its own, of the row's intent
    # (item,) each item's row in the data set's table, where the shifts need it
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.npz")  # a stopped run leaves no broken pool
        np.savez_compressed(draft, **{**vars(self), "intents": self.intents.astype(str)})
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Pool":
        with np.load(path) as stored:
            return cls(**stored)
