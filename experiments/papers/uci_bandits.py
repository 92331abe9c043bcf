"""The poster's bandits from UCI data: each estimator's error relative to plain IS."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from tqdm import tqdm

from bayesope import frequentist as fq
from experiments.papers.common import Setting, Tables, panels

SETS = [
    "ecoli",
    "glass",
    "kropt",
    "letter",
    "optdigits",
    "page-blocks",
    "pendigits",
    "satimage",
    "vehicle",
    "yeast",
]
LOGGING, EVALUATED = (0.8, 0.9), (0.8, 0.85, 0.9, 0.95, 0.99)
DELTA = 0.1


def _estimates(
    weight: np.ndarray, reward: np.ndarray, model: tuple[np.ndarray, np.ndarray], divergence: Any
) -> dict[str, float]:
    rows = weight, reward
    optimal = fq.optimal_lambda(len(reward), divergence, delta=DELTA)
    tight = fq.tight_lambda(len(reward), divergence, delta=DELTA)
    return {
        "IS": fq.ips(*rows),
        "SN-IS": fq.snips(*rows),
        "IS-TR": fq.is_tr(*rows, threshold=1 / optimal),
        "IS-OS": fq.is_os(*rows, tau=fq.shrinkage_tau(*rows)),
        "IS-OS, per row": fq.is_os(*rows, tau=fq.shrinkage_tau(*rows, per_row=True)),
        "IS-lambda*": fq.is_lambda(*rows, lambda_=optimal),
        "IS-lambda**": fq.is_lambda(*rows, lambda_=tight),
        "IS-lambda, empirical": fq.is_lambda(
            *rows, lambda_=fq.empirical_lambda(weight, delta=DELTA)
        ),
        "DM": fq.dm(model[1]),
        "DR": fq.dr(*rows, *model),
        "Switch-DR": fq.switch_dr(*rows, *model, threshold=1 / optimal),
        "DR-OS": fq.dr_os(*rows, *model, tau=fq.shrinkage_tau(weight, reward - model[0])),
        "DR-lambda*": fq.dr_lambda(*rows, *model, lambda_=optimal),
        "DR-lambda**": fq.dr_lambda(*rows, *model, lambda_=tight),
    }


def _errors(
    features: np.ndarray, classes: np.ndarray, rng: np.random.Generator
) -> Iterator[dict[str, float]]:
    """One split of the data, and one log for each logging policy."""
    train, logged = np.split(rng.permutation(len(classes)), [int(0.3 * len(classes))])
    classifier, actions = LogisticRegression(max_iter=1000), classes.max() + 1
    label = classifier.fit(features[train], classes[train]).predict(features[logged])
    policies = {a: a * np.eye(actions)[label] + (1 - a) / actions for a in EVALUATED}
    row, truth = np.arange(len(logged)), classes[logged]
    for alpha_b in LOGGING:
        action = rng.multinomial(1, policies[alpha_b]).argmax(1)
        reward = (action == truth).astype(float)
        model = fq.cross_fit_rewards(
            classifier, features[logged], action, reward, num_actions=actions, folds=2
        )
        for alpha_e, policy in policies.items():
            estimates = _estimates(
                policy[row, action] / policies[alpha_b][row, action],
                reward,
                (model.predicted_reward, model.predicted_value(policy)),
                fq.exact_divergence(policy, policies[alpha_b]),
            )
            value = policy[row, truth].mean()
            errors = {name: abs(estimate - value) for name, estimate in estimates.items()}
            yield {"logging": alpha_b, "evaluated": alpha_e, **errors}


def _plot(relative: pd.DataFrame, setting: Setting) -> None:
    figure, row = panels(2)
    for name in relative.columns.drop(["IS", "IS-OS, per row"]):
        row["IS" not in name].ecdf(relative[name], label=name)
    for axes in row:
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(
            xscale="log", xlabel="mean absolute error / plain IS's", ylabel="share of settings"
        )
        axes.legend(fontsize="small")
    row[0].set_xticks([0.25, 0.5, 1, 2], ["0.25", "0.5", "1", "2"])
    row[0].minorticks_off()
    setting.save(figure, "uci-bandits")


def run(setting: Setting) -> Tables:
    sets = {n: (scale(x), y) for n, (x, y) in setting.classification(SETS).items()}
    jobs = list(product(enumerate(sets), range(2 if setting.quick else 10)))
    records = [
        {"set": name, **errors}
        for (number, name), repeat in tqdm(jobs, "UCI bandits")
        for errors in _errors(*sets[name], setting.rng(number, repeat))
    ]
    errors = pd.DataFrame(records).groupby(["set", "logging", "evaluated"]).mean()
    relative = errors.div(errors["IS"], axis=0)
    _plot(relative, setting)
    table = relative.quantile([0.1, 0.5, 0.9]).T.set_axis(["10%", "Median", "90%"], axis=1)
    table["Settings better than IS"] = (relative < 1 - 1e-9).sum()
    return {f"Error relative to IS over {len(errors)} settings": table.rename_axis("Estimator")}
