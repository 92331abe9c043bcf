"""Write a log of exam questions routed among language models, and print each router's truth.

The answers are the models' published ones. The costs are stated here, for the example alone. The
routers are fitted on a third of the questions, and the log is made from the rest.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.datasets import read_table

COSTS = {"Meta-Llama-3_1-8B-Instruct": 1.0, "gemini-1.5-flash-002": 2.0, "gemini-1.5-pro-002": 10.0}
RUNNING = np.array([0.4, 0.3, 0.3])
WORTH_THE_LARGEST = 0.08  # of accuracy, over the middle model


def exam_log(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The log, and each policy's accuracy and cost on its questions."""
    table, rng = read_table(data, "drift/exams"), np.random.default_rng(0)
    columns, costs = [f"ok:{model}" for model in COSTS], np.array([*COSTS.values()])
    fitted_on = rng.random(len(table)) < 1 / 3
    accuracy = table[fitted_on].groupby("category")[columns].mean()
    table = table[~fitted_on]
    right, gain = table[columns].to_numpy(), (accuracy[columns[2]] - accuracy[columns[1]])
    choices = {
        "largest": np.full(len(table), 2),
        "by_category": 1 + (table["category"].map(gain) > WORTH_THE_LARGEST).to_numpy(),
        "smallest": np.zeros(len(table), int),
    }
    taken, names = rng.choice(len(COSTS), len(table), p=RUNNING), np.array([*COSTS])
    log = table[["category"]].assign(
        action=names[taken],
        propensity=RUNNING[taken],
        correct=right[np.arange(len(table)), taken],
        cost=costs[taken],
        **{f"choice_{name}": names[chosen] for name, chosen in choices.items()},
    )
    chances = {"running": np.tile(RUNNING, (len(table), 1))}
    chances |= {name: np.eye(len(COSTS))[chosen] for name, chosen in choices.items()}
    truth = {name: [(x * right).sum(1).mean(), (x @ costs).mean()] for name, x in chances.items()}
    return log, pd.DataFrame(truth, ["accuracy", "cost"]).T.rename_axis("policy")
