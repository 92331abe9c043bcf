"""The log of the table cases: 200 rows with a known value, and a way to save it."""

import numpy as np
import pandas as pd

from tests.cells.tables import reduce

ROW = np.arange(200)
ACTION = ROW % 2
LOG = pd.DataFrame(
    {
        "row": ROW,
        "action": ACTION,
        "reward": 1.0 * (np.where(ACTION, 8, 2) > ROW % 10),
        "propensity": 0.5,
        "policy_new": np.where(ACTION, 0.9, 0.1),
    }
)
BARE = LOG.drop(columns="policy_new")
CLEAN = reduce(LOG)
VALUE = 0.9 * 0.8 + 0.1 * 0.2


def write(path, table=LOG):
    path.parent.mkdir(parents=True, exist_ok=True)
    getattr(table, f"to_{path.suffix[1:]}")(path, index=False)
    return path


def snips(reduction, policy=1):
    weight, reward = reduction.rewards.totals[:, policy, :2].sum(axis=0)
    return reward / weight
