"""The poster's learning curves, and learning for a shifted target against learning blind."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import scale
from tqdm import tqdm

from bayesope import frequentist as fq
from bayesope.frequentist.kernel_matching import principal_axes
from bayesope.frequentist.learning.ascent import PENALTIES, Feedback, Recipe, ascend
from experiments.papers import digits
from experiments.papers.common import Setting, Tables, panels, spread
from experiments.papers.digits import DIGITS, PAYOFF

SETS = ("glass", "vehicle", "optdigits", "letter")
LEARNERS = {
    "IS-lambda*, penalised": Recipe(penalty=0.1),
    "IS, penalised": Recipe(penalty=0.1, lambda_=0),
    "IS-lambda*": Recipe(penalty=0),
    "IS": Recipe(penalty=0, lambda_=0),
}
EVERY = 15  # steps between the points of a curve


def _curves(
    features: np.ndarray, classes: np.ndarray, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Log 70% of the rows uniformly, and score on up to 2,000 of the rest."""
    logged, rest = np.split(rng.permutation(len(classes)), [int(0.7 * len(classes))])
    actions, ones, test = classes.max() + 1, np.ones(len(logged)), rest[:2000]
    action = rng.integers(actions, size=len(logged))
    reward = (action == classes[logged]).astype(float)
    rows = Feedback(features[logged], action, reward, ones / actions, ones, ones, actions)
    for name, recipe in LEARNERS.items():
        for point, policy in enumerate(islice(ascend(rows, recipe), EVERY - 1, None, EVERY), 1):
            table = policy.probabilities(features[test])
            yield {
                "learner": name,
                "step": point * EVERY,
                "value": table[np.arange(len(test)), classes[test]].mean(),
                "greedy": np.mean(table.argmax(1) == classes[test]),
            }


def curves(setting: Setting) -> Tables:
    sets = {n: (scale(x), y) for n, (x, y) in setting.classification(SETS).items()}
    jobs = list(product(enumerate(sets), range(1 if setting.quick else 5)))
    records = pd.DataFrame(
        {"set": name, **point}
        for (number, name), repeat in tqdm(jobs, "Learning curves")
        for point in _curves(*sets[name], setting.rng(number, repeat))
    )
    means = records.groupby(["set", "step", "learner"], sort=False).mean()
    figure, row = panels(len(sets), 3.2)
    for axes, name in zip(row, sets, strict=True):
        curve = spread(means["value"].xs(name, level="set"))
        axes.plot(curve.index, curve, label=list(curve))
        axes.set(title=name, xlabel="step")
    row[0].set_ylabel("value on held-out rows")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    setting.save(figure, "learning-curves")
    last = means.xs(records["step"].max(), level="step")
    cells = last["value"].map("{:.2f}".format) + last["greedy"].map(" ({:.2f})".format)
    return {"Final value (of the likeliest action)": spread(cells).rename_axis("Set")}


def _gains(
    bandit: digits.Bandit, contexts: np.ndarray, rows: int, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    log, mix = bandit.draw_log(rows, rng), rng.dirichlet(np.full(DIGITS, 0.1))
    cells, cell = bandit.cells(log, bandit.draw_items(mix, rows, rng))
    # The quick setting's pool is too small to leave any items unseen.
    unseen = np.setdiff1d(np.arange(len(contexts)), log.items if len(contexts) > rows else [])
    truth = bandit.pool.truth[unseen]
    worth = (mix * PAYOFF / np.maximum(np.bincount(truth, minlength=DIGITS), 1))[truth]
    feedback = contexts[log.items], log.action, log.reward / DIGITS, np.full(rows, 1 / DIGITS)
    shifts = {"Blind": None, "For the target": fq.estimate_spectral(cells).psi_given_cell[cell]}
    for penalty in PENALTIES[:2]:
        found = {"Penalty": penalty, "Best possible": mix @ PAYOFF}
        for name, shift in shifts.items():
            policy = fq.train_policy(*feedback, shift=shift, penalty=penalty)
            found[name] = (
                worth @ policy.probabilities(contexts[unseen])[np.arange(len(truth)), truth]
            )
        yield found


def under_shift(setting: Setting) -> Tables:
    bandit, pixels = digits.load(setting)
    contexts = scale((pixels @ principal_axes(pixels[:5000], 30)).astype(float))
    seeds, rows = (3, 4000) if setting.quick else (10, 10_000)
    records = pd.DataFrame(
        found
        for seed in tqdm(range(seeds), "Learning under shift")
        for found in _gains(bandit, contexts, rows, setting.rng(seed))
    )
    gain = (records["For the target"] - records["Blind"]).groupby(records["Penalty"])
    table = records.groupby("Penalty").mean()
    table["Gain"], table["Its s.e."] = gain.mean(), gain.sem()
    table["Seeds won"] = gain.apply(lambda gains: f"{(gains > 0).sum()} of {len(gains)}")
    return {"Value on a shifted target": table}
