import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesope.statistics import NOT_AUDITED, CellStatistics

REFERENCE = Path(__file__).parent / "reference"


def _cells(source, target, intents, extra=(), audited=(None, None)):
    """Cells from each table's (row, mapper) outputs and, optionally, its audited intents."""
    tables = [
        np.column_stack([rows, np.full(len(rows), NOT_AUDITED) if known is None else known])
        for rows, known in zip((source, target), audited, strict=True)
    ]
    keys, cell = np.unique(np.concatenate(tables).astype(int), axis=0, return_inverse=True)
    names = tuple(f"i{k:03}" for k in range(intents))
    return CellStatistics(
        intents=names,
        mappers=tuple(f"m{m:02}" for m in range(source.shape[1])),
        labels=names + tuple(extra),
        outputs=keys[:, :-1],
        audited=keys[:, -1],
        source_count=np.bincount(cell[: len(source)], minlength=len(keys)).astype(float),
        target_count=np.bincount(cell[len(source) :], minlength=len(keys)).astype(float),
        labelled_count=np.zeros(len(keys)),
    )


def _draw(rng, share, rows, accuracy):
    """True intents, and outputs of independent mappers that err evenly."""
    truth = rng.choice(len(share), rows, p=share)
    wrong = rng.random((rows, len(accuracy))) > np.asarray(accuracy)
    step = rng.integers(1, max(len(share), 2), wrong.shape)
    return truth, (truth[:, None] + wrong * step) % len(share)


@pytest.fixture(scope="session")
def make_cells():
    return _cells


@pytest.fixture(scope="session")
def draw_rows():
    return _draw


@pytest.fixture(scope="session")
def expected():
    return json.loads((REFERENCE / "expected.json").read_text())


@pytest.fixture(scope="session")
def reference_log():
    """The log that the peers' values are for, in bayesope's columns."""
    table = pd.read_csv(REFERENCE / "ope_log.csv.gz")
    policy, model = (table.filter(regex=f"^{stem}_").to_numpy() for stem in ("pi", "q"))
    logged = np.arange(len(table)), table["action"]
    return table[["reward", "propensity"]].assign(
        policy_new=policy[logged],
        predicted_reward=model[logged],
        predicted_value_new=(policy * model).sum(1),
    )
